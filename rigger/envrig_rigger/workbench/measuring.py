"""What the agent's rollouts show of a draft, and whether that is enough to accept it."""

import itertools
import json
import math
import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from envrig_common.wording import count
from envrig_rigger.certify import luck
from envrig_rigger.observe.band import Band, Tally
from envrig_rigger.observe.traces import Trace, digest
from envrig_rigger.perturbations.designed import Designed
from envrig_rigger.records import Candidate
from envrig_rigger.support.concurrency import together
from envrig_rigger.workbench.bench import Mistake, Workbench
from envrig_rigger.workbench.drafts import Judgement
from envrig_rigger.workbench.pages import data

_ROLLOUTS = 4
_TASKS_FOR_A_WAY = 4
# Of the tasks, those on which some rollout must pass.
_LEAST_SHARE_PASSED = 0.8
_MOST_EXAMINED = 32


def rung_of(kind: type[Designed], number: int | None) -> tuple[Candidate, str]:
    """Its harness, and the words for an episode under it. By default it is the hardest."""
    name, rungs = kind.ladder.name, len(kind.ladder.rungs)
    if (number := number or rungs) > rungs:
        raise Mistake(f"{name} has {count(rungs, 'rung')}, counted from 1.")
    return kind.harness(number - 1), f"under rung {number} of {name}"


def results(
    bench: Workbench, harness: Candidate | None, tasks: Sequence[str], under: str
) -> Iterator[str]:
    played = {task: bench.traces(harness, task) for task in tasks}
    passed = Tally.of(trace.success for traces in played.values() for trace in traces)
    groups = [Tally.of(trace.success for trace in traces) for traces in played.values()]
    extent = f"{_within(bench.terms.band, groups)} of {count(len(tasks), 'task')}"
    yield f"The agent passes {passed} rollouts {under}. {extent} are within the band."
    for task, traces in played.items():
        ids = defaultdict[str, list[str]](list)
        for episode in bench.rollout_episodes(harness, task):
            ids[episode.outcome].append(episode.id)
        outcomes = "; ".join(f"{name}: {', '.join(own)}" for name, own in sorted(ids.items()))
        acted = f" The harness acted in {sum(bool(t.fired) for t in traces)}." * bool(harness)
        yield f"Task {task!r}, {outcomes}.{acted}"


async def measure(kind: type[Designed], judgement: Judgement, bench: Workbench) -> list[str]:
    """Raises Mistake unless some rung suits the agent, and it can pass the trouble of each.

    Its slips give both outcomes under any harness, and so does luck across tasks. But a task's
    rollouts share their luck, so a group within the band shows that conduct decides. And replays
    cannot tell whether anything points to the careful play's way, as the agent's finding it does.
    """
    band, lines, rates = bench.terms.band, list[str](), list[float]()
    troubles = {n: _without_hints(rung_of(kind, n)[0]) for n in range(len(judgement.rungs), 0, -1)}
    passed, is_suited = set[str](), False
    for number, trouble in troubles.items():
        harness, under = rung_of(kind, number)
        certified = judgement.certified_tasks(number)
        if not (is_suited and trouble in passed):
            await _fill(bench, harness, certified, _ROLLOUTS)
            unpassed = [task for task in certified if not _is_passed(bench, harness, [task])]
            # Where it has passed no task at all, more rollouts would show nothing new.
            await _fill(bench, harness, unpassed if unpassed != certified else [], 2 * _ROLLOUTS)
        played = {task: traces for task in certified if (traces := bench.traces(harness, task))}
        await _examine(kind, number, played, bench)
        lines[:0] = results(bench, harness, list(played), under) if played else ()
        tallies = (Tally.of(trace.success for trace in traces) for traces in played.values())
        if groups := [tally for tally in tallies if tally.total > 1]:
            rates.append(statistics.fmean(group.rate for group in groups))
            is_suited |= 2 * _within(band, groups) >= len(groups)
            is_passed = statistics.fmean(g.wins > 0 for g in groups) >= _LEAST_SHARE_PASSED
            if is_passed and await _is_passed_each_way(bench, harness, certified):
                passed.add(trouble)
    problem = "" if is_suited else _miss(bench, rates)
    if is_suited and (left := [n for n, trouble in troubles.items() if trouble not in passed]):
        problem = f"on some tasks or with some luck, only the careful play passes rung {left[0]}. "
        problem += "Add a copy of it with a hint, or drop it"
    if problem:
        raise Mistake("\n".join([f"Not accepted yet. Replays certify it, but {problem}.", *lines]))
    return lines


