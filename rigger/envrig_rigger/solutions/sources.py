"""Opens the sources of solutions that the user's flags name."""

import contextlib
from collections.abc import AsyncIterator
from dataclasses import dataclass, field

from envrig import Action, AsyncClient, EnvironmentInfo, Fault
from envrig.protocol import wire
from envrig.transport.admin import AdminConnection
from envrig_common.wording import count
from envrig_rigger.options import SolutionOptions
from envrig_rigger.play.runner import OUTAGE_FAULTS, EpisodeRunner
from envrig_rigger.policies.naming import make_policy
from envrig_rigger.records import TaskRecord
from envrig_rigger.solutions.files import SolutionFile
from envrig_rigger.solutions.teacher import Teacher


@dataclass(frozen=True)
class Sources:
    """What a bank has besides the agent and the environment. By default it has nothing."""

    options: SolutionOptions = field(default_factory=lambda: SolutionOptions(search_steps=0))
    file: SolutionFile | None = None
    teacher: Teacher | None = None

    async def warnings(self, client: AsyncClient, info: EnvironmentInfo) -> list[str]:
        """What the user would want to know before the work begins."""
        if info.replay == "never" and (self.file or self.teacher):
            return [f"{info.name} must not be replayed, so --solutions and --teacher go unused"]
        if not self.file:
            return []
        if not (listed := self.file.tasks(info.name)):
            return [f"{self.file.path} has no solution for {info.name}"]
        held_out = {split.name for split in info.splits if split.held_out}
        usable = {task.id for task in await client.tasks(info.name) if task.split not in held_out}
        if unused := sorted(listed - usable):
            tasks = f"{count(len(unused), 'task')} that {info.name} lacks or holds out"
            return [f"{self.file.path} names {tasks}, such as {unused[0]!r}"]
        return []


async def environments_solution(runner: EpisodeRunner, record: TaskRecord) -> list[Action] | None:
    """The benchmark's reference actions for the task, if it has any. Raises Fault in an outage."""
    if not runner.info.has_solution:
        return None
    try:
        given = await runner.admin.solution(runner.info.name, record.task, record.seed)
    except Fault as fault:
        if fault.kind in OUTAGE_FAULTS:
            raise
        return None
    return list(map(wire.decode_action, given.actions)) if given.found else None


@contextlib.asynccontextmanager
async def open_sources(
    options: SolutionOptions, admin: AdminConnection, concurrency: int, is_live: bool = False
) -> AsyncIterator[Sources]:
    """Raises SetupError if the file cannot be read, or there is no such teacher."""
    file = SolutionFile(options.file) if options.file else None
    if not options.teacher:
        yield Sources(options, file)
        return
    policy = make_policy(options.teacher, admin, concurrency, options.teacher_chat)
    async with contextlib.aclosing(policy):
        yield Sources(options, file, Teacher(policy, options, is_optional=is_live))
