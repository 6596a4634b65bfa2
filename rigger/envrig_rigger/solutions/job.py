"""`envrig solve`: fills the bank for many tasks, with no agent, and writes it to a file."""

import contextlib
import hashlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from envrig import AsyncClient, EnvironmentInfo, Fault, SetupError
from envrig.transport.admin import AdminConnection
from envrig_rigger.audit.findings import flagged_tasks
from envrig_rigger.observe.traces import digest
from envrig_rigger.options import SolutionOptions
from envrig_rigger.play.evaluation import choose_tasks
from envrig_rigger.play.runner import EpisodeRunner, require_proxy
from envrig_rigger.records import TaskRecord
from envrig_rigger.solutions.bank import SolutionBank
from envrig_rigger.solutions.output import OutputFile, SolvedLine
from envrig_rigger.solutions.rechecking import Rechecker, replayed
from envrig_rigger.solutions.report import SolutionReport
from envrig_rigger.solutions.sources import Sources, open_sources
from envrig_rigger.support.concurrency import together

_SUMMARY_VERSION = 1


@dataclass(frozen=True, kw_only=True)
class SolveJob:
    """All the settings of `envrig solve`."""

    out: Path
    options: SolutionOptions = field(default_factory=SolutionOptions)
    expert: bool = True
    split: str | None = None
    task_ids: Sequence[str] = ()
    task_count: int | None = None
    audit: Path | None = None
    seed: int = 0
    concurrency: int = 16


@dataclass(frozen=True)
class SolveResults:
    """The line of each chosen task, also from earlier runs, and what this run spent."""

    env: str
    lines: list[SolvedLine]
    report: SolutionReport

    def summary(self) -> dict[str, Any]:
        solved = [line for line in self.lines if line.actions]
        return {
            "version": _SUMMARY_VERSION,
            "env": self.env,
            "tasks": len(self.lines),
            "solved": len(solved),
            "sources": dict(Counter(line.source for line in solved)),
            "ungrounded": [line.task for line in solved if not line.grounded],
            "unsolved": [line.task for line in self.lines if not line.actions],
        } | self.report.summary()


async def solve(
    client: AsyncClient,
    admin: AdminConnection,
    info: EnvironmentInfo,
    job: SolveJob,
    on_progress: Callable[[int, int, str], None] = lambda *_: None,
    warn: Callable[[str], None] = lambda _: None,
) -> SolveResults:
    """Checks the file, and solves what it lacks. Raises SetupError, and Fault in an outage."""
    if info.replay == "never":
        raise SetupError(f"{info.name} must not be replayed, and solutions are checked by replay")
    await require_proxy(admin)
    runner = EpisodeRunner(client, admin, info, job.concurrency, expert=job.expert)
    async with open_sources(job.options, admin, job.concurrency) as sources:
        for warning in await sources.warnings(client, info):
            warn(warning)
        # This comes first, since no task may be left to choose.
        if job.out.exists():
            with _resumable():
                await _recheck(runner, job.out, warn)
        tasks = await _choose_tasks(client, info, job)
        bank = SolutionBank(runner, None, sources=sources, wants_grounded=True)
        with OutputFile(job.out) as file, _resumable():
            queue, lines = iter(tasks), dict[str, SolvedLine]()

            async def work() -> None:
                for task in queue:
                    record = TaskRecord(task, job.seed)
                    lines[task] = await _settle(runner, bank, sources, file, record)
                    solved = sum(bool(line.actions) for line in lines.values())
                    on_progress(len(lines), len(tasks), f"{solved} solved")

            await together(work() for _ in range(runner.concurrency))
            file.sort()
    bank.report.weak_verifiers |= {t: x.weak_verifier for t, x in lines.items() if x.weak_verifier}
    for warning in bank.report.warnings():
        warn(warning)
    return SolveResults(info.name, [lines[task] for task in tasks], bank.report)


@contextlib.contextmanager
def _resumable() -> Iterator[None]:
    try:
        yield
    except Fault as fault:
        advice = "The same command resumes the run."
        raise Fault(fault.kind, f"{fault.message}\n{advice}", retryable=True) from None


async def _recheck(runner: EpisodeRunner, path: Path, warn: Callable[[str], None]) -> None:
    held_out = {split.name for split in runner.info.splits if split.held_out}
    tasks = await runner.client.tasks(runner.info.name)
    with OutputFile(path) as file:
        rechecker = Rechecker(runner, file, {task.id: task.split in held_out for task in tasks})
        await rechecker.run()
        file.sort()
    for warning in rechecker.warnings():
        warn(warning)


async def _settle(
    runner: EpisodeRunner,
    bank: SolutionBank,
    sources: Sources,
    file: OutputFile,
    record: TaskRecord,
) -> SolvedLine:
    """The task's line. An earlier one stands if it is grounded, or had this same effort."""
    info, key = runner.info, (runner.info.name, record.task, record.seed)
    effort, earlier = _effort(info, sources, record), file.lines.get(key)
    if earlier and (earlier.grounded or earlier.effort == effort):
        return earlier
    found: dict[str, Any] = {"actions": None}
    if (solution := await bank.solve(record)) and solution.actions:
        found = {"actions": list(map(asdict, solution.actions)), "source": solution.source}
        found |= {"needed": sorted(solution.needed)}
        if not solution.grounded:
            found["grounded"] = False
        elif checked := await replayed(runner, record, found):
            found = checked
        else:
            found, effort = {"actions": None}, ""
    elif evidence := bank.report.weak_verifiers.get(record.task):
        found["weak_verifier"] = evidence
    if earlier and not found["actions"]:
        if earlier.actions:
            return earlier
        if earlier.set_aside:
            found["set_aside"] = earlier.set_aside.model_dump()
    if record.task in bank.report.teacher_faults:
        effort = ""  # The next run tries again.
    file.add(key, effort, found)
    return file.lines[key]


def _effort(info: EnvironmentInfo, sources: Sources, record: TaskRecord) -> str:
    options, teacher = sources.options, sources.teacher
    listed = sources.file.for_task(info.name, record.task, record.seed) if sources.file else []
    tried = [info.has_expert, info.has_solution, options.search_steps, options.replays]
    asked = teacher and (teacher.identity, teacher.rollouts)
    text = repr([info.fingerprint, tried, asked, [digest(each.actions) for each in listed]])
    return hashlib.sha256(text.encode()).hexdigest()[:16]


async def _choose_tasks(client: AsyncClient, info: EnvironmentInfo, job: SolveJob) -> list[str]:
    tasks = await client.tasks(info.name, job.split)
    held_out = {split.name for split in info.splits if split.held_out}
    barred = {task.id for task in tasks if task.split in held_out}
    if named := next((task for task in job.task_ids if task in barred), None):
        raise SetupError(f"the task {named!r} is held out, and so gets no solution")
    barred |= flagged_tasks(job.audit, info.name) if job.audit else set()
    chosen = choose_tasks(tasks, job.task_ids, None, job.seed)
    if not (usable := [task for task in chosen if task not in barred]):
        raise SetupError("these tasks are all held out or flagged, and so get no solutions")
    return choose_tasks(tasks, usable, job.task_count, job.seed)
