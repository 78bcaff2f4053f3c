"""Arrays and sparse matrices that stay on disk and are read a few rows at a time."""

from abc import ABC, abstractmethod
from collections.abc import Hashable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from folkrec.core.csr import Csr
from folkrec.core.indexing import balanced, expand, offsets, run_starts
from folkrec.store.cache import CACHE

TILE_ENTRIES = 1 << 20


class Chunked(ABC):
    """An array cut along its first axis: a Zarr array, or the outputs of a step's tasks end to end."""

    key: Hashable  # names the content, for the cache
    borders: np.ndarray
    shape: tuple[int, ...]
    dtype: np.dtype

    @abstractmethod
    def read(self, start: int, stop: int) -> np.ndarray:
        """These rows, past the cache."""

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def nbytes(self) -> int:
        return int(np.prod(self.shape)) * self.dtype.itemsize

    def whole(self) -> np.ndarray:
        return CACHE.get(self.key, lambda: self.read(0, len(self)))

    def chunk(self, number: int) -> np.ndarray:
        if len(self.borders) == 2:
            return self.whole()
        return CACHE.get((self.key, number), lambda: self.read(*self.borders[number : number + 2]))

    def slice(self, start: int, stop: int) -> np.ndarray:
        """These rows, through the cache."""
        first, last = np.searchsorted(self.borders, [start, stop - 1], "right") - 1
        parts = [
            self.chunk(k)[max(start - self.borders[k], 0) : stop - self.borders[k]] for k in range(first, last + 1)
        ]
        return np.concatenate(parts) if stop > start else np.empty((0, *self.shape[1:]), self.dtype)

    def gather(self, rows: np.ndarray) -> np.ndarray:
        """These rows, reading only the chunks that hold them."""
        if np.any(rows[1:] < rows[:-1]):
            distinct, inverse = np.unique(rows, return_inverse=True)
            return self.gather(distinct)[inverse]
        result = np.empty((len(rows), *self.shape[1:]), self.dtype)
        for number, (start, stop) in enumerate(pairwise(np.searchsorted(rows, self.borders))):
            if stop > start:
                self.chunk(number).take(rows[start:stop] - self.borders[number], 0, result[start:stop], "clip")
        return result


@dataclass(frozen=True)
class Matrix:
    """A sparse matrix in compressed rows."""

    indptr: Chunked
    indices: Chunked
    values: Chunked

    @property
    def n_rows(self) -> int:
        return len(self.indptr) - 1

    def lengths(self) -> np.ndarray:
        return CACHE.get((self.indptr.key, "lengths"), lambda: np.diff(self.indptr.whole()).astype(np.int32))

    def tiles(self) -> list[tuple[int, int]]:
        """Row ranges of about `TILE_ENTRIES` entries each."""
        count = max(-(-len(self.indices) // TILE_ENTRIES), min(len(self.indices) >> 16, 2), 1)
        return list(pairwise(balanced(self.indptr.whole(), count).tolist()))

    def tile(self, start: int, stop: int) -> Csr:
        """`slice`, for a range that is read again and again."""
        indptr = self.indptr.whole()
        first, last = int(indptr[start]), int(indptr[stop])
        return Csr(
            CACHE.get((self.indptr.key, start, stop), lambda: indptr[start : stop + 1] - first),
            CACHE.get((self.indices.key, first, last), lambda: self.indices.read(first, last)),
            CACHE.get((self.values.key, first, last), lambda: self.values.read(first, last)),
        )

    def slice(self, start: int, stop: int) -> Csr:
        """Rows `start` to `stop`, numbered from zero."""
        indptr = self.indptr.slice(start, stop + 1)
        span = indptr[0], indptr[-1]
        return Csr(indptr - indptr[0], self.indices.slice(*span), self.values.slice(*span))

    def select(self, rows: np.ndarray) -> Csr:
        """These rows, numbered from zero."""
        starts = self.indptr.gather(rows)
        lengths = self.indptr.gather(rows + 1) - starts
        entries = expand(starts, lengths)
        return Csr(offsets(lengths), self.indices.gather(entries), self.values.gather(entries))

    def covering(self, rows: np.ndarray) -> Csr:
        """The matrix under its own row numbers, with at least `rows` filled. Negative rows are ignored.

        It is the whole matrix when that takes a small share of the cache and most chunks are wanted anyway.
        """
        size = self.indptr.nbytes + self.indices.nbytes + self.values.nbytes
        if size <= CACHE.capacity_bytes // 3 and len(rows) >= 64 * (len(self.indices.borders) - 2):
            return Csr(self.indptr.whole(), self.indices.whole(), self.values.whole())
        rows = np.sort(rows[rows >= 0])
        rows = rows[run_starts(rows)]
        part = self.select(rows)
        lengths = np.zeros(self.n_rows, np.int64)
        lengths[rows] = part.lengths()
        return Csr(offsets(lengths), part.indices, part.values)
