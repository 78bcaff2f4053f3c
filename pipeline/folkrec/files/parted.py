"""An output that is a folder of Parquet parts, which tasks write side by side.

On a disk, the new folder takes the old one's place when it is complete. S3 has no such move, so there `_SUCCESS` is
absent while the parts change.
"""

import os
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from folkrec.core.arguments import PathLike
from folkrec.core.errors import FolkrecError, InputError
from folkrec.files.inputs import named_file
from folkrec.files.marks import mark_of
from folkrec.files.outputs import Output, check_folder, folder_beside, is_as_written, scratch_file
from folkrec.store.objects import Objects, is_remote, resolve

COMPLETE = "_SUCCESS"
_PART = re.compile(r"part-\d+\.parquet")
_RECEIPT = re.compile(rf"\.({_PART.pattern})\.folkrec")


def is_folder_name(target: PathLike) -> bool:
    return os.fspath(target).endswith(("/", os.sep))


@dataclass
class PartedOutput:
    """As for an `Output`, making one checks the target. Even `force` replaces nothing but parts."""

    target: PathLike
    kind: str
    inputs: Collection[str] = ()
    force: bool = False

    def __post_init__(self) -> None:
        self.location = resolve(self.target)
        if not is_remote(self.location):
            check_folder(Path(self.location), self.target)
        self._check_occupants()

    @contextmanager
    def writing(self, count: int) -> Iterator[list[Output]]:
        """The parts, for any process to write."""
        names = [f"part-{number:0{max(len(str(count)), 5)}}.parquet" for number in range(count)]
        with self._in_bucket(names) if is_remote(self.location) else self._on_disk() as folder:
            yield [Output(f"{folder}/{name}", self.kind, force=True) for name in names]
            if not Objects(folder).children().keys() >= set(names):
                raise FolkrecError(f"The workers did not write to the same {self.target}. Every host must mount it.")
            with scratch_file(f"{folder}/{COMPLETE}"):
                pass

    @contextmanager
    def _on_disk(self) -> Iterator[str]:
        target = Path(self.location)
        with folder_beside(self.location) as work:
            (draft := work / "new").mkdir()
            yield str(draft)
            self._check_occupants()
            with Objects(self.location).explained():
                with suppress(FileNotFoundError):
                    draft.chmod(target.stat().st_mode)
                    target.rename(work / "old")
                draft.rename(target)

    @contextmanager
    def _in_bucket(self, names: Collection[str]) -> Iterator[str]:
        objects = Objects(self.location)
        self._check_occupants()
        with objects.explained():
            objects.bucket.delete([COMPLETE])
            objects.bucket.delete([name for name in objects.children() if _part_of(name) not in names])
        yield self.location

    def _check_occupants(self) -> None:
        for name in Objects(self.location).children():
            if name != COMPLETE and not _part_of(name):
                raise InputError(f"{self.target} holds {name}, which is no part of an export. Choose another folder.")
            if _PART.fullmatch(name):
                file = named_file(f"{self.location}/{name}")
                if mark_of(file) in self.inputs:
                    raise InputError(f"{self.target} holds an input, which an output never replaces.")
                if not self.force and not is_as_written(file):
                    raise InputError(
                        f"{file.name} is not as folkrec wrote it. Choose another folder, or use `--force`."
                    )


def _part_of(name: str) -> str | None:
    """The part that a file is, or is the receipt of."""
    receipt = _RECEIPT.fullmatch(name)
    return receipt[1] if receipt else name if _PART.fullmatch(name) else None
