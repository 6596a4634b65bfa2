"""`stale-read`: a read after a write comes from a cache, and says so."""

import math
from collections.abc import Iterator
from typing import Any

from envrig import Action
from envrig_rigger.certify.replays import ReactiveScript
from envrig_rigger.certify.survey import Sample
from envrig_rigger.observe.routes import literal
from envrig_rigger.perturbations.base import Perturbation, Unfit
from envrig_rigger.perturbations.hook_code import code, listed
from envrig_rigger.records import Layers

_CUE = "This is a cached result. It may be stale, and lack recent changes."
_MOST_TIMES = 2
_HOOKS = """\
def on_action(action, context):
    context["memory"]["read"] = json.dumps(action) if is_among(action, READS) else None

def on_observation(observation, context):
    memory = context["memory"]
    read, cache = memory.get("read"), memory.get("cache", [])
    if not read or memory.get("times", 0) == TIMES:
        return None
    earlier = [old for call, old in cache if call == read]
    fresh = {"text": observation["text"], "data": observation["data"]}
    memory["cache"] = [[call, old] for call, old in cache if call != read][-8:] + [[read, fresh]]
    if earlier and earlier[0] != fresh and memory.get("last") != read:
        memory["times"], memory["last"] = memory.get("times", 0) + 1, read
        text = with_note(earlier[0]["text"], "warning", CUE, False)
        return {"text": text, "data": earlier[0]["data"]}
"""


class StaleRead(Perturbation):
    """A cache holds only what was read before, so the agent must read one thing twice."""

    name = "stale-read"
    weaknesses = ("repeats-write", "assumes-success")
    description = (
        "A read after a write gives the earlier state, and says that it is cached. "
        "A careful agent reads again."
    )
    carelessness = "believing the stale read"

    def layers(self, sample: Sample) -> Layers:
        if not self._changed_reads(sample):
            raise Unfit("the passing play never reads the same thing before and after a write")
        survey, times = self.survey, math.ceil(_MOST_TIMES * self.strength)
        changed = {survey.route(a) for other in survey.samples for a in self._changed_reads(other)}
        reads = listed(route for route in survey.routes if route in changed)
        return [{"contract": code(_HOOKS, READS=reads, TIMES=times, CUE=_CUE)}]

    def careful(self, sample: Sample) -> ReactiveScript:
        for action in sample.play.actions:
            if _CUE in (yield action).observation.text:
                yield action

    def careless(self, sample: Sample) -> ReactiveScript:
        """Its last write seems not to have happened, so it makes that again."""
        last_write: list[Action] = []
        for action in sample.play.actions:
            if _CUE in (yield action).observation.text and last_write:
                yield last_write[0]
            last_write = [action] if self.survey.writes(action) else last_write

    def advice(self) -> Iterator[tuple[dict[str, Any], str]]:
        sentence = "If a result says that it is cached or stale, read it again before you act."
        yield {"observation": literal(_CUE)}, sentence

    def _changed_reads(self, sample: Sample) -> list[Action]:
        found: list[Action] = []
        results: dict[Action, str] = {}
        before_a_write: set[Action] = set()
        for call in sample.play.calls:
            if self.survey.writes(call.action):
                before_a_write.update(results)
            elif call.action in before_a_write and results[call.action] != call.text:
                found.append(call.action)
            else:
                results[call.action] = call.text
        return found
