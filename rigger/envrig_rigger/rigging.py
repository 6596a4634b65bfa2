"""The loop: observe, diagnose, write, validate."""

import contextlib
import dataclasses
from collections.abc import Callable, Collection, Coroutine, Sequence
from dataclasses import dataclass
from typing import Any

from envrig import Action, EnvironmentInfo
from envrig_rigger import pricing
from envrig_rigger.band import Band
from envrig_rigger.cases import LAYER_KINDS, Case, Trial
from envrig_rigger.concurrency import together
from envrig_rigger.designers.base import Brief, Designer, NoProposal
from envrig_rigger.diagnosis.weaknesses import diagnose
from envrig_rigger.journal import Journal
from envrig_rigger.spending import OutOfBudget, Purse
from envrig_rigger.validation import beliefs
from envrig_rigger.validation.screening import Screener
from envrig_rigger.validation.sequential import shortest_test
from envrig_rigger.validation.validator import FIRST_LOOK, Context, Validator

# What trying a candidate costs on average, in shortest tests.
_CANDIDATE_COST = 0.8
# Tasks are begun only as far as the budget seems to cover them.
_ROLLOUTS_FOR_A_TASK = 16
_FIRST_COHORT = 3
OUT_OF_BUDGET = "the budget ran out"
_NEVER_VARIES = (
    "the policy played every task the same way each time. Only a policy that varies can be within "
    "the band, so sample it at a temperature above 0, or use its seed"
)


@dataclass(frozen=True, kw_only=True)
class Aims:
    band: Band = dataclasses.field(default_factory=Band)
    allow: Collection[str] = LAYER_KINDS
    weakness: str | None = None
    candidates: int = 10
    """The most to try on one task."""


