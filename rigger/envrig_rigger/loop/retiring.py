"""The test that retires a harness under which careful rollouts do worse.

A trainer moves toward a group's winners, so it would unlearn a check that mostly losers make. The
test is a bet on that, placed anew on each mixed group. If making a check does not lower the chance
of success, the stake is a supermartingale, and by Ville's inequality it ever grows twentyfold with
a chance of at most 5%. So the test may be read after every group, for as long as training lasts.
"""

import math
import statistics
from collections.abc import Callable, Iterable, Sequence

from envrig import Action
from envrig_rigger.observe.routes import Route
from envrig_rigger.observe.traces import Trace

_GROWTH_TO_RETIRE = 20
# The bet is that making the check multiplies the odds of success by this.
_ODDS_RATIO = 0.15


class CareTest:
    """The first checks that it is given share the stake, so more of them add no false alarms."""

    def __init__(self) -> None:
        self._stakes: dict[Route, float] = {}

    def add(
        self, traces: Sequence[Trace], checks: Iterable[Route], route: Callable[[Action], Route]
    ) -> None:
        """Bets on the scored rollouts of one group."""
        self._stakes = self._stakes or dict.fromkeys(checks, 1.0)
        made = [(set(map(route, trace.play)), bool(trace.success)) for trace in traces]
        wins = sum(won for _, won in made)
        for check in self._stakes:
            careful = [won for routes, won in made if check in routes]
            self._stakes[check] *= _payoff(len(made), wins, len(careful), sum(careful))

    @property
    def punished(self) -> Route | None:
        """The check that the harness punishes, once the test is sure."""
        if self._stakes and statistics.fmean(self._stakes.values()) >= _GROWTH_TO_RETIRE:
            return max(self._stakes, key=self._stakes.__getitem__)
        return None


def _payoff(rollouts: int, wins: int, careful: int, careful_wins: int) -> float:
    """The likelihood ratio of Fisher's noncentral hypergeometric distribution to the central one.

    Both are given the group's totals, so it does not matter how hard the task is.
    """
    ways = [
        math.comb(careful, n) * math.comb(rollouts - careful, wins - n) for n in range(wins + 1)
    ]
    expected = sum(count * _ODDS_RATIO**n for n, count in enumerate(ways)) / sum(ways)
    return _ODDS_RATIO**careful_wins / expected
