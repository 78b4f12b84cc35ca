"""Runs the benchmarks and prints Markdown. `make bench` builds what this needs."""

import argparse
import os
import platform
import random
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from statistics import geometric_mean

from runner import Allocator, Figures, Runner, SkippedError
from sections import replace_section, table

ROOT = Path(__file__).resolve().parent.parent
Target = tuple[str, str, str, str]


def number(value: float) -> str:
    if value >= 100 or value == int(value):
        return f"{value:,.0f}"
    return f"{value:.1f}" if value >= 10 else f"{value:.2f}" if value >= 0.1 else f"{value:.2g}"


def target(what: str, value: float, relation: str, limit: float) -> Target:
    met = {"≤": value <= limit, "<": value < limit, "≥": value >= limit}[relation]
    measured = f"{value:.3f}" if value < 10 and value != int(value) else number(value)
    return what, f"{relation} {limit:.3g}", measured, "met" if met else "**missed**"


def targets(rows: Iterable[Target]) -> str:
    return "\n" + table(["target", "needed", "measured", "result"], rows)


def titles(allocators: Sequence[Allocator]) -> list[str]:
    return [allocator.title for allocator in allocators]


def mean(figures: Figures, column: str, rows: Sequence[str], figure: str) -> float:
    return geometric_mean(figures[column, row, figure] for row in rows)


def best_peer(run: Runner, figures: Figures, rows: Sequence[str], figure: str) -> tuple[float, str]:
    return min((mean(figures, peer, rows, figure), peer) for peer in titles(run.peers))


def grid(
    figures: Figures,
    figure: str,
    columns: Sequence[str],
    rows: Sequence[str],
    repeating: Sequence[str] = (),
    means: bool = False,
    show: Callable[[float], str] = number,
) -> str:
    """One row for each workload. A repeating trace is starred."""

    def cell(column: str, row: str) -> str:
        mark = "† " if figures.get((column, row, "stopped")) else ""
        return mark + show(figures[column, row, figure])

    lines = [
        [Path(row).stem + (" \\*" if row in repeating else "")]
        + [cell(column, row) for column in columns]
        for row in rows
    ]
    for name, group in [("geometric mean", rows), ("geometric mean of \\*", repeating)]:
        if means and group:
            lines.append([f"**{name}**", *(show(mean(figures, c, group, figure)) for c in columns)])
    return table(["", *columns], lines)


def machine(run: Runner) -> str:
    cpu = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    huge_file = Path("/sys/kernel/mm/transparent_hugepage/enabled")
    huge = re.search(r"\[(\w+)]", huge_file.read_text()) if huge_file.exists() else None
    cache = (run.build / "CMakeCache.txt").read_text()
    compiler = re.findall(r"^CMAKE_C_COMPILER:\w+=(.*)", cache, re.MULTILINE)[0]
    version = subprocess.check_output([compiler, "--version"], text=True).splitlines()[0]
    absent = f" Not installed: {', '.join(run.missing)}." if run.missing else ""
    return (
        f"{cpu[1] if cpu else platform.machine()}, {os.cpu_count()} cores, "
        f"transparent huge pages `{huge[1] if huge else 'absent'}`, "
        f"{' '.join(platform.libc_ver())}, {version}.{absent}"
    )


def time_per_pair(run: Runner) -> str:
    traces, repeating = run.traces(), run.repeating()
    everyone = [run.pool, run.unmarked, run.unlearned, run.shared, *run.peers, run.empty]
    figures = run.measure("time", everyone, traces, run.rounds)

    def ratio(ours: str, theirs: str, rows: Sequence[str]) -> float:
        return mean(figures, ours, rows, "ns") / mean(figures, theirs, rows, "ns")

    best = best_peer(run, figures, traces, "ns")[1]
    goals = [target(f"all traces: wspool ÷ {best}", ratio("wspool", best, traces), "≤", 1)]
    goals.append(target("wsp_shared ÷ wspool", ratio("wsp_shared", "wspool", traces), "≤", 2))
    if repeating:
        best = best_peer(run, figures, repeating, "ns")[1]
        goals += [
            target(f"repeating: {ours} ÷ {theirs}", ratio(ours, theirs, repeating), sign, limit)
            for ours, theirs, sign, limit in [
                ("wspool", best, "≤", 1 / 3),
                ("wspool", "empty", "≤", 2),
                ("wsp_shared", "wspool", "≤", 2),
                ("wsp_shared", best, "<", 1),
            ]
        ]
    planners = titles([run.pool, run.unmarked, run.shared])
    return (
        grid(figures, "ns", titles(everyone), traces, repeating, means=True)
        + "\nShare of warm requests served from a plan:\n\n"
        + grid(figures, "planned", planners, traces, repeating, show="{:.0%}".format)
        + targets(goals)
    )


