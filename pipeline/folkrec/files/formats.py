"""Picks the reader for a file, by its content. Every reading that a question offers has been tried on the file."""

import re
from collections.abc import Iterator, Mapping
from itertools import islice
from pathlib import PurePosixPath
from typing import Any

from folkrec.core.errors import InputError, Question, Reading
from folkrec.files.delimited import Delimited
from folkrec.files.inputs import InputFile, previewing
from folkrec.files.jsonl import JsonDocument, JsonLines
from folkrec.files.marks import PARQUET_MAGIC
from folkrec.files.packing import packing_of, unpacked
from folkrec.files.reader import Reader
from folkrec.files.text import TextFile
from folkrec.files.wanted import Wanted

_MOST_READINGS = 16
_SIGNATURE_BYTES = 1024
_NEVER_EMPTY = (".parquet", ".pq", ".xlsx", ".xls", ".ods")  # as no compressed file is
_BOOKMARKS = re.compile(r"(?is)\s*<.{0,1000}?NETSCAPE-Bookmark-file")
_TEXT_FORMATS = {
    r"\s*+(\[\s*\]\s*)?\Z": "empty",
    r'\s*+\{ *"': "json lines",
    r'\s*+(\[\s*)?\{\s*"': "json",
    "": "delimited",
}
_UNPACK, _EXPORT = "Unpack it first.", "Export its rows as CSV, JSON Lines or Parquet."
_FOREIGN_FORMATS = {
    rb"(?s).{257}ustar[\0 ]": ("a tar archive", _UNPACK),
    rb"7z\xbc\xaf": ("a 7z archive", _UNPACK),
    rb"Rar!\x1a": ("a RAR archive", _UNPACK),
    rb"\x04\x22\x4d\x18": ("compressed with LZ4", _UNPACK),
    rb"\xff\x06\0\0sNaPpY": ("compressed with Snappy", _UNPACK),
    rb"\x1f\x8b|PK\x03\x04|PAR1": ("a packed file within another", _UNPACK),
    rb"(?i)(\xef\xbb\xbf)?\s*<\?xml": ("XML", _EXPORT),
    rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype html|html)": ("HTML, and no export of bookmarks", _EXPORT),
    rb"--\s*(--\s*)?(MySQL|MariaDB|PostgreSQL).* dump|PGDMP|PRAGMA |CREATE TABLE |INSERT INTO ": (
        "an SQL dump",
        _EXPORT,
    ),
    rb"SQLite format 3\0": ("an SQLite database", _EXPORT),
    rb"ARROW1\0|FEA1": ("an Arrow or Feather file", _EXPORT),
    rb"ORC[\0-\x08\x0a\x11]": ("an ORC file", _EXPORT),
    rb"Obj\x01": ("an Avro file", _EXPORT),
    rb"\x80[\x02-\x05]": ("a Python pickle", _EXPORT),
    rb"\x93NUMPY": ("a NumPy file", _EXPORT),
    rb"%PDF-": ("a PDF", _EXPORT),
    rb"\x89PNG|\xff\xd8\xff": ("a picture", "It holds no rows."),
}


def open_reader(file: InputFile, wanted: Wanted) -> Reader | None:
    """The file's reader, or None for a file with nothing in it."""
    try:
        return _open(file, wanted)
    except Question as question:
        tried = islice(_answering(question, file, wanted, {}), _MOST_READINGS)
        own = {repr(reading.options): reading.meaning for reading in question.readings if "null" in reading.options}
        readings = [Reading(options, own.get(repr(options)) or reader.first_post()) for options, reader in tried]
        raise Question(question.message, question.rows, readings) from None


def _answering(
    question: Question, file: InputFile, wanted: Wanted, earlier: Mapping[str, Any]
) -> Iterator[tuple[dict[str, Any], Reader]]:
    """Each answer with its reader. One that raises a further question is completed by the answers to that."""
    for options in (reading.options for reading in question.readings if not reading.options.keys() <= earlier.keys()):
        answered, options = wanted.answered(options), {**earlier, **options}
        try:
            if reader := _open(file, answered):
                yield options, reader
        except Question as further:
            yield from _answering(further, file, answered, options)
        except InputError:
            continue


@previewing()
def _open(file: InputFile, wanted: Wanted) -> Reader | None:
    kind, text, start = _recognised(file, wanted)
    match kind:
        case "workbook":
            from folkrec.files.workbook import open_workbook

            return open_workbook(file, wanted)
        case "parquet":
            from folkrec.files.parquet import Parquet

            return Parquet(file, wanted)
        case "bookmarks":
            from folkrec.files.bookmarks import Bookmarks

            return Bookmarks(text, wanted)
        case "json lines":
            return JsonLines(text, wanted, start)
        case "json":
            return JsonDocument(text, wanted, start)
        case "delimited":
            return Delimited(text, wanted, start)
    return None


def plain_lines(file: InputFile, wanted: Wanted) -> list[str] | None:
    """All the lines of a file that is text, and of no format that declares its own fields."""
    kind, text, _ = _recognised(file, wanted)
    if kind not in ("delimited", "empty"):
        return None
    with text.opened() as lines:
        return list(filter(None, map(str.strip, lines)))


def _recognised(file: InputFile, wanted: Wanted) -> tuple[str, TextFile, str]:
    """The file's format and, for one of text, the file as such and its start."""
    packing = packing_of(file)
    text = TextFile(file, packing, wanted.encoding, wanted.encoding_option)
    if not file.size and (packing or file.name.lower().endswith(_NEVER_EMPTY)):
        raise file.damaged("it has 0 bytes")
    if packing == "workbook":
        return "workbook", text, ""
    with unpacked(file, packing) as stream:
        signature = stream.read(_SIGNATURE_BYTES)
    if not packing and (signature.startswith(PARQUET_MAGIC) or PurePosixPath(file.name).suffix == ".parquet"):
        return "parquet", text, ""
    start = text.start()
    if _BOOKMARKS.match(start):
        return "bookmarks", text, start
    for pattern, (name, remedy) in _FOREIGN_FORMATS.items():
        if re.match(pattern, signature):
            raise InputError(f"{file.name} is {name}. {remedy}")
    if "\0" in start[:8]:
        raise InputError(f"{file.name} is {text.wrong_encoding()}.")
    return next(kind for pattern, kind in _TEXT_FORMATS.items() if re.match(pattern, start)), text, start
