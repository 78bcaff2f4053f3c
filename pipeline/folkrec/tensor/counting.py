"""Counts a draft's rows, which says which of its ids are in use."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import NamedTuple

import numpy as np

from folkrec.core.indexing import offsets
from folkrec.core.sizes import Sizes
from folkrec.runtime.graph import together
from folkrec.runtime.stage import Job
from folkrec.store.pieces import Bulk
from folkrec.tensor.drafts import Draft, Part, part_of
from folkrec.tensor.rows import REMOVED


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


def tally(job: Job, step: str, draft: Draft, keeps: Idle) -> tuple[list[Part], Tally]:
    """The one pass over the rows, and the sum of what it has counted."""
    parts = job.start(step, part_of, each=draft.sources)
    lengths = {axis: len(ids) for axis, ids in draft.ids.items()}
    found, total = job.wait(together(parts, job.start_one(f"{step}, total", _total, keeps, lengths, parts)))
    return found, total


def _total(keeps: Idle, lengths: Mapping[str, int], parts: Sequence[Part]) -> Tally:
    def summed(axis: str, name: str) -> np.ndarray:
        total = np.zeros(lengths[axis], np.int32)
        for sums in (part.sums[axis] for part in parts):
            np.add.at(total, sums.indices.read(), sums.counts[name].read())
        return total

    user_posts, user_assignments = summed("user", "posts"), summed("user", "assignments")
    item_posts, item_tagged_posts = summed("item", "posts"), summed("item", "tagged_posts")
    item_assignments, tag_posts = summed("item", "assignments"), summed("tag", "posts")
    others = [part.others for part in parts if len(part.others.user)]  # they count once the items in use are known
    items = item_posts > 0
    for catalogue, _ in (own.read().parted() for own in others if keeps.items):
        items[catalogue.item[catalogue.tag >= 0]] = True

    user_removed, user_disliked = np.zeros((2, lengths["user"]), np.int64)
    n_disliked = n_catalogue = 0
    for catalogue, rows in (own.read().parted() for own in others):
        catalogue = catalogue.take((catalogue.tag >= 0) & items[catalogue.item])
        n_catalogue += len(catalogue.item)
        _add(item_assignments, catalogue.item)
        _add(tag_posts, catalogue.tag)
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
    users, times = occurrences["user"] > 0, {time for part in parts for time in part.times}

    sizes = Sizes(
        **{f"{axis}s": int(np.count_nonzero(posts)) for axis, posts in occurrences.items()},
        posts=int(user_posts.sum()),
        assignments=int(user_assignments.sum()),
        largest_user=int((user_posts + user_assignments + user_removed + user_disliked).max(initial=0)),
        co_posts=int(np.square(item_posts, dtype=float).sum()),
        timed_posts=sum(part.timed_posts for part in parts) if len(times) > 1 else 0,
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
        rarest=min(int(posts.min(initial=2**31 - 1, where=posts > 0)) for posts in occurrences.values()),
        rows=sum(part.rows for part in parts),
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