def touch(run: Runner) -> str:
    traces, repeating = run.traces(), run.repeating()
    everyone = [run.pool, *run.peers]
    figures = run.measure("touch", everyone, traces)
    leaders = sorted(run.peers, key=lambda peer: mean(figures, peer.title, traces, "ms"))[:2]
    if run.rounds > 1:
        again = run.measure("touch", [run.pool, *leaders], traces)
        figures |= {key: min(value, figures[key]) for key, value in again.items()}
    fastest, best = best_peer(run, figures, traces, "ms")
    goals = [target(f"wspool ÷ {best}", mean(figures, "wspool", traces, "ms") / fastest, "≤", 1)]
    if repeating:
        faults = max(figures["wspool", trace, "faults"] for trace in repeating)
        goals.append(target("repeating: most faults per warm step", faults, "≤", 0))
    return (
        "Milliseconds per warm step:\n\n"
        + grid(figures, "ms", titles(everyone), traces, repeating, means=True)
        + "\nPage faults per warm step:\n\n"
        + grid(figures, "faults", titles(everyone), traces, repeating)
        + targets(goals)
    )


def held_figures(run: Runner, workloads: Sequence[str]) -> tuple[Figures, list[str], list[str]]:
    """The figures, wspool's columns and the simulated policies' columns."""
    ours = [run.pool, run.unmarked, run.unlearned, run.shared]
    simulated = run.measure("policies", [run.empty], workloads)
    policies = list(dict.fromkeys(column for column, _, _ in simulated))
    return run.measure("held", ours, workloads) | simulated, titles(ours), policies


def held(run: Runner) -> str:
    traces, repeating = run.traces(), run.repeating()
    others = [trace for trace in traces if trace not in repeating]
    figures, ours, policies = held_figures(run, traces)
    goals = []
    for column in titles([run.pool, run.unmarked, run.unlearned]):
        calls = sum(figures[column, trace, "calls"] for trace in repeating)
        goals += [
            target(f"{column}: geometric mean", mean(figures, column, traces, "held"), "≤", 1.25),
            target(f"{column}: warm device calls on repeating traces", calls, "≤", 0),
        ]
        if column == run.unlearned.title:
            continue
        for kind, group, limit in [("repeating", repeating, 1.02), ("other", others, 1.10)]:
            if group:
                worst = max(figures[column, trace, "held"] for trace in group)
                goals.append(target(f"{column}: worst {kind} trace", worst, "≤", limit))
        excess, trace = max(
            (figures[column, t, "held"] / min(figures[p, t, "held"] for p in policies), t)
            for t in traces
        )
        what = f"{column} ÷ best baseline, at worst ({Path(trace).stem})"
        goals.append(target(what, excess, "≤", 1))
    ratio = "{:.3f}".format
    return (
        "The most held while warm ÷ the trace's peak of live bytes, which the targets use. "
        "It can fall below 1 where that peak comes early:\n\n"
        + grid(figures, "held", ours + policies, traces, repeating, True, ratio)
        + "\nThe most held while warm ÷ the most live while warm:\n\n"
        + grid(figures, "tight", ours + policies, traces, repeating, True, ratio)
        + "\nThe most ever held ÷ the trace's peak of live bytes. "
        "The baselines never shrink, so theirs are as in the first table:\n\n"
        + grid(figures, "ever", ours, traces, repeating, True, ratio)
        + "\nDevice calls while warm:\n\n"
        + grid(figures, "calls", ours + policies, traces, repeating)
        + targets(goals)
    )


def decode(run: Runner) -> str:
    figures, ours, policies = held_figures(run, ["decode"])
    facts = run.measure("describe", [run.empty], ["decode"])
    tokens = facts["empty", "decode", "warm steps"]
    per_token = {"no pool": facts["empty", "decode", "warm allocations"] / tokens}
    per_token |= {column: figures[column, "decode", "calls"] / tokens for column in ours + policies}
    return table(
        ["", *per_token], [["device allocations per warm token", *map(number, per_token.values())]]
    ) + targets([target("device allocations per warm token", per_token["wspool"], "≤", 0)])


def tcmalloc_or_glibc(run: Runner) -> Allocator:
    return next((peer for peer in run.peers if peer.title == "tcmalloc"), run.peers[0])


def scale(run: Runner) -> str:
    orders = ["newest", "oldest", "random"]
    rows = [f"{order}-{10**power}" for order in orders for power in range(3, 7)]
    everyone = [run.pool, tcmalloc_or_glibc(run), run.empty]
    figures = run.measure("time", everyone, rows)
    return grid(figures, "ns", titles(everyone), rows) + targets(
        target(
            f"{order}: 1,000,000 live ÷ 1,000 live",
            figures["wspool", f"{order}-1000000", "ns"] / figures["wspool", f"{order}-1000", "ns"],
            "≤",
            3,
        )
        for order in orders
    )


def interfaces(run: Runner) -> str:
    figures = run.measure("interfaces", [run.pool], ["decode"], run.rounds)
    calls = {row: value for (_, row, _), value in figures.items()}
    return table(["", "ns per call"], ([row, number(ns)] for row, ns in calls.items())) + targets(
        target(f"{row} ÷ empty call", ns / calls["empty call"], "≤", 2)
        for row, ns in calls.items()
        if row != "empty call"
    )


