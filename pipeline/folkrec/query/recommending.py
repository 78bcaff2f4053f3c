"""`recommend`: lists for known users and for new ones, with reasons on request."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import TYPE_CHECKING, Any, Literal, Unpack

import numpy as np

from folkrec.core.arguments import listed
from folkrec.core.csr import Csr
from folkrec.core.indexing import spans
from folkrec.core.profiles import Profiles
from folkrec.core.ranking import Ranking
from folkrec.query import naming
from folkrec.query.filters import Filters, allowed_items
from folkrec.query.handles import Source, view_of
from folkrec.query.lists import Lists
from folkrec.query.views import Users, with_posts
from folkrec.runtime.progress import Reporter
from folkrec.tensor.stored import Tensor

if TYPE_CHECKING:
    from folkrec.methods.base import Amounts, Reason

Row = dict[str, Any]
_ROWS_AT_ONCE = 1 << 14
_REASONS = 3  # items and tags shown for each signal


def recommend(
    store: Source,
    user: Any = None,
    *,
    item: Any = None,
    tag: Any = None,
    method: str | None = None,
    n: int | None = None,
    unknown: Literal["error", "fallback"] = "error",
    why: bool = False,
    quiet: bool = False,
    **filters: Unpack[Filters],
) -> list[Row]:
    """Top-N lists, as rows with ``user, rank, item, score, source, method`` and, if known, ``item_name``.

    Parameters
    ----------
    user
        One id or several. With no `user`, `item` or `tag`, every user.
    item, tag
        What a new user likes, or what `user` has just posted, as ids or names. `item` may map each item to its tags.
    unknown
        Whether an unknown id is an error, or gets the list for newcomers, marked ``source="fallback"``.
    why
        Adds ``why``: each signal's ``contribution`` to the score and its ``share``, with the user's own
        ``items`` and ``tags`` that count most in it.
    """
    found = in_batches(
        store, user, item=item, tag=tag, method=method, n=n, unknown=unknown, why=why, quiet=quiet, **filters
    )
    return list(chain.from_iterable(found))


def in_batches(
    store: Source,
    user: Any = None,
    *,
    item: Any = None,
    tag: Any = None,
    method: str | None = None,
    n: int | None = None,
    unknown: str = "error",
    why: bool = False,
    quiet: bool = False,
    **filters: Unpack[Filters],
) -> Iterator[list[Row]]:
    """The rows of `recommend`, a bounded number at a time."""
    view, reporter, strict = view_of(store), Reporter(quiet=quiet), naming.is_strict(unknown)
    tensor = view.tensor
    lists = Lists.of(view, method, n, allowed_items(tensor, filters, reporter), reporter)
    step, add_posts = max(_ROWS_AT_ONCE // lists.n, 1), None
    if item is not None or tag is not None:
        # What a known user has just posted may well be new.
        add_posts = _fresh_posts(
            tensor, item, tag, naming.require if strict and user is None else naming.find, reporter
        )
    groups: Iterable[Users]
    if user is not None:
        typed = listed(user)
        groups = [view.users(typed[slice(*span)], required=strict) for span in spans(len(typed), step)]
    elif add_posts:
        groups = [Users(np.array([-1]), [None], {})]
    else:
        groups = (view.stored_users(np.arange(*span)) for span in spans(tensor.sizes.users, step))
    return (rows for users in groups for rows in _rows(lists, _with(add_posts, tensor, users), why, reporter))


def _with(add_posts: Callable[[Profiles], Profiles] | None, tensor: Tensor, users: Users) -> Users:
    if add_posts is None:
        return users
    return users._replace(fresh={place: add_posts(users.profile(tensor, place)) for place in range(len(users.ids))})


def ranked_rows(tensor: Tensor, axis: str, ranking: Ranking) -> list[Row]:
    """``rank``, the id and name, ``score`` and ``source`` of every entry in turn."""
    present = ranking.indices >= 0
    return _entries(tensor, axis, np.nonzero(present)[1], ranking.indices[present], ranking.scores[present])


def _entries(tensor: Tensor, axis: str, ranks: np.ndarray, indices: np.ndarray, scores: np.ndarray) -> list[Row]:
    return [
        {
            "rank": rank + 1,
            **label,
            "score": None if math.isnan(score) else score,
            "source": "fallback" if math.isnan(score) else "model",
        }
        for rank, label, score in zip(
            ranks.tolist(), naming.describe(tensor, axis, indices), scores.tolist(), strict=True
        )
    ]


def _rows(lists: Lists, users: Users, why: bool, reporter: Reporter) -> Iterator[list[Row]]:
    tensor, ranking = lists.tensor, lists.for_each(users)
    if users.ids == [None] and np.isnan(ranking.scores).all():
        reporter.note(f"{lists.name} finds nothing from these items and tags, so the list is the most posted items.")
    owners, ranks = np.nonzero(ranking.indices >= 0)
    items, scores = ranking.indices[owners, ranks], ranking.scores[owners, ranks]
    for batch in tensor.text_batches(user=users.indices[owners], item=items):
        entries = _entries(tensor, "item", ranks[batch], items[batch], scores[batch])
        rows = [
            {"user": users.ids[owner], **entry, "method": lists.name}
            for owner, entry in zip(owners[batch].tolist(), entries, strict=True)
        ]
        if why:
            _add_reasons(rows, lists, users, owners[batch], items[batch])
        yield rows


def _add_reasons(rows: list[Row], lists: Lists, users: Users, owners: np.ndarray, items: np.ndarray) -> None:
    for row in rows:
        row["why"] = []
    scored = np.array([row["source"] == "model" for row in rows], bool)
    for owner in np.unique(owners[scored]).tolist():
        places, method = np.flatnonzero(scored & (owners == owner)), lists.method
        found = method.explain(method.scorer(lists.tensor.snapshot), users.profile(lists.tensor, owner), items[places])
        for place, reasons in zip(places, _described(lists, found), strict=True):
            rows[place]["why"] = reasons


def _described(lists: Lists, by_item: Sequence[Sequence["Reason"]]) -> list[list[Row]]:
    """The ids of all their causes are looked up together."""
    described, causes = [], {"item": list[tuple[int, Row]](), "tag": list[tuple[int, Row]]()}

    def strongest(axis: str, amounts: "Amounts") -> list[Row]:
        pairs = amounts.strongest(_REASONS, lists.unblocked if axis == "item" else None)
        rows: list[Row] = [{"share": share} for _, share in pairs]
        causes[axis] += [(index, row) for (index, _), row in zip(pairs, rows, strict=True)]
        return rows

    for reasons in by_item:
        total = sum(abs(reason.contribution) for reason in reasons) or 1.0
        described.append(
            [
                {
                    "signal": reason.signal,
                    "contribution": reason.contribution,
                    "share": abs(reason.contribution) / total,
                    "items": strongest("item", reason.items),
                    "tags": strongest("tag", reason.tags),
                }
                for reason in sorted(reasons, key=lambda reason: -reason.contribution)
            ]
        )
    for axis, own in causes.items():
        labels = naming.describe(lists.tensor, axis, np.array([index for index, _ in own], np.int64))
        for (_, row), label in zip(own, labels, strict=True):
            row |= label | {"share": row.pop("share")}
    return described


def _fresh_posts(
    tensor: Tensor, item: Any, tag: Any, find: naming.Lookup, reporter: Reporter
) -> Callable[[Profiles], Profiles]:
    """What adds these posts and interests to a profile."""
    posts = item if isinstance(item, Mapping) else dict.fromkeys(listed(item))
    given = [listed(tags) for tags in posts.values()]
    items, interests = find(tensor, "item", list(posts)), find(tensor, "tag", listed(tag))
    tags = find(tensor, "tag", [name for own in given for name in own])
    if missing := sum(np.count_nonzero(own < 0) for own in (items, interests, tags)):
        reporter.note(f"{missing} of the items and tags are not in the store, and play no part.")
    interests = interests[interests >= 0]

    def add_posts(profile: Profiles) -> Profiles:
        profile = with_posts(profile, items, list(map(len, given)), tags)
        return (
            replace(profile, interests=Csr.tally(np.zeros_like(interests), interests, 1)) if len(interests) else profile
        )

    return add_posts
