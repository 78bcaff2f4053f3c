"""Zarr arrays in which every chunk that is read is the one that was committed.

Zarr encodes and decodes the chunks and maps regions onto them. Their bytes pass through `_Files`, where they meet
their digests.
"""

import asyncio
import json
import math
import os
from collections.abc import Callable, Coroutine, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import pairwise
from typing import Any, cast

import numpy as np
import zarr
from zarr.abc.store import Store
from zarr.storage import StorePath

from folkrec.core.digests import digest
from folkrec.core.errors import DamagedStoreError, FolkrecError
from folkrec.store import commits
from folkrec.store.cache import Cache
from folkrec.store.chunked import Chunked
from folkrec.store.fence import Content, Fence
from folkrec.store.manifest import Layout
from folkrec.store.objects import Objects, each_at_once, is_remote

Region = tuple[slice, ...]
DAMAGED = "damaged"  # in place of a digest, and equal to none
_idle_runners: dict[int, list[asyncio.Runner]] = {}  # by process. A new loop costs as much as a chunk does.


class _Files(Store):
    """One array's chunks as a Zarr store. Zarr itself would read a missing chunk as zeros."""

    supports_writes, supports_deletes, supports_listing = True, False, False
    __eq__: Any = object.__eq__
    # Reading and writing whole chunks needs none of these.
    exists = delete = get_partial_values = list = list_dir = list_prefix = cast(Any, None)

    def __init__(self, read: Callable[[str], Content] | None, write: Callable[[str, Content], None] | None) -> None:
        super().__init__(read_only=write is None)
        self._read, self._write = read, write

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        return prototype.buffer.from_bytes(self._read(key)) if self._read else None

    async def set(self, key: str, value: Any) -> None:
        if self._write:
            self._write(key, value.as_numpy_array().data)


def _finished(work: Coroutine[Any, Any, Any]) -> Any:
    """Run it in this thread: with Zarr's blocking interface, all tasks queue at the one thread of Zarr's own loop."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:  # as in a notebook, where this thread can start no second loop
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(1) as pool:
            return pool.submit(_finished, work).result()
    idle = _idle_runners.setdefault(os.getpid(), [])
    try:
        runner = idle.pop()
    except IndexError:
        runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
    try:
        found = runner.get_loop().run_until_complete(work)
    except BaseException:
        runner.close()  # which ends the other chunks' tasks
        raise
    idle.append(runner)
    return found


def _metadata(shape: Sequence[int], chunks: Sequence[int], dtype: str) -> dict[str, Any]:
    """Spelt out, so that the format does not drift with Zarr's defaults."""
    text = dtype == "string"
    plain = {"name": "bytes", "configuration": {"endian": "little"}}
    return {
        "zarr_format": 3,
        "node_type": "array",
        "shape": list(shape),
        "data_type": dtype,
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": list(chunks)}},
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "/"}},
        "fill_value": "" if text else 0,
        "codecs": [{"name": "vlen-utf8", "configuration": {}} if text else plain, {"name": "crc32c"}],
    }


@lru_cache(maxsize=1024)
def _parsed(shape: tuple[int, ...], chunks: tuple[int, ...], dtype: str) -> Any:
    return zarr.AsyncArray.from_dict(StorePath(_Files(None, None)), _metadata(shape, chunks, dtype)).metadata


