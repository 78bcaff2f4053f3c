"""Rows as a reader gives them, whatever the format."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from folkrec.core import arrow


class Problem(NamedTuple):
    """A row that cannot be used."""

    line: int
    cause: str
    text: str
    fatal: bool = False  # it concerns the whole file, so the row cannot just be set aside


class Doubts(NamedTuple):
    """Signs that a file should be read in another way."""

    overran: bool = False  # a row went on past the end of its part
    quotings: Sequence[str] = ()  # under which a bad row would be sound, the likeliest first
    escaping_backslash: bool = False  # one was taken for an escape
    plain_backslash: bool = False  # one escapes nothing

    def beside(self, other: "Doubts") -> "Doubts":
        return Doubts(
            overran=self.overran or other.overran,
            quotings=list(dict.fromkeys([*self.quotings, *other.quotings])),
            escaping_backslash=self.escaping_backslash or other.escaping_backslash,
            plain_backslash=self.plain_backslash or other.plain_backslash,
        )

    @property
    def spoil_rows(self) -> bool:
        """Whether rows may be wrong that raised no problem."""
        return self.overran or (self.escaping_backslash and self.plain_backslash)


def all_doubts(doubts: Sequence[Doubts]) -> Doubts:
    return reduce(Doubts.beside, doubts, Doubts())


@dataclass
class Batch:
    """The rows of consecutive lines, which count from 0."""

    columns: list[pa.Array | pa.ChunkedArray]  # one for each role and then for each extra; tags may come as lists
    line_count: int
    lines: np.ndarray | None = None  # each row's line, unless every line is a row and they are in order
    problems: list[Problem] = field(default_factory=list)
    doubts: Doubts = field(default_factory=Doubts)

    @classmethod
    def of_rows(
        cls, width: int, rows: Sequence[Sequence[Any]], lines: Sequence[int], problems: list[Problem], line_count: int
    ) -> "Batch":
        """From rows that were parsed one by one, into text or lists of it."""
        columns = [_column([row[k] for row in rows]) for k in range(width)]
        return cls(columns, line_count, np.array(lines, np.int64), problems)

    @classmethod
    def joined(cls, parts: "Sequence[Batch]", first_lines: Sequence[int], line_count: int) -> "Batch":
        placed = list(zip(parts, first_lines, strict=True))
        return cls(
            columns=[_stacked(columns) for columns in zip(*(part.columns for part in parts), strict=True)],
            line_count=line_count,
            lines=np.concatenate([part.row_lines() + first for part, first in placed]),
            problems=[own._replace(line=first + own.line) for part, first in placed for own in part.problems],
        )

    def row_lines(self) -> np.ndarray:
        return np.arange(len(self.columns[0])) if self.lines is None else self.lines


def _column(values: Sequence[Any]) -> pa.Array:
    if any(isinstance(value, list) for value in values):
        return arrow.from_lists([value if isinstance(value, list) else [value] for value in values])
    return arrow.from_texts(values)


def _stacked(columns: Sequence[pa.Array | pa.ChunkedArray]) -> pa.ChunkedArray:
    """As text or, if one holds lists, as lists of text."""
    chunks = [chunk for column in columns for chunk in getattr(column, "chunks", [column])]
    if not any(pa.types.is_list(chunk.type) for chunk in chunks):
        return pa.chunked_array([chunk.cast(pa.string()) for chunk in chunks], pa.string())
    return pa.chunked_array([_as_lists(chunk).cast(pa.list_(pa.string())) for chunk in chunks])


def _as_lists(values: pa.Array) -> pa.Array:
    if pa.types.is_list(values.type):
        return values
    return pa.ListArray.from_arrays(arrow.from_numbers(np.arange(len(values) + 1, dtype=np.int32)), values)
