"""The tables that tell the operator how things stand.

`notes` has the proxy's `address`, its `steering` as a GetSteeringResponse, and an empty
`rigger ENV` with the time of the rigger's last report. `decisions` has RiggerDecision messages.
"""

import sqlite3
import time
from collections.abc import Awaitable

from envrig.v1 import admin_pb2 as admin
from envrig_server.store.commits import Commits

DECISIONS_KEPT = 2000
_WRITE = "INSERT OR REPLACE INTO notes VALUES (?, ?, ?)"


class NoteReader:
    """Reads both tables."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def address(self) -> str:
        """Where the latest proxy listened for agents, or nothing if an older envrig ran it."""
        return self._note("address")[1].decode()

    def steering(self) -> admin.GetSteeringResponse:
        return admin.GetSteeringResponse.FromString(self._note("steering")[1])

    def rigger_seen_at(self, env: str) -> float:
        """0 if no rigger has reported."""
        return self._note(f"rigger {env}")[0]

    def decisions(self, env: str) -> list[admin.RiggerDecision]:
        """The latest first."""
        query = "SELECT content FROM decisions WHERE env = ? ORDER BY number DESC"
        return [admin.RiggerDecision.FromString(row[0]) for row in self._db.execute(query, (env,))]

    def _note(self, name: str) -> tuple[float, bytes]:
        query = "SELECT written_at, content FROM notes WHERE name = ?"
        row = self._db.execute(query, (name,)).fetchone()
        return (row[0], row[1]) if row else (0, b"")


class NoteWriter(NoteReader):
    """A proxy's access to them."""

    def __init__(self, commits: Commits) -> None:
        super().__init__(commits.reading)
        self._commits = commits

    def keep_address(self, address: str) -> Awaitable[None]:
        return self._commits.execute(_WRITE, "address", time.time(), address.encode())

    def keep_steering(self, state: admin.GetSteeringResponse) -> Awaitable[None]:
        return self._commits.execute(_WRITE, "steering", time.time(), state.SerializeToString())

    def keep_report(self, report: admin.ReportRiggerRequest) -> Awaitable[None]:
        rows = [(report.env, each.SerializeToString()) for each in report.decisions]

        def write(db: sqlite3.Connection) -> None:
            db.execute(_WRITE, (f"rigger {report.env}", time.time(), b""))
            db.executemany("INSERT INTO decisions (env, content) VALUES (?, ?)", rows)
            query = "DELETE FROM decisions WHERE number <= (SELECT max(number) FROM decisions) - ?"
            db.execute(query, (DECISIONS_KEPT,))

        return self._commits.submit(write, report.ByteSize())
