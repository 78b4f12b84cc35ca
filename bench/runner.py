"""Runs bench_measure once for each allocator, and collects its figures."""

import os
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path

# (column, workload, figure) -> value
Figures = dict[tuple[str, str, str], float]


class SkippedError(Exception):
    """A section cannot run here. The message says why."""


@dataclass(frozen=True)
class Allocator:
    title: str
    spec: str
    preload: str = ""


class Runner:
    def __init__(self, build: Path, data: Path, only: Sequence[str], rounds: int) -> None:
        self.build, self.data, self.only, self.rounds = build, data, only, rounds
        library = build / "prefix" / "lib"
        self.environment = {**os.environ, "LD_LIBRARY_PATH": str(library)}
        self.pool = Allocator("wspool", f"pool={library}")
        self.unmarked = Allocator("no marks", f"pool+no-marks={library}")
        self.unlearned = Allocator("learning off", f"pool+no-learning={library}")
        self.shared = Allocator("wsp_shared", f"shared={library}")
        self.shared_unmarked = Allocator("wsp_shared", f"shared+no-marks={library}")
        self.empty = Allocator("empty", "empty")
        self.peers = [Allocator("glibc", "malloc=libc.so")]
        self.missing: list[str] = []
        mimalloc3 = build.parent / "mimalloc3" / "lib" / "libmimalloc.so.3"
        for title, function, file in [
            ("jemalloc", "malloc", "libjemalloc.so.2"),
            ("tcmalloc", "malloc", "libtcmalloc_minimal.so.4"),
            ("mimalloc 2", "malloc", "libmimalloc.so.2"),
            ("mimalloc 3", "mi_malloc", str(mimalloc3)),
        ]:
            peer = Allocator(title, f"{function}={file}", file)
            if self.start("describe", peer, "decode").returncode == 0:
                self.peers.append(peer)
            else:
                self.missing.append(title)

    def traces(self) -> list[str]:
        paths = sorted((self.data / "traces").glob("*.csv"))
        chosen = [str(p) for p in paths if not self.only or any(s in p.stem for s in self.only)]
        if not chosen:
            raise SkippedError(f"no traces to replay in {self.data / 'traces'}")
        return chosen

    def start(
        self, mode: str, allocator: Allocator, workload: str
    ) -> subprocess.CompletedProcess[str]:
        command = [str(self.build / "bin" / "bench_measure"), mode, allocator.spec, workload]
        environment = {**self.environment, "LD_PRELOAD": allocator.preload}
        return subprocess.run(command, env=environment, capture_output=True, text=True, check=False)

    def measure(
        self, mode: str, allocators: Sequence[Allocator], workloads: Sequence[str], rounds: int = 1
    ) -> Figures:
        """The least value of each figure.

        Allocators take turns, so that noise hits them alike. Each turn is a new process, so that
        no workload runs on what another left behind.
        """
        figures: Figures = {}
        for _, workload, allocator in product(range(rounds), workloads, allocators):
            done = self.start(mode, allocator, workload)
            if done.returncode:
                raise SystemExit(f"{mode} on {allocator.title}: {done.stderr or done.returncode}")
            column = allocator.title
            for fields in (line.split("\t") for line in done.stdout.splitlines()):
                if len(fields) == 2:
                    column = fields[1]
                    continue
                key, value = (column, fields[0], fields[1]), float(fields[2])
                figures[key] = min(value, figures.get(key, value))
        return figures

    def repeating(self) -> list[str]:
        facts = self.measure("describe", [self.empty], self.traces())
        return [trace for trace in self.traces() if facts["empty", trace, "repeats"]]

    def other_program(self, name: str) -> str:
        """The Markdown that the benchmark in bench/NAME prints."""
        script = Path(__file__).resolve().parent / name / "run"
        program = self.build / "bin" / f"bench_{name}"
        if not script.exists() and not program.exists():
            raise SkippedError(f"{program.name} was not built")
        command = [script, self.build, self.data] if script.exists() else [program, self.data]
        done = subprocess.run(
            command, env=self.environment, stdout=subprocess.PIPE, text=True, check=False
        )
        if done.returncode == 77:
            raise SkippedError(f"{program.name} cannot run here")
        if done.returncode:
            raise SystemExit(f"{program.name} ended with status {done.returncode}")
        return done.stdout
