"""One offline run of the rigger, from its settings to its output folder."""

import contextlib
import dataclasses
import hashlib
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from envrig import AsyncClient, EnvironmentInfo, Fault, SetupError
from envrig.transport.admin import AdminConnection
from envrig_common import fingerprints
from envrig_common.plugins import is_python_file
from envrig_common.steering.file import SteeringFile
from envrig_common.steering.messages import of_environment
from envrig_common.wording import count
from envrig_rigger.audit.findings import flagged_tasks
from envrig_rigger.diagnose.weaknesses import Weakness, diagnose
from envrig_rigger.loop import TaskLoop
from envrig_rigger.models.providers import names_model
from envrig_rigger.models.settings import AGENT, AGENT_SECONDS, ChatSettings
from envrig_rigger.observe.evaluation import choose_tasks
from envrig_rigger.observe.runner import EpisodeRunner, require_proxy
from envrig_rigger.offline.budget import RolloutBudget
from envrig_rigger.offline.folder import OutputFolder
from envrig_rigger.offline.repeating import require_same_verdicts
from envrig_rigger.offline.results import OfflineResults
from envrig_rigger.offline.rigger import OfflineRigger
from envrig_rigger.options import RigOptions
from envrig_rigger.policies.confinement import Confinement
from envrig_rigger.policies.naming import make_policy
from envrig_rigger.records import TaskRecord
from envrig_rigger.solutions.bank import SolutionBank
from envrig_rigger.solutions.sources import open_sources
from envrig_rigger.steering import LoopSteering, send
from envrig_rigger.write.base import CandidateDesigner, DesignerFailure
from envrig_rigger.write.naming import make_designer
from envrig_rigger.write.search.bisection import Bisection

_USUAL_TASK_COUNT = 20
_USUAL_ROLLOUTS_FOR_A_TASK = 50
_MOST_EXPLAINED = 3


