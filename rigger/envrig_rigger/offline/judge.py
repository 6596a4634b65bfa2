"""Judges a variant by rollouts of the policy, which it pays for from the budget."""

import dataclasses

from envrig_rigger.certify.luck import draws_luck
from envrig_rigger.diagnose import symptoms
from envrig_rigger.loop import CandidateJudge, TaskLoop
from envrig_rigger.observe.band import GROUP, Tally
from envrig_rigger.observe.traces import Trace
from envrig_rigger.offline.budget import RolloutBudget
from envrig_rigger.records import Candidate, HarnessedVariant, TaskRecord, Variant, describe, miss
from envrig_rigger.repair.usage import Usage
from envrig_rigger.validate import beliefs, provocation
from envrig_rigger.validate.faults import disqualifying_fault
from envrig_rigger.validate.lessons import lesson
from envrig_rigger.validate.sequential import BandTest, shortest_test
from envrig_rigger.write.base import Evidence

FIRST_ROLLOUTS = 3
"""The rollouts that every bare task gets."""
# A candidate gets as many at least, or one fewer once its remedy has been tried this often.
_FAMILIAR = 3
# Trying a candidate costs this many shortest tests on average.
_CANDIDATE_COST = 0.8
_OTHER_SEEDS = 6
_FEWEST_IF_PATIENT = 5