class _Grid:
    """An array's place and chunks."""

    def __init__(self, path: str, layout: Layout) -> None:
        self.path, self.layout = path, layout
        self.shape, self.chunks = tuple(layout.shape), tuple(layout.chunks)
        self.grid = tuple(-(-length // step) for length, step in zip(self.shape, self.chunks, strict=True))

    @property
    def n_chunks(self) -> int:
        return math.prod(self.grid)

    def chunk_key(self, number: int) -> str:
        return "/".join([self.path, "c", *map(str, np.unravel_index(number, self.grid))])

    def region(self, number: int) -> Region:
        corner = np.multiply(np.unravel_index(number, self.grid), self.chunks).tolist()
        return tuple(slice(start, start + step) for start, step in zip(corner, self.chunks, strict=True))

    def _document(self) -> dict[str, Any]:
        return _metadata(self.shape, self.chunks, self.layout.dtype) | {"dimension_names": list(self.layout.dimensions)}

    def _zarr(self, files: _Files) -> Any:
        metadata = _parsed(self.shape, self.chunks, self.layout.dtype)
        return zarr.AsyncArray(metadata, StorePath(files, self.path), {"write_empty_chunks": True})


class Array(_Grid, Chunked):
    """An array of one commit."""

    def __init__(self, objects: Objects, cache: Cache, path: str, layout: Layout, fingerprint: str) -> None:
        super().__init__(path, layout)
        self.objects, self.cache, self.fingerprint = objects, cache, fingerprint
        self.is_remote = is_remote(objects.location)
        content = objects.location if layout.digests is None else digest("".join(layout.digests).encode())
        self.key = f"{path} {fingerprint} {content}"
        self.dtype, self.columns = np.dtype(layout.dtype.replace("string", "object")), tuple(layout.columns)
        self.borders = np.minimum(np.arange(max(self.grid[0], 1) + 1) * self.chunks[0], len(self))

    def chunk_rows(self, chunk_bytes: int) -> int:
        return self.chunks[0] if self.dtype == object else super().chunk_rows(chunk_bytes)

    def _read(self, start: int, stop: int) -> np.ndarray:
        if self.dtype == object or self.layout.digests is None or self.chunks[1:] != self.shape[1:] or start == stop:
            return self[start:stop]
        step = self.chunks[0]
        if start // step == (stop - 1) // step and 2 * (stop - start) > step:
            return self._rows(start // step)[start % step :][: stop - start]
        found = np.empty((stop - start, *self.shape[1:]), self.dtype)

        def fill(first: int) -> None:
            low, high = max(first, start), min(first + step, stop)
            found[low - start : high - start] = self._rows(first // step)[low - first : high - first]

        each_at_once(fill, range(start // step * step, stop, step), remote=self.is_remote)
        return found

    def _rows(self, number: int) -> np.ndarray:
        """A chunk of whole rows starts with their bare numbers, so one that has met its digest needs no decoding."""
        try:
            content = self._verified(f"{self.path}/c/{number}{'/0' * (self.ndim - 1)}")
        except DamagedStoreError:
            self._check_commit()
            raise
        return np.frombuffer(content, self.dtype.newbyteorder("<"), math.prod(self.chunks)).reshape(self.chunks)

    def __getitem__(self, region: Any) -> np.ndarray:
        try:
            found = self._decoded(region, self._verified)
        except DamagedStoreError:
            self._check_commit()
            raise
        if self.layout.digests is None:
            self._check_commit()
        return np.require(found, self.dtype, ["C", "W"])

    def by_chunk(self) -> Iterator[tuple[slice, np.ndarray]]:
        """Each range of rows that was stored together, and its values, past the cache."""
        return ((slice(start, stop), self.read(start, stop)) for start, stop in pairwise(self.borders.tolist()))

    def audit(self, numbers: Iterable[int]) -> list[str]:
        """The digest of each of these chunks, or `DAMAGED`."""
        found = []
        for number in numbers:
            try:
                found.append(self._audited(number))
            except DamagedStoreError:
                self._check_commit()
                found.append(DAMAGED)
        return found

    def has_sound_metadata(self) -> bool:
        """Whether plain Zarr would read the chunks as we do."""
        return commits.has_fields(self.objects, f"{self.path}/zarr.json", self._document())

    def _audited(self, number: int) -> str:
        content = self._verified(self.chunk_key(number))
        if self.layout.digests is not None:
            return self.layout.digests[number]
        self._decoded(self.region(number), lambda _: content)
        return digest(content)

    def _verified(self, key: str) -> Content:
        try:
            content = self.objects.get(key)
        except FileNotFoundError:
            raise self._damaged(key, "is missing") from None
        place = [int(index) for index in key.removeprefix(f"{self.path}/c/").split("/")]
        digests = self.layout.digests
        if digests is not None and digest(content) != digests[int(np.ravel_multi_index(place, self.grid))]:
            raise self._damaged(key, "is damaged, or belongs elsewhere")
        return content

    def _decoded(self, region: Any, read: Callable[[str], Content]) -> np.ndarray:
        try:
            return _finished(self._zarr(_Files(read, None)).getitem(region))
        except ValueError:  # Zarr's own checksum, which is all that format 1 has
            raise self._damaged(f"A chunk of {self.path}", "is damaged") from None

    def _damaged(self, what: str, cause: str) -> DamagedStoreError:
        return DamagedStoreError(
            f"{what} in {self.objects.location} {cause}. The `folkrec run` command that made the store mends it."
        )

    def _check_commit(self) -> None:
        """Tell a writer's work from damage."""
        for record in commits.latest(self.objects).stages.values():
            now = record.arrays.get(self.path)
            if now and record.fingerprint == self.fingerprint and self.layout.digests in (None, now.digests):
                return
        raise FolkrecError(
            f"{self.objects.location} changed while it was read: a run has replaced its {self.path}. "
            "Try again once that run is done."
        ) from None


class NewArray(_Grid):
    """An array that a stage is writing. Nobody can read it until the digests of all its chunks are committed."""

    def __init__(self, fence: Fence, path: str, layout: Layout) -> None:
        super().__init__(path, layout)
        self.fence = fence

    def write(self, region: Region, values: np.ndarray) -> dict[str, str]:
        """Write whole chunks, and return each one's digest under its key."""
        for span, length, step in zip(region, self.shape, self.chunks, strict=False):
            if span.start % step or (span.stop % step and span.stop < length):
                raise ValueError(f"{self.path}: {region} covers only a part of a chunk of {self.chunks}")
        encoded: dict[str, Content] = {}
        _finished(self._zarr(_Files(None, encoded.__setitem__)).setitem(region, values))
        remote = is_remote(self.fence.objects.location)
        each_at_once(lambda key: self.fence.put(key, encoded[key]), list(encoded), remote=remote)
        return {key: digest(content) for key, content in encoded.items()}

    def finish(self, meaning: str, written: Mapping[str, str]) -> Layout:
        """Write the metadata, and return what the commit must say."""
        layout = replace(self.layout, digests=[written[self.chunk_key(number)] for number in range(self.n_chunks)])
        attributes = {"description": meaning} | ({"columns": layout.columns} if layout.columns else {})
        self.fence.put(f"{self.path}/zarr.json", json.dumps(self._document() | {"attributes": attributes}).encode())
        return layout


def are_in_place(objects: Objects, written: Mapping[str, str]) -> bool:
    """Whether these chunks still are as `NewArray.write` left them."""
    return all(digest(objects.find(key) or b"") == expected for key, expected in written.items())
