"""Items like an item, and users like a user. Both work from the tensor alone, whatever method was run."""

from typing import Any, Unpack

import numpy as np

from folkrec.core.arguments import list_length
from folkrec.core.csr import Csr, power
from folkrec.core.indexing import union
from folkrec.core.profiles import Profiles
from folkrec.core.ranking import Ranking
from folkrec.query import likeness, naming
from folkrec.query.filters import Filters, allowed_items
from folkrec.query.handles import Source, view_of
from folkrec.query.recommending import Row, ranked_rows
from folkrec.query.vectors import Vector, best_of
from folkrec.runtime.progress import Reporter
from folkrec.store.chunked import Matrix
from folkrec.tensor.stored import Tensor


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
    return ranked_rows(tensor, "item", best_of(scores, tensor.by_popularity, tensor.precedence, is_open, n))


def similar_users(store: Source, user: Any, *, n: int = 10) -> list[Row]:
    """The users most like `user`, as rows with ``rank, user, score, source``. Each shares an item or a tag.

    The score is the mean of two cosines, on what the users posted and on their tags.
    """
    view = view_of(store)
    tensor, asked, n = view.tensor, view.users([user], required=True), list_length(n)
    own, transposes = _vectors(tensor, asked.profile(tensor, 0)), tensor.transposes
    found = [
        _candidates(tensor, Vector(*rows.row(0)), holders, n + 1)
        for rows, holders in zip(own, (transposes.item_users, transposes.tag_users), strict=True)
    ]
    others = view.stored_users(np.setdiff1d(union(*found), asked.indices), with_ids=False).indices
    cosines = [
        rows.with_values(rows.values * Vector(*ours.row(0)).spread_at(rows.indices, size)).sums()
        for rows, ours, size in zip(
            _vectors(tensor, tensor.profiles(others)), own, (tensor.sizes.items, tensor.sizes.tags), strict=True
        )
    ]
    scores = Vector(others, np.mean(cosines, axis=0))
    best = scores.where(np.argsort(-scores.values, kind="stable")[:n])
    return ranked_rows(tensor, "user", Ranking(best.indices[None], best.values[None]))


def _vectors(tensor: Tensor, profiles: Profiles) -> tuple[Csr, Csr]:
    """Users' items, and their tags' log counts times ln(1 + users / users of the tag). Both at length one."""
    uses = profiles.user_tags
    idf = np.log1p(tensor.sizes.users / np.maximum(tensor.transposes.tag_users.lengths()[uses.indices], 1))
    return profiles.posts.unit(), uses.with_values(np.log1p(uses.values) * idf).unit()


def _candidates(tensor: Tensor, vector: Vector, holders: Matrix, least: int) -> np.ndarray:
    """The users who share the most of it for their own size, as many as can be measured."""
    followed = likeness.worth_following(vector, holders.lengths()[vector.indices])
    rows = holders.select(followed.indices)
    shared = Vector.summed(rows.indices, np.log1p(rows.values) * np.repeat(followed.values, rows.lengths()))
    posts = tensor.posts.lengths()[shared.indices]
    order = np.argsort(-shared.values * power(posts, -0.5), kind="stable")
    return shared.indices[order[: max(np.count_nonzero(np.cumsum(posts[order]) <= likeness.ENTRIES), least)]]
