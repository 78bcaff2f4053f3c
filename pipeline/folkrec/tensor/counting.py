"""Counts a draft's rows, which says which of its ids are in use."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from folkrec.core.indexing import offsets
from folkrec.core.sizes import Sizes
from folkrec.core.times import NO_TIME
from folkrec.store.chunked import Chunked
from folkrec.store.pieces import Bulk
from folkrec.tensor.posts import are_liked
from folkrec.tensor.rows import REMOVED, Rows

Source = Callable[[], Rows]


@dataclass(frozen=True)
class Draft:
    """A tensor that is not yet stored: tidy rows, in order, with no post split between two sources."""

    sources: Sequence[Source]
    ids: Mapping[str, Chunked]  # by axis
    extras: Sequence[str] = ()

    def through(self, change: Callable[[Rows], Rows]) -> "Draft":
        return replace(self, sources=[partial(_changed, change, source) for source in self.sources])


def _changed(change: Callable[[Rows], Rows], source: Source) -> Rows:
    return change(source())


class Tally(NamedTuple):
    occurrences: dict[str, Bulk]  # by axis: the posts of each of the draft's ids. One that has any is in use.
    arrays: dict[str, Bulk]  # to store, by path. They leave out the ids that are not in use.
    sizes: dict[str, int]
    rarest: int  # the fewest posts of an id in use
    rows: int
    untagged: int
    disliked: int
    unposted: int  # items
    times: list[int]  # the first and the last, if they differ


class Idle(NamedTuple):
    """Which of the ids without a post stay in use, and count as having one."""

    users: bool = False  # who have seen or disliked something, and liked nothing
    items: bool = False  # that only the catalogue has


def tally(keeps: Idle, draft: Draft) -> Tally:
    """Stream `settled` rows."""
    user_posts, user_assignments, user_removed, user_disliked = np.zeros((4, len(draft.ids["user"])), np.int64)
    item_posts, item_tagged_posts, item_assignments = np.zeros((3, len(draft.ids["item"])), np.int64)
    tag_posts = np.zeros(len(draft.ids["tag"]), np.int64)
    is_catalogued = np.zeros(len(item_posts), bool)
    n_rows = n_disliked = n_timed = n_catalogue = 0
    with_unliked: list[Source] = []  # or with the catalogue: such rows count once the items in use are known
    times: set[int] = set()
    for source in draft.sources:
        catalogue, rows = source().parted()
        n_rows += len(rows.user)
        is_catalogued[catalogue.item[catalogue.tag >= 0]] = True
        if not (liked := are_liked(rows)).all() or len(catalogue.item):
            with_unliked.append(source)
            rows = rows.take(liked)
        posts, tagged = rows.take(rows.post_starts()), Rows(*rows.axes).take(rows.tag >= 0)
        _add(user_posts, posts.user)
        _add(item_posts, posts.item)
        _add(item_tagged_posts, posts.item[posts.tag >= 0])
        for total, column in zip((user_assignments, item_assignments, tag_posts), tagged.axes, strict=True):
            _add(total, column)
        if "time" in posts.extras and len(known := posts.extras["time"][posts.extras["time"] != NO_TIME]):
            n_timed, times = n_timed + len(known), times | {int(known.min()), int(known.max())}

    items = (item_posts > 0) | (is_catalogued & keeps.items)
    for source in with_unliked:
        catalogue, rows = source().parted()
        catalogue = catalogue.take((catalogue.tag >= 0) & items[catalogue.item])
        n_catalogue += len(catalogue.item)
        _add(item_assignments, catalogue.item)
        _add(tag_posts, catalogue.tag)
        rows = rows.take(~are_liked(rows))
        posts, described = rows.take(rows.post_starts()), rows.take((rows.tag >= 0) & items[rows.item])
        n_disliked += int(np.count_nonzero(posts.tag != REMOVED))
        _add(user_removed, posts.user[items[posts.item]])
        for total, column in zip((user_disliked, item_assignments, tag_posts), described.axes, strict=True):
            _add(total, column)
    occurrences = {
        "user": np.maximum(user_posts, (user_removed > 0) * keeps.users),
        "item": np.maximum(item_posts, items),
        "tag": tag_posts,
    }
    users = occurrences["user"] > 0

    sizes = Sizes(
        **{f"{axis}s": int(np.count_nonzero(posts)) for axis, posts in occurrences.items()},
        posts=int(user_posts.sum()),
        assignments=int(user_assignments.sum()),
        largest_user=int((user_posts + user_assignments + user_removed + user_disliked).max(initial=0)),
        co_posts=int(np.square(item_posts, dtype=float).sum()),
        timed_posts=n_timed if len(times) > 1 else 0,
        catalogue=n_catalogue,
    )
    arrays = {
        "tensor/indptr": offsets(user_assignments[users]),
        "tensor/posts/indptr": offsets(user_posts[users]),
        "tensor/removed/indptr": offsets(user_removed[users]),
        "counts/item_posts": item_posts[items].astype(np.int32),
        "counts/item_tagged_posts": item_tagged_posts[items].astype(np.int32),
        "counts/item_assignments": item_assignments[items].astype(np.int32),
    }
    if user_disliked.any():
        arrays["disliked/indptr"] = offsets(user_disliked[users])
    return Tally(
        occurrences={axis: Bulk(posts.astype(np.int32)) for axis, posts in occurrences.items()},
        arrays={path: Bulk(array) for path, array in arrays.items()},
        sizes=asdict(sizes),
        rarest=min(int(posts.min(initial=2**31, where=posts > 0)) for posts in occurrences.values()),
        rows=n_rows,
        untagged=sizes.posts - int(item_tagged_posts.sum()),
        disliked=n_disliked,
        unposted=int(np.count_nonzero(item_posts[items] == 0)),
        times=[min(times), max(times)] if sizes.timed_posts else [],
    )


def _add(total: np.ndarray, indices: np.ndarray) -> None:
    if len(indices):
        low = indices.min()
        found = np.bincount(indices - low)
        total[low : low + len(found)] += found
