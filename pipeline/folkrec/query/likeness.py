"""How alike items are, by who posted them and by their tags.

It is exact while an item's users and tags lead to few enough others. Beyond that a sample proposes candidates, whose
likeness is then measured, so that the work does not grow with the catalogue.
"""

from typing import NamedTuple

import numpy as np

from folkrec.core import scratch
from folkrec.core.csr import Csr, power
from folkrec.core.indexing import expand, offsets, pair_keys, run_starts
from folkrec.store.chunked import Matrix
from folkrec.tensor.stored import Tensor

SHRINKAGE_POSTS = 3  # a likeness that rests on this few posts counts half
ENTRIES = 1 << 15  # that are followed through an item's users, and as many through its tags
_CANDIDATES = 60  # from each of the two, beyond the length of the list
_SAMPLED_USERS = 512  # of a candidate's


class Vector(NamedTuple):
    indices: np.ndarray  # ascending
    values: np.ndarray

    @classmethod
    def summed(cls, indices: np.ndarray, values: np.ndarray) -> "Vector":
        keys = np.sort(pair_keys(indices, np.arange(len(indices))))
        order, indices = keys.astype(np.int32), (keys >> 32).astype(np.int32)
        starts = run_starts(indices)
        return cls(indices[starts], np.add.reduceat(values[order], starts) if len(starts) else values)

    def at(self, indices: np.ndarray) -> np.ndarray:
        if not len(self.indices):
            return np.zeros(len(indices))
        places = np.minimum(np.searchsorted(self.indices, indices), len(self.indices) - 1)
        return np.where(self.indices[places] == indices, self.values[places], 0)

    def where(self, keep: np.ndarray) -> "Vector":
        return Vector(self.indices[keep], self.values[keep])

    def best(self, count: int) -> "Vector":
        if len(self.indices) <= count:
            return self
        return self.where(self.values >= np.partition(self.values, -count)[-count])


def alike(tensor: Tensor, item: int, n: int, allowed: np.ndarray) -> Vector:
    """The scores of some allowed items, among which are the best `n`."""
    posts, index = tensor.counts("item_posts"), np.array([item])
    users, tags = tensor.transposes.item_users.select(index).indices, tag_vector(tensor, index)
    together, has_all_users = _together(tensor, users)
    by_tags, has_all_tags = _through_tags(tensor, tags)

    def scores(items: np.ndarray, shared_users: np.ndarray, tag_products: np.ndarray) -> np.ndarray:
        own_posts = posts[items]
        cosines = shared_users / np.sqrt(own_posts * float(len(users))) + tag_products * _inverse_norms(tensor)[items]
        return cosines / 2 * own_posts / (own_posts + SHRINKAGE_POSTS)

    def open_of(found: Vector) -> Vector:
        return found.where((found.indices != item) & (allowed[found.indices] if len(allowed) else True))

    together, by_tags = open_of(together), open_of(by_tags)
    halves = (
        Vector(together.indices, scores(together.indices, together.values, 0 * together.values)),
        Vector(by_tags.indices, scores(by_tags.indices, 0 * by_tags.values, by_tags.values)),
    )
    both = Vector.summed(*map(np.concatenate, zip(*halves, strict=True)))
    if has_all_users and has_all_tags:
        return both
    count = n + _CANDIDATES
    items = np.unique(
        np.concatenate(
            [
                own.indices[np.argsort(-own.values, kind="stable")[:count]]
                for own in (found.best(count) for found in (*halves, both))
            ]
        )
    )
    shared = (
        together.at(items)
        if has_all_users
        else _sampled_sums(tensor.transposes.item_users, items, Vector(users, np.ones(len(users))), _SAMPLED_USERS)
    )
    products = (
        by_tags.at(items) if has_all_tags else _tag_products(tensor, tensor.transposes.item_tags.select(items), tags)
    )
    return Vector(items, scores(items, shared, products))


