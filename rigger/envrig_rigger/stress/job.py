"""One run of `stress`: play, survey, certify, measure, and write the folder."""

import contextlib
import itertools
import json
import sys
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from envrig import AsyncClient, EnvironmentInfo, Fault, SetupError
from envrig.transport.admin import AdminConnection
from envrig_common.files import replace_file
from envrig_common.harness_yaml import harness_text
from envrig_rigger.certify.survey import Survey
from envrig_rigger.jobs import PolicyJob
from envrig_rigger.models.settings import AGENT
from envrig_rigger.observe.comparison import TaskChange
from envrig_rigger.observe.traces import Trace
from envrig_rigger.perturbations.base import Perturbation
from envrig_rigger.perturbations.certifying import Certified, PerturbationCertifier
from envrig_rigger.perturbations.more_tasks import MoreTasks
from envrig_rigger.perturbations.sampling import Surveyed, survey_tasks
from envrig_rigger.play.budget import RolloutBudget
from envrig_rigger.play.evaluation import choose_tasks
from envrig_rigger.play.repeating import require_same_verdicts
from envrig_rigger.play.runner import EpisodeRunner, require_proxy
from envrig_rigger.records import TaskRecord, Variant
from envrig_rigger.solutions.files import SolutionFile
from envrig_rigger.stress.page import render
from envrig_rigger.stress.plan import BARE, Plan, Planned
from envrig_rigger.stress.profile import Drop, Played, Profile, tallies
from envrig_rigger.support.concurrency import together
from envrig_rigger.support.journal import open_journal

_SUMMARY = "profile.json"
# Not the rigger's name for it, so that neither command takes the other's folder for its own.
_JOURNAL = "stress.jsonl"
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
    async with contextlib.aclosing(job.make_policy(admin)) as policy:
        with open_journal(job.out / _JOURNAL, job.settings(info, tasks), _SUMMARY) as journal:
            budget = RolloutBudget(runner, policy, journal, job.budget or sys.maxsize)
            run = StressRun(job, Plan(tasks, job.seed, job.rollouts), runner, budget, progress)
            try:
                records = [TaskRecord(task, job.seed) for task in tasks]
                await require_same_verdicts(runner, journal, records)
                profile = await run.measure(file)
            except Fault as fault:
                advice = f"The same command, with --out {job.out}, resumes the run."
                raise Fault(fault.kind, f"{fault.message}\n{advice}", retryable=True) from None
            _write(profile)
    return profile


@dataclass(frozen=True)
class StressRun:
    """The phases of one run."""

    job: StressJob
    plan: Plan
    runner: EpisodeRunner
    budget: RolloutBudget
    progress: Progress

    async def measure(self, file: SolutionFile | None) -> Profile:
        job, plan, journal = self.job, self.plan, self.budget.journal
        planned = plan.for_the_survey()
        first = (await self._play(planned, "rollouts for the survey"))[BARE]
        traces = {task: [p.trace for p in first if p.task == task] for task in plan.tasks}
        records = [TaskRecord(task, job.seed, Variant(None, own)) for task, own in traces.items()]
        surveyed = await survey_tasks(self.runner, records, file)
        obstacle = "" if tallies(first) else "no rollout got a verdict"
        obstacle = _NO_BUDGET if len(first) < len(planned) else obstacle
        certified = await self._certify(surveyed, obstacle)
        harnesses = {name: result.harnesses for name, result in certified.items()}
        measuring = [] if obstacle else plan.for_the_drops(harnesses)
        played = await self._play(measuring, "rollouts")
        drops = [
            _drop(k, certified[k.name], played[k.name], played[BARE]) for k in job.perturbations
        ]
        reasons = {drop.name: _why_unmeasured(drop, surveyed.by_replay) for drop in drops}
        everything = list(itertools.chain(first, *played.values()))
        replays = [result.replays for result in certified.values()]
        return Profile(
            env=self.runner.info.name,
            policy=job.policy,
            out=job.out,
            tasks=plan.tasks,
            bare=[p for p in played[BARE] if plan.has_every_task(p.number)] or first,
            all_bare=[*first, *played[BARE]],
            drops=sorted(
                (d for d in drops if not reasons[d.name]), key=lambda d: -round(d.drop, 9)
            ),
            skipped={name: reason for name, reason in reasons.items() if reason},
            unscored=[drop.name for drop in drops if drop.played and not tallies(drop.played)],
            survey=surveyed.survey,
            by_replay=surveyed.by_replay,
            rollouts=journal.rollouts,
            not_played=len(planned) + len(measuring) - len(everything),
            tokens=journal.tokens["policy"],
            replays={
                "survey": surveyed.replays,
                "certificates": sum(own.total() for own in replays),
                "most_for_one": max((n for own in replays for n in own.values()), default=0),
            },
            faults=[rollout.trace for rollout in everything if rollout.trace.fault_kind],
        )

    async def _certify(self, surveyed: Surveyed, obstacle: str) -> dict[str, Certified]:
        """With an `obstacle`, every perturbation is refused for that reason."""
        job, survey, certified = self.job, surveyed.survey, dict[str, Certified]()
        certifier = PerturbationCertifier(surveyed, self.runner, self.budget.journal)
        with self.progress("perturbations") as update:
            for done, kind in enumerate(job.perturbations):
                update(done, len(job.perturbations), f"certifying {kind.name}")
                if reason := obstacle or self._why_unfit(kind, survey):
                    certified[kind.name] = Certified(
                        refusals=dict.fromkeys(self.plan.tasks, reason)
                    )
                else:
                    certified[kind.name] = await certifier.certify(kind, job.strength)
        return certified

    def _why_unfit(self, kind: type[Perturbation], survey: Survey) -> str:
        if not survey.samples:
            return "the agent passed no task; give passing plays with --solutions"
        if kind is MoreTasks and survey.env.answer_tool and self.job.policy.startswith(AGENT):
            return "an --agent may exit once it has answered the first task"
        return ""

    async def _play(self, planned: Sequence[Planned], unit: str) -> defaultdict[str, list[Played]]:
        """By perturbation, as many as the budget allows."""
        traces: dict[int, Trace] = {}
        queue = iter(enumerate(planned))

        async def work() -> None:
            for index, (name, task, seed, number, harness) in queue:
                if trace := await self.budget.rollout(task, seed, harness, number, number):
                    traces[index] = trace
                    update(len(traces), len(planned), name or "bare")

        with self.progress(unit) as update:
            await together(work() for _ in range(self.runner.concurrency))
        played = defaultdict[str, list[Played]](list)
        for index, trace in sorted(traces.items()):
            name, task, seed, number, _ = planned[index]
            played[name].append(Played(task, seed, number, trace))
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
