"""A stored decomposition, ready for the bounded search and for users that it has not seen."""

from functools import partial
from typing import NamedTuple

import numpy as np

from folkrec.core.indexing import falling_order, places_in, spans
from folkrec.core.lazy import lazy
from folkrec.core.profiles import Profiles
from folkrec.core.ranking import Ranking
from folkrec.kernels import tucker
from folkrec.kernels.search import Sorted, search
from folkrec.methods.lowrank.factors import Factors
from folkrec.methods.tall import gram
from folkrec.store.arrays import Array
from folkrec.tensor.stored import Tensor

USERS_AT_ONCE = 128


class Shortlists(NamedTuple):
    candidates: Ranking
    preferences: Ranking
    cells: float = 0  # that were computed to find them


class Searcher:
    """Each part is loaded at its first use, since stored shortlists need none."""

    def __init__(self, tensor: Tensor, name: str) -> None:
        self.tensor, self.factors = tensor, Factors(tensor.snapshot, name)

    @classmethod
    def of(cls, tensor: Tensor, name: str) -> "Searcher":
        return tensor.snapshot.held((name, "searcher"), partial(cls, tensor, name))

    def shortlists(
        self, profiles: Profiles, n_candidates: int, n_preferences: int, allowed: np.ndarray, max_cells: float = 1e300
    ) -> Shortlists:
        rows, cells = self.user_rows(profiles), 0.0
        candidates, preferences = Ranking.empty(len(rows), n_candidates), Ranking.empty(len(rows), n_preferences)
        for span in spans(len(rows), USERS_AT_ONCE):
            some = np.arange(*span)
            own_candidates, own_preferences, own_cells = search(
                self.factors.slabs(rows[some]),
                self._by_norm("item"),
                self._by_norm("tag"),
                profiles.seen.select(some),
                allowed,
                self.tensor.precedence,
                n_candidates,
                n_preferences,
                max_cells=max_cells,
            )
            candidates.put(some, own_candidates)
            preferences.put(some, own_preferences)
            cells += own_cells.sum()
        return Shortlists(candidates, preferences, cells)

    def user_rows(self, profiles: Profiles) -> np.ndarray:
        """The stored factor rows. A new user gets the row that fits their assignments best, by least squares."""
        factor = self.factors.factor
        if profiles.are_as_stored:
            return factor("user").gather(profiles.users)
        items, tags = profiles.posts.indices, profiles.tags
        places = [np.arange(len(column), dtype=np.int32) for column in (items, tags)]
        posts = tucker.Posts(profiles.posts.indptr, places[0], profiles.tag_offsets, places[1])
        moments = tucker.moments(posts, 0, len(profiles), factor("item").gather(items), factor("tag").gather(tags))
        targets = np.tensordot(moments, self.factors.core.astype(float), ((1, 2), (1, 2)))
        return (targets @ self._inverse_normal).astype(np.float32)

    @lazy
    def _inverse_normal(self) -> np.ndarray:
        """Of the least-squares problem, which is the same for every user."""
        core = self.factors.core.astype(float)
        items, tags = (sum(gram(rows) for _, rows in self.factors.factor(axis).by_chunk()) for axis in ("item", "tag"))
        return np.linalg.pinv(np.tensordot(items @ core @ tags, core, ((1, 2), (1, 2))), 1e-9, hermitian=True)

    def _by_norm(self, axis: str) -> Sorted:
        factor = self.factors.factor(axis)
        return self.tensor.snapshot.held((factor.path, "by norm"), partial(_sorted_by_norm, factor))


def _sorted_by_norm(factor: Array) -> Sorted:
    """Read a chunk at a time, so that the factor is never in memory twice."""
    norms = np.concatenate([np.sqrt(np.einsum("ij,ij->i", rows, rows)) for _, rows in factor.by_chunk()])
    order = falling_order(norms)
    found, places = np.empty(factor.shape, np.float32), places_in(order)
    for span, rows in factor.by_chunk():
        found[places[span]] = rows
    return Sorted(found, norms[order], order)
