"""The seam between file formats and the rest of ingest."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, Self

import pyarrow as pa

from folkrec.core.errors import InputError
from folkrec.files import tag_lists
from folkrec.files.batch import Batch, Doubts, Problem
from folkrec.files.head import Head
from folkrec.files.inputs import InputFile
from folkrec.files.layout import Layout
from folkrec.files.wanted import Wanted

PART_BYTES = 24 << 20
USUAL_COMPRESSION = 4
Part = tuple[int, int]  # a range of a file, in the reader's own unit


class Reader(ABC):
    """Settles a file's layout once, and then yields batches for any part of it."""

    file: InputFile
    wanted: Wanted
    layout: Layout
    unit = "line"
    first_line = 1
    repeats_header = False  # whether a row that equals the header is one
    user = ""  # whose rows they all are, where only the file's name says so

    def parts(self) -> list[Part]:
        """Ranges that can be read independently."""
        return [(0, self.file.size)]

    @abstractmethod
    def read(self, part: Part) -> Generator[Batch, None, None]: ...

    @abstractmethod
    def head(self) -> Head: ...

    def plain_bytes(self) -> int:
        """About what the file would take as uncompressed text."""
        return self.file.size * USUAL_COMPRESSION

    def fallback(self, doubts: Doubts) -> "Reader | None":
        """Another way to read the file, if this one has left doubts and there is one."""
        return None

    def manner(self) -> str | None:
        """What is unusual in how it is read."""
        return None

    def wanting(self, **changes: Any) -> Self:
        other = copy.copy(self)
        other.wanted = replace(self.wanted, **changes)
        return other

    def first_post(self) -> str:
        """In words, and before ids are normalised. It is of the row that shows best how tags are split."""
        head, layout = self.head(), self.layout
        roles = {**layout.columns, **layout.extras}
        rows = [dict(zip(roles, row, strict=True)) for row in zip(*map(head.column, roles.values()), strict=True)]
        tagged = [row for row in rows if row.get("tag")]
        listed = [row for row in tagged if set(row["tag"]) & set(tag_lists.MARKS)]
        row = next(iter(listed or tagged or rows), {})
        words = {role: f"{role} {value[:60]!r}" for role, value in row.items()}
        if "tag" in row:
            words["tag"] = tag_lists.described((layout.tag_lists or tag_lists.WHOLE).elements(row["tag"]) or [])
        elif "user" in row:
            words["tag"] = "no tag"
        return ", ".join(words.values())

    def error(self, problem: Problem, remedy: str = "") -> InputError:
        text = f": {problem.text[:120]}" if problem.text else "."
        place = f"{self.file.name}, {self.unit} {problem.line}"
        return InputError(f"{place}: {problem.cause}{text}{f' ({remedy})' if remedy else ''}")


@contextmanager
def readable(reader: Reader, role: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        raise InputError(f"{reader.file.name}: the {role} column must hold text or integers ({error}).") from None
