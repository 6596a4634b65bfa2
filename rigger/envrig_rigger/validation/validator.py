"""Takes a candidate through the free checks, and then through the policy's rollouts."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from envrig_rigger.band import Band, Tally
from envrig_rigger.cases import Candidate, Case, Trial
from envrig_rigger.diagnosis import symptoms
from envrig_rigger.journal import Journal
from envrig_rigger.spending import Purse
from envrig_rigger.traces import Trace
from envrig_rigger.validation import beliefs, provocation
from envrig_rigger.validation.screening import Screener, Screening
from envrig_rigger.validation.sequential import BandTest

FIRST_LOOK = 3
"""The rollouts that every bare task gets."""
# A candidate gets at least FIRST_LOOK too, or one fewer once its remedy has been tried this often.
_FAMILIAR = 3
_MOST_FAULTS = 3
_OTHER_SEEDS = 6


@dataclass(frozen=True)
class Context:
    """What the run has learned so far. It stands still while a cohort of tasks is at work."""

    worth: float
    """Of a learnable task, in rollouts."""
    usual_faults: set[str]
    """The kinds of fault that happen without any harness."""
    finished: Sequence[Case]
    stand_ins: Sequence[str]
    """The diagnosed weaknesses, which a harness may provoke in place of its own."""

    @classmethod
    def of(
        cls, worth: float, observed: Sequence[Case], finished: Sequence[Case], diagnosed: list[str]
    ) -> Self:
        return cls(
            worth,
            {trace.fault_kind for case in observed for trace in case.bare.traces},
            tuple(finished),
            [name for name in diagnosed if name in symptoms.FINDERS],
        )


class Validator:
    def __init__(self, screener: Screener, purse: Purse, journal: Journal, band: Band) -> None:
        self._screener = screener
        self._purse = purse
        self._journal = journal
        self._band = band

    async def screen(self, case: Case, trial: Trial) -> bool:
        """Whether the candidate passes the free checks."""
        candidate = trial.candidate
        assert candidate is not None

        async def work() -> dict[str, Any]:
            return dataclasses.asdict(await self._screener.screen(case, candidate))

        key = f"screening {case.seed} {candidate.key} {case.task}"
        screening = Screening(**await self._journal.remember(key, work))
        trial.evidence = list(screening.evidence)
        trial.proven_solvable = screening.proven_solvable
        trial.only_random_play_objects = screening.only_random_play_objects
        if screening.finding:
            trial.conclude(screening.finding, screening.reason)
        return screening.finding is None

    async def measure_bare(self, case: Case, prior: beliefs.Belief, worth: float) -> None:
        test = BandTest(self._band, prior, worth, FIRST_LOOK)
        await self._measure(case, case.bare, test, usual_faults=None)

    async def measure(self, case: Case, trial: Trial, context: Context) -> None:
        candidate = trial.candidate
        assert candidate is not None
        prior = _prior(case, candidate, context.finished)
        earlier = (t.candidate for c in context.finished for t in c.trials if t.scored)
        familiar = sum(bool(c and c.remedy == candidate.remedy) for c in earlier) >= _FAMILIAR
        test = BandTest(self._band, prior, context.worth, FIRST_LOOK - familiar)
        await self._measure(case, trial, test, context.usual_faults)
        if trial.finding == "in-band":
            _check_provocation(trial, candidate, context.stand_ins)
        elif trial.finding in ("too-easy", "too-hard"):
            await self._explain_miss(case, trial, candidate)

    async def _measure(
        self, case: Case, trial: Trial, test: BandTest, usual_faults: set[str] | None
    ) -> None:
        while not (fault := damning_fault(trial.traces, usual_faults)):
            if decision := test.decide(trial.tally):
                return trial.conclude(decision, f"the policy succeeds in {trial.tally}")
            count = test.batch(trial.tally)
            await self._purse.buy(case, case.seed, trial.candidate, trial.traces, count)
        return trial.conclude("fault", fault)

    async def _explain_miss(self, case: Case, trial: Trial, candidate: Candidate) -> None:
        """Looks for a sharper reason than too easy or too hard."""
        tally = trial.tally
        other = await self._seed_that_flips(case, candidate, tally)
        if other is not None:
            flip = f"{tally} with seed {case.seed}, and always the opposite with seed {other}"
            trial.conclude("luck", f"the seed decides: the policy succeeds in {flip}")
        elif not (
            tally.wins or trial.proven_solvable or await self._expert_solves(case, candidate)
        ):
            tried = f"no replay, no expert and none of the policy's {tally.trials} rollouts"
            trial.conclude("unsolvable", f"{tried} has passed the verifier under it")
        elif provocation.is_inert(candidate, trial.scored):
            trial.conclude("never-fires", "it changed nothing in the policy's rollouts")

    async def _expert_solves(self, case: Case, candidate: Candidate) -> bool:
        key = f"expert {case.seed} {candidate.key} {case.task}"
        return await self._journal.remember(
            key, lambda: self._screener.expert_solves(case, candidate)
        )

    async def _seed_that_flips(self, case: Case, candidate: Candidate, tally: Tally) -> int | None:
        if tally.mixed or not provocation.draws_luck(candidate):
            return None
        opposite = tally.wins == 0
        for seed in range(case.seed + 1, case.seed + 1 + _OTHER_SEEDS):
            traces: list[Trace] = []
            await self._purse.buy(case, seed, candidate, traces, 1)
            if traces[0].success == opposite:
                await self._purse.buy(case, seed, candidate, traces, 2)
                return seed if all(trace.success == opposite for trace in traces) else None
        return None


def _prior(case: Case, candidate: Candidate, finished: Sequence[Case]) -> beliefs.Belief:
    if candidate.forecast:
        # A win and a loss more, since such a dose is cut from a smooth spread and rarely extreme.
        return beliefs.update(beliefs.FLAT, *(count + 1 for count in candidate.forecast))
    others = [other for other in finished if other.bare.finding == case.bare.finding]
    results = [
        (trial.candidate.ladder, trial.tally)
        for other in [*others, case]
        for trial in other.trials
        if trial.candidate and trial.candidate is not candidate and not trial.candidate.forecast
    ]
    return beliefs.learn(
        (tally for ladder, tally in results if ladder != candidate.ladder),
        (tally for ladder, tally in results if ladder == candidate.ladder),
    )


def damning_fault(traces: Sequence[Trace], usual: set[str] | None) -> str:
    """A fault of a kind that bare tasks do not have is the harness's; and many are too many."""
    faults = [trace for trace in traces if trace.fault_kind]
    unusual = [trace for trace in faults if usual is not None and trace.fault_kind not in usual]
    too_many = len(faults) >= _MOST_FAULTS and len(faults) > len(traces) / 2
    culprits = unusual or (faults if too_many else [])
    return f"{culprits[0].fault_kind} fault: {culprits[0].fault}" if culprits else ""


def _check_provocation(trial: Trial, candidate: Candidate, stand_ins: Sequence[str]) -> None:
    traces = trial.scored
    if idle := provocation.idle_contracts(candidate, traces):
        return trial.conclude("never-fires", f"{idle[0]} did nothing in the policy's rollouts")
    for weakness in (candidate.weakness, *stand_ins):
        if shown := provocation.shows(weakness, traces):
            trial.candidate = dataclasses.replace(candidate, weakness=weakness)
            trial.evidence += [
                f"The weakness shows in {shown} of {len(traces)} rollouts.",
                f"The policy succeeds in {trial.tally} fresh rollouts, all with one seed.",
            ]
            return None
    return trial.conclude("unprovoked", f"no rollout under it shows {candidate.weakness}")