@dataclasses.dataclass(frozen=True)
class RolloutJudge(CandidateJudge):
    """Accepts a candidate whose rollouts are within the band, show its weakness, and are sound."""

    loop: TaskLoop
    budget: RolloutBudget
    evidence: Evidence
    worth: float
    """What a learnable task is worth, in rollouts."""
    patient: bool = False
    """For leftover budget: it rejects later, and settles for a rate that is merely in the band."""

    def is_worth_trying(self, record: TaskRecord, candidate: Candidate) -> bool:
        # Each task gets one try, or a remedy whose first results were bad would never get another.
        tried = any(variant.traces for variant in record.variants)
        cost = _CANDIDATE_COST * shortest_test(self.loop.options.band)
        return not tried or candidate.prospect * self.worth >= cost

    async def accepts(self, record: TaskRecord, variant: HarnessedVariant) -> bool:
        candidate, band = variant.candidate, self.loop.options.band
        earlier = (v.candidate for r in self.evidence.finished for v in r.variants if v.scored)
        familiar = sum(other.remedy == candidate.remedy for other in earlier) >= _FAMILIAR
        fewest = (_FEWEST_IF_PATIENT if self.patient else FIRST_ROLLOUTS) - familiar
        test = BandTest(band, self._prior(record, candidate), self.worth, fewest)
        usual_faults = {t.fault_kind for r in self.evidence.observed for t in r.bare.traces}
        await measure(self.budget, record, variant, test, usual_faults)
        self._settle(variant)
        if variant.finding == "in-band":
            self._check_provocation(variant)
        if variant.finding == "in-band":
            await self._check_soundness(record, variant)
        elif variant.finding in ("too-easy", "too-hard"):
            await self._explain_miss(record, variant)
        return variant.finding == "in-band"

    async def measure_bare_again(self, record: TaskRecord) -> None:
        """A task that is solved 40% of the time fails its first three rollouts once in five."""
        prior = beliefs.learn(other.bare.tally_by_score for other in self.evidence.observed)
        test = BandTest(self.loop.options.band, prior, self.worth, _FEWEST_IF_PATIENT)
        await measure(self.budget, record, record.bare, test)
        self._settle(record.bare)

    def _settle(self, variant: Variant) -> None:
        tally = variant.tally_by_score
        is_measured = self.patient and variant.finding != "fault" and tally.total >= GROUP
        if is_measured and tally.rate in self.loop.options.band:
            variant.conclude("in-band", f"the policy {describe(variant.tally, tally)}")

    def _prior(self, record: TaskRecord, candidate: Candidate) -> beliefs.Belief:
        """What to expect of the candidate's success rate, before it has any rollouts."""
        if candidate.forecast:
            # One more win and loss, since a step limit seldom gives a rate near 0 or 1.
            return beliefs.update(beliefs.FLAT, *(count + 1 for count in candidate.forecast))
        others = [r for r in self.evidence.finished if r.bare.finding == record.bare.finding]
        results = [
            (variant.candidate.family, variant.tally_by_score)
            for other in [*(r for r in others if r.task != record.task), record]
            for variant in other.variants
            if variant.candidate is not candidate and not variant.candidate.forecast
        ]
        return beliefs.learn(
            (tally for family, tally in results if family != candidate.family),
            (tally for family, tally in results if family == candidate.family),
        )

    def _check_provocation(self, variant: HarnessedVariant) -> None:
        """Unless the user named a weakness, a diagnosed symptom may replace the candidate's own."""
        candidate, traces = variant.candidate, variant.scored
        if idle := provocation.idle_contracts(candidate, traces):
            reason = f"{idle[0]} did nothing in the policy's rollouts"
            return variant.conclude("never-fires", reason)
        diagnosed = [w.name for w in self.evidence.weaknesses if w.name in symptoms.FINDERS]
        for weakness in (candidate.weakness, *([] if self.loop.options.weakness else diagnosed)):
            if shown := provocation.shows(weakness, traces):
                variant.candidate = dataclasses.replace(candidate, weakness=weakness)
                variant.evidence += [
                    f"The weakness shows in {shown} of {len(traces)} rollouts.",
                    f"The policy succeeds in {variant.tally} fresh rollouts, all with one seed.",
                ]
                return None
        return variant.conclude("unprovoked", f"no rollout under it shows {candidate.weakness}")

    async def _check_soundness(self, record: TaskRecord, variant: HarnessedVariant) -> None:
        await self.loop.screener.confirm(record, variant)
        kinds = Usage([*self.evidence.observed, record], self.loop.runner.info.tools).kinds
        variant.lesson = lesson(variant.scored, kinds) if variant.finding == "in-band" else ""

    async def _explain_miss(self, record: TaskRecord, variant: HarnessedVariant) -> None:
        """Looks for a more exact finding than too easy or too hard."""
        candidate, tally = variant.candidate, variant.tally
        # A hint takes nothing away, so the task is as solvable under it as it is bare.
        solved = tally.wins or variant.proven_solvable or candidate.only_hints
        if (other := await self._seed_that_flips(record, candidate, tally)) is not None:
            flip = f"{tally} with seed {record.seed}, and always the opposite with seed {other}"
            variant.conclude("luck", f"the seed decides: the policy succeeds in {flip}")
        elif not (solved or await self.loop.solutions.expert_solves(record, candidate)):
            tried = f"no replay, no expert and none of the policy's {tally.total} rollouts"
            variant.conclude("unsolvable", f"{tried} has passed the verifier under it")
        elif provocation.is_inert(candidate, variant.scored):
            variant.conclude("never-fires", "it changed nothing in the policy's rollouts")

    async def _seed_that_flips(
        self, record: TaskRecord, candidate: Candidate, tally: Tally
    ) -> int | None:
        """Another seed with which every rollout has the opposite outcome, if one is found."""
        if tally.mixed or not draws_luck(candidate.layers):
            return None
        opposite = tally.wins == 0
        for seed in range(record.seed + 1, record.seed + 1 + _OTHER_SEEDS):
            traces: list[Trace] = []
            await self.budget.spend(record, seed, candidate, traces, 1)
            if traces[0].success == opposite:
                await self.budget.spend(record, seed, candidate, traces, 2)
                return seed if all(trace.success == opposite for trace in traces) else None
        return None


async def measure(
    budget: RolloutBudget,
    record: TaskRecord,
    variant: Variant,
    test: BandTest,
    usual_faults: set[str] | None = None,
) -> None:
    """Adds rollouts to the variant until the test, or a fault, gives it its finding."""
    while not (fault := disqualifying_fault(variant.traces, usual_faults)):
        successes, tally = variant.tally, variant.tally_by_score
        if decision := test.decide(tally):
            reason = f"the policy {describe(successes, tally)}"
            if decision != "in-band" and tally.rate in test.band:
                reason += ", which is in the band, but not surely enough to hold on fresh rollouts"
            return variant.conclude(miss(decision, successes), reason)
        count = test.batch(tally)
        await budget.spend(record, record.seed, variant.candidate, variant.traces, count)
    return variant.conclude("fault", fault)
