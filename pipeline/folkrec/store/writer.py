"""The only writer of a store: it commits, and deletes what earlier commits say that folkrec wrote."""

import json
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

from folkrec.core.errors import InputError
from folkrec.store import commits
from folkrec.store.cache import Cache
from folkrec.store.commits import COMMITS, ROOT
from folkrec.store.fence import Fence
from folkrec.store.lease import LEASES, leased
from folkrec.store.manifest import GROUP, Manifest, Record, groups_of
from folkrec.store.objects import Objects, is_remote
from folkrec.store.pieces import SCRATCH
from folkrec.store.snapshot import Snapshot

_KEPT_COMMITS = 2  # the older one serves a reader who has just listed it, and a writer who finds the newer damaged


class Writer:
    def __init__(self, fence: Fence, manifest: Manifest, cache: Cache) -> None:
        self.fence, self.objects = fence, fence.objects
        self.snapshot = Snapshot(self.objects, manifest, cache)
        self._number = max([manifest.commit, *commits.numbers(self.objects)])

    @property
    def private_folder(self) -> str:
        """A location that every worker can reach, and that goes when the writer does."""
        return f"{self.objects.location}/{self.fence.folder}"

    def commit(self, stages: Mapping[str, Record] | None = None, request: Mapping[str, Any] | None = None) -> None:
        """Make this the store's state, unless someone else has committed since this writer last did."""
        old, number = self.snapshot.manifest, self._number + 1
        new = Manifest(old.stages if stages is None else stages, old.request if request is None else request, number)
        self._write_groups(new.groups() - old.groups())
        document = new.encoded()
        if not self.fence.create(commits.key_of(number), document):
            raise self.fence.overtaken()
        *older, newest = commits.numbers(self.objects)
        if newest != number:  # the number was free only because later commits have had it removed
            raise self.fence.overtaken()
        self._number = number
        self.snapshot = Snapshot(self.objects, cast(Manifest, commits.parsed(document)), self.snapshot.cache)
        if not older:
            self._write_groups([COMMITS])
        self.fence.put(ROOT, document)
        for obsolete in [*older, newest][:-_KEPT_COMMITS]:
            self.fence.delete_folder(commits.folder_of(obsolete))

    def mend_documents(self) -> None:
        """Put right whatever `commits.faulty_documents` finds."""
        self.commit()
        self._write_groups({COMMITS, *self.snapshot.manifest.groups()})

    def start(self, started: Mapping[str, Record], outdated: Collection[str]) -> None:
        """Record stages as unfinished. The `outdated` ones are given up all at once, and only then deleted."""
        stages = dict(self.snapshot.stages)
        if outdated:
            doomed = {name: replace(stages[name].unfinished(), fingerprint="") for name in outdated}
            self.commit(stages | doomed)
            self._delete_arrays([path for record in doomed.values() for path in record.claims])
        self.commit({name: record for name, record in stages.items() if name not in outdated} | dict(started))

    def clear_scratch(self, live: Collection[str]) -> None:
        """Delete the checkpoints of every stage but those with these fingerprints."""
        for name in self.objects.children(SCRATCH):
            if re.fullmatch("[0-9a-f]{24}", name) and name not in live:
                self.fence.delete_folder(f"{SCRATCH}/{name}")

    def unmake(self) -> None:
        """Remove a store that has no stage."""
        self.clear_scratch(())
        for key in (ROOT, f"{COMMITS}/{ROOT}"):
            self.fence.delete_file(key)
        for number in commits.numbers(self.objects):
            self.fence.delete_folder(commits.folder_of(number))
        self.fence.prune(COMMITS)

    def _write_groups(self, groups: Iterable[str]) -> None:
        for group in groups:
            self.fence.put(f"{group}/{ROOT}", json.dumps(GROUP).encode())

    def _delete_arrays(self, paths: Sequence[str]) -> None:
        for path in paths:
            self.fence.delete_file(f"{path}/{ROOT}")
            self.fence.delete_folder(f"{path}/c")
            self.fence.prune(path)
        for group in sorted(groups_of(paths) - self.snapshot.manifest.groups(), reverse=True):
            self.fence.delete_file(f"{group}/{ROOT}")
            self.fence.prune(group)


@contextmanager
def writing(location: str, cache: Cache) -> Iterator[Writer]:
    """Open or make the store at a resolved location. A new one of which bad input leaves nothing is removed again."""
    objects = Objects(location)
    if Path(location).is_file() or (commits.recovered(objects) is None and not _is_vacant(objects)):
        raise InputError(f"{location} exists and is not a folkrec store, so it is left alone. Use another `--out`.")
    new_folder = not is_remote(location) and not Path(location).exists()
    try:
        with leased(objects) as fence:
            manifest = commits.recovered(objects)
            writer = Writer(fence, manifest or Manifest(), cache)
            if manifest is None:
                writer.commit()
            try:
                yield writer
            except InputError:
                if manifest is None and not writer.snapshot.stages:
                    writer.unmake()
                raise
    finally:
        if new_folder:
            with suppress(OSError):  # it stays if anything is in it
                Path(location).rmdir()


def _is_vacant(objects: Objects) -> bool:
    """Whether there is nothing but what a writer makes before its first commit."""
    names = {
        *objects.children(),
        *(f"{folder}/{name}" for folder in (SCRATCH, COMMITS) for name in objects.children(folder)),
    }
    return names <= {SCRATCH, LEASES, COMMITS}
