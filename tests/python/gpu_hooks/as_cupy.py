"""The real CuPy, with its streams and graphs moved to the fake driver.

The CUDA runtime cannot run on the fake, so these few calls of CuPy's stand in for it.
"""

import cupy
from fake_cuda import fake


class Graph:
    def __init__(self, handle):
        self.handle = handle


class Stream:
    current = None
    device_id = 0

    def __init__(self, ptr=None):
        self.ptr = fake.stream_create(0) if ptr is None else ptr
        Stream.current = self

    def __del__(self):
        if self.ptr and fake:
            fake.stream_destroy(self.ptr)

    def begin_capture(self, mode=None):
        fake.capture_begin(self.ptr)

    def end_capture(self):
        return Graph(fake.capture_end(self.ptr))


class _Allocator:
    def __init__(self, malloc, free):
        self.functions = malloc, free

    def malloc(self, size):
        memory = cupy.cuda.memory.PythonFunctionAllocatorMemory(size, *self.functions, 0)
        return cupy.cuda.MemoryPointer(memory, 0)


Stream(0)
cupy.cuda.get_current_stream = lambda device: Stream.current
cupy.cuda.stream._BaseStream = Stream
cupy.cuda.PythonFunctionAllocator = _Allocator
