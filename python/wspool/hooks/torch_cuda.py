"""PyTorch's GPU allocator; the allocator itself is in torch_cuda.cpp.

Nothing here starts the driver, so a program may still fork after `import torch`.
"""

import ctypes
import functools
import os
import sys
from typing import Any

from .. import _process
from .._errors import HookError, say
from .._library import lib
from ._torch_build import load_against_torch

_CALLS = (
    "wspy_pool",
    "wspy_alloc",
    "wsp_shared_free",
    "wsp_shared_trim",
    "wsp_shared_use_on_stream",
    "wsp_shared_capture_begin",
    "wsp_capture_end",
    "wsp_graph_release",
    "wsp_last_status",
    "wsp_last_error",
)

# PyTorch's setters. One that is left out silently does nothing, which corrupts data.
_SETTERS = {
    "set_record_stream_fn": "wspy_torch_cuda_record_stream",
    "set_reset_fn": "wspy_torch_cuda_empty_cache",
    "set_begin_allocate_to_pool": "wspy_torch_cuda_begin_capture",
    "set_end_allocate_to_pool_fn": "wspy_torch_cuda_end_capture",
    "set_release_pool": "wspy_torch_cuda_release_capture",
}

_hook: ctypes.CDLL | None = None


def _address(library: ctypes.CDLL, name: str) -> int | None:
    return ctypes.cast(getattr(library, name), ctypes.c_void_p).value


def _memory_stats(kind: str, index: int) -> dict[str, Any]:
    """The part of PyTorch's statistics behind memory_allocated and memory_reserved."""
    pool = _process.pools.get(f"{kind}:{index}")
    if pool is None:
        return {}
    stats = pool.stats()
    live = {"all": {"current": stats.live_bytes, "peak": stats.peak_live_bytes}}
    return {
        "allocated_bytes": live,
        "requested_bytes": live,
        "active_bytes": live,
        "reserved_bytes": {"all": {"current": stats.held_bytes, "peak": stats.peak_held_bytes}},
        "allocation": {"all": {"current": stats.live_buffers, "allocated": stats.allocations}},
        "num_ooms": stats.failures,
    }


@functools.cache
def _explain_once(message: str) -> None:
    say(message)


def _ignore_peak_reset(index: int) -> None:
    _explain_once("PyTorch's peak GPU memory is not reset; it counts from the start")


def _ignore_cudnn_benchmark(on: bool) -> None:
    if on:
        _explain_once("cudnn.benchmark stays off; WSPOOL_TORCH_CUDA=0 keeps PyTorch's allocator")


def _replace_what_would_raise(torch: Any, kind: str) -> None:
    """Ordinary training scripts use these, and with any pluggable allocator they raise."""
    torch._C._cuda_memoryStats = functools.partial(_memory_stats, kind)
    torch._C._cuda_resetPeakMemoryStats = _ignore_peak_reset
    torch._C._cuda_resetAccumulatedMemoryStats = lambda index: None
    _ignore_cudnn_benchmark(torch._C._get_cudnn_benchmark())
    torch._C._set_cudnn_benchmark(False)
    torch._C._set_cudnn_benchmark = _ignore_cudnn_benchmark
    if benchmark := vars(type(torch.backends.cudnn)).get("benchmark"):
        benchmark.setter = _ignore_cudnn_benchmark


def install() -> bool:
    global _hook
    if _hook is not None:
        return True
    torch = sys.modules["torch"]
    kind = "hip" if torch.version.hip else "cuda" if torch.version.cuda else None
    if kind is None or os.environ.get("WSPOOL_TORCH_CUDA") == "0":
        return False
    if torch.cuda.is_initialized():
        raise HookError("PyTorch has used the GPU already; install wspool before that")
    hook = load_against_torch(os.path.join(os.path.dirname(__file__), "torch_cuda.cpp"))
    hook.wspy_torch_cuda_served.restype = ctypes.c_uint64
    calls = (ctypes.c_void_p * len(_CALLS))(*(_address(lib, name) for name in _CALLS))
    hook.wspy_torch_cuda_connect(calls, kind.encode())
    try:
        allocator = torch.cuda.memory.CUDAPluggableAllocator(
            hook._name, "wspy_torch_cuda_alloc", "wspy_torch_cuda_free"
        )
        for setter, name in _SETTERS.items():
            getattr(allocator.allocator(), setter)(_address(hook, name))
        torch.cuda.memory.change_current_allocator(allocator)
    except (AttributeError, RuntimeError) as error:
        raise HookError(f"PyTorch {torch.__version__} refused the allocator: {error}") from error
    _hook = hook
    _replace_what_would_raise(torch, kind)
    return True


def uninstall() -> None:
    """PyTorch cannot change its GPU allocator twice, so this one stays."""


def served() -> int:
    return int(_hook.wspy_torch_cuda_served()) if _hook else 0
