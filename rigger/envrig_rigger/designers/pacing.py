"""The `search` designer during training, where the agent changes and old results go stale.

It bisects nothing. Each ladder has a level, the dose that suits the agent now, and each task an
offset from that. Every group moves both a little. So what one task shows of the agent's progress
retunes the others, before any of their own groups is wasted.

Only `take_note` moves a level. Proposals run side by side, and so must not bear on each other.
"""

import dataclasses
import math
from collections import Counter
from collections.abc import Sequence

from envrig_rigger.band import Band
from envrig_rigger.cases import Candidate, Case, Trial
from envrig_rigger.designers import search
from envrig_rigger.designers.base import Brief, Designer
from envrig_rigger.designers.ladders import Ladder

# How far a group moves the logarithm of the dose, for each unit by which its success is off target.
_LEVEL_GAIN = 0.2
_OFFSET_GAIN = 0.5
# A ladder's first level is a guess, so its nth group's gain is at least this over n + 1.
_FIRST_GAIN = 2
# Doses within this factor of each other count as alike.
_ALIKE = 1.2
# A task that the agent fails starts no nearer than this to its scaffold's last rung.
_HIGHEST_START = 0.7
# How many groups a ladder's own `chance` weighs as much as.
_GUESS_WEIGHT = 4
# A remedy's older groups were a weaker agent's, and say nothing against it now.
_LATEST_GROUPS = 16
# Below this chance of a mixed group, a remedy rests until its results have been forgotten.
_LEAST_PROMISE = 0.12
_OFFSETS_KEPT = 8192


class PacingDesigner(Designer):
    needs_rollouts = False

    def __init__(self, target: str | None = None) -> None:
        self._target = search.recognised(target)
        self._levels: dict[str, float] = {}
        self._groups: Counter[str] = Counter()
        self._offsets: dict[tuple[str, str], float] = {}

    def take_note(self, case: Case, band: Band) -> None:
        (trial,) = case.trials
        if not (trial.candidate and trial.candidate.dose and trial.scored):
            return
        name, dose = trial.candidate.ladder, trial.candidate.dose
        # Scaffolds aim low, since the agent is learning while they are drawn.
        target = (band.low + band.centre) / 2 if _eases(case) else band.centre
        error = trial.tally.rate - target
        offset = self._offsets.get((case.task, name), 0)
        level = self._levels.setdefault(name, math.log(dose) - offset)
        offset += _OFFSET_GAIN * error
        self._offsets[case.task, name] = offset
        # At a ladder's end the dose stands still, and the level must not run away from it.
        tried = math.log(dose) - offset
        self._groups[name] += 1
        gain = max(_LEVEL_GAIN, _FIRST_GAIN / (self._groups[name] + 1))
        self._levels[name] = min(max(level + gain * error, tried - 1), tried + 1)

    def drift(self, case: Case) -> float:
        current = case.trials[-1].candidate if case.trials else None
        if not (current and _eases(case) and current.ladder in self._levels):
            return 0
        if (offset := self._offsets.get((case.task, current.ladder))) is None:
            return 0
        ratio = _ratio(math.exp(self._levels[current.ladder] + offset), current.dose)
        return ratio if ratio >= _ALIKE else 0

    async def propose(self, brief: Brief) -> Candidate | None:
        case = brief.case
        latest = [trial for other in brief.finished for trial in other.trials if trial.scored]
        ladders = {ladder.rungs[0].ladder: ladder for ladder in suited(brief, self._target)}
        offers = []
        if case.trials and (last := case.trials[-1].candidate) and last.ladder in ladders:
            finding = case.trials[-1].finding
            if rung := self._next_rung(case, ladders[last.ladder], last.dose, finding):
                offers.append(_with_promise(rung, ladders[last.ladder], latest))
            if _eases(case) and (offers or finding in ("too-easy", "unfinished", "in-band")):
                # With no offer, it has faded.
                return self._settled(case, ladders[last.ladder], offers[0]) if offers else None
        used = {trial.candidate.ladder for trial in case.trials if trial.candidate}
        for name in [name for name in ladders if name not in used]:
            if rung := self._first_rung(case, ladders[name]):
                offers.append(_with_promise(rung, ladders[name], latest))
        costly = {weakness.name for weakness in brief.weaknesses if weakness.cost}
        best = max(
            (offer for offer in offers if offer.promise >= _LEAST_PROMISE),
            key=lambda offer: offer.promise * (search.AIM if offer.weakness in costly else 1),
            default=None,
        )
        return best and self._settled(case, ladders[best.ladder], best)

    def _level(self, ladder: Ladder) -> float:
        """Until the ladder's first group, each task goes by its own start."""
        return self._levels.get(ladder.rungs[0].ladder, math.log(ladder.start))

    def _wanted(self, task: str, ladder: Ladder) -> float:
        return math.exp(self._level(ladder) + self._offsets.get((task, ladder.rungs[0].ladder), 0))

    def _first_rung(self, case: Case, ladder: Ladder) -> Candidate | None:
        if not case.bare.scored:  # it may need no help at all
            return self._next_rung(case, ladder, 0, "unfinished")
        highest = _HIGHEST_START * ladder.rungs[-1].dose if _eases(case) else math.inf
        return _nearest(ladder.rungs, min(math.exp(self._level(ladder)), highest))

    def _next_rung(self, case: Case, ladder: Ladder, dose: float, finding: str) -> Candidate | None:
        """None past either end of the ladder, and after a finding that no dose would mend."""
        wanted = self._wanted(case.task, ladder)
        if finding in ("unfinished", "in-band"):
            fading = wanted > _ALIKE * ladder.rungs[-1].dose
            return None if fading else _nearest(ladder.rungs, wanted)
        direction = {"too-easy": 1, "gift": 1, "too-hard": -1}.get(finding, 0)
        beyond = [rung for rung in ladder.rungs if (rung.dose - dose) * direction > 0]
        return _nearest(beyond, wanted) if beyond else None

    def _settled(self, case: Case, ladder: Ladder, rung: Candidate) -> Candidate:
        """Makes the rung the task's place on its ladder, unless it is as near to that as can be."""
        key = case.task, rung.ladder
        if key not in self._offsets or _ratio(self._wanted(case.task, ladder), rung.dose) >= _ALIKE:
            self._offsets.pop(key, None)
            self._offsets[key] = math.log(rung.dose) - self._level(ladder)
        if len(self._offsets) > _OFFSETS_KEPT:
            del self._offsets[next(iter(self._offsets))]
        return rung


