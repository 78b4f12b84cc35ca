"""`python -m wspool` and the `wspool` script: `run` is here, and the rest is the C command."""

import os
import signal
import subprocess
import sys

from . import _run
from ._errors import say
from ._library import COMMAND

_RUN_HELP = """
With the Python package:
  run SCRIPT [ARGS]    run an unchanged NumPy or PyTorch program on wspool"""


def main() -> None:
    arguments = sys.argv[1:]
    if arguments[:1] == ["run"]:
        _run.main(arguments[1:])
        return
    os.environ["WSPOOL_PYTHON"] = sys.executable
    try:
        if arguments in ([], ["-h"], ["--help"], ["help"]):
            status = subprocess.call(["wspool", *arguments], executable=COMMAND)
            print(_RUN_HELP, file=sys.stderr if status else sys.stdout)
            sys.exit(status)
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        os.execv(COMMAND, ["wspool", *arguments])
    except OSError as error:
        say(f"cannot run {COMMAND}: {error.strerror}")
        sys.exit(1)


if __name__ == "__main__":
    main()
