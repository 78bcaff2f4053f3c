"""Whole files below a local folder or an S3 prefix, written atomically."""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import numpy as np
import obstore
from obstore.exceptions import BaseError
from obstore.store import LocalStore, S3Store

from folkrec.core.arguments import PathLike
from folkrec.core.errors import FolkrecError, InputError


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
            "Credentials belong in the AWS_* environment variables, never in the address."
        )
    return location.rstrip("/")


@lru_cache(maxsize=64)
def _backend(location: str, aws_environment: tuple[tuple[str, str], ...]) -> LocalStore | S3Store:
    """Credentials come from each process's own environment, so that no task graph carries them."""
    if not is_remote(location):
        return LocalStore(location)
    bucket, _, prefix = location.removeprefix("s3://").partition("/")
    plain = any("ENDPOINT" in name and value.startswith("http://") for name, value in aws_environment)
    retries: Any = {"max_retries": 5}
    return S3Store(bucket, prefix=prefix or None, client_options={"allow_http": plain}, retry_config=retries)


@dataclass(frozen=True)
class Objects:
    location: str

    @property
    def backend(self) -> LocalStore | S3Store:
        names = [name for name in os.environ if name.startswith("AWS_")] if is_remote(self.location) else []
        return _backend(self.location, tuple((name, os.environ[name]) for name in names))

    @contextmanager
    def explained(self) -> Iterator[None]:
        """Turn a storage failure into a message that says what to do."""
        try:
            yield
        except FileNotFoundError:
            raise
        except (BaseError, OSError) as error:
            cause = str(error).split("\n\nDebug source")[0]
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
                span: Any = {} if stop is None else {"range": (start, stop)}
                found = obstore.get(self.backend, key, options=span).bytes() if stop != start else b""
                return memoryview(bytearray(found))
            with Path(self.location, key).open("rb") as file:  # several times quicker than through obstore
                content = np.empty((os.fstat(file.fileno()).st_size if stop is None else stop) - start, np.uint8).data
                file.seek(start)
                return content[: file.readinto(content)]

    def find(self, key: str) -> bytes | None:
        """The file's content, or None if there is no such file."""
        if not is_remote(self.location) and not Path(self.location, key).is_file():
            return None
        try:
            return bytes(self.get(key))
        except FileNotFoundError:
            return None

    def put(self, key: str, content: bytes | memoryview | Path) -> None:
        with self.explained():
            obstore.put(self.backend, key, content, use_multipart=isinstance(content, Path))

    def sizes(self, prefix: str = "") -> dict[str, int]:
        """The size of every file below `prefix`."""
        if not is_remote(self.location) and not Path(self.location, prefix).is_dir():
            return {}
        with self.explained():
            return {entry["path"]: entry["size"] for entry in obstore.list(self.backend, prefix).collect()}

    def children(self, prefix: str = "") -> list[str]:
        """The files and folders directly below `prefix`."""
        if not is_remote(self.location) and not Path(self.location, prefix).is_dir():
            return []
        with self.explained():
            listing = obstore.list_with_delimiter(self.backend, prefix)
        return [*listing["common_prefixes"], *(entry["path"] for entry in listing["objects"])]

    def delete(self, prefix: str) -> None:
        """Remove everything below `prefix`."""
        with self.explained():
            if not is_remote(self.location):
                shutil.rmtree(Path(self.location, prefix), ignore_errors=True)
            elif keys := list(self.sizes(prefix)):
                obstore.delete(self.backend, keys)

    def free_bytes(self) -> float:
        if is_remote(self.location):
            return float("inf")
        folder = Path(self.location)
        return shutil.disk_usage(next(path for path in (folder, *folder.parents) if path.exists())).free


def split(location: str) -> tuple[Objects, str]:
    """A file's folder, and its key there."""
    folder, name = location.rsplit("/", 1) if is_remote(location) else os.path.split(location)
    return Objects(folder), name


def size_of(location: str) -> int:
    """The size of a file, local or remote."""
    objects, key = split(location)
    try:
        if not is_remote(location):
            return Path(location).stat().st_size
        with objects.explained():
            return obstore.head(objects.backend, key)["size"]
    except (FileNotFoundError, NotADirectoryError):
        raise InputError(f"{location}: no such file.") from None
