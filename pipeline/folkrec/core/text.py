"""Sizes, times and users' own text, as people read and write them."""

import re
from collections.abc import Sequence

from folkrec.core.errors import InputError

MIB = 1 << 20
_PREFIXES = ("", "K", "M", "G", "T", "P")
_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def parse_bytes(size: str | int) -> int:
    """Read a size such as ``4G`` or ``512 MiB``. Every unit is a power of 1024."""
    match = re.fullmatch(r"(\d+\.?\d*) *([KMGTP]?)(I?B)?", str(size).strip().upper())
    if not match:
        raise InputError(f"{size!r} is not a size. Write it like 4G or 512M.")
    return int(float(match[1]) * 1024 ** _PREFIXES.index(match[2]))


def format_bytes(size: float) -> str:
    power = min(max(int(size).bit_length() - 1, 0) // 10, len(_PREFIXES) - 1)
    return f"{size / 1024**power:.1f} {_PREFIXES[power]}iB" if power else f"{size:.0f} B"


def format_seconds(seconds: float) -> str:
    for unit, length in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:,.1f} {unit}"
    return f"{seconds:.1f} s"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def printable(text: str) -> str:
    """Spell out the characters that a terminal would obey."""
    return _CONTROLS.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def listing(names: Sequence[str], most: int = 20) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")
