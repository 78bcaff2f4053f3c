"""Users' candidates, with every signal's value for each."""

from typing import NamedTuple

import numpy as np

from folkrec.core.columns import Columns
from folkrec.methods.blend import sources
from folkrec.methods.blend.graph import Given
from folkrec.methods.blend.measures import measured
from folkrec.methods.blend.signals import SIGNALS, Signal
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
    given: Given

    def value_of(self, signal: Signal) -> np.ndarray:
        return self.values[sources.usable(SIGNALS, self.given).index(signal)]

    def instead(self, walker: Walker, found: Found) -> "Candidates":
        """Other items for the same users."""
        traits = walker.graph.item_traits.take(found.items)
        return self._replace(items=found.items, values=_values(walker, found), items_traits=traits)


def usual_candidates(walker: Walker) -> Candidates:
    found, graph = sources.find(walker), walker.graph
    values = _values(walker, found)
    best = values.max(axis=2, keepdims=True)
    return Candidates(found.items, values, best, walker.habits, graph.item_traits.take(found.items), graph.given)


def _values(walker: Walker, found: Found) -> np.ndarray:
    signals = sources.usable(SIGNALS, walker.graph.given)
    values = {}
    for recent in {signal.recent for signal in signals}:
        values[recent] = measured(
            [own.value for own in signals if own.recent == recent], walker.view(recent=recent), found
        )
    return np.stack([values[signal.recent][signal.value] for signal in signals])
