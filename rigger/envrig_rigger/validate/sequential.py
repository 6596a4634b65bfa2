"""The sequential test: is success within the band, and is one more rollout worth its price?"""

import functools
import itertools
import operator
from typing import Literal

from envrig_rigger.observe.band import Band, Tally
from envrig_rigger.validate.beliefs import FLAT, RATES, Belief, expect, update

Decision = Literal["in-band", "too-easy", "too-hard"]

# To be accepted, a variant's chance to hold up must be this share of that at the band's centre.
_CONFIDENCE = 0.87
_FEWEST_TO_ACCEPT = 4
# The longest test is this many times as long as the shortest.
_HORIZON = 3
# A rate this near the centre, as a share of the band's width, is never rejected early.
_NEAR = 0.42


class BandTest:
    """Decides from a growing tally whether a success rate is within the band.

    It accepts once the variant will likely hold up on fresh rollouts. It rejects once the rollouts
    that acceptance would still take, on average, cost more than the chance of it is worth. `worth`
    is that of a variant that holds up, in rollouts.
    """

    def __init__(self, band: Band, prior: Belief, worth: float, fewest: int) -> None:
        self.band = band
        self._prior = prior
        self._fewest = fewest
        self._horizon = _HORIZON * shortest_test(band)
        self._worth = worth
        self._outlook = functools.cache(self._outlook_after)
        self._values = self._plan()

    def decide(self, tally: Tally) -> Decision | None:
        """None asks for more rollouts."""
        if self._accepts(tally):
            return "in-band"
        if self._must_go_on(tally) or self._values.get(tally, 0) > 0:
            return None
        easy = self._outlook(tally)[0] > self.band.centre if tally.mixed else tally.wins > 0
        return "too-easy" if easy else "too-hard"

    def batch(self, tally: Tally) -> int:
        """How many rollouts can run at once, since no fewer could end the test."""
        return next(
            more
            for more in itertools.count(1)
            for wins in range(more + 1)
            if self.decide(Tally(tally.wins + wins, tally.losses + more - wins))
        )

    def _must_go_on(self, tally: Tally) -> bool:
        """Whether it is too early to reject, even if further rollouts seem not worth their cost.

        Otherwise a remedy with a poor prior would be rejected before any rollout could improve it.
        """
        centre = self.band.centre
        # The tally must be as unlikely at the band's centre as `fewest` heads in a row are.
        if centre**tally.wins * (1 - centre) ** tally.losses > 0.5**self._fewest * 1.001:
            return tally.total < self._horizon
        near = abs(tally.rate - centre) <= (self.band.high - self.band.low) * _NEAR
        return near and tally.total < self._horizon

    def _accepts(self, tally: Tally) -> bool:
        return (
            tally.total >= _FEWEST_TO_ACCEPT
            and tally.mixed
            and tally.rate in self.band
            and self._outlook(tally)[1] >= _threshold(self.band)
        )

    def _outlook_after(self, tally: Tally) -> tuple[float, float]:
        """The chances that the next rollout succeeds, and that the environment holds up."""
        terms = _terms(self.band, tally)
        total, wins, holds = (sum(map(operator.mul, self._prior, term)) for term in terms)
        return wins / total, holds / total

    def _plan(self) -> dict[Tally, float]:
        """The expected gain from each tally under the best decisions, by backward induction."""
        values: dict[Tally, float] = {}
        for total in range(self._horizon, -1, -1):
            for tally in (Tally(wins, total - wins) for wins in range(total + 1)):
                next_wins, holds = self._outlook(tally)
                after_win = values.get(Tally(tally.wins + 1, tally.losses), 0)
                after_loss = values.get(Tally(tally.wins, tally.losses + 1), 0)
                going_on = next_wins * after_win + (1 - next_wins) * after_loss - 1
                if self._accepts(tally):
                    values[tally] = self._worth * holds
                else:
                    values[tally] = going_on if self._must_go_on(tally) else max(0, going_on)
        return values


@functools.cache
def shortest_test(band: Band) -> int:
    """The fewest rollouts that could lead to acceptance with a flat prior: 9 for 0.2 to 0.8."""
    return next(
        total
        for total in itertools.count(_FEWEST_TO_ACCEPT)
        if expect(
            update(FLAT, total * band.centre, total * (1 - band.centre)), _chances_to_hold(band)
        )
        >= _threshold(band)
    )


@functools.cache
def _terms(band: Band, tally: Tally) -> tuple[Belief, Belief, Belief]:
    """The tally's likelihood at each rate: alone, times the rate, and times the chance to hold."""
    likelihood = update(FLAT, *tally)
    wins, holds = (map(operator.mul, likelihood, by) for by in (RATES, _chances_to_hold(band)))
    return likelihood, tuple(wins), tuple(holds)


@functools.cache
def _chances_to_hold(band: Band) -> tuple[float, ...]:
    return tuple(map(band.chance_to_hold, RATES))


@functools.cache
def _threshold(band: Band) -> float:
    return _CONFIDENCE * band.chance_to_hold(band.centre)
