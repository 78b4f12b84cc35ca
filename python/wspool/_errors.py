"""The package's exceptions."""

import sys


class Error(RuntimeError):
    """A call of the library failed. Out of memory is MemoryError, a bad argument ValueError."""


class HookError(Error):
    """A framework could not be hooked, and stays on its own allocator."""


def say(message: object) -> None:
    """Writes to standard error in one piece, so that the lines of processes do not mix."""
    stream = sys.__stderr__
    if stream is not None and not stream.closed:
        stream.write(f"wspool: {message}\n")
        stream.flush()
