"""How much of a signal, for one user and one item, is due to each of the user's items and tags."""

from typing import NamedTuple

import numpy as np

from folkrec.core.csr import Csr
from folkrec.methods.base import Amounts
from folkrec.methods.blend.graph import Graph
from folkrec.methods.blend.measures import Spectral, TagSum, Walked
from folkrec.methods.blend.walker import Walker


class Causes(NamedTuple):
    items: Amounts = Amounts()
    tags: Amounts = Amounts()


def through_filter(_: Spectral, walker: Walker, item: int) -> Causes:
    return _along(walker.graph.basis, walker.head_posts, walker.graph, item)


def through_likeness(_: Spectral, walker: Walker, item: int) -> Causes:
    return _along(walker.graph.unit_basis, walker.head_posts.ones(), walker.graph, item)


def through_neighbours(measure: Walked, walker: Walker, item: int) -> Causes:
    """What a neighbour passes on is shared among the items by which the walk came to them."""
    graph, neighbours = walker.graph, measure.walk.start(walker)
    theirs = getattr(graph, measure.walk.onward).select(neighbours.indices)
    passed = neighbours.values * theirs.with_values(theirs.values * (theirs.indices == item)).sums()
    arrivals = graph.item_users.select(walker.posts.indices)
    by_neighbour = _at(neighbours.indices, passed, arrivals.indices)
    _, places = np.unique(arrivals.indices, return_inverse=True)
    arrivals = arrivals.scaled(walker.posts.values)
    shares = arrivals.values / np.bincount(places, arrivals.values)[places]
    return Causes(Amounts(walker.posts.indices, arrivals.with_values(shares * by_neighbour).sums()))


def through_tags(measure: TagSum, walker: Walker, item: int) -> Causes:
    return Causes(tags=Amounts(*_parts_by_tag(measure, walker, item)))


def through_carriers(measure: TagSum, walker: Walker, item: int) -> Causes:
    """A tag's part is also shared evenly among those of the user's items that carry it."""
    tags, parts = _parts_by_tag(measure, walker, item)
    posted = walker.graph.item_tags.select(walker.posts.indices)
    each = _at(tags, parts, posted.indices) / np.bincount(posted.indices)[posted.indices]
    return Causes(Amounts(walker.posts.indices, posted.with_values(each).sums()), Amounts(tags, parts))


def _along(basis: np.ndarray, posts: Csr, graph: Graph, item: int) -> Causes:
    if (place := graph.head_places[item]) < 0:
        return Causes()
    return Causes(Amounts(graph.head[posts.indices], posts.values * (basis[posts.indices] @ basis[place])))


def _parts_by_tag(measure: TagSum, walker: Walker, item: int) -> tuple[np.ndarray, np.ndarray]:
    counts = walker.graph.item_tags.select(np.array([item]))
    tags, of_user, of_item = np.intersect1d(getattr(walker, measure.tags).indices, counts.indices, return_indices=True)
    return tags, measure.weights(walker)[of_user] * counts.values[of_item] ** (0.5 if measure.rooted else 1)


def _at(indices: np.ndarray, values: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """A sparse vector's value at each of the `wanted` indices."""
    return np.bincount(indices, values, wanted.max(initial=0) + 1)[wanted]
