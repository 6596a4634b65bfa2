"""Does an agent that has plateaued learn under the rigger?

Each learner passes 95% of plain tasks, and fails the rest by a slip that it cannot unlearn. It has
four bad habits that only trouble brings out. Success is on held-out tasks, in percent, and is the
mean over the seeds. Run it as `python -m plateau`, with `benchmarks` on PYTHONPATH.
"""

import argparse
import random
import statistics
from collections.abc import Awaitable, Callable, Sequence

from envrig_cli.running import run_async
from plateau.learner import Learner, sigmoid
from plateau.registry import LEARNERS, TUNED, UNTUNED
from plateau.rigged import FRESH_GROUPS, MASTERED_TASKS, RiggedRun, rig_mastered, train_rigged
from plateau.training import BATCH, Group, Setting, is_mixed, successes, teaches
from plateau.workplace import COMMON, numbered_task

MEASURES = {
    "never": "200 drawn tasks, none with trouble",
    "seldom": "200 drawn tasks, one in six with trouble",
    "named": "100,000 tasks with no trouble, of which the trainer names each once",
    "drawn": "100,000 drawn tasks, one in six with trouble",
    "mastered": f"fresh groups on {MASTERED_TASKS} tasks with no trouble, after offline rigging",
    "common": "bare training where trouble is common, which sets the learning rate",
}
_MANY_TASKS, _SELDOM = 100_000, 1 / 6
_CERTAIN = 100.0
_LEAD, _STEPS = "Lead", "Rigger's steps / trainer's"

Row = dict[str, float]


def percent(groups: Sequence[Group], holds: Callable[[Group], bool]) -> float:
    return 100 * statistics.fmean(map(holds, groups))


class Measures:
    """Has a method for each of `MEASURES`, which gives a row for one learner and seed."""

    def __init__(self, rollouts: int) -> None:
        self._rollouts = rollouts
        self._never: dict[tuple[type[Learner], int], Row] = {}
        self.details: list[str] = []

    async def never(self, learner: type[Learner], seed: int) -> Row:
        if (learner, seed) not in self._never:
            self._never[learner, seed] = (await self._compare(Setting(learner), seed))[0]
        return self._never[learner, seed]

    async def seldom(self, learner: type[Learner], seed: int) -> Row:
        return (await self._compare(Setting(learner, trouble=_SELDOM), seed))[0]

    async def named(self, learner: type[Learner], seed: int) -> Row:
        row, run = await self._compare(Setting(learner, _MANY_TASKS), seed, names_tasks=True)
        lead = (await self.never(learner, seed))[_LEAD]
        return row | {"Lead in never": lead, _STEPS: run.step_ratio}

    async def drawn(self, learner: type[Learner], seed: int) -> Row:
        row, run = await self._compare(Setting(learner, _MANY_TASKS, _SELDOM), seed)
        return row | {"Groups on a new task": 100 * run.new_task_share, _STEPS: run.step_ratio}

    async def mastered(self, learner: type[Learner], seed: int) -> Row:
        setting, chance = Setting(learner), random.Random(seed)
        tasks = [numbered_task("train", n) for n in range(MASTERED_TASKS)] * FRESH_GROUPS
        bare = [await setting.play_group(task, learner.untrained(), chance) for task in tasks]
        rigged = await rig_mastered(setting, seed)
        row = {"Tasks kept": percent(rigged, bool)}
        for arm, groups in {"bare": bare, "rigged": rigged}.items():
            row[f"Mixed groups: {arm}"] = percent(groups, is_mixed)
            row[f"2 to 6 successes: {arm}"] = percent(groups, lambda g: 2 <= successes(g) <= 6)
        row["Mixed, with a habit both ways: rigged"] = percent(rigged, teaches)
        return row

    async def common(self, learner: type[Learner], seed: int) -> Row:
        setting = Setting(learner, trouble=COMMON)
        arms = {
            "Untrained": learner.untrained(),
            "Bare": (await setting.train_bare(seed, self._rollouts))[0],
            "Possible": dict.fromkeys(learner.habits, _CERTAIN),
        }
        row = {arm: 100 * await setting.held_out_success("troubled", w) for arm, w in arms.items()}
        return row | {"Bare, as a share of that": 100 * row["Bare"] / row["Possible"]}

    async def _compare(
        self, setting: Setting, seed: int, names_tasks: bool = False
    ) -> tuple[Row, RiggedRun]:
        bare, bare_groups = await setting.train_bare(seed, self._rollouts)
        counts_steps = setting.tasks == _MANY_TASKS
        run = await train_rigged(setting, seed, self._rollouts, names_tasks, counts_steps)
        self.details.append(_details(setting, seed, run))
        arms = {"untrained": run.weights[0], "bare": bare, "rigged": run.weights[-1]}
        row = {
            f"{split.title()}: {arm}": 100 * await setting.held_out_success(split, weights)
            for split in ("plain", "troubled")
            for arm, weights in arms.items()
        }
        row[_LEAD] = row["Troubled: rigged"] - row["Troubled: bare"]
        row["Mixed groups: bare"] = percent(bare_groups, is_mixed)
        row["Mixed groups: rigged"] = percent(run.groups, is_mixed)
        return row, run


