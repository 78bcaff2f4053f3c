"""Builds the graph from the tensor, with or without some of its posts."""

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from folkrec.core.columns import side_by_side
from folkrec.core.csr import Csr, power
from folkrec.core.indexing import falling_order, first_key, pair_keys
from folkrec.kernels.top import strongest
from folkrec.methods import tall
from folkrec.methods.blend import catalogue, graph
from folkrec.methods.blend.graph import ITEM_TRAITS, TAG_TRAITS, GraphFiles, Traits, head_places, head_size, on_head
from folkrec.methods.tall import Fibres
from folkrec.methods.timeline import Timeline, trends_of
from folkrec.runtime.graph import Later, Step, later, together
from folkrec.runtime.stage import Job
from folkrec.store.chunked import Chunked, Matrix
from folkrec.store.joined import Joined, joined_matrix
from folkrec.store.pieces import Bulk, bulk_matrix
from folkrec.tensor.stored import Tensor

R = TypeVar("R")
Tile = tuple[int, int]
TAG_WEIGHT = 0.5  # of the tag rows against the user rows, in the spectral basis
_TAG_COUNT_EXPONENT = 0.75  # a step from a tag to an item weighs their count to this power
_OLD_POST_WEIGHT, _POST_HALF_LIFE = 0.1, 0.1  # a neighbour's post weighs the first plus what is left after its age
_SPREE_EXPONENT = 0.25  # one user's many posts make less of a trend than many users' few
_PASSES = tall.Passes(4)
_HALF_GAIN_AT = 20  # the singular value at which the filter passes half


class Counts(NamedTuple):
    """A stored matrix of counts, less some held-out entries."""

    matrix: Matrix
    held: Sequence[Chunked] = ()  # their sorted `pair_keys`, once for each count

    def rows(self, tile: Tile) -> Csr:
        rows = self.matrix.slice(*tile)
        if not self.held:
            return rows
        (low, high), values, row_keys = map(first_key, tile), rows.values.copy(), rows.keys()
        for keys in (own.whole() for own in self.held):
            own_keys = keys[slice(*np.searchsorted(keys, [low, high]))] - low
            np.subtract.at(values, np.searchsorted(row_keys, own_keys), 1)
        return rows.with_values(values).where(values > 0)


class Data(NamedTuple):
    """The tensor in each order that the graph is built from."""

    user_items: Counts
    item_users: Counts
    item_tags: Counts
    tag_items: Counts
    tag_users: Counts

    @classmethod
    def of(cls, tensor: Tensor, *held: Mapping[str, Chunked]) -> "Data":
        matrices = {"user_items": tensor.posts, **tensor.transposes._asdict()}
        keys = {name: [own[name] for own in held if name in own] for name in matrices}
        return cls(**{name: Counts(matrix, keys[name]) for name, matrix in matrices.items()})


class _Rows(NamedTuple):
    """Some rows of one of the graph's matrices, and those rows' traits."""

    matrix: Matrix
    traits: Bulk

    @classmethod
    def of(cls, rows: Csr, names: Sequence[str], traits: Mapping[str, np.ndarray]) -> "_Rows":
        return cls(bulk_matrix(rows), Bulk(side_by_side(names, traits)))


class _Head(NamedTuple):
    items: Bulk  # the most posted, ascending
    keys: Bulk  # for random draws
    tag_rows: Fibres  # of the matrix behind the basis


_TRAITS_BY_TAGS = ("tags", "assignments", "tag popularity", "tag scale")


def start_item_keys(job: Job, tensor: Tensor) -> Later[Joined]:
    """For random draws. A single task would spend long on the text of all the ids."""
    keys = tensor.lot_keys("item")
    return later(Joined, job.start("item keys", _some_keys, keys, each=tensor.id_array("item").spans()))


def _some_keys(keys: Chunked, span: tuple[int, int]) -> Bulk:
    return Bulk(keys.read(*span))


