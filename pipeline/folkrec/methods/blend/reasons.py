"""How much of a signal, for one user and each of some items, is due to each of the user's items and tags."""

from typing import NamedTuple

import numpy as np

from folkrec.core.csr import Csr, power
from folkrec.kernels.products import submatrix
from folkrec.methods.base import Amounts
from folkrec.methods.blend.graph import Graph
from folkrec.methods.blend.measures import Spectral, TagSum, Walked
from folkrec.methods.blend.walker import Walker
from folkrec.store.chunked import Matrix


class Causes(NamedTuple):
    """The values of each have a row for every item that is explained."""

    items: Amounts | None = None
    tags: Amounts | None = None

    def of(self, place: int) -> tuple[Amounts, Amounts]:
        items, tags = (Amounts() if own is None else Amounts(own.indices, own.values[place]) for own in self)
        return items, tags


def through_filter(_: Spectral, walker: Walker, items: np.ndarray) -> Causes:
    return _along(walker.graph.basis, walker.head_posts, walker.graph, items)


def through_likeness(_: Spectral, walker: Walker, items: np.ndarray) -> Causes:
    return _along(walker.graph.unit_basis, walker.head_posts.ones(), walker.graph, items)


def through_neighbours(measure: Walked, walker: Walker, items: np.ndarray) -> Causes:
    """What a neighbour passes on is shared among the items by which the walk came to them."""
    graph, posts, neighbours = walker.graph, walker.posts, measure.walk.start(walker)
    onward = _part(getattr(graph, measure.walk.onward), neighbours.indices, items, graph.item_users.n_rows)
    arrivals = (
        _part(graph.item_users, posts.indices, neighbours.indices, graph.user_items.n_rows) * posts.values[:, None]
    )
    passed = onward.T * (neighbours.values * power(arrivals.sum(axis=0), -1))
    return Causes(items=Amounts(posts.indices, passed @ arrivals.T))


def through_tags(measure: TagSum, walker: Walker, items: np.ndarray) -> Causes:
    return Causes(tags=_parts_by_tag(measure, walker, items))


def through_carriers(measure: TagSum, walker: Walker, items: np.ndarray) -> Causes:
    """A tag's part is also shared evenly among those of the user's items that carry it."""
    graph, posts, by_tag = walker.graph, walker.posts, _parts_by_tag(measure, walker, items)
    carries = np.sign(_part(graph.item_tags, posts.indices, by_tag.indices, graph.tag_items.n_rows))
    each = by_tag.values * power(carries.sum(axis=0), -1)
    return Causes(Amounts(posts.indices, each @ carries.T), by_tag)


def _along(basis: np.ndarray, posts: Csr, graph: Graph, items: np.ndarray) -> Causes:
    places = graph.head_places[items]
    products = (basis[places] * (places >= 0)[:, None]) @ basis[posts.indices].T
    return Causes(items=Amounts(graph.head[posts.indices], products * posts.values))


def _parts_by_tag(measure: TagSum, walker: Walker, items: np.ndarray) -> Amounts:
    """Of the tags that the user shares with any of the items."""
    graph, tags = walker.graph, getattr(walker, measure.tags).indices
    counts = _part(getattr(graph, measure.item_tags), items, tags, graph.tag_items.n_rows)
    shared = np.flatnonzero(counts.any(axis=0))
    counts = np.sqrt(counts[:, shared]) if measure.rooted else counts[:, shared]
    return Amounts(tags[shared], counts * measure.weights(walker)[shared].astype(np.float32))


def _part(matrix: Matrix, rows: np.ndarray, columns: np.ndarray, n_columns: int) -> np.ndarray:
    return submatrix(matrix.covering(rows), rows, columns, n_columns)
