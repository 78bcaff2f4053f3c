"""`compare`: how two stores and their lists differ."""

from typing import Any, NamedTuple

import numpy as np

from folkrec.core.arguments import PathLike
from folkrec.core.errors import InputError
from folkrec.core.indexing import pair_keys, spans
from folkrec.query import naming
from folkrec.query.handles import Source, unshared_view
from folkrec.query.lists import Lists, stored_methods
from folkrec.query.views import View
from folkrec.runtime.progress import Reporter
from folkrec.site.folder import STORE, Site
from folkrec.tensor.stored import Tensor

_ROWS_AT_ONCE = 1 << 18
_SAMPLED_USERS = 20_000
_CACHE_BYTES = 64 << 20  # of each side, whose arrays are read in order
_MOVERS = 10
_MOST_LISTED = 50_000  # of each side's items, among which movers are sought


class _Side(NamedTuple):
    lists: Lists
    times_listed: np.ndarray  # of each item
    personal_lists: int  # that start with an item from the model

    @classmethod
    def of(cls, view: View, method: str | None, n: int | None) -> "_Side":
        lists = Lists.of(view, method, n, np.empty(0, bool), Reporter(quiet=True))
        sizes, personal = view.tensor.sizes, 0
        times_listed = np.zeros(sizes.items, np.int64)
        for span in spans(sizes.users, max(_ROWS_AT_ONCE // lists.n, 1)):
            found = lists.for_users(np.arange(*span))
            times_listed += np.bincount(found.indices[found.indices >= 0], minlength=sizes.items)
            personal += int(np.count_nonzero(~np.isnan(found.scores[:, 0])))
        return cls(lists, times_listed, personal)

    @property
    def tensor(self) -> Tensor:
        return self.lists.tensor

    def figures(self) -> dict[str, Any]:
        return {
            "store": self.tensor.snapshot.location,
            "method": self.lists.name,
            **self.tensor.sizes.counts(),
            "personal_lists": self.personal_lists,
            "coverage": float(np.mean(self.times_listed > 0)),
        }

    def listings_of(self, ids: list[str]) -> np.ndarray:
        return np.append(self.times_listed, 0)[self.tensor.locate("item", ids)]


def compare(old: Source, new: Source | None = None, *, method: str | None = None) -> dict[str, Any]:
    """Compare two stores or sites or, given one site, its night before with its current one.

    Returns
    -------
    dict
        ``old`` and ``new``, each with its counts, its ``personal_lists`` and its lists' ``coverage`` of the items;
        ``overlap``, the share of listed items that users in both have kept; and ``movers``, the items whose number
        of lists has changed most.
    """
    if new is None:
        old, new = _last_nights(old)  # type: ignore[arg-type]
    views = unshared_view(old), unshared_view(new)
    for view in views:
        view.snapshot.cache.resize(_CACHE_BYTES)
    try:
        after = _Side.of(views[1], method, None)
        has_method = method or after.lists.name in stored_methods(views[0].snapshot)
        before = _Side.of(views[0], after.lists.name if has_method else None, None)
        return {
            "old": before.figures(),
            "new": after.figures(),
            "overlap": _overlap(before, after),
            "movers": _movers(before, after),
        }
    finally:
        for view in views:
            view.snapshot.cache.clear()


def _last_nights(location: PathLike) -> tuple[str, str]:
    site = Site.required(location)
    current = site.night(site.current() or "")
    if (previous := site.previous(current)) is None:
        raise InputError(f"{location} has only one night. Name a second store to compare it with.")
    return site.path(previous, STORE), site.path(current.name, STORE)


def _overlap(before: _Side, after: _Side) -> float | None:
    """Over an even sample of the users, and as much of the lists as both sides have."""
    n_users, n = after.tensor.sizes.users, min(before.lists.n, after.lists.n)
    users = np.arange(0, n_users, n_users // max(min(_SAMPLED_USERS, _ROWS_AT_ONCE // n), 1) + 1)
    earlier = before.tensor.locate("user", after.tensor.ids("user", users))
    if not (earlier >= 0).any():
        return None
    old, new = before.lists.for_users(earlier[earlier >= 0]), after.lists.for_users(users[earlier >= 0])
    rows, ranks = np.nonzero(new.indices[:, :n] >= 0)
    distinct, places = np.unique(new.indices[rows, ranks], return_inverse=True)
    as_old = before.tensor.locate("item", after.tensor.ids("item", distinct))[places]
    old_rows, old_ranks = np.nonzero(old.indices[:, :n] >= 0)
    kept = np.isin(
        pair_keys(rows[as_old >= 0], as_old[as_old >= 0]), pair_keys(old_rows, old.indices[old_rows, old_ranks])
    )
    return float(kept.sum() / len(rows)) if len(rows) else None


def _movers(before: _Side, after: _Side) -> list[dict[str, Any]]:
    labels: dict[str, dict[str, Any]] = {}
    for side in (before, after):
        listed = np.flatnonzero(side.times_listed)
        most = np.sort(listed[np.argsort(-side.times_listed[listed], kind="stable")[:_MOST_LISTED]])
        labels |= {label["item"]: label for label in naming.describe(side.tensor, "item", most)}
    ids = sorted(labels)
    old, new = before.listings_of(ids), after.listings_of(ids)
    movers = np.argsort(-abs(new - old), kind="stable")[:_MOVERS]
    return [{**labels[ids[k]], "old": int(old[k]), "new": int(new[k])} for k in movers if old[k] != new[k]]
