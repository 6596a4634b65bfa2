"""Does `envrig stress` find the habits of agents that pass nine tasks in ten?

Found: a habit costs 15 points or more under its perturbation. Twin: the careful agent's lowest
success under any harness that was accepted for any agent. Blind wins: harnesses under which a blind
habit passes more often than the twin. Changed: profiles that differ once the tools are numbered and
the messages respelled.

Run it with `benchmarks` on PYTHONPATH.
"""

import argparse
import contextlib
import json
import statistics
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from envrig import Harness
from envrig_cli.running import run_async
from envrig_cli.target import Target
from envrig_rigger.perturbations.catalog import load_perturbations
from envrig_rigger.play.evaluation import evaluate
from envrig_rigger.play.rollouts import Assignment
from envrig_rigger.policies.plugin import PluginPolicy
from envrig_rigger.stress.job import StressJob, stress
from latent_habits.disguise import in_on_it
from latent_habits.registry import TUNED, UNTUNED, load_suite
from running_env import running_env

LEAST_DROP = 0.15
_SEEDS = 2
_CONCURRENCY = 64
Json = dict[str, Any]


@dataclass(frozen=True)
class Measures:
    """What one environment gave."""

    bare: list[float]
    drops: dict[str, float | None]
    """By agent; None if its perturbation was skipped."""
    twin: float
    harnesses: int
    blind_wins: int
    changed: list[str]
    most_replays: int

    @property
    def missed(self) -> list[str]:
        return [agent for agent, drop in self.drops.items() if (drop or 0) < LEAST_DROP]


async def profile(target: Target, agent: type, names: Sequence[str], out: Path) -> Json:
    policy = f"{agent.__module__}:{agent.__name__}"
    kinds = load_perturbations(names)
    job = StressJob(
        policy=policy, out=out / agent.__name__, perturbations=kinds, concurrency=_CONCURRENCY
    )
    return (await stress(target.client, target.admin, target.info, job)).to_json()


async def success(target: Target, agent: type, files: dict[str, str]) -> float:
    """Over fresh rollouts of each task, under that task's harness."""
    digests = {}
    for file in set(files.values()):
        text = json.dumps(Harness.load(file).to_dict())
        digests[file] = (await target.admin.put_harness(text, file, unlisted=True)).digest
    # A Stage fits only the seed that it was written for.
    seeds = range(1 if any("stage:" in Path(file).read_text() for file in digests) else _SEEDS)  # noqa: ASYNC240
    played = [Assignment(t, s, digests[file], 99) for t, file in files.items() for s in seeds]
    async with contextlib.aclosing(PluginPolicy(agent, agent.__name__, _CONCURRENCY)) as policy:
        done = await evaluate(
            target.client, target.info, policy, played, _CONCURRENCY, None, lambda _: None
        )
    return done.successes / done.rollouts


def outcome(found: Json) -> object:
    keys = ("name", "success", "drop", "tasks")
    rows = [[row[key] for key in keys] for row in found["perturbations"]]
    return found["bare"]["success"], rows, [row["name"] for row in found["skipped"]]


async def measure(name: str, out: Path, verbose: bool) -> Measures:
    suite = load_suite(name)
    runs = {suite.twin: ["all"]} | {agent: [own] for agent, own in suite.flawed.items()}
    async with running_env(f"{suite.env.__module__}:{suite.env.__name__}", []) as running:
        target = running.target
        profiles = {agent: await profile(target, agent, own, out) for agent, own in runs.items()}
        rows = (row for found in profiles.values() for row in found["perturbations"])
        accepted = {Path(row["harness"]).name: row["harnesses"] for row in rows}
        twin = {file: await success(target, suite.twin, own) for file, own in accepted.items()}
        blind = {
            file: max([await success(target, agent, own) for agent in suite.blind])
            for file, own in accepted.items()
        }
    async with running_env("latent_habits.disguise:Disguised", [f"suite={name}"]) as running:
        disguised = {
            agent: await profile(running.target, in_on_it(agent, suite.env), own, out)
            for agent, own in runs.items()
        }
    for agent, found in profiles.items() if verbose else ():
        print(f"    {agent.__name__}: {outcome(found)[:2]} {found['skipped']} {found['faults']}")  # type: ignore[index]
    own_rows = profiles[suite.twin]["perturbations"]
    return Measures(
        bare=[profiles[agent]["bare"]["success"] for agent in suite.flawed],
        drops={
            agent.__name__: next((row["drop"] for row in profiles[agent]["perturbations"]), None)
            for agent in suite.flawed
        },
        twin=min([*twin.values(), *(row["success"] for row in own_rows)]),
        harnesses=len(accepted),
        blind_wins=sum(blind[file] > twin[file] for file in accepted),
        changed=[a.__name__ for a in runs if outcome(profiles[a]) != outcome(disguised[a])],
        most_replays=max(found["replays"]["most_for_one"] for found in profiles.values()),
    )


async def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m latent_habits", description=__doc__)
    parser.add_argument("--env", nargs="+", choices=TUNED + UNTUNED, default=TUNED + UNTUNED)
    parser.add_argument("--verbose", action="store_true", help="print each agent's profile")
    flags = parser.parse_args()
    headings = "Environment | Bare | Found | Missed | Harnesses | Twin | Blind wins | Changed"
    print(f"| {headings} | Most replays |\n{'|---' * 9}|")
    for name in flags.env:
        with tempfile.TemporaryDirectory() as out:
            found = await measure(name, Path(out), flags.verbose)
        cells = [
            name,
            f"{statistics.fmean(found.bare):.0%}",
            f"{len(found.drops) - len(found.missed)} of {len(found.drops)}",
            ", ".join(found.missed),
            found.harnesses,
            f"{found.twin:.0%}",
            found.blind_wins,
            ", ".join(found.changed) or 0,
            found.most_replays,
        ]
        print(f"| {' | '.join(map(str, cells))} |", flush=True)


if __name__ == "__main__":
    run_async(main())
