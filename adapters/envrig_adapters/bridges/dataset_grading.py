"""Gets a verdict from the user's grader, and tells its failures from the agent's.

An answer that cannot be graded fails, as does an episode with no answer. Each scores 0, or what the
grader gives a wrong answer if that is less. To learn that, the grader is given the text "No
answer."
"""

import contextlib
import itertools
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from envrig import Verdict
from envrig_adapters.bridges.dataset_cells import (
    Prompt,
    Row,
    answers_in,
    cell_of,
    has_cell,
    names_in,
)
from envrig_adapters.bridges.dataset_tasks import Columns
from envrig_adapters.shared.blame import finite, is_agents_failure, well_formed

# Each try may be a call to a judge.
_MOST_TRIES = 8
_NO_ANSWER = "No answer."
# A cell may be a worked solution that ends with the answer, and a grader may want that marked.
_FORMS: list[Callable[[str], str]] = [
    str,
    well_formed,
    lambda text: "".join(text.split()[-1:]),
    lambda text: well_formed("".join(text.split()[-1:])),
]


@dataclass(frozen=True)
class Grading:
    """The grading of one episode. `others` are a few other rows of the file."""

    call: Callable[[Row, str], Awaitable[Any]]
    row: Row
    others: Sequence[Row]
    columns: Columns
    pass_score: float

    async def verdict(self, answer: str | None) -> Verdict:
        if answer is None:
            return await self._unanswered()
        try:
            return await self._grade(answer)
        except Exception:
            controls = await self._controls()
            if not await is_agents_failure(self._grade, answer, controls):
                raise
        return Verdict(False, await self._lowest([_NO_ANSWER, controls[0]]), {"gradable": False})

    async def reference(self) -> str | None:
        """The reference as text. Of several readings, it is the first that the grader passes."""
        texts = self._references(self.row, self.columns.answer)
        passing = await self._first_passing(texts) if texts[1:] else None
        return passing or next(iter(texts), None)

    async def _grade(self, answer: str) -> Verdict:
        result = await self.call(self.row, answer)
        if isinstance(result, Verdict):
            finite(result.score)
            return result
        if result is None or isinstance(result, str):
            raise TypeError("the grader must return a bool, a number or a Verdict")
        score = finite(result)
        return Verdict(result if isinstance(result, bool) else score >= self.pass_score, score)

    async def _unanswered(self) -> Verdict:
        try:
            score = min(0.0, (await self._grade(_NO_ANSWER)).score)
        except Exception:  # noqa: BLE001
            score = await self._lowest((await self._controls())[:1])
        return Verdict(False, score, {"answered": False})

    async def _lowest(self, wrong_answers: list[str]) -> float:
        """A failure scores no better than these, for which a grader may give less than 0."""
        score = 0.0
        for text in wrong_answers:
            with contextlib.suppress(Exception):
                score = min(score, (await self._grade(text)).score)
        return score

    async def _controls(self) -> list[str]:
        """A well-formed answer, and if possible a wrong one: another row's reference.

        The row's own would prove too little, since graders often pass it before they ask a judge.
        """
        columns = list(itertools.islice(self._answer_columns(), _MOST_TRIES))
        for form, column in itertools.product(_FORMS, columns):
            own = [form(text) for text in self._references(self.row, column)]
            if passing := await self._first_passing(own):
                place = own.index(passing)
                theirs = (self._references(row, column)[place : place + 1] for row in self.others)
                wrong = [form(text) for texts in theirs for text in texts if form(text) not in own]
                return list(dict.fromkeys(wrong))[:_MOST_TRIES] or [passing]
        # An answer that fails may have been turned away before the part that is broken.
        return []

    def _answer_columns(self) -> Iterator[str | None]:
        """Where no column is named, the reference may be a chat's reply or any other cell."""
        yield self.columns.answer
        if not self.columns.answer:
            for name in names_in(self.row):
                if name not in self.columns.named and not isinstance(cell_of(self.row, name), dict):
                    yield name

    def _references(self, row: Row, column: str | None) -> list[str]:
        if column is None:
            reply = Prompt(cell_of(row, self.columns.prompt)).reference
            return [reply] if reply else []
        return answers_in(cell_of(row, column)) if has_cell(row, column) else []

    async def _first_passing(self, texts: list[str]) -> str | None:
        # The last ones stand for the whole cell.
        for text in dict.fromkeys([*texts[:_MOST_TRIES], *texts[-2:]]):
            with contextlib.suppress(Exception):
                if (await self._grade(text)).success:
                    return text
        return None
