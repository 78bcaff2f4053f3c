"""Parquet, which is also the form in which tables from Python reach the workers."""

import re
from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from itertools import pairwise

import pyarrow as pa
import pyarrow.parquet as pq

from folkrec.core.errors import InputError
from folkrec.core.indexing import balanced, offsets
from folkrec.files import reader, strings
from folkrec.files.batch import Batch
from folkrec.files.head import SAMPLE_ROWS, SHOWN_ROWS, Head
from folkrec.files.inputs import InputFile
from folkrec.files.layout import layout_of
from folkrec.files.reader import Part, Reader
from folkrec.files.strings import decoded_bytes
from folkrec.files.wanted import Wanted

_BATCH_ROWS = 1 << 18
_SLICE_ROWS = 1 << 11  # a file does not say how large its rows are once decoded, and this many of the largest fit


class Parquet(Reader):
    unit = "row"

    def __init__(self, file: InputFile, wanted: Wanted) -> None:
        self.file, self.wanted = file, wanted
        with self._opened() as parquet:
            self.header = parquet.schema_arrow.names
            self.list_columns = [k for k, kind in enumerate(parquet.schema_arrow.types) if strings.is_list(kind)]
            self.group_rows = [parquet.metadata.row_group(k).num_rows for k in range(parquet.num_row_groups)]
            self._refuse_partitioned()
            self.layout = layout_of(self._head(lambda: nullcontext(parquet)), wanted)

    def _refuse_partitioned(self) -> None:
        partitions = re.findall(r"([^/=]+)=[^/]*/", self.file.location)
        found = self.wanted.candidates([*self.header, *(name for name in partitions if name not in self.header)])
        if all(found) and any(min(columns) >= len(self.header) for columns in found):
            raise InputError(
                f"{self.file.name} has a column only in its folder's name. Save the table without partitioning by it."
            )

    def head(self) -> Head:
        return self._head(self._opened)

    def _head(self, opened: Callable[[], AbstractContextManager[pq.ParquetFile]]) -> Head:
        def sample(k: int) -> list[str]:
            with opened() as parquet:
                return self._sample(parquet, k)

        def shown() -> list[str]:
            rows = zip(*(head.column(k)[:SHOWN_ROWS] for k in range(head.width)), strict=True)
            return [", ".join(row) for row in (self.header, *rows)]

        head = Head(
            self.file.name,
            self.header,
            has_header=True,
            read_column=sample,
            shown=shown,
            lists=self.list_columns,
            from_table=self.file.from_table,
        )
        return head

    def _sample(self, parquet: pq.ParquetFile, k: int) -> list[str]:
        first = next(parquet.iter_batches(SAMPLE_ROWS, columns=[self.header[k]], use_threads=False), None)
        if first is None:
            return []
        column = first.column(0)
        if k in self.list_columns:
            return [str(own[0]) if own and own[0] is not None else "" for own in column.to_pylist()]
        try:
            return strings.as_ids(column).to_pylist()
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            return [""] * len(column)

    @property
    def taken(self) -> list[str]:
        return [self.header[k] for k in self.layout.taken]

    @contextmanager
    def _opened(self) -> Iterator[pq.ParquetFile]:
        with self.file.raw() as raw:
            try:
                yield pq.ParquetFile(raw, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True)
            except (pa.ArrowException, OSError) as error:
                raise self.file.damaged(str(error).rstrip(".")) from None

    def parts(self) -> list[Part]:
        bounds = offsets(self.group_rows)
        return list(pairwise(balanced(bounds, int(bounds[-1]) // (2 * _BATCH_ROWS) + 1).tolist()))

    def read(self, part: Part) -> Generator[Batch, None, None]:
        with self._opened() as parquet:
            slices, rows, size = [], 0, 0
            for found in parquet.iter_batches(_SLICE_ROWS, list(range(*part)), self.taken, use_threads=False):
                slices.append(found)
                rows, size = rows + found.num_rows, size + sum(map(decoded_bytes, found.columns))
                if rows >= _BATCH_ROWS or size >= reader.PART_BYTES:
                    yield self._batch(slices)
                    slices, rows, size = [], 0, 0
            if slices:
                yield self._batch(slices)

    def _batch(self, slices: list[pa.RecordBatch]) -> Batch:
        table = pa.Table.from_batches(slices)
        return Batch([table.column(name) for name in self.taken], table.num_rows)
