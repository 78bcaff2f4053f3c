"""A store, and its manifest: the one document that says which stages are complete."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Any

from folkrec.core.arguments import PathLike
from folkrec.core.csr import Csr
from folkrec.core.errors import DamagedStoreError, FolkrecError, InputError
from folkrec.store.arrays import Array
from folkrec.store.chunked import Matrix
from folkrec.store.objects import Objects, resolve
from folkrec.store.schema import FORMAT

_GROUP = {"zarr_format": 3, "node_type": "group"}


@dataclass
class Record:
    """What the manifest says of one stage."""

    fingerprint: str
    needs: list[str]
    settings: dict[str, Any]
    complete: bool = False
    seconds: float = 0.0
    compile_seconds: float = 0.0  # the part of them that went into compiling kernels in the client
    facts: dict[str, Any] = field(default_factory=dict)
    arrays: dict[str, dict[str, Any]] = field(default_factory=dict)  # each one's shape and chunks


@dataclass
class Store:
    """The manifest as it was read, and the arrays that it lists. Small enough to send with every task."""

    objects: Objects
    stages: dict[str, Record] = field(default_factory=dict)
    request: dict[str, Any] = field(default_factory=dict)  # the methods and list length of the latest run

    @classmethod
    def find(cls, location: PathLike) -> "Store | None":
        objects = Objects(resolve(location))
        document = objects.find("zarr.json")
        if document is None or b'"folkrec"' not in document:
            return None
        try:
            manifest = json.loads(document)["attributes"]["folkrec"]
            if manifest["format"] > FORMAT:
                raise InputError(
                    f"{location} has store format {manifest['format']}, and this folkrec reads up to {FORMAT}. "
                    "Upgrade folkrec."
                )
            stages = {name: Record(**record) for name, record in manifest["stages"].items()}
            return cls(objects, stages, manifest["request"])
        except (ValueError, KeyError, TypeError):
            raise DamagedStoreError(
                f"The manifest of {location}, zarr.json, is damaged. Run again with a new --out."
            ) from None

    @classmethod
    def open(cls, location: PathLike) -> "Store":
        store = cls.find(location)
        if store is None:
            raise InputError(f"{location} is not a folkrec store. `folkrec run INPUT --out STORE` makes one.")
        return store

    @property
    def location(self) -> str:
        return self.objects.location

    def save(self) -> None:
        """Replace the manifest, atomically."""
        stages = {name: vars(record) for name, record in self.stages.items()}
        manifest = {"format": FORMAT, "request": self.request, "stages": stages}
        self.objects.put("zarr.json", json.dumps({**_GROUP, "attributes": {"folkrec": manifest}}).encode())

    def has(self, stage: str) -> bool:
        return stage in self.stages and self.stages[stage].complete

    def record(self, stage: str) -> Record:
        """The record of a complete stage."""
        if stage not in self.stages:
            raise InputError(f"{self.location} has no {stage} stage.")
        if not self.stages[stage].complete:
            raise FolkrecError(
                f"{self.location} is unfinished: its {stage} stage is not complete. "
                "Repeat the `folkrec run` command that started it."
            )
        return self.stages[stage]

    def holds(self, path: str) -> bool:
        return any(record.complete and path in record.arrays for record in self.stages.values())

    def array(self, path: str) -> Array:
        """An array of a complete stage."""
        for name, record in self.stages.items():
            if path in record.arrays:
                return Array(self.objects, path, self.record(name).fingerprint, **record.arrays[path])
        if not all(record.complete for record in self.stages.values()) or not self.stages:
            raise FolkrecError(f"{self.location} is unfinished. Repeat the `folkrec run` command that started it.")
        raise InputError(f"{self.location} holds no {path}.")

    def matrix(self, path: str) -> Matrix:
        return Matrix(*(self.array(f"{path}/{name}") for name in Csr._fields))

    def create(self, stage: str, layouts: dict[str, dict[str, Any]]) -> list[Array]:
        """Add arrays to an unfinished stage. The manifest learns of them first, so that none is ever orphaned."""
        record = self.stages[stage]
        record.arrays.update(layouts)
        self.save()
        for group in {parent for path in layouts for parent in PurePosixPath(path).parents[:-1]}:
            self.objects.put(f"{group}/zarr.json", json.dumps(_GROUP).encode())
        arrays = [Array(self.objects, path, record.fingerprint, **layout) for path, layout in layouts.items()]
        for array in arrays:
            array.create()
        return arrays

    def dependents(self, stages: Iterable[str]) -> set[str]:
        """These stages and all that were built on them."""
        found = set(stages)
        while more := {name for name, record in self.stages.items() if found & set(record.needs)} - found:
            found |= more
        return found

    def drop(self, stages: Iterable[str]) -> None:
        """Mark these stages as unfinished all at once, and only then delete what they hold."""
        doomed = {name: self.stages[name] for name in stages if name in self.stages}
        if not doomed:
            return
        for record in doomed.values():
            record.complete, record.fingerprint = False, ""
        self.save()
        for name, record in doomed.items():
            for path in record.arrays:
                self.objects.delete(path)
            del self.stages[name]