class Rigger:
    """Tasks go in cohorts, each of which learns from those before it and not from itself.

    No decision then depends on timing, which is what lets a journal resume a run.
    """

    def __init__(
        self,
        info: EnvironmentInfo,
        aims: Aims,
        designer: Designer,
        screener: Screener,
        purse: Purse,
        journal: Journal,
        warn: Callable[[str], None],
    ) -> None:
        self.observed: list[Case] = []
        self.finished: list[Case] = []
        self._info = info
        self._aims = aims
        self._designer = designer
        self._screener = screener
        self._purse = purse
        self._journal = journal
        self._warn = warn
        self._task_count = 0
        self._validator = Validator(screener, purse, journal, aims.band)

    async def run(self, cases: Sequence[Case]) -> None:
        waiting = list(cases)
        self._task_count = len(cases)
        while wave := await self._take(waiting, "wave", len(waiting)):
            await self.observe(wave)
            pending = [case for case in wave if case.bare.finding in ("too-easy", "too-hard")]
            while cohort := await self._take(pending, "cohort", _FIRST_COHORT + len(self.finished)):
                await self._rig_cohort(cohort)
        for case in cases:
            if not (case.kept or case.dropped):
                case.dropped = case.bare.reason if case.bare.finding == "fault" else OUT_OF_BUDGET

    def _brief(self, case: Case) -> Brief:
        return Brief(
            info=self._info,
            band=self._aims.band,
            case=case,
            weaknesses=diagnose(self.observed),
            observed=tuple(self.observed),
            finished=tuple(self.finished),
            allow=self._aims.allow,
            target=self._aims.weakness,
        )

    async def _take(self, waiting: list[Case], what: str, most: int) -> list[Case]:
        if not waiting:
            return []
        # Journaled, since what is left of the budget differs in a resumed run.
        key = f"{what} {waiting[0].task}"
        if (size := self._journal.get(key)) is None:
            if not self._purse.left:
                return []
            size = min(most, max(1, self._purse.left // _ROLLOUTS_FOR_A_TASK))
            self._journal.put(key, size)
        taken, waiting[:] = waiting[:size], waiting[size:]
        return taken

    async def observe(self, wave: list[Case]) -> None:
        await _within_budget(
            [self._purse.buy(case, case.seed, None, case.bare.traces, FIRST_LOOK) for case in wave]
        )
        if not self.observed and _never_varies(wave):
            self._warn(_NEVER_VARIES)
        self.observed += wave
        worth = pricing.worth(self._aims.band, self._task_count, self.finished)
        prior = beliefs.learn(case.bare.tally for case in self.observed)
        await _within_budget([self._validator.measure_bare(c, prior, worth) for c in wave])

    async def _rig_cohort(self, cohort: list[Case]) -> None:
        brief = self._brief(cohort[0])
        diagnosed = [] if self._aims.weakness else [weakness.name for weakness in brief.weaknesses]
        worth = pricing.worth(self._aims.band, self._task_count, self.finished)
        context = Context.of(worth, self.observed, self.finished, diagnosed)

        async def work(case: Case) -> None:
            solution = await self._solution(case)
            await self.rig(dataclasses.replace(brief, case=case, solution=solution), context)

        await _within_budget([work(case) for case in cohort])
        self.finished += cohort

    async def rig(self, brief: Brief, context: Context) -> None:
        case = brief.case
        try:
            gave_up = await self._try_candidates(brief, context)
        except NoProposal as failure:
            gave_up = f"the designer failed: {failure}"
            self._warn(f"{case.task}: {gave_up}")
        if not case.kept:
            await self._try_last_resorts(case, context)
        if not case.kept:
            case.dropped = gave_up

    async def _try_candidates(self, brief: Brief, context: Context) -> str:
        """Why it gave up, if it did."""
        case = brief.case
        cost = _CANDIDATE_COST * shortest_test(self._aims.band)
        while len(case.trials) < self._aims.candidates:
            candidate = await self._designer.propose(brief)
            # Each task gets one try, or an idea that began badly would never be seen again.
            tried = any(trial.traces for trial in case.trials)
            if candidate is None or (tried and candidate.promise * context.worth < cost):
                return f"the designer has no {'further ' * bool(case.trials)}promising candidate"
            case.trials.append(trial := Trial(candidate))
            if await self._validator.screen(case, trial):
                await self._validator.measure(case, trial, context)
            if case.kept:
                return ""
        return "it has had all its candidates"

    async def _try_last_resorts(self, case: Case, context: Context) -> None:
        """If no other start lets the policy succeed, one that random play can win has to do."""
        if any(trial.tally.wins for trial in [case.bare, *case.trials]):
            return
        gifts = [t for t in case.trials if t.only_random_play_objects and t.starts_elsewhere]
        for trial in sorted(gifts, key=lambda t: -t.candidate.dose if t.candidate else 0):
            trial.evidence.append("No other start that was tried lets the policy succeed.")
            await self._validator.measure(case, trial, context)
            if trial.tally.wins:
                return

    async def _solution(self, case: Case) -> list[Action]:
        if case.wins:
            return []

        async def work() -> list[dict[str, Any]]:
            return [dataclasses.asdict(action) for action in await self._screener.solution(case)]

        kept = await self._journal.remember(f"solution {case.seed} {case.task}", work)
        return [Action(**action) for action in kept]


async def _within_budget(jobs: list[Coroutine[Any, Any, None]]) -> None:
    """Runs them at once. One that finds the budget spent leaves the others to finish."""

    async def attempt(job: Coroutine[Any, Any, None]) -> None:
        with contextlib.suppress(OutOfBudget):
            await job

    try:
        await together(map(attempt, jobs))
    finally:
        for job in jobs:
            job.close()  # or one that was cancelled before it began draws a warning


def _never_varies(cases: Sequence[Case]) -> bool:
    repeated = [case.bare.scored for case in cases if len(case.bare.scored) > 1]
    return bool(repeated) and all(t.actions == own[0].actions for own in repeated for t in own)
