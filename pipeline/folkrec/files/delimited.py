"""Delimited text.

Arrow parses the regular lines. It forgives faults that lose rows, though, and cannot say on which line one lies, so
every other line goes through the standard library's strict parser.
"""

import copy
import csv
from collections.abc import Iterator, Sequence
from itertools import chain, count

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from folkrec.core import arrow
from folkrec.core.errors import Question, Reading
from folkrec.files import dialect
from folkrec.files.batch import Batch, Doubts, Problem
from folkrec.files.grammar import BLOCK_BYTES, WITHOUT_ESCAPES, Grammar
from folkrec.files.head import Head
from folkrec.files.layout import layout_of
from folkrec.files.text import TOO_LONG, LineReader, TextFile, as_lines, line_bounds
from folkrec.files.wanted import NO_COLUMN, Wanted

_OPEN_QUOTE = "a quote opens and is not closed on this line"
_NULL_WORDS = {"NULL": 1, "#N/A": 1, "NA": 3, "NaN": 3}  # and how often each must occur to raise a question
_SHARE_OF_NULLS = 0.01
_MOST_SWALLOWED = 50  # whole rows in a quoted field, before its quote is taken for a stray one


class _Lines:
    """A chunk's lines and, as far as a row reaches into them, those after it."""

    def __init__(self, chunk: bytes, more: Iterator[bytes]) -> None:
        self._chunk, self._bounds, self._more = chunk, line_bounds(chunk), more
        self.own = len(self._bounds) - 1
        self.later: list[str] = []

    def __len__(self) -> int:
        return self.own + len(self.later)

    def get(self, number: int) -> str:
        """Blank past the file's end."""
        if number < self.own:
            return self._chunk[self._bounds[number] : self._bounds[number + 1]].decode()
        if number == len(self) and (line := next(self._more, None)):
            self.later.append(line.decode(errors="replace").replace("\r\n", "\n"))
        return self.later[number - self.own] if number < len(self) else ""

    def later_numbers(self) -> Iterator[int]:
        """Also of those that are fetched meanwhile."""
        return (self.own + k for k, _ in enumerate(self.later))


