"""Finds the rollouts in which each weakness shows, and how much of a task it loses there.

A failure with no repair shares the weakness of the repaired failures that made the same kinds of
call, if those agree. Otherwise it is named by how it ended. Rollouts under a hint or a shown Stage
count where bare ones lack the weakness, since they get past one flaw and show the next.
"""

import itertools
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from envrig_rigger.diagnose import symptoms
from envrig_rigger.diagnose.catalog import PROBED
from envrig_rigger.diagnose.checks import FailedChecks
from envrig_rigger.diagnose.explaining import mistakes_of
from envrig_rigger.diagnose.mistakes import Mistake, out_of_steps
from envrig_rigger.observe.routes import ActionKinds
from envrig_rigger.observe.traces import Trace, digest
from envrig_rigger.records import HarnessedVariant, TaskRecord
from envrig_rigger.repair.search import Repair, repair_of
from envrig_rigger.repair.usage import Usage

# A success counts as slow if it is this many times as long as the task's quickest.
_SLOW = 1.5
# A wrong turn needs this many divergences at one route, which is this much commoner there.
_FEWEST_DIVERGENCES = 3
_DIVERGENCE_LIFT = 2
_SHARE_THAT_AGREES = 0.8


@dataclass(frozen=True)
class Occurrence:
    """One rollout that shows a weakness, and the turns in which it does."""

    name: str
    record: TaskRecord
    trace: Trace
    turns: list[int]
    cost: float
    """The share of the task's rollouts that it stands for."""
    harnessed: bool = False
    mistake: Mistake | None = None
    repair: Repair | None = None
    check: str = ""

    @property
    def habit(self) -> tuple[object, ...]:
        """Occurrences with the same habit are one weakness."""
        return self.mistake.key if self.mistake else (self.name, self.check)


def find_occurrences(records: Sequence[TaskRecord], usage: Usage) -> list[Occurrence]:
    """Each failure's mistakes, or its symptom if it has no repair."""
    checks = FailedChecks([trace for record in records for trace in record.bare.scored])
    found = [each for record in records for each in _in_bare_rollouts(record, usage, checks)]
    _explain_by_like_failures(found, usage)
    _name_wrong_turns(found, usage.kinds, records)
    failures = (trace for record in records for trace in record.bare.scored if not trace.success)
    known = {symptoms.blame(trace)[0] for trace in failures} - {"runs-out-of-steps"}
    for record in records:
        found += [*_under_hints(record, usage), *_in_probes(record, known)]
    return found


def explained(
    failure: Trace, record: TaskRecord, usage: Usage
) -> tuple[Repair | None, list[Mistake]]:
    """Where actions are chosen from a list, a task has too many solutions to compare calls with."""
    if failure.has_choices:
        return None, []
    repair = repair_of(failure, record, usage)
    mistakes = mistakes_of(failure, repair, record, usage)
    # At the step limit, what is missing may be missing for want of steps.
    mistakes = [mistake for mistake in mistakes if failure.stopped or not mistake.is_an_omission]
    is_slow = symptoms.blame(failure)[0] == "runs-out-of-steps" and not record.is_navigated
    if repair and is_slow and failure.turns and not mistakes:
        commonest = statistics.mode(map(usage.kinds.of, failure.actions))
        mistakes = [out_of_steps(commonest, len(failure.whole))]
    # What a Stage played is no mistake of the agent's.
    return repair, [mistake for mistake in mistakes if mistake.at >= len(failure.staged)]


def _in_bare_rollouts(
    record: TaskRecord, usage: Usage, checks: FailedChecks
) -> Iterator[Occurrence]:
    traces = record.bare.scored
    quickest = min((len(trace.turns) for trace in traces if trace.success), default=0)
    known: dict[object, tuple[Repair | None, list[Mistake]]] = {}
    for trace in traces:
        if trace.success:
            # With tools, a success's further steps may be checks and retries.
            yield from _waste(record, trace, quickest) if record.is_navigated else ()
            continue
        key = digest(trace.play), *(turn.observation.key for turn in trace.whole)
        repair, mistakes = known[key] = known.get(key) or explained(trace, record, usage)
        yield from _of_mistakes(record, trace, repair, mistakes, 1 / len(traces))
        if not mistakes:
            name, turns = symptoms.blame(trace)
            is_vague = name == "stops-early" and not trace.has_choices
            check = (is_vague and checks.of(trace)) or ""
            name = "fails-check" if check else name
            yield Occurrence(
                name, record, trace, turns, 1 / len(traces), False, None, repair, check
            )


def _of_mistakes(
    record: TaskRecord, trace: Trace, repair: Repair | None, mistakes: list[Mistake], cost: float
) -> Iterator[Occurrence]:
    for mistake in mistakes:
        index = mistake.at if mistake.shown is None else mistake.shown
        turn = min(index - len(trace.staged), len(trace.turns) - 1)
        turns, share = [turn] * (turn >= 0), cost / len(mistakes)
        yield Occurrence(mistake.name, record, trace, turns, share, False, mistake, repair)


