"""The workspace of TVM's compiled kernels; the functions themselves are in src/tvm.c."""

import ctypes
import importlib
from ctypes import c_char_p, c_void_p

from .. import _process
from .._errors import HookError
from .._library import lib

_NAMES = ("TVMBackendAllocWorkspace", "TVMBackendFreeWorkspace")


def _switch(on: bool) -> None:
    try:
        runtime = ctypes.CDLL(importlib.import_module("tvm.libinfo").find_libtvm_runtime())
        own = [getattr(runtime, name) for name in _NAMES]
        register = runtime.TVMFFIEnvModRegisterContextSymbol
        raise_error = runtime.TVMFFIErrorSetRaisedFromCStr
    except (AttributeError, ImportError, OSError, RuntimeError) as error:
        raise HookError(f"this TVM is not built on tvm-ffi as expected: {error}") from error
    lib.wspy_tvm_switch(on, *own, raise_error)
    register.argtypes = (c_char_p, c_void_p)
    functions = (lib.wspy_tvm_alloc, lib.wspy_tvm_free) if on else own
    for name, function in zip(_NAMES, functions, strict=True):
        if register(f"__{name}".encode(), function) != 0:
            raise HookError(f"TVM refused to register {name}")


def install() -> bool:
    _process.pool("host")
    _switch(True)
    return True


def uninstall() -> None:
    _switch(False)


def served() -> int:
    return int(lib.wspy_tvm_served())
