"""Reads a snapshot's ids and names."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Mapping
from itertools import pairwise
from typing import Any

import numpy as np

from folkrec.core.ids import ID_FORM, TAG_FORM, IdForm
from folkrec.core.indexing import balanced, offsets
from folkrec.core.lots import keys_of
from folkrec.core.text import MIB
from folkrec.store.arrays import Array
from folkrec.store.chunked import Chunked, TextMap
from folkrec.store.snapshot import Snapshot

MAX_ID_BYTES = 16_384
BATCH_BYTES = 16 * MIB  # of text that is gathered at once


READING_RULES = "reading"  # the setting that has their version. A tensor that lacks it was read by release 0.1.0.


def id_form(axis: str, settings: Mapping[str, Any]) -> IdForm:
    """Of a tensor with these settings."""
    if axis != "tag":
        return ID_FORM
    form = TAG_FORM if READING_RULES in settings else ID_FORM
    return form._replace(folds_case=not settings.get("data.keep_tag_case"))


class Ids:
    """Those of the tensor, or those under another `group`."""

    identity = "ids"  # see `runtime.identity`

    def __init__(self, snapshot: Snapshot, group: str = "") -> None:
        self.snapshot, self.group = snapshot, group
        self._first_ids: dict[str, dict[int, str]] = {}  # of the chunks that have been read, by axis

    def id_array(self, axis: str) -> Array:
        return self.snapshot.array(f"{self.group}ids/{axis}")

    def name_array(self, axis: str) -> Array | None:
        path = f"{self.group}names/{axis}"
        return self.snapshot.array(path) if self.snapshot.holds(path) else None

    def ids(self, axis: str, indices: np.ndarray) -> np.ndarray:
        return self.id_array(axis).gather(indices)

    def names(self, axis: str, indices: np.ndarray) -> np.ndarray | None:
        array = self.name_array(axis)
        return None if array is None else array.gather(indices)

    def lot_keys(self, axis: str) -> Chunked:
        """Each id's key for `core.lots`."""
        return TextMap(self.id_array(axis), keys_of, caches_text=False)

    def text_batches(self, **indices: np.ndarray) -> list[slice]:
        """Cut rows into runs whose ids and names are small enough to hold. Each axis gives an index a row, or -1."""
        row_bytes = np.zeros(len(next(iter(indices.values()))), np.int64)
        if 2 * len(indices) * len(row_bytes) * MAX_ID_BYTES <= BATCH_BYTES:
            return [slice(None)]
        for axis, own in indices.items():
            for array in (self.id_array(axis), self.name_array(axis)):
                if array is not None:
                    row_bytes[own >= 0] += TextMap(array, _memory_of, caches_text=True).gather(own[own >= 0])
        bounds = offsets(row_bytes)
        return [slice(*span) for span in pairwise(balanced(bounds, int(bounds[-1]) // BATCH_BYTES + 1).tolist())]

    def locate(self, axis: str, ids: Iterable[str]) -> np.ndarray:
        """The index of each id, or -1. Ids are sorted, so each costs a few chunks."""
        array, ids = self.id_array(axis), list(ids)
        found = np.full(len(ids), -1, np.int32)
        chunk, first_ids = np.empty(0, object), self._first_ids.setdefault(axis, {})

        def first_id(number: int) -> str:
            return first_ids.get(number) or first_ids.setdefault(number, array.chunk(number)[0])

        for place in sorted(range(len(ids)), key=ids.__getitem__):
            wanted = ids[place]
            if not len(chunk) or wanted > chunk[-1]:
                number = bisect_right(range(array.n_chunks), wanted, key=first_id) - 1
                if number < 0:
                    continue
                chunk = array.chunk(number)
            row = bisect_left(chunk, wanted)
            if row < len(chunk) and chunk[row] == wanted:
                found[place] = array.borders[number] + row
        return found


def _memory_of(texts: np.ndarray) -> np.ndarray:
    return np.fromiter(map(str.__sizeof__, texts), np.int32, len(texts))