def _waste(record: TaskRecord, success: Trace, quickest: int) -> Iterator[Occurrence]:
    if waste := symptoms.main_waste(success):
        yield Occurrence(waste[0], record, success, waste[1], 0)
    elif len(success.turns) >= _SLOW * quickest > 0:
        yield Occurrence("wastes-steps", record, success, [quickest], 0)


def _under_hints(record: TaskRecord, usage: Usage) -> Iterator[Occurrence]:
    """A hint or a shown Stage gets the agent past one flaw, so that the next one shows."""
    traces = [trace for v in record.variants if _keeps_the_task(v) for trace in v.scored]
    for trace in (trace for trace in traces if not trace.success):
        found = _of_mistakes(record, trace, *explained(trace, record, usage), 1 / len(traces))
        yield from (replace(occurrence, harnessed=True) for occurrence in found)


def _can_be_passed(variant: HarnessedVariant) -> bool:
    """Failures under a harness that nothing has passed say nothing of the agent."""
    return bool(variant.tally.wins or variant.proven_solvable)


def _keeps_the_task(variant: HarnessedVariant) -> bool:
    """Whether its rollouts are whole plays of the bare task."""
    candidate = variant.candidate
    is_staged = all(layer.get("stage", {}).get("shown") for layer in candidate.layers)
    is_fair = candidate.weakness not in PROBED and variant.finding not in ("fault", "unsound")
    return is_fair and _can_be_passed(variant) and (candidate.only_hints or is_staged)


def _explain_by_like_failures(found: list[Occurrence], usage: Usage) -> None:
    """A failure with no repair probably has the mistake of those that made the same calls."""

    def calls(trace: Trace) -> tuple[object, ...]:
        routes = map(usage.kinds.of, trace.play)
        return trace.stopped, *dict.fromkeys(
            zip(routes, map(usage.is_unusual, trace.whole), strict=True)
        )

    unexplained = [n for n, o in enumerate(found) if o.cost and not (o.mistake or o.repair)]
    repaired = defaultdict[object, list[Occurrence]](list)
    for occurrence in found if unexplained else ():
        if occurrence.mistake and occurrence.repair:
            repaired[calls(occurrence.trace)].append(occurrence)
    agreed = {}
    for key, like in repaired.items():
        habit, times = Counter(each.habit for each in like).most_common(1)[0]
        if times >= _SHARE_THAT_AGREES * len(like):
            agreed[key] = next(each for each in like if each.habit == habit)
    for place in unexplained if agreed else ():
        if model := agreed.get(calls(found[place].trace)):
            mistake = model.mistake
            found[place] = replace(
                found[place], name=model.name, turns=[], mistake=mistake, check=""
            )


def _name_wrong_turns(
    occurrences: list[Occurrence], kinds: ActionKinds, records: Sequence[TaskRecord]
) -> None:
    """Renames unexplained failures "wrong-turn" if many diverge from successes at one route."""
    divergences = {
        place: (index, kinds.of(occurrence.trace.turns[index].action))
        for place, occurrence in enumerate(occurrences)
        if occurrence.name == "runs-out-of-steps"
        and (index := symptoms.divergence(occurrence.trace, occurrence.record.wins)) is not None
    }
    if not divergences:
        return
    usual = Counter(
        kinds.of(a) for record in records for t in record.bare.scored for a in t.actions
    )
    at_divergences = Counter(route for _, route in divergences.values())
    for place, (index, route) in divergences.items():
        lift = at_divergences[route] / len(divergences) / (usual[route] / usual.total())
        if at_divergences[route] >= _FEWEST_DIVERGENCES and lift >= _DIVERGENCE_LIFT:
            occurrences[place] = replace(occurrences[place], name="wrong-turn", turns=[index])


def _tried_again_each_time(trace: Trace) -> bool:
    """Such a failure has coped with what blocked it, and was lost in some other way."""
    later = itertools.pairwise([*trace.turns, None])
    blocked = [(turn, following) for turn, following in later if turn and turn.blocked]
    return bool(blocked) and all(
        not again or again.action == turn.action for turn, again in blocked
    )


def _in_probes(record: TaskRecord, known: set[str]) -> Iterator[Occurrence]:
    """Finds failures under a harness, on a task solved bare, that no `known` symptom explains."""
    if record.bare.finding != "too-easy":
        return
    probes: dict[str, HarnessedVariant] = {}
    for variant in filter(_can_be_passed, record.variants):
        # Only the first variant with a failure counts, since later ones were made to cause more.
        is_more_than_a_slip = variant.tally.losses and variant.finding != "too-easy"
        if variant.candidate.weakness in PROBED and is_more_than_a_slip:
            probes.setdefault(variant.candidate.weakness, variant)
    for name, variant in probes.items():
        drop = record.bare.tally.rate - variant.tally.rate
        # A Chain adds up rare failures of any cause, so its failures are given no cost.
        cost = 0 if name == "loses-track" else drop / variant.tally.losses
        for trace in variant.scored:
            is_unexplained = not trace.success and symptoms.blame(trace)[0] not in known
            if drop > 0 and is_unexplained and not _tried_again_each_time(trace):
                # It got past the earlier ones, so the last is the one that it did not cope with.
                fired = [index for index, turn in enumerate(trace.turns) if turn.fired]
                yield Occurrence(name, record, trace, fired[-1:], cost, harnessed=True)
