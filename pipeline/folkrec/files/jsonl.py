"""JSON Lines, and JSON documents that are a series of objects.

Arrow parses lines whose values all have the first objects' types. A chunk with any other is cut ever smaller, until
little is left to go line by line.
"""

import io
import json
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import islice, pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from folkrec.core import arrow
from folkrec.core.errors import InputError
from folkrec.core.indexing import offsets
from folkrec.files import reader
from folkrec.files.batch import Batch, Problem
from folkrec.files.head import SAMPLE_ROWS, SHOWN_ROWS, Head
from folkrec.files.layout import layout_of
from folkrec.files.reader import Part
from folkrec.files.text import MAX_LINE_BYTES, TOO_LONG, LineReader, TextFile, as_lines, as_one
from folkrec.files.wanted import Wanted

_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda _: None)  # ids stay as typed
_KEY_LINES = 2000  # in which keys are looked for
_PIECES, _SMALL_BYTES = 16, 1 << 14
_MONGO_WRAPPER = r'\{\s*"\$(?:oid|uuid|date|number(?:Int|Long|Double|Decimal))"\s*:\s*("[^"]*"|[-+.\deE]+)\s*\}'


def _unwrapped(chunk: bytes) -> bytes:
    """With plain values for those that MongoDB exports as ``{"$oid": …}``. A date may be wrapped twice."""
    for _ in range(2):
        if b"$" in chunk and b'"$' in chunk:  # a single byte is found far sooner
            chunk = pc.replace_substring_regex(as_one(chunk), _MONGO_WRAPPER, r"\1")[0].as_py()
    return chunk


def _arrow_type(value: Any) -> pa.DataType:
    if isinstance(value, list):
        return pa.list_(_arrow_type(value[0] if value else ""))
    return pa.int64() if isinstance(value, int) else pa.string()


def _as_cell(value: Any) -> str:
    if isinstance(value, list):
        return _as_cell(value[0]) if value else ""
    return "" if value is None or isinstance(value, dict) else str(value)


