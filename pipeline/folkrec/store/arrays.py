"""Zarr arrays with a checksum on every chunk, in which a missing chunk is an error and never zeros."""

import asyncio
import json
import math
from collections.abc import Coroutine, Iterator
from contextlib import closing
from functools import lru_cache
from itertools import product
from typing import Any

import numpy as np
from zarr.core.array import AsyncArray
from zarr.core.metadata import ArrayV3Metadata
from zarr.core.sync import sync
from zarr.storage import ObjectStore, StorePath

from folkrec.core.errors import DamagedStoreError
from folkrec.store.chunked import Chunked
from folkrec.store.objects import Objects
from folkrec.store.schema import spec

CHUNK_BYTES = 1 << 20
TEXT_CHUNK_ROWS = 4096


class _Strict(ObjectStore):
    """Whole chunks through `Objects`, so that a missing one raises. Zarr's own switch is ignored by some versions."""

    def __init__(self, objects: Objects, *, read_only: bool) -> None:
        super().__init__(objects.backend, read_only=read_only)
        self.objects = objects

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        # A writer replaces all that a chunk holds, so nothing old is merged in.
        return prototype.buffer.from_bytes(self.objects.get(key)) if self.read_only else None

    async def set(self, key: str, value: Any) -> None:
        self.objects.put(key, value.as_buffer_like())


def _finished(work: Coroutine[Any, Any, Any]) -> Any:
    """Tasks would queue at the one thread of Zarr's own loop, so it serves only a thread that has a loop already."""
    if asyncio._get_running_loop():
        return sync(work)
    with closing(asyncio.new_event_loop()) as loop:
        return loop.run_until_complete(work)


def default_chunks(path: str, shape: tuple[int, ...]) -> tuple[int, ...]:
    """Whole rows, about a mebibyte of them. Lists come in smaller chunks, so that a look-up reads little."""
    dtype = spec(path).dtype
    if dtype == "string":
        rows = TEXT_CHUNK_ROWS
    else:
        size = CHUNK_BYTES // 8 if path.startswith("recommendations/") else CHUNK_BYTES
        rows = size // (np.dtype(dtype).itemsize * max(math.prod(shape[1:]), 1))
    return tuple(max(length, 1) for length in (min(rows, shape[0]), *shape[1:]))


def _metadata(path: str, shape: tuple[int, ...], chunks: tuple[int, ...]) -> Any:
    """Spelt out, so that the format does not drift with Zarr's defaults."""
    dimensions, dtype, meaning = spec(path)
    text = dtype == "string"
    plain = {"name": "bytes", "configuration": {"endian": "little"}}
    return {
        "zarr_format": 3,
        "node_type": "array",
        "shape": shape,
        "data_type": dtype,
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": chunks}},
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "/"}},
        "fill_value": "" if text else 0,
        "codecs": [{"name": "vlen-utf8", "configuration": {}} if text else plain, {"name": "crc32c"}],
        "dimension_names": dimensions.split(),
        "attributes": {"description": meaning},
    }


@lru_cache(maxsize=1024)
def _parsed(path: str, shape: tuple[int, ...], chunks: tuple[int, ...]) -> ArrayV3Metadata:
    return ArrayV3Metadata.from_dict(_metadata(path, shape, chunks))


class Array(Chunked):
    def __init__(
        self, objects: Objects, path: str, fingerprint: str, shape: tuple[int, ...], chunks: tuple[int, ...]
    ) -> None:
        self.objects, self.path, self.shape, self.chunks = objects, path, tuple(shape), tuple(chunks)
        self.key = (objects.location, fingerprint, path)
        self.borders = np.minimum(np.arange(0, max(shape[0], 1) + chunks[0], chunks[0]), shape[0])
        self.dtype = np.dtype(spec(path).dtype.replace("string", "object"))

    def create(self) -> None:
        """Write the metadata, and leave alone any chunks that an interrupted run wrote."""
        self.objects.put(f"{self.path}/zarr.json", json.dumps(_metadata(self.path, self.shape, self.chunks)).encode())

    def _zarr(self, *, read_only: bool) -> AsyncArray:
        place = StorePath(_Strict(self.objects, read_only=read_only), self.path)
        return AsyncArray(_parsed(self.path, self.shape, self.chunks), place, {"write_empty_chunks": True})

    def read(self, start: int, stop: int) -> np.ndarray:
        return self[start:stop]

    def __getitem__(self, region: Any) -> np.ndarray:
        array = self._zarr(read_only=True)
        with self.objects.explained():
            try:
                return np.require(_finished(array.getitem(region)), self.dtype, ["C", "W"])
            except (FileNotFoundError, ValueError) as error:
                cause = "missing" if isinstance(error, FileNotFoundError) else "damaged"
                raise DamagedStoreError(
                    f"A chunk of {self.path} in {self.objects.location} is {cause}. "
                    "The `folkrec run` command that made the store rebuilds it."
                ) from None

    def __setitem__(self, region: Any, values: np.ndarray) -> None:
        """Write whole chunks. Two tasks must never share one."""
        with self.objects.explained():
            _finished(self._zarr(read_only=False).setitem(region, values))

    def regions(self) -> Iterator[tuple[slice, ...]]:
        """The region of each chunk."""
        starts = [range(0, length, step) for length, step in zip(self.shape, self.chunks, strict=True)]
        for corner in product(*starts):
            yield tuple(slice(start, start + step) for start, step in zip(corner, self.chunks, strict=True))

    def faults(self, share: int = 0, shares: int = 1) -> list[str]:
        """Read one share of the chunks, and name the files that are missing or damaged."""
        found = []
        if share == 0 and not self._metadata_is_sound():
            found.append(f"{self.path}/zarr.json")
        for number, region in enumerate(self.regions()):
            try:
                if number % shares == share:
                    self[region]
            except DamagedStoreError:
                place = "/".join(str(axis.start // step) for axis, step in zip(region, self.chunks, strict=True))
                found.append(f"{self.path}/c/{place}")
        return found

    def _metadata_is_sound(self) -> bool:
        expected = json.loads(json.dumps(_metadata(self.path, self.shape, self.chunks)))
        try:
            stored = json.loads(self.objects.find(f"{self.path}/zarr.json") or b"{}")
        except ValueError:
            return False
        return all(stored.get(key) == value for key, value in expected.items() if key != "attributes")
