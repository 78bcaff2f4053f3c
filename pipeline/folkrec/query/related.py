"""Items similar to an item, and tags to suggest. Both work from the tensor alone, whatever method was run."""

from collections.abc import Callable
from typing import Any, Unpack

import numpy as np

from folkrec.core.arguments import list_length
from folkrec.core.indexing import falling_order, places_in, union
from folkrec.core.profiles import Profiles
from folkrec.core.ranking import Ranking
from folkrec.query import likeness, naming
from folkrec.query.filters import Filters, allowed_items
from folkrec.query.handles import Source, view_of
from folkrec.query.likeness import Vector
from folkrec.query.recommending import Row, ranked_rows
from folkrec.runtime.progress import Reporter
from folkrec.tensor.stored import Tensor

_COMPARED_ENTRIES = 4 * likeness.ENTRIES  # of the tags of a user's items. Beyond so many, a sample of the items counts.


def similar(store: Source, item: Any, *, n: int = 10, quiet: bool = False, **filters: Unpack[Filters]) -> list[Row]:
    """The items most like `item`, as rows with ``rank, item, score, source``.

    The score is the mean of two cosines, on who posted the items and on their tags, lowered for rare items.
    """
    view = view_of(store)
    tensor = view.tensor
    (index,), n = naming.require(tensor, "item", [item]), list_length(n)
    allowed = view.with_blocks(allowed_items(tensor, filters, Reporter(quiet=quiet)))
    scores = likeness.alike(tensor, index, n, allowed)
    is_open = (lambda items: allowed[items] & (items != index)) if len(allowed) else (lambda items: items != index)
    return ranked_rows(tensor, "item", _best(scores, tensor.by_popularity, tensor.precedence, is_open, n))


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
    given = profile.tags[np.isin(profile.per_assignment(profile.posts.indices), items)]

    def is_open(tags: np.ndarray) -> np.ndarray:
        return ~np.isin(tags, given)

    order = tensor.snapshot.held("tags by users", lambda: falling_order(tensor.transposes.tag_users.lengths()))
    precedence = tensor.snapshot.held("precedence of tags", lambda: places_in(order))
    return ranked_rows(
        tensor, "tag", _best(scores.where(is_open(scores.indices)), order, precedence, is_open, list_length(n))
    )


def tag_scores(tensor: Tensor, profile: Profiles, item: np.ndarray) -> Vector:
    """Mixes the item's tags, the tags that the user gave to items like it, and the agreement of the two."""
    counts = tensor.transposes.item_tags.select(item)
    by_post = _likeness_of(tensor, profile.posts.indices, likeness.tag_vector(tensor, item)) ** 4 + 1e-3
    uses = Vector.summed(profile.tags, profile.per_assignment(by_post))
    tags = union(counts.indices, uses.indices)
    by_item, by_user = (
        own.at(tags) / max(own.values.sum(), 1e-30) for own in (Vector(counts.indices, counts.values), uses)
    )
    return Vector(tags, 0.25 * by_item + 0.35 * by_user + 0.4 * np.sqrt(by_item * by_user))


def _likeness_of(tensor: Tensor, items: np.ndarray, tags: Vector) -> np.ndarray:
    """The cosine of each item's tags with these, or zero for one that is not in the sample."""
    found, item_tags = np.zeros(len(items)), tensor.transposes.item_tags
    if len(items) and len(tags.indices):
        lengths = item_tags.indptr.gather(items + 1) - item_tags.indptr.gather(items)
        sample = slice(None, None, int(lengths.sum()) // _COMPARED_ENTRIES + 1)
        found[sample] = likeness.tag_cosines(tensor, items[sample], tags)
    return found


def _best(
    scores: Vector, order: np.ndarray, precedence: np.ndarray, is_open: Callable[[np.ndarray], np.ndarray], n: int
) -> Ranking:
    """The best scored, and after them the first of `order` that are open, as the fallback."""
    scores = scores.where(scores.values > 0).best(n)
    best = scores.where(np.lexsort((precedence[scores.indices], -scores.values))[:n])
    others, reach = order[:0], 0
    while len(best.indices) + len(others) < n and reach < len(order):
        reach = 4 * max(reach, n)
        others = np.setdiff1d(order[:reach][is_open(order[:reach])], best.indices, assume_unique=True)
    chosen = np.r_[best.indices, others][:n]
    return Ranking(chosen[None], np.r_[best.values, np.full(len(others), np.nan)][None, :n])
