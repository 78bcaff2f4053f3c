"""Users' candidates, with every signal's value for each."""

from typing import NamedTuple

import numpy as np

from folkrec.core.columns import Columns
from folkrec.kernels.top import EVERYTHING
from folkrec.methods.blend import sources
from folkrec.methods.blend.measures import measured
from folkrec.methods.blend.signals import SIGNALS
from folkrec.methods.blend.sources import Found
from folkrec.methods.blend.walker import Walker


class Candidates(NamedTuple):
    items: np.ndarray  # int32 (users, width), padded with -1
    values: np.ndarray  # float32 (signals, users, width)
    # float32 (signals, users, 1): the largest value among the user's usual candidates, whatever the list's length and
    # filters. So an item's score is the same in every answer.
    best: np.ndarray
    habits: Columns  # by user


def candidates(walker: Walker, n: int = 0, allowed: np.ndarray = EVERYTHING) -> Candidates:
    """For lists of `n` allowed items."""
    found = sources.find(walker)
    values = _values(walker, found)
    usual = Candidates(found.items, values, values.max(axis=2, keepdims=True), walker.habits)
    if n <= sources.POOL and not len(allowed):
        return usual
    return _instead(usual, walker, sources.find(walker, allowed, n if n > sources.POOL else 0))


def described(walker: Walker, items: np.ndarray) -> Candidates:
    """These (users, width) items as candidates."""
    return _instead(candidates(walker), walker, sources.given(walker, items))


def _instead(usual: Candidates, walker: Walker, found: Found) -> Candidates:
    return usual._replace(items=found.items, values=_values(walker, found))


def _values(walker: Walker, found: Found) -> np.ndarray:
    return measured([signal.value for signal in SIGNALS], walker, found)
