"""Reads a PyTorch memory snapshot without running anything from the pickle.

The wspool command carries this file and runs it as a filter, from a pickle on standard input to
a table of events on standard output. It may therefore import the standard library only.
"""

from __future__ import annotations

import csv
import io
import pickle
import re
import resource
import signal
import sys
from collections.abc import Iterator
from typing import NamedTuple, NoReturn

MAX_DEVICES = 64
MAX_FRAMES = 512
_LIBRARY_PATH = re.compile(r"(site|dist)-packages[/\\]|(^|[/\\])torch[/\\]|[/\\]python3\.\d+[/\\]")


class SnapshotError(ValueError):
    """The data is not a snapshot that can be read safely."""


class Event(NamedTuple):
    action: str
    device: str
    address: int
    bytes: int
    stream: int
    name: str


class _PlainUnpickler(pickle.Unpickler):
    """A pickle can only call what it has looked up, and this one looks up nothing."""

    def find_class(self, module: str, name: str) -> NoReturn:
        wanted = ascii(f"{module}.{name}"[:80])
        raise SnapshotError(f"the pickle asks to run {wanted}; a snapshot holds plain data only")


def _load(data: bytes) -> object:
    try:
        return _PlainUnpickler(io.BytesIO(data)).load()
    except SnapshotError:
        raise
    except MemoryError as error:
        raise SnapshotError(
            "the pickle needs more than the limit of memory for its size"
        ) from error
    except Exception as error:  # pickle documents no complete list of what it raises
        raise SnapshotError(f"the pickle is damaged: {ascii(str(error)[:100])}") from error


def _source_line(frames: object) -> str:
    """The innermost Python line of the program's own, or failing that of a library."""
    found = ""
    for frame in frames[:MAX_FRAMES] if isinstance(frames, (list, tuple)) else ():
        path = frame.get("filename") if isinstance(frame, dict) else None
        if not isinstance(path, str) or not path.endswith(".py"):
            continue
        is_own = not _LIBRARY_PATH.search(path)
        if is_own or not found:
            file = re.sub(r"[\x00-\x1f]", "?", path.replace("\\", "/").rpartition("/")[2][-200:])
            line = frame.get("line")
            found = f"{file}:{line}" if isinstance(line, int) and 0 <= line < 2**32 else file
        if is_own:
            break
    return found


def _number(entry: dict[object, object], key: str, default: int | None = None) -> int:
    value = entry.get(key, default)
    if not isinstance(value, int) or not 0 <= value < 2**64:
        raise SnapshotError(f"'{key}' is missing, or is not a whole number from 0 to 2^64")
    return int(value)


def _device_events(device: str, entries: list[object]) -> Iterator[Event]:
    # Memory can be used again only at free_completed, which may wait for other streams.
    completes = any(isinstance(e, dict) and e.get("action") == "free_completed" for e in entries)
    frees = ("free_completed",) if completes else ("free_requested", "free")
    for position, entry in enumerate(entries):
        try:
            if not isinstance(entry, dict):
                raise SnapshotError("it is not a dict")
            if entry.get("action") == "alloc":
                size, stream = _number(entry, "size"), _number(entry, "stream", 0)
                name = _source_line(entry.get("frames"))
                yield Event("alloc", device, _number(entry, "addr"), size, stream, name)
            elif entry.get("action") in frees:
                yield Event("free", device, _number(entry, "addr"), 0, 0, "")
        except SnapshotError as error:
            raise SnapshotError(f"entry {position} of {device}: {error}") from None


def events(data: bytes) -> Iterator[Event]:
    """The allocations and frees of each device in turn. Raises SnapshotError."""
    snapshot = _load(data)
    traces = snapshot.get("device_traces") if isinstance(snapshot, dict) else None
    if not isinstance(traces, list) or not all(isinstance(trace, list) for trace in traces):
        raise SnapshotError("this pickle is not a memory snapshot: it has no 'device_traces' lists")
    if len(traces) > MAX_DEVICES:
        raise SnapshotError(f"the snapshot has more than the limit of {MAX_DEVICES} devices")
    if not any(traces):
        raise SnapshotError(
            "the snapshot has no history; call torch.cuda.memory._record_memory_history() first"
        )
    for index, entries in enumerate(traces):
        yield from _device_events(f"cuda:{index}", entries)


def _limit_resources(input_bytes: int) -> None:
    """A few bytes of pickle can ask for any amount of memory or time; a real snapshot does not."""
    for kind, limit in (
        (resource.RLIMIT_AS, 2**29 + 64 * input_bytes),
        (resource.RLIMIT_CPU, 5 + input_bytes // 2**20),
        (resource.RLIMIT_CORE, 0),
    ):
        soft, hard = resource.getrlimit(kind)
        if soft == resource.RLIM_INFINITY or limit < soft:
            resource.setrlimit(kind, (limit, hard))


def main() -> None:
    for number in (signal.SIGINT, signal.SIGPIPE):
        signal.signal(number, signal.SIG_DFL)
    data = sys.stdin.buffer.read()
    _limit_resources(len(data))
    with open(sys.stdout.fileno(), "w", encoding="utf-8", errors="replace", newline="") as output:
        table = csv.writer(output, quoting=csv.QUOTE_NONNUMERIC)
        table.writerow(Event._fields)
        try:
            table.writerows(events(data))
        except SnapshotError as error:
            table.writerow(Event("error", "", 0, 0, 0, str(error)))


if __name__ == "__main__":
    main()
