"""Arrow text: normalising it, and numbering it in sorted order."""

import uuid

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from folkrec.core import arrow
from folkrec.core.ids import BLANKS, IdForm

_BLANKS = "".join(filter(str.isascii, BLANKS))
_LIST_TYPES = (pa.ListType, pa.LargeListType, pa.FixedSizeListType, pa.ListViewType, pa.LargeListViewType)
_UUID_BYTES = 16


def encoded(column: pa.Array | pa.ChunkedArray) -> tuple[np.ndarray, pa.Array]:
    """Each row's number, and the distinct values that the numbers stand for."""
    if pa.types.is_nested(column.type):
        raise pa.ArrowInvalid(
            "it holds lists: give each a row of its own" if is_list(column.type) else "it holds neither"
        )
    if not len(column):  # Arrow before 25 cannot combine no chunks of a dictionary
        return np.empty(0, np.int32), pa.nulls(0, _bare(column).type)
    found = pc.dictionary_encode(_bare(column), null_encoding="encode")
    found = found.combine_chunks() if isinstance(found, pa.ChunkedArray) else found
    return arrow.to_numbers(found.indices), found.dictionary


def decoded_bytes(column: pa.Array) -> int:
    """About what a column takes when every row has its own value."""
    if pa.types.is_dictionary(column.type):
        return column.dictionary.nbytes * len(column) // max(len(column.dictionary), 1)
    return column.nbytes


def is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, _LIST_TYPES)


def is_text(kind: pa.DataType) -> bool:
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def holds_values(kind: pa.DataType) -> bool:
    """Whether it is a type of text, numbers, times or UUIDs, or of lists of such."""
    if is_list(kind) or pa.types.is_dictionary(kind):
        return not is_list(kind.value_type) and holds_values(kind.value_type)
    if isinstance(kind, pa.BaseExtensionType):
        return kind == pa.uuid()
    return not pa.types.is_nested(kind) and not pa.types.is_interval(kind)


def as_ids(values: pa.Array) -> pa.Array:
    """Any plain column as people write it. Missing values are blank, and whole numbers have no point."""
    values = _bare(values)
    if values.type == pa.binary(_UUID_BYTES):
        values = arrow.from_texts(str(uuid.UUID(bytes=own)) if own else "" for own in values.to_pylist())
    elif pa.types.is_decimal(values.type):
        values = arrow.from_texts("" if own is None else _without_zeros(f"{own:f}") for own in values.to_pylist())
    elif pa.types.is_floating(values.type):
        exact_below = 2 ** (np.finfo(f"f{values.type.byte_width}").nmant + 1)
        values = values.cast(pa.float64())
        values = pc.if_else(pc.is_nan(values), None, values)
        if (pc.max(pc.abs(values)).as_py() or 0) >= exact_below:
            raise pa.ArrowInvalid("these floats are too large to be exact")
        whole = pc.equal(pc.floor(values), values)
        values = pc.if_else(whole, pc.floor(values).cast(pa.int64()).cast(pa.string()), values.cast(pa.string()))
    values = values.cast(pa.large_string())
    return values.fill_null(arrow.text("").cast(values.type)) if values.null_count else values


def _bare(column: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """As a type that Arrow's kernels know."""
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if isinstance(column.type, pa.BaseExtensionType):
        column = column.cast(column.type.storage_type)
    return column.cast(pa.large_string()) if pa.types.is_string_view(column.type) else column


def _without_zeros(number: str) -> str:
    return number.rstrip("0").rstrip(".") if "." in number else number


def may_hold(text: pa.Array, character: str) -> bool:
    """False only if none of the strings has this ASCII character. It is far quicker than a search of each."""
    return bool((np.frombuffer(text.buffers()[2] or b"", np.uint8) == ord(character)).any())


def trimmed(text: pa.Array) -> pa.Array:
    return pc.ascii_trim(text, _BLANKS)


def normalised(text: pa.Array, form: IdForm) -> pa.Array:
    """Only the strings beyond ASCII pass through Python."""
    text = trimmed(pc.ascii_lower(text) if form.folds_case else text)
    foreign = pc.invert(pc.string_is_ascii(text))
    if not foreign.true_count:
        return text
    fixed = map(form.of, text.filter(foreign).to_pylist())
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


def ids_of(column: pa.Array | pa.ChunkedArray, form: IdForm) -> tuple[np.ndarray, pa.Array]:
    """Each row's number, and the sorted, normalised ids that the numbers stand for."""
    codes, distinct = encoded(column)
    places, text = ranked(normalised(as_ids(distinct), form))
    return places[codes], text
