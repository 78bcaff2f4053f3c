"""Sparse rows, in the form that kernels take."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from folkrec.core.indexing import expand, major_of, minor_of, offsets, pair_keys

if TYPE_CHECKING:
    import scipy.sparse


class Csr(NamedTuple):
    """Sparse rows: int64 `indptr`, int32 `indices` and float32 `values`."""

    indptr: np.ndarray
    indices: np.ndarray
    values: np.ndarray

    @classmethod
    def empty(cls, n_rows: int) -> Self:
        return cls.with_room(n_rows, 0)

    @classmethod
    def with_room(cls, n_rows: int, entries: int) -> Self:
        """For a kernel to fill. `trimmed` then drops the room that it left."""
        return cls(np.zeros(n_rows + 1, np.int64), np.empty(entries, np.int32), np.empty(entries, np.float32))

    def trimmed(self) -> "Csr":
        return Csr(self.indptr, self.indices[: self.indptr[-1]], self.values[: self.indptr[-1]])

    @classmethod
    def from_keys(cls, keys: np.ndarray, values: np.ndarray, n_rows: int, first_row: int = 0) -> Self:
        """From sorted, distinct `pair_keys` of (row, column)."""
        lengths = np.bincount(major_of(keys) - first_row, minlength=n_rows)
        return cls(offsets(lengths), minor_of(keys), values.astype(np.float32))

    @classmethod
    def tally(cls, rows: np.ndarray, columns: np.ndarray, n_rows: int) -> Self:
        """How often each (row, column) pair occurs."""
        return cls.from_keys(*np.unique(pair_keys(rows, columns), return_counts=True), n_rows)

    @classmethod
    def stacked(cls, parts: "Sequence[Csr]") -> Self:
        """The rows of each in turn."""
        indptr = offsets(np.concatenate([part.lengths() for part in parts]))
        return cls(
            indptr, np.concatenate([own.indices for own in parts]), np.concatenate([own.values for own in parts])
        )

    @classmethod
    def identity(cls, size: int) -> Self:
        return cls(np.arange(size + 1), np.arange(size, dtype=np.int32), np.ones(size, np.float32))

    @classmethod
    def from_scipy(cls, matrix: "scipy.sparse.csr_array") -> Self:
        return cls(matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32), matrix.data.astype(np.float32))

    @property
    def n_rows(self) -> int:
        return len(self.indptr) - 1

    def to_scipy(self, n_columns: int) -> "scipy.sparse.csr_array":
        from scipy.sparse import csr_array

        return csr_array((self.values, self.indices, self.indptr), (self.n_rows, n_columns))

    def to_dense(self, n_columns: int) -> np.ndarray:
        dense = np.zeros((self.n_rows, n_columns), np.float32)
        dense[self.rows(), self.indices] = self.values
        return dense

    def lengths(self) -> np.ndarray:
        return self.indptr[1:] - self.indptr[:-1]

    def rows(self) -> np.ndarray:
        """The row of each entry."""
        return np.arange(self.n_rows, dtype=np.int32).repeat(self.lengths())

    def keys(self) -> np.ndarray:
        return pair_keys(self.rows(), self.indices)

    def sums(self) -> np.ndarray:
        found, filled = np.zeros(self.n_rows), self.lengths() > 0
        found[filled] = np.add.reduceat(self.values, self.indptr[:-1][filled], dtype=float)
        return found

    def maxima(self) -> np.ndarray:
        """Zero for an empty row."""
        found, filled = np.zeros(self.n_rows, self.values.dtype), self.lengths() > 0
        found[filled] = np.maximum.reduceat(self.values, self.indptr[:-1][filled])
        return found

    def norms(self) -> np.ndarray:
        return np.sqrt(self.with_values(self.values**2).sums()).astype(np.float32)

    def row(self, row: int) -> tuple[np.ndarray, np.ndarray]:
        span = slice(self.indptr[row], self.indptr[row + 1])
        return self.indices[span], self.values[span]

    def with_values(self, values: np.ndarray) -> "Csr":
        return Csr(self.indptr, self.indices, values.astype(np.float32, copy=False))

    def ones(self) -> "Csr":
        """With every entry at one."""
        return self.with_values(np.ones_like(self.values))

    def scaled(self, by_row: np.ndarray) -> "Csr":
        return self.with_values(self.values * by_row.astype(np.float32).repeat(self.lengths()))

    def unit(self) -> "Csr":
        """With every row at length one."""
        return self.scaled(power(self.norms(), -1))

    def slice(self, start: int, stop: int) -> "Csr":
        """These rows, numbered from zero and uncopied."""
        first, last = self.indptr[start], self.indptr[stop]
        return Csr(self.indptr[start : stop + 1] - first, self.indices[first:last], self.values[first:last])

    def select(self, rows: np.ndarray) -> "Csr":
        entries = self.entries_of(rows)
        return Csr(offsets(self.lengths_of(rows)), self.indices[entries], self.values[entries])

    def lengths_of(self, rows: np.ndarray) -> np.ndarray:
        return self.indptr[rows + 1] - self.indptr[rows]

    def entries_of(self, rows: np.ndarray) -> np.ndarray:
        """The places of these rows' entries, row after row."""
        return expand(self.indptr[rows], self.lengths_of(rows))

    def where(self, keep: np.ndarray) -> "Csr":
        """With only the entries marked in `keep`."""
        (kept,) = keep.nonzero()
        return Csr(kept.searchsorted(self.indptr), self.indices[kept], self.values[kept])


def power(base: np.ndarray, exponent: float) -> np.ndarray:
    """``base ** exponent`` as float32, and zero where `base` is zero."""
    return np.power(base, exponent, out=np.zeros(base.shape), where=base > 0, dtype=float).astype(np.float32)
