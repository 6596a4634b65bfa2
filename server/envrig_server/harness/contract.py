"""Contract: changes what the agent may do, what its actions cause, and what it sees.

The first `block` skips the inner layers and every transition phase, but the observation phase still
runs here and in the outer layers. The agent keeps the data and choices that it had, less any
`exit_code`. A follow-up that is invalid or blocked is passed over. `hide_tool` is decided before
the agent acts, so its `times` counts steps, and a call of the hidden tool reads like one of an
unknown tool.
"""

import copy
import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

from envrig.protocol import wire
from envrig.protocol.replay import goes_on
from envrig.text import hints
from envrig.v1 import environment_pb2 as rpc
from envrig.v1 import values_pb2 as pb
from envrig_server import _mistakes
from envrig_server.harness import work
from envrig_server.harness.actions import ParsedAction
from envrig_server.harness.compiled_contract import (
    NOT_FOR_A_PAST_RESULT,
    NOT_FOR_AN_OPENING,
    REMEMBERED_ACTION_BYTES,
    CompiledContract,
    Matched,
    match,
    match_remembered,
)
from envrig_server.harness.hooks import Hooks
from envrig_server.harness.layer import LegContext, RunningLayer
from envrig_server.harness.rules import CompiledRule
from envrig_server.harness.tools import ToolSet

_NO_RULES: frozenset[CompiledRule] = frozenset()
_WITHOUT_EDITING = ("answer", "paginate", "hint", "mark")


def _change(observation: pb.Observation, changes: dict[str, Any]) -> None:
    for field, value in changes.items():
        if field == "choices":
            del observation.choices[:]
            observation.choices.extend(value)
        else:
            setattr(observation, field, value)


def _barred(result: rpc.StepResponse, by_harness: bool) -> tuple[str, ...]:
    """The effects that cannot apply to this result. After the end, nobody could read on."""
    ended = result.terminated or result.truncated
    return ("answer",) * result.invalid + ("paginate",) * ended + ("mark",) * by_harness


