"""Counts a draft's rows, which says which of its ids are in use."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import NamedTuple

import numpy as np

from folkrec.core.indexing import offsets, spans
from folkrec.core.sizes import AXES, Sizes
from folkrec.runtime.graph import together
from folkrec.runtime.stage import Job
from folkrec.store.joined import Joined
from folkrec.store.pieces import Bulk
from folkrec.tensor.drafts import Draft, Part, Sums, part_of
from folkrec.tensor.rows import REMOVED

_PARTS_AT_ONCE = 8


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
    axes = [(axis, len(draft.ids[axis])) for axis in AXES]
    sums = job.start(f"{step}, sums", _summed, parts.each("sums"), each=axes)
    found, total = job.wait(together(parts, job.start_one(f"{step}, total", _total, keeps, sums, parts)))
    return found, total


def _summed(by_part: Sequence[Mapping[str, Sums]], axis: tuple[str, int]) -> dict[str, Bulk]:
    """Each count of one axis, for all its ids."""
    name, length = axis
    parts = [own[name] for own in by_part]
    totals = {count: np.zeros(length, np.int32) for count in parts[0].counts}
    for start, stop in spans(len(parts), _PARTS_AT_ONCE):
        indices = Joined(own.indices for own in parts[start:stop]).read()
        for count, total in totals.items():
            np.add.at(total, indices, Joined(own.counts[count] for own in parts[start:stop]).read())
    return {count: Bulk(total) for count, total in totals.items()}


def _total(keeps: Idle, sums: Sequence[Mapping[str, Bulk]], parts: Sequence[Part]) -> Tally:
    of_users, of_items, of_tags = ({count: total.read() for count, total in own.items()} for own in sums)
    user_posts, user_assignments, tag_posts = of_users["posts"], of_users["assignments"], of_tags["posts"]
    item_posts, item_tagged_posts, item_assignments = (
        of_items[own] for own in ("posts", "tagged_posts", "assignments")
    )
    others = [part.others for part in parts if len(part.others.user)]  # they count once the items in use are known
    items = item_posts > 0
    for catalogue, _ in (own.read().parted() for own in others if keeps.items):
        items[catalogue.item[catalogue.tag >= 0]] = True

    user_removed, user_disliked = np.zeros((2, len(user_posts)), np.int64)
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
