"""A digest of a class's code, so that what an earlier version of it has stored is not taken for its own."""

import inspect
from collections.abc import Iterator
from types import CodeType, FunctionType
from typing import Any

from folkrec.core.digests import digest

_PLAIN = bool | int | float | str | bytes | tuple | None


def code_digest(kind: type) -> str:
    """Of its methods and plain attributes, and of the functions and constants of its module that those name."""
    members = [member for base in kind.__mro__[:-1] for member in vars(base).items() if not _is_bookkeeping(*member)]
    seen: set[CodeType] = set()
    return digest(repr([(name, list(_parts(value, seen))) for name, value in members]).encode())


def _is_bookkeeping(name: str, value: Any) -> bool:
    return name.startswith("__") and not isinstance(value, FunctionType)


def _parts(value: Any, seen: set[CodeType]) -> Iterator[Any]:
    if isinstance(value, staticmethod | classmethod):
        value = value.__func__
    if isinstance(value, _PLAIN):
        yield value
    elif isinstance(value, FunctionType) and value.__code__ not in seen:
        seen.add(value.__code__)
        for captured in inspect.getclosurevars(value).nonlocals.values():
            yield from _parts(captured, seen)
        yield from _code_parts(value.__code__, value, seen)


def _code_parts(code: CodeType, function: FunctionType, seen: set[CodeType]) -> Iterator[Any]:
    yield code.co_code, code.co_names
    for constant in code.co_consts:
        yield from _code_parts(constant, function, seen) if isinstance(constant, CodeType) else _parts(constant, seen)
    for named in (function.__globals__[name] for name in code.co_names if name in function.__globals__):
        if getattr(named, "__module__", function.__module__) == function.__module__:
            yield from _parts(named, seen)
