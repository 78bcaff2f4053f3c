"""An option as each interface spells it: ``--time-column none`` in a shell, and ``time_column="none"`` in Python.

A message marks an option by writing its shell form between backticks.
"""

import re
import shlex
from collections.abc import Mapping
from typing import Any

_MARKED = re.compile(r"`(--?([a-z][a-z-]*)(?: ([^`]*))?)`")
_SWITCHES = ("accept", "force", "raw", "header")  # those in messages that take no value


def for_shell(message: str) -> str:
    return _MARKED.sub(r"\1", message)


def for_python(message: str) -> str:
    return _MARKED.sub(lambda found: _argument(name=found[2].replace("-", "_"), value=found[3]), message)


def _argument(name: str, value: str | None) -> str:
    if name.removeprefix("no_") in _SWITCHES:
        return as_arguments({name.removeprefix("no_"): not name.startswith("no_")})
    if value is None:
        return f"`{name}`"
    return f"{name}={value}" if re.fullmatch(r"-?[\d.]+|'.*'", value) else as_arguments({name: value})


def as_arguments(options: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={value!r}" for name, value in options.items())


def as_flags(options: Mapping[str, Any]) -> str:
    """Safe to paste into a shell, whatever the values."""
    return " ".join(_flag(name.replace("_", "-"), value) for name, value in options.items())


def _flag(name: str, value: Any) -> str:
    if isinstance(value, bool):
        return f"--{name}" if value else f"--no-{name}"
    return f"--{name}{'=' if value.startswith('-') else ' '}{shlex.quote(value)}"
