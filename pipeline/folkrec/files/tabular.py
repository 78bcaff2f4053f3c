"""Writes a stream of Arrow tables as CSV, Parquet or JSON Lines."""

import json
import os
import shutil
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from folkrec.core import arrow
from folkrec.core.arguments import PathLike
from folkrec.core.errors import InputError
from folkrec.files.inputs import named_file
from folkrec.files.marks import parquet_mark
from folkrec.files.outputs import Output, scratch_file

FORMATS = (".csv", ".parquet", ".jsonl")
_FORMULA = r"^\s*[-=+@]|^[\t\r]"
_RISKY_STARTS = b"-=+@ \f"  # or one of these:
_QUOTED_BYTES = b'",;\t\r\n'  # semicolons and tabs too, since many spreadsheets split at them
_NEEDS_QUOTES = f"[{_QUOTED_BYTES.decode()}]"
_COPIED_AT_ONCE = 8 << 20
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
    suffix = format_of(output.target)
    with output.writing() as sink:
        if suffix != ".parquet":
            sink.write(_header(suffix, schema))
            return _write_text(sink, suffix, tables, raw)
        import pyarrow.parquet as pq

        with pq.ParquetWriter(sink, schema.with_metadata(parquet_mark(output.kind))) as writer:
            return _write_arrow(writer, tables)


def write_section(location: str, suffix: str, schema: pa.Schema, tables: Iterable[pa.Table], *, raw: bool) -> Written:
    """Some rows of a file with this suffix, in the form from which `join_sections` makes it quickest."""
    with scratch_file(location) as sink:
        if suffix != ".parquet":
            return _write_text(sink, suffix, tables, raw)
        with pa.ipc.new_stream(sink, schema) as writer:
            return _write_arrow(writer, tables)


def join_sections(output: Output, schema: pa.Schema, locations: Iterable[str]) -> None:
    def sections() -> Iterator[IO[bytes]]:
        for location in locations:
            with named_file(location).raw() as section:
                yield section

    if (suffix := format_of(output.target)) == ".parquet":
        write_table(output, schema, (pa.table(batch) for own in sections() for batch in pa.ipc.open_stream(own)))
        return
    with output.writing() as sink:
        sink.write(_header(suffix, schema))
        for section in sections():
            shutil.copyfileobj(section, sink, _COPIED_AT_ONCE)


def _header(suffix: str, schema: pa.Schema) -> bytes:
    return f"{','.join(schema.names)}\n".encode() if suffix == ".csv" else b""


def _write_arrow(writer: Any, tables: Iterable[pa.Table]) -> Written:
    written = Written()
    for table in tables:
        writer.write_table(table)
        written.rows += table.num_rows
    return written


def _write_text(sink: IO[bytes], suffix: str, tables: Iterable[pa.Table], raw: bool) -> Written:
    written = Written()
    for batch in (batch for table in tables for batch in table.to_batches(1 << 16)):
        written.rows += batch.num_rows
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
    if _is_plain(text) or not pc.match_substring_regex(text, f"{_FORMULA}|{_NEEDS_QUOTES}").true_count:
        return text
    if not raw and (risky := pc.match_substring_regex(text, _FORMULA)).true_count:
        risky = pc.and_not(risky, pc.match_substring_regex(text, _NUMBER))
        written.escaped_cells += risky.true_count
        text = pc.if_else(risky, _joined("'", text), text)

    if (special := pc.match_substring_regex(text, _NEEDS_QUOTES)).true_count:
        text = pc.if_else(special, _joined('"', pc.replace_substring(text, '"', '""'), '"'), text)
    return text


def _is_plain(text: pa.Array) -> bool:
    """True only if no cell needs quotes or could be a formula. It is far quicker than a search of each."""
    _, bounds, content = text.buffers()
    bounds = np.frombuffer(bounds, np.int32, len(text) + 1, 4 * text.offset)
    characters = np.frombuffer(content or b"", np.uint8)[: bounds[-1]]
    firsts, own = characters[bounds[:-1][bounds[:-1] < bounds[1:]]].tobytes(), characters[bounds[0] :].tobytes()
    return not any(mark in own for mark in _QUOTED_BYTES) and not any(mark in firsts for mark in _RISKY_STARTS)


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
