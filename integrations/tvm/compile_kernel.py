"""Compiles out[i] = 2 * x[i] + 2 * x[n - 1 - i] into the shared library that is named.

The doubled array is a stage of its own, so the kernel needs a workspace of n floats.
"""

import sys

import tvm
from tvm import te

n = te.var("n")
x = te.placeholder((n,), name="x")
doubled = te.compute((n,), lambda i: x[i] * 2, name="doubled")
out = te.compute((n,), lambda i: doubled[i] + doubled[n - 1 - i], name="out")
kernel = te.create_prim_func([x, out]).with_attr("global_symbol", "mirror")
tvm.compile(kernel, target="llvm").export_library(sys.argv[1])