def patternless(run: Runner) -> str:
    everyone = [run.pool, run.unmarked, run.unlearned, tcmalloc_or_glibc(run)]
    figures = run.measure("time", everyone, ["patternless"], run.rounds * 2)
    base = figures[run.unlearned.title, "patternless", "ns"]
    return grid(figures, "ns", titles(everyone), ["patternless"]) + targets(
        target(f"{column} ÷ learning off", figures[column, "patternless", "ns"] / base, "≤", 1.1)
        for column in titles([run.pool, run.unmarked])
    )


def pause(run: Runner) -> str:
    everyone = [run.pool, run.unmarked, run.unlearned]
    figures = run.measure("pause", everyone, ["large-step"], run.rounds)
    rows = [
        [name, *(number(figures[column, "large-step", figure]) for column in titles(everyone))]
        for name, figure in [("longest step, ms", "ms"), ("plans built", "plans")]
    ]
    return table(["", *titles(everyone)], rows) + targets(
        target(f"{column}: longest step, ms", figures[column, "large-step", "ms"], "<", 50)
        for column in titles([run.pool, run.unmarked])
        if figures[column, "large-step", "plans"]
    )


def threads(run: Runner) -> str:
    everyone = [run.shared_unmarked, run.empty]
    figures = run.measure("threads", everyone, ["decode"])
    rates = {
        column: [1e3 / figures[column, "decode", count] for count in ("one", "two")]
        for column in titles(everyone)
    }
    one, two = rates["wsp_shared"]
    return table(
        ["million pairs a second", "one thread", "two threads", "ratio"],
        ([column, number(a), number(b), number(b / a)] for column, (a, b) in rates.items()),
    ) + targets([target("wsp_shared: two threads ÷ one", two / one, "≥", 1.7)])


def long_trace(events: int) -> str:
    """Equal steps of 2,000 named buffers, with random sizes and lifetimes."""
    draw, rows = random.Random(1), []
    live: list[tuple[int, int]] = []
    for buffer in range(1, 2001):
        live.append((buffer, int(2 ** draw.uniform(6, 22))))
        rows.append(f"alloc,{buffer},{live[-1][1]},model.py:{draw.randrange(300)}\n")
        while len(live) > min(200, 2000 - buffer):
            rows.append("free,{},{},\n".format(*live.pop(draw.randrange(len(live)))))
    rows.append("step,0,0,\n")
    return "action,id,bytes,name\n" + "".join(rows) * (events // len(rows) + 1)


def commands(run: Runner) -> str:
    goals = []
    with tempfile.TemporaryDirectory() as folder:
        trace, page = Path(folder) / "trace.csv", Path(folder) / "report.html"
        trace.write_text(long_trace(10_000_000))
        for words in ["replay", str(trace)], ["report", str(trace), "-o", str(page)]:
            start = time.monotonic()
            subprocess.check_output([run.build / "prefix" / "bin" / "wspool", *words])
            goals.append(target(f"wspool {words[0]}, seconds", time.monotonic() - start, "<", 10))
        goals.append(target("the report's page, MB", page.stat().st_size / 1e6, "<", 20))
    return targets(goals)


SECTIONS: dict[str, Callable[[Runner], str]] = {
    "machine": machine,
    "time": time_per_pair,
    "touch": touch,
    "held": held,
    "decode": decode,
    "scale": scale,
    "interfaces": interfaces,
    "patternless": patternless,
    "pause": pause,
    "threads": threads,
    "commands": commands,
    "planner": lambda run: run.other_program("planner"),
    "opencl": lambda run: run.other_program("opencl"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"of {', '.join(SECTIONS)}; default: all")
    parser.add_argument("--build", type=Path, default=ROOT / "build" / "bench")
    parser.add_argument("--data", type=Path, default=ROOT.parent / "shared", help="holds traces/")
    parser.add_argument("--trace", action="append", default=[], help="only names that hold this")
    parser.add_argument("--rounds", type=int, default=3, help="turns for each allocator")
    parser.add_argument("--quick", action="store_true", help="one round, and tcmalloc as the peer")
    parser.add_argument("--write", action="store_true", help="update docs/benchmarks.md")
    options = parser.parse_args()
    if unknown := set(options.sections) - set(SECTIONS):
        parser.error(f"no section named {', '.join(sorted(unknown))}")
    if options.write and (options.quick or options.trace):
        parser.error("--write needs a full run of each section")
    if not (options.build / "bin" / "bench_measure").exists():
        parser.error(f"nothing is built in {options.build}: run `make bench-build`")

    rounds = 1 if options.quick else options.rounds
    run = Runner(options.build.resolve(), options.data.resolve(), options.trace, rounds)
    if options.quick:
        run.peers = [tcmalloc_or_glibc(run)]
    for name in options.sections or SECTIONS:
        start = time.monotonic()
        try:
            markdown = SECTIONS[name](run)
        except SkippedError as reason:
            print(f"skipped {name}: {reason}", file=sys.stderr)
            continue
        print(f"## {name} ({time.monotonic() - start:.1f} s)\n\n{markdown}", flush=True)
        if options.write:
            replace_section(name, markdown)


if __name__ == "__main__":
    main()
