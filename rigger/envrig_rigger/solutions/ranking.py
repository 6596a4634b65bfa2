"""Which of two solutions is the better, and which actions are worth the replays to find out."""

from collections.abc import Iterable, Sequence

from envrig import Action
from envrig_rigger.observe.routes import ActionKinds, Route
from envrig_rigger.observe.solution import Solution


def best_of(solutions: Iterable[Solution | None]) -> Solution | None:
    """A grounded one, then the one with more kinds of check, then the shorter, then the first."""
    return max(filter(None, solutions), key=_merit, default=None)


def may_beat(actions: Sequence[Action], best: Solution | None, kinds: ActionKinds) -> bool:
    """Whether these actions, if they pass, could make a better solution."""
    if best is None or not best.grounded:
        return True
    is_shorter = len(actions) < len(best.actions)
    if best.trace.has_choices:
        return is_shorter and best.source != "expert"
    ours, theirs = set(map(kinds.of, actions)), set(map(kinds.of, best.actions))
    return bool(ours - theirs) or (is_shorter and ours == theirs)


def _merit(solution: Solution) -> tuple[bool, int, int]:
    # A success among choices may be luck, and its shortest form then knows what no agent can see.
    care = solution.source == "expert" if solution.trace.has_choices else len(_checks(solution))
    return solution.grounded, care, -len(solution.actions)


def _checks(solution: Solution) -> set[Route]:
    """The kinds of valid call that the verifier does not need."""
    kinds, turns = ActionKinds([solution.trace]), enumerate(solution.trace.turns)
    spare = (turn for index, turn in turns if index not in solution.needed)
    return {kinds.of(turn.action) for turn in spare if turn.acted}
