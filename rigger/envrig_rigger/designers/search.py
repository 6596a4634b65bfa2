"""The `search` designer: picks, from every rung of every ladder, the most promising one."""

import dataclasses
import math
import re
from collections.abc import Iterator, Sequence

from envrig import SetupError
from envrig_rigger.cases import Candidate, Case, Trial
from envrig_rigger.designers import budgets, easing, hardening
from envrig_rigger.designers.base import Brief, Designer
from envrig_rigger.designers.ladders import Ladder
from envrig_rigger.diagnosis.catalog import CATALOG, recognise

_TOO_LOW = ("too-easy", "gift")
_TOO_HIGH = ("too-hard", "unsolvable")
# How many results from identical tasks a ladder's own `chance` weighs as much as.
_GUESS_WEIGHT = 2
# How much a result counts that is from another ladder of the same remedy.
_KINSHIP = 0.5
# What each failed try of a ladder, on this task, leaves of its promise.
_DISCOURAGEMENT = 0.75
# How much it counts that a harness aims at a weakness that is known to lose rollouts.
AIM = 2

# A trial on another task, and how like this task that one is.
_Precedent = tuple[Trial, float]


class SearchDesigner(Designer):
    def __init__(self, target: str | None = None) -> None:
        self._target = recognised(target)

    async def propose(self, brief: Brief) -> Candidate | None:
        precedents = [
            (trial, likeness)
            for other in brief.finished
            for likeness in [_likeness(brief.case, other)]
            for trial in other.trials
        ]
        offers = [
            offer
            for ladder in ladders(brief, self._target)
            for offer in _offers(ladder, brief, precedents)
        ]
        costly = {weakness.name for weakness in brief.weaknesses if weakness.cost}
        return max(
            offers, key=lambda c: c.promise * (AIM if c.weakness in costly else 1), default=None
        )


def ladders(brief: Brief, target: str | None = None) -> Iterator[Ladder]:
    """Every ladder that suits the task, with the rungs that the brief and the target allow."""
    suited = hardening if brief.case.bare.finding == "too-easy" else easing
    for ladder in [*suited.ladders(brief), *budgets.ladders(brief)]:
        rungs = [
            dataclasses.replace(rung, weakness=target or rung.weakness)
            for rung in ladder.rungs
            if all(kind in brief.allow for layer in rung.layers for kind in layer)
            and target in (None, rung.weakness, *ladder.provokes)
        ]
        if rungs:
            yield dataclasses.replace(ladder, rungs=rungs)


def recognised(target: str | None) -> str | None:
    """The weakness that the user means. Raises SetupError if there is none like it."""
    name = recognise(target) if target else None
    if target and not name:
        raise SetupError(
            f"the search designer does not recognise the weakness {target!r}; use a model "
            f"designer, or one of: {', '.join(CATALOG)}"
        )
    return name


def _offers(ladder: Ladder, brief: Brief, precedents: Sequence[_Precedent]) -> Iterator[Candidate]:
    """The rungs that this task's own results leave open, each with its promise."""
    findings = {
        trial.candidate.key: trial.finding for trial in brief.case.trials if trial.candidate
    }
    tried = [(rung.dose, findings[rung.key]) for rung in ladder.rungs if rung.key in findings]
    if any(finding not in _TOO_LOW + _TOO_HIGH for _, finding in tried):
        return
    low = max((dose for dose, finding in tried if finding in _TOO_LOW), default=0)
    high = min((dose for dose, finding in tried if finding in _TOO_HIGH), default=math.inf)
    rungs = [rung for rung in ladder.rungs if low < rung.dose < high]
    name = ladder.rungs[0].ladder
    misses = sum(bool(trial.scored) for trial in brief.case.trials if _ladder_of(trial) == name)
    own = [(trial, 1.0) for trial in brief.case.trials if _ladder_of(trial) != name]
    alike = [
        (trial, weight if _ladder_of(trial) == name else weight * _KINSHIP)
        for trial, weight in [*precedents, *own]
        if trial.scored and trial.candidate and trial.candidate.remedy == ladder.rungs[0].remedy
    ]
    for rung in rungs:
        best_guess = rungs[len(rungs) // 2].dose if tried else ladder.start
        guess = ladder.chance * (1 + _closeness(rung.dose, best_guess)) / 2
        votes = [(t.finding == "in-band", w * _bearing(t, rung.dose)) for t, w in alike]
        accepted, total = sum(w for won, w in votes if won), sum(w for _, w in votes)
        chance = (accepted + _GUESS_WEIGHT * guess) / (total + _GUESS_WEIGHT)
        # A dose that is worked out from the rollouts gains by every miss.
        discouragement = 1 if rung.forecast else _DISCOURAGEMENT**misses
        yield dataclasses.replace(rung, promise=chance * discouragement)


def _ladder_of(trial: Trial) -> str | None:
    return trial.candidate.ladder if trial.candidate else None


def _bearing(trial: Trial, dose: float) -> float:
    """How much a result at one dose says about another."""
    assert trial.candidate is not None
    own = trial.candidate.dose
    implied = trial.finding in (_TOO_LOW if dose < own else _TOO_HIGH)
    return 1 if implied else _closeness(dose, own)


def _closeness(dose: float, other: float) -> float:
    return min(dose, other) / max(dose, other)


def _likeness(case: Case, other: Case) -> float:
    """The overlap of the words that two tasks open with."""
    ours, theirs = (
        set(re.findall(r"[^\W\d]+", c.bare.scored[0].first.text)) for c in (case, other)
    )
    return len(ours & theirs) / len(ours | theirs) if ours | theirs else 1
