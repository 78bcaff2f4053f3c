"""Handles, which move to a store's newest snapshot between calls."""

import os
from functools import lru_cache

from folkrec.core.arguments import PathLike
from folkrec.store import commits
from folkrec.store.cache import Cache
from folkrec.store.objects import Objects, resolve
from folkrec.store.snapshot import Snapshot

_RECENT_PATHS = 2  # whose snapshots stay warm for callers who pass a path each time


class Handle:
    """It follows a link that is switched to another store, too."""

    def __init__(self, store: PathLike) -> None:
        self.location = os.fspath(store)
        self._snapshot = Snapshot.open(store)

    def __fspath__(self) -> str:
        return self.location

    def snapshot(self) -> Snapshot:
        """The same object, with all that it has loaded, until the store has another commit."""
        old, objects = self._snapshot, Objects(resolve(self.location))
        manifest = commits.latest(objects)
        if (objects, manifest.checksum) == (old.objects, old.manifest.checksum):
            return old
        new = self._snapshot = Snapshot(objects, manifest, Cache())
        old.cache.clear()
        return new

    def __del__(self) -> None:
        if hasattr(self, "_snapshot"):  # what a cache holds refers back to it, and would wait for the collector
            self._snapshot.cache.clear()


def snapshot_of(store: PathLike) -> Snapshot:
    return (store if isinstance(store, Handle) else _recent(os.fspath(store))).snapshot()


_recent = lru_cache(maxsize=_RECENT_PATHS)(Handle)
