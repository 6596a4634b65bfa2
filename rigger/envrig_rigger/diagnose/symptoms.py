"""What one trajectory shows, in any domain. Each finder gives the turns concerned, by index.

Where actions are chosen from a list, a task has too many solutions to compare a failure with, so
every failure gets a symptom instead of a repair. Observations that never repeat, such as those with
a clock in them, hide loops.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence

from envrig import Action
from envrig_rigger.observe.traces import Trace

_LONGEST_CYCLE = 12
# Wasted turns are blamed for a failure only if they are at least this share of all turns.
_SHARE_TO_BLAME = 0.25


def repeats(trace: Trace) -> list[int]:
    """Actions sent again right after they failed."""
    turns = trace.turns
    return [
        index
        for index in range(1, len(turns))
        if turns[index].action == turns[index - 1].action
        and trace.failed(index - 1)
        and trace.failed(index)
    ]


def invalid(trace: Trace) -> list[int]:
    """Invalid actions, except those that `repeats` finds."""
    repeated = set(repeats(trace))
    return [i for i, turn in enumerate(trace.turns) if turn.invalid and i not in repeated]


def loops(trace: Trace) -> list[int]:
    """Turns that go round a cycle again, with the same actions and the same results."""
    beats = [(turn.action, turn.observation.key) for turn in trace.turns]
    looping: set[int] = set()
    for period in range(2, _LONGEST_CYCLE + 1):
        run = 0
        for index in range(period, len(beats)):
            run = run + 1 if beats[index] == beats[index - period] else 0
            if run >= max(period, 4):
                looping.update(range(index - run + 1, index + 1))
    return [index for index in sorted(looping) if not trace.failed(index)]


def out_of_steps(trace: Trace) -> list[int]:
    return _last(trace) if not (trace.success or trace.stopped) else []


def early_stop(trace: Trace) -> list[int]:
    return _last(trace) if not trace.success and trace.stopped else []


WASTE: dict[str, Callable[[Trace], list[int]]] = {
    "repeats-failed-action": repeats,
    "invalid-actions": invalid,
    "loops": loops,
}
FINDERS = WASTE | {"stops-early": early_stop, "runs-out-of-steps": out_of_steps}


def main_waste(trace: Trace) -> tuple[str, list[int]] | None:
    """The symptom that took the most turns, if it took many."""
    name, turns = max(((n, find(trace)) for n, find in WASTE.items()), key=lambda x: len(x[1]))
    return (name, turns) if len(turns) >= max(2, _SHARE_TO_BLAME * len(trace.turns)) else None


def blame(trace: Trace) -> tuple[str, list[int]]:
    """The one symptom that best explains a failure."""
    waste = main_waste(trace)
    if not trace.stopped:
        return waste or ("runs-out-of-steps", _last(trace))
    # The agent stopped with steps left, so waste is blamed only if it took most of the episode.
    overwhelming = waste and len(waste[1]) > len(trace.turns) / 2
    return waste if waste and overwhelming else ("stops-early", _last(trace))


def commonest_failure(traces: Sequence[Trace]) -> str:
    blamed = [blame(trace)[0] for trace in traces if not trace.success]
    return max(blamed, key=blamed.count)


def divergence(trace: Trace, wins: Sequence[Trace]) -> int | None:
    """The last turn at which a failure saw what a success had seen, and did something else."""
    done: dict[str, list[Action]] = defaultdict(list)
    for win in wins:
        for index, turn in enumerate(win.turns):
            done[win.before(index).key].append(turn.action)
    for index in reversed(range(len(trace.turns))):
        known = done.get(trace.before(index).key)
        if known and trace.turns[index].action not in known and not trace.failed(index):
            return index
    return None


def _last(trace: Trace) -> list[int]:
    return [len(trace.turns) - 1] if trace.turns else []
