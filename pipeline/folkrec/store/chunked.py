"""Arrays and sparse matrices that stay on disk and are read a few rows at a time."""

import math
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Callable, Hashable
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from folkrec.core.csr import Csr
from folkrec.core.indexing import balanced, expand, offsets, run_starts, spans
from folkrec.core.lazy import lazy
from folkrec.store.cache import Cache
from folkrec.store.objects import each_at_once

TILE_ENTRIES = 1 << 20
CHUNK_BYTES = 1 << 20
TEXT_CHUNK_ROWS = 4096  # at most; fewer where they would pass `CHUNK_BYTES`
CHUNKS_AT_ONCE = 16  # for whoever passes over a whole array
_FEW_ROWS = 24  # that are quicker gathered one by one
_ROWS_FOR_A_CHUNK = 64  # with this many rows wanted for each chunk, nearly all chunks are


class Chunked(ABC):
    """An array cut along its first axis: a Zarr array, or the outputs of a step's tasks end to end."""

    cache: Cache
    key: str  # names the content
    borders: np.ndarray
    shape: tuple[int, ...]
    dtype: np.dtype
    columns: tuple[str, ...] = ()
    is_remote = False

    @abstractmethod
    def _read(self, start: int, stop: int) -> np.ndarray: ...

    def read(self, start: int = 0, stop: int | None = None) -> np.ndarray:
        """These rows, past the cache. They end where the array does."""
        stop = len(self) if stop is None else min(int(stop), len(self))
        if not 0 <= start <= stop:
            raise IndexError(f"rows {start} to {stop} of {len(self)}")
        return self._read(int(start), stop)

    @property
    def identity(self) -> str:
        """See `runtime.identity`."""
        return self.key

    def chunk_rows(self, chunk_bytes: int) -> int:
        """How many rows go into so many bytes."""
        return max(chunk_bytes // (self.dtype.itemsize * max(math.prod(self.shape[1:]), 1)), 1)

    def spans(self) -> list[tuple[int, int]]:
        """All rows, in ranges that are small enough to hold at once."""
        return spans(len(self), CHUNKS_AT_ONCE * self.chunk_rows(CHUNK_BYTES))

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def derived(self, name: Hashable, compute: Callable[[], np.ndarray]) -> np.ndarray:
        """An array that follows from this one alone, through the cache."""
        return self.cache.get((self.key, name), compute)

    def whole(self) -> np.ndarray:
        return self.derived("whole", self.read)

    def kept(self) -> np.ndarray | None:
        """The `whole` array, if it is in the cache."""
        return self.cache.peek((self.key, "whole"))

    def chunk(self, number: int) -> np.ndarray:
        if (kept := self.cache.peek((self.key, number))) is not None:
            return kept
        if len(self.borders) == 2:
            return self.whole()
        return self.derived(number, lambda: self.read(*self.borders[number : number + 2]))

    def slice(self, start: int, stop: int) -> np.ndarray:
        """These rows, through the cache."""
        if not 0 <= start <= stop <= len(self):
            raise IndexError(f"rows {start} to {stop} of {len(self)}")
        borders = self._border_list
        first, last = bisect_right(borders, start) - 1, bisect_right(borders, stop - 1) - 1
        parts = [self.chunk(k)[max(start - borders[k], 0) : stop - borders[k]] for k in range(first, last + 1)]
        return np.concatenate(parts) if stop > start else np.empty((0, *self.shape[1:]), self.dtype)

    def gather(self, rows: np.ndarray) -> np.ndarray:
        """These rows, reading only the chunks that hold them."""
        if 0 < len(rows) <= _FEW_ROWS:
            return self._gather_few(rows.tolist())
        if (whole := self.kept()) is not None and rows.min(initial=0) >= 0:
            return whole[rows]
        if np.any(rows[1:] < rows[:-1]):
            distinct, inverse = np.unique(rows, return_inverse=True)
            return self.gather(distinct)[inverse]
        if len(rows) and not (rows[0] >= 0 and rows[-1] < len(self)):
            raise IndexError(f"rows {rows[0]} to {rows[-1]} of {len(self)}")
        result = np.empty((len(rows), *self.shape[1:]), self.dtype)
        bounds = np.searchsorted(rows, self.borders)

        def fill(number: int) -> None:
            start, stop = bounds[number : number + 2]
            self.chunk(number).take(rows[start:stop] - self.borders[number], 0, result[start:stop], "clip")

        each_at_once(fill, np.flatnonzero(np.diff(bounds)).tolist(), remote=self.is_remote)
        return result

    def _gather_few(self, rows: list[int]) -> np.ndarray:
        if min(rows) < 0 or max(rows) >= len(self):
            raise IndexError(f"rows {min(rows)} to {max(rows)} of {len(self)}")
        if (whole := self.kept()) is not None:
            return whole[rows]
        result, borders = np.empty((len(rows), *self.shape[1:]), self.dtype), self._border_list
        for place, row in enumerate(rows):
            number = bisect_right(borders, row) - 1
            result[place] = self.chunk(number)[row - borders[number]]
        return result

    @lazy
    def _border_list(self) -> list[int]:
        return self.borders.tolist()


class Ones(Chunked):
    """The values of a 0/1 matrix, which take no storage."""

    def __init__(self, indices: Chunked) -> None:
        self.cache, self.key, self.borders = indices.cache, f"ones of {indices.key}", indices.borders
        self.shape, self.dtype = indices.shape, np.dtype(np.float32)

    def _read(self, start: int, stop: int) -> np.ndarray:
        return np.ones(stop - start, self.dtype)

    def slice(self, start: int, stop: int) -> np.ndarray:
        return self.read(start, stop)

    def gather(self, rows: np.ndarray) -> np.ndarray:
        return np.ones(len(rows), self.dtype)


class TextMap(Chunked):
    """A number for each string of a text array, which is cheaper to cache and to gather than the strings are."""

    def __init__(self, text: Chunked, numbers_of: Callable[[np.ndarray], np.ndarray], *, caches_text: bool) -> None:
        self.caches_text, self.is_remote = caches_text, text.is_remote
        self.text, self.numbers_of, self.cache, self.borders = text, numbers_of, text.cache, text.borders
        self.key = f"{numbers_of.__name__} {text.key}"
        self.shape, self.dtype = text.shape, numbers_of(np.empty(0, object)).dtype

    def _read(self, start: int, stop: int) -> np.ndarray:
        return self.numbers_of(self.text.slice(start, stop) if self.caches_text else self.text.read(start, stop))


class Matrix(NamedTuple):
    """A sparse matrix in compressed rows."""

    indptr: Chunked
    indices: Chunked
    values: Chunked

    @property
    def n_rows(self) -> int:
        return len(self.indptr) - 1

    def lengths(self) -> np.ndarray:
        return self.indptr.derived("lengths", lambda: np.diff(self.indptr.whole()).astype(np.int32))

    def ones(self) -> "Matrix":
        """With every entry at one."""
        return self._replace(values=Ones(self.indices))

    def read(self) -> Csr:
        """All of it, past the cache."""
        return Csr(self.indptr.read(), self.indices.read(), self.values.read())

    @property
    def most_tiles(self) -> int:
        return max(-(-len(self.indices) // TILE_ENTRIES), min(len(self.indices) >> 16, 2), 1)

    def tiles(self) -> list[tuple[int, int]]:
        """Row ranges of about `TILE_ENTRIES` entries each."""
        return list(pairwise(balanced(self.indptr.whole(), self.most_tiles).tolist()))

    def tile(self, start: int, stop: int) -> Csr:
        """`slice`, for a range that is read again and again."""
        indptr = self.indptr.whole()
        first, last = int(indptr[start]), int(indptr[stop])
        return Csr(
            self.indptr.derived((start, stop), lambda: indptr[start : stop + 1] - first),
            self.indices.derived((first, last), lambda: self.indices.read(first, last)),
            self.values.derived((first, last), lambda: self.values.read(first, last)),
        )

    def slice(self, start: int, stop: int) -> Csr:
        """Rows `start` to `stop`, numbered from zero."""
        indptr = self.indptr.slice(start, stop + 1)
        span = indptr[0], indptr[-1]
        return Csr(indptr - indptr[0], self.indices.slice(*span), self.values.slice(*span))

    def select(self, rows: np.ndarray) -> Csr:
        """These rows, numbered from zero."""
        if whole := self._in_memory():
            return whole.select(rows)
        lengths, entries = entries_of(self.indptr, rows)
        return Csr(offsets(lengths), self.indices.gather(entries), self.values.gather(entries))

    def _in_memory(self) -> Csr | None:
        """All of it, if it is in the cache or has now earned its place there."""
        indptr, indices, values = (part.kept() for part in self)
        if indptr is not None and indices is not None and values is not None:
            return Csr(indptr, indices, values)
        if self.indices.cache.is_worth_keeping(self.values.key, sum(part.nbytes for part in self)):
            return Csr(*(part.whole() for part in self))
        return None

    def covering(self, rows: np.ndarray) -> Csr:
        """The matrix under its own row numbers, with at least `rows` filled. Negative rows are ignored.

        It is the whole matrix when that takes a small share of the cache and most chunks are wanted anyway.
        """
        if whole := self._in_memory():
            return whole
        size = self.indptr.nbytes + self.indices.nbytes + self.values.nbytes
        fits = size <= self.indices.cache.capacity_bytes // 3
        if fits and len(rows) >= _ROWS_FOR_A_CHUNK * (len(self.indices.borders) - 2):
            return Csr(self.indptr.whole(), self.indices.whole(), self.values.whole())
        rows = np.sort(rows[rows >= 0])
        rows = rows[run_starts(rows)]
        part = self.select(rows)
        lengths = np.zeros(self.n_rows, np.int64)
        lengths[rows] = part.lengths()
        return Csr(offsets(lengths), part.indices, part.values)


def entries_of(indptr: Chunked, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The length of each of these rows, and the places of their entries."""
    starts = indptr.gather(rows)
    lengths = indptr.gather(rows + 1) - starts
    return lengths, expand(starts, lengths)
