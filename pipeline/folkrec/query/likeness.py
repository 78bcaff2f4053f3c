"""How alike items are, by who posted them and by their tags.

It is exact while an item's users and tags lead to few enough others. Beyond that a sample proposes candidates, whose
likeness is then measured, so that the work does not grow with the catalogue.
"""

import numpy as np

from folkrec.core.csr import Csr, power
from folkrec.core.indexing import expand, offsets, run_starts, union
from folkrec.query.vectors import Vector
from folkrec.store.chunked import Matrix
from folkrec.tensor.stored import Tensor

SHRINKAGE_POSTS = 3  # a likeness that rests on this few posts counts half
ENTRIES = 1 << 15  # that are followed through an item's users, and as many through its tags
_CANDIDATES = 60  # from each of the two, beyond the length of the list
_SAMPLED_USERS = 512  # of a candidate's


def alike(tensor: Tensor, item: int, n: int, allowed: np.ndarray) -> Vector:
    """The scores of some allowed items, among which are the best `n`."""
    item_users, item_tags = tensor.transposes.item_users, tensor.transposes.item_tags
    users, tags = item_users.select(np.array([item])).indices, tag_vector(tensor, np.array([item]))

    def score_by_users(shared: Vector) -> Vector:
        posts = tensor.counts("item_posts")[shared.indices]
        return _shrunk(shared.indices, shared.values * power(posts * float(len(users)), -0.5), posts)

    def score_by_tags(products: Vector) -> Vector:
        items = products.indices
        posts = tensor.counts("item_posts")[items] + (_catalogue_worth(tensor)[items] if tensor.sizes.catalogue else 0)
        return _shrunk(items, products.values * _inverse_norms(tensor)[items], posts)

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


def _shrunk(items: np.ndarray, cosines: np.ndarray, posts: np.ndarray) -> Vector:
    """One cosine's half of the score."""
    return Vector(items, cosines / 2 * posts / (posts + SHRINKAGE_POSTS))


def _catalogue_worth(tensor: Tensor) -> np.ndarray:
    """For each item, the posts for which its tags from the catalogue count."""

    def of_all_items() -> np.ndarray:
        worth = np.zeros(tensor.sizes.items, np.int32)
        worth[tensor.snapshot.array("catalogue/item").read()] = SHRINKAGE_POSTS
        return worth

    return tensor.snapshot.held("worth of the catalogue", of_all_items)


def worth_following(vector: Vector, lengths: np.ndarray) -> Vector:
    """Those entries that can add most for their rows' lengths, as far as the rows fit, and at least one."""
    order = np.argsort(-(vector.values**2) / np.maximum(lengths, 1), kind="stable")
    return vector.where(np.sort(order[: max(np.count_nonzero(np.cumsum(lengths[order]) <= ENTRIES), 1)]))


def _together(tensor: Tensor, users: np.ndarray) -> tuple[Vector, bool]:
    """How many of the users have each item, and whether that is a count and no estimate."""
    if not len(users):
        return Vector(users, np.empty(0)), True
    lengths = tensor.posts.lengths()[users]
    stride = -(-int(lengths.sum()) // ENTRIES)
    items = np.sort(tensor.posts.select(users[::stride]).indices)
    starts = run_starts(items)
    return Vector(items[starts], np.diff(starts, append=len(items)) * len(users) / len(users[::stride])), stride == 1


def _through_tags(tensor: Tensor, tags: Vector) -> tuple[Vector, bool]:
    """Items' products with a `tag_vector`, over as many of its tags as fit, and whether those are all."""
    tag_items = tensor.transposes.tag_items
    followed = worth_following(tags, tag_items.lengths()[tags.indices])
    carriers = tag_items.select(followed.indices)
    products = np.log1p(carriers.values) * np.repeat(
        followed.values * tensor.tag_idf[followed.indices], carriers.lengths()
    )
    return Vector.summed(carriers.indices, products), len(followed.indices) == len(tags.indices)


def _tag_products(tensor: Tensor, counts: Csr, tags: Vector) -> np.ndarray:
    """The product of each item's weighted tags with a `tag_vector`."""
    weights = Vector(tags.indices, tags.values * tensor.tag_idf[tags.indices]).spread_at(
        counts.indices, tensor.sizes.tags
    )
    shared = counts._replace(indices=weights).where(weights > 0)
    return shared.with_values(np.log1p(shared.values) * shared.indices).sums()


def _shared_users(item_users: Matrix, items: np.ndarray, users: np.ndarray) -> np.ndarray:
    """How many of the users have each item, estimated from `_SAMPLED_USERS` of its own where it has more."""
    starts, lengths = item_users.indptr.gather(items), item_users.lengths()[items]
    strides = np.maximum(-(-lengths // _SAMPLED_USERS), 1)
    counts = -(-lengths // strides)
    entries = starts.repeat(counts) + expand(np.zeros_like(starts), counts) * strides.repeat(counts)
    sampled = item_users.indices.gather(entries)
    is_shared = Vector(users, np.ones(len(users))).spread_at(sampled, int(max(sampled.max(initial=0), users.max())) + 1)
    return Csr(offsets(counts), sampled, is_shared).sums() * lengths / np.maximum(counts, 1)


def weighted(tensor: Tensor, counts: Csr) -> Csr:
    return counts.with_values(np.log1p(counts.values) * tensor.tag_idf[counts.indices])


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
