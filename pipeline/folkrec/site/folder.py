"""A site's folder: its nights, and `current`, which on a disk is a link to one and on S3 an object with its name."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from secrets import token_hex
from typing import Any, Self

from folkrec.core.arguments import PathLike
from folkrec.core.errors import InputError
from folkrec.site.journal import Journal
from folkrec.store.fence import Fence
from folkrec.store.objects import Objects, is_remote, resolve
from folkrec.store.pieces import SCRATCH

CURRENT, JOURNAL, STORE, EXPORT = "current", "journal.sqlite", "store.zarr", "lists.parquet"
EXPORT_LOCK = "_exporting"
_RECORD = "night.json"
_NIGHT = r"night-\d{4}-\d\d-\d\d-\w{4}"
_NIGHTS_STORE = re.compile(rf"(.*)[/\\]({_NIGHT})[/\\]store\.zarr")
_OWN_NAMES = re.compile(rf"{_NIGHT}|{CURRENT}|{JOURNAL}.*|{SCRATCH}|{EXPORT_LOCK}|next|\..*|lost\+found")


@dataclass(frozen=True)
class Night:
    """One store with its export. That of a folder which `nightly.sh` made has no record, and all the defaults."""

    name: str
    follows: str | None = None  # the night that was current when it was begun
    position: int = 0  # of the journal, up to which it has the changes
    recipe: str = ""  # of a night that is not yet published: what a later try must share to go on with it
    removed: Sequence[int] = ()  # the positions of the journal's posts that this night or an earlier one took out
    columns: Mapping[str, Any] = field(default_factory=dict)  # the options for times, ratings and weights


class Site:
    def __init__(self, location: PathLike) -> None:
        self.location = resolve(location)
        self.objects, self.journal = Objects(self.location), Journal(self.path(JOURNAL))
        self._link = None if is_remote(self.location) else self.path(CURRENT)

    @classmethod
    def at(cls, location: PathLike) -> Self | None:
        """None unless a night has been published there."""
        return site if (site := cls(location)).current() else None

    @classmethod
    def required(cls, location: PathLike) -> Self:
        if site := cls.at(location):
            return site
        raise InputError(f"{location} is not a folkrec site. `folkrec publish SITE INPUT` makes one.")

    @classmethod
    def around(cls, store: str) -> tuple[Self, str] | None:
        """The site and the night of a resolved store, if it is a night's."""
        found = _NIGHTS_STORE.fullmatch(store)
        return (cls(found[1]), found[2]) if found else None

    def check_own(self) -> None:
        """Refuse a place that holds anything else, unless it is a site already."""
        if self.current():
            return
        is_file = self._link is not None and Path(self.location).is_file()
        if is_file or CURRENT in (names := self.objects.children()) or not all(map(_OWN_NAMES.fullmatch, names)):
            raise InputError(
                f"{self.location} exists and is not a folkrec site, so it is left alone. Name a new folder."
            )

    def path(self, *parts: str) -> str:
        return "/".join([self.location, *parts])

    def current(self) -> str | None:
        name = ""
        if self._link is None:
            name = (self.objects.find(CURRENT) or b"").decode(errors="replace")
        else:
            with suppress(OSError):
                name = os.readlink(self._link)  # noqa: PTH115
        return name if re.fullmatch(_NIGHT, name) else None

    def names(self) -> list[str]:
        """Of all nights, published or not."""
        return sorted(name for name in self.objects.children() if re.fullmatch(_NIGHT, name))

    def night(self, name: str) -> Night:
        if (content := self.objects.find(f"{name}/{_RECORD}")) is None:
            return Night(name)
        try:
            return Night(**json.loads(content))
        except (ValueError, TypeError):
            raise InputError(f"{self.path(name, _RECORD)} is damaged. Delete it, and `folkrec publish` anew.") from None

    def previous(self, night: Night) -> str | None:
        """The night before, if it is still kept."""
        names = self.names()
        if self.objects.find(f"{night.name}/{_RECORD}") is not None:
            return night.follows if night.follows in names else None
        unfinished = Path(self.path("next")).resolve().name
        unrecorded = [name for name in names if self.objects.find(f"{name}/{_RECORD}") is None]
        return next((name for name in unrecorded if name not in (night.name, unfinished)), None)

    def new_name(self) -> str:
        names = self.names()
        while (name := f"night-{datetime.now(UTC):%F}-{token_hex(2)}") in names:
            continue
        return name

    def save(self, night: Night, fence: Fence) -> None:
        fence.put(f"{night.name}/{_RECORD}", json.dumps(asdict(night)).encode())

    def switch(self, name: str, fence: Fence) -> None:
        """Make the night current in one step, and on a disk only once all of it would outlast a power cut."""
        if self._link is None:
            fence.put(CURRENT, name.encode())
            return
        with self.objects.explained():
            for folder, _, files in os.walk(self.path(name)):
                for file in [*files, "."]:
                    _flush(Path(folder, file))
            (link := Path(self.path(fence.folder, CURRENT))).symlink_to(name)  # revoking the fence would remove it
            link.replace(self._link)
            _flush(Path(self.location))

    def keep_only(self, names: set[str | None], fence: Fence) -> None:
        for name in set(self.names()) - names:
            fence.delete_folder(name)
        if self._link is not None and Path(self.path("next")).is_symlink():
            fence.delete_file("next")


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