def _table(head: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    lines = [head, ["---"] * len(head), *rows]
    return "".join(f"| {' | '.join(map(str, line))} |\n" for line in lines)


def _details(setting: Setting, seed: int, run: RiggedRun) -> str:
    batches = sorted({(len(run.weights) - 1) * sixth // 6 for sixth in range(7)})
    rates = [[n * BATCH, *(f"{sigmoid(w):.0%}" for w in run.weights[n].values())] for n in batches]
    remedies = []
    for name, groups in sorted(run.by_remedy().items(), key=lambda pair: -len(pair[1])):
        success = sum(map(successes, groups)) / max(1, sum(map(len, groups)))
        remedies.append([name, len(groups), sum(map(is_mixed, groups)), f"{success:.0%}"])
    title = f"{setting.learner.__module__}, {setting.tasks} tasks, seed {seed}"
    return f"### {title}\n\n{_table(['Rollouts', *run.weights[0]], rates)}\n" + _table(
        ["Remedy", "Groups", "Mixed", "Success"], remedies
    )


def _summary(rows: Sequence[Row]) -> dict[str, str]:
    means = {key: statistics.fmean(row[key] for row in rows) for key in rows[0]}
    cells = {key: f"{mean:z.{2 if key == _STEPS else 0}f}" for key, mean in means.items()}
    if _LEAD in means and len(rows) > 1:
        leads = [row[_LEAD] for row in rows]
        cells[_LEAD] += f" ({min(leads):z.0f} to {max(leads):z.0f})"
    if (whole := means.get("Lead in never")) is not None:
        # A share of a lead that is within the noise would mean nothing.
        cells["Share of that lead"] = f"{100 * means[_LEAD] / whole:z.0f}" if whole > 1 else "-"
    return cells


async def main() -> None:
    sets = {"tuned": list(TUNED), "untuned": list(UNTUNED)}
    parser = argparse.ArgumentParser(prog="python -m plateau", description=__doc__)
    parser.add_argument("--env", nargs="+", choices=[*LEARNERS, *sets], default=["tuned"])
    parser.add_argument("--measure", nargs="+", choices=MEASURES, default=list(MEASURES))
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--first-seed", type=int, default=0, help="to tune, use 1000 or above")
    parser.add_argument("--rollouts", type=int, default=1536, help="for each arm and seed")
    parser.add_argument("--verbose", action="store_true", help="show habits and remedies")
    flags = parser.parse_args()
    if flags.seeds < 1 or flags.rollouts < BATCH:
        parser.error(f"it takes at least one seed and {BATCH} rollouts")
    envs = [env for chosen in flags.env for env in sets.get(chosen, [chosen])]
    seeds = range(flags.first_seed, flags.first_seed + flags.seeds)
    measures = Measures(flags.rollouts)
    for name in flags.measure:
        measure: Callable[[type[Learner], int], Awaitable[Row]] = getattr(measures, name)
        cells = {e: _summary([await measure(LEARNERS[e], seed) for seed in seeds]) for e in envs}
        rows = [[env, *row.values()] for env, row in cells.items()]
        print(f"## {name}: {MEASURES[name]}\n")
        print(_table(["Environment", *cells[envs[0]]], rows), flush=True)
        if flags.verbose:
            print(*measures.details, sep="\n", flush=True)
        measures.details.clear()


if __name__ == "__main__":
    run_async(main())
