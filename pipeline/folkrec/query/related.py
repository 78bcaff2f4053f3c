"""Items similar to an item, and tags to suggest. Both work from the tensor alone, whatever method was run."""

from typing import Any, Unpack

import numpy as np

from folkrec.core.arguments import list_length
from folkrec.core.csr import Csr, power
from folkrec.core.profiles import Profiles
from folkrec.core.ranking import Ranking
from folkrec.query import naming
from folkrec.query.filters import Filters, allowed_items
from folkrec.query.handles import Source, view_of
from folkrec.query.recommending import Row, ranked_rows
from folkrec.runtime.progress import Reporter
from folkrec.tensor.stored import Tensor

_SHRINKAGE_POSTS = 3  # a likeness that rests on this few posts counts half


def similar(store: Source, item: Any, *, n: int = 10, quiet: bool = False, **filters: Unpack[Filters]) -> list[Row]:
    """The items most like `item`, as rows with ``rank, item, score, source``.

    The score is the mean of two cosines, on who posted the items and on their tags, lowered for rare items.
    """
    view = view_of(store)
    tensor = view.tensor
    index, posts = naming.require(tensor, "item", [item]), tensor.counts("item_posts")
    together = np.bincount(
        tensor.posts.select(tensor.transposes.item_users.select(index).indices).indices, minlength=len(posts)
    )
    own = _tag_vectors(tensor, index)
    carriers = tensor.transposes.tag_items.select(own.indices)
    products = np.log1p(carriers.values) * np.repeat(own.values * _idf(tensor)[own.indices], carriers.lengths())
    by_tags = np.bincount(carriers.indices, products, len(posts)) * power(_tag_norms(tensor), -1)
    scores = (together / np.sqrt(posts * float(posts[index[0]])) + by_tags) / 2 * posts / (posts + _SHRINKAGE_POSTS)

    allowed = view.with_blocks(allowed_items(tensor, filters, Reporter(quiet=quiet)))
    order = tensor.by_popularity
    order = order[(order != index[0]) & (allowed[order] if len(allowed) else True)]
    return ranked_rows(tensor, "item", _best(order, scores[order], list_length(n)))


def suggest_tags(store: Source, user: Any = None, item: Any = None, *, n: int = 5, unknown: str = "error") -> list[Row]:
    """Tags that `user` is likely to give `item`, as rows with ``rank, tag, score, source``.

    Either may be left out or, with ``unknown="fallback"``, be new. Tags already on the user's post are skipped.
    """
    view = view_of(store)
    tensor, profile = view.tensor, Profiles.blank(1)
    items = naming.finder(unknown)(tensor, "item", [item] if item is not None else [])
    if user is not None:
        profile = view.users([user], required=naming.is_strict(unknown)).profile(tensor, 0)
    scores = tag_scores(tensor, profile, items[items >= 0])
    order = np.argsort(-tensor.transposes.tag_users.lengths(), kind="stable")
    order = order[~np.isin(order, profile.tags[np.isin(profile.per_assignment(profile.posts.indices), items)])]
    return ranked_rows(tensor, "tag", _best(order, scores[order], list_length(n)))


def tag_scores(tensor: Tensor, profile: Profiles, items: np.ndarray) -> np.ndarray:
    """Mixes the item's tags, the tags that the user gave to items like it, and the agreement of the two."""

    def shares(tags: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return np.bincount(tags, weights, tensor.sizes.tags) / max(weights.sum(), 1e-30)

    counts, vector = tensor.transposes.item_tags.select(items), _tag_vectors(tensor, items)
    dense = np.bincount(vector.indices, vector.values, tensor.sizes.tags)
    posted = _tag_vectors(tensor, profile.posts.indices)
    likeness = posted.with_values(posted.values * dense[posted.indices]).sums()
    by_item = shares(counts.indices, counts.values)
    by_user = shares(profile.tags, profile.per_assignment(likeness**4 + 1e-3))
    return 0.25 * by_item + 0.35 * by_user + 0.4 * np.sqrt(by_item * by_user)


def _best(order: np.ndarray, scores: np.ndarray, n: int) -> Ranking:
    """The best scored, and after them the first of `order` as the fallback."""
    scored = np.flatnonzero(scores > 0)
    chosen = np.r_[scored[np.argsort(-scores[scored], kind="stable")[:n]], np.flatnonzero(scores <= 0)[:n]][:n]
    return Ranking(order[chosen][None], np.where(scores > 0, scores, np.nan)[chosen][None])


def _idf(tensor: Tensor) -> np.ndarray:
    """ln(1 + items / items of the tag)."""
    return tensor.snapshot.held(
        "idf by items", lambda: np.log1p(tensor.sizes.items / tensor.transposes.tag_items.lengths())
    )


def _weighted(tensor: Tensor, counts: Csr) -> Csr:
    return counts.with_values(np.log1p(counts.values) * _idf(tensor)[counts.indices])


def _tag_vectors(tensor: Tensor, items: np.ndarray) -> Csr:
    return _weighted(tensor, tensor.transposes.item_tags.select(items)).unit()


def _tag_norms(tensor: Tensor) -> np.ndarray:
    item_tags = tensor.transposes.item_tags
    tiles = (_weighted(tensor, item_tags.slice(*tile)).norms() for tile in item_tags.tiles())
    return tensor.snapshot.held("tag norms", lambda: np.concatenate(list(tiles)))
