"""The proof of a weakness: a failing play beside the repaired one."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from envrig_common.pages.markup import Content, Markup, breakable, table, tag
from envrig_common.wording import clip, count

_LONGEST_TEXT = 600
_STEPS_AROUND = 4


class ProofRow(NamedTuple):
    """A step of the failure, with what the repair has there. Either call may be empty."""

    step: int | None
    failing: str
    result: str
    repaired: str


@dataclass(frozen=True)
class Proof:
    """`marked_step` is where the failure goes wrong. If it is `proven`, the repair has passed."""

    task: str
    opening: str
    rows: Sequence[ProofRow]
    marked_step: int | None
    proven: bool
    remark: str

    @property
    def standing(self) -> str:
        return "the repaired play passes" if self.proven else "a likely repair, not replayed"

    def shortened(self, around: int = _STEPS_AROUND) -> Iterator[ProofRow | int]:
        """The rows near a change or the marked step, and for each run of others their number."""
        rows, skipped = self.rows, 0
        telling = {
            n for n, r in enumerate(rows) if r.failing != r.repaired or r.step == self.marked_step
        }
        for place, row in enumerate(rows):
            if telling.isdisjoint(range(place - 1, place + around + 1)):
                skipped += 1
                continue
            if skipped:
                yield skipped
            yield row
            skipped = 0
        if skipped:
            yield skipped

    def markup(self) -> Markup:
        pill = tag(f"span.pill.{'success' if self.proven else 'plain'}", self.standing)
        return tag(
            "div.episode.proof",
            tag("h4", breakable(self.task), " ", pill),
            tag("pre", clip(self.opening, _LONGEST_TEXT)) if self.opening else None,
            tag("p", clip(self.remark, _LONGEST_TEXT)) if self.remark else None,
            table(("Step", "The failure", "Repaired"), map(self._cells, self.shortened())),
        )

    def _cells(self, row: ProofRow | int) -> list[Content]:
        if isinstance(row, int):
            return ["…", tag("span.quiet", count(row, "step")), tag("span.quiet", "the same")]
        is_marked = row.step is not None and row.step == self.marked_step
        failing: Content = [
            _call(row.failing, "del" if row.failing != row.repaired else "span"),
            [" ", tag("span.pill.failure", "goes wrong here")] if is_marked else None,
            tag("pre", clip(row.result, _LONGEST_TEXT)) if row.result else None,
        ]
        if row.failing == row.repaired:
            return [str(row.step), failing, tag("span.quiet", "the same")]
        repaired = _call(row.repaired, "ins") or tag("span.quiet", "left out")
        return [str(row.step or "+"), failing, repaired]


def _call(text: str, element: str) -> Content:
    return tag(element, tag("code", breakable(clip(text, _LONGEST_TEXT)))) if text else None