class Delimited(LineReader):
    def __init__(
        self, text: TextFile, wanted: Wanted, start: str, separators: Sequence[str] = dialect.SEPARATORS
    ) -> None:
        super().__init__(text, wanted)
        self.dialect = dialect.settle(start, wanted, self.file.name, separators)
        self.layout = layout_of(head := self.dialect.head(start, self.file.name), wanted)
        if "tag" in wanted.roles and wanted.null is None and len(self.dialect.grammar.nulls) == 1:
            _ask_about_nulls(head, self.layout.columns["tag"])
        self.first_line, self.repeats_header = self.dialect.skip + 1, self.dialect.has_header

    def head(self) -> Head:
        return self.dialect.head(self.text.start(), self.file.name)

    def manner(self) -> str | None:
        return {
            "backslash": "quotes escaped by a backslash",
            "r": "quotes escaped by a backslash",
            "dump": "a database's escapes",
            "none": "quotes as plain text" if self.dialect.grammar.separator in "\t|" else None,
        }.get(self.dialect.grammar.quoting)

    def fallback(self, doubts: Doubts) -> "Delimited | None":
        other, grammar, rivals = copy.copy(self), self.dialect.grammar, self.dialect.rivals
        if doubts.overran:
            other.streamed = True
        elif doubts.spoil_rows:
            other.dialect = self.dialect._replace(grammar=grammar._replace(quoting=WITHOUT_ESCAPES[grammar.quoting]))
        elif doubts.quotings:
            untried = [quoting for quoting in rivals if quoting != doubts.quotings[0]]
            other.dialect = self.dialect._replace(grammar=grammar._replace(quoting=doubts.quotings[0]), rivals=untried)
        else:
            return None
        return other

    def parse(self, chunk: bytes, more: Iterator[bytes]) -> Batch:
        batch = self._parse_whole(chunk) or self._parse_by_line(chunk, more)
        if self.dialect.grammar.quoting in WITHOUT_ESCAPES and b"\\" in chunk:
            self._unescape(batch)
        return batch

    def _parse_whole(self, chunk: bytes) -> Batch | None:
        """None unless every line is regular."""
        standard = self.dialect.grammar.standard(chunk)
        if not self.dialect.grammar.are_quotes_regular(standard):
            return None
        try:
            columns = self._columns(standard)
        except pa.ArrowInvalid:
            return None
        if pc.min(pc.binary_length(columns[0])).as_py() == 0 or pc.any(pc.ascii_is_space(columns[0])).as_py():
            return None  # perhaps a blank row
        return Batch(columns, len(columns[0]))

    def _columns(self, standard: bytes) -> list[pa.ChunkedArray]:
        grammar = self.dialect.grammar
        names = [str(k) for k in range(len(self.dialect.names))]
        taken = [names[k] for k in self.layout.taken]
        quote = grammar.has_quotes and b'"' in standard and '"'  # Arrow is quicker if it need not look for these
        nulls = [null for null in grammar.nulls if null[0].encode() in standard]
        table = pyarrow.csv.read_csv(
            pa.py_buffer(standard),
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=BLOCK_BYTES),
            pyarrow.csv.ParseOptions(delimiter=grammar.delimiter, quote_char=quote, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(taken, pa.string()),
                include_columns=taken,
                check_utf8=False,
                null_values=nulls,
                strings_can_be_null=bool(nulls),
                quoted_strings_can_be_null=False,
            ),
        )
        return [column.fill_null(arrow.text("")) if column.null_count else column for column in table.columns]

    def _parse_by_line(self, chunk: bytes, more: Iterator[bytes]) -> Batch:
        if b"\r" in chunk:
            chunk = chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        standard = self.dialect.grammar.standard(chunk)
        regular = self.dialect.grammar.regular(standard, len(self.dialect.names))
        lines = _Lines(chunk, more)
        batch = self._odd_rows(lines, regular)
        if regular.any():
            kept = as_lines(standard).filter(arrow.from_numbers(regular.view(np.int8)).cast(pa.bool_()))
            _, bounds, content = kept.buffers()
            columns = self._columns(content[: np.frombuffer(bounds, np.int32)[len(kept)]].to_pybytes())
            batch = Batch.joined([Batch(columns, lines.own, np.flatnonzero(regular)), batch], [0, 0], len(lines))
        batch.doubts = Doubts(overran=bool(lines.later), quotings=self._better_quotings(chunk, batch.problems))
        return batch

    def _odd_rows(self, lines: _Lines, regular: np.ndarray) -> Batch:
        """Those that start on a line that is not `regular`. The lines that they go on to cease to be."""
        rows, row_lines, problems = [], [], []
        grammars, taken, stop = self.dialect.grammar.in_turn(), self.layout.taken, 0
        for start in chain(np.flatnonzero(~regular).tolist(), lines.later_numbers()):
            if start < stop:
                continue
            for grammar in grammars:
                cells, used, cause = self._row(grammar, lines, regular, start)
                if not cause:
                    break
            if cause:
                problems.append(Problem(start, cause, used[0].rstrip("\n")))
                continue
            stop = start + len(used)
            regular[start:stop] = False
            if any(map(str.strip, cells)):
                rows.append([cells[k] for k in taken])
                row_lines.append(start)
        return self.batch(rows, row_lines, problems, len(lines))

    def _row(
        self, grammar: Grammar, lines: _Lines, regular: np.ndarray, start: int
    ) -> tuple[list[str], list[str], str | None]:
        """The fields of the row at `start`, the lines that it takes, and any cause for which it is bad."""
        used: list[str] = []
        try:
            cells = grammar.record(_feed(lines, regular, start, used))
        except csv.Error as error:
            return [], used, _cause_of(error) if len(used) == 1 else _OPEN_QUOTE
        return cells, used, self._fault(cells, used)

    def _fault(self, cells: list[str], lines: list[str]) -> str | None:
        """Why a parsed row cannot be trusted."""
        names, width = self.dialect.names, len(self.dialect.names)
        if len(lines) > 1:
            # Two stray quotes make one row of several, each of which has all its separators.
            whole = [line.count(self.dialect.grammar.separator) >= width - 1 for line in lines if line.strip()]
            is_used = any("\n" in cells[k] for k in self.layout.taken if k < len(cells))
            if all(whole) or (is_used and sum(whole) > 1):
                return _OPEN_QUOTE
        if len(cells) != width and any(map(str.strip, cells)):
            named = [k for k, name in enumerate(names) if name] if self.dialect.has_header else [width - 1]
            if len(cells) <= max(self.layout.taken + named) or any(map(str.strip, cells[width:])):
                return f"expected {width} fields and found {len(cells)}"
        return None

    def _better_quotings(self, chunk: bytes, problems: Sequence[Problem]) -> list[str]:
        """The rivals under which one of these bad rows may be sound."""
        rows = [problem.text for problem in problems if '"' in problem.text]
        separators = len(self.dialect.names) - 1
        may_help = {
            "double": any('""' in row for row in rows),
            "backslash": bool(rows) and b'\\"' in chunk,
            "none": any(row.count(self.dialect.grammar.separator) == separators for row in rows),
        }
        return [quoting for quoting in self.dialect.rivals if may_help[quoting]]

    def _unescape(self, batch: Batch) -> None:
        for place in range(len(self.layout.columns)):
            plain, has_stray = self.dialect.grammar.unescaped(pa.chunked_array(batch.columns[place]))
            if plain is not None:
                batch.columns[place] = plain
            batch.doubts = batch.doubts.beside(Doubts(escaping_backslash=plain is not None, plain_backslash=has_stray))


def _ask_about_nulls(head: Head, k: int) -> None:
    """Of a column of tags that is never blank."""
    values = head.column(k)
    for word, least in _NULL_WORDS.items():
        if "" not in values and values.count(word) >= max(least, _SHARE_OF_NULLS * len(values)):
            doubt = f"{head.file}: {word} may be a tag, or may stand for none."
            meanings = {word: "a post without a tag", NO_COLUMN: f"the tag {word!r}"}
            raise Question(doubt, head.shown(), [Reading({"null": value}, own) for value, own in meanings.items()])


def _feed(lines: _Lines, regular: np.ndarray, start: int, used: list[str]) -> Iterator[str]:
    """The lines from `start` on, each of which is added to `used`."""
    swallowed = 0
    for number in count(start):
        swallowed = swallowed + 1 if number < lines.own and regular[number] else 0
        if swallowed > _MOST_SWALLOWED or not (line := lines.get(number)):
            return
        used.append(line)
        yield line


def _cause_of(error: csv.Error) -> str:
    """Why the parser gave up within one line."""
    if "field limit" in str(error):
        return TOO_LONG
    return "text follows a closing quote" if "expected after" in str(error) else _OPEN_QUOTE
