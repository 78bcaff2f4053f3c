"""An input file: its bytes, as they were when it was listed."""

import hashlib
import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

import obstore
from obstore.exceptions import PreconditionError

from folkrec.core.errors import InputError
from folkrec.store.objects import Stamp, is_remote, resolve, split, stamp_of

DIGEST_BYTES = 32 << 20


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
    from_table: bool = False  # whether the user gave a data frame, and knows of no file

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

    def damaged(self, cause: object) -> InputError:
        return InputError(f"{self.name} is damaged or cut off: {cause}. Copy it again.")

    def changed(self) -> InputError:
        return InputError(f"{self.name} changed while it was read. Run again once it is complete.")

    def digest(self, start: int) -> str:
        """The hash of `DIGEST_BYTES` from `start`."""
        digest = hashlib.sha256()
        with self.raw() as file:
            file.seek(start)
            for _ in range(DIGEST_BYTES >> 20):
                digest.update(file.read(1 << 20))
        return digest.hexdigest()


@dataclass(frozen=True)
class MemoryFile(InputFile):
    content: bytes = field(default=b"", repr=False)

    @contextmanager
    def raw(self) -> Iterator[IO[bytes]]:
        yield io.BytesIO(self.content)


def named_file(name: str) -> InputFile:
    location = resolve(name)
    if not is_remote(location) and Path(location).exists() and not Path(location).is_file():
        raise InputError(f"{name} is not a regular file. Input is read more than once, so save it to a file first.")
    if (stamp := stamp_of(location)) is None:
        raise InputError(f"{name}: no such file.")
    return InputFile(location, name, stamp)
