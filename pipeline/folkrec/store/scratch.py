"""Pieces: the output of one task, as one file that appears whole or not at all.

A piece is its task's checkpoint. It holds bulk arrays, which other tasks read by range, and a small
summary, which is all that travels to the client. Pieces live only until their stage is complete.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import msgpack
import numpy as np

from folkrec.core.csr import Csr
from folkrec.core.errors import DamagedStoreError
from folkrec.core.indexing import offsets
from folkrec.store.chunked import Chunked, Matrix
from folkrec.store.objects import Objects

SCRATCH = "_scratch"


@dataclass(frozen=True)
class Output:
    """What a task returns."""

    arrays: Mapping[str, np.ndarray] = field(default_factory=dict)
    summary: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Piece:
    objects: Objects
    key: str
    layout: Mapping[str, tuple[str, tuple[int, ...], int]]  # each array's dtype, shape and first byte
    summary: Mapping[str, Any]

    @classmethod
    def save(cls, objects: Objects, key: str, output: Output, layout: Mapping[str, Any] | None = None) -> "Piece":
        """Write the arrays, then their layout and the summary, then the length of those two."""
        arrays = [np.ascontiguousarray(array) for array in output.arrays.values()]
        starts = offsets([array.nbytes for array in arrays]).tolist()
        layout = layout or {
            name: (array.dtype.str, array.shape, start)
            for name, array, start in zip(output.arrays, arrays, starts, strict=False)
        }
        footer = msgpack.packb([layout, output.summary], default=_pack)
        arrays.append(np.frombuffer(footer + len(footer).to_bytes(8, "little"), np.uint8))
        objects.put(key, np.concatenate([array.reshape(-1).view(np.uint8) for array in arrays]).data)
        return cls._from_footer(objects, key, footer)  # so that a fresh piece equals one that is resumed

    @classmethod
    def open(cls, objects: Objects, key: str, size: int) -> "Piece":
        length = int.from_bytes(objects.get(key, size - 8, size), "little")
        return cls._from_footer(objects, key, objects.get(key, size - 8 - length, size - 8))

    @classmethod
    def _from_footer(cls, objects: Objects, key: str, footer: bytes | memoryview) -> "Piece":
        def unpack(kind: int, data: bytes) -> Any:
            fields = msgpack.unpackb(data, ext_hook=unpack, use_list=False)
            if kind == _PIECE:
                return cls(objects, *fields)
            return np.frombuffer(fields[2], fields[0]).reshape(fields[1]).copy()

        return cls(objects, key, *msgpack.unpackb(footer, ext_hook=unpack, use_list=False))

    def __getitem__(self, name: str) -> Any:
        return self.summary[name]

    def length(self, name: str) -> int:
        return self.layout[name][1][0]

    def bare(self) -> "Piece":
        """The piece without its summary, to hand to many tasks."""
        return Piece(self.objects, self.key, self.layout, {})

    def read(self, name: str, start: int = 0, stop: int | None = None) -> np.ndarray:
        """Rows of one array."""
        dtype, (length, *row), first_byte = self.layout[name]
        stop = length if stop is None else min(stop, length)
        row_bytes = np.dtype(dtype).itemsize * int(np.prod(row))
        try:
            data = self.objects.get(self.key, *(first_byte + int(end) * row_bytes for end in (start, stop)))
        except FileNotFoundError:
            raise DamagedStoreError(
                f"{self.objects.location}/{self.key} vanished during the run. Run the same command again."
            ) from None
        return np.frombuffer(data, dtype).reshape(stop - start, *row)

    def csr(self) -> Csr:
        return Csr(*(self.read(name) for name in Csr._fields))

    def discard_arrays(self) -> None:
        """Free the disk, and keep the summary, from which a resumed run replays its way to where it stopped."""
        if max((start + 4 * np.prod(shape) for _, shape, start in self.layout.values()), default=0) > 1 << 20:
            Piece.save(self.objects, self.key, Output(summary=self.summary), self.layout)


_ARRAY, _PIECE = 0, 1


def _pack(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return msgpack.ExtType(_ARRAY, msgpack.packb([value.dtype.str, value.shape, value.tobytes()]))
    if isinstance(value, Piece):
        return msgpack.ExtType(_PIECE, msgpack.packb([value.key, value.layout, value.summary], default=_pack))
    return value.item()


class Joined(Chunked):
    """One array of each of these pieces, end to end."""

    def __init__(self, pieces: Sequence[Piece], name: str) -> None:
        self.pieces, self.name = [piece.bare() for piece in pieces], name
        self.key = (pieces[0].objects.location, pieces[0].key, name)
        self.borders = offsets([self._length(number) for number in range(len(pieces))])
        dtype, shape, _ = pieces[0].layout[name]
        self.shape, self.dtype = (int(self.borders[-1]), *shape[1:]), np.dtype(dtype)

    def _length(self, number: int) -> int:
        return self.pieces[number].length(self.name)

    def _part(self, number: int, start: int, stop: int) -> np.ndarray:
        return self.pieces[number].read(self.name, start, stop)

    def read(self, start: int, stop: int) -> np.ndarray:
        result = np.empty((stop - start, *self.shape[1:]), self.dtype)
        for number in np.flatnonzero((self.borders[:-1] < stop) & (self.borders[1:] > start)).tolist():
            first = self.borders[number]
            low, high = max(start, first), min(stop, self.borders[number + 1])
            result[low - start : high - start] = self._part(number, low - first, high - first)
        return result


class _JoinedIndptr(Joined):
    """Each piece's `indptr` starts at zero, and continues where the one before it ends."""

    def __init__(self, pieces: Sequence[Piece]) -> None:
        super().__init__(pieces, "indptr")
        self.shifts = offsets([piece.length("indices") for piece in pieces])

    def _length(self, number: int) -> int:
        return super()._length(number) - (number < len(self.pieces) - 1)

    def _part(self, number: int, start: int, stop: int) -> np.ndarray:
        return super()._part(number, start, stop) + self.shifts[number]


def joined_matrix(pieces: Sequence[Piece]) -> Matrix:
    """The matrix whose rows are those of the `Csr` in each piece."""
    return Matrix(_JoinedIndptr(pieces), Joined(pieces, "indices"), Joined(pieces, "values"))
