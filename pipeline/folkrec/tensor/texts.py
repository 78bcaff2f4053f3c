"""Ids and names on their way into the store."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from folkrec.store.scratch import Joined, Piece


def to_arrays(text: pa.Array, name: str) -> dict[str, np.ndarray]:
    """The two arrays under which a piece keeps text."""
    text = text.cast(pa.large_string())
    _, bounds, data = text.buffers()
    bounds = np.frombuffer(bounds, np.int64, len(text) + 1, 8 * text.offset) if len(text) else np.zeros(1, np.int64)
    return {f"{name}_bounds": bounds - bounds[0], name: np.frombuffer(data or b"", np.uint8)[bounds[0] : bounds[-1]]}


def count_in(piece: Piece, name: str) -> int:
    return piece.length(f"{name}_bounds") - 1


def read(piece: Piece, name: str, start: int = 0, stop: int | None = None) -> pa.Array:
    bounds = piece.read(f"{name}_bounds", start, None if stop is None else stop + 1)
    buffers = [None, pa.py_buffer(bounds - bounds[0]), pa.py_buffer(piece.read(name, bounds[0], bounds[-1]))]
    return pa.Array.from_buffers(pa.large_string(), len(bounds) - 1, buffers)


class JoinedText(Joined):
    """The text of each of these pieces, end to end, as Python strings."""

    def __init__(self, pieces: Sequence[Piece], name: str) -> None:
        super().__init__(pieces, name)
        self.dtype = np.dtype(object)

    def _length(self, number: int) -> int:
        return count_in(self.pieces[number], self.name)

    def _part(self, number: int, start: int, stop: int) -> np.ndarray:
        return np.array(read(self.pieces[number], self.name, start, stop).to_pylist(), object)
