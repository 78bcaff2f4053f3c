"""Sparse vectors of scores, and the list that one makes."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from folkrec.core import scratch
from folkrec.core.indexing import rising_order, run_starts
from folkrec.core.ranking import Ranking


class Vector(NamedTuple):
    indices: np.ndarray  # ascending
    values: np.ndarray

    @classmethod
    def summed(cls, indices: np.ndarray, values: np.ndarray) -> "Vector":
        indices = indices[order := rising_order(indices)]
        starts = run_starts(indices)
        return cls(indices[starts], np.add.reduceat(values[order], starts) if len(starts) else values)

    def at(self, indices: np.ndarray) -> np.ndarray:
        if not len(self.indices):
            return np.zeros(len(indices))
        places = np.minimum(np.searchsorted(self.indices, indices), len(self.indices) - 1)
        return np.where(self.indices[places] == indices, self.values[places], 0)

    def spread_at(self, indices: np.ndarray, size: int) -> np.ndarray:
        """`at`, for many indices."""
        spread = scratch.zeros(size, np.float32)
        try:
            spread[self.indices] = self.values
            return spread[indices]
        finally:
            spread[self.indices] = 0

    def where(self, keep: np.ndarray) -> "Vector":
        return Vector(self.indices[keep], self.values[keep])

    def plus(self, other: "Vector") -> "Vector":
        return Vector.summed(np.r_[self.indices, other.indices], np.r_[self.values, other.values])

    def first(self, count: int) -> np.ndarray:
        """The indices of the `best`, with ties cut off."""
        best = self.best(count)
        return best.indices[np.argsort(-best.values, kind="stable")[:count]]

    def best(self, count: int) -> "Vector":
        if len(self.indices) <= count:
            return self
        return self.where(self.values >= np.partition(self.values, -count)[-count])


def best_of(
    scores: Vector, order: np.ndarray, precedence: np.ndarray, is_open: Callable[[np.ndarray], np.ndarray], n: int
) -> Ranking:
    """The best scored, and after them the first of `order` that are open, as the fallback."""
    scores = scores.where(scores.values > 0).best(n)
    best = scores.where(np.lexsort((precedence[scores.indices], -scores.values))[:n])
    others, reach = order[:0], 0
    while len(best.indices) + len(others) < n and reach < len(order):
        reach = 4 * max(reach, n)
        others = np.setdiff1d(order[:reach][is_open(order[:reach])], best.indices, assume_unique=True)
    chosen = np.r_[best.indices, others][:n]
    return Ranking(chosen[None], np.r_[best.values, np.full(len(others), np.nan)][None, :n])
