"""Pieces: the result of one task, as one checksummed file. A piece is its task's checkpoint.

A result is a small record, usually a named tuple. Its `Bulk` arrays stay in the piece, where later tasks read them
by range, and only the rest travels to the client. Pieces live until their stage is complete.

The file holds the bulk arrays, then the record, then the record's length and checksum. The record has a digest
for each block of each array.
"""

import math
import struct
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, TypeVar

import msgpack
import numpy as np
import xxhash

from folkrec.core.csr import Csr
from folkrec.core.digests import digest
from folkrec.core.errors import DamagedStoreError
from folkrec.store.cache import Cache
from folkrec.store.chunked import Chunked, Matrix
from folkrec.store.fence import Content, Fence
from folkrec.store.objects import Objects, is_remote, stamp_of

R = TypeVar("R")
SCRATCH = "_scratch"
_BLOCK_BYTES = 32 << 10  # a read is widened to whole blocks, and a record grows with their number
_DIGEST_BYTES = 8
_TRAILER = struct.Struct("<Q16s")
_WORTH_FREEING_BYTES = 1 << 20
_ARRAY, _BULK, _RECORD = range(3)  # what msgpack has no type for


class LostPieceError(DamagedStoreError):
    """A piece that a task needs is gone or damaged."""


class Bulk(Chunked):
    """An array in a task's result that is too large to travel. Whoever receives the result reads it from the piece."""

    def __init__(self, array: np.ndarray) -> None:
        self._array = np.ascontiguousarray(array)
        self.shape, self.dtype = self._array.shape, self._array.dtype

    def _read(self, start: int, stop: int) -> np.ndarray:
        return self._array[start:stop]


def bulk_matrix(rows: Csr) -> Matrix:
    return Matrix(Bulk(rows.indptr), Bulk(rows.indices), Bulk(rows.values))


class _Place(NamedTuple):
    """Where a bulk array was saved, and as what."""

    piece: str
    first_byte: int
    dtype: str
    shape: Sequence[int]
    digests: bytes


class _Saved(Bulk):
    def __init__(self, objects: Objects, cache: Cache, place: _Place) -> None:
        self.objects, self.cache, self.place = objects, cache, place
        self.shape, self.dtype = tuple(place.shape), np.dtype(place.dtype)
        self.key, self.is_remote = f"{place.dtype} {self.shape} {digest(place.digests)}", is_remote(objects.location)

    @property
    def borders(self) -> np.ndarray:  # type: ignore[override]
        return np.array([0, len(self)])

    def _read(self, start: int, stop: int) -> np.ndarray:
        row_bytes = self.dtype.itemsize * math.prod(self.shape[1:])
        content = self.verified(start * row_bytes, stop * row_bytes) if stop > start else bytearray()
        return np.frombuffer(content, self.dtype).reshape(stop - start, *self.shape[1:])

    def verified(self, start: int, stop: int) -> memoryview:
        """These bytes of the array."""
        first, last = start // _BLOCK_BYTES, -(-stop // _BLOCK_BYTES)
        low, high = first * _BLOCK_BYTES, min(last * _BLOCK_BYTES, self.nbytes)
        content = _bytes_of(self.objects, self.place.piece, self.place.first_byte + low, self.place.first_byte + high)
        if _block_digests(content) != self.place.digests[first * _DIGEST_BYTES : last * _DIGEST_BYTES]:
            raise LostPieceError(
                f"The checkpoint {self.objects.location}/{self.place.piece} is missing or damaged. "
                "Run the same command again."
            )
        return content[start - low : stop - low]

    def __reduce__(self) -> tuple[Any, ...]:
        return _Saved, (self.objects, self.cache, self.place)


