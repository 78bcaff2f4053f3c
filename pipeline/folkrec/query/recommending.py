"""`recommend`: lists for known users and for new ones, with reasons on request."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import TYPE_CHECKING, Any, Literal, Unpack

import numpy as np

from folkrec.core.arguments import PathLike, listed
from folkrec.core.csr import Csr
from folkrec.core.errors import InputError
from folkrec.core.indexing import spans
from folkrec.core.profiles import PostColumns, Profiles
from folkrec.core.ranking import Ranking
from folkrec.query import naming
from folkrec.query.filters import Filters, allowed_items
from folkrec.query.handles import snapshot_of
from folkrec.query.lists import Lists
from folkrec.runtime.progress import Reporter
from folkrec.tensor.stored import Tensor

if TYPE_CHECKING:
    from folkrec.methods.base import Reason

Row = dict[str, Any]
_ROWS_AT_ONCE = 1 << 14
_REASONS = 3  # items and tags shown for each signal


def recommend(
    store: PathLike,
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
        What a new user likes, as ids or names. `item` may map each item to the tags that the user gave it.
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
    store: PathLike,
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
    find = naming.finder(unknown)
    tensor, reporter = Tensor.of(snapshot_of(store)), Reporter(quiet=quiet)
    lists = Lists.of(tensor, method, n, allowed_items(tensor, filters, reporter), reporter)
    if item is not None or tag is not None:
        if user is not None:
            raise InputError("`--item` and `--tag` describe a new user, so they do not go with `--user`.")
        return _for_new_user(lists, _new_user(tensor, item, tag, find, reporter), why, reporter)
    if user is None:
        return _for_users(lists, np.arange(tensor.sizes.users), [], why)
    typed = listed(user)
    return _for_users(lists, find(tensor, "user", typed), typed, why)


def _for_new_user(lists: Lists, profile: Profiles, why: bool, reporter: Reporter) -> Iterator[list[Row]]:
    known = len(profile.posts.indices) or len(profile.user_tags.indices)
    ranking = lists.for_profiles(profile) if known else lists.fallback(profile)
    if known and np.isnan(ranking.scores).all():
        reporter.note(f"{lists.name} finds nothing from these items and tags, so the list is the most posted items.")
    return _rows(lists, profile.users, {}, ranking, profile if why else None)


def _for_users(lists: Lists, users: np.ndarray, typed: Sequence[Any], why: bool) -> Iterator[list[Row]]:
    """A user of -1 is unknown, and is labelled as `typed`."""
    tensor = lists.tensor
    for start, stop in spans(len(users), max(_ROWS_AT_ONCE // lists.n, 1)):
        some = users[start:stop]
        known, unknown = np.flatnonzero(some >= 0), np.flatnonzero(some < 0)
        ranking = Ranking.empty(len(some), min(lists.n, tensor.sizes.items))
        ranking.put(known, lists.for_users(some[known]))
        if len(unknown):
            ranking.put(unknown, lists.fallback(Profiles.blank(1)))
        labels = {row: naming.as_id(tensor, "user", typed[start + row]).removeprefix("id:") for row in unknown.tolist()}
        yield from _rows(lists, some, labels, ranking, tensor.profiles(np.maximum(some, 0)) if why else None)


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


def _rows(
    lists: Lists, users: np.ndarray, labels: Mapping[int, str], ranking: Ranking, explained: Profiles | None
) -> Iterator[list[Row]]:
    """`labels` has those of the unknown users that have any, by their row."""
    tensor = lists.tensor
    owners, ranks = np.nonzero(ranking.indices >= 0)
    items, scores = ranking.indices[owners, ranks], ranking.scores[owners, ranks]
    for batch in tensor.text_batches(user=users[owners], item=items):
        own = owners[batch]
        ids = tensor.ids("user", np.maximum(users[own], 0))
        entries = _entries(tensor, "item", ranks[batch], items[batch], scores[batch])
        rows = [
            {"user": user_id if users[owner] >= 0 else labels.get(owner), **entry, "method": lists.name}
            for owner, user_id, entry in zip(own.tolist(), ids, entries, strict=True)
        ]
        if explained is not None:
            _add_reasons(rows, lists, explained, own, items[batch])
        yield rows


def _add_reasons(rows: list[Row], lists: Lists, profiles: Profiles, owners: np.ndarray, items: np.ndarray) -> None:
    for row in rows:
        row["why"] = []
    scored = np.array([row["source"] == "model" for row in rows])
    for owner in np.unique(owners[scored]):
        places, method = np.flatnonzero(scored & (owners == owner)), lists.method
        found = method.explain(method.scorer(lists.tensor.snapshot), profiles.select(np.array([owner])), items[places])
        for place, reasons in zip(places, found, strict=True):
            rows[place]["why"] = _described(lists.tensor, reasons)


def _described(tensor: Tensor, reasons: Sequence["Reason"]) -> list[Row]:
    total = sum(abs(reason.contribution) for reason in reasons) or 1.0
    return [
        {
            "signal": reason.signal,
            "contribution": reason.contribution,
            "share": abs(reason.contribution) / total,
            "items": _strongest(tensor, "item", reason.items),
            "tags": _strongest(tensor, "tag", reason.tags),
        }
        for reason in sorted(reasons, key=lambda reason: -reason.contribution)
    ]


def _strongest(tensor: Tensor, axis: str, amounts: dict[int, float]) -> list[Row]:
    positive = sorted((index for index, amount in amounts.items() if amount > 0), key=lambda index: -amounts[index])
    total, best = sum(amounts[index] for index in positive), positive[:_REASONS]
    labels = naming.describe(tensor, axis, np.array(best, np.int64))
    return [{**label, "share": amounts[index] / total} for label, index in zip(labels, best, strict=True)]


def _new_user(tensor: Tensor, item: Any, tag: Any, find: naming.Lookup, reporter: Reporter) -> Profiles:
    posts = item if isinstance(item, Mapping) else dict.fromkeys(listed(item))
    given = [listed(tags) for tags in posts.values()]
    items = find(tensor, "item", list(posts))
    tags = find(tensor, "tag", [*(name for own in given for name in own), *listed(tag)])
    if missing := np.count_nonzero(items < 0) + np.count_nonzero(tags < 0):
        reporter.note(f"{missing} of the items and tags are not in the store, and play no part.")
    owners = np.repeat(items, [len(own) for own in given])
    on_items, interests = tags[: len(owners)], tags[len(owners) :]
    usable = (owners >= 0) & (on_items >= 0)
    assignments = Csr.tally(owners[usable], on_items[usable], tensor.sizes.items)
    items, interests = np.unique(items[items >= 0]), interests[interests >= 0]
    return Profiles(
        users=np.array([-1], np.int32),
        posts=Csr.tally(np.zeros_like(items), items, 1),
        columns=PostColumns(tag_count=assignments.lengths_of(items).astype(np.float32)),
        tags=assignments.indices,
        removed=Csr.empty(1),
        interests=Csr.tally(np.zeros_like(interests), interests, 1),
    )
