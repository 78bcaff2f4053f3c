"""A digest of everything that a task is given, which keys its checkpoint.

It is taken from the task and its argument themselves, so no option can be forgotten. A class has an `identity`
where its attributes would say too much, such as a path that may change between a run and its resumption.
"""

from functools import partial
from types import FunctionType, MethodType
from typing import Any

import msgpack
import numpy as np

from folkrec.core.digests import digest


def identify(*values: Any) -> str:
    return digest(msgpack.packb(values, default=_described))


def _described(value: Any) -> Any:
    if isinstance(value, type):
        return [value.__module__, value.__qualname__]
    if hasattr(value, "identity"):
        return [value.identity]
    if isinstance(value, np.ndarray):
        return [value.dtype.str, value.shape, digest(value.tobytes())]
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, FunctionType):
        captured = [cell.cell_contents for cell in value.__closure__ or ()]
        return [value.__module__, value.__qualname__, value.__code__.co_firstlineno, value.__defaults__, captured]
    return [type(value), vars(value)] if hasattr(value, "__dict__") else repr(value)
