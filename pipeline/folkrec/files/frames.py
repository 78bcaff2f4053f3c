"""Tables from Python. They are written as Parquet, and so go through the same reader as a file."""

import os
from collections.abc import Iterable, Sequence
from typing import Any

import pyarrow as pa

from folkrec.core.errors import InputError
from folkrec.core.ids import as_text
from folkrec.files import strings
from folkrec.files.inputs import InputFile, MemoryFile, named_file
from folkrec.store.objects import Stamp


def is_path(source: Any) -> bool:
    return isinstance(source, str | os.PathLike)


def as_file(source: Any, name: str) -> InputFile:
    """A path's file, or a table that is small enough to hold as a file that is called `name`."""
    if is_path(source):
        return named_file(os.fspath(source))
    table = source.compute() if hasattr(source, "to_delayed") else source
    content = as_parquet(as_arrow(table, name)).to_pybytes()
    return MemoryFile(name, name, Stamp(len(content), ""), from_table=True, content=content)


def as_parquet(table: pa.Table) -> pa.Buffer:
    import pyarrow.parquet as pq

    sink = pa.BufferOutputStream()
    pq.write_table(table, sink, compression="none", use_dictionary=False, write_statistics=False)
    return sink.getvalue()


def as_arrow(table: Any, name: str) -> pa.Table:
    """With distinct names, and of types that Parquet can hold."""
    table = table.to_frame() if hasattr(table, "to_frame") and not hasattr(table, "columns") else table
    if hasattr(table, "iloc"):
        if any(table.index.names) and not set(table.index.names) & set(table.columns):
            table = table.reset_index()
        columns, labels = [_pandas_column(table.iloc[:, k]) for k in range(table.shape[1])], table.columns
    else:
        try:
            table = pa.table(table)
        except (TypeError, ValueError, AttributeError):
            kind = type(table).__name__
            raise InputError(f"{name} is a {kind}. Give a path, or a pandas, Arrow or Dask table.") from None
        columns, labels = table.columns, table.column_names
    names: list[str] = []
    for label in map(str, labels):
        names.append(label + " " * [own.rstrip() for own in names].count(label))
    return pa.table(list(map(_storable, columns)), names=names)


def _storable(column: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """A column that can hold no ids keeps only the fact that it cannot, in case it is asked for."""
    if strings.holds_values(column.type):
        return column.cast(pa.large_string()) if pa.types.is_string_view(column.type) else column
    return pa.nulls(len(column), pa.struct({"not text": pa.bool_()}))


def _pandas_column(column: Any) -> pa.Array:
    if column.dtype.name.startswith("period"):
        column = column.dt.to_timestamp()
    try:
        return pa.array(column, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError, ValueError):  # mixed, as read_csv leaves them, or objects
        values: Sequence[Any] = column.tolist()
        if any(map(_is_several, values)):
            return pa.array([list(map(as_text, own if _is_several(own) else [own])) for own in values])
        return pa.array(map(as_text, values), pa.large_string())


def _is_several(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes | dict)
