"""Brings the lines that earlier runs of `solve` wrote up to date with the environment."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from typing import Any

from envrig import Action
from envrig_common.wording import count
from envrig_rigger.play.replays import Replayer
from envrig_rigger.play.runner import EpisodeRunner
from envrig_rigger.records import TaskRecord
from envrig_rigger.solutions.output import OutputFile, SolvedLine, example_fields
from envrig_rigger.support.concurrency import together


@dataclass
class Rechecker:
    """Replays every earlier solution, since no hash covers all that a verdict depends on.

    A solution that cannot be used now is set aside and not deleted, since the change may be undone.
    """

    runner: EpisodeRunner
    file: OutputFile
    is_held_out: Mapping[str, bool]
    """For each task that is served."""
    held_out: int = 0
    failed: int = 0
    unserved: int = 0

    async def run(self) -> None:
        own = [line for line in self.file.lines.values() if line.env == self.runner.info.name]
        queue = iter(own)

        async def work() -> None:
            for line in queue:
                if found := line.found:
                    await self._recheck(line, found.model_dump())

        await together(work() for _ in range(self.runner.concurrency))

    def warnings(self) -> Iterator[str]:
        for number, cause in [
            (self.held_out, "the task is now held out"),
            (self.unserved, "the task is no longer served"),
            (self.failed, "the replay no longer passes"),
        ]:
            if number:
                yield f"set aside {count(number, 'earlier solution')}, since {cause}"

    async def _recheck(self, line: SolvedLine, found: dict[str, Any]) -> None:
        held_out = self.is_held_out.get(line.task)
        record = TaskRecord(line.task, line.seed or 0)
        now = await replayed(self.runner, record, found) if held_out is False else None
        if now:
            # A solution that is no longer grounded is worth another search.
            self.file.add(line.key, line.effort if now["grounded"] == line.grounded else "", now)
            return
        if line.actions:
            self.held_out += held_out is True
            self.unserved += held_out is None
            self.failed += held_out is False
        aside = {"actions": None, "held_out": bool(held_out), "set_aside": found}
        self.file.add(line.key, "" if line.actions else line.effort, aside)


async def replayed(
    runner: EpisodeRunner, record: TaskRecord, found: dict[str, Any]
) -> dict[str, Any] | None:
    """The line's fields for what was found, if a replay passes with all of its actions."""
    actions = [Action(each["tool"], each["args"] or {}) for each in found["actions"]]
    replay = await Replayer(runner, record, 0).passing(actions)
    if not replay or len(replay.trace.turns) != len(actions):
        return None
    fields = found | {"actions": list(map(asdict, actions)), "grounded": not replay.unexplained}
    if fields["grounded"]:
        # A trace has no pictures and clips long texts, so the example is read from the store.
        trajectory = await runner.admin.trajectory(replay.episode_id)
        fields["example"] = example_fields(runner.info.instructions, trajectory)
    return fields
