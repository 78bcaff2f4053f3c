"""Picks the reader for a file, and reads small files whole."""

import io

import pyarrow as pa

from folkrec.core import arrow
from folkrec.core.errors import InputError
from folkrec.files import strings
from folkrec.files.columns import Wanted
from folkrec.files.delimited import Delimited
from folkrec.files.inputs import InputFile
from folkrec.files.jsonl import JsonLines
from folkrec.files.reader import Reader, decoded, readable, wrong_encoding

_HEAD_CHARACTERS = 1 << 18
_HEAD_LINES = 2000


def open_reader(file: InputFile, wanted: Wanted) -> Reader | None:
    """The file's reader, or None for a file with nothing in it."""
    with file.raw() as raw:
        magic = raw.read(4)
    if magic == b"PAR1":
        from folkrec.files.parquet import Parquet

        return Parquet(file, wanted)
    if magic in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"):
        raise InputError(f"{file.name} is a zip archive or a workbook. Unpack it, or save the sheet as CSV.")
    with decoded(file, wanted, "replace") as text:
        start = text.read(_HEAD_CHARACTERS) + text.readline(_HEAD_CHARACTERS)
    if "\0" in start[:8]:
        raise InputError(f"{file.name} is {wrong_encoding(wanted)}.")
    if not start.strip():
        return None
    head = list(io.StringIO(start))[:_HEAD_LINES]
    if "".join(start[:200].split()).startswith(('{"', '[{"')):
        return JsonLines(file, wanted, head)
    return Delimited(file, wanted, head)


def read_columns(reader: Reader) -> list[pa.Array]:
    """A whole file's wanted columns as text, under the first reading of its quotes that has no bad row."""
    columns: list[list[pa.Array]] = [[] for _ in reader.wanted.roles]
    line = reader.first_line
    for batch in (batch for part in reader.parts() for batch in reader.read(part)):
        if batch.overran or batch.problems:
            if (batch.overran or batch.problems[0].quoting) and (other := reader.fallback(overran=batch.overran)):
                return read_columns(other)
            raise reader.error(batch.problems[0]._replace(line=line + batch.problems[0].line))
        line += batch.line_count
        for role, parts, column in zip(reader.wanted.roles, columns, batch.columns, strict=True):
            with readable(reader, role):
                codes, distinct = strings.encoded(column)
                parts.append(strings.as_ids(distinct).take(arrow.from_numbers(codes)))
    return [pa.chunked_array(parts, pa.large_string()).combine_chunks() for parts in columns]
