"""The seam between file formats and the rest of ingest."""

import copy
import io
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import IO, Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from folkrec.core.errors import InputError
from folkrec.files.columns import Wanted
from folkrec.files.inputs import InputFile

PART_BYTES = 24 << 20
_USUAL_COMPRESSION = 4
MAX_LINE_BYTES = 16 << 20
TOO_LONG = f"the line is longer than the limit, {MAX_LINE_BYTES >> 20} MiB"
Part = tuple[int, int]  # a range of a file, in the reader's own unit


class Problem(NamedTuple):
    """A row that cannot be used."""

    line: int
    cause: str
    text: str
    quoting: bool = False  # another reading of the quotes might resolve it
    fatal: bool = False  # it concerns the whole file, so the row cannot just be set aside


@dataclass
class Batch:
    """Consecutive rows. Lines count from 0 at the batch's start."""

    columns: list[pa.Array | pa.ChunkedArray]  # one for each role and then for each extra; tags may come as lists
    line_count: int
    lines: np.ndarray | None = None  # each row's line, unless every line is a row
    problems: list[Problem] = field(default_factory=list)
    overran: bool = False  # its last row went on past the end of the part


class Reader(ABC):
    """Settles a file's dialect once, and then yields batches for any part of it."""

    file: InputFile
    wanted: Wanted
    names: Sequence[str] | None  # what the file calls the wanted columns
    extras: Mapping[str, str]  # and what it calls each of the further ones that it has
    unit = "line"
    first_line = 1
    quoting = "none"
    repeats_header = False  # whether a row that equals the header is one

    @abstractmethod
    def parts(self) -> list[Part]:
        """Ranges that can be read independently."""

    @abstractmethod
    def read(self, part: Part) -> Generator[Batch, None, None]: ...

    def plain_bytes(self) -> int:
        """About what the file would take as uncompressed text."""
        is_plain = self.unit == "line" and self.file.compression() is None
        return self.file.size * (1 if is_plain else _USUAL_COMPRESSION)

    def fallback(self, *, overran: bool) -> "Reader | None":
        """Another way to read the file, after a part overran or its quotes caused a problem."""
        return None

    def wanting(self, **changes: Any) -> Self:
        other = copy.copy(self)
        other.wanted = replace(self.wanted, **changes)
        return other

    def error(self, problem: Problem, remedy: str = "") -> InputError:
        text = f": {problem.text[:120]!r}" if problem.text else ""
        return InputError(f"{self.file.name}, {self.unit} {problem.line}: {problem.cause}{text}. {remedy}".strip())


@contextmanager
def decoded(file: InputFile, wanted: Wanted, errors: str = "strict") -> Iterator[IO[str]]:
    """The file as text with plain line ends."""
    with file.unpacked() as stream:
        encoding = "utf-8-sig" if wanted.encoding == "utf-8" else wanted.encoding
        try:
            yield io.TextIOWrapper(stream, encoding, errors)
        except UnicodeError as error:
            raise InputError(f"{file.name} is {wrong_encoding(wanted)} ({error}).") from None


def wrong_encoding(wanted: Wanted) -> str:
    return f"not {wanted.encoding} text. Name its encoding with {wanted.encoding_option}, such as cp1252 or utf-16"


class LineReader(Reader):
    """A text format. A plain UTF-8 file is cut at line ends and read in parallel; any other as one stream."""

    def __init__(self, file: InputFile, wanted: Wanted) -> None:
        self.file, self.wanted = file, wanted
        self.streamed = wanted.encoding != "utf-8" or file.compression() is not None
        if not self.streamed:
            with file.raw() as raw:
                start = raw.read(1 << 16)
            self.streamed = b"\r" in start.replace(b"\r\n", b"")[:-1]

    @abstractmethod
    def parse(self, chunk: bytes, more: Iterator[bytes]) -> Batch:
        """Parse whole lines of valid UTF-8. A row that is still open at the end continues in `more`."""

    def parts(self) -> list[Part]:
        size = self.file.size
        count = 1 if self.streamed else max(-(-size // PART_BYTES), min(size >> 20, 2), 1)
        return list(pairwise(size * k // count for k in range(count + 1)))

    def read(self, part: Part) -> Generator[Batch, None, None]:
        if self.streamed:
            with decoded(self.file, self.wanted, "surrogateescape") as text:
                lines = map(str.encode, iter(lambda: text.readline(MAX_LINE_BYTES), ""))
                for _ in range(self.first_line - 1):
                    text.readline()
                while chunk := text.read(PART_BYTES // 2).encode(errors="surrogatepass"):
                    batch = self._checked(chunk, lines)
                    batch.overran = False
                    yield batch
            return
        start, stop = part
        with self.file.raw() as raw:
            raw.seek(max(start - 1, 0))
            for _ in range(1 if start else self.first_line - 1):  # a line belongs to the part in which it starts
                raw.readline(MAX_LINE_BYTES)
            if chunk := raw.read(max(stop - raw.tell(), 0)).removeprefix(b"\xef\xbb\xbf"):
                yield self._checked(chunk, iter(lambda: raw.readline(MAX_LINE_BYTES), b""))

    def _checked(self, chunk: bytes, more: Iterator[bytes]) -> Batch:
        rest = b"" if chunk.endswith(b"\n") else next(more, b"")
        chunk += rest
        if len(rest) >= MAX_LINE_BYTES:
            return self._refusal(chunk, len(chunk) - 1, TOO_LONG)
        try:
            as_text(chunk).validate(full=True)
        except pa.ArrowInvalid:
            try:
                chunk.decode()
            except UnicodeDecodeError as error:
                return self._refusal(chunk, error.start, f"this is {wrong_encoding(self.wanted)}")
        return self.parse(chunk, more)

    def _refusal(self, chunk: bytes, position: int, cause: str) -> Batch:
        batch = self.batch([], [], [Problem(chunk.count(b"\n", 0, position), cause, "", fatal=True)], 0)
        batch.line_count = chunk.count(b"\n")
        return batch

    def batch(self, rows: list[Any], lines: list[int], problems: list[Problem], line_count: int) -> Batch:
        """From rows that were parsed one by one."""
        columns = zip(*rows, strict=True) if rows else [()] * (len(self.wanted.roles) + len(self.extras))
        arrays = [pa.array(column, None if rows else pa.string()) for column in columns]
        return Batch(arrays, line_count, np.array(lines, np.int64), problems)


def as_text(chunk: bytes) -> pa.Array:
    """An array whose one string is these bytes, uncopied."""
    bounds = pa.py_buffer(np.array([0, len(chunk)], np.int32))
    return pa.Array.from_buffers(pa.string(), 1, [None, bounds, pa.py_buffer(chunk)])


@contextmanager
def readable(reader: Reader, role: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        raise InputError(f"{reader.file.name}: the {role} column must hold text or integers ({error}).") from None
