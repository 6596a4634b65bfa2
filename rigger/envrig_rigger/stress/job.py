"""One run of `stress`: play, survey, certify, measure, and write the folder."""

import contextlib
import json
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from envrig import AsyncClient, EnvironmentInfo, Fault, SetupError
from envrig.transport.admin import AdminConnection
from envrig_common.files import replace_file
from envrig_common.harness_yaml import harness_text
from envrig_rigger.jobs import PolicyJob
from envrig_rigger.models.settings import AGENT
from envrig_rigger.observe.comparison import TaskChange
from envrig_rigger.observe.evaluation import choose_tasks
from envrig_rigger.observe.runner import EpisodeRunner, require_proxy
from envrig_rigger.observe.traces import Trace
from envrig_rigger.offline.budget import RolloutBudget
from envrig_rigger.offline.folder import open_journal
from envrig_rigger.offline.repeating import require_same_verdicts
from envrig_rigger.perturbations.base import Perturbation
from envrig_rigger.perturbations.more_tasks import MoreTasks
from envrig_rigger.records import Candidate, TaskRecord
from envrig_rigger.solutions.files import SolutionFile
from envrig_rigger.stress.certifying import Certified, PerturbationCertifier
from envrig_rigger.stress.page import render
from envrig_rigger.stress.profile import Drop, Played, Profile, tallies
from envrig_rigger.stress.sampling import Surveyed, survey_tasks
from envrig_rigger.support.concurrency import together

_BARE = ""
_SUMMARY = "profile.json"
# Of each task. A second may pass where the first failed, or show another way to.
_SURVEY_ROLLOUTS = 2
# With this many rollouts, a drop of about 20 points is clear.
_USUAL_ROLLOUTS_OF_A_PERTURBATION, _MOST_USUAL_ROLLOUTS_OF_A_TASK = 40, 10
_NO_BUDGET = "the budget ran out; raise it, and the same command goes on"

Update = Callable[[int, int, str], None]
Progress = Callable[[str], contextlib.AbstractContextManager[Update]]
"""Given what a phase counts, opens a function of how many are done, of how many, and a note."""


@dataclass(frozen=True, kw_only=True)
class StressJob(PolicyJob):
    """All the settings of a run of `stress`."""

    perturbations: Sequence[type[Perturbation]]
    strength: float = 1
    split: str | None = None
    rollouts: int | None = None
    """For each task, bare and under each perturbation."""
    solutions: Path | None = None


class _Planned(NamedTuple):
    """One rollout to measure."""

    name: str
    task: str
    seed: int
    number: int
    harness: Candidate | None


async def stress(
    client: AsyncClient,
    admin: AdminConnection,
    info: EnvironmentInfo,
    job: StressJob,
    progress: Progress = lambda _: contextlib.nullcontext(lambda *_: None),
) -> Profile:
    """Measures the policy, and writes the folder."""
    usable = await job.usable_tasks(client, info, job.split)
    if not (tasks := choose_tasks(usable, job.task_ids, job.tasks_wanted, job.seed)):
        raise SetupError(f"{info.name} has no task to play")
    file = SolutionFile(job.solutions) if job.solutions else None
    await require_proxy(admin)
    runner = EpisodeRunner(client, admin, info, job.concurrency, job.max_steps)
    settings = job.settings(info, tasks) | {"the command": "stress"}
    async with contextlib.aclosing(job.make_policy(admin)) as policy:
        with open_journal(job.out, settings, _SUMMARY) as journal:
            budget = RolloutBudget(runner, policy, journal, job.budget or 2**63)
            try:
                await require_same_verdicts(
                    runner, journal, [TaskRecord(t, job.seed) for t in tasks]
                )
                profile = await _Run(job, tasks, runner, budget, progress).measure(file)
            except Fault as fault:
                advice = f"The same command, with --out {job.out}, resumes the run."
                raise Fault(fault.kind, f"{fault.message}\n{advice}", retryable=True) from None
            _write(profile)
    return profile


