"""Arrow text: normalising it, numbering it in sorted order, and keeping it in pieces."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from folkrec import arrow
from folkrec.store.scratch import Joined, Piece
from folkrec.text import normal

_BLANKS = "".join(filter(str.isspace, map(chr, range(128))))


def encoded(column: pa.Array | pa.ChunkedArray) -> tuple[np.ndarray, pa.Array]:
    """Each row's number, and the distinct values that the numbers stand for."""
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    found = pc.dictionary_encode(column, null_encoding="encode")
    found = found.combine_chunks() if isinstance(found, pa.ChunkedArray) else found
    return arrow.to_numbers(found.indices), found.dictionary


def as_ids(values: pa.Array) -> pa.Array:
    """Any plain column as text. Missing values are blank, and whole floats are the integers that they were."""
    if pa.types.is_floating(values.type):
        values = values.cast(pa.float64())
        values = pc.if_else(pc.is_nan(values), None, values)
        if (pc.max(pc.abs(values)).as_py() or 0) >= 2**53:
            raise pa.ArrowInvalid("these floats are too large to be exact")
        whole = pc.equal(pc.floor(values), values)
        values = pc.if_else(whole, pc.floor(values).cast(pa.int64()).cast(pa.string()), values.cast(pa.string()))
    values = values.cast(pa.large_string())
    return values.fill_null("") if values.null_count else values


def normalised(text: pa.Array, *, fold: bool) -> pa.Array:
    """`text.normal` of each string. Only those beyond ASCII pass through Python."""
    text = pc.ascii_trim(pc.ascii_lower(text) if fold else text, _BLANKS)
    foreign = pc.invert(pc.string_is_ascii(text))
    if not foreign.true_count:
        return text
    fixed = [normal(value.lstrip("\ufeff"), fold=fold) for value in text.filter(foreign).to_pylist()]
    return pc.replace_with_mask(text, foreign, arrow.from_texts(fixed).cast(text.type))


def ranked(text: pa.Array) -> tuple[np.ndarray, pa.Array]:
    """Each string's place among the distinct ones in sorted order, and those."""
    order = pc.sort_indices(text)
    text = text.take(order)
    first = np.ones(len(text), bool)
    first[1:] = arrow.to_numbers(pc.not_equal(text[1:], text[:-1]))
    places = np.empty(len(text), np.int32)
    places[arrow.to_numbers(order)] = np.cumsum(first) - 1
    return places, text if first.all() else text.take(arrow.from_numbers(np.flatnonzero(first)))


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
