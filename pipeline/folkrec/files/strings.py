"""Arrow text: normalising it, and numbering it in sorted order."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from folkrec.core import arrow
from folkrec.core.text import normal

_BLANKS = "".join(filter(str.isspace, map(chr, range(128))))


def encoded(column: pa.Array | pa.ChunkedArray) -> tuple[np.ndarray, pa.Array]:
    """Each row's number, and the distinct values that the numbers stand for."""
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    found = pc.dictionary_encode(column, null_encoding="encode")
    found = found.combine_chunks() if isinstance(found, pa.ChunkedArray) else found
    return arrow.to_numbers(found.indices), found.dictionary


def decoded_bytes(column: pa.Array) -> int:
    """About what a column takes when every row has its own value."""
    if pa.types.is_dictionary(column.type):
        return column.dictionary.nbytes * len(column) // max(len(column.dictionary), 1)
    return column.nbytes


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


def ids_of(column: pa.Array | pa.ChunkedArray, *, fold: bool) -> tuple[np.ndarray, pa.Array]:
    """Each row's number, and the sorted, normalised ids that the numbers stand for."""
    codes, distinct = encoded(column)
    places, text = ranked(normalised(as_ids(distinct), fold=fold))
    return places[codes], text
