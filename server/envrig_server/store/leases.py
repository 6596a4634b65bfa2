"""The episodes that a proxy may have open on backends, for its successor to take up or close.

A row's `episode_id` is that of the agent's episode which it serves. It is `sound` once it has
opened and, if it is a replay, has matched the original.
"""

import itertools

from envrig_server.store.commits import Commits


class LeaseTable:
    """The table `backend_episodes`. `inherited` holds the rows that the last proxy left."""

    def __init__(self, commits: Commits) -> None:
        self._commits = commits
        query = "SELECT * FROM backend_episodes ORDER BY ticket"
        self.inherited = commits.reading.execute(query).fetchall()
        self._row_ids = itertools.count(self.inherited[-1]["ticket"] + 1 if self.inherited else 1)

    async def add(self, address: str, backend_id: str, episode_id: str, leg: int) -> int:
        """Returns a new row's id. Call it before the episode opens, as that reply may be lost."""
        query = "INSERT INTO backend_episodes VALUES (?, ?, ?, ?, ?, 0)"
        row_id = next(self._row_ids)
        await self._commits.execute(query, row_id, address, backend_id, episode_id, leg)
        return row_id

    def confirm(self, row_id: int) -> None:
        query = "UPDATE backend_episodes SET sound = 1 WHERE ticket = ?"
        self._commits.start(lambda db: db.execute(query, (row_id,)), 0)

    def remove(self, row_id: int) -> None:
        query = "DELETE FROM backend_episodes WHERE ticket = ?"
        self._commits.start(lambda db: db.execute(query, (row_id,)), 0)
