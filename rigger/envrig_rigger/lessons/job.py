"""One run of `lessons`: study some tasks, test each draft on others, and write the skill."""

import contextlib
import math
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from envrig import AsyncClient, EnvironmentInfo, Fault, SetupError
from envrig.transport.admin import AdminConnection
from envrig_common.files import replace_file, writing_errors
from envrig_rigger.diagnose.proving import Prover
from envrig_rigger.jobs import hashed
from envrig_rigger.lessons import page, skill_file, topics
from envrig_rigger.lessons.results import LessonResults, Outcome
from envrig_rigger.lessons.screening import Screen
from envrig_rigger.lessons.topics import Topic
from envrig_rigger.lessons.trials import Trial, Trials
from envrig_rigger.lessons.wording import LessonWriter
from envrig_rigger.models.client import ModelClient
from envrig_rigger.models.settings import USUAL_CONTEXT_TOKENS, ChatSettings
from envrig_rigger.play.budget import OutOfBudget, RolloutBudget
from envrig_rigger.play.evaluation import choose_tasks
from envrig_rigger.play.repeating import require_same_verdicts
from envrig_rigger.play.runner import EpisodeRunner, require_proxy
from envrig_rigger.records import TaskRecord
from envrig_rigger.solutions.files import SolutionFile
from envrig_rigger.stress.job import Progress, StressJob, StressRun
from envrig_rigger.stress.plan import Plan
from envrig_rigger.stress.profile import Profile
from envrig_rigger.support.journal import Journal

USUAL_BUDGET = 2000
MOST_LESSONS = 8
_MOST_TASKS_STUDIED = 16
_DRAFTS_OF_A_MODEL = 3


@dataclass(frozen=True, kw_only=True)
class LessonJob(StressJob):
    """All the settings of a run of `lessons`. `out` is the skill file."""

    pairs: int = 128
    """The most for one test."""
    designer: str | None = None
    designer_chat: ChatSettings = field(default_factory=ChatSettings)

    @staticmethod
    def beside(skill: Path) -> tuple[Path, Path]:
        """Its page of evidence, and its journal."""
        return skill.with_suffix(".evidence.html"), skill.with_suffix(".journal.jsonl")

    @property
    def page(self) -> Path:
        return self.beside(self.out)[0]

    @property
    def journal(self) -> Path:
        return self.beside(self.out)[1]


async def find_lessons(
    client: AsyncClient,
    admin: AdminConnection,
    info: EnvironmentInfo,
    job: LessonJob,
    progress: Progress = lambda _: contextlib.nullcontext(lambda *_: None),
) -> LessonResults:
    """Writes the skill file, and its page."""
    studied, others = await _tasks(client, info, job)
    file = SolutionFile(job.solutions) if job.solutions else None
    await require_proxy(admin)
    runner = EpisodeRunner(client, admin, info, job.concurrency, job.max_steps)
    async with contextlib.AsyncExitStack() as resources:
        policy = job.make_policy(admin)
        resources.push_async_callback(policy.aclose)
        if model := job.designer and ModelClient.named(job.designer, job.designer_chat.model):
            resources.push_async_callback(model.close)
        journal = resources.enter_context(_open_journal(job, info, [*studied, *others]))
        room = job.designer_chat.context_tokens or USUAL_CONTEXT_TOKENS
        writer = LessonWriter(model, room, journal) if model else None
        run = _Run(job, runner, RolloutBudget(runner, policy, journal, 0), writer, progress)
        try:
            await require_same_verdicts(runner, journal, [TaskRecord(t, job.seed) for t in studied])
            results = await run.teach(studied, others, file)
        except Fault as fault:
            advice = "The same command resumes the run."
            raise Fault(fault.kind, f"{fault.message}\n{advice}", retryable=True) from None
        _write(job, results, journal)
    return results


