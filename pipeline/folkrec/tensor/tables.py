"""Tables from Python reach the workers as Parquet files in the store's scratch folder."""

import uuid
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import dask
import pyarrow as pa

from folkrec.core.errors import InputError
from folkrec.core.indexing import spans
from folkrec.core.text import MIB
from folkrec.files.inputs import InputFile, named_file
from folkrec.files.strings import decoded_bytes
from folkrec.runtime.executor import Executor
from folkrec.store.fence import Fence

_FILE_ROWS, _FILE_BYTES = 1 << 19, 128 * MIB  # whichever is less


def spill(table: Any, name: str, fence: Fence, executor: Executor) -> list[InputFile]:
    """Write a pandas, Arrow or Dask table. A Dask table's partitions are written where they are computed."""
    key = f"{fence.folder}/{uuid.uuid4().hex}"
    if hasattr(table, "to_delayed"):
        write = dask.delayed(_write, pure=False)
        parts = [write(part, name, fence, f"{key}-{k}") for k, part in enumerate(table.to_delayed())]
        return [file for files in executor.compute(parts) for file in files]
    return _write(table, name, fence, key)


def _write(table: Any, name: str, fence: Fence, key: str) -> list[InputFile]:
    import pyarrow.parquet as pq

    table = _as_arrow(table, name)
    size = sum(decoded_bytes(chunk) for column in table.columns for chunk in column.chunks)
    rows_in_file = min(_FILE_ROWS, _FILE_BYTES * table.num_rows // max(size, 1) + 1)
    files = []
    for start, stop in spans(table.num_rows, rows_in_file):
        sink = pa.BufferOutputStream()
        pq.write_table(table[start:stop], sink, compression="none", use_dictionary=False, write_statistics=False)
        fence.put(f"{key}-{start}.parquet", memoryview(sink.getvalue()).cast("B"))
        file = named_file(f"{fence.objects.location}/{key}-{start}.parquet")
        files.append(replace(file, name=f"{name} from row {start + 1:,}" if start else name))
    return files


def _as_arrow(table: Any, name: str) -> pa.Table:
    if hasattr(table, "iloc") and hasattr(table, "columns"):
        table = (
            table.reset_index() if any(table.index.names) and not set(table.index.names) & set(table.columns) else table
        )
        columns = [_pandas_column(table.iloc[:, k]) for k in range(table.shape[1])]
        return pa.table(columns, names=[str(label) for label in table.columns])
    try:
        return pa.table(table).replace_schema_metadata()
    except (TypeError, ValueError, AttributeError):
        raise InputError(
            f"{name} is a {type(table).__name__}. Give a path, or a pandas, Arrow or Dask table."
        ) from None


def _pandas_column(column: Sequence[Any]) -> pa.Array:
    try:
        return pa.array(column, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # numbers and text mixed, as read_csv leaves them
        nested = any(isinstance(value, list | tuple | set) for value in column)
        return pa.array([_texts(value) if nested else _text(value) for value in column])


def _text(value: Any) -> str:
    return "" if value is None or type(value).__name__ == "NAType" or value != value else str(value)


def _texts(value: Any) -> list[str]:
    return [_text(tag) for tag in (value if isinstance(value, list | tuple | set) else [value])]
