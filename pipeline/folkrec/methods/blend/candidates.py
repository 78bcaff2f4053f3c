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
    items_traits: Columns  # by candidate
    timed: bool


def candidates(walker: Walker, n: int = 0, allowed: np.ndarray = EVERYTHING) -> Candidates:
    """For lists of `n` allowed items."""
    found = sources.find(walker)
    values = _values(walker, found)
    usual = Candidates(
        found.items,
        values,
        values.max(axis=2, keepdims=True),
        walker.habits,
        walker.graph.item_traits.take(found.items),
        walker.graph.is_timed,
    )
    if n <= sources.POOL and not len(allowed):
        return usual
    return _instead(usual, walker, sources.find(walker, allowed, n if n > sources.POOL else 0))


def described(walker: Walker, items: np.ndarray) -> Candidates:
    """These (users, width) items as candidates."""
    return _instead(candidates(walker), walker, sources.given(walker, items))


def _instead(usual: Candidates, walker: Walker, found: Found) -> Candidates:
    return usual._replace(
        items=found.items, values=_values(walker, found), items_traits=walker.graph.item_traits.take(found.items)
    )


def _values(walker: Walker, found: Found) -> np.ndarray:
    signals = sources.usable(SIGNALS, walker.graph.is_timed)
    values = {}
    for recent in {signal.recent for signal in signals}:
        values[recent] = measured(
            [own.value for own in signals if own.recent == recent], walker.view(recent=recent), found
        )
    return np.stack([values[signal.recent][signal.value] for signal in signals])
