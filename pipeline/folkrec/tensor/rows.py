"""Rows of (user, item, tag) indices, as ingest passes them along."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple, Self

import numpy as np

from folkrec.core.indexing import pair_keys, run_starts
from folkrec.core.sizes import AXES
from folkrec.core.times import NO_TIME
from folkrec.store.chunked import Chunked
from folkrec.store.joined import Joined
from folkrec.store.pieces import Bulk

UNTAGGED, REMOVED = -1, -2  # in place of a tag: a post without any, and one that only counts as seen
NOBODY = -1  # in place of a user: the row is from the catalogue, and only describes its item
MISSING = {"time": np.int64(NO_TIME), "rating": np.float32("nan"), "weight": np.float32("nan")}  # in each extra


class Rows(NamedTuple):
    """Three int32 columns, and any of the `MISSING` extras.

    Once `tidy` they are sorted. Without extras they are distinct too, and a marker is its post's only row. With
    extras, rows that repeat each other all stay until `posts.settled` has made one post of them.
    """

    user: np.ndarray
    item: np.ndarray
    tag: np.ndarray
    extras: Mapping[str, np.ndarray] = MappingProxyType({})

    @classmethod
    def joined(cls, parts: "Sequence[Rows]") -> Self:
        user, item, tag = map(np.concatenate, zip(*(part.axes for part in parts), strict=True))
        extras = {name: np.concatenate([part.extras[name] for part in parts]) for name in parts[0].extras}
        return cls(user, item, tag, extras)

    @property
    def axes(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return self.user, self.item, self.tag

    def bulk(self) -> "BulkRows":
        extras = {name: Bulk(column) for name, column in self.extras.items()}
        return BulkRows(Bulk(self.user), Bulk(self.item), Bulk(self.tag), dict(extras))

    def take(self, which: np.ndarray | slice) -> "Rows":
        extras = {name: column[which] for name, column in self.extras.items()}
        return Rows(self.user[which], self.item[which], self.tag[which], extras)

    def parted(self) -> "tuple[Rows, Rows]":
        """Sorted rows, as the catalogue's and the users'."""
        border = int(np.searchsorted(self.user, np.int32(0)))
        return self.take(slice(border)), self.take(slice(border, None))

    def renumbered(self, users: np.ndarray, items: np.ndarray, tags: np.ndarray) -> "Rows":
        """Each argument has the new number of each old one."""
        markers = np.array(
            [REMOVED, UNTAGGED], np.int32
        )  # as indices from the end they find themselves, as `NOBODY` does
        user, item, tag = (
            np.append(new, markers)[old] for new, old in zip((users, items, tags), self.axes, strict=True)
        )
        return Rows(user, item, tag, self.extras)

    def post_keys(self) -> np.ndarray:
        return pair_keys(self.user, self.item)

    def post_starts(self) -> np.ndarray:
        return run_starts(self.post_keys())

    def tidy(self) -> "Rows":
        if not len(self.user):
            return self
        return self._sorted() if self.extras else self._sorted().distinct()

    def distinct(self) -> "Rows":
        """Sorted rows, with duplicates merged and no marker beside a better row of the same post."""
        same_post = (self.user[1:] == self.user[:-1]) & (self.item[1:] == self.item[:-1])
        needless = same_post & ((self.tag[:-1] == self.tag[1:]) | (self.tag[:-1] < 0))
        return self.take(np.flatnonzero(np.append(~needless, True))) if needless.any() else self

    def _sorted(self) -> "Rows":
        """Sorting one packed key is several times faster than sorting by three."""
        lows = [int(column.min()) for column in self.axes]
        bits = [(int(column.max()) - low).bit_length() for column, low in zip(self.axes, lows, strict=True)]
        if sum(bits) > 63:
            return self.take(np.lexsort(self.axes[::-1]))
        keys = np.zeros(len(self.user), np.int64)
        for column, low, width in zip(self.axes, lows, bits, strict=True):
            keys <<= width
            keys |= column - low
        if self.extras:
            return self.take(_order_of(keys, sum(bits)))
        keys.sort()
        columns = []
        for low, width in zip(lows[::-1], bits[::-1], strict=True):
            columns.append((keys & ((1 << width) - 1)).astype(np.int32) + low)
            keys >>= width
        tag, item, user = columns
        return Rows(user, item, tag)


def _order_of(keys: np.ndarray, key_bits: int) -> np.ndarray:
    """An argsort, by the quicker plain sort where each key has room for its own place."""
    place_bits = len(keys).bit_length()
    if key_bits + place_bits > 63:
        return np.argsort(keys)
    return np.sort((keys << place_bits) | np.arange(len(keys))) & ((1 << place_bits) - 1)


class BulkRows(NamedTuple):
    """`Rows` in a task's result, or in a store."""

    user: Chunked
    item: Chunked
    tag: Chunked
    extras: Mapping[str, Chunked]

    def read(self, start: int = 0, stop: int | None = None) -> Rows:
        extras = {name: column.read(start, stop) for name, column in self.extras.items()}
        return Rows(self.user.read(start, stop), self.item.read(start, stop), self.tag.read(start, stop), extras)


def joined_columns(parts: Sequence[BulkRows]) -> dict[str, Chunked]:
    """Each axis and each extra by its name, end to end."""
    axes = {axis: Joined(getattr(part, axis) for part in parts) for axis in AXES}
    return {**axes, **{name: Joined(part.extras[name] for part in parts) for name in parts[0].extras}}
