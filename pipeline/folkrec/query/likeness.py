"""How alike items are, by who posted them and by their tags.

It is exact while an item's users and tags lead to few enough others. Beyond that a sample proposes candidates, whose
likeness is then measured, so that the work does not grow with the catalogue.
"""

from typing import NamedTuple

import numpy as np

from folkrec.core import scratch
from folkrec.core.csr import Csr, power
from folkrec.core.indexing import expand, offsets, rising_order, run_starts, union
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
        indices = indices[order := rising_order(indices)]
        starts = run_starts(indices)
        return cls(indices[starts], np.add.reduceat(values[order], starts) if len(starts) else values)

    def at(self, indices: np.ndarray) -> np.ndarray:
        if not len(self.indices):
            return np.zeros(len(indices))
        places = np.minimum(np.searchsorted(self.indices, indices), len(self.indices) - 1)
        return np.where(self.indices[places] == indices, self.values[places], 0)

    def where(self, keep: np.ndarray) -> "Vector":
        return Vector(self.indices[keep], self.values[keep])

    def plus(self, other: "Vector") -> "Vector":
        return Vector.summed(np.r_[self.indices, other.indices], np.r_[self.values, other.values])

    def first(self, count: int) -> np.ndarray:
        """The indices of the `best`, with ties cut off."""
        best = self.best(count)
        return best.indices[np.argsort(-best.values, kind="stable")[:count]]

    def best(self, count: int) -> "Vector":
        if len(self.indices) <= count:
            return self
        return self.where(self.values >= np.partition(self.values, -count)[-count])


def alike(tensor: Tensor, item: int, n: int, allowed: np.ndarray) -> Vector:
    """The scores of some allowed items, among which are the best `n`."""
    item_users, item_tags = tensor.transposes.item_users, tensor.transposes.item_tags
    users, tags = item_users.select(np.array([item])).indices, tag_vector(tensor, np.array([item]))

    def score_by_users(shared: Vector) -> Vector:
        posts = tensor.counts("item_posts")[shared.indices]
        return _shrunk(tensor, shared.indices, shared.values / np.sqrt(posts * float(len(users))))

    def score_by_tags(products: Vector) -> Vector:
        return _shrunk(tensor, products.indices, products.values * _inverse_norms(tensor)[products.indices])

    def only_open(found: Vector) -> Vector:
        return found.where((found.indices != item) & (allowed[found.indices] if len(allowed) else True))

    shared, has_all_users = _together(tensor, users)
    products, has_all_tags = _through_tags(tensor, tags)
    by_users, by_tags = score_by_users(only_open(shared)), score_by_tags(only_open(products))
    both = by_users.plus(by_tags)
    if has_all_users and has_all_tags:
        return both
    items = union(*(found.first(n + _CANDIDATES) for found in (by_users, by_tags, both)))
    if not has_all_users and len(items):
        by_users = score_by_users(Vector(items, _shared_users(item_users, items, users)))
    if not has_all_tags:
        by_tags = score_by_tags(Vector(items, _tag_products(tensor, item_tags.select(items), tags)))
    return Vector(items, by_users.at(items) + by_tags.at(items))


def _shrunk(tensor: Tensor, items: np.ndarray, cosines: np.ndarray) -> Vector:
    """One cosine's half of the score."""
    posts = tensor.counts("item_posts")[items]
    return Vector(items, cosines / 2 * posts / (posts + SHRINKAGE_POSTS))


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


def _shared_users(item_users: Matrix, items: np.ndarray, users: np.ndarray) -> np.ndarray:
    """How many of the users have each item, estimated from `_SAMPLED_USERS` of its own where it has more."""
    starts, lengths = item_users.indptr.gather(items), item_users.lengths()[items]
    strides = -(-lengths // _SAMPLED_USERS)
    counts = -(-lengths // strides)
    entries = starts.repeat(counts) + expand(np.zeros_like(starts), counts) * strides.repeat(counts)
    sampled = item_users.indices.gather(entries)
    is_shared = _dense(Vector(users, np.ones(len(users))), sampled, int(max(sampled.max(), users.max())) + 1)
    return Csr(offsets(counts), sampled, is_shared).sums() * lengths / counts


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
