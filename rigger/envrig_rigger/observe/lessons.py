"""Says what a group teaches: what its winners did, and its losers did not."""

import itertools
from collections.abc import Iterable, Sequence

from envrig_rigger.observe.routes import ActionKinds
from envrig_rigger.observe.traces import Trace
from envrig_rigger.observe.winners import split

_NEVER_GUESSED = "used only values that they had seen"


def _behaviours(trace: Trace, kinds: ActionKinds) -> set[str]:
    """What a rollout did, each as the end of a sentence about its like. Staged turns count."""
    turns = [turn for turn in trace.whole if not turn.invalid]
    found = {f'called "{kinds.of(turn.action)}"' for turn in turns}
    if not trace.has_choices:
        found |= {
            f'tried "{kinds.of(turn.action)}" again'
            for turn, following in itertools.pairwise(turns)
            if turn.action == following.action and turn.observation != following.observation
        }
        unseen = ((turn.action.tool, name) for turn in trace.whole for name in turn.unseen)
        if all(kinds.is_free_text(tool, name) for tool, name in unseen):
            found.add(_NEVER_GUESSED)
    return found


def lesson(traces: Sequence[Trace], kinds: ActionKinds) -> str:
    """One sentence on what the winners did that the losers did not."""
    wins, losses = _split(traces, kinds)
    if not (wins and losses):
        return ""
    if best := _telling(traces, kinds):
        side = "winners" if _share(best, wins) > _share(best, losses) else "losers"
        counts = f"{_count(best, wins)} winners did, and {_count(best, losses)} losers"
        return f"Its {side} {best}: {counts}."
    won, lost = ([len(trace.turns) for trace in side] for side in split(traces))
    steps = f"{sum(won) / len(won):.0f} steps, and its losers {sum(lost) / len(lost):.0f}"
    return f"Its winners made the same kinds of call as its losers, and took {steps}."


def winner_and_loser(traces: Sequence[Trace], kinds: ActionKinds) -> tuple[Trace, Trace]:
    """Of a mixed group, the shortest two that show its lesson."""
    (winners, losers), (wins, losses), best = (
        split(traces),
        _split(traces, kinds),
        _telling(traces, kinds),
    )
    winners_did = _share(best, wins) > _share(best, losses)

    def clearest(side: list[Trace], did: bool) -> Trace:
        return min(side, key=lambda t: ((best in _behaviours(t, kinds)) != did, len(t.turns)))

    return clearest(winners, winners_did), clearest(losers, not winners_did)


def _telling(traces: Sequence[Trace], kinds: ActionKinds) -> str:
    """The behaviour that best tells the winners from the losers, if any does."""
    wins, losses = _split(traces, kinds)
    leads = {b: _share(b, wins) - _share(b, losses) for b in set().union(*wins, *losses)}
    # Of equal leads, the behaviour that comes first in the episode is likely the cause.
    order = [b for t in split(traces)[0] for b in _in_order(t, kinds)]
    best = max([*order, *sorted(leads)], key=lambda b: abs(leads[b]), default="")
    return best if best and abs(leads[best]) >= 0.5 else ""


def _in_order(trace: Trace, kinds: ActionKinds) -> list[str]:
    own = _behaviours(trace, kinds)
    named = (f'"{kinds.of(action)}"' for action in trace.actions)
    return [behaviour for name in named for behaviour in sorted(own) if name in behaviour]


def _split(traces: Iterable[Trace], kinds: ActionKinds) -> tuple[list[set[str]], list[set[str]]]:
    wins, losses = ([_behaviours(trace, kinds) for trace in side] for side in split(traces))
    return wins, losses


def _share(behaviour: str, rollouts: Sequence[set[str]]) -> float:
    return sum(behaviour in did for did in rollouts) / len(rollouts)


def _count(behaviour: str, rollouts: Sequence[set[str]]) -> str:
    return f"{sum(behaviour in did for did in rollouts)} of {len(rollouts)}"