@dataclass
class _Run:
    """The phases of one run."""

    job: LessonJob
    runner: EpisodeRunner
    budget: RolloutBudget
    writer: LessonWriter | None
    progress: Progress

    def __post_init__(self) -> None:
        self._screen = Screen(self.runner.info.instructions, self.runner.info.tools)

    async def teach(
        self, studied: Sequence[str], others: Sequence[str], file: SolutionFile | None
    ) -> LessonResults:
        job, journal, limit = self.job, self.budget.journal, self.job.budget or USUAL_BUDGET
        # The study may spend only half, so that a small budget still tests something.
        self.budget.limit = math.ceil(limit / 2)
        profile, found = await self._study(studied, file)
        self.budget.limit = limit
        outcomes, is_finished = list(map(Outcome, found)), not profile.not_played
        with self.progress("weaknesses") as update:

            def show() -> None:
                update(done, len(outcomes), f"{outcome.topic.name}, {journal.rollouts} rollouts")

            trials = Trials(self.budget, others, job.seed, job.pairs, show)
            for done, outcome in enumerate(outcomes):
                try:
                    await self._find_a_lesson(outcome, trials)
                except OutOfBudget:
                    is_finished = False
                    for left in outcomes[done:]:
                        left.untested = "the budget ran out"
                    break
        return LessonResults(
            profile=profile,
            trial_tasks=others,
            outcomes=outcomes,
            skill=job.out,
            page=job.page,
            is_finished=is_finished,
            rollouts=journal.rollouts,
            tokens=journal.tokens,
            faults=[*profile.faults, *trials.faults.values()],
        )

    async def _study(
        self, tasks: Sequence[str], file: SolutionFile | None
    ) -> tuple[Profile, list[Topic]]:
        """What bare tasks show comes first, since that is what the agent loses today."""
        job, info = self.job, self.runner.info
        plan = Plan(tasks, job.seed, job.rollouts or math.ceil(_MOST_TASKS_STUDIED / len(tasks)))
        profile = await StressRun(job, plan, self.runner, self.budget, self.progress).measure(file)
        records: dict[tuple[str, int], TaskRecord] = {}
        for task, seed, _, trace in profile.all_bare:
            if trace.success is not None:
                records.setdefault((task, seed), TaskRecord(task, seed)).bare.traces.append(trace)
        if not records:
            cause = "".join(f": {trace.fault}" for trace in profile.faults[:1])
            raise SetupError(f"no rollout got a verdict{cause}")
        for record in records.values() if file else ():
            assert file is not None
            record.references = [
                s.actions for s in file.for_task(info.name, record.task, record.seed)
            ]
        if info.replay != "never":
            with self.progress("failing tasks") as update:
                prover = Prover(self.runner, list(records.values()))
                await prover.run(lambda done, total: update(done, total, "repairing"))
        stressed = (played for drop in profile.drops for played in drop.played)
        self._screen.read(played.trace for played in (*profile.all_bare, *stressed))
        diagnosed = topics.from_diagnosis(list(records.values()), profile.survey)
        return profile, [*diagnosed, *topics.from_stress(profile)]

    async def _find_a_lesson(self, outcome: Outcome, trials: Trials) -> None:
        if len(trials.kept) >= MOST_LESSONS:
            outcome.untested = f"a skill holds at most {MOST_LESSONS} lessons"
            return
        async for trial in self._drafts(outcome, trials.kept):
            if trial.lesson in trials.kept:
                trial.objection, trial.is_wanted = "the skill has this lesson already", False
            elif any(trial.lesson == earlier.lesson for earlier in outcome.trials):
                trial.objection = "it has been tried already"
            elif not trial.objection:
                await trials.run(trial, outcome.topic.trouble)
            outcome.trials.append(trial)
            if not (trial.objection and trial.is_wanted):
                return
        if not outcome.trials:
            outcome.untested = "envrig has no sentence for it, but a --designer may find one"

    async def _drafts(self, outcome: Outcome, kept: Sequence[str]) -> AsyncIterator[Trial]:
        """A model's come first, each written after the last has failed."""
        topic, info, screen = outcome.topic, self.runner.info, self._screen
        for _ in range(_DRAFTS_OF_A_MODEL if self.writer else 0):
            assert self.writer is not None
            failures = [trial.failure for trial in outcome.trials if trial.failure][-1:]
            screen.read(failures)
            lesson = await self.writer.write(
                info.instructions,
                info.tools,
                [*topic.episodes, *failures],
                f"The weakness: {topic.description}",
                topic.remedy,
                f"The agent has these lessons already:\n{skill_file.listed(kept)}" * bool(kept),
                *(
                    f"This draft was not kept, since {t.objection}: {t.lesson}"
                    for t in outcome.trials
                ),
                "The last episode was played with such a draft." * bool(failures),
                self.job.designer_chat.prompt,
            )
            yield Trial(lesson, self.job.designer or "", screen.objection(lesson))
        for lesson in topic.drafts:
            yield Trial(lesson, "envrig", screen.objection(lesson, is_a_models=False))


async def _tasks(
    client: AsyncClient, info: EnvironmentInfo, job: LessonJob
) -> tuple[list[str], list[str]]:
    """Those to study, and the others."""
    usable = await job.usable_tasks(client, info, job.split)
    wanted = job.task_count or (None if job.task_ids else _MOST_TASKS_STUDIED + LessonJob.pairs)
    if len(tasks := choose_tasks(usable, job.task_ids, wanted, job.seed)) < 2:
        raise SetupError("a lesson is tested on other tasks than it comes from, so two are needed")
    # Neighbours in a list of tasks tend to be alike.
    tasks.sort(key=lambda task: hashed(f"{job.seed} {task}"))
    studied = min(_MOST_TASKS_STUDIED, math.ceil(len(tasks) / 3))
    return tasks[:studied], tasks[studied:]


def _open_journal(job: LessonJob, info: EnvironmentInfo, tasks: Sequence[str]) -> Journal:
    if not job.journal.exists():
        for file in filter(Path.exists, (job.out, job.page)):
            raise SetupError(f"{file} exists already; move it, or choose another --out")
    with writing_errors(job.journal):
        job.out.parent.mkdir(parents=True, exist_ok=True)
        journal = Journal(job.journal, job.settings(info, tasks))
    with contextlib.ExitStack() as unless_all_is_well:
        unless_all_is_well.enter_context(journal)
        _require_unedited(job.out, journal)
        unless_all_is_well.pop_all()
    return journal


def _require_unedited(file: Path, journal: Journal) -> None:
    with writing_errors(file):
        if file.exists() and _key_of(file.read_text("utf-8", "replace")) not in journal.values:
            raise SetupError(f"{file} has been edited; move it, and the same command goes on")


def _key_of(skill: str) -> str:
    return f"skill {hashed(skill)}"


def _write(job: LessonJob, results: LessonResults, journal: Journal) -> None:
    """The body is just what the agent was given in the tests: the lessons, and then any --skill."""
    env, parts = results.profile.env, [skill_file.listed(results.lessons), job.policy_chat.skill]
    text = skill_file.render(
        skill_file.name_for(job.out, env), env, "\n\n".join(filter(None, parts))
    )
    replace_file(job.page, page.render(results))
    _require_unedited(job.out, journal)
    journal.put(_key_of(text))
    replace_file(job.out, text)
