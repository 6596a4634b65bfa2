"""Which rollouts of a group a trainer moves toward. It learns from scores, and not from success."""

import math
import statistics
from collections.abc import Iterable, Sequence

from envrig_rigger.observe.band import Tally
from envrig_rigger.observe.traces import Trace


def winners(traces: Sequence[Trace]) -> list[bool]:
    """For each scored rollout, whether it beats the mean score.

    Where all score alike, or the best merely quit sooner, all win if most succeeded, and otherwise
    none does.
    """
    scores = [float(bool(t.success)) if t.score is None else t.score for t in traces]
    if differ(scores):
        mean = statistics.fmean(scores)
        won = [score > mean for score in scores]
        if not _merely_quit_sooner(traces, won):
            return won
    return [2 * sum(bool(trace.success) for trace in traces) > len(traces)] * len(traces)


def _merely_quit_sooner(traces: Sequence[Trace], won: Sequence[bool]) -> bool:
    """With a cost for each step, such a group teaches the agent to give up or to skip checks."""
    steps: dict[bool, list[int]] = {True: [], False: []}
    for trace, is_winner in zip(traces, won, strict=True):
        steps[is_winner].append(len(trace.turns))
    return len({trace.success for trace in traces}) == 1 and max(steps[True]) < min(steps[False])


def differ(scores: Sequence[float]) -> bool:
    """Whether a group with these scores is mixed. A rounding error is no difference."""
    return bool(scores) and not math.isclose(min(scores), max(scores), abs_tol=1e-9)


def tally_by_score(traces: Iterable[Trace]) -> Tally:
    """The winners and losers among those that are not faults."""
    return Tally.of(winners([trace for trace in traces if trace.success is not None]))


def split(traces: Iterable[Trace]) -> tuple[list[Trace], list[Trace]]:
    """The winners, and then the losers."""
    scored = [trace for trace in traces if trace.success is not None]
    sides = list(zip(scored, winners(scored), strict=True))
    return [trace for trace, won in sides if won], [trace for trace, won in sides if not won]
