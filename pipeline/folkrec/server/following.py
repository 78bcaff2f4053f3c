"""Keeps a warm view of the newest store. Requests go on being answered from the old one while a new one warms."""

import logging
import re
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from folkrec.api.night_export import exporting, is_exported, refresh_export
from folkrec.core.errors import FolkrecError, InputError
from folkrec.query import naming
from folkrec.query.handles import Handle, Opened
from folkrec.query.lists import stored_methods
from folkrec.query.recommending import recommend
from folkrec.query.related import similar, similar_users
from folkrec.query.tags import related_tags, suggest_tags
from folkrec.query.views import View
from folkrec.server.settings import ServerSettings
from folkrec.store.cache import ASKED_OFTEN
from folkrec.store.chunked import CHUNK_BYTES
from folkrec.store.objects import is_remote
from folkrec.store.snapshot import Snapshot

T = TypeVar("T")
_LOCAL_POLL_SECONDS, _REMOTE_POLL_SECONDS = 0.1, 1.0
_LOOKED_UP = "ids/|names/|recommendations/|tensor/(tag|indptr|removed|posts/(?!time))"
_log = logging.getLogger("uvicorn.error")


class Follower:
    def __init__(self, settings: ServerSettings) -> None:
        self.handle = Handle(settings.store, settings.cache_bytes)
        self.is_local = not is_remote(settings.store)
        self.site = self.handle.site
        self._opened = self._warmed(self.handle.opened())
        self._remote_view = None if self.is_local else self._opened.view()
        self._switching, self._stopped = threading.Lock(), threading.Event()

    @property
    def snapshot(self) -> Snapshot:
        return self._opened.snapshot

    def view(self) -> View:
        """On S3 it is that of the last poll, which spares each request a round trip."""
        return self._remote_view or self._opened.view()

    def answer(self, query: Callable[[View], T]) -> T:
        """From one store. If that is deleted under the query, it is asked again of the next."""
        view = self.view()
        try:
            return query(view)
        except InputError:
            raise
        except FolkrecError:
            self._follow()
            if (newer := self.view()).snapshot is view.snapshot:
                raise
            return query(newer)

    def start(self, *, keeps_export: bool) -> None:
        for work in [self._follow, *[self._keep_export] * keeps_export]:
            threading.Thread(target=self._repeat, args=(work,), daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()

    def _repeat(self, work: Callable[[], None]) -> None:
        reported = ""
        while not self._stopped.wait(_LOCAL_POLL_SECONDS if self.is_local else _REMOTE_POLL_SECONDS):
            try:
                work()
                reported = ""
            except Exception as error:  # the last good store goes on answering
                if str(error) != reported:
                    _log.warning(reported := str(error))

    def _follow(self) -> None:
        with self._switching:
            old = self._opened
            if (new := self.handle.newer(old)) and new.snapshot.is_complete():
                self._opened = self._warmed(new)
                _log.info("Now answering from %s", new.snapshot.location)
            if not self.is_local:
                self._remote_view = self._opened.view()
            if self._opened is not old:
                old.snapshot.cache.clear()

    def _keep_export(self) -> None:
        """Blocks and erasures that came over HTTP reach the site's export too."""
        if self.site and not is_exported(self.site, self.site.current() or ""):
            with exporting(self.site):
                refresh_export(self.site, self.site.current() or "")

    def _warmed(self, opened: Opened) -> Opened:
        """Each kind of query is asked until what it reads is in memory, and its kernels are compiled."""

        view = View(opened.snapshot)
        tensor = view.tensor
        user, item = (f"id:{tensor.id_array(axis).chunk(0)[0]}" for axis in ("user", "item"))
        naming.find(tensor, "item", ["?"])
        for _ in range(ASKED_OFTEN + 1):
            similar(view, item), suggest_tags(view, user, item), similar_users(view, user)
            if tensor.sizes.tags:
                related_tags(view, f"id:{tensor.id_array('tag').chunk(0)[0]}")
            for method in stored_methods(view.snapshot):
                recommend(view, user, method=method, quiet=True)
                with suppress(InputError):  # another version of the method made it, which its queries will say
                    recommend(view, user, item=item, deny=item, why=True, method=method, quiet=True)
        _load_lookups(opened.snapshot)
        return opened


def _load_lookups(snapshot: Snapshot) -> None:
    """As far as there is room for them."""
    for record in snapshot.stages.values():
        for array in (snapshot.array(path) for path in record.arrays if re.match(_LOOKED_UP, path)):
            for number in range(array.n_chunks):
                if snapshot.cache.has_room(CHUNK_BYTES * 2):
                    array.chunk(number)