class RunningContract:
    """One episode's Contract layer. It remembers what has fired and what the agent last saw."""

    def __init__(
        self, compiled: CompiledContract, inner: RunningLayer, leg: LegContext, hooks: Hooks | None
    ) -> None:
        self.page_size = 0
        """Into parts of what size to cut the latest result, or 0 to leave it whole."""
        self._compiled = compiled
        self._inner = inner
        self._leg = leg
        self._hooks = hooks
        self._firings: dict[CompiledRule, int] = {}
        # The rules whose `after`, and whose `unless_after`, an earlier action has matched.
        self._armed = self._disarmed = _NO_RULES
        self._hidden: tuple[str, ...] = ()
        # The rules that wait for another text than the one that this layer last gave.
        self._unmet = _NO_RULES
        # The data and choices that the agent has, and those that the hook made them from.
        self._kept = self._kept_before_hook = b""
        self._last_staged = compiled.matched_by_none
        self._page_sizes: tuple[tuple[int, Callable[[], None]], ...] = ()
        self._step = 0
        self._substep = 0

    @property
    def tools(self) -> ToolSet:
        return self._inner.tools.without(self._hidden) if self._hidden else self._inner.tools

    @property
    def all_tools(self) -> ToolSet:
        return self._inner.all_tools

    async def open(self, history: Sequence[pb.Turn]) -> None:
        """Edits the opening observation, and then the result of each action of a shown Stage."""
        if self._leg.work.spend(self._compiled.work_for_an_action, self._compiled.location):
            await self._leg.work.pause()
        await self._show(history[0].observation, self._last_staged, NOT_FOR_AN_OPENING)
        for rule in filter(self._holds, self._compiled.on_opening):
            self._leg.task_hints.append(rule.value)
            self._fire(rule)
        # Shown actions stand for the agent's own, so later conditions count them as earlier ones.
        for turn in history[1:]:
            self._substep += 1
            _, self._last_staged = await self._match(turn.action.SerializeToString())
            await self._show(turn.observation, self._last_staged, NOT_FOR_A_PAST_RESULT)
            self._remember(self._last_staged)

    async def view(self) -> pb.Observation:
        self._substep += 1
        await self._show(seen := await self._inner.view(), self._last_staged, NOT_FOR_AN_OPENING)
        return seen

    def settle_tools(self) -> None:
        self._inner.settle_tools()
        if self._compiled.on_tools:
            offered = set(self._inner.tools.names)
            for rule in self._hide_tools(self._leg.step + 1):
                if not offered.isdisjoint(names := rule.spec.hidden_tools):
                    offered.difference_update(names)
                    self._fire(rule)

    def fork(self, leg: LegContext) -> RunningLayer:
        forked = copy.copy(self)
        forked._inner, forked._leg = self._inner.fork(leg), leg
        forked._hooks = self._hooks and self._hooks.fork(leg)
        forked._firings = dict(self._firings)
        return forked

    async def step(self, action: bytes, by_harness: bool) -> rpc.StepResponse:
        compiled, hooks, step = self._compiled, self._hooks, self._leg.step
        self._step, self._substep = step, self._substep + 1 if step == self._step else 0
        if step == 0:
            self._hide_tools(0)
        parsed, matched = await self._match(action)
        refusal = None
        if self._hidden and parsed.tool not in self.tools.names:
            # Any unknown tool is answered here, since the environment would list the hidden ones.
            refusal = self._refusal(_mistakes.unknown_tool(parsed.tool, self.tools), invalid=True)
        for rule in compiled.on_action:
            if refusal is None and rule.action in matched and self._holds(rule):
                parsed, matched, refusal = await self._apply_action_rule(rule, parsed, matched)
        if hooks and refusal is None:
            parsed, matched, refusal = await self._apply_action_hook(hooks, parsed, matched)
        if (result := refusal) is None:
            result = await self._inner.step(parsed.serialized, by_harness)
            if compiled.has_transition_phase and goes_on(result):
                await self._follow_up(parsed, matched, result)
        barred = _barred(result, by_harness) if compiled.has_effects_to_bar else ()
        await self._show(result.observation, matched, barred, refused=refusal is not None)
        if step == 0:
            self._last_staged = matched
        if compiled.with_history and not (result.invalid or result.blocked):
            self._remember(matched)
        return result

    async def _apply_action_rule(
        self, rule: CompiledRule, parsed: ParsedAction, matched: Matched
    ) -> tuple[ParsedAction, Matched, rpc.StepResponse | None]:
        """Returns the action to pass inwards, and a result if the Contract answers it itself."""
        if rule.spec.block is not None:
            self._fire(rule)
            return parsed, matched, self._refusal(rule.spec.block)
        rewritten = await self._match(rule.rewrite(parsed))
        if not parsed.is_same_call(rewritten[0]):
            self._fire(rule)
            parsed, matched = rewritten
        return parsed, matched, None

    async def _apply_action_hook(
        self, hooks: Hooks, parsed: ParsedAction, matched: Matched
    ) -> tuple[ParsedAction, Matched, rpc.StepResponse | None]:
        changed = await hooks.on_action(parsed, self._inner.tools, self._substep)
        if isinstance(changed, str):
            hooks.fire("on_action")
            return parsed, matched, self._refusal(changed)
        if changed is not None:
            other = await self._match(changed)
            if not parsed.is_same_call(other[0]):
                hooks.fire("on_action")
                parsed, matched = other
        return parsed, matched, None

    async def _follow_up(
        self, parsed: ParsedAction, matched: Matched, result: rpc.StepResponse
    ) -> None:
        for rule in self._compiled.on_transition:
            holds = rule.action in matched and self._holds(rule)
            if holds and goes_on(result) and await self._play(rule.follow_ups, result):
                self._fire(rule)
        if self._hooks and goes_on(result):
            seen = result.observation
            actions, truncate = await self._hooks.on_transition(parsed, seen, self._substep)
            if await self._play(actions, result) or truncate:
                self._hooks.fire("on_transition")
            if truncate and not result.terminated:
                result.truncated = True

    async def _play(self, actions: Sequence[bytes], result: rpc.StepResponse) -> bool:
        """Plays follow-ups, and says whether any of them changed something."""
        moved = False
        for action in actions:
            # Follow-ups have their own in the layers beneath, so their number can multiply.
            if self._leg.work.spend(work.FOLLOW_UP, self._compiled.location):
                await self._leg.work.pause()
            follow_up = await self._inner.step(action, by_harness=True)
            # An invalid or blocked follow-up is no fault, since that depends on the agent's play.
            if not (follow_up.invalid or follow_up.blocked):
                seen, hint = result.observation, result.observation.hint
                seen.CopyFrom(follow_up.observation)
                seen.hint = hints.joined(hint, seen.hint)
                moved = True
            result.terminated, result.truncated = follow_up.terminated, follow_up.truncated
            if result.terminated or result.truncated:
                return True
        return moved

    async def _edit(
        self, rule: CompiledRule, seen: pb.Observation, had: pb.Observation | None
    ) -> None:
        run, tools = self._leg.work.run, self.all_tools
        if rule.text and not await run(rule.text.is_in(seen.text), rule.location):
            return
        if rule.effect in _WITHOUT_EDITING:
            self._apply(rule.effect, rule.value, seen, had, functools.partial(self._fire, rule))
        elif await run(rule.edit(seen, tools), rule.location):
            self._fire(rule)
            if had is not None and rule.effect in ("hide_choices", "drop_data"):
                await run(rule.edit(had, tools), rule.location)

    def _apply(
        self,
        effect: str,
        value: Any,
        seen: pb.Observation,
        had: pb.Observation | None,
        fire: Callable[[], None],
    ) -> None:
        """Carries out an effect that a rule or a hook may ask for."""
        if effect == "paginate":
            self._page_sizes += ((value, fire),)
            return
        if effect == "mark":
            self._leg.notes.marks.append(value)
        elif effect == "hint":
            seen.hint = hints.joined(seen.hint, wire.encode_text(value))
        else:
            seen.CopyFrom(pb.Observation(text=wire.encode_text(value), hint=seen.hint))
            if had is not None:
                had.Clear()
        fire()

    def _settle_page_size(self, text: str) -> None:
        """Only now is the text's length known. Of several sizes, the least counts."""
        asked, self._page_sizes, self.page_size = self._page_sizes, (), 0
        size, fire = min(asked, key=operator.itemgetter(0), default=(0, None))
        if fire and len(text) > size:
            self.page_size = size
            fire()

    async def _show(
        self, seen: pb.Observation, matched: Matched, barred: Sequence[str], refused: bool = False
    ) -> None:
        """Edits an observation by the rules, and then by the hook.

        After this layer's own refusal, the agent keeps the data and choices that it had, unless
        they are edited now. The hook gets them without its earlier edits, so as to make none twice.
        """
        compiled, hooks = self._compiled, self._hooks
        had = pb.Observation.FromString(self._kept) if refused and hooks else None
        for rule in compiled.on_observation:
            if rule.action not in matched or rule.effect in barred or not self._holds(rule):
                continue
            # Most rules only add a line, which takes less time than a job's own steps.
            if not rule.only_edits_the_end:
                await self._edit(rule, seen, had)
                continue
            if self._leg.work.spend(len(text := seen.text), rule.location):
                await self._leg.work.pause()
            if (edited := rule.edit_end(text)) != text:
                seen.text = edited
                self._fire(rule)
        if compiled.answers_actions:
            self._kept_before_hook = _mistakes.kept(seen)
        if hooks:
            changes = await hooks.on_observation(seen, self._substep)
            if had is not None:
                had.text, had.hint = seen.text, seen.hint
                seen.CopyFrom(had)
            if changes:
                hooks.fire("on_observation")
                _change(seen, changes)
            for hook, effect, value in hooks.take_effects():
                if effect not in barred:
                    self._apply(effect, value, seen, None, functools.partial(hooks.fire, hook))
            self._kept = _mistakes.kept(seen)
        if compiled.may_paginate:
            self._settle_page_size(seen.text)
        if compiled.on_last_text:
            await self._test_text(seen.text)

    async def _test_text(self, text: str) -> None:
        run, rules = self._leg.work.run, self._compiled.on_last_text
        unmet = [
            rule for rule, pattern in rules if not await run(pattern.is_in(text), rule.location)
        ]
        self._unmet = frozenset(unmet)

    async def _match(self, action: bytes) -> tuple[ParsedAction, Matched]:
        compiled, tools = self._compiled, self._inner.all_tools
        if self._leg.work.spend(compiled.work_for_an_action, compiled.location):
            await self._leg.work.pause()
        if len(action) <= REMEMBERED_ACTION_BYTES and compiled.remembers_actions:
            return match_remembered(compiled, action, tools)
        return await self._leg.work.run(match(compiled, action, tools), compiled.location)

    def _hide_tools(self, step: int) -> list[CompiledRule]:
        rules = [rule for rule in self._compiled.on_tools if self._holds(rule, step)]
        self._hidden = tuple(name for rule in rules for name in rule.spec.hidden_tools)
        return rules

    def _holds(self, rule: CompiledRule, at_step: int | None = None) -> bool:
        """Tests all of a rule's conditions but those on the action and on the text at hand."""
        if rule.always_holds:
            return True
        step, substep = (self._step, self._substep) if at_step is None else (at_step, 0)
        if (
            (rule.times is not None and self._firings.get(rule, 0) >= rule.times)
            or not rule.first_step <= step <= rule.last_step
            or (rule.after and rule not in self._armed)
            or rule in self._disarmed
            or rule in self._unmet
        ):
            return False
        if rule.probability is None:
            return True
        if (luck := self._compiled.fixed_luck) is None:
            luck = self._leg.random_number(rule.location, step, substep)
        return luck < rule.probability

    def _fire(self, rule: CompiledRule) -> None:
        if rule.times is not None:
            self._firings[rule] = self._firings.get(rule, 0) + 1
        self._leg.notes.fired.append(rule.location)

    def _remember(self, matched: Matched) -> None:
        for rule in self._compiled.with_history:
            if rule.after in matched and rule not in self._armed:
                self._armed |= {rule}
            if rule.unless_after in matched and rule not in self._disarmed:
                self._disarmed |= {rule}

    def _refusal(self, text: str, invalid: bool = False) -> rpc.StepResponse:
        result = rpc.StepResponse(invalid=invalid, blocked=not invalid)
        result.observation.MergeFromString(self._kept_before_hook)
        result.observation.text = text
        return result
