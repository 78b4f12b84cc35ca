"""Whole NumPy and PyTorch programs on wspool, beside other allocators.

A run of all programs and allocators rewrites its section of docs/benchmarks.md, and the chart.
"""

import argparse
import subprocess
import sys
import time
from pathlib import Path

import summary
from measure import ALLOCATORS, measure
from programs import PROGRAMS

ROOT = Path(__file__).resolve().parents[2]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=15, help="timed rounds (default: 15)")
    parser.add_argument("--programs", nargs="+", choices=PROGRAMS, default=list(PROGRAMS))
    parser.add_argument("--allocators", nargs="+", choices=ALLOCATORS, default=list(ALLOCATORS))
    options = parser.parse_args()
    if options.rounds < 2:
        parser.error("a spread needs at least 2 rounds")
    allocators = [name for name in ALLOCATORS if name in ("default", "wspool", *options.allocators)]

    results: summary.Results = {}
    for program in options.programs:
        start = time.monotonic()
        results[program] = measure(program, allocators, options.rounds)
        gain, seconds = summary.speed_up(results[program], "wspool"), time.monotonic() - start
        print(f"{program}: {gain:.2f} times the default's speed ({seconds:.0f} s)", file=sys.stderr)
    text = summary.markdown(results, options.rounds)
    print(text, flush=True)
    if len(results) == len(PROGRAMS) and len(allocators) == len(ALLOCATORS):
        summary.draw(results, ROOT / "docs/images/frameworks.svg")
        text = f"![Speed-up of each program under each allocator](images/frameworks.svg)\n\n{text}"
        command = [sys.executable, str(ROOT / "bench/sections.py"), "frameworks"]
        subprocess.run(command, input=text, text=True, check=True)


if __name__ == "__main__":
    main()
