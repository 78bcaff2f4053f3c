"""Writes a stream of Arrow tables as CSV, Parquet or JSON Lines."""

import json
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from folkrec.core import arrow
from folkrec.core.arguments import PathLike
from folkrec.core.errors import InputError
from folkrec.files.marks import parquet_mark
from folkrec.files.outputs import Output

FORMATS = (".csv", ".parquet", ".jsonl")
_FORMULA = r"^\s*[-=+@]|^[\t\r]"
_NEEDS_QUOTES = '[",;\t\r\n]'  # semicolons and tabs too, since many spreadsheets split at them
_NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"


@dataclass
class Written:
    rows: int = 0
    escaped_cells: int = 0  # CSV cells that got an apostrophe, lest a spreadsheet run them


def format_of(file: PathLike) -> str:
    suffix = PurePosixPath(os.fspath(file)).suffix.lower()
    if suffix not in FORMATS:
        raise InputError(f"{file}: the name must end in {', '.join(FORMATS[:-1])} or {FORMATS[-1]}.")
    return suffix


def write_table(output: Output, schema: pa.Schema, tables: Iterable[pa.Table], *, raw: bool = False) -> Written:
    """Write the tables one after another. Unless `raw`, CSV is made safe to open in a spreadsheet."""
    suffix, written = format_of(output.target), Written()
    with output.writing() as sink:
        if suffix == ".parquet":
            import pyarrow.parquet as pq

            with pq.ParquetWriter(sink, schema.with_metadata(parquet_mark(output.kind))) as writer:
                for table in tables:
                    writer.write_table(table)
                    written.rows += table.num_rows
            return written
        if suffix == ".csv":
            sink.write(",".join(schema.names).encode() + b"\n")
        for table in tables:
            written.rows += table.num_rows
            for batch in table.to_batches(1 << 16):
                if suffix == ".csv":
                    _write_lines(sink, [_csv_cells(column, raw, written) for column in batch.columns], ",", "\n")
                else:
                    _write_lines(sink, _json_members(batch), "", "}\n")
    return written


def _csv_cells(column: pa.Array, raw: bool, written: Written) -> pa.Array:
    """Arrow's own writer quotes all text or none. This quotes only what needs it."""
    text = column.cast(pa.string())
    if not pa.types.is_string(column.type):
        return text
    if not pc.match_substring_regex(text, f"{_FORMULA}|{_NEEDS_QUOTES}").true_count:
        return text
    if not raw and (risky := pc.match_substring_regex(text, _FORMULA)).true_count:
        risky = pc.and_not(risky, pc.match_substring_regex(text, _NUMBER))
        written.escaped_cells += risky.true_count
        text = pc.if_else(risky, _joined("'", text), text)

    if (special := pc.match_substring_regex(text, _NEEDS_QUOTES)).true_count:
        text = pc.if_else(special, _joined('"', pc.replace_substring(text, '"', '""'), '"'), text)
    return text


def _json_members(batch: pa.RecordBatch) -> list[pa.Array | str]:
    members: list[pa.Array | str] = []
    for name, column in zip(batch.schema.names, batch.columns, strict=True):
        if pa.types.is_string(column.type):
            found = column.dictionary_encode()
            quoted = [json.dumps(text, ensure_ascii=False) for text in found.dictionary.to_pylist()]
            column = arrow.from_texts(quoted).take(found.indices)
        members += [
            f"{', ' if members else '{'}{json.dumps(name)}: ",
            column.cast(pa.string()).fill_null(arrow.text("null")),
        ]
    return members


def _joined(*parts: pa.Array | str, separator: str = "") -> pa.Array:
    operands = (arrow.text(part) if isinstance(part, str) else part for part in (*parts, separator))
    return pc.binary_join_element_wise(*operands, null_handling="replace")


def _write_lines(sink: IO[bytes], cells: list[pa.Array | str], separator: str, end: str) -> None:
    lines = _joined(_joined(*cells, separator=separator), end)
    if len(lines):
        sink.write(lines.buffers()[2][: np.frombuffer(lines.buffers()[1], np.int32)[len(lines)]])
