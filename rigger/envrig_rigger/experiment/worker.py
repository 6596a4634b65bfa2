"""Does an experiment's runs, one after another, on an environment server of its own."""

import contextlib
import json
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from pathlib import Path

import envrig
from envrig import EnvironmentInfo, Fault
from envrig.transport.addresses import ANY_PORT
from envrig.transport.admin import AdminConnection
from envrig_common.config import ProxyConfig, ServerConfig
from envrig_common.launching import keep_running, launch_children
from envrig_rigger.experiment.arm_names import method_of
from envrig_rigger.experiment.config import ExperimentConfig
from envrig_rigger.experiment.counting import CountingRunner
from envrig_rigger.experiment.examples import find_examples
from envrig_rigger.experiment.folder import ExperimentFolder, Run
from envrig_rigger.experiment.learners.naming import make_learner
from envrig_rigger.experiment.tasks import TaskSets, choose_task_sets
from envrig_rigger.experiment.training import Training


@dataclass(frozen=True)
class Worker:
    """Each of its runs has a proxy and a store to itself."""

    config: ExperimentConfig
    folder: ExperimentFolder
    backend: str
    info: EnvironmentInfo
    tasks: TaskSets

    async def find_examples(self) -> None:
        if not set(self.tasks.imitated) <= self.folder.examples().tasks.keys():
            store = self.folder.store("examples")
            async with self._runner(store) as runner:
                await find_examples(self.config, runner, self.folder, self.tasks.imitated)
            self.folder.drop_store(store)

    async def complete_seed(
        self,
        seed: int,
        keep_stores: bool,
        on_progress: Callable[[Run], None],
        warn: Callable[[str], None],
    ) -> None:
        config, folder = self.config, self.folder
        for run in (folder.run(arm, seed) for arm in config.rows):
            if run.finished:
                continue
            store, replays = folder.store(run.name), self._replays_history(run)
            if replays:
                folder.empty_store(store)
            async with (
                contextlib.aclosing(await make_learner(config, self.info, seed)) as learner,
                self._runner(store) as runner,
            ):
                parts = config, folder, runner, learner, run, self.tasks, on_progress, warn
                await Training(*parts).complete(replays)
            folder.drop_history(run)
            if not keep_stores:
                folder.drop_store(store)

    def _replays_history(self, run: Run) -> bool:
        """If a rigger's work cannot be repeated, a new one goes on from the stored curriculum."""
        if not run.batches:
            return True
        method, repeats = method_of(run.arm), self.config.rigger.designer == "search"
        rigs = method == "untargeted" or (method == "rigged" and repeats)
        return rigs and self.info.replay == "exact" and self.folder.has_history(run)

    @contextlib.asynccontextmanager
    async def _runner(self, store: Path) -> AsyncIterator[CountingRunner]:
        config, backends = self.config, [self.backend]
        proxy = ProxyConfig(backends=backends, listen=ANY_PORT, admin=ANY_PORT, store=str(store))
        async with (
            launch_children([proxy]) as (child,),
            envrig.connect_async(child.listen) as client,
            AdminConnection(child.admin) as admin,
        ):
            (info,) = await client.describe()
            expert = config.rigger.expert
            try:
                yield CountingRunner(client, admin, info, config.concurrency, expert=expert)
            except Fault as fault:
                advice = "The same command resumes the experiment."
                raise Fault(fault.kind, f"{fault.message}\n{advice}", retryable=True) from None


@contextlib.asynccontextmanager
async def start_worker(config: ExperimentConfig, folder: ExperimentFolder) -> AsyncIterator[Worker]:
    options = {k: v if isinstance(v, str) else json.dumps(v) for k, v in config.options.items()}
    server = ServerConfig(
        env=config.env, listen=ANY_PORT, options=options, max_episodes=config.max_episodes
    )
    async with launch_children([server]) as children, keep_running([server], children):
        async with envrig.connect_async(children[0].listen) as client:
            (info,) = await client.describe()
            tasks = await choose_task_sets(config, client, info)
        yield Worker(config, folder, children[0].listen, info, tasks)
