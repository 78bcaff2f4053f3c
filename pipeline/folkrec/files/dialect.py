"""Finds a delimited file's separator, header and quoting from its first lines."""

import io
import re
from collections.abc import Sequence
from typing import NamedTuple

from folkrec.core.errors import InputError
from folkrec.files import vocabulary
from folkrec.files.answers import Answer, column_answers
from folkrec.files.grammar import DUMP_NULL, Grammar
from folkrec.files.head import DATE, NUMBER, SAMPLE_ROWS, SHOWN_ROWS, Head
from folkrec.files.wanted import NO_COLUMN, Wanted

SEPARATORS = ("\t", "::", ",", ";", "|", "\x01")  # the last is Hive's
_TITLE_LINES = 50
_FIRST_LINES = 150  # from which the dialect is found
_NULL_WORDS = ("NA", "NULL")  # as R and databases write no value, where they quote all text
_MOVIELENS_COLUMNS = ("", "", "rating", "timestamp")  # its :: files have no header
_LESS_LIKELY_ANSWERS = 2


class _Line(NamedTuple):
    number: int
    text: str


class Dialect(NamedTuple):
    grammar: Grammar
    rivals: Sequence[str]  # other ways that its quotes may be meant
    skip: int  # lines before the data
    names: Sequence[str]  # blank where there is no header
    has_header: bool

    def head(self, start: str, file: str) -> Head:
        """Of a file that starts with this text."""
        lines = start.split("\n", self.skip + SAMPLE_ROWS)[: self.skip + SAMPLE_ROWS]
        rows, width = self.grammar.sample("\n".join(lines[self.skip :])), len(self.names)
        rows = [row for row in rows if len(row) == width or (len(row) > width and not "".join(row[width:]).strip())]
        rows = [row for row in rows if any(row) and row != self.names]
        if "\\" in start:
            rows = [list(map(self.grammar.unescaped_cell, row)) for row in rows]
        shown = [line for line in lines[self.skip - self.has_header :] if line.strip()][: SHOWN_ROWS + self.has_header]
        return Head.of_rows(file, self.names, rows, has_header=self.has_header, shown=lambda: shown)


def settle(start: str, wanted: Wanted, file: str, separators: Sequence[str] = SEPARATORS) -> Dialect:
    """The dialect of a file that starts with this text."""
    lines = [_Line(*pair) for pair in zip(range(_FIRST_LINES), io.StringIO(start), strict=False)]
    if declared := re.fullmatch(r'"?sep=(.)"?.?\s*', lines[0].text, re.IGNORECASE):
        separators, lines = (declared[1],), lines[1:]
    lines = [line for line in lines if line.text.strip(' \t\n,;|"')]
    if not lines:
        raise InputError(f"{file} holds no rows.")
    if found := _find_header(lines[:_TITLE_LINES], separators, wanted):
        return _with_header(*found, lines, start, wanted)
    separator = max(separators, key=lambda candidate: _regularity(lines[:_TITLE_LINES], candidate))
    first = next((line for line in lines if len(_cells(line, separator)) > 1), lines[0])
    if len(_cells(first, separator)) < min(len(wanted.roles), 2):
        raise InputError(f"{file} has a single column. Separate the fields by comma, tab, semicolon, pipe or ::.")
    named = _with_header(first, separator, lines, start, wanted)
    unnamed = _without_header(first, separator, lines, start, wanted)
    if wanted.header is not None or (wanted.given and not wanted.positions):
        return unnamed if wanted.header is False else named
    return _named_or_not(named, unnamed, start, wanted, file)


def _cells(line: _Line, separator: str) -> list[str]:
    rows = Grammar(separator, "none" if separator == "::" else "double").sample(line.text)
    return [cell.strip() for cell in rows[0]] if rows else []


def _has_fields(line: _Line) -> bool:
    return any(separator in line.text for separator in SEPARATORS)