async def _examine(
    kind: type[Designed], number: int, played: dict[str, list[Trace]], bench: Workbench
) -> None:
    """Raises Mistake if replays of the agent's own rollouts show what the designer's did not."""
    harness, _ = rung_of(kind, number)
    episodes = [e for task in played for e in bench.rollout_episodes(harness, task)]
    distinct = list({(e.task, digest(e.actions)): e for e in episodes}.values())
    # An even spread, so that it has some of every task.
    sample = distinct[:: math.ceil(len(distinct) / _MOST_EXAMINED) or 1]
    examine, tasks = (
        bench.evidence.certifier.examine,
        {s.task: s for s in bench.evidence.survey.samples},
    )
    reasons = await together(examine(kind, harness, tasks[e.task], e.actions) for e in sample)
    for episode, reason in zip(sample, reasons, strict=True):
        if reason:
            problem = f"Rung {number} is refused, by replays of the agent's episode {episode.id}"
            raise Mistake(f"Not accepted. {problem}:\n{data(reason)}")


async def _is_passed_each_way(bench: Workbench, harness: Candidate, tasks: Sequence[str]) -> bool:
    """The tasks' own luck may have spared the agent in all of them."""
    for layers in luck.ways(harness.layers) if luck.draws_luck(harness.layers) else ():
        fixed = replace(harness, layers=layers)
        for task in tasks[:_TASKS_FOR_A_WAY]:
            if not _is_passed(bench, fixed, tasks):
                await _fill(bench, fixed, [task], _ROLLOUTS)
        if not _is_passed(bench, fixed, tasks):
            return False
    return True


async def _fill(bench: Workbench, harness: Candidate, tasks: Sequence[str], each: int) -> None:
    """Brings as many of the tasks up to so many rollouts as the budget allows."""
    costs = itertools.accumulate(len(bench.unplayed(harness, [task], each)) for task in tasks)
    left = bench.rollouts_left
    await bench.roll_out(harness, [t for t, c in zip(tasks, costs, strict=True) if c <= left], each)


def _is_passed(bench: Workbench, harness: Candidate, tasks: Sequence[str]) -> bool:
    return any(trace.success for task in tasks for trace in bench.traces(harness, task))


def _within(band: Band, groups: Sequence[Tally]) -> int:
    return sum(group.mixed and group.rate in band for group in groups)


def _miss(bench: Workbench, rates: Sequence[float]) -> str:
    if not rates:
        return "its rollouts all faulted" if bench.rollouts_left else "no rollout is left to try it"
    if min(rates) > bench.terms.band.high:
        return "the agent copes with it. Make it harder, or look for another habit"
    if max(rates) < bench.terms.band.low:
        return "it defeats the agent. Add a copy of it with a hint, or make it milder"
    return "no rung is within the band on half of its tasks. Add one between, or one with a hint"


def _without_hints(harness: Candidate) -> str:
    layers = json.loads(json.dumps(harness.layers))
    for contract in (layer["contract"] for layer in layers if "contract" in layer):
        contract["rules"] = [rule for rule in contract.get("rules", ()) if "hint" not in rule]
    kept = [layer for layer in layers if layer != {"contract": {"rules": []}}]
    return json.dumps(kept, sort_keys=True)
