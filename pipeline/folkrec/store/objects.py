"""Reads the files below a local folder or an S3 prefix. A store's are written only through a `fence`."""

import os
import re
import shutil
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import NamedTuple, Self, TypeVar
from urllib.parse import urlsplit

import numpy as np

from folkrec.core.arguments import PathLike
from folkrec.core.errors import FolkrecError, InputError
from folkrec.store.bucket import REQUESTS_AT_ONCE, Bucket

A = TypeVar("A")
R = TypeVar("R")


def is_remote(location: str) -> bool:
    return "://" in location


def resolve(location: PathLike) -> str:
    """The one spelling of a location, which means the same in every process."""
    location = os.fspath(location)
    if not is_remote(location):
        return str(Path(location).expanduser().resolve())
    url = urlsplit(location)
    if url.scheme != "s3" or not re.fullmatch(r"[\w.-]+", url.netloc) or "=" in url.query:
        raise InputError(
            "A location is a local path or s3://bucket/key. "
            "Credentials belong in the AWS_* environment variables or in ~/.aws, never in the address."
        )
    return location.rstrip("/")


def each_at_once(request: Callable[[A], R], arguments: Sequence[A], *, remote: bool) -> list[R]:
    """`request` of each argument. Where that is mostly waiting for S3, several wait at once."""
    if not remote or len(arguments) < 2:
        return list(map(request, arguments))
    with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
        return list(pool.map(request, arguments))


@dataclass(frozen=True)
class Objects:
    location: str

    @property
    def bucket(self) -> Bucket:
        return Bucket(self.location)

    @contextmanager
    def explained(self) -> Iterator[None]:
        """Turn a storage failure into a message that says what to do."""
        try:
            yield
        except FileNotFoundError:
            raise
        except OSError as error:
            cause = str(error)
            if "No space left" in cause or "quota exceeded" in cause:
                raise FolkrecError(
                    f"The disk that holds {self.location} is full. "
                    "Free some space and run the same command again: it continues where it stopped."
                ) from None
            raise FolkrecError(f"Cannot use {self.location}: {cause}") from None

    def get(self, key: str, start: int = 0, stop: int | None = None) -> memoryview:
        """These bytes of a file, in writable memory: numba would compile its kernels again for read-only arrays."""
        with self.explained():
            if is_remote(self.location):
                found = self.bucket.get(key, None if stop is None else (start, stop)) if stop != start else b""
                return memoryview(bytearray(found))
            with open(f"{self.location}/{key}", "rb") as file:  # a `Path` takes longer than the read
                content = np.empty((os.fstat(file.fileno()).st_size if stop is None else stop) - start, np.uint8).data
                file.seek(start)
                return content[: file.readinto(content)]

    def find(self, key: str) -> bytes | None:
        """The file's content, or None if there is no such file."""
        with suppress(FileNotFoundError), self.explained(), suppress(IsADirectoryError, NotADirectoryError):
            return bytes(self.get(key)) if is_remote(self.location) else Path(self.location, key).read_bytes()
        return None

    def sizes(self, prefix: str = "") -> dict[str, int]:
        """The size of every file below `prefix`."""
        with self.explained():
            if is_remote(self.location):
                return self.bucket.sizes(prefix)
            found = {}
            for folder, _, names in os.walk(Path(self.location, prefix)):
                key = PurePosixPath(os.path.relpath(folder, self.location))
                for name in names:
                    with suppress(FileNotFoundError):  # a writer has just removed it
                        found[str(key / name)] = Path(folder, name).lstat().st_size
            return found

    def children(self, prefix: str = "") -> dict[str, bool]:
        """The name of all that lies directly below `prefix`, and whether it is a folder or a link to one."""
        with self.explained():
            if is_remote(self.location):
                return {key.rpartition("/")[2]: is_folder for key, is_folder in self.bucket.children(prefix).items()}
            try:
                with os.scandir(Path(self.location, prefix)) as entries:
                    return {entry.name: entry.is_dir() for entry in entries}
            except (FileNotFoundError, NotADirectoryError):
                return {}

    def free_bytes(self) -> float:
        if is_remote(self.location):
            return float("inf")
        folder = Path(self.location)
        return shutil.disk_usage(next(path for path in (folder, *folder.parents) if path.exists())).free


def split(location: str) -> tuple[Objects, str]:
    """A file's folder, and its key there."""
    folder, name = location.rsplit("/", 1) if is_remote(location) else os.path.split(location)
    return Objects(folder), name


class Stamp(NamedTuple):
    """Changes whenever its file does."""

    size: int
    version: str  # the time of the last write, or S3's ETag

    @classmethod
    def of(cls, status: os.stat_result) -> Self:
        return cls(status.st_size, str(status.st_mtime_ns))


def stamp_of(location: str) -> Stamp | None:
    """The stamp of a file, local or remote, or None if there is no such file."""
    objects, key = split(location)
    with suppress(FileNotFoundError), objects.explained(), suppress(NotADirectoryError):
        return Stamp(*objects.bucket.head(key)) if is_remote(location) else Stamp.of(Path(location).stat())
    return None