def _regularity(lines: Sequence[_Line], separator: str) -> int:
    """On how many lines this separator gives the commonest number of fields, if that is several."""
    widths = [width for line in lines if separator in line.text and (width := len(_cells(line, separator))) > 1]
    return max(map(widths.count, set(widths)), default=0)


def _find_header(lines: Sequence[_Line], separators: Sequence[str], wanted: Wanted) -> tuple[_Line, str] | None:
    """The line that names most of the columns, and its separator. What stands above it must not look like data."""
    by_name, best = wanted.without_positions(), None
    # Once the user has said that there is no header, it takes every role's name to show that this file has one.
    most = len(wanted.roles) - 1 if wanted.header is False else min(len(wanted.roles) - 1, 1)
    for place, line in enumerate(lines):
        for separator in (own for own in separators if own in line.text):
            header = _cells(line, separator)
            named = len({found[0] for found in by_name.candidates(header) if found})
            above = (_cells(title, separator) for title in lines[:place])
            if len(wanted.roles) == 1 and (any(map(_is_value, header)) or any(map(_has_fields, lines[:place]))):
                continue  # a single name is too weak a sign to overrule these
            wide = [cells for cells in above if len(cells) == len(header) > 2 and all(cells)]
            is_titled = (
                named == len(wanted.roles) and len(wide) == 1 and not _recur(wide[0], lines[place + 1 :], separator)
            )
            if named > most and (not wide or is_titled):
                best, most = (line, separator), named
        if most == len(wanted.roles):
            break
    return best


def _recur(cells: Sequence[str], body: Sequence[_Line], separator: str) -> bool:
    """Whether these are like the rows of the body, and no title."""
    below = (pair for line in body for pair in zip(cells, _cells(line, separator), strict=False))
    return bool(NUMBER.fullmatch(cells[0])) or any(cell == own for cell, own in below)


def _with_header(header: _Line, separator: str, lines: Sequence[_Line], start: str, wanted: Wanted) -> Dialect:
    names, body = _cells(header, separator), [line for line in lines if line.number > header.number]
    if _has_row_names(body[:_TITLE_LINES], separator, len(names)):
        names = ["", *names]
    grammar, *rivals = _grammars(separator, len(names), body, start, wanted)
    grammar = _with_nulls(grammar, body, wanted, may_quote_all=header.text.startswith('"'))
    return Dialect(grammar, [rival.quoting for rival in rivals], header.number + 1, names, has_header=True)


def _without_header(first: _Line, separator: str, lines: Sequence[_Line], start: str, wanted: Wanted) -> Dialect:
    width = len(_cells(first, separator))
    names = _MOVIELENS_COLUMNS if (separator, width) == ("::", len(_MOVIELENS_COLUMNS)) else [""] * width
    grammar, *rivals = _grammars(separator, width, lines, start, wanted)
    grammar = _with_nulls(grammar, lines, wanted, may_quote_all=True)
    return Dialect(grammar, [rival.quoting for rival in rivals], lines[0].number, names, has_header=False)


def _grammars(separator: str, width: int, body: Sequence[_Line], start: str, wanted: Wanted) -> list[Grammar]:
    """The ways that its quotes may be meant, the likeliest first."""
    if wanted.quotes or separator in ("::", "\x01"):
        return [Grammar(separator, wanted.quotes or "none")]
    mark = re.escape(separator)
    quoted = re.compile(f'(^|{mark})"[^"]*"({mark}|$)')
    is_quoted_throughout = 2 * sum('"' in line.text and bool(quoted.search(line.text)) for line in body) > len(body)
    may_be_plain = separator in "\t|" and not is_quoted_throughout
    if may_be_plain and DUMP_NULL in start and re.search(rf"(?m)(^|{mark})\\N({mark}|$)", start):
        return [Grammar(separator, "dump")]
    grammars = [Grammar(separator, "double"), Grammar(separator, "backslash")]
    if "\\" in start and '\\"' in start:
        grammars.sort(key=lambda grammar: -grammar.regular(grammar.standard(start.encode()), width).sum())
    return [*grammars, Grammar(separator, "none")] if may_be_plain else grammars


