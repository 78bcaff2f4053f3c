"""What has happened at a site beside its input files: posts sent and deleted, blocked items and forgotten users.

Every write moves the journal's position on. A night records the position up to which it has the changes.
"""

import json
import os
import sqlite3
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from folkrec.core.errors import InputError
from folkrec.core.forgetting import Forgotten
from folkrec.site.database import Database

_SCHEMA = """
CREATE TABLE state (position INTEGER, blocks_at INTEGER, forgotten_at INTEGER, erasures_at INTEGER, key BLOB);
CREATE TABLE changes (position INTEGER PRIMARY KEY, user TEXT, item TEXT, tags TEXT, time INTEGER);
CREATE INDEX changes_by_user ON changes (user, position);
CREATE TABLE blocks (item TEXT PRIMARY KEY);
CREATE TABLE forgotten (digest BLOB PRIMARY KEY);
PRAGMA user_version = 1;
"""
_STATE = (
    "SELECT position, blocks_at, forgotten_at, erasures_at, (SELECT ifnull(max(position), 0) FROM changes) FROM state"
)
_KEY_BYTES = 16
_PAGE_ROWS = 20_000  # read at once, since no write can end during a read


class State(NamedTuple):
    position: int
    blocks_at: int  # the position at which the blocks last changed
    forgotten_at: int  # and the forgotten users
    erasures_at: int  # and at which one was last added, so that a night from before may hold them
    changes_at: int  # and at which a post was last sent or deleted


class Change(NamedTuple):
    user: str
    item: str
    tags: Sequence[str] | None  # None if the post was deleted
    time: int


def _prepare(connection: sqlite3.Connection) -> None:
    connection.executescript(_SCHEMA)
    connection.execute("INSERT INTO state VALUES (0, 0, 0, 0, ?)", [os.urandom(_KEY_BYTES)])


class Journal:
    """Doing any write a second time changes nothing that a list depends on."""

    def __init__(self, location: str) -> None:
        self.database = Database(location, _prepare)

    def create(self) -> None:
        if not self.database.exists():
            self.database.write(lambda _: None)

    def state(self) -> State:
        self.database.refresh()
        return State(*self.database.rows(_STATE)[0])

    def blocks(self) -> list[str]:
        return [item for (item,) in self.database.rows("SELECT item FROM blocks")]

    def forgotten(self) -> Forgotten:
        ((key,),) = self.database.rows("SELECT key FROM state")
        return Forgotten(key, frozenset(digest for (digest,) in self.database.rows("SELECT digest FROM forgotten")))

    def changes_of(self, user: str, after: int) -> list[Change]:
        """In order. Nothing of a post comes before its deletion."""
        query = "SELECT user, item, tags, time FROM changes WHERE user = ? AND position > ? ORDER BY position"
        return [_change(*row) for row in self.database.rows(query, [user, after])]

    def changed_users(self, after: int) -> set[str]:
        return {user for (user,) in self.database.rows("SELECT user FROM changes WHERE position > ?", [after])}

    def pages(self, after: int, until: int, *, of_posts: bool) -> Iterator[dict[int, Change]]:
        """The posts, or else the deletions, by their positions."""
        query = "SELECT * FROM changes WHERE position > ? AND position <= ? AND (tags NOT NULL) = ? ORDER BY position"
        while rows := self.database.rows(f"{query} LIMIT {_PAGE_ROWS}", [after, until, of_posts]):
            yield {position: _change(*row) for position, *row in rows}
            after = rows[-1][0]

    def positions_of(self, pairs: Iterable[tuple[str, str]], until: int) -> list[int]:
        """Those of the posts of these pairs."""
        query = "SELECT position FROM changes WHERE user = ? AND item = ? AND tags NOT NULL AND position <= ?"
        return [position for pair in pairs for (position,) in self.database.rows(query, [*pair, until])]

    def record(self, changes: Sequence[Change]) -> None:
        """A post of a forgotten user refuses them all."""

        def write(connection: sqlite3.Connection) -> None:
            for number, change in enumerate(changes):
                if _is_forgotten(connection, change.user):
                    if change.tags is None:
                        continue
                    raise ForgottenError(
                        f"The user of post {number + 1} has been forgotten. `folkrec forget --undo` lets them post."
                    )
                _insert(connection, change)

        self.database.write(write)

    def set_blocked(self, items: Collection[str], *, blocked: bool) -> None:
        query = "INSERT OR IGNORE INTO blocks VALUES (?)" if blocked else "DELETE FROM blocks WHERE item = ?"

        def write(connection: sqlite3.Connection) -> None:
            if connection.executemany(query, [[item] for item in items]).rowcount > 0:
                connection.execute("UPDATE state SET blocks_at = ?", [_advance(connection)])

        self.database.write(write)

    def set_forgotten(self, users: Collection[str], *, forgotten: bool) -> None:
        query = "INSERT OR IGNORE INTO forgotten VALUES (?)" if forgotten else "DELETE FROM forgotten WHERE digest = ?"

        def write(connection: sqlite3.Connection) -> None:
            if connection.executemany(query, [[_digest(connection, user)] for user in users]).rowcount > 0:
                connection.execute("UPDATE state SET forgotten_at = ?", [_advance(connection)])
                if forgotten:
                    connection.execute("UPDATE state SET erasures_at = position")
                    connection.executemany("DELETE FROM changes WHERE user = ?", [[user] for user in users])

        self.database.write(write)


class ForgottenError(InputError):
    """A post of a user who has been forgotten."""


def _change(user: str, item: str, tags: str | None, time: int) -> Change:
    return Change(user, item, None if tags is None else json.loads(tags), time)


def _insert(connection: sqlite3.Connection, change: Change) -> None:
    """A deletion takes the place of all before it. A post that is sent again takes its own, and keeps its time."""
    user, item, _, time = change
    tags = None if change.tags is None else json.dumps(sorted(set(change.tags)), ensure_ascii=False)
    earlier = "FROM changes WHERE user = ? AND item = ? AND (? IS NULL OR tags = ?)", [user, item, tags, tags]
    if tags is not None:
        time = min([time, *(own for (own,) in connection.execute(f"SELECT time {earlier[0]}", earlier[1]))])
    connection.execute(f"DELETE {earlier[0]}", earlier[1])
    connection.execute("INSERT INTO changes VALUES (?, ?, ?, ?, ?)", [_advance(connection), user, item, tags, time])


def _advance(connection: sqlite3.Connection) -> int:
    connection.execute("UPDATE state SET position = position + 1")
    return connection.execute("SELECT position FROM state").fetchone()[0]


def _digest(connection: sqlite3.Connection, user: str) -> bytes:
    return Forgotten(connection.execute("SELECT key FROM state").fetchone()[0]).digest_of(user)


def _is_forgotten(connection: sqlite3.Connection, user: str) -> bool:
    return bool(connection.execute("SELECT 1 FROM forgotten WHERE digest = ?", [_digest(connection, user)]).fetchone())