def build(
    job: Job,
    tensor: Tensor,
    seed: int,
    item_keys: Later[Joined],
    held: Mapping[str, Chunked] | None = None,
    cut: float = 0,
) -> Later[GraphFiles]:
    """Without the entries whose keys are `held`. With times, those must be all the posts after the `cut`."""
    sizes = tensor.sizes
    listed = job.one("catalogue", catalogue.of, tensor) if sizes.catalogue else None
    data = Data.of(tensor, held or {}, listed.broad if listed else {})

    def over(step: str, counts: Counts, task: Callable[..., R], *shared: Any) -> Step[R]:
        return job.start(step, task, counts, *shared, each=later(_tiles, counts), about=counts.matrix.most_tiles)

    user_degrees = later(Joined, over("user degrees", data.user_items, _degrees))
    tag_degrees = later(Joined, over("tag degrees", data.tag_users, _degrees))
    tag_items, tag_traits = _joined(TAG_TRAITS, over("tag rows", data.tag_items, _tag_rows, tag_degrees, sizes.items))
    item_tags, by_tags = _joined(_TRAITS_BY_TAGS, over("item tags", data.item_tags, _item_tags, tag_traits))
    item_users, item_traits = _joined(
        ITEM_TRAITS, over("item users", data.item_users, _item_users, user_degrees, by_tags)
    )
    head = job.start_one("head", _head, tensor, item_keys, item_traits, item_tags, tag_traits)
    user_rows = over("spectral rows", data.user_items, _spectral_rows, item_traits, head.attribute("items"))
    parts: dict[str, Any] = {
        "user_items": later(joined_matrix, over("user rows", data.user_items, _user_rows, item_traits)),
        "item_users": item_users,
        "item_tags": item_tags,
        "tag_items": tag_items,
        "item_traits": item_traits,
        "tag_traits": tag_traits,
        "head": head.attribute("items"),
        "basis": _basis(job, head, user_rows, head_size(sizes), seed),
    }
    if listed:
        unposted = job.start_one("unposted", catalogue.unposted_items, listed.item_tags, item_traits, sizes.tags)
        parts |= {"catalogue": listed.item_tags, "unposted_items": unposted}
    if sizes.timed_posts:
        timeline = Timeline(tensor.post_ages, cut)
        recent_items = job.start("recent rows", _recent_rows, timeline, item_traits, each=timeline.ages.tiles())
        item_times = later(Traits, graph.ITEM_TIMES, job.start_one("trends", _item_times, timeline, sizes.items))
        parts |= {"recent_items": later(joined_matrix, recent_items), "item_times": item_times}
    return later(GraphFiles, **parts)


def _tiles(counts: Counts) -> list[Tile]:
    return counts.matrix.tiles() or [(0, 0)]


def _joined(names: Sequence[str], parts: Step[_Rows]) -> tuple[Later[Matrix], Later[Traits]]:
    return later(joined_matrix, parts.each("matrix")), later(Traits, names, later(Joined, parts.each("traits")))


def _basis(job: Job, head: Later[_Head], user_rows: Step[Fibres], size: int, seed: int) -> Later[Joined]:
    """The leading right singular vectors of the tags' and users' rows, each scaled by the root of the filter's gain."""
    rank, rows = min(graph.COMPONENTS, size), later(operator.add, together(head.attribute("tag_rows")), user_rows)
    start = tall.random_basis(job, "start", head.attribute("keys"), (size, rank), [seed, 3])
    singular, values = tall.leading_vectors(job, "basis", rows, user_rows.size + 1, start, rank, _PASSES)
    return tall.combined(job, "filter", [singular], later(_filter, values)).rows


