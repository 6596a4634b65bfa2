"""Marks the recorded episodes of tasks that were held out only later.

An episode's `held_out` is 1 if its task was held out as it played, and that is final. It is 2 for
as long as the table `held_out_tasks` has its task, so that a mistake in the splits can be undone.
"""

import sqlite3
from collections.abc import Mapping

from envrig.v1 import environment_pb2 as rpc
from envrig.v1 import values_pb2 as pb

_SINCE = 2


def update(db: sqlite3.Connection, info: rpc.EnvironmentInfo, splits: Mapping[str, str]) -> None:
    """Takes the split of each task that is served. One that is not served stays as it was."""
    held = {split.name for split in info.splits if split.held_out}
    query = "SELECT task FROM held_out_tasks WHERE env = ?"
    then = {task for (task,) in db.execute(query, (info.name,))}
    now = {task for task, split in splits.items() if split in held} | (then - splits.keys())
    if now != then:
        db.execute("DELETE FROM held_out_tasks WHERE env = ?", (info.name,))
        db.executemany("INSERT INTO held_out_tasks VALUES (?, ?)", ((info.name, t) for t in now))
        _mark_episodes(db)


def _mark_episodes(db: sqlite3.Connection) -> None:
    """An open episode is left to the proxy, which marks it as it resumes."""
    tasks = set(map(tuple, db.execute("SELECT env, task FROM held_out_tasks")))

    def mark(env: str, task: str, verdict: bytes | None) -> int:
        legs = pb.Verdict.FromString(verdict).legs if verdict else ()
        played = {(env, task), *((leg.env, leg.task) for leg in legs)}
        return _SINCE if played & tasks else 0

    db.create_function("mark", 3, mark)
    db.execute("""UPDATE episodes SET held_out = mark(env, task, verdict)
        WHERE held_out != 1 AND ending != 0 AND held_out != mark(env, task, verdict)""")
