"""Lists from a method that scores items wholesale: a tile of items at a time, for a few users at a time."""

from abc import abstractmethod
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from folkrec.core.indexing import spans
from folkrec.core.profiles import Profiles
from folkrec.core.ranking import Ranking
from folkrec.kernels.top import heaps, offer_by_column, settled
from folkrec.methods.base import Scorer

NO_SCORE = float(np.finfo(np.float32).min)  # kernels cannot take a NaN
CELLS_AT_ONCE = 1 << 22


class Tile(NamedTuple):
    items: np.ndarray  # int32
    values: np.ndarray  # (items, users)


class TiledScorer(Scorer):
    users_at_once = 64
    floor = 0.0  # only a score above it is listed

    @abstractmethod
    def tiles(self, profiles: Profiles) -> Iterator[Tile]:
        """Of `users_at_once` at most. No item is in two."""

    def top(self, profiles: Profiles, n: int, allowed: np.ndarray) -> Ranking:
        lists, precedence = Ranking.empty(len(profiles), n), self.tensor.precedence
        for rows, some in _groups(profiles, self.users_at_once):
            best = heaps(len(rows), n)
            for tile in self.tiles(some):
                offer_by_column(tile.values, tile.items, self.floor, some.seen, allowed, precedence, *best)
            lists.put(rows, settled(best, precedence))
        return lists

    def scores(self, profiles: Profiles) -> Iterator[np.ndarray]:
        n_items = self.tensor.sizes.items
        for rows, some in _groups(profiles, min(self.users_at_once, CELLS_AT_ONCE // n_items + 1)):
            found = np.full((len(rows), n_items), np.nan)
            for tile in self.tiles(some):
                found[:, tile.items] = np.where(tile.values > self.floor, tile.values, np.nan).T
            yield from found


def _groups(profiles: Profiles, size: int) -> Iterator[tuple[np.ndarray, Profiles]]:
    for span in spans(len(profiles), size):
        rows = np.arange(*span)
        yield rows, profiles.select(rows) if len(rows) < len(profiles) else profiles
