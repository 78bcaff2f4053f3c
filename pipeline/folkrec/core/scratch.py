"""Zeroed arrays that are borrowed, so that a query pays for the entries it touches and not for the catalogue."""

import threading
from typing import Any

import numpy as np

_own = threading.local()


def zeros(length: int, dtype: Any) -> np.ndarray:
    """This thread's one array of this type. Whoever takes it leaves it zeroed, before anything else can take it."""
    arrays = vars(_own)
    if dtype not in arrays or len(arrays[dtype]) < length:
        arrays[dtype] = np.zeros(length, dtype)
    return arrays[dtype][:length]