def _with_nulls(grammar: Grammar, body: Sequence[_Line], wanted: Wanted, *, may_quote_all: bool) -> Grammar:
    if wanted.null is not None:
        return grammar if wanted.null == NO_COLUMN else grammar._replace(nulls=(DUMP_NULL, wanted.null))
    if may_quote_all and grammar.has_quotes and _quotes_all_text(body):
        return grammar._replace(nulls=(DUMP_NULL, *_NULL_WORDS))
    return grammar


def _quotes_all_text(body: Sequence[_Line]) -> bool:
    """Whether all that stands outside quotes is a number, a time, a truth value or a null."""
    if '"' not in (text := "".join(line.text for line in body)):
        return False
    outside = re.sub(r'"(?:\\"(?![,;\t\n])|[^"])*"', "", text)
    return set(re.findall(r"[^\W\d]{2,}", outside)) <= {*_NULL_WORDS, "TRUE", "FALSE"}


def _has_row_names(body: Sequence[_Line], separator: str, width: int) -> bool:
    """R's `write.table` numbers the rows, and gives that column no place in the header."""
    rows = (_cells(line, separator) for line in body)
    numbered = all(
        len(row) == width + 1 and (row[0] == str(k) or (line.text.startswith(f'"{row[0]}"') and row[0].isdecimal()))
        for k, (line, row) in enumerate(zip(body, rows, strict=True), 1)
    )
    return numbered and len(body) > 1 and any(_cells(line, separator)[-1] for line in body)


def _named_or_not(named: Dialect, unnamed: Dialect, start: str, wanted: Wanted, file: str) -> Dialect:
    """Of a file whose first row has no usual names, and of which the user has not said whether it is a header."""
    first, separator = named.names, named.grammar.separator
    with_names = named.head(start, file)
    is_header = _is_header(with_names)
    ids = first[:1] if wanted.roles[0] == "id" else first[:2]
    is_plainly_data = is_header is False and (separator == "::" or all(map(NUMBER.fullmatch, ids)))
    if is_header or (is_header is None and not wanted.option):
        return named
    if is_plainly_data or len(wanted.roles) == 1 or (is_header is False and wanted.positions):
        return unnamed
    if not wanted.option:
        return named  # whose lack of usual names is then the cause to give
    if wanted.positions:
        doubt = f"{file}: the first row could be column names or data."
        raise with_names.question(doubt, [{"header": True}, {"header": False}])
    as_data = [{"header": False, **answer} for answer in column_answers(unnamed.head(start, file), wanted)]
    if is_header is False:
        raise with_names.question(f"{file} has no header to say which column is which.", as_data)
    doubt = f"{file} has no usual column names. Its first row is {', '.join(map(repr, first[:6]))}."
    as_names = [{**answer, **_header_if_needed(answer)} for answer in column_answers(with_names, wanted)]
    raise with_names.question(doubt, [*as_names, *as_data[:_LESS_LIKELY_ANSWERS]])


def _header_if_needed(answer: Answer) -> Answer:
    """Columns that are given by name imply a header."""
    by_name = any(not re.fullmatch(r"[\d,]+", value) for name, value in answer.items() if name != "posts")
    return {} if by_name else {"header": True}


def _is_value(cell: str) -> bool:
    return bool(NUMBER.fullmatch(cell) or DATE.fullmatch(cell)) or "://" in cell


def _is_header(head: Head) -> bool | None:
    """Whether the names are names, by the rows below them. None if those do not show it."""
    first = head.names
    if [name for name in first if name] == [str(k) for k in range(len(first) - (not first[0]))]:
        return None  # pandas numbers the columns that have no names
    if any(map(_is_value, first)):
        return False
    if any(name and name in head.column(k) for k, name in enumerate(first)):
        return False
    over_numbers = any(
        name and head.column(k) and all(map(NUMBER.fullmatch, head.column(k))) for k, name in enumerate(first)
    )
    return True if over_numbers or any(map(vocabulary.is_usual, first)) else None
