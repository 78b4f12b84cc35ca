import signal
import subprocess
import sys
import textwrap

import pytest

# A shell starts a background job with SIGINT ignored, which programs under test would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session", autouse=True)
def hook_cache(tmp_path_factory):
    """Each test run compiles the PyTorch hook afresh, once, and leaves the user's cache alone."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WSPOOL_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def python(tmp_path):
    """Runs the interpreter in tmp_path. `source` is written to script.py there first."""

    def run_python(*arguments, source=None, status=0, **options):
        if source is not None:
            (tmp_path / "script.py").write_text(textwrap.dedent(source).lstrip("\n"))
        done = subprocess.run(
            [sys.executable, *map(str, arguments)],
            cwd=tmp_path,
            capture_output=True,
            text=True,
            timeout=300,
            **options,
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done

    return run_python


@pytest.fixture
def run(python):
    """Runs `source` as a script under `python -m wspool run OPTIONS`."""
    return lambda source, *options, **rest: python(
        "-m", "wspool", "run", *options, "script.py", source=source, **rest
    )


@pytest.fixture
def plain(python):
    """Runs `source` as a script, without `wspool run`."""
    return lambda source, **rest: python("script.py", source=source, **rest)
