"""Small checks on what callers pass."""

import os
from collections.abc import Iterable
from numbers import Integral
from typing import Any

from folkrec.core.errors import InputError

PathLike = str | os.PathLike[str]
MAX_LIST_LENGTH = 100_000


def listed(inputs: Any) -> list[Any]:
    """One input or several, as a list. A table counts as one."""
    if inputs is None:
        return []
    single = isinstance(inputs, str | bytes) or is_table(inputs)
    return list(inputs) if isinstance(inputs, Iterable) and not single else [inputs]


def is_table(value: Any) -> bool:
    is_by_pair = getattr(getattr(value, "index", None), "nlevels", 1) > 1  # a series, as grouping gives one
    return is_by_pair or isinstance(value, dict) or hasattr(value, "columns") or hasattr(value, "schema")


def list_length(n: Any) -> int:
    if not isinstance(n, Integral) or not 1 <= int(n) <= MAX_LIST_LENGTH:
        raise InputError(f"`-n {n!r}`: give a whole number from 1 to {MAX_LIST_LENGTH:,}.")
    return int(n)


def choice(option: str, value: Any, *allowed: str) -> str:
    if value not in allowed:
        raise InputError(f"`{option} {value}`: choose {' or '.join(allowed)}.")
    return value
