"""The one way to change a store's files. It stops working, in every process, once its writer has been replaced.

A writer can stall anywhere, even between a check and the write that the check allowed. So the storage itself
must refuse the late write.
"""

import errno
import os
import shutil
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from folkrec.core.errors import FolkrecError
from folkrec.store.objects import Objects, is_remote, stamp_of

Content = bytes | memoryview


@dataclass(frozen=True)
class Fence(ABC):
    objects: Objects
    folder: str  # the writer's own; whatever is put here goes when the fence is revoked

    identity = "fence"  # see `runtime.identity`

    @staticmethod
    def at(objects: Objects, folder: str) -> "Fence":
        return (_BucketFence if is_remote(objects.location) else _DiskFence)(objects, folder)

    @property
    def holder(self) -> str:
        """The key of the file that says whose fence it is."""
        return f"{self.folder}/holder"

    @abstractmethod
    def open(self, holder: bytes) -> None:
        """Start to work. This happens once: nothing opens a revoked fence again."""

    @abstractmethod
    def revoke(self) -> None: ...

    @abstractmethod
    def is_open(self) -> bool: ...

    @abstractmethod
    def put(self, key: str, *parts: Content) -> None:
        """Write a file, which appears whole or not at all."""

    @abstractmethod
    def renew(self, holder: bytes) -> None: ...

    @abstractmethod
    def create(self, key: str, content: bytes) -> bool:
        """Write a folder's first file. Returns False, having changed nothing, if someone else was first."""

    @abstractmethod
    def delete_file(self, key: str) -> None: ...

    @abstractmethod
    def delete_folder(self, key: str) -> None: ...

    def prune(self, *folders: str) -> None:  # noqa: B027
        """Remove each of these folders if it is empty."""

    def check(self) -> None:
        if not self.is_open():
            raise self.overtaken()

    def overtaken(self) -> FolkrecError:
        return FolkrecError(f"Another folkrec took over {self.objects.location} while this one was stalled.")


class _DiskFence(Fence):
    """Every change is a rename into or out of the writer's folder of drafts, and revoking moves that folder away."""

    @property
    def _drafts(self) -> str:
        return self._path(f"{self.folder}/drafts")

    def open(self, holder: bytes) -> None:
        with self._guarded():
            os.makedirs(self._drafts)
        self.renew(holder)

    def revoke(self) -> None:
        with self.objects.explained(), suppress(FileNotFoundError):
            os.rename(self._drafts, self._path(f"{self.folder}/revoked"))
        shutil.rmtree(self._path(self.folder), ignore_errors=True)

    def is_open(self) -> bool:
        return os.path.isdir(self._drafts)

    def put(self, key: str, *parts: Content) -> None:
        with self._guarded():
            with open(draft := self._new_draft(), "wb") as file:
                file.writelines(parts)
            self._move(draft, self._path(key))

    def renew(self, holder: bytes) -> None:
        self.put(self.holder, holder)

    def create(self, key: str, content: bytes) -> bool:
        folder, name = os.path.split(self._path(key))
        with self._guarded():
            os.mkdir(draft := self._new_draft())
            with open(f"{draft}/{name}", "wb") as file:
                file.write(content)
            try:
                self._move(draft, folder)  # no folder can be renamed over one that holds a file
            except OSError as error:
                if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
                    raise
                return False
        return True

    def delete_file(self, key: str) -> None:
        with self._guarded():
            taken = self._take(key)
            with suppress(FileNotFoundError):
                os.unlink(taken)

    def delete_folder(self, key: str) -> None:
        with self._guarded():
            shutil.rmtree(self._take(key), ignore_errors=True)

    def prune(self, *folders: str) -> None:
        for folder in folders:
            with suppress(OSError):
                os.rmdir(self._path(folder))

    def _path(self, key: str) -> str:
        """As text, since making a `Path` takes as long as writing a small file."""
        return f"{self.objects.location}/{key}"

    def _new_draft(self) -> str:
        return f"{self._drafts}/{os.urandom(16).hex()}"

    def _move(self, draft: str, target: str) -> None:
        try:
            os.replace(draft, target)
        except FileNotFoundError:
            self.check()
            os.makedirs(os.path.dirname(target), exist_ok=True)
            os.replace(draft, target)

    def _take(self, key: str) -> str:
        """Move it out of the store, if it is there."""
        try:
            os.rename(self._path(key), draft := self._new_draft())
        except FileNotFoundError:
            self.check()
        return draft

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            with self.objects.explained():
                yield
        except FileNotFoundError as error:
            self.check()
            raise FolkrecError(f"{error.filename} vanished during the run. Run the same command again.") from None


class _BucketFence(Fence):
    """A file is replaced only if it has not changed since before the fence was last seen open.

    S3 has no such condition for deleting. What a late delete removes is found missing, and `run` mends it.
    """

    def open(self, holder: bytes) -> None:
        self._put_new(self.holder, holder)

    def revoke(self) -> None:
        self._delete([self.holder])
        self._delete(list(self.objects.sizes(self.folder)))

    def is_open(self) -> bool:
        return stamp_of(f"{self.objects.location}/{self.holder}") is not None

    def put(self, key: str, *parts: Content) -> None:
        content = b"".join(parts)
        while not (self._put_new(key, content) or self._replace(key, content)):
            continue  # a second run of the same task got in between

    def renew(self, holder: bytes) -> None:
        self._replace(self.holder, holder)

    def create(self, key: str, content: bytes) -> bool:
        self.check()
        return self._put_new(key, content) or self.objects.find(key) == content  # a retry can meet its own first try

    def delete_file(self, key: str) -> None:
        self.check()
        self._delete([key])

    def delete_folder(self, key: str) -> None:
        keys = list(self.objects.sizes(key))
        self.check()
        self._delete(keys)

    def _put_new(self, key: str, content: bytes) -> bool:
        return self._put_if(None, key, content)

    def _replace(self, key: str, content: bytes) -> bool:
        before = stamp_of(f"{self.objects.location}/{key}")
        self.check()
        return before is not None and self._put_if(before.version, key, content)

    def _put_if(self, version: str | None, key: str, content: bytes) -> bool:
        with self.objects.explained():
            return self.objects.bucket.put_if(key, content, version)

    def _delete(self, keys: list[str]) -> None:
        with self.objects.explained():
            self.objects.bucket.delete(keys)
