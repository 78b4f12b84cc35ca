import importlib.util
import sys
from pathlib import Path

import pytest
from compiling import INTEGRATIONS, build, output_of

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("tvm"), reason="no apache-tvm")


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    path = tmp_path_factory.mktemp("tvm") / "mirror.so"
    output_of(sys.executable, INTEGRATIONS / "tvm" / "compile_kernel.py", path)
    return path


def test_a_cpp_program_gets_a_kernels_workspace_from_the_pool(kernel, tmp_path):
    tvm, ffi = (Path(importlib.util.find_spec(name).origin).parent for name in ("tvm", "tvm_ffi"))
    program = build(
        INTEGRATIONS / "tvm" / "run_kernel.cpp",
        tmp_path,
        [tvm / "include", ffi / "include", *ffi.glob("3rdparty/dlpack/include")],
        [tvm / "lib" / "libtvm_runtime.so", ffi / "lib" / "libtvm_ffi.so"],
    )
    output = output_of(program, kernel)
    assert "served 100 workspaces, with a peak of 400000 bytes" in output
    assert "under a limit, MemoryError: cannot allocate" in output


def test_an_unchanged_script_gets_a_kernels_workspace_from_the_pool(run, kernel):
    run(
        f"""
        import numpy as np, pytest, tvm, wspool
        from tvm import te

        def call(function, count):
            x = tvm.runtime.tensor(np.arange(count, dtype="float32"))
            out = tvm.runtime.empty((count,), "float32")
            function(x, out)
            return out.numpy()

        mirror = tvm.runtime.load_module({str(kernel)!r})["mirror"]
        assert (call(mirror, 100000) == 199998).all()
        assert wspool.served()["tvm"] == 1

        # Compiled in this process, with a workspace that is larger than the limit.
        n = te.var("n")
        x = te.placeholder((n,), name="x")
        table = te.compute((n, n), lambda i, j: x[i] + x[j])
        out = te.compute((n,), lambda i: table[i, n - 1 - i])
        outer = tvm.compile(te.create_prim_func([x, out]), target="llvm")
        with pytest.raises(MemoryError, match="64.0 MiB"):
            call(outer, 10000)
        assert (call(outer, 100) == 99).all()
        assert wspool.served()["tvm"] == 2

        wspool.uninstall()
        assert (call(mirror, 1000) == 1998).all()
        assert wspool.served()["tvm"] == 2
        """,
        "--limit",
        "64MiB",
    )
