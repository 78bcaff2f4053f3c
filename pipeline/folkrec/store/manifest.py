"""The manifest: what a store holds at one commit, down to the digest of every chunk."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from folkrec.core.digests import digest

FORMAT = 2
GROUP = {"zarr_format": 3, "node_type": "group"}


@dataclass(frozen=True)
class Layout:
    """One array."""

    shape: Sequence[int]
    chunks: Sequence[int]
    dtype: str
    dimensions: Sequence[str]
    columns: Sequence[str] = ()  # names for the entries of the last dimension
    digests: Sequence[str] | None = None  # of the chunk files, in row-major order. Format 1 has none.


@dataclass(frozen=True)
class Record:
    """One stage."""

    fingerprint: str
    version: int
    needs: Sequence[str]
    settings: Mapping[str, Any]
    claims: Sequence[str] = ()  # the arrays that it may have begun, so that none is orphaned if it is never finished
    complete: bool = False
    seconds: float = 0.0
    compile_seconds: float = 0.0  # the part of them that went into compiling kernels in the client
    facts: Mapping[str, Any] = field(default_factory=dict)
    arrays: Mapping[str, Layout] = field(default_factory=dict)

    def unfinished(self) -> "Record":
        return Record(self.fingerprint, self.version, self.needs, self.settings, [*self.claims, *self.arrays])


@dataclass(frozen=True, eq=False)
class Manifest:
    stages: Mapping[str, Record] = field(default_factory=dict)
    request: Mapping[str, Any] = field(default_factory=dict)  # the methods and list length of the latest run
    commit: int = 0
    format: int = FORMAT
    checksum: str = ""

    @classmethod
    def from_attribute(cls, attribute: Mapping[str, Any]) -> Self:
        """Raises `ValueError`, `KeyError` or `TypeError` unless it is as `encoded` left it."""
        if attribute["checksum"] != _checksum(attribute):
            raise ValueError("the checksum differs")
        stages = {
            name: Record(**record | {"arrays": {path: Layout(**own) for path, own in record["arrays"].items()}})
            for name, record in attribute["stages"].items()
        }
        return cls(**{**attribute, "stages": stages})

    def encoded(self) -> bytes:
        """As the metadata of a Zarr group."""
        attribute = json.loads(json.dumps(vars(self), default=vars))
        attribute["checksum"] = _checksum(attribute)
        return json.dumps({**GROUP, "attributes": {"folkrec": attribute}}).encode()

    def dependents(self, stages: Iterable[str]) -> set[str]:
        """These stages and all that were built on them."""
        found = set(stages)
        while more := {name for name, record in self.stages.items() if found & set(record.needs)} - found:
            found |= more
        return found

    def groups(self) -> set[str]:
        """The Zarr groups that hold the complete stages' arrays."""
        return groups_of(path for record in self.stages.values() for path in record.arrays)


def groups_of(paths: Iterable[str]) -> set[str]:
    return {path[:place] for path in paths for place, character in enumerate(path) if character == "/"}


def _checksum(attribute: Mapping[str, Any]) -> str:
    """Of the content and not its spelling, since Zarr's own tools rewrite a group's metadata in theirs."""
    content = {key: value for key, value in attribute.items() if key != "checksum"}
    return digest(json.dumps(content, sort_keys=True).encode())