@dataclass(frozen=True)
class _Run:
    """The phases of one run."""

    job: StressJob
    tasks: Sequence[str]
    runner: EpisodeRunner
    budget: RolloutBudget
    progress: Progress

    async def measure(self, file: SolutionFile | None) -> Profile:
        job, journal = self.job, self.budget.journal
        first = await self._play_for_the_survey()
        surveyed = await survey_tasks(self.runner, job.seed, first, file)
        is_heard = any(trace.success is not None for own in first.values() for trace in own)
        certified, skipped = await self._certify(surveyed, is_heard)
        plan = self._plan(certified) if is_heard else []
        played = await self._play(plan, "rollouts")
        bare = played.pop(_BARE, [])
        drops, unscored = [], []
        for kind in (kind for kind in job.perturbations if kind.name in certified):
            own = played.get(kind.name, [])
            drop = _drop(kind, certified[kind.name], own, bare)
            if reason := _why_unmeasured(drop, surveyed.by_replay):
                skipped[kind.name] = reason
                unscored += [kind.name] * bool(own and not tallies(own))
            else:
                drops.append(drop)
        measured = [p.trace for own in (bare, *played.values()) for p in own]
        traces = [*(trace for own in first.values() for trace in own), *measured]
        spent = [result.replays for result in certified.values()]
        return Profile(
            env=self.runner.info.name,
            policy=job.policy,
            out=job.out,
            tasks=self.tasks,
            # Later rounds have only some of the tasks.
            bare=[p for p in bare if p.number < _SURVEY_ROLLOUTS + self._rounds(len(self.tasks))],
            drops=sorted(drops, key=lambda drop: -round(drop.drop, 9)),
            skipped={
                kind.name: skipped[kind.name] for kind in job.perturbations if kind.name in skipped
            },
            by_replay=surveyed.by_replay,
            rollouts=journal.rollouts,
            not_played=len(plan) - len(measured),
            tokens=journal.tokens["policy"],
            replays={
                "survey": surveyed.replays,
                "certificates": sum(own.total() for own in spent),
                "most_for_one": max((n for own in spent for n in own.values()), default=0),
            },
            faults=[trace for trace in traces if trace.fault_kind],
            unscored=unscored,
        )

    async def _play_for_the_survey(self) -> dict[str, list[Trace]]:
        """These rollouts choose each perturbation's tasks, so they would flatter the bare rate."""
        seed, numbers = self.job.seed, range(_SURVEY_ROLLOUTS)
        plan = [_Planned(_BARE, task, seed, n, None) for n in numbers for task in self.tasks]
        played: dict[str, list[Trace]] = {task: [] for task in self.tasks}
        for rollout in (await self._play(plan, "rollouts for the survey")).get(_BARE, []):
            played[rollout.task].append(rollout.trace)
        return played

    async def _certify(
        self, surveyed: Surveyed, is_heard: bool
    ) -> tuple[dict[str, Certified], dict[str, str]]:
        """What each perturbation may be used on, and the reason for each that may not be at all."""
        job, survey = self.job, surveyed.survey
        journal = self.budget.journal if surveyed.by_replay else None
        certifier = PerturbationCertifier(survey, self.runner, job.seed, journal)
        certified, skipped = dict[str, Certified](), dict[str, str]()
        with self.progress("perturbations") as update:
            for done, kind in enumerate(job.perturbations):
                update(done, len(job.perturbations), f"certifying {kind.name}")
                if not is_heard:
                    skipped[kind.name] = "no rollout got a verdict"
                elif not survey.samples:
                    skipped[kind.name] = "the agent passed no task; give plays with --solutions"
                elif kind is MoreTasks and survey.env.answer_tool and job.policy.startswith(AGENT):
                    skipped[kind.name] = "an --agent may exit once it has answered the first task"
                else:
                    certified[kind.name] = result = await certifier.certify(kind, job.strength)
                    skipped |= {} if result.harnesses else {kind.name: result.usual_refusal}
        return certified, skipped

    def _plan(self, certified: Mapping[str, Certified]) -> list[_Planned]:
        """Task by task, so that a budget which runs out leaves every perturbation an equal share.

        Each round has a seed of its own, so that trouble goes both ways within one task.
        """
        rounds = {name: self._rounds(len(own.harnesses)) for name, own in certified.items()}
        plan = []
        for round_ in range(max([self._rounds(len(self.tasks)), *rounds.values()])):
            seed, number = self.job.seed + round_, _SURVEY_ROLLOUTS + round_
            for task in self.tasks:
                due = {
                    n: own.harnesses.get(task) for n, own in certified.items() if round_ < rounds[n]
                }
                if any(due.values()) or round_ < self._rounds(len(self.tasks)):
                    plan.append(_Planned(_BARE, task, seed, number, None))
                # A Stage's actions fit only the seed that they were played with.
                plan += [
                    _Planned(name, task, self.job.seed if h.has("stage") else seed, number, h)
                    for name, h in due.items()
                    if h
                ]
        return plan

    def _rounds(self, tasks: int) -> int:
        usual = math.ceil(_USUAL_ROLLOUTS_OF_A_PERTURBATION / max(1, tasks))
        return self.job.rollouts or min(usual, _MOST_USUAL_ROLLOUTS_OF_A_TASK)

    async def _play(self, plan: Sequence[_Planned], unit: str) -> dict[str, list[Played]]:
        """A task's rollouts of one round share the policy's seed, bare or not."""
        traces: dict[int, Trace] = {}
        queue = iter(enumerate(plan))

        async def work() -> None:
            for index, (name, task, seed, number, harness) in queue:
                if trace := await self.budget.rollout(task, seed, harness, number, number):
                    traces[index] = trace
                    update(len(traces), len(plan), name or "bare")

        with self.progress(unit) as update:
            await together(work() for _ in range(self.runner.concurrency))
        played: dict[str, list[Played]] = {}
        for index, trace in sorted(traces.items()):
            name, task, seed, number, _ = plan[index]
            played.setdefault(name, []).append(Played(task, seed, number, trace))
        return played


