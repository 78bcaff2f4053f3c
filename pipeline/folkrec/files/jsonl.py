"""JSON Lines. Arrow parses a chunk whose values all have the first object's types; any other goes line by line."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

from folkrec.core.errors import InputError
from folkrec.files.columns import Wanted
from folkrec.files.inputs import InputFile
from folkrec.files.reader import Batch, LineReader, Problem

_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda _: None)  # ids stay as typed


def _arrow_type(value: Any) -> pa.DataType:
    if isinstance(value, list):
        return pa.list_(_arrow_type(value[0] if value else ""))
    return pa.int64() if isinstance(value, int) else pa.string()


class JsonLines(LineReader):
    def __init__(self, file: InputFile, wanted: Wanted, head: Sequence[str]) -> None:
        super().__init__(file, wanted)
        sample: dict[str, Any] = {}
        for line in head:
            try:
                sample |= {key: value for key, value in json.loads(line).items() if not sample.get(key)}
            except (ValueError, AttributeError, RecursionError):
                continue  # reading names the line
        if not sample:
            raise InputError(f"{file.name} is not JSON Lines: each line must be one whole object.")
        keys = list(sample)
        columns = wanted.find(keys, file.name)
        self.names: list[str] = [keys[k] for k in columns]
        self.extras = {role: keys[k] for role, k in wanted.find_extras(keys, columns, file.name).items()}
        types = {name: _arrow_type(sample[name]) for name in self.names}
        for name in self.extras.values():
            types[name] = pa.float64() if isinstance(sample[name], int | float) else pa.string()
        self.schema = pa.schema(types)

    def parse(self, chunk: bytes, more: Iterator[bytes]) -> Batch:
        return self._parse_regular(chunk) or self._parse_by_line(chunk)

    def _parse_regular(self, chunk: bytes) -> Batch | None:
        import pyarrow.json

        options = pyarrow.json.ParseOptions(explicit_schema=self.schema, unexpected_field_behavior="ignore")
        try:
            table = pyarrow.json.read_json(pa.py_buffer(chunk), pyarrow.json.ReadOptions(use_threads=False), options)
            table.validate(full=True)
        except pa.ArrowInvalid:
            return None
        line_count = chunk.count(b"\n") + (not chunk.endswith(b"\n"))
        regular = table.num_rows == line_count and not any(column.null_count for column in table.select(self.names))
        return Batch(table.columns, line_count) if regular else None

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
        if "tag" in self.wanted.roles and any(isinstance(row[2], list) for row in rows):
            for row in rows:
                row[2] = row[2] if isinstance(row[2], list) else [row[2]]
        return self.batch(rows, row_lines, problems, len(lines))

    def _row(self, line: str) -> list[Any]:
        found = _DECODER.decode(line)
        if not isinstance(found, dict):
            raise ValueError("this is not a JSON object")
        if self.names[-1] not in found and (other := self.wanted.candidates(list(found))[-1]):
            found[self.names[-1]] = list(found.values())[other[0]]  # "tag" on one line and "tags" on the next
        row = []
        for role, name in zip(self.wanted.roles, self.names, strict=True):
            value = found.get(name) if found.get(name) is not None else ""
            for text in value if role == "tag" and isinstance(value, list) else [value]:
                if not isinstance(text, str | None):
                    raise ValueError(f"the {role} is neither text nor a number")
                (text or "").encode()  # refuses half a surrogate pair
            row.append(value)
        extras = (found.get(name) or "" for name in self.extras.values())
        return row + [value if isinstance(value, str) and value.isascii() else json.dumps(value) for value in extras]
