"""Keeps a store within its size, by dropping whatever was last used longest ago.

A closed episode's age is its `opened_at`. Other rows have theirs in the table `last_uses`, whose
`kind` names their table. A group counts from its draw, a curriculum from when the next replaced it,
and a harness from when anything last named it. So a harness outlasts all that refers to it.
"""

import sqlite3
import time
import zlib
from collections.abc import Callable
from typing import Literal

from envrig.v1 import admin_pb2 as admin
from envrig_server.store import steps

Kind = Literal["curricula", "groups", "harnesses"]
# Once no closed episode is left, this many rows are spared, since they may be about to be used.
_SPARED = 16
_IN_FORCE = "SELECT env, max(version) FROM curricula GROUP BY env"


class Retention:
    """Notes uses and makes room, within its caller's transactions."""

    def __init__(self, db: sqlite3.Connection, most_pages: int) -> None:
        self._db = db
        self._most_pages = most_pages
        self._used: set[str] = set()
        self.is_needed: Callable[[str], bool] = lambda digest: False
        """Whether the proxy needs a harness that no record names."""

    def add(self, kind: Kind, key: int | str) -> None:
        """From now on, the row may be dropped once it is the oldest."""
        query = "INSERT OR REPLACE INTO last_uses VALUES (?, ?, ?)"
        self._db.execute(query, (kind, key, time.time()))

    def drop(self, kind: Kind, key: int | str) -> None:
        column = "digest" if kind == "harnesses" else "number"
        self._db.execute(f"DELETE FROM {kind} WHERE {column} = ?", (key,))
        self._db.execute("DELETE FROM last_uses WHERE kind = ? AND key = ?", (kind, key))

    def use_harness(self, digest: str) -> None:
        """The use is written with the next commit, so this needs no transaction and no lock."""
        if digest:
            self._used.add(digest)

    def save_uses(self) -> None:
        query = "UPDATE last_uses SET used_at = ? WHERE kind = 'harnesses' AND key = ?"
        while self._used:
            self._db.execute(query, (time.time(), self._used.pop()))

    def make_room(self, most: int) -> None:
        """Drops `most` things at most, so that no commit takes long."""
        needed: set[str] | None = None
        for _ in range(most):
            if not self._is_full():
                return
            query = """SELECT number, last_row, opened_at FROM episodes WHERE ending != 0
                ORDER BY number LIMIT 1"""
            episode = self._db.execute(query).fetchone()
            query = "SELECT kind, key, used_at FROM last_uses ORDER BY used_at, kind, key LIMIT ?"
            others = self._db.execute(query, (1 if episode else _SPARED + 1,)).fetchall()
            if episode and (not others or episode["opened_at"] <= others[0]["used_at"]):
                steps.drop(self._db, episode["last_row"])
                self._db.execute("DELETE FROM episodes WHERE number = ?", (episode["number"],))
                continue
            if not episode and len(others) <= _SPARED:
                return
            kind, key, _ = others[0]
            if kind == "harnesses":
                needed = self._needed_harnesses() if needed is None else needed
                in_use = key in needed or self.is_needed(key) or key in self._used
            else:
                in_use = kind == "groups" and self._is_playing(key)
            if in_use:
                self.add(kind, key)
            else:
                self.drop(kind, key)

    def _is_full(self) -> bool:
        excess: int = self._db.execute("PRAGMA page_count").fetchone()[0] - self._most_pages
        return excess > 0 and excess > self._db.execute("PRAGMA freelist_count").fetchone()[0]

    def _needed_harnesses(self) -> set[str]:
        """Those that are on offer, in an open episode, or in a curriculum that is in force."""
        query = """SELECT digest FROM offered_harnesses
            UNION SELECT harness_digest FROM episodes WHERE ending = 0"""
        needed = {digest for (digest,) in self._db.execute(query)}
        query = f"SELECT content FROM curricula WHERE (env, version) IN ({_IN_FORCE})"
        for (content,) in self._db.execute(query):
            curriculum = admin.Curriculum.FromString(zlib.decompress(content))
            needed.update(entry.harness for entry in curriculum.entries)
        return needed

    def _is_playing(self, group: int) -> bool:
        query = """SELECT 1 FROM episodes WHERE ending = 0
            AND "group" = (SELECT name FROM groups WHERE number = ?)"""
        return bool(self._db.execute(query, (group,)).fetchone())
