"""An input file: its bytes, as they were when it was listed."""

import hashlib
import io
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

from folkrec.core.errors import InputError
from folkrec.core.lazy import lazy
from folkrec.store.bucket import UnmetConditionError
from folkrec.store.objects import Stamp, is_remote, resolve, split, stamp_of

DIGEST_BYTES = 32 << 20
_HASHED_AT_ONCE = 8 << 20
_EDGE_BYTES = 8192
_REMOTE_BUFFER_BYTES = 1 << 20

_previews = threading.local()  # `fetched` has what this thread has read from S3 during a `previewing`


@contextmanager
def previewing() -> Iterator[None]:
    """For looking at a file's start again and again. On S3 it is then fetched once."""
    _previews.fetched = {}
    try:
        yield
    finally:
        del _previews.fetched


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
        fetched, request = getattr(_previews, "fetched", {}), (self._file.location, start, stop)
        if (content := fetched.get(request)) is None:
            content = self._fetch(start, stop)
        if not start:
            fetched[request] = content
        buffer[: len(content)] = content
        return self.seek(len(content), io.SEEK_CUR) - start

    def _fetch(self, start: int, stop: int) -> bytes:
        with self._objects.explained():
            try:
                return self._objects.bucket.get(self._key, (start, stop), self._file.stamp.version)
            except (UnmetConditionError, FileNotFoundError):
                raise self._file.changed() from None


@dataclass(frozen=True)
class InputFile:
    """A file as it was when it was listed. Nothing can be read from it once it has changed."""

    location: str
    name: str  # as the user wrote it
    stamp: Stamp
    from_table: bool = False  # whether the user gave a data frame, and knows of no file

    @property
    def size(self) -> int:
        return self.stamp.size

    @property
    def identity(self) -> int:
        """See `runtime.identity`. The stage's fingerprint has the content, wherever the file has moved."""
        return self.size

    @lazy
    def edges(self) -> tuple[bytes, bytes]:
        """Its first and its last bytes."""
        with self.raw() as raw:
            start = raw.read(_EDGE_BYTES)
            raw.seek(max(self.size - _EDGE_BYTES, 0))
            return start, raw.read(_EDGE_BYTES)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "edges"}

    @contextmanager
    def raw(self) -> Iterator[IO[bytes]]:
        """What was read may be used only after the block has ended well."""
        if is_remote(self.location):
            yield io.BufferedReader(_Remote(self), _REMOTE_BUFFER_BYTES)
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

    def damaged(self, cause: object) -> InputError:
        return InputError(f"{self.name} is damaged or cut off: {cause}. Copy it again.")

    def changed(self) -> InputError:
        return InputError(f"{self.name} changed while it was read. Run again once it is complete.")

    def digest(self, start: int) -> str:
        """The hash of `DIGEST_BYTES` from `start`."""
        digest = hashlib.sha256()
        with self.raw() as file:
            file.seek(start)
            for _ in range(DIGEST_BYTES // _HASHED_AT_ONCE):
                digest.update(file.read(_HASHED_AT_ONCE))
        return digest.hexdigest()


@dataclass(frozen=True)
class MemoryFile(InputFile):
    content: bytes = field(default=b"", repr=False)

    @contextmanager
    def raw(self) -> Iterator[IO[bytes]]:
        yield io.BytesIO(self.content)

    def check_unchanged(self) -> None:
        pass


def named_file(name: str) -> InputFile:
    location = resolve(name)
    if not is_remote(location) and Path(location).exists() and not Path(location).is_file():
        raise InputError(f"{name} is not a regular file. Input is read more than once, so save it to a file first.")
    if (stamp := stamp_of(location)) is None:
        raise InputError(f"{name}: no such file.")
    return InputFile(location, name, stamp)
