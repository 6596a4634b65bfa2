"""The calls that were due where a task's failures went wrong, as their repairs show."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from envrig import Action
from envrig_rigger.diagnose.mistakes import Mistake
from envrig_rigger.diagnose.occurrences import explained
from envrig_rigger.observe.routes import Route
from envrig_rigger.observe.traces import Trace, TracedTurn
from envrig_rigger.solutions.solution import Solution
from envrig_rigger.write.base import FullBrief
from envrig_rigger.write.remedies.hint_rules import first_line

_MOST_CALLS = 4
_MOST_PLACES = 3


@dataclass
class DueCall:
    """A call that failures leave out or get wrong."""

    kind: Route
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


def due_calls(brief: FullBrief) -> list[DueCall]:
    """The commonest first. Failures under a hint count too, since they show the next flaw."""
    found: dict[tuple[Route, int | None], DueCall] = {}
    for failure in (trace for trace in brief.record.from_the_start if not trace.success):
        for on_course, kind, step in _in_failure(failure, brief):
            due = found.setdefault((kind, step), DueCall(kind, step))
            due.add(failure.turns[on_course] if on_course >= 0 else None)
    return sorted(found.values(), key=lambda due: -due.failures)[:_MOST_CALLS]


def _in_failure(failure: Trace, brief: FullBrief) -> Iterator[tuple[int, Route, int | None]]:
    """The last turn that was on course, the call that was due, and its step in the solution."""
    kinds, solution = brief.kinds, brief.record.solution
    if solution and solution.actions and (failure.has_choices or not failure.stopped):
        on_course, step = _leaves_the_path(failure, solution)
        yield on_course, kinds.of(solution.actions[step]), step
        return
    right = set(map(kinds.key, brief.solution))
    for mistake in explained(failure, brief.record, brief.usage)[1]:
        made = reversed(list(enumerate(failure.actions[: mistake.at])))
        on_course = next((i for i, call in made if not right or kinds.key(call) in right), -1)
        if mistake.shown is not None and mistake.result:
            on_course = mistake.shown
        if mistake.due:
            yield on_course, mistake.due, _step_of(mistake, brief)


def _step_of(mistake: Mistake, brief: FullBrief) -> int | None:
    """A call that is due again is the solution's last such. A lookup may be worded otherwise."""
    kinds = brief.kinds
    alike = [step for step, call in enumerate(brief.solution) if kinds.of(call) == mistake.due]
    key = mistake.right and kinds.key(mistake.right)
    steps = [step for step in alike if kinds.key(brief.solution[step]) == key] or alike
    return steps[-1 if mistake.result else 0] if steps else None


def _leaves_the_path(failure: Trace, solution: Solution) -> tuple[int, int]:
    """Where moves repeat, the furthest point at which the failure saw what the solution saw."""
    path = solution.trace
    steps = {path.before(step).text: step for step in range(len(path.turns))}
    reached = [(-1, 0)]
    for index, turn in enumerate(failure.turns):
        if (step := steps.get(turn.observation.text)) is not None:
            reached.append((index, step))
    return max(reached, key=lambda point: point[1])
