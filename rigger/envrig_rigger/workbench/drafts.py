"""Judges a draft: by the user's limits, and then by the certificate on each task."""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Self

from envrig_common.wording import count
from envrig_rigger.certify.shown import hints_in
from envrig_rigger.lessons.screening import Screen
from envrig_rigger.observe.provenance import is_id, mentions, values_in
from envrig_rigger.perturbations.certifying import Certified
from envrig_rigger.perturbations.designed import Designed
from envrig_rigger.perturbations.ladder_file import LadderSpec
from envrig_rigger.workbench.evidence import Evidence
from envrig_rigger.workbench.pages import data

_LEAST_SHARE_TROUBLED = 1 / 3
# An agent's passing play may be odd, but a ladder that often fails here would on new tasks too.
_MOST_SHARE_FAILED = 0.1
_MOST_REASONS = 4


def broken_limits(ladder: LadderSpec, evidence: Evidence, allow: Collection[str]) -> Iterator[str]:
    """What can be seen without a replay, each with its fix."""
    info, layers = evidence.survey.env, [layer for rung in ladder.rungs for layer in rung.content]
    if ladder.env not in (None, info.name):
        yield f"it is for {ladder.env}, and not for {info.name}; remove `env`"
    if barred := {kind for layer in layers for kind in layer} - set(allow):
        yield f"a {min(barred)} is not allowed here; use only: {', '.join(allow)}"
    if not info.has_expert and any("expert" in layer.get("stage", {}) for layer in layers):
        yield "there is no expert; stage `actions` instead"
    traces = [trace for record in evidence.records.values() for trace in record.bare.scored]
    screen = Screen(info.instructions, info.tools)
    screen.read(traces if hints_in(layers) else ())
    for hint in hints_in(layers):
        if objection := screen.objection(hint):
            yield f"a hint cannot be used, since {objection}; give a condition and a step"
    source = f"{json.dumps(layers, ensure_ascii=False)}\n{ladder.plays}".lower()
    if value := next((value for value in _own_values(evidence) if mentions(source, value)), None):
        yield f"it names {value!r}, a value of one task; have code take it from a call or a result"


@dataclass(frozen=True)
class Judgement:
    """What the certificate says of each rung, the easiest first."""

    rungs: Sequence[Certified]
    tasks: int

    @classmethod
    async def of(cls, kind: type[Designed], evidence: Evidence) -> Self:
        return cls(await evidence.certifier.certify_rungs(kind), len(evidence.survey.samples))

    @property
    def is_sound(self) -> bool:
        return not any(map(self._obstacle, self.rungs))

    def certified_tasks(self, number: int | None) -> list[str]:
        """Of one rung, by default the hardest. There are none if it is refused."""
        rung = self.rungs[number - 1 if number else -1]
        return [] if self._obstacle(rung) else list(rung.harnesses)

    def lines(self) -> Iterator[str]:
        for number, rung in enumerate(self.rungs, start=1):
            extent = f"on {len(rung.harnesses)} of {count(self.tasks, 'task')}"
            obstacle = self._obstacle(rung)
            verdict = f"is refused: {obstacle}" if obstacle else f"is certified {extent}."
            yield f"Rung {number} {verdict}"
            tasks = defaultdict[str, list[str]](list)
            for task in filter(rung.failed.__contains__, rung.refusals):
                tasks[rung.refusals[task]].append(repr(task))
            for reason, listed in list(tasks.items())[:_MOST_REASONS]:
                yield f"On {', '.join(listed)}:\n{data(reason)}"
            if others := [
                task for listed in list(tasks.values())[_MOST_REASONS:] for task in listed
            ]:
                yield f"It is refused on {', '.join(others)} too. Mend the above first."
            if spared := [repr(task) for task in rung.refusals if task not in rung.failed]:
                yield f"It is sound but harmless on {', '.join(spared)}: the careless play passes."
        if not self.is_sound:
            yield "`replay` shows a play on one of those tasks. Mend the draft, and write it again."

    def _obstacle(self, rung: Certified) -> str:
        if rung.unsound:
            return "it would teach the wrong thing, and one such task is too many."
        if len(rung.failed) > (most := math.floor(_MOST_SHARE_FAILED * self.tasks)):
            return f"its plays fail the certificate on {len(rung.failed)} tasks, and {most} may."
        if len(rung.harnesses) < (least := math.ceil(_LEAST_SHARE_TROUBLED * self.tasks)):
            problem = f"it is certified on {len(rung.harnesses)} tasks, and needs {least}."
            return (
                f"{problem} Strike where more tasks go, or write `careless` as the agent's habit."
            )
        return ""


def _own_values(evidence: Evidence) -> list[str]:
    """The ids that the agent uses in just one task."""
    uses = Counter[str]()
    for record in evidence.records.values():
        arguments = [action.args for trace in record.bare.scored for action in trace.play]
        uses.update(set(filter(is_id, values_in(arguments))))
    return sorted(value for value, tasks in uses.items() if tasks == 1 < len(evidence.records))
