"""Keeps a night's export in step with the site's blocks and forgotten users."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from folkrec.files.outputs import Output
from folkrec.query.exporting import export
from folkrec.query.handles import unshared_view
from folkrec.site.folder import EXPORT, EXPORT_LOCK, STORE, Site
from folkrec.store.lease import leased
from folkrec.store.objects import Objects

EXPORTED_AT = "exported.json"


@contextmanager
def exporting(site: Site) -> Iterator[None]:
    """The turn to write a night's export or to switch. It is apart from the site's lease, which lasts all night."""
    with leased(Objects(site.path(EXPORT_LOCK)), on_waiting=lambda: None):
        yield


def is_exported(site: Site, name: str) -> bool:
    """Whether the night's export has the blocks and the forgotten users as they are."""
    return site.objects.find(f"{name}/{EXPORTED_AT}") == _export_mark(site)


def refresh_export(site: Site, name: str, memory: str | int | None = None) -> None:
    """The caller is `exporting`."""
    while not is_exported(site, name):
        mark = _export_mark(site)
        view = replace(unshared_view(site.path(name, STORE)), journal=None)
        export(view, site.path(name, EXPORT), force=True, memory=memory, quiet=True)
        Output(site.path(name, EXPORTED_AT), "mark", force=True, replaceable=False).write(mark)


def _export_mark(site: Site) -> bytes:
    state = site.journal.state()
    return json.dumps({"blocks": state.blocks_at, "forgotten": state.forgotten_at}).encode()