def _filter(values: np.ndarray) -> np.ndarray:
    return np.diag(np.sqrt(values / (values + values[min(_HALF_GAIN_AT, len(values) // 4)] + 1e-30)))


def _degrees(counts: Counts, tile: Tile) -> Bulk:
    return Bulk(counts.rows(tile).lengths().astype(np.float32))


def _tag_rows(counts: Counts, tag_degrees: Chunked, n_items: int, tile: Tile) -> _Rows:
    rows = counts.rows(tile)
    kept = strongest(rows, graph.TAG_ITEMS)
    traits = {
        "assignments": rows.sums(),
        "items": rows.lengths(),
        "idf": np.log((2 + n_items) / (1 + rows.lengths())),
        "log users": np.log1p(tag_degrees.slice(*tile)),
    }
    return _Rows.of(kept.with_values(kept.values**_TAG_COUNT_EXPONENT), TAG_TRAITS, traits)


def _tf_idf(item_tags: Csr, tag_traits: Traits) -> Csr:
    return item_tags.with_values(np.sqrt(item_tags.values) * tag_traits.whole().column("idf")[item_tags.indices])


def _item_tags(counts: Counts, tag_traits: Traits, tile: Tile) -> _Rows:
    rows = counts.rows(tile)
    kept, assignments = strongest(rows, graph.ITEM_TAGS), rows.sums()
    log_users = tag_traits.whole().column("log users")[rows.indices]
    traits = {
        "tags": rows.lengths(),
        "assignments": assignments,
        "tag popularity": rows.with_values(rows.values * log_users).sums() / np.maximum(assignments, 1),
        "tag scale": power(_tf_idf(kept, tag_traits).norms(), -1),
    }
    return _Rows.of(kept, _TRAITS_BY_TAGS, traits)


def _item_users(counts: Counts, user_degrees: Chunked, by_tags: Traits, tile: Tile) -> _Rows:
    rows = counts.rows(tile)
    their_posts, posts = user_degrees.whole()[rows.indices], rows.lengths()
    kept = strongest(rows.with_values(their_posts**-graph.USER_EXPONENT), graph.ITEM_USERS)
    traits = {
        "posts": posts,
        "user activity": rows.with_values(np.log1p(their_posts)).sums() / np.maximum(posts, 1),
        **dict(zip(by_tags.names, by_tags.values.slice(*tile).T, strict=True)),
    }
    return _Rows.of(kept.scaled(power(posts, -graph.ITEM_EXPONENT)), ITEM_TRAITS, traits)


def _user_rows(counts: Counts, item_traits: Traits, tile: Tile) -> Matrix:
    rows = counts.rows(tile)
    kept = strongest(rows.with_values(item_traits.whole().column("posts")[rows.indices]), graph.USER_ITEMS)
    return bulk_matrix(kept.with_values(kept.values**-graph.POPULARITY_PENALTY))


def _recent_rows(timeline: Timeline, item_traits: Traits, tile: Tile) -> Matrix:
    ages = timeline.rows(tile)
    kept = strongest(ages.with_values(_OLD_POST_WEIGHT + 2 ** (ages.values / -_POST_HALF_LIFE)), graph.RECENT_ITEMS)
    item_posts = item_traits.whole().column("posts")[kept.indices]
    return bulk_matrix(kept.with_values(kept.values * item_posts**-graph.POPULARITY_PENALTY))


def _item_times(timeline: Timeline, n_items: int) -> Bulk:
    trends = trends_of(timeline, n_items, graph.HALF_LIVES, _SPREE_EXPONENT)
    first_ages = np.maximum(trends.first_age, trends.last_age)  # an item without a post is of no age, and so not new
    return Bulk(np.column_stack([trends.sums, first_ages, trends.last_age]))


def _head(tensor: Tensor, item_keys: Chunked, item_traits: Traits, item_tags: Matrix, tag_traits: Traits) -> _Head:
    size = head_size(tensor.sizes)
    head = np.sort(falling_order(item_traits.whole().column("posts").copy())[:size])
    by_item = _tf_idf(item_tags.select(head), tag_traits).unit()
    tags, places = np.unique(by_item.indices, return_inverse=True)
    keys = pair_keys(places, by_item.rows())
    order = np.argsort(keys)
    by_tag = Csr.from_keys(keys[order], TAG_WEIGHT * by_item.values[order], len(tags))
    return _Head(Bulk(head), Bulk(item_keys.gather(head)), Fibres.of(by_tag, size))


def _spectral_rows(counts: Counts, item_traits: Traits, head: Chunked, tile: Tile) -> Fibres:
    item_posts = item_traits.whole().column("posts")
    rows = on_head(counts.rows(tile), item_posts, head_places(head.whole(), len(item_posts)))
    return Fibres.of(rows, len(head))
