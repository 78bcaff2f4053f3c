"""Rows of (user, item, tag) indices, as ingest passes them along."""

from typing import NamedTuple, Self

import numpy as np

from folkrec.core.indexing import pair_keys, run_starts
from folkrec.core.profiles import Profiles
from folkrec.store.pieces import Bulk

UNTAGGED, REMOVED = -1, -2  # in place of a tag: a post without any, and one that only counts as seen


class Rows(NamedTuple):
    """Three int32 columns. Once `tidy`, they are sorted and distinct, and a marker is its post's only row."""

    user: np.ndarray
    item: np.ndarray
    tag: np.ndarray

    @classmethod
    def of(cls, profiles: Profiles) -> "Rows":
        """The rows of stored users, tidy."""
        posts, removed = profiles.posts, profiles.removed
        users, bare = profiles.owners(), profiles.columns.tag_count == 0
        tagged = cls(profiles.per_assignment(users), profiles.per_assignment(posts.indices), profiles.tags)
        if not bare.any() and not len(removed.indices):
            return tagged
        untagged = cls(users[bare], posts.indices[bare], np.full(bare.sum(), UNTAGGED, np.int32))
        seen = cls(profiles.users[removed.rows()], removed.indices, np.full(len(removed.indices), REMOVED, np.int32))
        return cls.joined([tagged, untagged, seen]).tidy()

    @classmethod
    def joined(cls, parts: "list[Rows]") -> Self:
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def bulk(self) -> "BulkRows":
        return BulkRows(*map(Bulk, self))

    def take(self, which: np.ndarray | slice) -> "Rows":
        return Rows(self.user[which], self.item[which], self.tag[which])

    def post_keys(self) -> np.ndarray:
        return pair_keys(self.user, self.item)

    def post_starts(self) -> np.ndarray:
        return run_starts(self.post_keys())

    def tidy(self) -> "Rows":
        """Sorted, with duplicates merged and no marker beside a better row of the same post."""
        if not len(self.user):
            return self
        rows = self._sorted()
        same_post = (rows.user[1:] == rows.user[:-1]) & (rows.item[1:] == rows.item[:-1])
        needless = same_post & ((rows.tag[:-1] == rows.tag[1:]) | (rows.tag[:-1] < 0))
        return rows.take(np.append(~needless, True)) if needless.any() else rows

    def _sorted(self) -> "Rows":
        lows = [int(column.min()) for column in self]
        bits = [(int(column.max()) - low).bit_length() for column, low in zip(self, lows, strict=True)]
        if sum(bits) > 63:
            return self.take(np.lexsort(self[::-1]))
        keys = np.zeros(len(self.user), np.int64)  # sorting one packed key is several times faster
        for column, low, width in zip(self, lows, bits, strict=True):
            keys <<= width
            keys |= column - low
        keys.sort()
        columns = []
        for low, width in zip(lows[::-1], bits[::-1], strict=True):
            columns.append((keys & ((1 << width) - 1)).astype(np.int32) + low)
            keys >>= width
        return Rows(*columns[::-1])


class BulkRows(NamedTuple):
    """`Rows` in a task's result."""

    user: Bulk
    item: Bulk
    tag: Bulk

    def read(self, start: int = 0, stop: int | None = None) -> Rows:
        return Rows(*(column.read(start, stop) for column in self))
