"""Walks a group of users through the graph: finds their candidates, and gives each signal's value for each."""

from typing import NamedTuple

import numpy as np

from folkrec.core.csr import Csr, power
from folkrec.core.profiles import Profiles
from folkrec.kernels.blend import dots_at, gather_candidates, offer_dense
from folkrec.kernels.products import times_dense, top_products
from folkrec.kernels.top import EVERYTHING, heaps, strongest
from folkrec.methods.base import by_index
from folkrec.methods.blend import tastes
from folkrec.methods.blend.graph import SPECTRAL_EXPONENT, Graph, on_head
from folkrec.store.cache import CACHE

SIGNALS = ("spectral", "spectral likeness", "neighbours", "closest neighbours", *tastes.SIGNALS)
# How many candidates come from the spectral filter, the user's tags, their items' tags, and their neighbours.
QUOTAS = (30, 20, 20, 50)
POOL = QUOTAS[-1]
NEIGHBOURS, CLOSEST_NEIGHBOURS = 100, 30
USERS_AT_ONCE = 256
_NOISE = 1e-5  # of a spectral value, for a user's vector of length one

Causes = tuple[dict[int, float], dict[int, float]]  # how much of a signal is due to each item, and to each tag


class Candidates(NamedTuple):
    items: np.ndarray  # int32 (users, width), padded with -1
    values: np.ndarray  # float32 (signals, users, width)
    best: np.ndarray  # float32 (signals, users, 1): the largest value among the user's usual candidates
    habits: np.ndarray  # float32 (2, users, 1): the user's log posts, and the mean log posts of their items


class Walker:
    def __init__(self, graph: Graph, profiles: Profiles, precedence: np.ndarray) -> None:
        self.graph, self.profiles, self.precedence = graph, profiles, precedence
        self.posts = posts = profiles.posts.with_values(np.ones(len(profiles.posts.indices)))
        item_posts, lengths = graph.item_traits.whole()[:, 0], posts.lengths()
        mainstream = posts.with_values(np.log1p(item_posts[posts.indices])).sums() / np.maximum(lengths, 1)
        self.habits = np.stack([np.log1p(lengths), mainstream]).astype(np.float32)[:, :, None]

        item_users, n_users = graph.item_users.covering(posts.indices), graph.user_items.n_rows
        self.neighbours = top_products(posts, item_users, n_users, NEIGHBOURS, excluded=profiles.themselves()).as_csr()
        closest = strongest(self.neighbours, CLOSEST_NEIGHBOURS)
        self.closest = closest.with_values(closest.values**2)
        self.tastes = tastes.of(graph, profiles)

        self.head, basis = graph.head.whole(), graph.basis.whole()
        scale = power(item_posts[self.head], SPECTRAL_EXPONENT)[:, None]
        self.scaled_basis = CACHE.get((graph.basis.key, "scaled"), lambda: basis * scale)
        self.unit_basis = CACHE.get((graph.basis.key, "unit"), lambda: _unit(basis))
        self.on_head = on_head(posts, item_posts, graph.head_places()[posts.indices])
        self.filtered = times_dense(self.on_head, basis)
        self.centres = _unit(times_dense(self.on_head.with_values(np.ones_like(self.on_head.values)), self.unit_basis))

    def candidates(self, n: int = 0, allowed: np.ndarray = EVERYTHING) -> Candidates:
        """`best` never depends on `n` or `allowed`, so that an item's score is the same in every answer."""
        usual = self._gathered(np.array(QUOTAS), EVERYTHING)
        best = usual[1].max(axis=2, keepdims=True)
        if n > POOL or len(allowed):
            usual = self._gathered(np.maximum(QUOTAS, n if n > POOL else 0), allowed)
        return Candidates(*usual, best, self.habits)

    def candidate(self, item: int) -> Candidates:
        """One user's one item."""
        given = self._gathered(np.zeros(len(QUOTAS), int), EVERYTHING, np.array([[item]], np.int32))
        return Candidates(*given, self.candidates().best, self.habits)

    def _gathered(
        self, quotas: np.ndarray, allowed: np.ndarray, given: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        seen, floors = self.profiles.seen, _NOISE * np.linalg.norm(self.filtered, axis=1) + np.float32(1e-30)
        if given is None:
            given, scores = heaps(len(self.profiles), quotas[0])
            spectral = self.filtered @ self.scaled_basis.T
            offer_dense(spectral, floors, self.head, seen, allowed, self.precedence, given, scores)
        leads = [taste.leads() for taste in self.tastes]
        tag_items = self.graph.tag_items.covering(np.concatenate([tags.indices for tags in leads]))
        user_items = self.graph.user_items.covering(self.neighbours.indices)
        walks = (*leads, self.neighbours, self.closest), (tag_items, tag_items, user_items, user_items)
        items, walked = gather_candidates(*walks, np.append(quotas[1:], 0), given, seen, allowed, self.precedence)
        places = self.graph.head_places()[items]
        spectral = [
            dots_at(self.filtered, self.scaled_basis, places) - floors[:, None],
            dots_at(self.centres, self.unit_basis, places) - _NOISE,
        ]
        by_tags = tastes.values(self.graph, self.tastes, items)
        return items, np.concatenate([np.maximum(spectral, 0), walked[2:], by_tags])

    def causes(self, item: int) -> dict[str, Causes]:
        """For one user's item."""
        own, users = self.posts.indices, self.graph.item_users.select(self.posts.indices)

        def through(neighbours: Csr, weights: np.ndarray | float) -> Causes:
            theirs = self.graph.user_items.select(neighbours.indices)
            onward = weights * theirs.with_values(theirs.values * (theirs.indices == item)).sums()
            by_user = np.bincount(neighbours.indices, onward, self.graph.user_items.n_rows)
            return by_index(own, users.with_values(users.values * by_user[users.indices]).sums()), {}

        def along(basis: np.ndarray, weights: np.ndarray | float) -> Causes:
            rows = self.on_head.indices
            return by_index(self.head[rows], weights * (basis[rows] @ basis[self.head == item].sum(axis=0))), {}

        return {
            "spectral": along(self.graph.basis.whole(), self.on_head.values),
            "spectral likeness": along(self.unit_basis, 1.0),
            "neighbours": through(self.neighbours, 1.0),
            "closest neighbours": through(self.closest, np.sqrt(self.closest.values)),
            **tastes.causes(self.graph, self.tastes, own, item),
        }


def _unit(rows: np.ndarray) -> np.ndarray:
    return rows * power(np.linalg.norm(rows, axis=1, keepdims=True), -1)
