"""How delimited text marks its fields. Every way of quoting is first rewritten as the standard one.

=============  ====================================================================================================
``double``     a quote within quotes is doubled
``r``          a backslash escapes a quote and nothing else, so a field may end in a backslash
``backslash``  the same, but two backslashes are one
``none``       quotes are plain text
``dump``       the same, but a backslash escapes itself, a tab and a line end, as in a database's dump
=============  ====================================================================================================
"""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from folkrec.core import arrow
from folkrec.files.text import MAX_LINE_BYTES, as_lines, as_one

DUMP_NULL = r"\N"
BLOCK_BYTES = 1 << 20  # that Arrow parses at once. No row may be longer.
_UNIT_SEPARATOR = "\x1f"  # stands in for "::", since parsers take a single character
_ESCAPES = {"backslash": {"\\": "\\"}, "dump": {"\\": "\\", "t": "\t", "n": "\n", "r": "\r"}}
WITHOUT_ESCAPES = {"backslash": "r", "dump": "none"}
_MOST_REPEATS = 1000  # in one of Arrow's patterns


class Grammar(NamedTuple):
    separator: str
    quoting: str = "double"
    nulls: Sequence[str] = (DUMP_NULL,)  # the unquoted fields that stand for no value

    @property
    def delimiter(self) -> str:
        return self.separator.replace("::", _UNIT_SEPARATOR)

    @property
    def has_quotes(self) -> bool:
        return self.quoting not in ("none", "dump")

    @property
    def _escapes_quotes(self) -> bool:
        return self.quoting in ("backslash", "r")

    def in_turn(self) -> "list[Grammar]":
        """Those to try on a row that is not regular. Only the whole file shows whether backslashes are R's."""
        return [self, self._replace(quoting="r")] if self.quoting == "backslash" else [self]

    def standard(self, chunk: bytes) -> bytes:
        r"""The same lines with doubled quotes. A ``\"`` before a separator or a line's end is left to end its field."""
        if self.separator == "::":
            chunk = chunk.replace(b"::", _UNIT_SEPARATOR.encode())
        if not self._escapes_quotes or b"\\" not in chunk:
            return chunk
        codes = np.frombuffer(chunk, np.uint8).copy()
        places = np.flatnonzero(codes[:-2] == ord("\\"))
        places = places[codes[places + 1] == ord('"')]
        codes[places[~np.isin(codes[places + 2], list(f"{self.delimiter}\r\n".encode()))]] = ord('"')
        return codes.tobytes()

    def are_quotes_regular(self, standard: bytes) -> bool:
        """Whether Arrow reads the quotes of all these lines as the strict parser would."""
        if not self.has_quotes or b'"' not in standard:
            return True
        row = f"{self._field}(?:{re.escape(self.delimiter)}{self._field})*"
        return pc.match_substring_regex(as_one(standard), f"^(?:{row}\r?\n)*{row}$")[0].as_py()

    def regular(self, standard: bytes, width: int) -> np.ndarray:
        """Which lines are each a whole row of `width` fields that Arrow may be trusted with."""
        lines, delimiter = as_lines(standard), re.escape(self.delimiter)
        if width > _MOST_REPEATS:
            return np.zeros(len(lines), bool)
        whole = pc.match_substring_regex(lines, f"^{self._field}(?:{delimiter}{self._field}){{{width - 1}}}\r?\n?$")
        blank = pc.match_substring_regex(lines, rf'^[\s"{delimiter}]*$')
        short = arrow.to_numbers(pc.binary_length(lines)) < BLOCK_BYTES // 2
        return arrow.to_numbers(pc.and_not(whole, blank)).astype(bool) & short

    @property
    def _field(self) -> str:
        delimiter = re.escape(self.delimiter)
        if not self.has_quotes:
            return rf"[^{delimiter}\r\n]*"
        return rf'(?:"(?:[^"\r\n]|"")*"| *(?:[^" {delimiter}\r\n][^{delimiter}\r\n]*)?)'

    def record(self, lines: Iterable[str]) -> list[str]:
        """The fields of the row that starts at the first line, by the standard library. It takes the lines it needs."""
        return next(self._rows(lines, strict=True), [])

    def sample(self, text: str) -> list[list[str]]:
        """Each row's fields, read leniently."""
        if '"' not in text and not any(null in text for null in self.nulls):
            return [line.split(self.separator) for line in text.split("\n")]
        rows = []
        with suppress(csv.Error):
            for row in self._rows(io.StringIO(text), strict=False):
                rows.append(row)
        return rows

    def _rows(self, lines: Iterable[str], *, strict: bool) -> Iterator[list[str]]:
        csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_BYTES))
        quoting: Any = csv.QUOTE_MINIMAL if self.has_quotes else csv.QUOTE_NONE
        style = {"delimiter": self.delimiter, "quoting": quoting, "skipinitialspace": True, "strict": strict}
        return csv.reader(map(self._tidied, lines), **style)

    def _tidied(self, line: str) -> str:
        """With doubled quotes, and without nulls or blanks around quoted fields."""
        if self.separator == "::":
            line = line.replace("::", _UNIT_SEPARATOR)
        if '"' not in line and not any(null in line for null in self.nulls):
            return line
        delimiter = re.escape(self.delimiter)
        start, end = f"(?<![^{delimiter}])", f"(?={delimiter}|$)"
        if self.quoting == "backslash":
            line = re.sub(r'(\\\\)|\\"', lambda found: found[1] or '""', line)
        elif self.quoting == "r" and '\\"' in line:
            whole_field, in_longer_field = rf'{start} *"((?:\\"|[^"])*)" *{end}', rf'\\"(?!{end})'
            line = re.sub(f"{whole_field}|{in_longer_field}", _doubled, line)
        has_blanks = self.has_quotes and ('" ' in line or ' "' in line)
        if not has_blanks and not any(null in line for null in self.nulls):
            return line
        quoted = '("(?:[^"]|"")*+")' if self.has_quotes else "((?!))"
        return re.sub(rf"{start} *(?:{quoted} *|(?:{'|'.join(map(re.escape, self.nulls))}){end})", r"\1", line)

    def unescaped_cell(self, cell: str) -> str:
        escapes = _ESCAPES.get(self.quoting)
        return _without(escapes, cell) if escapes and re.match(_well_escaped(escapes), cell) else cell

    def unescaped(self, column: pa.ChunkedArray) -> tuple[pa.Array | None, bool]:
        """A column without its escapes, or None if it has none; and whether one of its backslashes escapes nothing."""
        if not (escapes := _ESCAPES.get(self.quoting)):
            return None, False
        column = column.combine_chunks()
        affected = pc.match_substring(column, "\\")
        if not affected.true_count:
            return None, False
        values = column.filter(affected)
        if pc.match_substring_regex(values, _well_escaped(escapes)).false_count:
            return None, True
        plain = [_without(escapes, value) for value in values.to_pylist()]
        return pc.replace_with_mask(column, affected, arrow.from_texts(plain)), False


def _doubled(found: re.Match[str]) -> str:
    return '""' if found[1] is None else '"' + found[1].replace('\\"', '""') + '"'


def _well_escaped(escapes: Mapping[str, str]) -> str:
    """A pattern for text whose every backslash is one of these escapes."""
    return rf"^(?:[^\\]|\\[{re.escape(''.join(escapes))}])*$"


def _without(escapes: Mapping[str, str], text: str) -> str:
    return re.sub(r"\\(.)", lambda found: escapes[found[1]], text)
