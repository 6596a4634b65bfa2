"""The episodes that a proxy may have open on backends, for its successor to take up or close."""

import itertools
from typing import NamedTuple

from envrig_server.store.commits import Commits


class LeaseRow(NamedTuple):
    """A row of `backend_episodes`, which calls `row_id` "ticket" and `confirmed` "sound"."""

    row_id: int
    address: str
    backend_id: str
    episode_id: str
    """The id of the agent's episode that this one serves."""
    leg: int
    confirmed: bool = False
    """Whether it opened and, if it is a replay, matched the original."""


class LeaseTable:
    """The table `backend_episodes`. `inherited` holds the rows that the last proxy left."""

    def __init__(self, commits: Commits) -> None:
        self._commits = commits
        rows = commits.reading.execute("SELECT * FROM backend_episodes ORDER BY ticket")
        self.inherited = [LeaseRow(*row) for row in rows]
        self._row_ids = itertools.count(self.inherited[-1].row_id + 1 if self.inherited else 1)

    async def add(self, address: str, backend_id: str, episode_id: str, leg: int) -> int:
        """Returns a new row's id. Call it before the episode opens, as that reply may be lost."""
        lease_row = LeaseRow(next(self._row_ids), address, backend_id, episode_id, leg)
        query = "INSERT INTO backend_episodes VALUES (?, ?, ?, ?, ?, ?)"
        await self._commits.execute(query, *lease_row)
        return lease_row.row_id

    def confirm(self, row_id: int) -> None:
        query = "UPDATE backend_episodes SET sound = 1 WHERE ticket = ?"
        self._commits.start(lambda db: db.execute(query, (row_id,)), 0)

    def remove(self, row_id: int) -> None:
        query = "DELETE FROM backend_episodes WHERE ticket = ?"
        self._commits.start(lambda db: db.execute(query, (row_id,)), 0)
