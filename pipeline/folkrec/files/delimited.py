"""Delimited text.

Arrow parses a chunk whose rows are all regular. It forgives faults that lose rows, though, and cannot say on
which line one lies, so any other chunk goes row by row through the standard library's strict parser.
"""

import copy
import csv
import io
import re
from collections.abc import Iterator, Sequence
from itertools import chain

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from folkrec.files import dialect
from folkrec.files.columns import Wanted
from folkrec.files.inputs import InputFile
from folkrec.files.reader import MAX_LINE_BYTES, TOO_LONG, Batch, LineReader, Problem, as_text

_OPEN_QUOTE = "a quote opens and is not closed on this line"


def _cause_of(error: csv.Error) -> str:
    """Why the parser gave up within one line."""
    if "field limit" in str(error):
        return TOO_LONG
    return "text follows a closing quote" if "expected after" in str(error) else _OPEN_QUOTE


def _unnamed_columns(found: dialect.Dialect) -> list[str]:
    """Only MovieLens's files, with :: between four fields, say what their further columns are without a header."""
    return ["", "", "rating", "timestamp"] if (found.separator, found.width) == ("::", 4) else [""] * found.width


class Delimited(LineReader):
    def __init__(self, file: InputFile, wanted: Wanted, head: Sequence[str]) -> None:
        super().__init__(file, wanted)
        self.dialect = dialect.settle(head, wanted, file.name)
        if not wanted.quotes and self.quoting != "none" and dialect.is_quoted_throughout(head, self.dialect):
            self.dialect = self.dialect._replace(quotings=("double", "backslash"))
        header = self.dialect.header
        self.names = header and [header[k] for k in self.dialect.columns]
        labels = header or _unnamed_columns(self.dialect)
        extras = wanted.find_extras(labels, self.dialect.columns, file.name)
        self.extras = {role: labels[k] or str(k + 1) for role, k in extras.items()}
        self.dialect = self.dialect._replace(columns=[*self.dialect.columns, *extras.values()])
        self.first_line, self.repeats_header = self.dialect.skip + 1, header is not None

    @property
    def quoting(self) -> str:  # type: ignore[override]
        return self.dialect.quotings[0]

    def fallback(self, *, overran: bool) -> "Delimited | None":
        other = copy.copy(self)
        if overran:
            other.streamed = True
        else:
            other.dialect = self.dialect._replace(quotings=self.dialect.quotings[1:])
        return other if other.dialect.quotings else None

    def parse(self, chunk: bytes, more: Iterator[bytes]) -> Batch:
        return self._parse_regular(chunk) or self._parse_by_row(chunk, more)

    def _parse_regular(self, chunk: bytes) -> Batch | None:
        separator = self.dialect.separator
        if separator == "::":
            chunk, separator = chunk.replace(b"::", dialect.UNIT_SEPARATOR.encode()), dialect.UNIT_SEPARATOR
        quoted = self.quoting != "none" and (b'"' in chunk or (self.quoting == "backslash" and b"\\" in chunk))
        if quoted and not pc.match_substring_regex(as_text(chunk), f"^(?:{self._row}\r?\n)*{self._row}$")[0].as_py():
            return None
        names = [str(k) for k in range(self.dialect.width)]
        taken = [names[k] for k in self.dialect.columns]
        escape = quoted and self.quoting == "backslash" and "\\"
        try:
            table = pyarrow.csv.read_csv(
                pa.py_buffer(chunk),
                pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=1 << 20),
                pyarrow.csv.ParseOptions(
                    delimiter=separator,
                    quote_char=quoted and '"',
                    double_quote=not escape,
                    escape_char=escape,
                    ignore_empty_lines=False,
                ),
                pyarrow.csv.ConvertOptions(
                    column_types=dict.fromkeys(taken, pa.string()), include_columns=taken, check_utf8=False
                ),
            )
        except pa.ArrowInvalid:
            return None
        first = table.column(0)
        if pc.min(pc.binary_length(first)).as_py() == 0 or pc.any(pc.ascii_is_space(first)).as_py():
            return None  # perhaps a blank row
        return Batch(table.columns, table.num_rows)

    @property
    def _row(self) -> str:
        """A pattern for a row on one line whose quotes both parsers read alike."""
        separator = re.escape(self.dialect.separator.replace("::", dialect.UNIT_SEPARATOR))
        if self.quoting == "double":
            field = rf'(?:"(?:[^"\r\n]|"")*"| *(?:[^" {separator}\r\n][^{separator}\r\n]*)?)'
        else:
            field = rf'(?:"(?:[^"\\\r\n]|\\["\\])*"|(?:[^"\\{separator}\r\n]|\\\\)*)'
        return f"{field}(?:{separator}{field})*"

    def _parse_by_row(self, chunk: bytes, more: Iterator[bytes]) -> Batch:
        csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_BYTES))
        lines = list(io.StringIO(chunk.decode(), newline=None))
        own = len(lines)
        position = 0

        def feed() -> Iterator[str]:
            """Lines from `position` on. Those beyond the chunk are kept, in case their row turns out bad."""
            nonlocal position
            later = (line.decode(errors="replace") for line in more)
            for line in chain(map(lines.__getitem__, range(position, len(lines))), later):
                if position == len(lines):
                    lines.append(line)
                position += 1
                yield self._tidied(line) if '"' in line or "\\" in line else line

        rows, row_lines, problems = [], [], []
        records = dialect.rows(feed(), self.dialect.separator, self.quoting)
        while (start := position) < len(lines):
            try:
                cells = next(records)
                cause = self._fault(cells, lines[start:position])
            except csv.Error as error:
                cells, cause = [], _cause_of(error) if position == start + 1 else _OPEN_QUOTE
            if cause:
                problems.append(Problem(start, cause, lines[start].rstrip("\n"), '"' in lines[start]))
                position = start + 1
                records = dialect.rows(feed(), self.dialect.separator, self.quoting)
            elif any(map(str.strip, cells)):
                rows.append([cells[k] for k in self.dialect.columns])
                row_lines.append(start)
        batch = self.batch(rows, row_lines, problems, len(lines))
        batch.overran = len(lines) > own
        return batch

    def _tidied(self, line: str) -> str:
        """Without blanks around quoted fields, and with the backslashes that escape nothing kept."""
        if self.quoting == "backslash":
            line = re.sub(r'\\(["\\]?)', lambda found: found[0] if found[1] else "\\\\", line)
        if self.quoting == "none" or " " not in line:
            return line
        separator = re.escape(self.dialect.separator)
        inside = '[^"]|""' if self.quoting == "double" else r'[^"\\]|\\.'
        return re.sub(rf'(^|{separator}) *("(?:{inside})*+") *', r"\1\2", line)

    def _fault(self, cells: list[str], lines: list[str]) -> str | None:
        """Why a parsed row cannot be trusted."""
        separator, _, width, columns, header, _ = self.dialect
        if len(lines) > 1:
            swallowed = all(line.count(separator) >= width - 1 for line in lines)
            if swallowed or any("\n" in cells[k] for k in columns if k < len(cells)):
                return _OPEN_QUOTE
        elif self.quoting == "backslash" and not re.fullmatch(self._row, self._tidied(lines[0]).rstrip("\r\n")):
            return "its quotes do not pair up"
        if len(cells) != width and any(map(str.strip, cells)):
            needed = max(*columns, *(k for k, name in enumerate(header or ()) if name), 0 if header else width - 1) + 1
            if len(cells) < needed or any(map(str.strip, cells[width:])):
                return f"expected {width} fields and found {len(cells)}"
        return None
