"""`wspool run`: checks the options, then becomes a plain `python SCRIPT ARGS`.

The options travel in the environment, and _boot/sitecustomize.py starts wspool from them. So the
program sees the arguments, `__main__`, signals and tracebacks that it would see without wspool,
and the Python processes that it starts are hooked too.
"""

import argparse
import os
import runpy
import subprocess
import sys

from . import _session
from ._errors import say
from ._sizes import parse_size

_WITH_VALUE = ("--limit", "--trace", "--plan", "--report")


def _size(text: str) -> int:
    try:
        return parse_size(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from error


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="wspool run",
        usage="%(prog)s [OPTIONS] (SCRIPT | -m MODULE | -c CODE) [ARGS]",
        description="Run an unchanged NumPy or PyTorch program on wspool.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("--limit", type=_size, metavar="SIZE", help="the most that each pool holds, such as 4GiB")
    add("--trace", metavar="FILE", help="record every allocation, with its Python line")
    add("--report", metavar="FILE.html", help="write a page that shows where the peak went")
    add("--plan", metavar="FILE", help="start from this step plan if it exists; save it at exit")
    add("--stats", action="store_true", help="at exit, print what each hook and pool served")
    return parser


def _split(arguments: list[str]) -> tuple[list[str], list[str]]:
    """Our options, and the program: everything from its first word on is its own."""
    at = 0
    while at < len(arguments):
        word = arguments[at]
        if word == "--":
            return arguments[:at], arguments[at + 1 :]
        if word == "-" or not word.startswith("-") or word[:2] in ("-m", "-c"):
            break
        at += 2 if word in _WITH_VALUE else 1
    return arguments[:at], arguments[at:]


def _why_not_writable(path: str) -> str | None:
    folder = os.path.dirname(os.path.realpath(path))
    if os.path.isdir(path):
        return "it is a folder"
    if os.path.exists(path) and not os.path.isfile(path):
        return None
    if not os.path.isdir(folder):
        return f"there is no folder {folder}"
    return None if os.access(folder, os.W_OK) else f"{folder} is read-only"


def _check_outputs(outputs: dict[str, str], program: list[str]) -> None:
    """Finds now what would otherwise fail after hours of work."""
    taken = {os.path.realpath(program[0]): "the script"}
    for option, path in outputs.items():
        other = taken.setdefault(os.path.realpath(path), option)
        problem = _why_not_writable(path) if other == option else f"it is also {other}"
        if problem:
            say(f"cannot write {option} {path}: {problem}")
            sys.exit(1)


def _interpreter_flags() -> list[str]:
    flags: list[str] = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
    return flags + ["-u"] * bool(getattr(sys.stdout, "write_through", False))


def _run_in_this_process(program: list[str]) -> None:
    """For -E, -I and -S, under which a new interpreter would skip sitecustomize."""
    _session.start()
    kind = program[0][:2]
    if kind not in ("-m", "-c"):
        sys.argv = program
        if not sys.flags.isolated:
            sys.path[0] = os.path.dirname(os.path.realpath(program[0]))
        runpy.run_path(program[0], run_name="__main__")
        return
    target, *arguments = program[1:] if program[0] == kind else [program[0][2:], *program[1:]]
    sys.argv = [kind, *arguments]
    if kind == "-m":
        runpy.run_module(target, run_name="__main__", alter_sys=True)
    else:
        exec(target, {"__name__": "__main__"})


def main(arguments: list[str]) -> None:
    parser = _parser()
    ours, program = _split(arguments)
    options = parser.parse_args(ours)
    if program in ([], ["-m"], ["-c"]):
        parser.error("name a script, a module (-m) or code (-c) to run")
    if not program[0].startswith("-") and not os.path.exists(program[0]):
        say(f"cannot run {program[0]}: no such file")
        sys.exit(1)
    paths = {name: getattr(options, name) for name in ("trace", "report", "plan")}
    paths = {name: path for name, path in paths.items() if path is not None}
    _check_outputs({f"--{name}": path for name, path in paths.items()}, program)

    _session.Settings(
        main_process=str(os.getpid()),
        folder=os.getcwd(),
        limit=str(options.limit or ""),
        stats="1" * options.stats,
        **{name: os.path.abspath(path) for name, path in paths.items()},
    ).export()
    boot = os.path.join(os.path.dirname(__file__), "_boot")
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [boot, os.environ.get("PYTHONPATH")]))
    if sys.flags.ignore_environment or sys.flags.no_site:
        _run_in_this_process(program)
    else:
        os.execv(sys.executable, [sys.executable, *_interpreter_flags(), *program])
