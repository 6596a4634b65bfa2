"""The counts and lists that the dashboard shows. They read only recent episodes."""

import json
import sqlite3
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

from envrig.protocol import wire
from envrig.protocol.replay import CHECK_GROUP
from envrig.v1 import admin_pb2 as admin
from envrig.v1 import values_pb2 as pb
from envrig_server.store import steps
from envrig_server.store.reader import head_of

WINDOW = 200_000
"""How many of the store's latest episodes are read, and how many of its steps are searched."""
_WINDOW = f"""FROM episodes WHERE number > (SELECT max(number) FROM episodes) - {WINDOW}
    AND env = :env"""
# The rigger's checks are not the agent's play.
_RECENT = f"""{_WINDOW} AND "group" != '{CHECK_GROUP}'"""
# A fork began with another episode's moves, so its verdict is not counted as the agent's.
_OWN = f"{_RECENT} AND forked_from = ''"
KINDS = {"bare": "harness_digest = ''", "harnessed": "harness_digest != ''", "held-out": "held_out"}
OUTCOMES = {
    "fork": "forked_from != ''",
    "success": "success = 1",
    "failure": "success = 0",
    "verifier": "fault_kind = 'verifier'",
    "infrastructure": f"fault_kind != 'verifier' OR ending = {admin.ENDING_INTERRUPTED}",
    "abandoned": f"ending IN ({admin.ENDING_CLOSED}, {admin.ENDING_EXPIRED})",
    "open": "ending = 0",
}
"""An episode has the first of these that holds."""
_OUTCOME = f"CASE {' '.join(f'WHEN {test} THEN {name!r}' for name, test in OUTCOMES.items())} END"
_NAMES = """task || ' ' || harness || ' ' || "group" || ' ' || label"""
_MENTIONS = f"""(instr({_NAMES}, :text) OR number IN (
    SELECT episode FROM steps WHERE row > (SELECT max(row) FROM steps) - {WINDOW}
    AND instr(record, CAST(:text AS BLOB))))"""
_LISTED = "(SELECT value FROM json_each(:listed))"
NumberedEpisode = tuple[int, admin.Trajectory]


@dataclass(frozen=True)
class EpisodeFilter:
    """Which episodes to list. An empty field matches everything."""

    text: str = ""
    outcome: str = ""
    kind: str = ""
    task: str = ""
    harness: str = ""
    group: str = ""
    label: str = ""

    @property
    def condition(self) -> str:
        """In SQL, with this filter's fields as its parameters."""
        tests = {
            "outcome": f"{_OUTCOME} = :outcome",
            "kind": KINDS.get(self.kind),
            "task": "task = :task",
            "harness": ":harness IN (harness, harness_digest)",
            "group": '"group" = :group',
            "label": "label = :label",
            "text": _MENTIONS,
        }
        return "".join(f" AND {test}" for key, test in tests.items() if getattr(self, key))


class Draw(NamedTuple):
    """The episodes that got one draw, all of which have ended."""

    name: str
    """Their group, or the id of a lone episode."""
    seed: int
    successes: int
    scored: int
    opened_at: float
    numbers: str
    """Those of the episodes that have a verdict, with commas between them."""
    harness_digest: str = ""
    rigged: bool = False
    """Whether the trainer named the task, so that only the harness was drawn."""


class Rollout(NamedTuple):
    """How one episode of a group ended."""

    number: int
    success: bool
    score: float
    last_row: int
    """For `EpisodeStats.steps_taken`."""


class Results(NamedTuple):
    """How the episodes of one task went under one harness, or those of one label or of all."""

    name: str
    harness: str
    harness_digest: str
    successes: int
    scored: int
    latest_at: float


