"""Text files, and what the readers of their lines share."""

import io
from abc import abstractmethod
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise
from typing import IO, Any

import numpy as np
import pyarrow as pa

from folkrec.core.errors import InputError
from folkrec.files import reader
from folkrec.files.batch import Batch, Problem
from folkrec.files.inputs import InputFile
from folkrec.files.packing import unpacked
from folkrec.files.reader import Part, Reader
from folkrec.files.wanted import Wanted

MAX_LINE_BYTES = 16 << 20
TOO_LONG = f"the line is longer than the limit, {MAX_LINE_BYTES >> 20} MiB"
_HEAD_CHARACTERS = 1 << 18


@dataclass(frozen=True)
class TextFile:
    file: InputFile
    packing: str | None
    encoding: str
    encoding_option: str | None

    @contextmanager
    def opened(self, errors: str = "strict") -> Iterator[IO[str]]:
        """With plain line ends."""
        with unpacked(self.file, self.packing) as stream:
            try:
                yield io.TextIOWrapper(stream, "utf-8-sig" if self.encoding == "utf-8" else self.encoding, errors)
            except UnicodeError as error:
                raise InputError(f"{self.file.name} is {self.wrong_encoding()} ({error}).") from None

    def start(self) -> str:
        """Some whole lines."""
        with self.opened("replace") as text:
            return text.read(_HEAD_CHARACTERS) + text.readline(MAX_LINE_BYTES)

    def wrong_encoding(self) -> str:
        if not self.encoding_option:
            return f"not {self.encoding} text. Save it as UTF-8"
        return f"not {self.encoding} text. Name its encoding with `{self.encoding_option}`, such as cp1252 or utf-16"


class LineReader(Reader):
    """A plain UTF-8 file is cut at line ends and read in parallel; any other as one stream."""

    def __init__(self, text: TextFile, wanted: Wanted) -> None:
        self.text, self.file, self.wanted = text, text.file, wanted
        self.streamed = text.encoding != "utf-8" or text.packing is not None
        if not self.streamed:
            with self.file.raw() as raw:
                start = raw.read(1 << 16)
            self.streamed = b"\r" in start.replace(b"\r\n", b"")[:-1]

    @abstractmethod
    def parse(self, chunk: bytes, more: Iterator[bytes]) -> Batch:
        """Parse whole lines of valid UTF-8. A row that is still open at the end continues in `more`."""

    def plain_bytes(self) -> int:
        return super().plain_bytes() if self.text.packing else self.file.size

    def parts(self) -> list[Part]:
        size = self.file.size
        count = 1 if self.streamed else max(-(-size // reader.PART_BYTES), min(size >> 20, 2), 1)
        return list(pairwise(size * k // count for k in range(count + 1)))

    def read(self, part: Part) -> Generator[Batch, None, None]:
        if self.streamed:
            with self.text.opened("surrogateescape") as text:
                lines = (_encoded(line) for line in iter(lambda: text.readline(MAX_LINE_BYTES), ""))
                for _ in range(self.first_line - 1):
                    text.readline()
                while chunk := _encoded(text.read(reader.PART_BYTES // 2)):
                    batch = self._checked(chunk, lines)
                    batch.doubts = batch.doubts._replace(overran=False)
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
            as_one(chunk).view(pa.string()).validate(full=True)
        except pa.ArrowInvalid:
            try:
                chunk.decode()
            except UnicodeDecodeError as error:
                return self._refusal(chunk, error.start, f"this is {self.text.wrong_encoding()}")
        return self.parse(chunk, more)

    def _refusal(self, chunk: bytes, position: int, cause: str) -> Batch:
        problem = Problem(chunk.count(b"\n", 0, position), cause, "", fatal=True)
        return self.batch([], [], [problem], chunk.count(b"\n"))

    def batch(self, rows: list[Any], lines: list[int], problems: list[Problem], line_count: int) -> Batch:
        return Batch.of_rows(len(self.layout.taken), rows, lines, problems, line_count)


def _encoded(text: str) -> bytes:
    """What could not be decoded stays invalid, so that its line can be named."""
    return text.encode(errors="surrogatepass")


def line_bounds(chunk: bytes) -> np.ndarray:
    ends = np.flatnonzero(np.frombuffer(chunk, np.uint8)[:-1] == ord("\n")) + 1
    return np.concatenate([[0], ends, [len(chunk)]]).astype(np.int32)


def as_one(chunk: bytes) -> pa.Array:
    """An array whose one value is these bytes, uncopied."""
    return _cut(chunk, np.array([0, len(chunk)], np.int32))


def as_lines(chunk: bytes) -> pa.Array:
    """An array of the lines with their ends, uncopied."""
    return _cut(chunk, line_bounds(chunk))


def _cut(chunk: bytes, bounds: np.ndarray) -> pa.Array:
    return pa.Array.from_buffers(pa.binary(), len(bounds) - 1, [None, pa.py_buffer(bounds), pa.py_buffer(chunk)])
