"""Whole NumPy and PyTorch programs on wspool, beside other allocators.

A run of all programs and allocators rewrites its section of docs/benchmarks.md, and the chart.
"""

import argparse
import math
import signal
import subprocess
import sys
import time
from pathlib import Path

import summary
from measure import ALLOCATORS, LEAST_ROUNDS, measure
from programs import PROGRAMS

ROOT = Path(__file__).resolve().parents[2]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=15, help="timed rounds (default: 15)")
    parser.add_argument(
        "--minutes",
        type=float,
        default=math.inf,
        help="take fewer rounds to end in about this time",
    )
    parser.add_argument("--programs", nargs="+", choices=PROGRAMS, default=list(PROGRAMS))
    parser.add_argument("--allocators", nargs="+", choices=ALLOCATORS, default=list(ALLOCATORS))
    options = parser.parse_args()
    if options.rounds < LEAST_ROUNDS:
        parser.error(f"a spread needs at least {LEAST_ROUNDS} rounds")
    allocators = [name for name in ALLOCATORS if name in ("default", "wspool", *options.allocators)]

    # Unwind as on Ctrl-C, so that no stopped worker is left behind.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    results: summary.Results = {}
    end = time.monotonic() + 60 * options.minutes
    for index, program in enumerate(options.programs):
        start = time.monotonic()
        shares = [PROGRAMS[name].time_share for name in options.programs[index:]]
        deadline = start + (end - start) * shares[0] / sum(shares)
        results[program] = measure(program, allocators, options.rounds, deadline)
        gain, seconds = summary.speed_up(results[program], "wspool"), time.monotonic() - start
        print(f"{program}: {gain:.2f} times the default's speed ({seconds:.0f} s)", file=sys.stderr)
    text = summary.markdown(results)
    print(text, flush=True)
    if len(results) == len(PROGRAMS) and len(allocators) == len(ALLOCATORS):
        summary.draw(results, ROOT / "docs/images/frameworks.svg")
        text = f"![Speed-up of each program under each allocator](images/frameworks.svg)\n\n{text}"
        command = [sys.executable, str(ROOT / "bench/sections.py"), "frameworks"]
        subprocess.run(command, input=text, text=True, check=True)
    if different := summary.differences(results):
        sys.exit(f"results differ from the default's: {'; '.join(different)}")


if __name__ == "__main__":
    main()
