"""The files that folkrec writes for its user. Each appears whole or not at all, and never replaces an input.

Unasked, an output replaces only what folkrec itself wrote there. A hidden receipt beside the file says what that was.
"""

import json
import os
import shutil
import stat
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from folkrec.core.arguments import PathLike
from folkrec.core.digests import stream_digest
from folkrec.core.errors import FolkrecError, InputError
from folkrec.files.inputs import InputFile, named_file
from folkrec.files.marks import kind_of, mark_of
from folkrec.files.temporary import temporary_folder
from folkrec.store.objects import is_remote, resolve, split, stamp_of


def _unheard(_: str) -> None:
    pass


@dataclass
class Output:
    """Making one checks the target, so that a bad one is refused before any work is done."""

    target: PathLike
    kind: str
    inputs: Collection[str] = ()  # the `mark_of` each
    force: bool = False
    note: Callable[[str], None] = _unheard
    replaceable: bool = True  # whether a later output of its kind may take its place

    def __post_init__(self) -> None:
        self.location = resolve(self.target)
        self.is_device = not is_remote(self.location) and _is_device(self.target)
        if not self.is_device:
            self._check_place()
            self._check_occupant()

    @contextmanager
    def writing(self) -> Iterator[IO[bytes]]:
        """A file to write, which becomes the target if the block ends well. A device is written through."""
        with _explained(self.target):
            if self.is_device:
                with Path(self.target).open("wb") as sink:
                    yield sink
                return
            with folder_beside(self.location) as folder:
                with (draft := folder / "draft").open("wb") as sink:
                    yield sink
                self._replace_by(draft)

    def write(self, content: bytes) -> None:
        with self.writing() as sink:
            sink.write(content)

    def _check_place(self) -> None:
        if is_remote(self.location):
            return
        path = Path(self.target).expanduser()
        if path.is_dir():
            raise InputError(f"{self.target} is a folder. Give a file name.")
        if path.exists() and not path.is_file():
            raise InputError(f"{self.target} is a pipe, a socket or a disk. Give the name of a regular file.")
        check_folder(Path(self.location).parent, self.target)

    def _check_occupant(self) -> None:
        self._stamp = stamp_of(self.location)
        self._occupant: str | None = None  # its digest, where its receipt has it
        self._keep_occupant = False
        if self._stamp is None:
            return
        file = InputFile(self.location, os.fspath(self.target), self._stamp)
        if mark_of(file) in self.inputs:
            raise InputError(f"{self.target} is an input, and an output never replaces one. Choose another name.")
        if self.force or not file.size:
            return
        receipt, remedy = _read_receipt(self.location), "Choose another name, or use `--force`."
        if not self.replaceable or (receipt.get("kind") or kind_of(file)) != self.kind:
            raise InputError(f"{self.target} exists and is not an earlier folkrec {self.kind} file. {remedy}")
        with file.raw() as raw:
            self._occupant = stream_digest(raw)
        if receipt and self._occupant not in receipt.get("digests", ()):
            raise InputError(f"{self.target} has been changed since folkrec wrote it. {remedy}")
        self._keep_occupant = not receipt

    def _replace_by(self, draft: Path) -> None:
        if stamp_of(self.location) != self._stamp:
            self._check_occupant()
        with draft.open("rb") as file:
            new = stream_digest(file)
        if self._keep_occupant and new != self._occupant:
            self._copy_aside(draft.with_name("earlier"))
        if self.replaceable:
            # It names the old content too, in case we are stopped between the two moves.
            receipt = {"kind": self.kind, "digests": [new, *filter(None, [self._occupant])]}
            draft.with_name("receipt").write_text(json.dumps(receipt))
            _move(draft.with_name("receipt"), _receipt_of(self.location), like=self.location)
        _move(draft, self.location, like=self.location)

    def _copy_aside(self, copy: Path) -> None:
        with named_file(self.location).raw() as source, copy.open("wb") as sink:
            shutil.copyfileobj(source, sink)
        _move(copy, kept := f"{self.location}.{self._occupant}.bak", like=self.location)
        self.note(f"No receipt says whether {self.target} had been edited, so its content is kept as {kept}.")


@contextmanager
def scratch_file(location: str) -> Iterator[IO[bytes]]:
    """To write in a place that is folkrec's own. It too appears whole."""
    with _explained(location), folder_beside(location) as folder:
        with (draft := folder / "draft").open("wb") as sink:
            yield sink
        _move(draft, location, like=location)


@contextmanager
def folder_beside(location: str) -> Iterator[Path]:
    """A temporary one, from which a file reaches the location by a rename where that is possible."""
    parent = None if is_remote(location) or _is_device(location) else Path(location).parent
    with ExitStack() as stack:
        with _explained(location):
            if parent:
                parent.mkdir(parents=True, exist_ok=True)
            folder = stack.enter_context(temporary_folder(parent))
        yield folder


@contextmanager
def _explained(target: PathLike) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise FolkrecError(f"Cannot write {target}: {error.strerror or error}.") from None


def _receipt_of(location: str) -> str:
    objects, name = split(location)
    return f"{objects.location}/.{name}.folkrec"


def _read_receipt(location: str) -> dict[str, Any]:
    objects, name = split(_receipt_of(location))
    with suppress(ValueError, TypeError):
        return dict(json.loads(objects.find(name) or b""))
    return {}


def is_as_written(file: InputFile) -> bool:
    """Whether a receipt, or the name of a copy that was kept, shows that folkrec left just this content here."""
    with file.raw() as raw:
        digest = stream_digest(raw)
    return file.location.endswith(f".{digest}.bak") or digest in _read_receipt(file.location).get("digests", ())


def check_folder(folder: Path, target: PathLike) -> None:
    """Refuse a local folder, present or still to be made, in which `target` cannot be written."""
    folders = (folder, *folder.parents)
    nearest = next(place for place in folders if place.exists())
    if not nearest.is_dir():
        raise InputError(f"{target} cannot be written, because {nearest} is a file and not a folder.")
    if any((place / "zarr.json").exists() for place in folders):
        raise InputError(f"{target} lies inside a store. Choose a place beside it.")
    if not os.access(nearest, os.W_OK):
        raise InputError(f"{target} cannot be written, because {nearest} is read-only.")


def _is_device(target: PathLike) -> bool:
    """Such as /dev/null or a terminal."""
    return Path(target).is_char_device()


def _move(draft: Path, location: str, *, like: str) -> None:
    """Put a local file in its place, as private or as shared as the file at `like` is."""
    if is_remote(location):
        objects, key = split(location)
        with objects.explained():
            objects.bucket.upload(key, draft)
        return
    with suppress(FileNotFoundError):
        status = Path(like).stat()
        for owner in ({"group": status.st_gid}, {"user": status.st_uid}):
            with suppress(OSError, AttributeError):  # not everyone, nor every system, may give a file away
                shutil.chown(draft, **owner)
        draft.chmod(stat.S_IMODE(status.st_mode))
    draft.replace(location)
