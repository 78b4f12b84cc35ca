"""Builds an example of integrations/ against the installed package, and runs it."""

import subprocess
from pathlib import Path

import wspool

INTEGRATIONS = Path(__file__).parents[2] / "integrations"


def build(source, folder, includes, libraries):
    """`libraries` are paths of shared libraries. Their headers' own warnings are not ours."""
    program = folder / source.stem
    command = ["c++", "-std=c++17"] if source.suffix == ".cpp" else ["cc", "-std=c11"]
    command += ["-Wall", "-Wextra", "-Werror", source, "-o", program, "-I", wspool.get_include()]
    for include in includes:
        command += ["-isystem", include]
    for library in [*libraries, Path(wspool.get_library_dir()) / "libwspool.so"]:
        command += [library, f"-Wl,-rpath,{Path(library).parent}"]
    subprocess.run(command, check=True)
    return program


def output_of(*command):
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