@dataclass(frozen=True)
class Slot:
    """Where one task's piece goes."""

    fence: Fence
    cache: Cache
    key: str
    inputs: str  # a digest of everything that shapes the result. A piece made from anything else fails its checksum.

    def save(self, result: R) -> R:
        """Write the piece, and return the result as `load` will."""
        arrays: list[Content] = []
        record = msgpack.packb(result, default=partial(self._packed, arrays), strict_types=True)
        self.fence.put(self.key, *arrays, record, _TRAILER.pack(len(record), self._checksum(record)))
        return self._unpacked(record)

    def load(self) -> Any:
        """The saved result. Raises `LostPieceError` unless all of it is sound, or was freed on purpose."""
        objects = self.fence.objects
        record, checksum, _ = _tail(objects, self.key)
        if checksum != self._checksum(record):
            raise LostPieceError(self.key)
        result = self._unpacked(record)
        for piece, arrays in _by_piece(result).items():
            if not _tail(objects, piece).is_all:
                for array in arrays:
                    array.verified(0, array.nbytes)
        return result

    def beside(self, name: object) -> "Slot":
        """Another, for one task of a step, or for one part of a result that is too large to hold."""
        return replace(self, key=f"{self.key}.{name}")

    def _checksum(self, record: Content) -> bytes:
        return digest(f"{self.key} {self.inputs} {digest(record)}".encode()).encode()

    def _packed(self, arrays: list[Content], value: Any) -> Any:
        if isinstance(value, _Saved):
            return msgpack.ExtType(_BULK, msgpack.packb(value.place))
        if isinstance(value, Bulk):
            content = value.read().reshape(-1).view(np.uint8).data
            place = _Place(self.key, sum(map(len, arrays)), value.dtype.str, value.shape, _block_digests(content))
            arrays.append(content)
            return msgpack.ExtType(_BULK, msgpack.packb(place))
        if isinstance(value, np.ndarray):
            return msgpack.ExtType(_ARRAY, msgpack.packb([value.dtype.str, value.shape, value.tobytes()]))
        if hasattr(value, "_fields"):
            parts = [type(value).__module__, type(value).__name__, *value]
            return msgpack.ExtType(
                _RECORD, msgpack.packb(parts, default=partial(self._packed, arrays), strict_types=True)
            )
        return list(value) if isinstance(value, tuple) else value.item()

    def _unpacked(self, packed: Content) -> Any:
        return msgpack.unpackb(packed, ext_hook=self._rebuilt)

    def _rebuilt(self, kind: int, packed: bytes) -> Any:
        parts = self._unpacked(packed)
        if kind == _BULK:
            return _Saved(self.fence.objects, self.cache, _Place(*parts))
        if kind == _ARRAY:
            dtype, shape, content = parts
            return np.frombuffer(content, dtype).reshape(shape).copy()
        module, name, *values = parts
        return getattr(sys.modules[module], name)._make(values)  # unlike a pickle, this can build only named tuples


def worth_freeing(results: Any) -> list[str]:
    """The pieces in which these results have much bulk."""
    sizes = {piece: sum(array.nbytes for array in arrays) for piece, arrays in _by_piece(results).items()}
    return [piece for piece, size in sizes.items() if size > _WORTH_FREEING_BYTES]


def free(fence: Fence, piece: str) -> None:
    """Drop a piece's bulk. Its record stays, from which a resumed run replays its way."""
    record, checksum, is_all = _tail(fence.objects, piece)
    if not is_all:
        fence.put(piece, record, _TRAILER.pack(len(record), checksum))


def are_remote(results: Any) -> bool:
    return any(arrays[0].is_remote for arrays in _by_piece(results).values())


class _Tail(NamedTuple):
    record: Content
    checksum: bytes
    is_all: bool  # no bulk comes before it


def _tail(objects: Objects, piece: str) -> _Tail:
    """The end of a piece, unverified, and empty if it makes no sense."""
    stamp = stamp_of(f"{objects.location}/{piece}")
    end = (stamp.size if stamp else 0) - _TRAILER.size
    if end >= 0 and len(trailer := _bytes_of(objects, piece, end, end + _TRAILER.size)) == _TRAILER.size:
        length, checksum = _TRAILER.unpack(trailer)
        if length <= end:
            return _Tail(_bytes_of(objects, piece, end - length, end), checksum, length == end)
    return _Tail(b"", b"", False)


def _bytes_of(objects: Objects, piece: str, start: int, stop: int) -> memoryview:
    with suppress(FileNotFoundError):
        return objects.get(piece, start, stop)
    return memoryview(b"")


def _block_digests(content: memoryview) -> bytes:
    starts = range(0, len(content), _BLOCK_BYTES)
    return b"".join([xxhash.xxh3_64_digest(content[start : start + _BLOCK_BYTES]) for start in starts])


def _by_piece(result: Any) -> dict[str, list[_Saved]]:
    """The saved arrays anywhere in a result."""
    found: dict[str, list[_Saved]] = {}
    waiting = [result]
    while waiting:
        value = waiting.pop()
        if isinstance(value, _Saved):
            found.setdefault(value.place.piece, []).append(value)
        elif isinstance(value, list | tuple | dict):
            waiting += value.values() if isinstance(value, dict) else value
    return found
