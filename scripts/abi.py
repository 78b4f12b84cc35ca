"""Keeps each library's export list and ABI baseline, which are under abi/.

Usage: abi.py lists                  add the headers' new functions to the export lists
       abi.py exports LIBRARY...     check that header, list and library name the same functions
       abi.py baseline LIBRARY...    record the ABI, from a build with debug information
       abi.py compare LIBRARY...     fail if a program built against the baseline could break
"""

import re
import subprocess
import sys
import tempfile
from pathlib import Path
from xml.etree import ElementTree

ROOT = Path(__file__).resolve().parent.parent
HEADERS = {"libwspool": ROOT / "include/wspool", "libwspool_ops": ROOT / "ops/include/wspool"}
# Besides those that start with struct_size: only the library makes these.
MAY_GROW = {"wsp_buffer_info", "wsp_event"}


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def name_of(library: Path) -> str:
    return library.name.split(".")[0]


def declared(name: str) -> set[str]:
    text = "".join(header.read_text() for header in HEADERS[name].glob("*.h"))
    return set(re.findall(r"^WSP_API[^;(]*?(\w+)\(", text, re.MULTILINE))


def listed(name: str) -> dict[str, set[str]]:
    """The functions of each symbol version, oldest first."""
    path = ROOT / "abi" / f"{name}.map"
    nodes = re.findall(r"(WSPOOL_[\d.]+) \{(.*?)\}", path.read_text(), re.DOTALL)
    return {version: set(re.findall(r"(wsp_\w+);", body)) for version, body in nodes}


def write_list(name: str) -> None:
    """Functions of older versions keep theirs, and the rest get the version in wspool.h."""
    header = (HEADERS["libwspool"] / "wspool.h").read_text()
    current = "WSPOOL_" + ".".join(re.findall(r"define WSP_VERSION_M\w+ (\d+)", header))
    versions = {version: names for version, names in listed(name).items() if version != current}
    versions[current] = declared(name).difference(*versions.values())
    text, parent = "/* Written by `make abi-update`. */\n", ""
    for version, names in versions.items():
        if names:
            text += f"{version} {{\n  global:\n" + "".join(f"    {n};\n" for n in sorted(names))
            text += f"}} {parent};\n" if parent else "  local:\n    *;\n};\n"
            parent = version
    (ROOT / "abi" / f"{name}.map").write_text(text)


def check_exports(library: Path) -> bool:
    name = name_of(library)
    symbols = output_of("nm", "--dynamic", "--defined-only", library)
    places = {
        "the headers": declared(name),
        f"abi/{name}.map": set().union(*listed(name).values()),
        library.name: set(re.findall(r" [^A] (\w+)", symbols)),
    }
    everything = set().union(*places.values())
    for place, names in places.items():
        for absent in sorted(everything - names):
            print(f"{absent} is missing from {place}; `make abi-update` lists new functions")
    return all(names == everything for names in places.values())


def describe(library: Path) -> str:
    folders = {HEADERS["libwspool"], HEADERS[name_of(library)]}
    return output_of(
        "abidw",
        *(word for folder in sorted(folders) for word in ("--headers-dir", folder)),
        *("--drop-private-types", "--exported-interfaces-only", "--drop-undefined-syms"),
        *("--no-corpus-path", "--no-comp-dir-path", "--short-locs", "--no-show-locs"),
        *("--no-elf-needed", "--no-parameter-names", "--type-id-style", "hash", library),
    )


def growable_structs(corpus: ElementTree.Element) -> list[ElementTree.Element]:
    return [
        struct
        for struct in corpus.iter("class-decl")
        if struct.get("name") in MAY_GROW
        or struct.find("data-member[1]/var-decl[@name='struct_size']") is not None
    ]


def drop_appended_members(corpus: ElementTree.Element, baseline: ElementTree.Element) -> None:
    """A libabigail suppression for appended members would hide other changes to those structs."""
    old_structs = {struct.get("name"): struct for struct in growable_structs(baseline)}
    for struct in growable_structs(corpus):
        old = old_structs.get(struct.get("name"))
        if old is not None:
            for member in struct.findall("data-member")[len(old.findall("data-member")) :]:
                struct.remove(member)
                struct.set("size-in-bits", old.attrib["size-in-bits"])


def write_baseline(library: Path) -> bool:
    (ROOT / "abi" / f"{name_of(library)}.abi").write_text(describe(library))
    return True


def compare(library: Path) -> bool:
    baseline = ROOT / "abi" / f"{name_of(library)}.abi"
    corpus, old = ElementTree.fromstring(describe(library)), ElementTree.parse(baseline).getroot()
    if corpus.get("architecture") != old.get("architecture"):
        print(f"skipped {library.name}: the baseline is for {old.get('architecture')}")
        return True
    drop_appended_members(corpus, old)
    with tempfile.NamedTemporaryFile(suffix=".abi") as current:
        Path(current.name).write_text(ElementTree.tostring(corpus, encoding="unicode") + "\n")
        status = subprocess.call(["abidiff", "--no-added-syms", baseline, current.name])
    print(f"{library.name} {'breaks' if status else 'keeps'} the ABI of {baseline.name}")
    return status == 0


def main(command: str = "", *libraries: str) -> None:
    actions = {"exports": check_exports, "baseline": write_baseline, "compare": compare}
    if command == "lists":
        for name in HEADERS:
            write_list(name)
    elif command in actions and libraries:
        results = [actions[command](Path(library)) for library in libraries]
        sys.exit(0 if all(results) else 1)
    else:
        sys.exit(__doc__)


if __name__ == "__main__":
    main(*sys.argv[1:])