@dataclass(frozen=True, kw_only=True)
class OfflineJob:
    """All the settings of an offline run."""

    policy: str
    out: Path
    options: RigOptions = field(default_factory=RigOptions)
    task_ids: Sequence[str] = ()
    task_count: int | None = None
    allow_held_out: bool = False
    seed: int = 0
    budget: int | None = None
    concurrency: int = 16
    max_steps: int | None = None
    agent_timeout: float = AGENT_SECONDS
    confinement: Confinement = field(default_factory=Confinement)
    policy_chat: ChatSettings = field(default_factory=ChatSettings)
    env_options: Sequence[str] = ()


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
    records = [TaskRecord(task, job.seed) for task in tasks]
    limit = job.budget or _USUAL_ROLLOUTS_FOR_A_TASK * (len(records) + 3)
    folder = OutputFolder(job.out)

    def report_progress() -> None:
        kept = sum(record.kept is not None for record in records)
        settled = kept + sum(bool(record.dropped) and not record.kept for record in records)
        on_progress(settled, len(records), f"{kept} kept, {count(journal.rollouts, 'rollout')}")

    async with contextlib.AsyncExitStack() as resources:
        await require_proxy(admin)
        policy = make_policy(
            job.policy, admin, job.concurrency, job.policy_chat, job.agent_timeout, job.confinement
        )
        resources.push_async_callback(policy.aclose)
        opening = open_sources(options.solutions, admin, job.concurrency)
        sources = await resources.enter_async_context(opening)
        for warning in await sources.warnings(client, info):
            warn(warning)
        journal = resources.enter_context(folder.open_journal(_settings(job, info, records)))
        designer = make_designer(options, Bisection(), journal)
        resources.push_async_callback(designer.aclose)

        runner = EpisodeRunner(client, admin, info, job.concurrency, job.max_steps, options.expert)
        bank = SolutionBank(runner, journal, sources=sources, allow_held_out=job.allow_held_out)
        loop = TaskLoop(runner, options, designer, journal, bank)
        loop.steering = steering
        budget = RolloutBudget(runner, policy, journal, limit, report_progress)
        try:
            await require_same_verdicts(runner, journal, records)
            journal.keep_settings()
            await OfflineRigger(records, loop, budget, warn).run()
        except Fault as fault:
            advice = "The same command resumes the run."
            raise Fault(fault.kind, f"{fault.message}\n{advice}", retryable=True) from None
        for warning in bank.report.warnings():
            warn(warning)
        weaknesses = await _explained(diagnose(records, info.tools), designer, info, warn)
        results = OfflineResults(
            env=info.name,
            policy=job.policy,
            options=options,
            flagged=sorted({*flagged, *bank.report.weak_verifiers}),
            budget=limit,
            rollouts=journal.rollouts,
            tokens=dict(journal.tokens),
            weaknesses=weaknesses,
            records=records,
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
    tasks = await client.tasks(info.name, job.options.split)
    held_out = {split.name for split in info.splits if split.held_out}
    if not job.allow_held_out:
        usable = [task for task in tasks if task.split not in held_out]
        asked = [task for task in tasks if task.id in job.task_ids or not usable]
        if barred := next((task for task in asked if task.split in held_out), None):
            what = f"the task {barred.id!r} is in" if usable else "these tasks are in"
            raise SetupError(
                f"{what} the held-out split {barred.split!r}, which would no longer measure an "
                "agent that trained on it; to rig it all the same, pass --allow-held-out"
            )
        tasks = usable
    named = choose_tasks(tasks, job.task_ids, None, job.seed)
    if skipped := flagged.intersection(named):
        warn(f"skipping {count(len(skipped), 'task')} that the audit flagged")
    if skipped := set(banned).intersection(named):
        warn(f"skipping {count(len(skipped), 'task')} that the steering bans")
    if not (sound := [task for task in named if task not in flagged and task not in banned]):
        raise SetupError(f"{info.name} has no task to rig")
    wanted = job.task_count or (None if job.task_ids else _USUAL_TASK_COUNT)
    return choose_tasks(tasks, sound, wanted, job.seed)


def _settings(job: OfflineJob, info: EnvironmentInfo, records: list[TaskRecord]) -> dict[str, Any]:
    """The settings that must be unchanged for a journal to be resumed.

    The sources of solutions are not among them, so a teacher can be added to a finished run.
    """
    file = Path(job.policy.rpartition(":")[0])
    is_own_class = is_python_file(file.name) and not job.policy.startswith(AGENT)
    chat, guidance = job.policy_chat, job.options.designer_chat.prompt
    model_settings = [chat.prompt, chat.plain_text, sorted(chat.model.sampling.items())]
    code = "" if names_model(job.policy) else fingerprints.of_named_code(job.policy)
    return {
        "the environment": [info.name, info.max_steps, _hash(info.instructions)],
        "the environment's code, options or tasks": info.fingerprint,
        "--option": _hash(repr(sorted(job.env_options))),
        "the tasks": [record.task for record in records],
        "--seed": job.seed,
        "--max-steps": job.max_steps,
        "--policy": job.policy,
        "the policy's file": _hash(file.read_bytes().hex()) if is_own_class else None,
        "the policy's code": code,
        "the policy's model settings": _hash(repr(model_settings)),
        "--no-expert": not job.options.expert,
        "--designer": job.options.designer,
        "--guidance": _hash(guidance),
        "--band": dataclasses.astuple(job.options.band),
        "--allow": sorted(job.options.allow),
        "--weakness": job.options.weakness,
        "--candidates": job.options.candidates,
    }


def _hash(text: str) -> str:
    """Settings are stored as hashes, since options and prompts may hold secrets."""
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]


async def _explained(
    weaknesses: list[Weakness],
    designer: CandidateDesigner,
    info: EnvironmentInfo,
    warn: Callable[[str], None],
) -> list[Weakness]:
    for rank, weakness in enumerate(weaknesses[:_MOST_EXPLAINED]):
        try:
            explanation = await designer.explain(weakness, info)
        except DesignerFailure as failure:
            warn(f"the designer gave no explanation: {failure}")
            break
        weaknesses[rank] = dataclasses.replace(weakness, explanation=explanation)
    return weaknesses
