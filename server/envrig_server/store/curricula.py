"""The tables of curricula, and of what each group drew.

A curriculum's `content` is its message, deflated. `seeded_by` is the digest of the `--curriculum`
that it descends from, so that a restart with the same flag undoes no update. A group keeps its
draw, and not just a version, since it may outlast that.
"""

import sqlite3
import zlib
from collections.abc import Awaitable

from envrig.v1 import admin_pb2 as admin
from envrig.v1 import environment_pb2 as rpc
from envrig_server.store.commits import Commits


class CurriculumTables:
    """Reads and writes the tables `curricula` and `groups`."""

    def __init__(self, commits: Commits) -> None:
        self._commits = commits

    def latest(self, env: str) -> tuple[int, str]:
        """The version in force, and what seeded it."""
        query = "SELECT version, seeded_by FROM curricula WHERE env = ? ORDER BY version DESC"
        row = self._commits.read(query, env)
        return (row["version"], row["seeded_by"]) if row else (0, "")

    def read(self, env: str, version: int) -> admin.Curriculum | None:
        query = "SELECT content FROM curricula WHERE env = ? AND version = ?"
        return unpack(self._commits.read(query, env, version))

    def write(self, curriculum: admin.Curriculum, seeded_by: str, most: int) -> Awaitable[None]:
        """Keeps the environment's `most` latest versions."""
        env, retention = curriculum.env, self._commits.retention

        def write(db: sqlite3.Connection) -> None:
            content = zlib.compress(curriculum.SerializeToString(), 1)
            query = "SELECT number, content FROM curricula WHERE env = ? ORDER BY version DESC"
            if replaced := db.execute(query, (env,)).fetchone():
                retention.add("curricula", replaced["number"])
                for entry in (unpack(replaced) or admin.Curriculum()).entries:
                    retention.use_harness(entry.harness)
            insert = "INSERT INTO curricula (env, version, seeded_by, content) VALUES (?, ?, ?, ?)"
            db.execute(insert, (env, curriculum.version, seeded_by, content))
            query = """SELECT number FROM curricula WHERE env = ?
                ORDER BY version DESC LIMIT -1 OFFSET ?"""
            for (number,) in db.execute(query, (env, max(most, 1))).fetchall():
                retention.drop("curricula", number)

        # Deflating and reading one takes about as long as writing ten times its size.
        return self._commits.submit(write, 10 * curriculum.ByteSize())

    def draw_of(self, env: str, group: str) -> rpc.Draw | None:
        query = "SELECT draw FROM groups WHERE env = ? AND name = ?"
        row = self._commits.read(query, env, group)
        return rpc.Draw.FromString(row["draw"]) if row else None

    def remember(self, env: str, group: str, draw: rpc.Draw, most: int) -> Awaitable[None]:
        """Keeps the `most` latest groups."""
        retention = self._commits.retention

        def write(db: sqlite3.Connection) -> None:
            insert = "INSERT INTO groups (env, name, draw) VALUES (?, ?, ?)"
            number = db.execute(insert, (env, group, draw.SerializeToString())).lastrowid or 0
            retention.add("groups", number)
            query = "SELECT number FROM groups WHERE number <= ?"
            for (old,) in db.execute(query, (number - most,)).fetchall():
                retention.drop("groups", old)

        return self._commits.submit(write, len(group))


def unpack(row: sqlite3.Row | None) -> admin.Curriculum | None:
    return admin.Curriculum.FromString(zlib.decompress(row["content"])) if row else None