def _together(tensor: Tensor, users: np.ndarray) -> tuple[Vector, bool]:
    """How many of the users have each item, and whether that is a count and no estimate."""
    lengths = tensor.posts.lengths()[users]
    stride = -(-int(lengths.sum()) // ENTRIES)
    items = np.sort(tensor.posts.select(users[::stride]).indices)
    starts = run_starts(items)
    return Vector(items[starts], np.diff(starts, append=len(items)) * len(users) / len(users[::stride])), stride == 1


def _through_tags(tensor: Tensor, tags: Vector) -> tuple[Vector, bool]:
    """Items' products with a `tag_vector`, over as many of its tags as fit, and whether those are all."""
    tag_items = tensor.transposes.tag_items
    lengths = tag_items.lengths()[tags.indices]
    order = np.argsort(-(tags.values**2) / lengths, kind="stable")  # what each tag can add, for what it costs
    followed = tags.where(np.sort(order[np.cumsum(lengths[order]) <= ENTRIES]))
    carriers = tag_items.select(followed.indices)
    products = np.log1p(carriers.values) * np.repeat(
        followed.values * idf(tensor)[followed.indices], carriers.lengths()
    )
    return Vector.summed(carriers.indices, products), len(followed.indices) == len(tags.indices)


def tag_cosines(tensor: Tensor, items: np.ndarray, tags: Vector) -> np.ndarray:
    counts = tensor.transposes.item_tags.select(items)
    return _tag_products(tensor, counts, tags) * power(weighted(tensor, counts).norms(), -1)


def _tag_products(tensor: Tensor, counts: Csr, tags: Vector) -> np.ndarray:
    """The product of each item's weighted tags with a `tag_vector`."""
    weights = _dense(Vector(tags.indices, tags.values * idf(tensor)[tags.indices]), counts.indices, tensor.sizes.tags)
    shared = counts._replace(indices=weights).where(weights > 0)
    return shared.with_values(np.log1p(shared.values) * shared.indices).sums()


def _sampled_sums(matrix: Matrix, rows: np.ndarray, vector: Vector, most: int) -> np.ndarray:
    """Each row's sum of the vector at its columns, estimated from `most` of them where it has more."""
    starts, lengths = matrix.indptr.gather(rows), matrix.lengths()[rows]
    strides = -(-lengths // most)
    counts = -(-lengths // strides)
    entries = np.repeat(starts, counts) + expand(0 * starts, counts) * np.repeat(strides, counts)
    columns = matrix.indices.gather(entries)
    found = _dense(vector, columns, int(max(columns.max(), vector.indices[-1])) + 1)
    return Csr(offsets(counts), columns, found).sums() * lengths / counts


def _dense(vector: Vector, indices: np.ndarray, size: int) -> np.ndarray:
    """`Vector.at`, for many indices."""
    spread = scratch.zeros(size, np.float32)
    try:
        spread[vector.indices] = vector.values
        return spread[indices]
    finally:
        spread[vector.indices] = 0


def idf(tensor: Tensor) -> np.ndarray:
    """ln(1 + items / items of the tag)."""
    lengths = tensor.transposes.tag_items.lengths
    return tensor.snapshot.held("idf by items", lambda: np.log1p(tensor.sizes.items / lengths()).astype(np.float32))


def weighted(tensor: Tensor, counts: Csr) -> Csr:
    return counts.with_values(np.log1p(counts.values) * idf(tensor)[counts.indices])


def tag_vector(tensor: Tensor, item: np.ndarray) -> Vector:
    """That of one item or of none, at length one."""
    found = weighted(tensor, tensor.transposes.item_tags.select(item)).unit()
    return Vector(found.indices, found.values)


def _inverse_norms(tensor: Tensor) -> np.ndarray:
    def of_all_items() -> np.ndarray:
        item_tags = tensor.transposes.item_tags
        return power(
            np.concatenate([weighted(tensor, item_tags.slice(*tile)).norms() for tile in item_tags.tiles()]), -1
        )

    return tensor.snapshot.held("inverse tag norms", of_all_items)
