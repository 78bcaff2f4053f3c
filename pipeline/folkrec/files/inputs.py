"""Finds the input files, opens them, and fingerprints their content."""

import bz2
import glob
import gzip
import hashlib
import io
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import IO, Any

import obstore
import pyarrow as pa
from obstore.exceptions import PreconditionError

from folkrec.core.errors import InputError
from folkrec.store.objects import Objects, Stamp, is_remote, resolve, split, stamp_of

DIGEST_BYTES = 32 << 20
_COMPRESSIONS = {b"\x1f\x8b": "gzip", b"BZh91AY": "bzip2", b"\x28\xb5\x2f\xfd": "zstd"}
_COMPRESSED_SUFFIXES = {".gz": "gzip", ".bz2": "bzip2", ".zst": "zstd", ".zstd": "zstd"}
_DATA_SUFFIXES = {"", ".csv", ".tsv", ".tab", ".psv", ".txt", ".dat", ".parquet", ".pq", ".jsonl", ".ndjson", ".json"}


class _Remote(io.RawIOBase):
    """A seekable file on S3."""

    def __init__(self, file: "InputFile") -> None:
        self._file, self._position = file, 0
        self._objects, self._key = split(file.location)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = offset + {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._file.size}[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        start, stop = self._position, min(self._position + len(buffer), self._file.size)
        if stop <= start:
            return 0
        options: Any = {"range": (start, stop), "if_match": self._file.stamp.version}
        with self._objects.explained():
            try:
                content = obstore.get(self._objects.bucket, self._key, options=options).bytes()
            except (PreconditionError, FileNotFoundError):
                raise self._file.changed() from None
        buffer[: len(content)] = memoryview(content)
        return self.seek(len(content), io.SEEK_CUR) - start


@dataclass(frozen=True)
class InputFile:
    """A file as it was when it was listed. Nothing can be read from it once it has changed."""

    location: str
    name: str  # as the user wrote it
    stamp: Stamp

    @property
    def size(self) -> int:
        return self.stamp.size

    @property
    def identity(self) -> int:
        """See `runtime.identity`. The stage's fingerprint has the content, wherever the file has moved."""
        return self.size

    @contextmanager
    def raw(self) -> Iterator[IO[bytes]]:
        """What was read may be used only after the block has ended well."""
        if is_remote(self.location):
            yield io.BufferedReader(_Remote(self), 1 << 20)
            return
        try:
            file = Path(self.location).open("rb")  # noqa: SIM115
        except OSError as error:
            raise InputError(f"{self.name}: {error.strerror or 'cannot be read'}.") from None
        with file:
            try:
                yield file
            finally:  # also after an error, of which a change is the true cause
                if Stamp.of(os.fstat(file.fileno())) != self.stamp:
                    raise self.changed() from None

    def check_unchanged(self) -> None:
        if stamp_of(self.location) != self.stamp:
            raise self.changed()

    def changed(self) -> InputError:
        return InputError(f"{self.name} changed while it was read. Run again once it is complete.")

    def compression(self) -> str | None:
        with self.raw() as file:
            start = file.read(8)
        by_content = (name for magic, name in _COMPRESSIONS.items() if start.startswith(magic))
        return next(by_content, None) or _COMPRESSED_SUFFIXES.get(PurePosixPath(self.name).suffix.lower())

    @contextmanager
    def unpacked(self) -> Iterator[IO[bytes]]:
        compression = self.compression()
        with self.raw() as file:
            try:
                match compression:
                    case "gzip":
                        yield gzip.GzipFile(fileobj=file)  # type: ignore[misc]
                    case "bzip2":
                        yield bz2.BZ2File(file)
                    case "zstd":
                        yield io.BufferedReader(pa.CompressedInputStream(file, "zstd"))
                    case _:
                        yield file
            except (EOFError, OSError, zlib.error) as error:
                raise InputError(f"{self.name} is damaged or cut off: {error}. Copy it again.") from None

    def digest(self, start: int) -> str:
        """The hash of `DIGEST_BYTES` from `start`."""
        digest = hashlib.sha256()
        with self.raw() as file:
            file.seek(start)
            for _ in range(DIGEST_BYTES >> 20):
                digest.update(file.read(1 << 20))
        return digest.hexdigest()


def named_file(name: str) -> InputFile:
    location = resolve(name)
    if not is_remote(location) and Path(location).exists() and not Path(location).is_file():
        raise InputError(f"{name} is not a regular file. Input is read more than once, so save it to a file first.")
    if (stamp := stamp_of(location)) is None:
        raise InputError(f"{name}: no such file.")
    return InputFile(location, name, stamp)


def matches(pattern: str) -> tuple[list[str], bool]:
    """The data files that a path, folder or glob stands for, and whether it named one file outright."""
    names = _expand_remote(resolve(pattern)) if is_remote(pattern) else _expand_local(pattern)
    if names is None:
        return [pattern], True
    if not names:
        raise InputError(f"{pattern} matches no data file.")
    return sorted(names), False


def _is_data(path: PurePosixPath) -> bool:
    """Whether a file in a folder, given relative to it, is more than a marker, a note or a hidden file."""
    plain = path.with_suffix("") if path.suffix.lower() in _COMPRESSED_SUFFIXES else path
    hidden = any(part.startswith((".", "_", "~$")) for part in path.parts)
    note = plain.stem.lower() in ("readme", "license", "licence")
    return (plain.suffix.lower() in _DATA_SUFFIXES or plain.suffix[1:].isdigit()) and not hidden and not note


def _expand_local(pattern: str) -> list[str] | None:
    path = Path(pattern).expanduser()
    if path.is_dir():
        found = [file for file in path.rglob("*") if _is_data(PurePosixPath(file.relative_to(path)))]
    elif not path.exists() and glob.has_magic(pattern):
        found = []
        for match in map(Path, glob.glob(str(path), recursive=True)):  # noqa: PTH207
            found += map(Path, _expand_local(str(match)) or ()) if match.is_dir() else [match]
    else:
        return None
    files = {file for file in found if file.is_file()}
    return [str(file) for file in files if not any((folder / "zarr.json").exists() for folder in file.parents)]


def _expand_remote(pattern: str) -> list[str] | None:
    folder = pattern
    while glob.has_magic(folder):
        folder = folder.rsplit("/", 1)[0]
    keys = [PurePosixPath(key) for key in Objects(folder).sizes()]
    if folder == pattern and not keys:
        return None
    stores = {key.parent for key in keys if key.name == "zarr.json"}
    keys = [key for key in keys if stores.isdisjoint(key.parents)]
    if folder == pattern:
        return [f"{folder}/{key}" for key in keys if _is_data(key)]
    return [f"{folder}/{key}" for key in keys if fnmatchcase(f"{folder}/{key}", pattern)]
