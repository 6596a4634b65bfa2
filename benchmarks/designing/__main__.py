"""Plays each ladder in `ladders/` on training tasks that its designer was never shown.

Run it from the repository's root: `PYTHONPATH=benchmarks python -m designing`.
"""

import asyncio
import contextlib
import statistics
from pathlib import Path

from envrig_cli.output import table
from envrig_cli.target import TargetFlags, reach
from envrig_rigger.observe.band import Tally
from envrig_rigger.perturbations.designed import Designed
from envrig_rigger.perturbations.ladder_file import load_ladders
from envrig_rigger.play.evaluation import choose_tasks
from envrig_rigger.play.runner import EpisodeRunner
from envrig_rigger.policies.plugin import PluginPolicy
from envrig_rigger.records import Candidate
from envrig_rigger.support.concurrency import together
from envrig_rigger.workbench.evidence import TASKS_CERTIFIED

_HERE = Path(__file__).parent
_AGENTS = {"courses": "Registrar", "supplies": "Buyer", "clusters": "Operator"}
_GROUP = 8


async def measure(kind: type[Designed]) -> list[list[str]]:
    env = kind.ladder.env or ""
    agent = PluginPolicy.load(f"{_HERE}/{env}_agent.py:{_AGENTS[env]}", _GROUP)
    wanted = TargetFlags(envs=[f"{_HERE}/{env}.py:{env.title()}"])
    async with reach(wanted) as target, contextlib.aclosing(agent):
        runner = EpisodeRunner(target.client, target.admin, target.info, _GROUP)
        tasks = await target.client.tasks(env, "train")
        # These are the tasks that `envrig workbench` draws by default.
        shown = choose_tasks(tasks, (), TASKS_CERTIFIED, 0)
        new = [task.id for task in tasks if task.id not in shown]

        async def row(name: str, harness: Candidate | None) -> list[str]:
            groups = []
            for task in new:
                playing = (runner.play(agent, task, 0, harness, n) for n in range(_GROUP))
                groups.append(Tally.of(rollout.success for rollout in await together(playing)))
            success = statistics.fmean(group.rate for group in groups)
            mixed = f"{sum(group.mixed for group in groups)} of {len(groups)}"
            return [env, name, f"{success:.0%}", mixed]

        rungs = range(len(kind.ladder.rungs))
        under = {f"{kind.ladder.name}, rung {n + 1}": kind.harness(n) for n in rungs}
        return [await row(name, harness) for name, harness in {"none": None, **under}.items()]


async def main() -> None:
    rows = [["Environment", "Harness", "Success", "Mixed groups"]]
    for ladder in load_ladders(_HERE):
        rows += await measure(Designed.of(ladder))
    table(rows)


if __name__ == "__main__":
    asyncio.run(main())
