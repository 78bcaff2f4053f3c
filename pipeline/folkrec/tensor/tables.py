"""Tables from Python reach the workers as Parquet files in the store's scratch folder."""

import uuid
from dataclasses import replace
from typing import Any

import dask

from folkrec.core.indexing import spans
from folkrec.core.text import MIB
from folkrec.files.frames import as_arrow, as_parquet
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
    table = as_arrow(table, name)
    size = sum(decoded_bytes(chunk) for column in table.columns for chunk in column.chunks)
    rows_in_file = min(_FILE_ROWS, _FILE_BYTES * table.num_rows // max(size, 1) + 1)
    files = []
    for start, stop in spans(table.num_rows, rows_in_file):
        fence.put(f"{key}-{start}.parquet", memoryview(as_parquet(table[start:stop])).cast("B"))
        file = named_file(f"{fence.objects.location}/{key}-{start}.parquet")
        files.append(replace(file, name=f"{name} from row {start + 1:,}" if start else name, from_table=True))
    return files
