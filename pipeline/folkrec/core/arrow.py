"""Arrow arrays from buffers. `pyarrow.array` and `pyarrow.scalar` would import pandas, which is slow to load."""

from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa

from folkrec.core.indexing import offsets


def from_numbers(values: np.ndarray, present: np.ndarray | None = None) -> pa.Array:
    """Uncopied, and null wherever `present` is false."""
    validity = None if present is None else pa.py_buffer(np.packbits(present, bitorder="little"))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [validity, pa.py_buffer(values)])


def to_numbers(values: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """Numbers without nulls, or truth values as 0 and 1."""
    values = values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values
    return np.from_dlpack(values.cast(pa.int8()) if pa.types.is_boolean(values.type) else values)


def from_texts(texts: Iterable[str]) -> pa.Array:
    encoded = [text.encode() for text in texts]
    buffers = [None, pa.py_buffer(offsets(list(map(len, encoded)))), pa.py_buffer(b"".join(encoded))]
    return pa.Array.from_buffers(pa.large_string(), len(encoded), buffers).cast(pa.string())


def from_lists(lists: Sequence[Sequence[str] | None]) -> pa.Array:
    bounds = offsets([len(own or ()) for own in lists]).astype(np.int32)
    absent = from_numbers(np.array([own is None for own in lists], np.int8)).cast(pa.bool_())
    elements = from_texts(text for own in lists for text in own or ())
    return pa.ListArray.from_arrays(from_numbers(bounds), elements, mask=absent)


def text(value: str) -> pa.Scalar:
    return from_texts([value])[0]
