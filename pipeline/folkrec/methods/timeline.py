"""The posts' ages and the items' trends, as they stand now or as they stood at an earlier cut."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from folkrec.core.csr import Csr
from folkrec.kernels.trends import add_trends
from folkrec.store.chunked import Matrix
from folkrec.tensor.stored import Block, Tensor

WINDOW = 0.05  # the share of all posts in a window that stands in for the future
_MOST_WINDOW_POSTS = 1 << 19  # they are held in memory


class Timeline(NamedTuple):
    ages: Matrix  # user × item
    cut: float = 0.0  # the age of the latest post that has happened. Those that are younger have not.

    def at_cut(self, ages: np.ndarray) -> np.ndarray:
        """Ages as they were. A post that had not happened gets a negative one."""
        cut = np.float32(self.cut)
        return (ages - cut) / max(1 - cut, np.float32(1e-9))

    def rows(self, tile: Block) -> Csr:
        rows = self.ages.slice(*tile)
        return rows.with_values(self.at_cut(rows.values)).where(rows.values >= self.cut) if self.cut else rows


class Trends(NamedTuple):
    sums: np.ndarray  # float32 (items, half-lives)
    first_age: np.ndarray  # of the item's first post
    last_age: np.ndarray


def trends_of(timeline: Timeline, n_items: int, half_lives: Sequence[float], spree_exponent: float = 0) -> Trends:
    sums, ends = np.zeros((n_items, len(half_lives)), np.float32), np.tile(np.array([0, 1], np.float32), (n_items, 1))
    for tile in timeline.ages.tiles():
        add_trends(timeline.rows(tile), np.array(half_lives, float), float(spree_exponent), sums, ends)
    return Trends(sums, *ends.T)


def window_cuts(tensor: Tensor, count: int) -> list[float]:
    """The `Timeline.cut` before each of the last windows, latest first. Posts that share a time share a side."""
    width = min(WINDOW, _MOST_WINDOW_POSTS / tensor.sizes.timed_posts)
    bounds, cuts = (width * np.arange(1, count + 1)).astype(np.float32), np.ones(count, np.float32)
    for span in tensor.post_ages.values.spans():
        ages = tensor.post_ages.values.read(*span)
        cuts = np.minimum(cuts, [ages.min(initial=1, where=ages >= bound) for bound in bounds])
    return np.unique(cuts[cuts < 1]).tolist()
