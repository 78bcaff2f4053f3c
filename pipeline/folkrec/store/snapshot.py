"""A read-only view of a store at one commit. A reader gets that commit's data or a named error, never a mixture."""

import pickle
from collections.abc import Callable, Hashable, Mapping
from typing import Any, Self, TypeVar

from folkrec.core.arguments import PathLike
from folkrec.core.errors import FolkrecError, InputError
from folkrec.core.lazy import lazy
from folkrec.store import commits
from folkrec.store.arrays import Array
from folkrec.store.cache import Cache
from folkrec.store.chunked import Matrix
from folkrec.store.manifest import Manifest, Record
from folkrec.store.objects import Objects, resolve

T = TypeVar("T")


class Snapshot:
    identity = "snapshot"  # see `runtime.identity`; a stage's fingerprint covers the stages that it reads

    def __init__(self, objects: Objects, manifest: Manifest, cache: Cache) -> None:
        self.objects, self.manifest, self.cache = objects, manifest, cache
        self._arrays: dict[str, Array] = {}

    @classmethod
    def open(cls, location: PathLike, cache: Cache | None = None) -> Self:
        """The latest commit."""
        objects = Objects(resolve(location))
        return cls(objects, commits.latest(objects), cache or Cache())

    @property
    def location(self) -> str:
        return self.objects.location

    @property
    def stages(self) -> Mapping[str, Record]:
        return self.manifest.stages

    def has(self, stage: str) -> bool:
        return stage in self.stages and self.stages[stage].complete

    def is_complete(self) -> bool:
        return bool(self.stages) and all(map(self.has, self.stages))

    def record(self, stage: str) -> Record:
        """The record of a complete stage."""
        if not self.has(stage):
            raise self._lacking(f"{stage} stage")
        return self.stages[stage]

    def holds(self, path: str) -> bool:
        return path in self._paths

    @lazy
    def _paths(self) -> set[str]:
        return {path for record in self.stages.values() for path in record.arrays}

    def array(self, path: str) -> Array:
        """An array of a complete stage."""
        if path not in self._arrays:
            record = next((record for record in self.stages.values() if path in record.arrays), None)
            if record is None:
                raise self._lacking(path)
            self._arrays[path] = Array(self.objects, self.cache, path, record.arrays[path], record.fingerprint)
        return self._arrays[path]

    def matrix(self, path: str) -> Matrix:
        return Matrix(*(self.array(f"{path}/{name}") for name in Matrix._fields))

    def input_marks(self) -> list[str]:
        """Of the files that it was made from, which no output may replace."""
        return [mark for record in self.stages.values() for mark in record.facts.get("inputs", ())]

    def held(self, name: Hashable, load: Callable[[], T]) -> T:
        """Something that follows from this snapshot, such as a scorer, loaded once in each process."""
        return self.cache.held((self.location, self.manifest.checksum, name), load)

    def _lacking(self, what: str) -> FolkrecError:
        if self.is_complete():
            return InputError(f"{self.location} has no {what}.")
        return FolkrecError(
            f"{self.location} is unfinished, and has no {what} yet. Repeat the `folkrec run` command that started it."
        )

    @lazy
    def _pickled_manifest(self) -> bytes:
        return pickle.dumps(self.manifest)

    def __reduce__(self) -> tuple[Any, ...]:
        return _arrived, (self.objects, self._pickled_manifest, self.cache)


def _arrived(objects: Objects, manifest: bytes, cache: Cache) -> Snapshot:
    """The tasks that reach one worker share one snapshot."""
    return cache.held((objects.location, manifest), lambda: Snapshot(objects, pickle.loads(manifest), cache))
