"""A file's first rows, of whatever format, and what their values look like."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import pairwise
from typing import Any

from folkrec.core.errors import Question, Reading

SAMPLE_ROWS = 500
SHOWN_ROWS = 3
NUMBER = re.compile(r"-?\d+([.,]\d+)?(e-?\d+)?")
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAYS = (
    r"\d{4}[-/.]\d\d?[-/.]\d\d?",
    r"\d\d?[-/.]\d\d?[-/.](\d\d){1,2}",
    r"(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d",
    rf"(\w+, )?(\d\d?[- ]{_MONTH}[- ]|{_MONTH} \d\d?,? )(\d\d){{1,2}}",
)
DATE = re.compile(rf"(?i)({'|'.join(_DAYS)})(,?[ T]\d\d?:\d\d.*)?")
_UNIX_SECONDS = (5e8, 4.1e9)  # from 1985 to 2099
_SPREADSHEET_DAYS = (31_048, 73_051)  # the same years
_UNITS_IN_A_SECOND = (1, 1e3, 1e6, 1e9)
_MOST_STARS = 10
SHARE_OF_BAD_ROWS = 0.05
_TRUTHS = {"true", "false", "yes", "no"}


class Look(Enum):
    BLANK = auto()
    TIMES = auto()
    RATINGS = auto()  # small numbers, or fractions
    TRUTHS = auto()
    NUMBERS = auto()
    TEXT = auto()


@dataclass
class Head:
    file: str
    names: Sequence[str]  # blank where there is no header
    has_header: bool
    read_column: Callable[[int], Sequence[str]]
    shown: Callable[[], Sequence[str]]  # the first rows, for a message
    lists: Collection[int] = ()  # the columns whose type is a list. Each list's first element stands for it.
    from_table: bool = False
    _columns: dict[int, Sequence[str]] = field(default_factory=dict)
    _looks: dict[int, Look] = field(default_factory=dict)

    @classmethod
    def of_rows(cls, file: str, names: Sequence[str], rows: Sequence[Sequence[str]], **more: Any) -> "Head":
        return cls(file, names, read_column=lambda k: [row[k].strip() for row in rows], **more)

    @property
    def width(self) -> int:
        return len(self.names)

    def column(self, k: int) -> Sequence[str]:
        if k not in self._columns:
            self._columns[k] = self.read_column(k)
        return self._columns[k]

    def label(self, k: int) -> str:
        return self.names[k] or f"column {k + 1}"

    def has_gaps(self, k: int) -> bool:
        """More blanks than a few bad rows would explain."""
        return self.column(k).count("") > SHARE_OF_BAD_ROWS * len(self.column(k))

    def look(self, k: int) -> Look:
        if k not in self._looks:
            self._looks[k] = self._look(k)
        return self._looks[k]

    def _look(self, k: int) -> Look:
        values = set(self.column(k)) - {""}
        if not values:
            return Look.BLANK
        if all(map(DATE.fullmatch, values)):
            return Look.TIMES
        if not all(map(NUMBER.fullmatch, values)):
            return Look.TRUTHS if {value.lower() for value in values} <= _TRUTHS else Look.TEXT
        numbers = [float(value.replace(",", ".")) for value in values]
        earliest, latest = _UNIX_SECONDS
        if any(earliest < min(numbers) / unit and max(numbers) / unit < latest for unit in _UNITS_IN_A_SECOND):
            return Look.TIMES
        is_rating = max(numbers) <= _MOST_STARS or not all(number.is_integer() for number in numbers)
        return Look.RATINGS if is_rating else Look.NUMBERS

    def numbers_rows(self, k: int) -> bool:
        """Whether it rises from each row to the next, as a table's own key does."""
        values = self.column(k)
        if len(values) < SHOWN_ROWS or not all(value.isdecimal() for value in values):
            return False
        return all(float(earlier) < float(later) for earlier, later in pairwise(values))

    def counts_days(self, k: int) -> bool:
        """Whether it holds times as a spreadsheet counts them, and not just numbers that keep the rows' order."""
        values = set(self.column(k)) - {""}
        if not values or not all(map(NUMBER.fullmatch, values)):
            return False
        numbers = [float(value.replace(",", ".")) for value in values]
        is_date = "date" in self.names[k].lower() or not all(number.is_integer() for number in numbers)
        return is_date and _SPREADSHEET_DAYS[0] <= min(numbers) and max(numbers) < _SPREADSHEET_DAYS[1]

    def determines(self, k: int, other: int) -> bool:
        """Whether rows that agree in column `k` agree in the `other`."""
        pairs = {(value, own) for value, own in zip(self.column(k), self.column(other), strict=True) if value}
        return len(pairs) == len({value for value, _ in pairs})

    def repeats(self, *columns: int) -> bool:
        """More often than a few duplicated rows would explain."""
        rows = list(zip(*map(self.column, columns), strict=True))
        return len(set(rows)) < (1 - SHARE_OF_BAD_ROWS) * len(rows)

    def question(self, doubt: str, answers: Sequence[Mapping[str, Any]]) -> Question:
        return Question(doubt, self.shown(), [Reading(dict(options)) for options in answers])
