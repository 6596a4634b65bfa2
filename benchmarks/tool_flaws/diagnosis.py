"""Does `envrig diagnose` name the planted flaws, with replays and without?

Each agent plays 4 rollouts of 20 training tasks. A flaw is found if it has a weakness of its own
among the top three, which names the right tool. The twin, which makes no slip, must get none.

Run it with `benchmarks` on PYTHONPATH.
"""

import argparse
import contextlib
from collections import Counter
from collections.abc import Callable
from typing import Any

from envrig import Tool
from envrig.v1 import admin_pb2 as admin
from envrig_cli.running import run_async
from envrig_rigger.diagnose.proving import Prover
from envrig_rigger.diagnose.recorded import records_of
from envrig_rigger.diagnose.weaknesses import Diagnosis, diagnose
from envrig_rigger.play.runner import EpisodeRunner
from envrig_rigger.policies.plugin import PluginPolicy
from envrig_rigger.support.concurrency import together
from running_env import running_env
from tool_flaws.measures import TOP_WEAKNESSES, missed_flaws
from tool_flaws.registry import MODULES, load_suite
from tool_flaws.suite import AgentClass, Suite

_ROLLOUTS = 4
_COLUMNS = "Flaws", "Found without replays", "With", "Failures", "Repaired", "Replays", "Twin's"


def flawless(agent: AgentClass) -> Callable[..., Any]:
    def build(tools: list[Tool], seed: int) -> Any:
        twin = agent(tools=tools, seed=seed)
        twin.weights = dict.fromkeys(twin.weights, 100)
        return twin

    return build


async def play(
    runner: EpisodeRunner, agent: Callable[..., Any], tasks: list[str], seed: int
) -> list[admin.Trajectory]:
    attempts = range(seed * _ROLLOUTS, (seed + 1) * _ROLLOUTS)
    async with contextlib.aclosing(PluginPolicy(agent, "agent", 64)) as policy:
        plays = (runner.play(policy, task, 0, None, n) for task in tasks for n in attempts)
        rollouts = await together(plays)
    return await together(runner.admin.trajectory(r.episode_id or "") for r in rollouts)


async def examine(
    runner: EpisodeRunner,
    suite: Suite,
    agent: AgentClass,
    episodes: list[admin.Trajectory],
    verbose: bool,
) -> Counter[str]:
    records, right = records_of(episodes), {flaw: suite.right_tools[flaw] for flaw in agent.flaws}
    prover, counts = Prover(runner, records), Counter({"Flaws": len(right)})
    for column in ("Found without replays", "With"):
        if column == "With":
            await prover.run()
        weaknesses = diagnose(records, runner.info.tools)
        missed = missed_flaws(right, [w.description for w in weaknesses[:TOP_WEAKNESSES]])
        counts[column] = len(right) - len(missed)
        if verbose:
            print(f"{agent.__name__}, {column.lower()}: missed {missed}")
            for weakness in weaknesses[: 2 * TOP_WEAKNESSES]:
                print(f"    {weakness.name} ({weakness.extent}): {weakness.description}")
    counts["Failures"] = sum(not episode.verdict.success for episode in episodes)
    counts["Repaired"] = len(Diagnosis.of(records).repairs)
    counts["Replays"] = prover.replays
    return counts


async def run_suite(env: str, flags: argparse.Namespace) -> Counter[str]:
    suite, counts = load_suite(env), Counter[str]()
    async with running_env(suite.env, [*suite.options, *flags.option]) as running:
        runner = running.runner
        listed = [task.id for task in await runner.client.tasks(runner.info.name, "train")]
        tasks = sorted(listed, key=lambda task: (len(task), task))[: flags.tasks]
        for agent in suite.agents:
            episodes = await play(runner, agent, tasks, flags.seed)
            counts += await examine(runner, suite, agent, episodes, flags.verbose)
        twin = await play(runner, flawless(suite.agents[0]), tasks, flags.seed)
        counts["Twin's"] = len(diagnose(records_of(twin), runner.info.tools))
    return counts


async def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tool_flaws.diagnosis", description=__doc__)
    parser.add_argument("--env", nargs="+", choices=MODULES, default=list(MODULES))
    parser.add_argument("--tasks", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--option", action="append", default=[], help="such as solutions=false")
    parser.add_argument("--verbose", action="store_true", help="print the weaknesses")
    flags, total = parser.parse_args(), Counter[str]()
    print(f"| Environment | {' | '.join(_COLUMNS)} |\n{'|---' * (len(_COLUMNS) + 1)}|")
    for env in [*flags.env, "All"]:
        counts = total if env == "All" else await run_suite(env, flags)
        print(f"| {env} | {' | '.join(str(counts[column]) for column in _COLUMNS)} |", flush=True)
        total = total + counts


if __name__ == "__main__":
    run_async(main())
