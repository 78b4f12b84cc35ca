"""Byte counts as people write them."""

import operator
import sys

_UNITS = {"": 1, "b": 1}
for _power, _letter in enumerate("kmgt", 1):
    _UNITS |= {_letter: 1024**_power, f"{_letter}ib": 1024**_power, f"{_letter}b": 1000**_power}


def parse_size(size: int | str) -> int:
    """Takes 4096, "4GiB", "4G" (both powers of 1024) or "1.5 GB" (a power of 1000)."""
    if isinstance(size, str):
        text = size.strip().lower()
        number = text.rstrip("kmgtib")
        unit = _UNITS.get(text[len(number) :])
        whole, _, fraction = number.strip().partition(".")
        if unit is None or not (whole + fraction).isdecimal():
            raise ValueError(f"{size!r} is not a size: write it like 1048576, 512MiB or 1.5GB")
        count: int = int(whole + fraction) * unit // 10 ** len(fraction)
        if count == 0 and int(whole + fraction):
            raise ValueError(f"{size!r} is less than one byte")
    else:
        count = operator.index(size)
    if not 0 <= count <= sys.maxsize:
        raise ValueError(f"the size {size} is negative or too large")
    return count


def format_size(count: int) -> str:
    for power, unit in ((4, "TiB"), (3, "GiB"), (2, "MiB"), (1, "KiB")):
        if count >= 1024**power:
            return f"{count / 1024**power:.1f} {unit}"
    return f"{count} B"