class EpisodeStats:
    """Queries on one environment's recent episodes."""

    def __init__(self, connection: sqlite3.Connection, env: str) -> None:
        self._db = connection
        self._env = {"env": env}

    def is_cut_off(self) -> bool:
        return bool(
            self._db.execute("SELECT ifnull(max(number), 0) FROM episodes").fetchone()[0] > WINDOW
        )

    def outcomes(self, wanted: EpisodeFilter) -> Counter[str]:
        query = f"SELECT {_OUTCOME}, count(*) {_RECENT}{wanted.condition} GROUP BY 1"
        return Counter({row[0]: row[1] for row in self._rows(query, wanted)})

    def fault_kinds(self) -> Counter[str]:
        """Of the infrastructure's faults."""
        wanted = EpisodeFilter(outcome="infrastructure")
        query = f"SELECT ifnull(fault_kind, 'interrupted') {_RECENT}{wanted.condition}"
        return Counter(kind for (kind,) in self._rows(query, wanted))

    def bare_draws(self) -> list[Draw]:
        return self._draws("curriculum_version IS NOT NULL AND harness_digest = ''")

    def draws_under(self, digests: Collection[str]) -> list[Draw]:
        condition = f"curriculum_version IS NOT NULL AND harness_digest IN {_LISTED}"
        return self._draws(condition, digests) if digests else []

    def latest_versions_draws(self) -> list[Draw]:
        """Those from the latest version of the curriculum that was drawn from."""
        return self._draws(f"curriculum_version = (SELECT max(curriculum_version) {_OWN})")

    def by_task(self, wanted: EpisodeFilter, most: int) -> list[Results]:
        """For each task and harness, the latest played first."""
        return self._results("task", wanted.condition, wanted, most=most)

    def of_tasks(self, tasks: Collection[str]) -> dict[tuple[str, str], Results]:
        """By the task and the harness's digest."""
        found = self._results("task", f" AND task IN {_LISTED}", listed=tasks) if tasks else []
        return {(results.name, results.harness_digest): results for results in found}

    def of_harnesses(self, digests: Collection[str]) -> dict[str, Results]:
        """On all tasks together, by digest."""
        condition = f" AND harness_digest IN {_LISTED}"
        found = self._results("''", condition, listed=digests) if digests else []
        return {results.harness_digest: results for results in found}

    def by_label(self, most: int) -> list[Results]:
        return self._results("label", " AND label != ''", most=most)

    def by_mark(self, wanted: EpisodeFilter) -> list[tuple[str, int, int]]:
        """Each mark, with the successes and the verdicts of the episodes that have it."""
        marked = f"SELECT marks, success {_OWN}{wanted.condition} AND marks IS NOT NULL"
        query = f"""SELECT value, ifnull(sum(success), 0), count(success)
            FROM ({marked}), json_each(marks) GROUP BY 1 ORDER BY 3 DESC, 1"""
        return [(mark, wins, scored) for mark, wins, scored in self._rows(query, wanted)]

    def latest_groups(self, verdicts: int) -> dict[str, list[Rollout]]:
        """Those of the latest verdicts, by name."""
        return self._groups(f""" "group" != '' ORDER BY number DESC LIMIT {verdicts:d}""")

    def groups(self, names: Collection[str]) -> dict[str, list[Rollout]]:
        return self._groups(f'"group" IN {_LISTED}', names) if names else {}

    def latest_plays(self, digest: str, verdicts: int) -> list[tuple[str, list[Rollout]]]:
        """A harness's latest verdicts, in sets of one group, task and seed, with the group."""
        query = f"""SELECT * {_OWN} AND success IS NOT NULL AND harness_digest = :harness
            ORDER BY number DESC LIMIT {verdicts:d}"""
        plays: dict[tuple[str, str, int], list[Rollout]] = {}
        for row in self._rows(query, EpisodeFilter(harness=digest)):
            plays.setdefault((row["group"], row["task"], row["seed"]), []).append(_rollout(row))
        return [(group, rollouts) for (group, _, _), rollouts in plays.items()]

    def steps_taken(self, rollout: Rollout) -> int:
        """It walks the episode's steps, so ask only where it matters."""
        return len(steps.rows_of(self._db, rollout.last_row)) - 1

    def is_held_out(self, task: str) -> bool:
        # A store of format 1 has no such table, and tells only by its episodes.
        if self._rows("SELECT 1 FROM sqlite_master WHERE name = 'held_out_tasks'"):
            query = "SELECT 1 FROM held_out_tasks WHERE env = :env AND task = :task"
        else:
            query = f"SELECT 1 {_RECENT} AND task = :task AND held_out LIMIT 1"
        return bool(self._rows(query, EpisodeFilter(task=task)))

    def harness_names(self) -> list[tuple[str, str]]:
        """The name and the digest of every harness in the store."""
        return [(name, digest) for name, digest in self._rows("SELECT name, digest FROM harnesses")]

    def episodes(self, wanted: EpisodeFilter, most: int, before: int = 0) -> list[NumberedEpisode]:
        """The episodes that match, newest first."""
        earlier = f" AND number < {before:d}" * bool(before)
        query = f"SELECT * {_RECENT}{wanted.condition}{earlier} ORDER BY number DESC LIMIT {most:d}"
        return [(row["number"], head_of(row)) for row in self._rows(query, wanted)]

    def to_diagnose(self, most: int) -> list[int]:
        query = f"""SELECT number {_OWN} AND success IS NOT NULL AND NOT held_out
            AND harness_digest = '' ORDER BY number DESC LIMIT {most:d}"""
        return [number for (number,) in self._rows(query)]

    def passing_replays(self, tasks: Collection[tuple[str, int]], most: int) -> list[int]:
        """For each of these tasks and seeds, the latest checks with no harness that passed."""
        query = f"""SELECT task, seed, number {_WINDOW} AND "group" = '{CHECK_GROUP}'
            AND success AND harness_digest = '' ORDER BY number DESC"""
        found: dict[tuple[str, int], list[int]] = {task: [] for task in tasks}
        for task, seed, number in self._rows(query) if tasks else ():
            found.get((task, seed), []).append(number)
        return [number for numbers in found.values() for number in numbers[:most]]

    def _draws(self, condition: str, listed: Collection[str] = ()) -> list[Draw]:
        """The oldest first. One with an open episode is left out, since successes end first."""
        # A trainer that names the task may give each episode of a group a seed of its own.
        query = f"""SELECT iif("group" = '', episode_id, "group"), seed, sum(success),
                count(success), min(opened_at), group_concat(iif(success IS NULL, NULL, number)),
                harness_digest, rigged
            {_OWN} AND {condition} AND NOT held_out
            GROUP BY 1, iif(rigged, task, seed) HAVING min(ending) AND count(success)
            ORDER BY min(number)"""
        return list(map(Draw._make, self._rows(query, listed=listed)))

    def _groups(self, condition: str, listed: Collection[str] = ()) -> dict[str, list[Rollout]]:
        query = f"SELECT * {_RECENT} AND success IS NOT NULL AND {condition}"
        groups: dict[str, list[Rollout]] = {}
        for row in self._rows(query, listed=listed):
            groups.setdefault(row["group"], []).append(_rollout(row))
        return groups

    def _results(
        self,
        column: str,
        condition: str,
        wanted: EpisodeFilter | None = None,
        listed: Collection[str] = (),
        most: int = -1,
    ) -> list[Results]:
        query = f"""SELECT {column}, harness, harness_digest, ifnull(sum(success), 0),
                count(success), max(opened_at)
            {_OWN}{condition} GROUP BY 1, 3 ORDER BY max(number) DESC LIMIT {most:d}"""
        return list(map(Results._make, self._rows(query, wanted, listed)))

    def _rows(
        self, query: str, wanted: EpisodeFilter | None = None, listed: Collection[str] = ()
    ) -> list[sqlite3.Row]:
        values = self._env | (vars(wanted) if wanted else {}) | {"listed": json.dumps([*listed])}
        return self._db.execute(query, values).fetchall()


def _rollout(row: sqlite3.Row) -> Rollout:
    verdict = pb.Verdict.FromString(row["verdict"])
    return Rollout(row["number"], verdict.success, wire.score_of(verdict), row["last_row"])
