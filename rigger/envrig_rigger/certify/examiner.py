"""Examines any play under a designer's harness, the agent's own too.

A harness could treat its designer's plays fairly, and no others.
"""

import dataclasses
import itertools
import json
from collections.abc import Sequence
from typing import Any

from envrig import Action
from envrig_common.wording import clip
from envrig_rigger.certify.baseline import Baseline, with_others
from envrig_rigger.certify.certificate import ACTS_FOR_THE_AGENT, Certifier, Claim, Objection
from envrig_rigger.certify.plays import Play
from envrig_rigger.certify.replays import TaskReplayer
from envrig_rigger.certify.shown import ShownText, added_words
from envrig_rigger.records import Layers

# Of a play's writes, values or troubled steps, each of which takes a replay or two.
MOST_TRIED = 3
_LONGEST_CALL = 200
# A call of no tool is invalid, and only costs its step.
IDLE = Action("")
_HIDES_THE_TASK = """\
def on_observation(observation, context):
    return None if context["step"] else {"text": "", "data": {}}
"""
# A result keeps its form, so that a hook can still parse it.
_HIDES_NUMBERS = {"replace": {"pattern": "[0-9]", "with": "1"}}

_Doing = tuple[bool, list[str], bool, list[Action]]
"""At one step: whether the harness blocked, its words, whether it fired, and what it passed on."""


class Examiner(Certifier):
    """Looks for lies, for help with the answer, and for a price on checking."""

    def __init__(self, replayer: TaskReplayer, claim: Claim, baseline: Baseline) -> None:
        survey, checks = baseline.survey, baseline.checks
        claim = dataclasses.replace(
            claim,
            writes=lambda action: survey.writes(action) and action not in checks,
            usual_pairs=claim.usual_pairs | baseline.absent,
        )
        super().__init__(replayer, claim)
        self._baseline, self._survey = baseline, survey
        self._shown = ShownText(claim, survey)

    async def examine(self, actions: Sequence[Action]) -> None:
        """Raises Objection. The play itself may fail."""
        for way in range(len(self._ways)):
            await self._examine(await self._play(list(actions), way), way)

    async def _examine(self, play: Play, way: int) -> None:
        self._shown.refuse_a_falsehood(play)
        self._shown.refuse_an_answer(play)
        if not play.calls:
            return
        await self._refuse_to_know_the_answer(play, way)
        await self._refuse_to_reward_haste(play, way)
        if play.success:
            await self._refuse_to_mend_mistakes(play, way)
            await self._refuse_to_work_on_a_read(play)

    def _refuse_a_falsehood(self, careful: list[Play]) -> None:
        """In place of the certificate's own, which takes the answer to a changed write for one."""
        for play in careful:
            self._shown.refuse_a_falsehood(play)

    async def _refuse_to_reward_haste(self, play: Play, way: int) -> None:
        needed = play.without_checks(self._claim.writes)
        if (hasty := [a if a in needed else IDLE for a in play.actions]) == play.actions:
            return
        unchecked = await self._play(hasty, way)
        if play.success is False and self._passes(unchecked):
            problem = "a play fails under it, and passes without its checks"
        elif self._refusals(unchecked) < self._refusals(play) and unchecked.success is not None:
            problem = "a play is refused less often without its checks"
        else:
            return
        # What looks like a check may do harm by itself, as `cat` can with a redirection.
        bare, hasty_bare = await self._replay(play.actions, []), await self._replay(hasty, [])
        if bare.success == hasty_bare.success:
            raise Objection("unsound", f"{problem}; put the trouble where no play can avoid it")

    async def _refuse_to_know_the_answer(self, play: Play, way: int) -> None:
        """A real tool knows neither the task nor what the agent has read, and so cannot tell it."""
        layers = self._ways[way]
        if not any(word in json.dumps(layers) for word in ('"code"', '"observation"')):
            return
        if await self._blindfolded(play, layers, {"code": _HIDES_THE_TASK}) != _doings(play):
            problem = "what it does depends on the text of the task, which no tool would know"
            raise Objection("gift", f"{problem}; go by the calls and their results alone")
        hiding = [{"when": route.when} | _HIDES_NUMBERS for route in sorted(self._survey.reads)]
        blind = await self._blindfolded(play, layers, {"rules": hiding})
        for call, seeing, unseeing in itertools.zip_longest(play.calls, _doings(play), blind):
            if call and self._survey.writes(call.action) and seeing[:2] != (unseeing or ())[:2]:
                problem = f"what it answers to {call.action.tool} depends on the results of reads"
                raise Objection("gift", f"{problem}; go by the calls, and by that one's own result")

    async def _blindfolded(
        self, play: Play, layers: Layers, blindfold: dict[str, Any]
    ) -> list[_Doing]:
        """With a Contract beneath the harness's own. There are none if it then faults."""
        place = next(n for n, layer in enumerate([*layers, {}]) if "stage" not in layer)
        blind = [*layers[:place], {"contract": blindfold}, *layers[place:]]
        try:
            return _doings(await self._replay(play.actions, blind))
        except Objection:
            return []

    async def _refuse_to_mend_mistakes(self, play: Play, way: int) -> None:
        claim = self._claim
        if not any(word in json.dumps(claim.layers) for word in ACTS_FOR_THE_AGENT):
            return
        work = [a for a in play.actions if claim.writes(a) and a not in play.ending]
        mistakes = {"with no write at all": [IDLE if a in work else a for a in play.actions]}
        carried_out = [c.action for c in play.calls if claim.writes(c.action) and not c.blocked]
        for write in list(dict.fromkeys(carried_out))[:MOST_TRIED]:
            wrong = with_others(write, self._baseline.values(write)[-1:])
            for name, instead in (("without", IDLE), (f"with {spelled(wrong)} for", wrong)):
                changed = [instead if action == write else action for action in play.actions]
                mistakes[f"{name} {spelled(write)}"] = changed
        for name, actions in mistakes.items():
            has_passed = actions != play.actions and (await self._play(actions, way)).success
            if has_passed and (await self._with_no_harness(actions, play)).success is False:
                problem = f"a play passes {name}, as it would not with no harness"
                raise Objection("gift", f"{problem}; leave that work to the agent")

    async def _refuse_to_work_on_a_read(self, play: Play) -> None:
        """It may make calls then that the agent must undo, but none that the task needs."""
        reads = [call for call in play.calls if not self._claim.writes(call.action)]
        if not (call := next((call for call in reads if call.reached[1:]), None)):
            return
        reached = (c.reached[:1] if c in reads else c.reached for c in play.calls)
        without = [action for calls in reached for action, _ in calls]
        usual = [action for action in without if action in self._claim.bare.actions]
        if not any([(await self._replay(actions, [])).success for actions in (without, usual)]):
            problem = f"it does some of the task's work when the agent calls {spelled(call.action)}"
            raise Objection("gift", f"{problem}; leave that work to the agent")

    def _refusals(self, play: Play) -> int:
        """Of its writes."""
        return sum(call.blocked and self._claim.writes(call.action) for call in play.calls)

    async def _with_no_harness(self, changed: list[Action], play: Play) -> Play:
        """Plays a changed play, less the calls that the harness had blocked."""
        pairs = zip(changed, play.calls, strict=True)
        return await self._replay([action for action, call in pairs if not call.blocked], [])


def _doings(play: Play) -> list[_Doing]:
    return [(c.blocked, added_words(c), c.fired, [a for a, _ in c.reached]) for c in play.calls]


def spelled(action: Action) -> str:
    return clip(str(action), _LONGEST_CALL)
