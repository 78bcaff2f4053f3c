"""Top-N lists."""

from typing import NamedTuple, Self

import numpy as np

from folkrec.core.csr import Csr
from folkrec.core.indexing import offsets


class Ranking(NamedTuple):
    """The best columns of each row, best first: int32 `indices` padded with -1, float64 `scores` with NaN."""

    indices: np.ndarray
    scores: np.ndarray

    @classmethod
    def empty(cls, n_rows: int, width: int) -> Self:
        return cls(np.full((n_rows, width), -1, np.int32), np.full((n_rows, width), np.nan))

    def put(self, rows: np.ndarray, other: "Ranking") -> None:
        self.indices[rows], self.scores[rows] = other

    def as_csr(self) -> Csr:
        found = self.indices >= 0
        return Csr(offsets(found.sum(axis=1)), self.indices[found], self.scores[found].astype(np.float32))


def ndcg(hits: np.ndarray, wanted: np.ndarray, n: int) -> np.ndarray:
    """Each user's nDCG@n. `hits` marks their list as (users, ranks), and `wanted` counts the items it should find."""
    discounts = 1 / np.log2(np.arange(n) + 2)
    gains = hits[:, :n] * discounts[: hits.shape[1]]
    return gains.sum(axis=1) / np.cumsum(discounts)[np.minimum(wanted, n) - 1]
