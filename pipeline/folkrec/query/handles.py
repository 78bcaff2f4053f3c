"""Handles, which move to the newest snapshot of a store or a site between calls."""

import os
from collections.abc import Callable
from functools import lru_cache, partial
from typing import NamedTuple

from folkrec.core.arguments import PathLike
from folkrec.query.views import Overlay, View
from folkrec.site.folder import STORE, Site
from folkrec.store import commits
from folkrec.store.cache import QUERY_BYTES, Cache
from folkrec.store.objects import Objects, is_remote, resolve
from folkrec.store.snapshot import Snapshot

_RECENT_PATHS = 2  # whose snapshots stay warm for callers who pass a path each time


class Opened(NamedTuple):
    """One snapshot, and a way to see it with the journal of any site that it is a night of."""

    snapshot: Snapshot
    view: Callable[[], View]

    @classmethod
    def of(cls, snapshot: Snapshot) -> "Opened":
        if (around := Site.around(snapshot.location)) is None:
            return cls(snapshot, partial(View, snapshot))
        site, night = around
        return cls(snapshot, Overlay(snapshot, site.journal, site.night(night).position).view)


class Handle:
    """It follows a link that is switched to another store, too."""

    def __init__(self, store: PathLike, cache_bytes: int = QUERY_BYTES) -> None:
        self.location, self.cache_bytes = os.fspath(store), cache_bytes
        self.site = Site.at(store)
        self._opened = Opened.of(Snapshot.open(self._store(), Cache(cache_bytes)))

    def __fspath__(self) -> str:
        return self.location

    def _store(self) -> str:
        if self.site is None and is_remote(self.location):  # which spares a request
            return resolve(self.location)
        return store_of(self.location)

    def snapshot(self) -> Snapshot:
        """The same object, with all that it has loaded, until the store has another commit."""
        return self.opened().snapshot

    def view(self) -> View:
        return self.opened().view()

    def opened(self) -> Opened:
        old = self._opened
        if (new := self.newer(old)) is None:
            return old
        self._opened = new
        old.snapshot.cache.clear()
        return new

    def newer(self, than: Opened) -> Opened | None:
        objects, old = Objects(self._store()), than.snapshot
        manifest = commits.latest(objects)
        if (objects, manifest.checksum) == (old.objects, old.manifest.checksum):
            return None
        return Opened.of(Snapshot(objects, manifest, Cache(self.cache_bytes)))

    def __del__(self) -> None:
        if hasattr(self, "_opened"):  # what a cache holds refers back to it, and would wait for the collector
            self._opened.snapshot.cache.clear()


Source = PathLike | View  # what a query reads. A server passes the view that it has.


def view_of(store: Source) -> View:
    if isinstance(store, View):
        return store
    return (store if isinstance(store, Handle) else _recent(os.fspath(store))).view()


def unshared_view(store: Source) -> View:
    """With a cache of its own, and read afresh."""
    if isinstance(store, View):
        return store
    return Opened.of(Snapshot.open(store_of(store))).view()


def store_of(location: PathLike) -> str:
    """A site's current store, or a store itself; resolved."""
    site = Site(location)
    return site.path(night, STORE) if (night := site.current()) else site.location


_recent = lru_cache(maxsize=_RECENT_PATHS)(Handle)
