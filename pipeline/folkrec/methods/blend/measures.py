"""The three ways in which a signal gets its value for a user's candidates."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np

from folkrec.core import scratch
from folkrec.kernels.blend import dots_at, tag_sums_at
from folkrec.methods.blend.graph import Graph
from folkrec.methods.blend.sources import Found, Walk
from folkrec.methods.blend.walker import Walker


@dataclass(frozen=True, eq=False)
class Spectral:
    """A dot product in the spectral basis, less what could be rounding. Items outside the head have none."""

    users: Callable[[Walker], np.ndarray]
    items: Callable[[Graph], np.ndarray]
    noise: Callable[[Walker], np.ndarray | float]


@dataclass(frozen=True, eq=False)
class Walked:
    """The score of one of the sources' walks."""

    walk: Walk


@dataclass(frozen=True, eq=False)
class TagSum:
    """Over the tags that a user and an item share: the sum of the user's weight times the item's count."""

    tags: str  # the walker's matrix of them
    weights: Callable[[Walker], np.ndarray]  # for each of its entries
    rooted: bool  # whether the square root of the count is taken
    item_scale: str | None = None  # a trait by which the sum is multiplied
    item_tags: str = "item_tags"  # the graph's matrix of the counts; the same for all sums over the same `tags`


Measure = Spectral | Walked | TagSum


def measured(measures: Sequence[Measure], walker: Walker, found: Found) -> dict[Measure, np.ndarray]:
    """Each as float32 (users, width)."""
    values: dict[Measure, np.ndarray] = {}
    tag_sums: dict[str, list[TagSum]] = {}
    places = walker.graph.head_places[found.items]
    for measure in measures:
        if isinstance(measure, Spectral):
            products = dots_at(measure.users(walker), measure.items(walker.graph), places)
            values[measure] = np.maximum(products - measure.noise(walker), 0)
        elif isinstance(measure, Walked):
            values[measure] = found.walked[measure.walk]
        else:
            tag_sums.setdefault(measure.tags, []).append(measure)
    return values | _tag_sums(tag_sums, walker, found.items) if tag_sums else values


def _tag_sums(by_tags: Mapping[str, Sequence[TagSum]], walker: Walker, items: np.ndarray) -> dict[Measure, np.ndarray]:
    """Sums over the same tags share one pass."""
    graph, values = walker.graph, {}
    places = scratch.zeros(graph.tag_items.n_rows, np.uint32)
    matrices = {
        name: getattr(graph, name).covering(items.ravel()) for name in {own[0].item_tags for own in by_tags.values()}
    }
    for tags, sums in by_tags.items():
        weights, rooted = np.stack([own.weights(walker) for own in sums]), tuple(own.rooted for own in sums)
        lanes = tag_sums_at(getattr(walker, tags), weights, rooted, matrices[sums[0].item_tags], places, items)
        for own, lane in zip(sums, lanes, strict=True):
            values[own] = lane * graph.item_traits.column(own.item_scale)[items] if own.item_scale else lane
    return cast(dict[Measure, np.ndarray], values)
