"""Runs one program under one allocator: one step for each line on standard input."""

import ctypes
import json
import resource
import sys
import time
from pathlib import Path

from programs import PROGRAMS


def library_of_malloc() -> str:
    """A preloaded library that exports no malloc would silently leave glibc in charge."""
    process = ctypes.CDLL(None)
    info = (ctypes.c_char_p * 4)()  # Dl_info, which starts with the file's name
    process.dladdr(process.malloc, info)
    return Path((info[0] or b"").decode()).name


def peak_rss_bytes() -> int:
    """Not ru_maxrss, which starts from the parent's."""
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024


def faults() -> int:
    usage = resource.getrusage(resource.RUSAGE_SELF)
    return usage.ru_minflt + usage.ru_majflt


def main() -> None:
    step = PROGRAMS[sys.argv[1]].set_up()
    wspool = sys.modules.get("wspool")
    hooks = list(wspool.served()) if wspool else []
    needed = "torch_cpu" if "torch" in sys.modules else "numpy"
    print(json.dumps({"malloc": library_of_malloc(), "hooked": needed in hooks}), flush=True)
    for _ in sys.stdin:
        faults_before, start = faults(), time.perf_counter()
        result = step()
        sample = {
            "seconds": time.perf_counter() - start,
            "faults": faults() - faults_before,
            "peak_rss_bytes": peak_rss_bytes(),
            "result": result,
        }
        print(json.dumps(sample), flush=True)


if __name__ == "__main__":
    main()
