"""Tables from Python reach the workers as Parquet files in the store's scratch folder."""

from collections.abc import Sequence
from typing import Any

import dask
import pyarrow as pa

from folkrec.core.errors import InputError
from folkrec.files.inputs import InputFile
from folkrec.runtime.executor import Executor
from folkrec.store.objects import Objects

_FILE_ROWS = 1 << 19


def spill(table: Any, name: str, objects: Objects, folder: str, executor: Executor) -> list[InputFile]:
    """Write a pandas, Arrow or Dask table. A Dask table's partitions are written where they are computed."""
    if hasattr(table, "to_delayed"):
        write = dask.delayed(_write, pure=False)
        parts = [write(part, name, objects, f"{folder}-{k}") for k, part in enumerate(table.to_delayed())]
        return [file for files in executor.compute(parts) for file in files]
    return _write(table, name, objects, folder)


def _write(table: Any, name: str, objects: Objects, key: str) -> list[InputFile]:
    import pyarrow.parquet as pq

    table = _as_arrow(table, name)
    files = []
    for start in range(0, table.num_rows, _FILE_ROWS):
        sink = pa.BufferOutputStream()
        pq.write_table(
            table.slice(start, _FILE_ROWS), sink, compression="none", use_dictionary=False, write_statistics=False
        )
        content = sink.getvalue()
        objects.put(f"{key}-{start}.parquet", memoryview(content).cast("B"))
        label = f"{name} from row {start + 1:,}" if start else name
        files.append(InputFile(f"{objects.location}/{key}-{start}.parquet", label, content.size))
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
