"""envrig's own sentences for a mistake, from its repair.

They say what to call, and when. A small model that is told what not to call calls it all the more.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence

from envrig_rigger.certify.survey import Survey
from envrig_rigger.diagnose.mistakes import Mistake
from envrig_rigger.observe.provenance import is_value, words_in
from envrig_rigger.observe.results import form_of
from envrig_rigger.observe.routes import Route
from envrig_rigger.observe.traces import Trace, TracedTurn
from envrig_rigger.perturbations.lost_reply import OR_IS_UNCLEAR, reading_back
from envrig_rigger.records import TaskRecord
from envrig_rigger.repair.usage import Usage
from envrig_rigger.write.hints import advice_on


class Drafter:
    """Knows from the survey which read shows a write's effect, and from successes what is usual."""

    def __init__(self, records: Sequence[TaskRecord], usage: Usage, survey: Survey) -> None:
        self._usage = usage
        self._read_backs = {
            write: survey.route(read)
            for s in survey.samples
            for write, read in s.read_backs.items()
        }
        self._survey = survey
        self._right_after = defaultdict[tuple[Route, Route], set[frozenset[str]]](set)
        for win in (win for record in records for win in record.wins):
            for turn, following in itertools.pairwise(win.whole):
                routes = usage.kinds.of(turn.action), usage.kinds.of(following.action)
                self._right_after[routes].add(form_of(turn.observation.text))

    def drafts(self, mistake: Mistake, failure: Trace, record: TaskRecord) -> Iterator[str]:
        """The safest first."""
        usage, is_obeyed = self._usage, mistake.name == "obeys-tool-text"
        for last in failure.whole[max(0, mistake.at - 1) : mistake.at] if not is_obeyed else ():
            route, write = usage.kinds.of(last.action), self._survey.route(last.action)
            if write in self._read_backs and usage.is_unusual(last):
                yield reading_back(write, f"fails {OR_IS_UNCLEAR}", self._read_backs[write])
            elif mistake.due and (cue := self._cue(last, mistake.route)):
                yield f'If {route.quoted} says "{cue}", call {mistake.due.quoted} next.'
        if (advice := advice_on(mistake, failure, record, usage)) and advice.with_the_task:
            yield advice.with_the_task

    def _cue(self, last: TracedTurn, wrong: Route) -> str:
        """The one word, such as a status, by which a result differs from those that allow the call.

        No more is ever quoted, since one word in place of another can hold no order.
        """
        text = last.observation.text
        allowing = self._right_after[self._usage.kinds.of(last.action), wrong]
        new = form_of(text).difference(*allowing)
        is_swapped = any(len(form_of(text) ^ other) == 2 for other in allowing)
        cues = (word for word in words_in(text) if word in new and not is_value(word))
        return next(cues, "") if is_swapped else ""
