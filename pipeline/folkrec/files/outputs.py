"""The files that folkrec writes for its user. Each appears whole or not at all, and never replaces an input."""

import hashlib
import re
import tempfile
import uuid
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from folkrec.core.arguments import PathLike
from folkrec.core.errors import FolkrecError, InputError
from folkrec.store.objects import is_remote, resolve, size_of, split

_EDGE_BYTES = 8192
# How each kind of output starts or, in Parquet's footer, how it is marked.
_SIGNATURES = {
    "export": rb"\A(\xef\xbb\xbf)?\W*user\W+rank\W+item\W+score\W+source\W+method"
    rb'|\A\{"user": ?".*?", ?"rank": ?\d+, ?"item": ?".*"source"',
    "bad rows": rb'\A\{"file": ".*", "line": \d+, "cause": ',
    "per-user results": rb'\A\W*method\W+repeat\W+user\W|\A\{"method": ?".*?", ?"repeat": ?\d+, ?"user"',
    "report": rb'\A<!DOCTYPE html>\s*<html lang="en" data-generator="folkrec"',
    "config": rb"\A# Chosen by folkrec",
    "plot": rb"(?s)\A(<\?xml|\x89PNG).*folkrec",
}
_PARQUET_MARK = re.compile(rb"folkrec output: ([a-z -]+);")


def parquet_mark(kind: str) -> dict[str, str]:
    return {"written by": f"folkrec output: {kind};"}


def kind_of(location: str) -> str | None:
    """Which kind of folkrec output an existing file is, if any."""
    objects, key = split(location)
    size = size_of(location)
    start = bytes(objects.get(key, 0, min(size, _EDGE_BYTES)))
    if start.startswith(b"PAR1"):
        mark = _PARQUET_MARK.search(bytes(objects.get(key, max(size - _EDGE_BYTES, 0), size)))
        return mark[1].decode() if mark else None
    return next((kind for kind, signature in _SIGNATURES.items() if re.search(signature, start)), None)


def mark_of(location: str) -> str:
    """A cheap mark of a file's content, by which a store knows its inputs wherever they have moved."""
    objects, key = split(location)
    size = size_of(location)
    edges = objects.get(key, 0, min(size, _EDGE_BYTES)), objects.get(key, max(size - _EDGE_BYTES, 0), size)
    return f"{size} {hashlib.sha256(b''.join(edges)).hexdigest()[:16]}"


def check_writable(target: PathLike, kind: str, *, inputs: Collection[str] = (), force: bool = False) -> None:
    """Refuse a target in a store, one with the `mark_of` an input or, without `force`, any but an earlier `kind`."""
    location = resolve(target)
    if not is_remote(location):
        if Path(location).is_dir():
            raise InputError(f"{target} is a folder. Give a file name.")
        if file := next((parent for parent in Path(location).parents if parent.is_file()), None):
            raise InputError(f"{target} cannot be written, because {file} is a file and not a folder.")
        if any((folder / "zarr.json").exists() for folder in Path(location).parents):
            raise InputError(f"{target} lies inside a store. Choose a place beside it.")
    try:
        size = size_of(location)
    except InputError:
        return
    if mark_of(location) in inputs:
        raise InputError(f"{target} is an input, and an output never replaces one. Choose another name.")
    if size and not force and kind_of(location) != kind:
        raise InputError(
            f"{target} exists and is not an earlier folkrec {kind} file. Choose another name, or use --force."
        )


@contextmanager
def replacing(target: PathLike) -> Iterator[Path]:
    """A local file to write, which becomes `target` if the block ends well."""
    location = resolve(target)
    objects, key = split(location)
    draft = Path(tempfile.gettempdir() if is_remote(location) else objects.location, f".{uuid.uuid4().hex}.partial")
    try:
        draft.parent.mkdir(parents=True, exist_ok=True)
        yield draft
        if is_remote(location):
            objects.put(key, draft)
        else:
            draft.replace(location)
    except OSError as error:
        raise FolkrecError(f"Cannot write {target}: {error.strerror or error}.") from None
    finally:
        if draft.exists():
            draft.unlink()
