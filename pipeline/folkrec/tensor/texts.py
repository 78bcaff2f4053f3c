"""Ids and names on their way into the store. Whatever holds text is cut by its bytes, since one id may be 16 KiB."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from folkrec.core import arrow
from folkrec.runtime import shuffle
from folkrec.runtime.shuffle import Samples
from folkrec.store import chunked
from folkrec.store.joined import Joined
from folkrec.store.pieces import Bulk

_WINDOW = 64  # strings whose lengths are averaged, so that one long id does not shrink every chunk
_OVERHEAD_BYTES = 24  # what a string takes beside its own bytes, while it is sorted and numbered


class Texts(NamedTuple):
    """Strings in a task's result."""

    bounds: Bulk
    content: Bulk
    width: int  # the mean bytes of a string, where they are longest

    @classmethod
    def of(cls, text: pa.Array) -> "Texts":
        text = text.cast(pa.large_string())
        _, bounds, content = text.buffers()
        bounds = np.frombuffer(bounds, np.int64, len(text) + 1, 8 * text.offset) if len(text) else np.zeros(1, np.int64)
        content = np.frombuffer(content or b"", np.uint8)[bounds[0] : bounds[-1]]
        window = max(min(_WINDOW, len(text)), 1)
        width = int((bounds[window:] - bounds[:-window]).max(initial=0)) // window + 1
        return cls(Bulk(bounds - bounds[0]), Bulk(content), width)

    @property
    def n_strings(self) -> int:
        return len(self.bounds) - 1

    def read(self, start: int = 0, stop: int | None = None) -> pa.Array:
        bounds = self.bounds.read(start, None if stop is None else stop + 1)
        buffers = [None, pa.py_buffer(bounds - bounds[0]), pa.py_buffer(self.content.read(bounds[0], bounds[-1]))]
        return pa.Array.from_buffers(pa.large_string(), len(bounds) - 1, buffers)


def sampled_run(text: pa.Array) -> tuple[Texts, Samples]:
    """Sorted strings as a run for `shuffle.ranges`, weighed by their bytes."""
    texts = Texts.of(text)
    stride = min(max(chunked.CHUNK_BYTES // texts.width, 1), shuffle.STRIDE)
    rows = np.arange(0, len(text), stride)
    weights = np.diff(texts.bounds.read()[np.append(rows, len(text))]) + stride * _OVERHEAD_BYTES
    return texts, Samples(text.take(arrow.from_numbers(rows)).to_pylist(), stride, weights, text[-1:].to_pylist())


class JoinedTexts(Joined):
    """As Python strings."""

    def __init__(self, texts: Sequence[Texts]) -> None:
        self.texts = texts
        super().__init__(own.content for own in texts)
        self.key += Joined(own.bounds for own in texts).key
        self.dtype = np.dtype(object)

    def chunk_rows(self, chunk_bytes: int) -> int:
        return min(max(chunk_bytes // max(own.width for own in self.texts), 1), chunked.TEXT_CHUNK_ROWS)

    def _length(self, number: int) -> int:
        return self.texts[number].n_strings

    def _part(self, number: int, start: int, stop: int) -> np.ndarray:
        return np.array(self.texts[number].read(start, stop).to_pylist(), object)
