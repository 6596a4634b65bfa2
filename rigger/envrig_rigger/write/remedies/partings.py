"""Finds where a task's failures part from what should have been done."""

import itertools
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field

from envrig import Action
from envrig_rigger.diagnose.masking import masked
from envrig_rigger.diagnose.verbs import ActionKinds, Verb
from envrig_rigger.observe.provenance import values_in
from envrig_rigger.observe.traces import Trace, TracedTurn
from envrig_rigger.records import TaskRecord, similarity
from envrig_rigger.solutions.solution import Solution
from envrig_rigger.write.base import FullBrief
from envrig_rigger.write.remedies.checks import SkippedChecks
from envrig_rigger.write.remedies.hint_rules import first_line

_MOST_PARTINGS = 4
_MOST_PLACES = 3
# Another task's solution stands in for a missing one if their openings are at least this alike.
_ALIKE = 0.5
# After the other weaknesses, such as giving up, later steps are missing for the same reason.
_SEPARATE_HABITS = ("skips-call", "wrong-tool")


@dataclass
class Parting:
    """A call that failures leave out or get wrong."""

    kind: Verb
    step: int | None = None
    """Its place in the task's own solution. None if it is known only from other tasks."""
    after: list[TracedTurn | None] = field(default_factory=list)
    """The last turns at which failures were still on course. None is the opening."""
    failures: int = 0
    guess: Action | None = None
    """The whole call, where no solution has it and it is only likely."""

    def add(self, turn: TracedTurn | None) -> None:
        """Counts a failure that was last on course at this turn."""
        self.failures += 1
        known = [earlier and (earlier.action, first_line(earlier)) for earlier in self.after]
        if (turn and (turn.action, first_line(turn))) not in known:
            self.after = [*self.after, turn][:_MOST_PLACES]


_Parted = tuple[int, Verb, int | None]
"""The last turn that was on course, the call that was due, and its step in the solution."""


def partings(brief: FullBrief) -> list[Parting]:
    """The commonest first. Failures under a hint count too, since they show the next flaw."""
    found: dict[tuple[Verb, int | None], Parting] = {}
    checks = SkippedChecks(brief)
    for failure in brief.record.from_the_start:
        parted = [] if failure.success else list(_parted(failure, brief, checks))
        earliest = {(kind, step): on_course for on_course, kind, step in reversed(parted)}
        for (kind, step), on_course in reversed(earliest.items()):
            parting = found.setdefault((kind, step), Parting(kind, step))
            parting.add(failure.turns[on_course] if on_course >= 0 else None)
    return sorted(found.values(), key=lambda parting: -parting.failures)[:_MOST_PARTINGS]


def is_the_only_obstacle(parted: Sequence[Parting], record: TaskRecord) -> bool:
    """Whether the agent wins once it gets one decision right. No other start would then help."""
    return len(parted) == 1 and bool(record.wins) and not record.is_navigated


def _parted(failure: Trace, brief: FullBrief, checks: SkippedChecks) -> Iterator[_Parted]:
    """Where it first went wrong, and the later gaps that the diagnosis blames on their own."""
    kinds, solution = brief.kinds, brief.record.solution
    if not (solution and solution.actions):
        parted = (
            _given_up_on(failure, brief)
            or _diagnosed(failure, brief)
            or _skipped_check(failure, checks, kinds, ())
            or _missed_beside_a_like_task(failure, brief)
        )
        yield from filter(None, [parted])
        return
    costly = [weakness for weakness in brief.evidence.weaknesses if weakness.cost]
    if failure.has_choices:
        gaps = [_leaves_the_path(failure, solution)]
    else:
        gaps = _gaps(failure, solution, kinds, {weakness.tool for weakness in costly})
    # To name the right write would give away what the agent should have found out by a check.
    if gaps and (check := _skipped_check(failure, checks, kinds, solution.actions)):
        yield check
        return
    own = [w for w in costly if brief.record.task in w.tasks and w.name in _SEPARATE_HABITS]
    blamed = {verb for w in own for verb in (w.tool, w.before, w.instead)}
    for on_course, step in gaps:
        due = solution.trace.turns[step]
        kind, call = kinds.of(due.action), kinds.without_free_text(due.action)
        tries = [kinds.without_free_text(a) for a in failure.actions if kinds.of(a) == kind]
        if (on_course, step) != gaps[0] and kind not in blamed:
            continue
        # A gap that the diagnosis does not name may follow from a check that it does.
        others = [w.tool for w in own if w.tool and w.tool in checks and kind not in blamed]
        looks = {c: checks.call_for(c, due.action) for c in [*checks.before(due.action), *others]}
        if unmade := [c for c in looks if not _has_looked(failure, looks[c], due.action, kinds)]:
            yield on_course, unmade[0], None
        # Otherwise it knew which call to make, and lacked a value that the solution does not give.
        elif not (due.unseen and tries) or call in tries:
            yield on_course, kind, step


