"""`envrig workbench`: the tools for a designer that the user brings.

No rollout is spent until the designer first asks about the agent. A call that an MCP client gives
up on runs to its end, and costs nothing when it is made again.
"""

import contextlib
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from pathlib import Path

from envrig import AsyncClient, EnvironmentInfo, SetupError
from envrig.transport.admin import AdminConnection
from envrig_rigger.jobs import PolicyJob
from envrig_rigger.observe.band import Band
from envrig_rigger.observe.traces import WHOLE
from envrig_rigger.options import LAYER_KINDS
from envrig_rigger.play.budget import OutOfBudget, RolloutBudget
from envrig_rigger.play.evaluation import choose_tasks
from envrig_rigger.play.repeating import require_same_verdicts
from envrig_rigger.play.runner import EpisodeRunner, require_proxy
from envrig_rigger.records import TaskRecord
from envrig_rigger.solutions.files import SolutionFile
from envrig_rigger.support.concurrency import together
from envrig_rigger.support.journal import open_journal
from envrig_rigger.workbench.bench import Terms, Workbench
from envrig_rigger.workbench.calls import Toolbox
from envrig_rigger.workbench.evidence import TASKS_CERTIFIED, Evidence

_BARE_ROLLOUTS = 4
_USUAL_BUDGET = 500


@dataclass(frozen=True, kw_only=True)
class WorkbenchJob(PolicyJob):
    """All the settings of a workbench."""

    band: Band = field(default_factory=Band)
    allow: tuple[str, ...] = LAYER_KINDS
    split: str | None = None
    solutions: Path | None = None


@contextlib.asynccontextmanager
async def open_toolbox(
    client: AsyncClient, admin: AdminConnection, info: EnvironmentInfo, job: WorkbenchJob
) -> AsyncIterator[Toolbox]:
    """Raises SetupError. Nothing is spent before the first call that needs the agent's episodes."""
    tasks, limit = await _choose_tasks(client, info, job), job.budget or _USUAL_BUDGET
    if limit < (bare := _BARE_ROLLOUTS * len(tasks)):
        raise SetupError(f"the tasks take {bare} bare rollouts; raise --budget, or lower --tasks")
    if info.replay == "never" and not info.can_fork:
        raise SetupError(f"{info.name} cannot be replayed, so no draft could be certified")
    solutions = SolutionFile(job.solutions) if job.solutions else None
    await require_proxy(admin)
    runner = EpisodeRunner(client, admin, info, job.concurrency, job.max_steps)
    runner.longest_text = WHOLE
    terms = Terms(out=job.out, band=job.band, allow=job.allow, rollouts=limit)

    async def open_bench() -> Workbench:
        records = [TaskRecord(task, job.seed) for task in tasks]
        await require_same_verdicts(runner, journal, records)
        with contextlib.suppress(OutOfBudget):
            await together(budget.spend(r, None, r.bare.traces, _BARE_ROLLOUTS) for r in records)
        evidence = await Evidence.of(runner, journal, records, solutions)
        return Workbench(runner, journal, budget, evidence, terms)

    async with contextlib.aclosing(job.make_policy(admin)) as policy:
        with open_journal(job.out / "workbench.jsonl", job.settings(info, tasks)) as journal:
            budget = RolloutBudget(runner, policy, journal, limit)
            yield Toolbox(open_bench, job.band, can_roll_out=True)


async def _choose_tasks(client: AsyncClient, info: EnvironmentInfo, job: WorkbenchJob) -> list[str]:
    held_out = {split.name for split in info.splits if split.held_out}
    listed = await client.tasks(info.name, job.split)
    usable = [task for task in listed if task.split not in held_out]
    if not usable or any(task.split in held_out and task.id in job.task_ids for task in listed):
        raise SetupError("a designer may see no held-out task; choose training tasks")
    wanted = job.task_count or (None if job.task_ids else TASKS_CERTIFIED)
    return choose_tasks(usable, job.task_ids, wanted, job.seed)
