"""`recommend`: lists for known users and for new ones, with reasons on request."""

from collections.abc import Mapping
from typing import Any, Literal, Unpack

import numpy as np

from folkrec.core.arguments import PathLike, listed
from folkrec.core.csr import Csr
from folkrec.core.errors import InputError
from folkrec.core.profiles import Profiles
from folkrec.core.ranking import Ranking
from folkrec.query import naming
from folkrec.query.filters import Filters, allowed_items
from folkrec.query.lists import Lists
from folkrec.runtime.progress import Reporter
from folkrec.store.store import Store
from folkrec.tensor.stored import Tensor

Row = dict[str, Any]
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
        Whether an unknown id is an error, or gets the most posted items, marked ``source="fallback"``.
    why
        Adds ``why``: each signal's ``contribution`` to the score and its ``share``, with the user's own
        ``items`` and ``tags`` that count most in it.
    """
    if unknown not in ("error", "fallback"):
        raise InputError(f"--unknown {unknown}: choose error or fallback.")
    tensor, reporter = Tensor(Store.open(store)), Reporter(quiet=quiet)
    lists = Lists.of(tensor, method, n, allowed_items(tensor, filters, reporter), reporter)
    find = naming.require if unknown == "error" else naming.find
    if item is not None or tag is not None:
        if user is not None:
            raise InputError("--item and --tag describe a new user, so they do not go with --user.")
        profile = _new_user(tensor, item, tag, find, reporter)
        known = len(profile.posts.indices) or len(profile.user_tags.indices)
        ranking = lists.for_profiles(profile, fallback_only=not known)
        if known and np.isnan(ranking.scores).all():
            reporter.note(
                f"{lists.name} finds nothing from these items and tags, so the list is the most posted items."
            )
        return _rows(lists, [None], ranking, profile if why else None)
    if user is None:
        users = np.arange(tensor.sizes.users)
        labels = list(tensor.ids("user", users))
    else:
        users = find(tensor, "user", listed(user))
        labels = [naming.as_id(tensor, "user", value) for value in listed(user)]
    ranking = Ranking.empty(len(users), min(lists.n, tensor.sizes.items))
    for rows in np.array_split(np.flatnonzero(users >= 0), len(users) // 1024 + 1):
        ranking.put(rows, lists.for_users(users[rows]))
    if (users < 0).any():
        ranking.put(np.flatnonzero(users < 0), lists.for_profiles(Profiles.blank(1), fallback_only=True))
    return _rows(lists, labels, ranking, tensor.profiles(np.maximum(users, 0)) if why else None)


def ranked_rows(tensor: Tensor, axis: str, ranking: Ranking) -> list[Row]:
    """``rank``, the id and name, ``score`` and ``source`` of every entry in turn."""
    listed_ = ranking.indices >= 0
    entries = zip(
        np.nonzero(listed_)[1].tolist(),
        naming.describe(tensor, axis, ranking.indices[listed_]),
        ranking.scores[listed_].tolist(),
        strict=True,
    )
    return [
        {
            "rank": rank + 1,
            **label,
            "score": None if np.isnan(score) else score,
            "source": "fallback" if np.isnan(score) else "model",
        }
        for rank, label, score in entries
    ]


def _rows(lists: Lists, labels: list[Any], ranking: Ranking, profiles: Profiles | None) -> list[Row]:
    owners, ranks = np.nonzero(ranking.indices >= 0)
    entries = ranked_rows(lists.tensor, "item", ranking)
    rows = [
        {"user": labels[owner], **entry, "method": lists.name} for owner, entry in zip(owners, entries, strict=True)
    ]
    if profiles is not None:
        for row, owner, item in zip(rows, owners, ranking.indices[owners, ranks].tolist(), strict=True):
            row["why"] = _reasons(lists, profiles.select(np.array([owner])), item) if row["source"] == "model" else []
    return rows


def _reasons(lists: Lists, profile: Profiles, item: int) -> list[Row]:
    signals = lists.method.explain(lists.tensor, profile, item)
    total = sum(abs(signal.contribution) for signal in signals) or 1.0
    return [
        {
            "signal": signal.name,
            "contribution": signal.contribution,
            "share": abs(signal.contribution) / total,
            "items": _strongest(lists.tensor, "item", signal.items),
            "tags": _strongest(lists.tensor, "tag", signal.tags),
        }
        for signal in sorted(signals, key=lambda signal: -signal.contribution)
    ]


def _strongest(tensor: Tensor, axis: str, amounts: dict[int, float]) -> list[Row]:
    positive = sorted((index for index, amount in amounts.items() if amount > 0), key=lambda index: -amounts[index])
    total, best = sum(amounts[index] for index in positive), positive[:_REASONS]
    labels = naming.describe(tensor, axis, np.array(best, np.int64))
    return [{**label, "share": amounts[index] / total} for label, index in zip(labels, best, strict=True)]


def _new_user(tensor: Tensor, item: Any, tag: Any, find: Any, reporter: Reporter) -> Profiles:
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
        np.array([-1], np.int32),
        Csr.from_keys(items.astype(np.int64), assignments.lengths()[items], 1),
        assignments.indices,
        Csr.empty(1),
        Csr.tally(np.zeros_like(interests), interests, 1),
    )