def _given_up_on(failure: Trace, brief: FullBrief) -> _Parted | None:
    """An error at which the diagnosis says that it stops. The same call may well work again."""
    weaknesses = brief.evidence.weaknesses
    errors = {masked(w.result) for w in weaknesses if w.result and brief.record.task in w.tasks}
    for at, turn in reversed(list(enumerate(failure.turns))):
        if masked(turn.observation.text) in errors and not turn.unseen:
            is_only_try = failure.actions.count(turn.action) == 1
            return (at, brief.kinds.of(turn.action), None) if is_only_try else None
    return None


def _diagnosed(failure: Trace, brief: FullBrief) -> _Parted | None:
    """The first call that the diagnosis misses on this task, and that was not made in time."""
    played, missed = list(map(brief.kinds.of, failure.actions)), []
    for weakness in brief.evidence.weaknesses:
        if weakness.cost and brief.record.task in weakness.tasks:
            due, deadline = weakness.instead, weakness.tool
            if weakness.before or weakness.name in ("skips-call", "leaves-work-undone"):
                due, deadline = weakness.tool, weakness.before
            at = played.index(deadline) if deadline in played else len(played) - failure.terminated
            if due and due not in played[:at]:
                missed.append((at - 1, due, None))
    return min(missed, key=lambda parted: parted[0], default=None)


def _skipped_check(
    failure: Trace, checks: SkippedChecks, kinds: ActionKinds, right: Sequence[Action]
) -> _Parted | None:
    """A check that the solution lacks, and that the failure left out before a wrong call."""
    played, calls = list(map(kinds.of, failure.actions)), list(map(kinds.without_free_text, right))
    for at, action in enumerate(failure.actions):
        if failure.has_choices or kinds.without_free_text(action) in calls:
            continue
        for check in checks.before(action):
            if check not in played[:at] and check not in map(kinds.of, right):
                return at - 1, check, None
    return None


def _gaps(
    failure: Trace, solution: Solution, kinds: ActionKinds, diagnosed: Collection[Verb | None]
) -> list[tuple[int, int]]:
    """The solution's steps that the failure missed, each after its last turn that was on course.

    Turns are matched to steps in any order.
    """
    steps, done = solution.trace.turns, dict[int, int]()
    for index, turn in enumerate(failure.turns):
        waiting = (n for n in range(len(steps)) if n not in done)
        same = (n for n in waiting if _does(turn, steps[n], n in solution.needed, kinds))
        if (step := next(same, None)) is not None:
            done[step] = index

    def blamed_for(missed: int) -> int:
        """A lookup that was left out is to blame, unless the failure got further without it."""
        passed = max((step for step in solution.needed if step < missed), default=-1)
        for step in range(passed + 1, missed):
            lookup = steps[step].action
            is_useful = kinds.of(lookup) in diagnosed or _serves(solution, step, missed)
            if is_useful and not _has_looked(failure, lookup, steps[missed].action, kinds):
                return step
        return missed

    gaps = [blamed_for(step) for step in sorted(solution.needed) if step not in done]
    gaps = gaps or list(itertools.islice(_done_wrongly(failure, solution, kinds, done), 1))
    return [(max((done[n] for n in range(gap) if n in done), default=-1), gap) for gap in gaps]


