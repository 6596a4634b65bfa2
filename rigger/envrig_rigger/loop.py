"""The loop for one task: write a candidate, validate it, and repeat until one is accepted.

Its two drivers, `offline` and `live`, differ in three things, which they pass in: the `Evidence`
that they have observed and diagnosed, the `CandidateJudge` of a candidate, and the designer's
`DifficultySearch`.
"""

from collections.abc import Sequence

from envrig_rigger.observe.runner import EpisodeRunner
from envrig_rigger.options import RigOptions
from envrig_rigger.records import Candidate, HarnessedVariant, TaskRecord, Variant
from envrig_rigger.repair.proving import repair_task
from envrig_rigger.repair.usage import Usage
from envrig_rigger.solutions.bank import SolutionBank
from envrig_rigger.steering import BANNED, LoopSteering
from envrig_rigger.support.concurrency import together
from envrig_rigger.support.journal import Journal
from envrig_rigger.validate.screening import Screener
from envrig_rigger.write.base import CandidateDesigner, Evidence, FullBrief

WEAK_VERIFIER = "its verifier is weak"


class CandidateJudge:
    """Decides on the candidates of a task.

    This one accepts any that passes the free checks. That suits the live driver, where the
    trainer's own groups test the candidate afterwards.
    """

    def is_worth_trying(self, record: TaskRecord, candidate: Candidate) -> bool:
        """If not, the loop gives the task up."""
        return True

    async def accepts(self, record: TaskRecord, variant: HarnessedVariant) -> bool:
        """Decides on a variant that has passed the free checks."""
        return True


class TaskLoop:
    """Finds a harness for one task at a time. It may work on several tasks at once.

    With a `journal`, no free check is ever done twice.
    """

    def __init__(
        self,
        runner: EpisodeRunner,
        options: RigOptions,
        designer: CandidateDesigner,
        journal: Journal | None,
        solutions: SolutionBank | None = None,
    ) -> None:
        self.options = options
        self.solutions = solutions or SolutionBank(runner, journal)
        self.runner = runner
        self.designer = designer
        self.steering = LoopSteering()
        designer.prepare(runner.info)
        self.screener = Screener(runner, journal)

    async def repair(
        self, records: Sequence[TaskRecord], observed: Sequence[TaskRecord], most: int
    ) -> None:
        """Finds each record a solution if that is cheap, and repairs `most` of its failures."""
        records = [record for record in records if record.bare.scored and not record.has_choices]
        await together(self.solutions.solve(record, dear=False) for record in records)
        if unsolved := [record for record in records if not record.solution]:
            usage = Usage([*observed, *records], self.runner.info.tools)
            await together(self.solutions.borrow(record, usage) for record in unsolved)
        await together(repair_task(r, self.runner, self.solutions.memory, most) for r in records)

    async def run(
        self,
        record: TaskRecord,
        evidence: Evidence,
        judge: CandidateJudge,
        with_solution: bool,
        current: Variant | None = None,
    ) -> Variant | str:
        """The variant that was accepted, or else why none was. Each one tried joins the record.

        `with_solution` allows the dear sources of solutions, such as the expert. `current` is a
        variant in use that has not failed. It does not count against the task's candidates, and it
        is the result if the designer proposes it again.

        Raises DesignerFailure.
        """
        brief = FullBrief(self.runner.info, self.options, record, evidence, self.steering)
        while len(record.variants) < self.options.candidates + bool(current):
            # A success under the last candidate may be the task's first solution.
            if with_solution or not record.has_choices or record.bare.finding == "too-hard":
                await self.solutions.solve(record, dear=with_solution)
            if route := self.solutions.report.weak_verifiers.get(record.task):
                return f"{WEAK_VERIFIER}: {route}"
            weakness = self.options.weakness or brief.likeliest_weakness
            own = None if current else brief.steering.untried_candidate(record, weakness)
            candidate = own or await self.designer.propose(brief)
            if candidate is None or not judge.is_worth_trying(record, candidate):
                further = "further " * bool(record.variants)
                return f"the designer has no {further}promising candidate"
            if current and current.candidate and current.candidate.key == candidate.key:
                return current
            if brief.steering.forbids(candidate):
                record.variants.append(
                    HarnessedVariant(candidate, finding="invalid", reason=BANNED)
                )
                continue
            variant = await self.screener.screen(record, candidate)
            record.variants.append(variant)
            if variant.finding == "unfinished" and await judge.accepts(record, variant):
                return variant
        return "it has had all its candidates"
