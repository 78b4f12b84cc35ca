"""From samples to Markdown tables and a chart."""

import os
import platform
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from statistics import geometric_mean, median, quantiles

from measure import ALLOCATORS, WARM_UP_ROUNDS, Sample
from programs import PROGRAMS, Program

Samples = dict[str, list[Sample]]  # by allocator
Results = dict[str, Samples]  # by program

_PEERS = ("tcmalloc", "jemalloc", "mimalloc", "keep")
_FAULT_BOUND = ("stencil", "chain", "train")


def _ratios(samples: Samples, allocator: str) -> list[float]:
    pairs = zip(samples["default"], samples[allocator], strict=True)
    return [default.seconds / other.seconds for default, other in pairs]


def speed_up(samples: Samples, allocator: str) -> float:
    return median(_ratios(samples, allocator))


def _spread(samples: Samples, allocator: str) -> tuple[float, float]:
    low, _, high = quantiles(_ratios(samples, allocator), method="inclusive")
    return low, high


def _mean_speed_up(results: Results, allocator: str) -> float:
    return geometric_mean(speed_up(samples, allocator) for samples in results.values())


def _faults(samples: Samples, allocator: str) -> float:
    return median(sample.faults for sample in samples[allocator])


def _rss_ratio(samples: Samples, allocator: str) -> float:
    return samples[allocator][-1].peak_rss_bytes / samples["default"][-1].peak_rss_bytes


def _allocators(results: Results) -> list[str]:
    return list(next(iter(results.values())))


def _row(*cells: str) -> str:
    return "| " + " | ".join(cells) + " |"


def _table(results: Results, cell: Callable[[Samples, str], str]) -> list[str]:
    names = _allocators(results)
    lines = [_row("program", *(ALLOCATORS[name].title for name in names))]
    lines.append("|---|" + "--:|" * len(names))
    for program, samples in results.items():
        lines.append(_row(PROGRAMS[program].title, *(cell(samples, name) for name in names)))
    return lines


def _time_cell(samples: Samples, allocator: str) -> str:
    if allocator == "default":
        return f"{median(sample.seconds for sample in samples[allocator]) * 1000:,.0f} ms"
    text = f"{speed_up(samples, allocator):.2f}"
    if allocator in ("control", "wspool"):
        text += " ({:.2f}–{:.2f})".format(*_spread(samples, allocator))
    return text


def _rss_cell(samples: Samples, allocator: str) -> str:
    if allocator == "default":
        return f"{samples[allocator][-1].peak_rss_bytes / 2**20:,.0f} MiB"
    return f"{_rss_ratio(samples, allocator):.2f}"


def differences(results: Results) -> list[str]:
    """Where a step's result is not exactly the default's."""
    return [
        f"{PROGRAMS[program].title} on {ALLOCATORS[name].title}"
        for program, samples in results.items()
        for name, taken in samples.items()
        if [each.result for each in taken] != [each.result for each in samples["default"]]
    ]


def _targets(results: Results) -> list[str]:
    different = "; ".join(differences(results))
    rows = [("The default's results", different or "equal under every allocator", not different)]
    for program in (program for program in _FAULT_BOUND if program in results):
        gain, faults = speed_up(results[program], "wspool"), _faults(results[program], "wspool")
        target = f"{PROGRAMS[program].title}: 1.35 times the default's speed"
        rows.append((target, f"{gain:.2f}, with {faults:,.0f} faults a step", gain >= 1.35))
    if peers := [name for name in _PEERS if name in _allocators(results)]:
        best = max(peers, key=lambda name: _mean_speed_up(results, name))
        ours, theirs = _mean_speed_up(results, "wspool"), _mean_speed_up(results, best)
        found = f"{ours:.2f} against {theirs:.2f} ({ALLOCATORS[best].title})"
        rows.append(("Geometric mean ahead of every peer", found, ours > theirs))
    gain, program = min((speed_up(samples, "wspool"), name) for name, samples in results.items())
    found = f"at worst {gain:.2f} ({PROGRAMS[program].title})"
    rows.append(("No program more than 3% slower", found, 1 / gain <= 1.03))
    rss, program = max((_rss_ratio(samples, "wspool"), name) for name, samples in results.items())
    found = f"at worst {rss:.3f} ({PROGRAMS[program].title})"
    rows.append(("No peak RSS more than 3% higher", found, rss <= 1.03))
    lines = [_row(target, found, "met" if met else "missed") for target, found, met in rows]
    return [_row("target", "measured", "result"), "|---|---|---|", *lines]


