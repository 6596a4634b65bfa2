"""The rigger's yield beside that of the paper's rule, with the same designer, policies and tasks.

Yield is tasks whose environment holds up on 16 fresh rollouts, per 1,000 rollouts spent. It is
taken over the tasks that begin outside the band, as 32 further bare rollouts judge.
"""

import argparse
import contextlib
import json
import math
import statistics
import sys
import tempfile
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from envrig_cli.running import run_async
from envrig_rigger.band import GROUP, Band
from envrig_rigger.cases import Case, Trial
from envrig_rigger.concurrency import together
from envrig_rigger.designers.base import Brief
from envrig_rigger.designers.search import SearchDesigner
from envrig_rigger.evaluation import choose_tasks
from envrig_rigger.journal import Journal
from envrig_rigger.policies.builtin import ExpertPolicy
from envrig_rigger.policies.custom import CustomPolicy
from envrig_rigger.rigging import Aims, Rigger
from envrig_rigger.spending import Purse
from envrig_rigger.validation.screening import Screener
from envrig_rigger.validation.validator import Context
from stand import CONCURRENCY, Stand, policy_spec, stand

_OPTIONS = [
    "levels=PickupLoc,PickupDist,PutNextLocal,PutNextS6N3,OpenDoor,GoToObjMazeS4,UnlockPickup",
    "max_steps=64",
]
_UNSEEN = [f"babyai_unseen.py:{name}" for name in ("Myopic", "Forgetful", "Clumsy")]
_BAND = Band()
# Student's t for a 95% interval, by the number of seeds.
_T = {2: 12.706, 3: 4.303, 4: 3.182, 5: 2.776, 6: 2.571, 7: 2.447, 8: 2.365, 9: 2.306, 10: 2.262}


class PapersRule(Rigger):
    """5 bare rollouts, then up to 5 candidates of 5 each; the first with 2 or 3 wins is accepted.

    It has our free checks too, and what they reject does not count among its 5.
    """

    async def observe(self, wave: list[Case]) -> None:
        await together(self._play_five(case, case.bare) for case in wave)
        self.observed += wave

    async def rig(self, brief: Brief, context: Context) -> None:
        case = brief.case
        while not case.kept and len(case.trials) < self._aims.candidates:
            measured = sum(bool(trial.traces) for trial in case.trials)
            if measured == 5 or not (candidate := await self._designer.propose(brief)):
                return
            case.trials.append(trial := Trial(candidate))
            if await self._validator.screen(case, trial):
                await self._play_five(case, trial)

    async def _play_five(self, case: Case, trial: Trial) -> None:
        await self._purse.buy(case, case.seed, trial.candidate, trial.traces, 5)
        wins = trial.tally.wins
        trial.conclude("too-hard" if wins < 2 else "too-easy" if wins > 3 else "in-band", "")


RULES = {"paper": PapersRule, "envrig": Rigger}


async def rig_with(rule: type[Rigger], place: Stand, policy: str, cases: list[Case]) -> None:
    async with contextlib.aclosing(CustomPolicy(policy_spec(policy), CONCURRENCY)) as player:
        with tempfile.TemporaryDirectory() as out, Journal(Path(out, "journal"), {}) as journal:
            purse = Purse(place.bench, player, journal, budget=sys.maxsize)
            screener = Screener(place.bench, ExpertPolicy(place.target.admin), _BAND)
            info = place.target.info
            await rule(info, Aims(), SearchDesigner(), screener, purse, journal, print).run(cases)


async def compare(place: Stand, policy: str, count: int, seed: int) -> dict[str, Counter[str]]:
    tasks = choose_tasks(await place.target.client.tasks(split="train"), None, count, seed)
    # Past the attempts that judge whether a task kept bare holds up.
    bare = await together(place.fresh(policy, Case(task, seed), None, 32, GROUP) for task in tasks)
    outside = {task for task, tally in zip(tasks, bare, strict=True) if tally.rate not in _BAND}
    results = {}
    for name, rule in RULES.items():
        cases = [Case(task, seed) for task in tasks]
        await rig_with(rule, place, policy, cases)
        kept = [(case, case.kept.candidate) for case in cases if case.kept]
        fresh = await together(place.fresh(policy, case, harness) for case, harness in kept)
        held = {case.task for (case, _), t in zip(kept, fresh, strict=True) if t.rate in _BAND}
        results[name] = Counter(
            outside=len(outside),
            spent=sum(len(case.paid_for) for case in cases if case.task in outside),
            learnable=len(held & outside),
            accepted=len(kept),
            held=len(held),
        )
    print(f"seed {seed}, {policy}: {json.dumps(results)}", file=sys.stderr)
    return results


def interval(values: Sequence[float], form: str) -> str:
    mean = statistics.fmean(values)
    half = _T[len(values)] * statistics.stdev(values) / math.sqrt(len(values))
    return f"{mean:{form}} ({mean - half:{form}} to {mean + half:{form}})"


def report(by_seed: list[dict[str, Counter[str]]]) -> None:
    yields = {
        name: [1000 * seed[name]["learnable"] / seed[name]["spent"] for seed in by_seed]
        for name in RULES
    }
    print("| Rule | Yield | Holds up | Tasks made learnable | Rollouts a task |")
    print("|---|---|---|---|---|")
    for name in RULES:
        own = [seed[name] for seed in by_seed]
        total = sum(own, Counter[str]())
        holds = interval([counts["held"] / counts["accepted"] for counts in own], ".0%")
        made = f"{total['learnable']} of {total['outside']}"
        cost = total["spent"] / total["outside"]
        print(f"| {name} | {interval(yields[name], '.1f')} | {holds} | {made} | {cost:.1f} |")
    ratios = [ours / theirs for ours, theirs in zip(yields["envrig"], yields["paper"], strict=True)]
    print(f"\nThe ratio of the yields: {interval(ratios, '.2f')}")


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--policy", action="append", help="to tune, name others than the default")
    parser.add_argument("--tasks", type=int, default=30)
    parser.add_argument("--seeds", type=int, default=5, choices=list(_T))
    parser.add_argument("--first-seed", type=int, default=0)
    flags = parser.parse_args()
    policies = flags.policy or _UNSEEN
    async with stand("babyai", _OPTIONS) as place:

        async def with_seed(seed: int) -> dict[str, Counter[str]]:
            results = await together(compare(place, p, flags.tasks, seed) for p in policies)
            return {name: sum((result[name] for result in results), Counter()) for name in RULES}

        seeds = range(flags.first_seed, flags.first_seed + flags.seeds)
        report(await together(map(with_seed, seeds)))


if __name__ == "__main__":
    run_async(main())
