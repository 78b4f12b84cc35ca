"""Times one program under several allocators, each in a process of its own.

The processes take turns, so that the machine's drift falls on all alike. Those that wait are
stopped, because idle OpenMP and BLAS threads spin.
"""

import contextlib
import ctypes.util
import json
import os
import random
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from programs import PROGRAMS

WARM_UP_ROUNDS = 2
LEAST_ROUNDS = 3


class Allocator(NamedTuple):
    title: str
    environment: dict[str, str]
    preload: str = ""
    wspool: bool = False


_KEEP = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 40)}
ALLOCATORS = {
    "default": Allocator("default", {}),
    "control": Allocator("default again", {}),
    "wspool": Allocator("wspool", {"WSPOOL_HUGE_PAGES": "1"}, wspool=True),
    "small-pages": Allocator("wspool, no huge pages", {"WSPOOL_HUGE_PAGES": "0"}, wspool=True),
    "tcmalloc": Allocator("tcmalloc", {}, preload="tcmalloc_minimal"),
    "jemalloc": Allocator("jemalloc", {}, preload="jemalloc"),
    "mimalloc": Allocator("mimalloc", {}, preload="mimalloc"),
    "keep": Allocator("glibc, keeping", _KEEP),
}


class Sample(NamedTuple):
    """One step."""

    seconds: float
    faults: int
    peak_rss_bytes: int
    result: float


class _Worker:
    def __init__(self, program: str, allocator: Allocator) -> None:
        self._allocator = allocator
        self._title = f"{program} on {allocator.title}"
        environment = os.environ | allocator.environment | {"LD_PRELOAD": "", "PYTHONHASHSEED": "0"}
        if allocator.preload:
            environment["LD_PRELOAD"] = ctypes.util.find_library(allocator.preload) or ""
        launcher = ["-m", "wspool", "run"] if allocator.wspool else []
        self._process = subprocess.Popen(
            [sys.executable, *launcher, str(Path(__file__).with_name("worker.py")), program],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=environment,
        )

    def _reply(self) -> Any:
        assert self._process.stdout
        line = self._process.stdout.readline()
        if not line:
            sys.exit(f"{self._title} ended with status {self._process.wait()}")
        self._process.send_signal(signal.SIGSTOP)
        return json.loads(line)

    def wait_until_ready(self) -> None:
        found = self._reply()
        library = f"lib{self._allocator.preload or 'c'}."
        if not found["malloc"].startswith(library) or found["hooked"] != self._allocator.wspool:
            sys.exit(f"{self._title} is not on that allocator: {found}")

    def step(self) -> Sample:
        self._process.send_signal(signal.SIGCONT)
        print(file=self._process.stdin, flush=True)
        return Sample(**self._reply())

    def close(self) -> None:
        self._process.kill()
        self._process.communicate()


def measure(
    program: str, allocators: list[str], rounds: int, deadline: float
) -> dict[str, list[Sample]]:
    """Each allocator's timed steps.

    Past LEAST_ROUNDS, no step starts that would end after `deadline`, a time.monotonic().
    """
    samples: dict[str, list[Sample]] = {name: [] for name in allocators}
    steps_per_round = PROGRAMS[program].steps_per_round
    with contextlib.ExitStack() as cleanup:

        def start(name: str) -> _Worker:
            worker = _Worker(program, ALLOCATORS[name])
            cleanup.callback(worker.close)
            worker.wait_until_ready()
            return worker

        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as starter:
            workers = dict(zip(allocators, starter.map(start, allocators), strict=True))
        order = random.Random(0)
        for done in range((WARM_UP_ROUNDS + rounds) * steps_per_round):
            if done >= (WARM_UP_ROUNDS + LEAST_ROUNDS) * steps_per_round:
                turn_seconds = sum(taken[-1].seconds for taken in samples.values())
                if time.monotonic() + turn_seconds > deadline:
                    break
            for name in order.sample(allocators, len(allocators)):
                samples[name].append(workers[name].step())
    return {name: taken[WARM_UP_ROUNDS * steps_per_round :] for name, taken in samples.items()}