def _drop(
    kind: type[Perturbation], certified: Certified, played: list[Played], bare: list[Played]
) -> Drop:
    rounds = {(rollout.task, rollout.number) for rollout in played}
    before, under = tallies(p for p in bare if (p.task, p.number) in rounds), tallies(played)
    changes = [TaskChange(task, under[task], before[task]) for task in under if task in before]
    about = {"name": kind.name, "description": kind.description}
    return Drop(**about, certified=certified, played=played, changes=changes)


def _why_unmeasured(drop: Drop, by_replay: bool) -> str:
    if not drop.certified.harnesses:
        return drop.certified.usual_refusal
    if not drop.played:
        return _NO_BUDGET
    if not tallies(drop.played):
        return f"every rollout under it ended in a fault: {drop.played[0].trace.fault}"
    if not drop.changes:
        return "its tasks got no verdict bare"
    if not (by_replay or drop.success):
        return "no rollout passed under it, and without replays nothing shows that one could"
    return ""


def _write(profile: Profile) -> None:
    """The summary goes last, so that every harness that it names is there."""
    harnesses = {h.name: h for drop in profile.drops for h in drop.certified.harnesses.values()}
    texts = {name: harness_text(h.harness(profile.env)) for name, h in harnesses.items()}
    for name, harness in harnesses.items():
        # The name has a hash of the layers, so an existing file differs only by user edits.
        if not (file := profile.path_of(harness)).exists():
            replace_file(file, texts[name])
    replace_file(profile.report, render(profile, texts))
    replace_file(profile.out / _SUMMARY, json.dumps(profile.to_json(), indent=2) + "\n")
