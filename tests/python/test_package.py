"""The package builds from an sdist and a git URL, and works with no checkout or framework."""

import subprocess
import sys
import tarfile
import venv
from pathlib import Path

import pytest

import wspool

ROOT = Path(__file__).resolve().parents[2]
CONSUMER = """
#include <stdio.h>
#include <wspool/wspool.h>
int main(void) { return puts(wsp_version()) < 0; }
"""


def output_of(*command, cwd):
    done = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """A bare environment with a wheel built from a git URL that holds only the sdist's files."""
    folder = tmp_path_factory.mktemp("package")
    output_of(sys.executable, "-m", "build", "--sdist", "-n", "-o", folder, ROOT, cwd=folder)
    with tarfile.open(next(folder.glob("*.tar.gz"))) as sdist:
        sdist.extractall(folder, filter="data")
    source = folder / f"wspool-{wspool.__version__}"
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for arguments in (["init"], ["add", "."], ["commit", "-m", "The sdist"]):
        output_of(*git, *arguments, cwd=source)
    pip = [sys.executable, "-m", "pip"]
    output_of(*pip, "wheel", "--no-build-isolation", f"git+{source.as_uri()}", cwd=folder)
    venv.create(folder / "venv", symlinks=True)
    wheel = next(folder.glob("*.whl"))
    output_of(*pip, "--python", folder / "venv", "install", "--no-index", wheel, cwd=folder)
    return folder / "venv"


def test_the_command_works_with_no_framework(installed, tmp_path):
    code = "import wspool; wspool.pool().zeros(1234, 'uint8')"
    output_of(installed / "bin/wspool", "run", "--trace", "t.csv", "-c", code, cwd=tmp_path)
    replayed = output_of(installed / "bin/wspool", "replay", "t.csv", "--json", cwd=tmp_path)
    assert '"peak_live_bytes":1234' in replayed.replace(" ", "")


def test_the_package_is_typed_and_c_programs_build_against_it(installed, tmp_path):
    code = "import wspool; print(wspool.get_include(), wspool.get_library_dir(), sep='\\n')"
    include, library = output_of(installed / "bin/python", "-c", code, cwd=tmp_path).splitlines()
    assert Path(include).is_relative_to(installed)
    assert Path(include).with_name("py.typed").exists()
    (tmp_path / "main.c").write_text(CONSUMER)
    flags = [f"-I{include}", f"-L{library}", f"-Wl,-rpath,{library}", "-lwspool"]
    output_of("cc", "main.c", *flags, "-o", "main", cwd=tmp_path)
    assert output_of("./main", cwd=tmp_path).strip() == wspool.__version__