def _machine() -> str:
    cpu_info = Path("/proc/cpuinfo").read_text().partition("model name")[2]
    cpu = cpu_info.partition("\n")[0].strip("\t :") or platform.machine()
    software = [" ".join(platform.libc_ver()), f"Python {platform.python_version()}"]
    software += [f"{name} {version(name)}" for name in ("numpy", "torch", "transformers")]
    return f"{len(os.sched_getaffinity(0))} cores of {cpu}; {', '.join(software)}"


def _size_row(program: Program, samples: Samples) -> str:
    warm_up = WARM_UP_ROUNDS * program.steps_per_round
    return _row(program.title, program.size, str(warm_up), str(len(samples["default"])))


def markdown(results: Results) -> str:
    means = [f"**{_mean_speed_up(results, name):.2f}**" for name in _allocators(results)]
    lines = [
        f"On {_machine()}. Each allocator has a process of its own, and they take turns"
        " step by step. The programs are unchanged."
        ' "glibc, keeping" never returns memory.',
        "",
        _row("program", "size", "steps to warm up", "timed steps"),
        "|---|---|--:|--:|",
        *(_size_row(PROGRAMS[program], samples) for program, samples in results.items()),
        "",
        "Time per step on the default allocator, and speed-up over it (the median of the steps,"
        ' with the middle half in brackets). "default again" shows the noise.',
        "",
        *_table(results, _time_cell),
        _row("geometric mean", *means),
        "",
        "Page faults per step, once warm:",
        "",
        *_table(results, lambda samples, name: f"{_faults(samples, name):,.0f}"),
        "",
        "Peak RSS of the whole process, and its ratio to the default's:",
        "",
        *_table(results, _rss_cell),
        "",
        *_targets(results),
    ]
    return "\n".join(lines) + "\n"


def draw(results: Results, path: Path) -> None:
    """Bars from 1.0, so that a loss points down, with the middle half of the steps as a line."""
    import matplotlib
    from matplotlib.figure import Figure

    colours = {"wspool": "#0969da", "tcmalloc": "#e69f00", "jemalloc": "#cc79a7"}
    colours |= {"mimalloc": "#009e73", "keep": "#57606a", "control": "#c4cbd2"}
    names = [name for name in colours if name in _allocators(results)]
    figure = Figure(figsize=(10, 3.8), layout="constrained")
    axes = figure.subplots()
    width = 0.8 / len(names)
    for index, name in enumerate(names):
        gains = [speed_up(samples, name) for samples in results.values()]
        gains.append(_mean_speed_up(results, name))
        places = [group - 0.4 + (index + 0.5) * width for group in range(len(gains))]
        heights = [gain - 1 for gain in gains]
        axes.bar(
            places, heights, width, bottom=1, color=colours[name], label=ALLOCATORS[name].title
        )
        spreads = [_spread(samples, name) for samples in results.values()]
        axes.vlines(places[:-1], *zip(*spreads, strict=True), color="#24292f", linewidth=0.6)
        if name == "wspool":
            tops = [high for _, high in spreads] + gains[-1:]
            for place, gain, top in zip(places, gains, tops, strict=True):
                style = {"ha": "right", "va": "bottom", "weight": "bold", "color": colours[name]}
                axes.text(place + width / 2, max(top, 1) + 0.01, f"{gain:.2f}", **style)
    titles = [PROGRAMS[program].title for program in results] + ["geometric mean"]
    axes.set_xticks(range(len(titles)), [title.replace(" ", "\n", 1) for title in titles])
    axes.set_ylabel("speed-up over the default allocator")
    axes.axhline(1, color="#24292f", linewidth=0.8)
    axes.spines[["top", "right"]].set_visible(False)
    axes.margins(x=0.02, y=0.1)
    figure.legend(loc="outside upper center", ncols=len(names), frameon=False)
    path.parent.mkdir(parents=True, exist_ok=True)
    with matplotlib.rc_context({"svg.hashsalt": "wspool"}):
        figure.savefig(path, facecolor="white", metadata={"Date": None})