class JsonLines(LineReader):
    def __init__(self, text: TextFile, wanted: Wanted, start: str) -> None:
        super().__init__(text, wanted)
        objects = self._objects(lines := self._first_lines(start))
        examples = {key: value for own in objects for key, value in own.items()}
        examples |= {key: value for own in objects for key, value in own.items() if value}
        if not examples:
            cause = TOO_LONG if len(lines[0]) >= MAX_LINE_BYTES else "each line must be one whole object"
            raise InputError(f"{self.file.name} is not JSON Lines: {cause}.")
        self.layout = layout_of(self._head(lines, objects), wanted)
        self.keys = [list(examples)[k] for k in self.layout.taken]
        roles, extras = self.keys[: len(wanted.roles)], self.keys[len(wanted.roles) :]
        types = {key: _arrow_type(examples[key]) for key in roles}
        types |= {key: pa.float64() if isinstance(examples[key], int | float) else pa.string() for key in extras}
        self.schema = pa.schema(types)

    def head(self) -> Head:
        lines = self._first_lines(self.text.start())
        return self._head(lines, self._objects(lines))

    def _first_lines(self, start: str) -> list[str]:
        return list(islice(filter(str.strip, io.StringIO(start)), _KEY_LINES))

    def _objects(self, lines: Sequence[str]) -> list[dict[str, Any]]:
        objects = []
        for line in _unwrapped("\n".join(lines).encode(errors="replace")).split(b"\n"):
            with suppress(ValueError, RecursionError):  # reading names the line
                if line and isinstance(found := json.loads(line), dict):
                    objects.append(found)
        return objects

    def _head(self, lines: Sequence[str], objects: Sequence[dict[str, Any]]) -> Head:
        keys = list({key: None for own in objects for key in own})
        lists = {key for own in objects for key, value in own.items() if isinstance(value, list)}
        return Head(
            self.file.name,
            keys,
            has_header=True,
            read_column=lambda k: [_as_cell(own.get(keys[k])) for own in objects[:SAMPLE_ROWS]],
            shown=lambda: [line.strip() for line in lines[:SHOWN_ROWS]],
            lists=set(map(keys.index, lists)),
        )

    def parse(self, chunk: bytes, more: Iterator[bytes]) -> Batch:
        parts = list(self._parts_of(_unwrapped(chunk)))
        *firsts, line_count = offsets([part.line_count for part in parts]).tolist()
        return parts[0] if len(parts) == 1 else Batch.joined(parts, firsts, line_count)

    def _parts_of(self, chunk: bytes) -> Iterator[Batch]:
        if batch := self._parse_regular(chunk):
            yield batch
            return
        cuts = sorted({chunk.find(b"\n", len(chunk) * k // _PIECES) + 1 for k in range(1, _PIECES)} | {0, len(chunk)})
        if len(chunk) < _SMALL_BYTES or len(cuts) == 2:
            yield self._parse_by_line(chunk)
            return
        for start, stop in pairwise(cuts):
            yield from self._parts_of(chunk[start:stop])

    def _parse_regular(self, chunk: bytes) -> Batch | None:
        import pyarrow.json

        options = pyarrow.json.ParseOptions(explicit_schema=self.schema, unexpected_field_behavior="ignore")
        try:
            table = pyarrow.json.read_json(pa.py_buffer(chunk), pyarrow.json.ReadOptions(use_threads=False), options)
            table.validate(full=True)
        except pa.ArrowInvalid:
            return None
        if table.num_rows != chunk.count(b"\n") + (not chunk.endswith(b"\n")):
            return None
        for role, column in zip(self.wanted.roles, table.columns, strict=False):
            if column.null_count and (role != "tag" or self._have_other_tags(chunk, column.is_null())):
                return None
        return Batch(table.columns, table.num_rows)

    def _have_other_tags(self, chunk: bytes, untagged: pa.ChunkedArray) -> bool:
        lines = as_lines(chunk).take(arrow.from_numbers(np.flatnonzero(arrow.to_numbers(untagged))))
        key = self.keys[self.wanted.roles.index("tag")]
        return bool(pc.match_substring(lines, f'"{_other_number(key)}"').true_count)

    def _parse_by_line(self, chunk: bytes) -> Batch:
        lines = chunk.decode().removesuffix("\n").split("\n")
        rows, row_lines, problems = [], [], []
        for number, line in enumerate(lines):
            try:
                if line.strip():
                    rows.append(self._row(line))
                    row_lines.append(number)
            except (ValueError, RecursionError) as error:
                cause = f"this is not JSON ({error.msg})" if isinstance(error, json.JSONDecodeError) else str(error)
                problems.append(Problem(number, cause, line))
        return self.batch(rows, row_lines, problems, len(lines))

    def _row(self, line: str) -> list[Any]:
        found = _DECODER.decode(line)
        if not isinstance(found, dict):
            raise ValueError("this is not a JSON object")
        row: list[Any] = []
        for role, key in zip(self.wanted.roles, self.keys, strict=False):
            if role == "tag" and key not in found:  # "tag" on one line and "tags" on the next
                key = _other_number(key)
            value = found.get(key)
            if role == "tag" and isinstance(value, list):
                row.append([_as_id(own, role) for own in value])
            else:
                row.append(_as_id(value, role))
        extras = ("" if found.get(key) is None else found[key] for key in self.keys[len(row) :])
        return row + [value if isinstance(value, str) and value.isascii() else json.dumps(value) for value in extras]


def _other_number(key: str) -> str:
    """The plural for the singular, and the other way round."""
    return key.removesuffix("s") if key.endswith("s") else f"{key}s"


def _as_id(value: Any, role: str) -> str:
    if not isinstance(value, str | None):
        raise ValueError(f"the {role} is neither text nor a number")
    return (value or "").encode().decode()  # which refuses half a surrogate pair


class JsonDocument(JsonLines):
    """An array of objects, or objects that take several lines each. They are streamed, and parsed as lines."""

    unit = "object"

    def __init__(self, text: TextFile, wanted: Wanted, start: str) -> None:
        self.prefix = "item" if start.lstrip().startswith("[") else ""
        super().__init__(text, wanted, start)
        self.streamed = True

    def _first_lines(self, start: str) -> list[str]:
        with self._lines() as lines:
            return list(islice(lines, _KEY_LINES))

    def read(self, part: Part) -> Generator[Batch, None, None]:
        with self._lines() as lines:
            chunk = io.BytesIO()
            for line in lines:
                chunk.write(f"{line}\n".encode())
                if chunk.tell() >= reader.PART_BYTES // 2:
                    yield self.parse(chunk.getvalue(), iter(()))
                    chunk = io.BytesIO()
            if chunk.tell():
                yield self.parse(chunk.getvalue(), iter(()))

    @contextmanager
    def _lines(self) -> Iterator[Iterator[str]]:
        import ijson

        as_line = json.JSONEncoder(default=str).encode  # fractions come as decimals, and stay as typed
        with self.text.opened() as text:
            try:
                yield map(as_line, ijson.items(_Utf8(text), self.prefix, multiple_values=True))
            except ijson.JSONError as error:
                raise InputError(f"{self.file.name} is not JSON: {str(error).splitlines()[0]}") from None


class _Utf8:
    """Text as the file of bytes that ijson reads."""

    def __init__(self, text: Any) -> None:
        self.read = lambda size: text.read(size).encode()