def _done_wrongly(
    failure: Trace, solution: Solution, kinds: ActionKinds, done: dict[int, int]
) -> Iterator[int]:
    """The steps that came too late, then those after an extra call, then those worded wrongly."""
    steps = solution.actions
    judged = sorted(done.keys() & solution.needed)
    yield from (n for n in judged if any(done[m] < done[n] for m in judged if m > n))
    extra = [index for index in range(len(failure.turns)) if index not in done.values()]
    writes = {kinds.of(steps[n]) for n in solution.needed}
    for index in sorted(extra, key=lambda i: kinds.of(failure.actions[i]) not in writes):
        yield from (n for n in [*judged, len(steps) - 1] if done.get(n, -1) > index)
    yield from (step for step in judged if failure.actions[done[step]] != steps[step])


def _has_looked(failure: Trace, lookup: Action, write: Action, kinds: ActionKinds) -> bool:
    """Whether it made such a lookup, and not merely of another thing than the write is about."""
    about = {*values_in(lookup.args)} & {*values_in(write.args)}
    alike = (action for action in failure.actions if kinds.of(action) == kinds.of(lookup))
    return any(about <= {*values_in(action.args)} for action in alike)


def _serves(solution: Solution, lookup: int, step: int) -> bool:
    """Whether a lookup bears on a later step. The agent may have looked at anything."""
    turns = solution.trace.turns
    later = [turn for turn in turns[lookup + 1 : step + 1] if turn.sources]
    gives = any(lookup in sources for turn in later for sources in turn.sources.values())
    shared = {*values_in(turns[lookup].action.args)} & {*values_in(turns[step].action.args)}
    return solution.source != "agent" or gives or bool(shared)


def _does(turn: TracedTurn, step: TracedTurn, exactly: bool, kinds: ActionKinds) -> bool:
    """Whether the turn does what the step did. A lookup may be worded in another way."""
    if turn.acted != step.acted or masked(turn.observation.text) != masked(step.observation.text):
        return False
    if exactly:
        return kinds.without_free_text(turn.action) == kinds.without_free_text(step.action)
    return kinds.of(turn.action) == kinds.of(step.action)


def _leaves_the_path(failure: Trace, solution: Solution) -> tuple[int, int]:
    """Where moves repeat, the furthest point at which the failure saw what the solution saw."""
    path = solution.trace
    steps = {path.before(step).text: step for step in range(len(path.turns))}
    reached = [(-1, 0)]
    for index, turn in enumerate(failure.turns):
        if (step := steps.get(turn.observation.text)) is not None:
            reached.append((index, step))
    return max(reached, key=lambda point: point[1])


def _missed_beside_a_like_task(failure: Trace, brief: FullBrief) -> _Parted | None:
    """Another task's arguments are of no use here, so only the kinds of call are compared."""
    kinds, met = brief.kinds, _words_met(failure)
    alike = (r for r in brief.other_tasks if similarity(brief.record, r) >= _ALIKE)
    solved = [
        (record.solution, _words_met(record.solution.trace)) for record in alike if record.solution
    ]
    if not solved:
        return None
    # Tasks that open alike may differ in what their tools then show.
    model, _ = max(solved, key=lambda pair: len(pair[1] & met) / max(1, len(pair[1] | met)))
    played, on_course, wanted = list(map(kinds.of, failure.actions)), -1, Counter[Verb]()
    for step in sorted(model.needed):
        kind = kinds.of(model.actions[step])
        uses = [index for index, other in enumerate(played) if other == kind]
        if len(uses) <= wanted[kind]:
            return on_course, kind, None
        on_course = max(on_course, uses[wanted[kind]])
        wanted[kind] += 1
    return None


def _words_met(trace: Trace) -> set[str]:
    texts = (trace.first.text, *(turn.observation.text for turn in trace.turns))
    return set(re.findall(r"[^\W\d]+", " ".join(texts)))
