"""Walks a group of users through the graph: finds their candidates, and gives each signal's value for each."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from folkrec.kernels.blend import gather_candidates, offer_dense
from folkrec.kernels.products import product, products_at, times_dense, top_products
from folkrec.kernels.top import EVERYTHING, heaps, strongest
from folkrec.methods.base import by_index
from folkrec.methods.blend.graph import SPECTRAL_EXPONENT, Graph, on_head
from folkrec.structures import Csr, Profiles, power

# Each signal, and how many candidates it brings. The middle four are walks.
QUOTAS = {
    "spectral": 60,
    "neighbours": 60,
    "closest neighbours": 0,
    "own tags": 40,
    "items' tags": 30,
    "tag likeness": 0,
}
POOL = QUOTAS["neighbours"]
NEIGHBOURS, CLOSEST_NEIGHBOURS, USER_TAGS = 200, 30, 100
USERS_AT_ONCE = 512
_NOISE = 1e-5  # of a user's largest spectral value, seen items included


class Candidates(NamedTuple):
    items: np.ndarray  # int32 (users, width), padded with -1
    values: np.ndarray  # float32 (signals, users, width)
    best: np.ndarray  # float32 (signals, users, 1): the largest value among the user's usual candidates


class Walker:
    def __init__(self, graph: Graph, profiles: Profiles, precedence: np.ndarray) -> None:
        self.graph, self.profiles, self.precedence = graph, profiles, precedence
        self.item_posts = graph.item_traits.whole()[:, 0]
        self.posts = profiles.posts.with_values(np.ones(len(profiles.posts.indices)))

    @cached_property
    def neighbours(self) -> Csr:
        item_users, n_users = self.graph.item_users.covering(self.posts.indices), self.graph.user_items.n_rows
        return top_products(self.posts, item_users, n_users, NEIGHBOURS, excluded=self.profiles.themselves()).as_csr()

    @cached_property
    def own_tags(self) -> Csr:
        counts = strongest(self.profiles.user_tags, USER_TAGS)
        return counts.with_values(np.log1p(counts.values)).unit()

    @cached_property
    def items_tags(self) -> Csr:
        """What everyone calls the user's items."""
        sums = product(self.posts, self.graph.item_tags.covering(self.posts.indices), self.graph.tag_items.n_rows)
        return sums.unit()

    @cached_property
    def walks(self) -> tuple[tuple[Csr, ...], tuple[Csr, ...]]:
        closest, carried = (strongest(self.neighbours, CLOSEST_NEIGHBOURS), strongest(self.items_tags, USER_TAGS))
        user_items = self.graph.user_items.covering(self.neighbours.indices)
        tag_items = self.graph.tag_items.covering(np.r_[self.own_tags.indices, carried.indices])
        lefts = (self.neighbours, closest.with_values(closest.values**2), self.own_tags, carried)
        return lefts, (user_items, user_items, tag_items, tag_items)

    @cached_property
    def on_head(self) -> Csr:
        return on_head(self.posts, self.item_posts, self.graph.head.whole())

    @cached_property
    def spectral(self) -> np.ndarray:
        """The users' filtered posts, as (users, head items)."""
        basis = self.graph.basis.whole()
        values = times_dense(self.on_head, basis) @ basis.T
        values *= power(self.item_posts[self.graph.head.whole()], SPECTRAL_EXPONENT)
        values -= _NOISE * values.max(axis=1, keepdims=True)
        return values

    def candidates(self, n: int = 0, allowed: np.ndarray = EVERYTHING) -> Candidates:
        """`best` never depends on `n` or `allowed`, so that an item's score is the same in every answer."""
        usual = self._gathered(list(QUOTAS.values()), EVERYTHING)
        best = usual[1].max(axis=2, keepdims=True)
        if n <= POOL and not len(allowed):
            return Candidates(*usual, best)
        quotas = [max(quota, n) if quota and n > POOL else quota for quota in QUOTAS.values()]
        return Candidates(*self._gathered(quotas, allowed), best)

    def candidate(self, item: int) -> Candidates:
        """One user's one item."""
        given = self._gathered([0] * len(QUOTAS), EVERYTHING, np.array([[item]], np.int32))
        return Candidates(*given, self.candidates().best)

    def _gathered(
        self, quotas: list[int], allowed: np.ndarray, given: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        head, seen = self.graph.head.whole(), self.profiles.seen
        if given is None:
            given, scores = heaps(len(self.profiles), quotas[0])
            offer_dense(self.spectral, head, seen, allowed, self.precedence, given, scores)
        items, walked = gather_candidates(*self.walks, np.array(quotas[1:-1]), given, seen, allowed, self.precedence)
        places = np.minimum(np.searchsorted(head, items), len(head) - 1)
        spectral = np.maximum(np.take_along_axis(self.spectral, places, 1), 0) * (head[places] == items)
        roots = self.items_tags.with_values(np.sqrt(self.items_tags.values)).unit()
        likeness = products_at(roots, self.graph.item_tags.covering(items.ravel()), self.graph.tag_items.n_rows, items)
        return items, np.concatenate([spectral[None], walked, likeness[None]])

    def causes(self, item: int) -> dict[str, tuple[dict[int, float], dict[int, float]]]:
        """For one user's item: how much of each signal comes from each of the user's items, and from each tag."""
        graph, own, head = self.graph, self.posts.indices, self.graph.head.whole()
        (neighbours, closest, own_tags, carried), (user_items, _, tag_items, _) = self.walks

        def arriving(left: Csr, right: Csr) -> np.ndarray:
            """The weight of the last step to the item, from each entry of `left`."""
            rows = right.select(left.indices)
            return rows.with_values(rows.values * (rows.indices == item)).sums()

        def through(first_steps: Csr, targets: np.ndarray, onward: np.ndarray, size: int) -> dict[int, float]:
            weights = np.bincount(targets, onward, size)
            return by_index(own, first_steps.with_values(first_steps.values * weights[first_steps.indices]).sums())

        users, vectors, vector = (
            graph.item_users.select(own),
            graph.item_tags.select(own),
            graph.item_tags.select(np.array([item])),
        )
        n_users, n_tags, basis = user_items.n_rows, tag_items.n_rows, graph.basis.whole()
        spectral = self.on_head.values * (basis[self.on_head.indices] @ basis[head == item].sum(axis=0))
        shared = vector.values * np.sqrt(
            np.bincount(self.items_tags.indices, self.items_tags.values, n_tags)[vector.indices]
        )
        return {
            "spectral": (by_index(head[self.on_head.indices], spectral), {}),
            "neighbours": (through(users, neighbours.indices, arriving(neighbours, user_items), n_users), {}),
            "closest neighbours": (
                through(users, closest.indices, np.sqrt(closest.values) * arriving(closest, user_items), n_users),
                {},
            ),
            "own tags": ({}, by_index(own_tags.indices, own_tags.values * arriving(own_tags, tag_items))),
            "items' tags": (
                through(vectors, carried.indices, arriving(carried, tag_items), n_tags),
                by_index(carried.indices, carried.values * arriving(carried, tag_items)),
            ),
            "tag likeness": (through(vectors, vector.indices, vector.values, n_tags), by_index(vector.indices, shared)),
        }
