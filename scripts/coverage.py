"""Prints branch and line coverage by folder, from gcovr's JSON summary on standard input."""

import json
import sys
from collections import Counter, defaultdict
from pathlib import PurePath


def share(counts: Counter[str], kind: str) -> str:
    covered, total = counts[f"{kind}_covered"], counts[f"{kind}_total"]
    return f"{covered / total if total else 1:7.1%} of {total:5}"


def main() -> None:
    folders: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for file in json.load(sys.stdin)["files"]:
        parts = PurePath(file["filename"]).parts
        folder = "/".join(parts[: 2 if parts[0] == "src" else 1])
        folders[folder].update({k: v for k, v in file.items() if k.endswith(("covered", "total"))})
    if not folders:
        sys.exit("no coverage was recorded")
    print(f"{'folder':16}{'branches':>16}{'lines':>18}")
    for folder, counts in sorted(folders.items()):
        print(f"{folder:16}{share(counts, 'branch')}  {share(counts, 'line')}")


if __name__ == "__main__":
    main()
