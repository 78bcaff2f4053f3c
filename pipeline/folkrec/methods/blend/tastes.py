"""The signals that pass through tags: those that a user gave, and those that the user's items carry."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from folkrec.core.csr import Csr
from folkrec.core.profiles import Profiles
from folkrec.kernels.blend import count_carriers, tag_sums_at
from folkrec.kernels.top import strongest
from folkrec.methods.base import by_index
from folkrec.methods.blend.graph import ITEM_TRAITS, Graph

OWN, CARRIED = ("own tags", "share of own tags", "share of rare own tags"), ("tag likeness", "tag coverage")
SIGNALS = (*OWN, *CARRIED)
LEADS = 30  # the tags through which candidates are sought
COVERAGE_DISCOUNT = 0.7  # one item with a tag says little


class Taste(NamedTuple):
    """Users' tags, and what each is worth to each of several signals."""

    tags: Csr  # the value says how good a lead to candidates the tag is
    weights: np.ndarray  # float32 (signals, entries)
    rooted: np.ndarray  # whether each signal takes the square root of an item's tag counts

    def leads(self) -> Csr:
        return strongest(self.tags, LEADS)


def of(graph: Graph, profiles: Profiles) -> tuple[Taste, Taste]:
    traits = graph.tag_traits.whole()
    own = profiles.user_tags.with_values(np.log1p(profiles.user_tags.values)).unit()
    rarity = np.maximum(traits[own.indices, 0], 1) ** -0.25
    by_own = own.values * np.stack([rarity**2, rarity**3, rarity**4])

    carried = _carried(graph, profiles.posts)
    _, tag_items, idf, _ = traits.take(carried.indices, axis=0).T
    likeness = carried.with_values(np.sqrt(carried.values * idf)).unit().values * idf
    coverage = (carried.values - COVERAGE_DISCOUNT) / (tag_items + 1)
    leads = carried.with_values(coverage * np.sqrt(tag_items))
    return (
        Taste(own.with_values(by_own[0]), by_own, np.array([True, False, False])),
        Taste(leads, np.stack([likeness, coverage**2]), np.array([True, True])),
    )


def values(graph: Graph, tastes: Sequence[Taste], items: np.ndarray) -> np.ndarray:
    """Each of the `SIGNALS` for each user's items, as (signals, users, items)."""
    item_tags = graph.item_tags.covering(items.ravel())
    found = np.concatenate([tag_sums_at(*taste, item_tags, graph.tag_items.n_rows, items) for taste in tastes])
    found[SIGNALS.index("tag likeness")] *= graph.item_traits.whole()[items, ITEM_TRAITS.index("tag scale")]
    return found


def causes(
    graph: Graph, tastes: Sequence[Taste], own_items: np.ndarray, item: int
) -> dict[str, tuple[dict[int, float], dict[int, float]]]:
    """For one user's item: each signal's parts by tag, and a carried tag's part shared among its carriers."""
    target, posted, found = graph.item_tags.select(np.array([item])), graph.item_tags.select(own_items), {}
    for names, taste in zip((OWN, CARRIED), tastes, strict=True):
        tags, theirs, its = np.intersect1d(taste.tags.indices, target.indices, return_indices=True)
        for name, weights, rooted in zip(names, taste.weights, taste.rooted, strict=True):
            parts = weights[theirs] * target.values[its] ** (0.5 if rooted else 1)
            each = np.bincount(tags, parts, graph.tag_items.n_rows)[posted.indices]
            by_item = posted.with_values(each / np.bincount(posted.indices)[posted.indices]).sums()
            found[name] = by_index(own_items, by_item) if name in CARRIED else {}, by_index(tags, parts)
    return found


def _carried(graph: Graph, posts: Csr) -> Csr:
    """How many of each user's items carry each tag."""
    item_tags, n_tags = graph.item_tags.covering(posts.indices), graph.tag_items.n_rows
    room = int((item_tags.indptr[posts.indices + 1] - item_tags.indptr[posts.indices]).sum())
    result = Csr.with_room(posts.n_rows, min(room, posts.n_rows * n_tags) + 1)
    count_carriers(posts, item_tags, n_tags, result)
    return result.trimmed()
