"""Catches whole numbers that one file has as ``7`` and another as ``7.0``, as pandas writes a column with gaps."""

from collections.abc import Iterable, Mapping

import pyarrow as pa
import pyarrow.compute as pc

from folkrec.core.errors import InputError

Spellings = Mapping[str, str | None]  # for each axis, which of the patterns all its ids have
_PATTERNS = {"7": r"^(-?\d+)?$", "7.0": r"^(-?\d+\.0)?$"}


def of(ids: pa.Array) -> str | None:
    """The last id alone settles it for nearly all text."""
    for name, pattern in _PATTERNS.items():
        if len(ids) and all(pc.all(pc.match_substring_regex(part, pattern)).as_py() for part in (ids[-1:], ids)):
            return name
    return None


def common(parts: Iterable[Spellings]) -> Spellings:
    found: dict[str, str | None] = {}
    for part in parts:
        found |= {axis: name if found.get(axis, name) == name else None for axis, name in part.items()}
    return found


def check(by_file: Mapping[str, Spellings]) -> None:
    for axis in ("user", "item", "tag"):
        files = {own.get(axis): file for file, own in by_file.items()}
        if files.keys() >= _PATTERNS.keys():
            raise InputError(
                f"The {axis}s in {files['7.0']} are written like 7.0, and those in {files['7']} like 7. "
                "Ids are text, so none would match. Save them as integers."
            )
