"""Starts wspool in each Python process under `wspool run`, which puts this folder on PYTHONPATH.

A process of another Python, which has no wspool, runs as it would have.
"""

import os
import sys


def _start() -> None:
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != here]
    this = sys.modules.pop(__name__)
    try:
        __import__(__name__)  # the one that this file hides
    except ImportError as error:
        sys.modules[__name__] = this
        if getattr(error, "name", __name__) != __name__:
            raise
    finally:
        try:
            from wspool import _session
        except ImportError:
            pass
        else:
            _session.start()


_start()
