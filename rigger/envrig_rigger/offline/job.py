"""One offline run of the rigger, from its settings to its output folder."""

import contextlib
import dataclasses
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from envrig import AsyncClient, EnvironmentInfo, Fault, SetupError
from envrig.transport.admin import AdminConnection
from envrig_common.steering.file import SteeringFile
from envrig_common.steering.messages import of_environment
from envrig_common.wording import count
from envrig_rigger.audit.findings import flagged_tasks
from envrig_rigger.diagnose.weaknesses import diagnose
from envrig_rigger.jobs import PolicyJob, hashed
from envrig_rigger.loop.pool import Pool
from envrig_rigger.loop.steering import LoopSteering, send
from envrig_rigger.models.providers import names_model
from envrig_rigger.offline.folder import OutputFolder
from envrig_rigger.offline.player import Player
from envrig_rigger.options import RigOptions
from envrig_rigger.perturbations import ladder_file
from envrig_rigger.play.budget import RolloutBudget
from envrig_rigger.play.evaluation import choose_tasks
from envrig_rigger.play.repeating import require_same_verdicts
from envrig_rigger.play.runner import EpisodeRunner, require_proxy
from envrig_rigger.records import Candidate, TaskRecord
from envrig_rigger.report.results import LadderResult, OfflineResults
from envrig_rigger.solutions.bank import SolutionBank
from envrig_rigger.solutions.sources import open_sources
from envrig_rigger.workbench.designer import open_model_designer
from envrig_rigger.write.naming import own_designer

_USUAL_ROLLOUTS_FOR_A_TASK = 50


@dataclass(frozen=True, kw_only=True)
class OfflineJob(PolicyJob):
    """All the settings of an offline run."""

    options: RigOptions = field(default_factory=RigOptions)


async def rig(
    client: AsyncClient,
    admin: AdminConnection,
    info: EnvironmentInfo,
    job: OfflineJob,
    on_progress: Callable[[int, int, str], None] = lambda *_: None,
    on_warning: Callable[[str], None] = lambda _: None,
) -> OfflineResults:
    """Rigs the tasks and writes the folder. `on_progress` gets the tasks done, all, and a note."""
    warnings: list[str] = []
    options = job.options

    def warn(text: str) -> None:
        if text not in warnings:
            warnings.append(text)
            on_warning(text)

    flagged = flagged_tasks(options.audit, info.name) if options.audit else set()
    steering = await _steering(options.steering, admin, info.name, warn)
    tasks = await _choose_tasks(client, info, job, flagged, steering.bans.tasks, warn)
    for_a_model = options.designer_rollouts * names_model(options.designer)
    limit = job.budget or _USUAL_ROLLOUTS_FOR_A_TASK * (len(tasks) + 3) + for_a_model
    folder = OutputFolder(job.out)

    def report_progress() -> None:
        records = player.records.values()
        kept = sum(record.kept is not None for record in records)
        settled = kept + sum(bool(record.dropped) and not record.kept for record in records)
        on_progress(settled, len(records), f"{kept} kept, {count(journal.rollouts, 'rollout')}")

    async with contextlib.AsyncExitStack() as resources:
        await require_proxy(admin)
        policy = job.make_policy(admin)
        resources.push_async_callback(policy.aclose)
        opening = open_sources(options.solutions, admin, job.concurrency)
        sources = await resources.enter_async_context(opening)
        for warning in await sources.warnings(client, info):
            warn(warning)
        journal = resources.enter_context(folder.open_journal(_settings(job, info, tasks)))
        designer = own_designer(options.designer, journal)
        model = await resources.enter_async_context(open_model_designer(options, job.out, journal))

        runner = EpisodeRunner(client, admin, info, job.concurrency, job.max_steps, options.expert)
        bank = SolutionBank(runner, journal, sources=sources, allow_held_out=job.allow_held_out)
        pool = Pool(runner, options, warn, designer, bank, journal)
        pool.steering = steering
        budget = RolloutBudget(runner, policy, journal, limit, report_progress)
        player = Player(pool, budget, tasks, job.seed, model)
        try:
            await require_same_verdicts(runner, journal, list(player.records.values()))
            journal.keep_settings()
            await player.run()
        except Fault as fault:
            advice = "The same command resumes the run."
            raise Fault(fault.kind, f"{fault.message}\n{advice}", retryable=True) from None
        for warning in bank.report.warnings():
            warn(warning)
        records = list(player.records.values())
        weaknesses = diagnose(records, info.tools)
        played = ((pool.ladders[name], groups) for name, groups in player.history.items())
        ladders = [LadderResult.of(ladder, groups, pool, records) for ladder, groups in played]
        results = OfflineResults(
            env=info.name,
            tools=info.tools,
            policy=job.policy,
            options=options,
            flagged=sorted({*flagged, *bank.report.weak_verifiers}),
            budget=limit,
            rollouts=journal.rollouts,
            tokens=dict(journal.tokens),
            weaknesses=list(map(model.explained, weaknesses)) if model else weaknesses,
            designs=ladder_file.ladder_files(job.out / ladder_file.FOLDER) if model else [],
            records=records,
            ladders=sorted(ladders, key=lambda each: (-each.drop, each.ladder.name)),
            rare=_rare(records, pool),
            warnings=warnings,
            solutions=bank.report,
        )
        folder.write(results)
    return results


async def _steering(
    path: Path | None, proxy: AdminConnection, env: str, warn: Callable[[str], None]
) -> LoopSteering:
    """The file is read once, since a run that resumes must come to the same decisions."""
    if path is None:
        return LoopSteering()
    loaded = SteeringFile(path).loaded.only(env)
    if not loaded.steering.environments:
        warn(f"{path} says nothing of {env}")
    await require_proxy(proxy)
    await send(loaded, proxy, check_only=True)
    return await LoopSteering.of(of_environment(loaded.steering, env), proxy)


async def _choose_tasks(
    client: AsyncClient,
    info: EnvironmentInfo,
    job: OfflineJob,
    flagged: set[str],
    banned: Collection[str],
    warn: Callable[[str], None],
) -> list[str]:
    tasks = await job.usable_tasks(client, info, job.options.split)
    named = choose_tasks(tasks, job.task_ids, None, job.seed)
    if skipped := flagged.intersection(named):
        warn(f"skipping {count(len(skipped), 'task')} that the audit flagged")
    if skipped := set(banned).intersection(named):
        warn(f"skipping {count(len(skipped), 'task')} that the steering bans")
    if not (sound := [task for task in named if task not in flagged and task not in banned]):
        raise SetupError(f"{info.name} has no task to rig")
    return choose_tasks(tasks, sound, job.tasks_wanted, job.seed)


def _settings(job: OfflineJob, info: EnvironmentInfo, tasks: list[str]) -> dict[str, Any]:
    """The settings that must be unchanged for a journal to be resumed.

    The sources of solutions are not among them, so a teacher can be added to a finished run.
    """
    return job.settings(info, tasks) | {
        "--no-expert": not job.options.expert,
        "--designer": job.options.designer,
        "--guidance": hashed(job.options.designer_chat.prompt),
        "--band": dataclasses.astuple(job.options.band),
        "--allow": sorted(job.options.allow),
        "--weakness": job.options.weakness,
        "--candidates": job.options.candidates,
    }


def _rare(records: list[TaskRecord], pool: Pool) -> dict[str, Candidate | None]:
    rare = {record.task: None for record in records if record.is_rarely_solved}
    unkept = (pool.entries.get(record.task) for record in records if not record.kept)
    return rare | {e.record.task: e.variant.candidate for e in unkept if e and e.stays}
