"""What the agent's rollouts show of a draft, and whether that is enough to accept it."""

import json
import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence

from envrig_common.wording import count
from envrig_rigger.observe.band import Tally
from envrig_rigger.perturbations.designed import Designed
from envrig_rigger.records import Candidate
from envrig_rigger.workbench.bench import Mistake, Workbench
from envrig_rigger.workbench.drafts import Judgement

TASKS_TRIED = 4
_ROLLOUTS_OF_A_TASK = 8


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
    mixed = sum(Tally.of(trace.success for trace in traces).mixed for traces in played.values())
    extent = f"{mixed} of {count(len(tasks), 'task')}"
    yield f"The agent passes {passed} rollouts {under}. {extent} have both outcomes."
    for task, traces in played.items():
        ids = defaultdict[str, list[str]](list)
        for episode in bench.rollout_episodes(harness, task, under):
            ids[episode.outcome].append(episode.id)
        outcomes = "; ".join(f"{name}: {', '.join(own)}" for name, own in sorted(ids.items()))
        acted = f" The harness acted in {sum(bool(t.fired) for t in traces)}." * bool(harness)
        yield f"Task {task!r}, {outcomes}.{acted}"


async def measure(kind: type[Designed], judgement: Judgement, bench: Workbench) -> list[str]:
    """Raises Mistake unless some rung suits the agent.

    Its slips give both outcomes under any harness, and so does luck across tasks. But a task's
    rollouts share their luck, so a group within the band shows that conduct decides.
    """
    band, lines, is_suited = bench.terms.band, list[str](), False
    groups: dict[int, list[Tally]] = {}
    for number in range(len(judgement.rungs), 0, -1):
        harness, under = rung_of(kind, number)
        certified = judgement.certified_tasks(number)
        for task in () if is_suited else certified[:TASKS_TRIED]:
            if bench.cost(harness, [task], _ROLLOUTS_OF_A_TASK) <= bench.rollouts_left:
                await bench.roll_out(harness, [task], _ROLLOUTS_OF_A_TASK)
        played = {task: traces for task in certified if (traces := bench.traces(harness, task))}
        lines += results(bench, harness, list(played), under) if played else ()
        tallies = (Tally.of(trace.success for trace in traces) for traces in played.values())
        own = groups[number] = [tally for tally in tallies if tally.total > 1]
        is_suited |= 2 * sum(g.mixed and g.rate in band for g in own) >= max(1, len(own))
    problem = _unproven_rung(kind, judgement, groups) if is_suited else _miss(bench, groups)
    if problem:
        raise Mistake("\n".join([f"Not accepted yet. Replays certify it, but {problem}.", *lines]))
    return lines


def _miss(bench: Workbench, groups: dict[int, list[Tally]]) -> str:
    rates = [statistics.fmean(group.rate for group in own) for own in groups.values() if own]
    if not rates:
        return "its rollouts all faulted" if bench.rollouts_left else "no rollout is left to try it"
    if min(rates) > bench.terms.band.high:
        return "the agent copes with it. Make it harder, or look for another habit"
    if max(rates) < bench.terms.band.low:
        return "it defeats the agent, which is a good find. Add a milder rung, or one with a hint"
    return "no rung is within the band on half of its tasks. Add one between, or one with a hint"


def _unproven_rung(
    kind: type[Designed], judgement: Judgement, groups: dict[int, list[Tally]]
) -> str:
    """Replays cannot tell whether anything points to a call that a harness waits for."""
    troubles = {number: _without_hints(rung_of(kind, number)[0]) for number in groups}
    passed = {troubles[n] for n, own in groups.items() if any(group.wins for group in own)}
    hardest_passed = max(n for n, trouble in troubles.items() if trouble in passed)
    for number, rung in enumerate(judgement.rungs, start=1):
        if rung.waits_for_a_call and troubles[number] not in passed:
            fix = "Roll it out" if number < hardest_passed else "Add a copy of it with a hint"
            problem = f"rung {number} waits for a call that only the careful play has found"
            return f"{problem}. {fix}, or drop it"
    return ""


def _without_hints(harness: Candidate) -> str:
    layers = json.loads(json.dumps(harness.layers))
    for contract in (layer["contract"] for layer in layers if "contract" in layer):
        contract["rules"] = [rule for rule in contract.get("rules", ()) if "hint" not in rule]
    kept = [layer for layer in layers if layer != {"contract": {"rules": []}}]
    return json.dumps(kept, sort_keys=True)
