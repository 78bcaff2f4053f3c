"""Finds a delimited file's separator, header and columns from its first lines."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from folkrec.core.errors import InputError
from folkrec.files.columns import Wanted, is_usual_name

SEPARATORS = ("\t", "::", ",", ";", "|")
UNIT_SEPARATOR = "\x1f"  # stands in for "::", since parsers take a single character
_TITLE_LINES = 50
_NUMBER = re.compile(r"-?\d+([.,]\d+)?")


class Dialect(NamedTuple):
    separator: str
    skip: int  # lines before the data
    width: int  # fields in a row
    columns: list[int]
    header: list[str] | None
    quotings: tuple[str, ...]  # the ways that its quotes may be meant, the likeliest first


def rows(lines: Iterable[str], separator: str, quoting: str, *, strict: bool = True) -> Iterator[list[str]]:
    style: dict[str, Any] = {"quoting": csv.QUOTE_NONE} if quoting == "none" else {}
    if quoting == "backslash":
        style = {"escapechar": "\\", "doublequote": False}
    if separator == "::":
        lines, separator = (line.replace("::", UNIT_SEPARATOR) for line in lines), UNIT_SEPARATOR
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict, **style)


def cells(line: str, separator: str) -> list[str]:
    """One line's trimmed fields, read leniently."""
    with suppress(csv.Error):
        found = next(rows([line], separator, "none" if separator == "::" else "double", strict=False), [])
        return [cell.strip() for cell in found]
    return []


def settle(lines: Sequence[str], wanted: Wanted, file: str) -> Dialect:
    """The dialect of a file that starts with these lines."""
    declared = re.fullmatch(r'"?sep=(.)"?.?\s*', lines[0], re.IGNORECASE)
    separators = (declared[1],) if declared else SEPARATORS
    numbered = [(k, line) for k, line in enumerate(lines) if line.strip(' \t\n,;|"') and not (declared and k == 0)]
    if not numbered:
        raise InputError(f"{file} holds no rows.")
    separator = max(separators, key=lambda candidate: _regularity(numbered, candidate))
    if wanted.header is not False and (found := _find_header(numbered, separators, wanted)):
        number, separator, header = found
        if _has_row_names([cells(line, separator) for k, line in numbered[:_TITLE_LINES] if k > number], header):
            header = ["", *header]
        return _dialect(separator, number + 1, header, wanted.find(header, file), wanted, named=True)
    table = [(k, cells(line, separator)) for k, line in numbered]
    number, first = next((k, row) for k, row in table if len(row) > 1 or k == table[-1][0])
    if len(first) < 2:
        raise InputError(f"{file} has a single column. Separate the fields by comma, tab, semicolon, pipe or ::.")
    body = [row for k, row in table if k > number and len(row) >= len(first)]
    columns = wanted.positions or list(range(len(wanted.roles)))
    if wanted.positions and max(columns) < len(first):
        named = wanted.header if wanted.header is not None else _is_header(first, body, columns, separator, file)
    else:
        named = bool(wanted.header or wanted.given) or not _is_plainly_data(first, separator, wanted)
        if not named:
            _refuse_pairs([first, *body], wanted, file)
    if named:
        return _dialect(separator, number + 1, first, wanted.find(first, file), wanted, named=True)
    return _dialect(separator, table[0][0], first, columns, wanted, named=False)


def _dialect(separator: str, skip: int, first: list[str], columns: list[int], wanted: Wanted, named: bool) -> Dialect:
    quotings = {"::": ("none",), "\t": ("double", "backslash", "none"), "|": ("double", "backslash", "none")}
    chosen = (wanted.quotes,) if wanted.quotes else quotings.get(separator, ("double", "backslash"))
    return Dialect(separator, skip, len(first), columns, first if named else None, chosen)


def is_quoted_throughout(lines: Sequence[str], dialect: Dialect) -> bool:
    """Whether most lines have a quoted field, so that the quotes cannot be plain text."""
    separator = re.escape(dialect.separator)
    field = re.compile(f'(^|{separator})"[^"]*"({separator}|$)')
    return 2 * sum(bool(field.search(line)) for line in lines) > len(lines)


def _regularity(numbered: list[tuple[int, str]], separator: str) -> int:
    """On how many of the first lines this separator gives the commonest number of fields, if that is several."""
    widths = [width for _, line in numbered[:_TITLE_LINES] if (width := len(cells(line, separator))) > 1]
    return max(map(widths.count, set(widths)), default=0)


def _find_header(
    numbered: list[tuple[int, str]], separators: Sequence[str], wanted: Wanted
) -> tuple[int, str, list[str]] | None:
    """The line that names most of the columns. What stands above it must not look like data."""
    by_name = Wanted(wanted.roles) if wanted.positions else wanted
    best, most = None, 1
    for place, (number, line) in enumerate(numbered[:_TITLE_LINES]):
        for separator in separators:
            header = cells(line, separator)
            named = len({columns[0] for columns in by_name.candidates(header) if columns})
            above = (cells(title, separator) for _, title in numbered[:place])
            if named > most and not any(len(c) == len(header) > 2 and all(c) for c in above):
                best, most = (number, separator, header), named
        if most == len(wanted.roles):
            break
    return best


def _has_row_names(body: list[list[str]], header: list[str]) -> bool:
    """R's `write.table` numbers the rows, and gives that column no place in the header."""
    numbered = all(len(row) == len(header) + 1 and row[0] == str(k) for k, row in enumerate(body, 1))
    return numbered and len(body) > 1 and any(row[-1] for row in body)


def _is_plainly_data(first: list[str], separator: str, wanted: Wanted) -> bool:
    ids = first[:1] if wanted.roles[0] == "id" else first[:2]
    return wanted.header is False or separator == "::" or all(cell.isdecimal() for cell in ids)


def _is_header(first: list[str], body: list[list[str]], columns: list[int], separator: str, file: str) -> bool:
    """Whether the first row holds names, when the columns were given by position."""
    if separator == "::" or any(_NUMBER.fullmatch(cell) or "://" in cell for cell in first):
        return False
    if any(first[k] == row[k] for row in body for k in columns):
        return False
    numeric = body and any(all(_NUMBER.fullmatch(row[k]) for row in body) for k in range(len(first)))
    if numeric or any(is_usual_name(first[k]) for k in columns):
        return True
    raise InputError(
        f"{file}: the first row, {', '.join(map(repr, first[:6]))}, could be column names or data. "
        "Say which with --header or --no-header."
    )


def _refuse_pairs(table: list[list[str]], wanted: Wanted, file: str) -> None:
    """Without a header, a third column of ratings or times must not pass for tags."""
    if "tag" not in wanted.roles:
        return
    if len(table[0]) < 3:
        raise InputError(f"{file} has no tag column. If it lists posts without tags, give it with --posts.")
    values = {row[2] for row in table}
    if all(map(_NUMBER.fullmatch, values)):
        numbers = [float(value.replace(",", ".")) for value in values]
        ratings = max(numbers) <= 10 or not all(number.is_integer() for number in numbers)
        if ratings or min(numbers) > 5e8:
            raise InputError(
                f"{file} has no header, and its third column looks like {'ratings' if ratings else 'times'}. "
                "Give it with --posts or, if these are tags, with --columns 1,2,3."
            )
