"""A tensor that is not yet stored, and what one pass over its rows makes of them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from folkrec.core.indexing import major_of, minor_of, pair_keys, run_starts
from folkrec.core.times import NO_TIME
from folkrec.store.chunked import Chunked
from folkrec.store.pieces import Bulk
from folkrec.tensor.posts import are_liked
from folkrec.tensor.rows import NOBODY, BulkRows, Rows

Source = Callable[[], Rows]


@dataclass(frozen=True)
class Draft:
    """Tidy rows, in order, with no post split between two sources."""

    sources: Sequence[Source]
    ids: Mapping[str, Chunked]  # by axis
    extras: Sequence[str] = ()

    def through(self, change: Callable[[Rows], Rows]) -> "Draft":
        return replace(self, sources=[partial(_changed, change, source) for source in self.sources])


def _changed(change: Callable[[Rows], Rows], source: Source) -> Rows:
    return change(source())


class Sums(NamedTuple):
    """Some counts for each id that a source has."""

    indices: Bulk
    counts: dict[str, Bulk]

    @classmethod
    def of(cls, sorted_indices: np.ndarray, **by_post: np.ndarray) -> "Sums":
        """How many posts each index has, and the sum of each of their columns."""
        starts = run_starts(sorted_indices)
        counts = {name: np.add.reduceat(column, starts, dtype=np.int32) for name, column in by_post.items()}
        counts["posts"] = np.diff(starts, append=len(sorted_indices)).astype(np.int32)
        return cls(Bulk(sorted_indices[starts].astype(np.int32)), {name: Bulk(own) for name, own in counts.items()})


class Part(NamedTuple):
    """One source's liked posts, under the draft's numbers. Their users and assignments follow from these."""

    posts: dict[str, Bulk]  # "item", "tag_count", and any "time" and "weight"
    tags: Bulk  # of each post in turn
    sums: dict[str, Sums]  # by axis
    others: BulkRows  # the catalogue's rows, and those of posts that were only seen or were disliked
    rows: int  # that have a user
    timed_posts: int
    times: list[int]  # the first and the last, if there are any


def part_of(source: Source) -> Part:
    """Of `settled` rows."""
    everything = source()
    is_liked = are_liked(everything) & (everything.user != NOBODY)
    rows = everything if is_liked.all() else everything.take(is_liked)
    starts = rows.post_starts()
    posts, tags = rows.take(starts), rows.tag[rows.tag >= 0]
    tag_counts = np.diff(starts, append=len(rows.tag)) * (posts.tag >= 0)
    columns = {"item": posts.item, "tag_count": tag_counts.astype(np.float32)}
    columns |= {name: posts.extras[name] for name in ("time", "weight") if name in posts.extras}
    by_item = np.sort(pair_keys(posts.item, tag_counts))
    times = posts.extras["time"][posts.extras["time"] != NO_TIME] if "time" in posts.extras else np.empty(0)
    return Part(
        posts={name: Bulk(column) for name, column in columns.items()},
        tags=Bulk(tags),
        sums={
            "user": Sums.of(posts.user, assignments=tag_counts),
            "item": Sums.of(major_of(by_item), assignments=minor_of(by_item), tagged_posts=minor_of(by_item) > 0),
            "tag": Sums.of(np.sort(tags)),
        },
        others=everything.take(np.flatnonzero(~is_liked)).bulk(),
        rows=int(np.count_nonzero(everything.user != NOBODY)),
        timed_posts=len(times),
        times=[int(times.min()), int(times.max())] if len(times) else [],
    )