def suited(brief: Brief, target: str | None = None) -> list[Ladder]:
    """The ladders for a task in training. A scaffold that is too easy fades, and gets no limit."""
    case = brief.case
    if _eases(case):
        # A rare success wanders, so its last steps are a poor scaffold beside the expert's.
        traces = [t for t in case.bare.traces if not (brief.solution and t.success)]
        case = Case(case.task, case.seed, Trial(None, traces, "too-hard"))
    return list(search.ladders(dataclasses.replace(brief, case=case), target))


def _eases(case: Case) -> bool:
    return case.bare.finding == "too-hard"


def _with_promise(rung: Candidate, ladder: Ladder, latest: Sequence[Trial]) -> Candidate:
    """The chance of a mixed group, by the remedy's latest groups on any task."""
    own = [trial for trial in latest if trial.candidate and trial.candidate.remedy == rung.remedy]
    mixed = [
        trial.tally.mixed
        for trial in own[-_LATEST_GROUPS:]
        if (tried := trial.candidate)
        # Of another dose, a group tells only if it all passed a higher one or all failed a lower.
        and (
            _ratio(tried.dose, rung.dose) < _ALIKE
            or not (trial.tally.losses if tried.dose > rung.dose else trial.tally.wins)
        )
    ]
    promise = (sum(mixed) + _GUESS_WEIGHT * ladder.chance) / (len(mixed) + _GUESS_WEIGHT)
    return dataclasses.replace(rung, promise=promise)


def _nearest(rungs: Sequence[Candidate], dose: float) -> Candidate:
    return min(rungs, key=lambda rung: _ratio(rung.dose, dose))


def _ratio(dose: float, other: float) -> float:
    # A harness that was adopted has no dose.
    return max(dose / other, other / dose) if dose and other else math.inf
