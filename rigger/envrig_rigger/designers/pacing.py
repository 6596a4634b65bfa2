"""The `search` designer during training, where the agent changes and old results go stale.

It bisects nothing. It moves a task's dose a little in the direction that the last result asks for,
and starts a new task at the dose that suits the agent now, by the latest results on other tasks.
"""

import dataclasses
import statistics
from collections.abc import Sequence

from envrig_rigger.cases import Candidate, Case, Trial
from envrig_rigger.designers import search
from envrig_rigger.designers.base import Brief, Designer
from envrig_rigger.designers.ladders import Ladder

# What a result says of the right dose, as a factor of its own.
_CORRECTION = {"too-easy": 1.4, "gift": 1.4, "too-hard": 1 / 1.4}
_LATEST_DOSES = 16
# How many groups a ladder's own `chance` weighs as much as.
_GUESS_WEIGHT = 4
# Below this chance of a mixed group, a remedy rests until its results have been forgotten.
_LEAST_PROMISE = 0.12


class PacingDesigner(Designer):
    def __init__(self, target: str | None = None) -> None:
        self._target = search.recognised(target)

    async def propose(self, brief: Brief) -> Candidate | None:
        latest = [trial for case in brief.finished for trial in case.trials if trial.scored]
        ladders = {ladder.rungs[0].ladder: ladder for ladder in suited(brief, self._target)}
        tried = [trial for trial in brief.case.trials if trial.candidate]
        if tried and (last := tried[-1].candidate) and last.ladder in ladders:
            if rung := _next_rung(ladders[last.ladder], last.dose, tried[-1].finding):
                return dataclasses.replace(rung, promise=_promise(ladders[last.ladder], latest))
            if brief.case.bare.finding == "too-hard" and tried[-1].finding == "too-easy":
                return None  # the scaffold has faded
        used = {trial.candidate.ladder for trial in tried if trial.candidate}
        offers = [
            _first_rung(ladder, latest) for name, ladder in ladders.items() if name not in used
        ]
        costly = {weakness.name for weakness in brief.weaknesses if weakness.cost}
        return max(
            (offer for offer in offers if offer.promise >= _LEAST_PROMISE),
            key=lambda offer: offer.promise * (search.AIM if offer.weakness in costly else 1),
            default=None,
        )


def suited(brief: Brief, target: str | None = None) -> list[Ladder]:
    case = brief.case
    if brief.solution and case.bare.finding == "too-hard":
        # A rare success wanders, so that its last steps are no measure of the way to the goal.
        failures = [trace for trace in case.bare.traces if not trace.success]
        case = Case(case.task, case.seed, Trial(None, failures, "too-hard"))
    elif case.bare.finding == "too-hard":
        # A scaffold that is too easy fades. It gets no tighter step limit.
        case = Case(case.task, case.seed, case.bare)
    return list(search.ladders(dataclasses.replace(brief, case=case), target))


def _next_rung(ladder: Ladder, dose: float, finding: str) -> Candidate | None:
    if (factor := _CORRECTION.get(finding)) is None:
        return None
    beyond = [rung for rung in ladder.rungs if (rung.dose - dose) * (factor - 1) > 0]
    return _nearest(beyond, dose * factor) if beyond else None


def _first_rung(ladder: Ladder, latest: Sequence[Trial]) -> Candidate:
    doses = [
        trial.candidate.dose * _CORRECTION.get(trial.finding, 1)
        for trial in latest
        if trial.candidate and trial.candidate.ladder == ladder.rungs[0].ladder
    ][-_LATEST_DOSES:]
    rung = _nearest(ladder.rungs, statistics.geometric_mean(doses) if doses else ladder.start)
    return dataclasses.replace(rung, promise=_promise(ladder, latest))


def _promise(ladder: Ladder, latest: Sequence[Trial]) -> float:
    """The chance of a mixed group, by the remedy's latest groups on any task."""
    remedy = ladder.rungs[0].remedy
    mixed = [t.tally.mixed for t in latest if t.candidate and t.candidate.remedy == remedy]
    return (sum(mixed) + _GUESS_WEIGHT * ladder.chance) / (len(mixed) + _GUESS_WEIGHT)


def _nearest(rungs: Sequence[Candidate], dose: float) -> Candidate:
    return min(rungs, key=lambda rung: max(rung.dose / dose, dose / rung.dose))
