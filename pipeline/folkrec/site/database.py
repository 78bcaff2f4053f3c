"""One SQLite file, on a disk or on S3. A write has reached the storage when it returns."""

import os
import sqlite3
import threading
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from folkrec.core.errors import FolkrecError
from folkrec.store.objects import is_remote, split, stamp_of

T = TypeVar("T")
_PATIENCE_SECONDS = 30  # with another process's write
# Without a write-ahead log, a reader needs no right to write, and what is deleted is overwritten at once.
_PRAGMAS = "PRAGMA synchronous = EXTRA; PRAGMA secure_delete = ON"


class Database:
    """Safe for threads. It comes into being, by `prepare`, at the first write; until then it reads as prepared."""

    def __init__(self, location: str, prepare: Callable[[sqlite3.Connection], None]) -> None:
        self.location, self.prepare = location, prepare
        self._own, self._is_remote = threading.local(), is_remote(location)

    def exists(self) -> bool:
        return stamp_of(self.location) is not None

    def rows(self, query: str, values: Sequence[Any] = ()) -> list[Any]:
        try:
            return self._connection().execute(query, values).fetchall()
        except sqlite3.Error as error:
            raise self._failure(error) from None

    def refresh(self) -> None:
        """On S3, reads go by the copy that this fetches."""
        if self._is_remote:
            stamp = stamp_of(self.location)
            if not hasattr(self._own, "connection") or stamp != self._own.stamp:
                self._own.stamp, self._own.connection = stamp, self._copy()

    def write(self, change: Callable[[sqlite3.Connection], T]) -> T:
        """All of the change, or none of it."""
        with self._explained():
            if self._is_remote:
                return self._write_remote(change)
            self._create()
            with (connection := self._connection()):
                connection.execute("BEGIN IMMEDIATE")
                return change(connection)

    def compact(self) -> None:
        """Leave no trace of what was deleted, even in a page's slack."""
        if not self._is_remote:
            self.rows("VACUUM")

    def _connection(self) -> sqlite3.Connection:
        if not hasattr(self._own, "connection"):
            if self._is_remote:
                self.refresh()
            elif not self.exists():
                return self._blank()
            else:
                address = f"{Path(self.location).as_uri()}?mode=rw"
                connection = sqlite3.connect(address, _PATIENCE_SECONDS, isolation_level=None, uri=True)
                connection.executescript(_PRAGMAS)
                self._own.connection = connection
        return self._own.connection

    def _blank(self) -> sqlite3.Connection:
        self.prepare(connection := sqlite3.connect(":memory:", isolation_level=None))
        return connection

    def _create(self) -> None:
        """It appears whole, and never over one that another process has just made."""
        if hasattr(self._own, "connection") or self.exists():
            return
        draft = Path(f"{self.location}.{uuid.uuid4().hex}.partial")
        try:
            with closing(self._blank()) as blank, closing(sqlite3.connect(draft)) as saved:
                blank.backup(saved)
            with suppress(FileExistsError):
                os.link(draft, self.location)
        finally:
            draft.unlink(missing_ok=True)

    def _copy(self) -> sqlite3.Connection:
        objects, key = split(self.location)
        if (content := objects.find(key)) is None:
            return self._blank()
        (connection := sqlite3.connect(":memory:", isolation_level=None)).deserialize(content)
        return connection

    def _write_remote(self, change: Callable[[sqlite3.Connection], T]) -> T:
        objects, key = split(self.location)
        while True:
            stamp = stamp_of(self.location)
            with closing(self._copy()) as connection:
                result = change(connection)
                connection.execute("VACUUM")
                content = connection.serialize()
            with objects.explained():
                is_saved = objects.bucket.put_if(key, content, stamp.version if stamp else None)
            if is_saved or objects.find(key) == content:  # a repeated request can meet its own first try
                self.refresh()
                return result

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            raise self._failure(error) from None

    def _failure(self, error: Exception) -> FolkrecError:
        return FolkrecError(f"Cannot use {self.location}: {error}.")
