"""The results of a step's tasks, end to end."""

from collections.abc import Iterable, Sequence

import numpy as np

from folkrec.core.digests import digest
from folkrec.core.indexing import offsets
from folkrec.store.chunked import Chunked, Matrix
from folkrec.store.objects import each_at_once


class Joined(Chunked):
    def __init__(self, parts: Iterable[Chunked]) -> None:
        self.parts = list(parts)
        first = self.parts[0]
        self.cache, self.dtype, self.is_remote = first.cache, first.dtype, first.is_remote
        self.key = f"{type(self).__name__} {digest(' '.join(part.key for part in self.parts).encode())}"
        self.borders = offsets([self._length(number) for number in range(len(self.parts))])
        self.shape = (int(self.borders[-1]), *first.shape[1:])

    def _length(self, number: int) -> int:
        return len(self.parts[number])

    def _part(self, number: int, start: int, stop: int) -> np.ndarray:
        return self.parts[number].read(start, stop)

    def _read(self, start: int, stop: int) -> np.ndarray:
        numbers = np.flatnonzero((self.borders[:-1] < stop) & (self.borders[1:] > start)).tolist()
        if len(numbers) == 1:
            first = self.borders[numbers[0]]
            return self._part(numbers[0], start - first, stop - first)
        result = np.empty((stop - start, *self.shape[1:]), self.dtype)

        def fill(number: int) -> None:
            first = self.borders[number]
            low, high = max(start, first), min(stop, self.borders[number + 1])
            result[low - start : high - start] = self._part(number, low - first, high - first)

        each_at_once(fill, numbers, remote=self.is_remote)
        return result


class _JoinedIndptr(Joined):
    """Each matrix's `indptr` starts at zero, and continues where the one before it ends."""

    def __init__(self, matrices: Sequence[Matrix]) -> None:
        super().__init__(matrix.indptr for matrix in matrices)
        self.shifts = offsets([len(matrix.indices) for matrix in matrices])

    def _length(self, number: int) -> int:
        return super()._length(number) - (number < len(self.parts) - 1)

    def _part(self, number: int, start: int, stop: int) -> np.ndarray:
        return super()._part(number, start, stop) + self.shifts[number]


def joined_matrix(matrices: Sequence[Matrix]) -> Matrix:
    """The matrix whose rows are those of each of these in turn."""
    indices, values = Joined(part.indices for part in matrices), Joined(part.values for part in matrices)
    return Matrix(_JoinedIndptr(matrices), indices, values)
