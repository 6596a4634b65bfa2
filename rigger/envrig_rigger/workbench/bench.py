"""What a designer works on: episodes, drafts and rollouts, all of them kept in a journal."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from envrig import Error
from envrig.errors import suggest
from envrig_common.files import replace_file, writing_errors
from envrig_common.harness_yaml import harness_text
from envrig_rigger.certify.replays import Script, TaskReplayer
from envrig_rigger.observe.band import Band
from envrig_rigger.observe.traces import Trace
from envrig_rigger.perturbations import ladder_file
from envrig_rigger.perturbations.designed import Designed
from envrig_rigger.play.budget import BARE, OutOfBudget, RolloutBudget, rollout_key
from envrig_rigger.play.runner import EpisodeRunner
from envrig_rigger.records import Candidate, Layers, TaskRecord
from envrig_rigger.support.concurrency import together
from envrig_rigger.support.journal import Journal
from envrig_rigger.workbench.episodes import Episode
from envrig_rigger.workbench.evidence import Evidence

_EPISODE, _DRAFT, _ROLLOUT = "workbench episode ", "workbench draft ", "workbench rollout "


class Mistake(Error):
    """The designer's call cannot be carried out. The message says how to mend it."""


@dataclass(frozen=True, kw_only=True)
class Terms:
    """What the user allows a designer.

    Attributes:
        out: Accepted ladders go into a folder within it.
        allow: The kinds of layer.
        rollouts: The most that its own calls may add to the bare ones.
    """

    out: Path
    band: Band
    allow: Sequence[str]
    rollouts: int


@dataclass(frozen=True)
class Workbench:
    """Any of its work may be done again after a kill, and then costs nothing more.

    It has no `budget` where the agent is a trainer's, and cannot be rolled out.
    """

    runner: EpisodeRunner
    journal: Journal
    budget: RolloutBudget | None
    evidence: Evidence
    terms: Terms

    def record(self, task: str) -> TaskRecord:
        """Only tasks that the evidence has are ever named to the proxy, so none is held out."""
        if task not in (records := self.evidence.records):
            raise Mistake(f"The workbench has no task {task[:200]!r}; {suggest(task, records)}")
        return records[task]

    def episodes(self) -> Iterator[Episode]:
        yield from self.evidence.episodes.values()
        yield from map(Episode.model_validate, self._kept(_EPISODE).values())

    def episode(self, wanted: str) -> Episode:
        if kept := self.journal.values.get(_EPISODE + wanted):
            return Episode.model_validate(kept)
        if found := next((e for e in self.evidence.episodes.values() if e.id == wanted), None):
            return found
        raise Mistake(f"There is no episode {wanted[:40]!r}; `list_episodes` gives their ids.")

    async def play(
        self, script: Script, task: str, seed: int, about: str, layers: Layers
    ) -> Episode:
        play = await TaskReplayer(self.runner, task, seed).play(script, layers)
        return self._keep(Episode.of_play(play, task, seed, about, layers))

    @property
    def drafts(self) -> list[str]:
        return list(self._kept(_DRAFT))

    def draft(self, name: str) -> type[Designed]:
        if name not in (kept := self._kept(_DRAFT)):
            fix = suggest(name, kept) if kept else "write one with `write_draft`"
            raise Mistake(f"There is no draft {name[:80]!r}; {fix}")
        return Designed.of(ladder_file.parse_ladder(kept[name], name))

    def keep_draft(self, name: str, text: str) -> None:
        self.journal.put(_DRAFT + name, text)

    def draft_text(self, name: str) -> str:
        return str(self._kept(_DRAFT)[self.draft(name).ladder.name])

    @property
    def rollouts_left(self) -> int:
        spent = sum(key in self.journal.values for key in self._kept(_ROLLOUT))
        return max(0, min(self.terms.rollouts - spent, self.budget.left)) if self.budget else 0

    def unplayed(self, harness: Candidate | None, tasks: Sequence[str], each: int) -> list[str]:
        """The journal's keys for the rollouts that it would take to give each task so many."""
        keys = (self._rollout_key(harness, task, n) for task in tasks for n in range(each))
        return [key for key in keys if key not in self.journal.values]

    def traces(self, harness: Candidate | None, task: str) -> list[Trace]:
        """The rollouts of a task that have been paid for, by anyone."""
        found: list[Trace] = []
        while kept := self.journal.values.get(self._rollout_key(harness, task, len(found))):
            found.append(Trace.from_json(kept))
        return found

    async def roll_out(self, harness: Candidate | None, tasks: Sequence[str], each: int) -> None:
        """Brings each task up to so many rollouts. The caller has seen that there is budget."""
        assert self.budget is not None
        # They are noted as the designer's first, so that a kill cannot make any go uncounted.
        for key in self.unplayed(harness, tasks, each):
            self.journal.put(_ROLLOUT + key, True)
        try:
            await together(self.budget.spend(self.record(t), harness, [], each) for t in tasks)
        except OutOfBudget:
            raise Mistake("The agent's own budget ran out. What was played is kept.") from None

    def rollout_episodes(self, harness: Candidate | None, task: str) -> list[Episode]:
        """They name the harness by its hash, since a draft's rungs may change."""
        under = f"under {harness.name}" if harness else "with no harness"
        seed, layers = self.record(task).seed, harness.layers if harness else []
        return [
            self._keep(Episode.of_trace(trace, task, seed, f"rollout {number} {under}", layers))
            for number, trace in enumerate(self.traces(harness, task), start=1)
        ]

    @property
    def accepted(self) -> list[Path]:
        return ladder_file.ladder_files(self.terms.out / ladder_file.FOLDER)

    def accept(self, kind: type[Designed]) -> Path:
        """Writes its ladder, and each rung as a harness that `run` or `up` can take."""
        out, env = self.terms.out, self.runner.info.name
        with writing_errors(out):
            for folder in (out / ladder_file.FOLDER, out / "harnesses"):
                folder.mkdir(parents=True, exist_ok=True)
        for harness in map(kind.harness, range(len(kind.ladder.rungs))):
            text = harness_text(harness.harness(env))
            replace_file(out / "harnesses" / f"{harness.name}.yaml", text)
        ladder = kind.ladder.model_copy(update={"env": env})
        replace_file(file := out / ladder_file.FOLDER / f"{ladder.name}.yaml", ladder.text())
        return file

    def _keep(self, episode: Episode) -> Episode:
        is_bare = episode in self.evidence.episodes.values()
        if not (is_bare or _EPISODE + episode.id in self.journal.values):
            self.journal.put(_EPISODE + episode.id, episode.model_dump())
        return episode

    def _kept(self, prefix: str) -> dict[str, Any]:
        values = self.journal.values.items()
        return {key.removeprefix(prefix): value for key, value in values if key.startswith(prefix)}

    def _rollout_key(self, harness: Candidate | None, task: str, number: int) -> str:
        return rollout_key(task, self.record(task).seed, harness.key if harness else BARE, number)
