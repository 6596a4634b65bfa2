"""What all of a Contract's episodes share: its rules by phase, and which an action matches."""

import functools

from envrig.harness import schema
from envrig.protocol.limits import Limits
from envrig_server.harness import work
from envrig_server.harness.actions import ParsedAction
from envrig_server.harness.hooks import CompiledHooks
from envrig_server.harness.rules import CompiledRule, Matcher
from envrig_server.harness.sandbox import HookSandbox
from envrig_server.harness.tools import ToolSet

Matched = frozenset[Matcher]
"""The conditions on an action that one action meets."""

# The effects that cannot apply to an opening, or to a result that a shown Stage beneath has played.
NOT_FOR_AN_OPENING = ("answer", "paginate", "mark")
NOT_FOR_A_PAST_RESULT = ("paginate", "mark")

# Agents repeat short actions, and a lookup costs a twentieth of a parse and a search.
REMEMBERED_ACTION_BYTES = 256
_REMEMBERED_ACTIONS = 1 << 12


class CompiledContract:
    """A Contract's rules, sorted into the phases of a step, and shared by all of its episodes."""

    def __init__(
        self, spec: schema.Contract, location: str, sandbox: HookSandbox, limits: Limits
    ) -> None:
        prefix = f"{location}.rules"
        rules = [CompiledRule(rule, f"{prefix}[{i}]", limits) for i, rule in enumerate(spec.rules)]
        self.on_tools = [rule for rule in rules if rule.effect == "hide_tool"]
        self.on_action = [rule for rule in rules if rule.effect in schema.ACTION_EFFECTS]
        self.on_transition = [rule for rule in rules if rule.effect == "follow_with"]
        self.on_opening = [rule for rule in rules if rule.spec.is_task_hint]
        self.on_observation = [
            rule
            for rule in rules
            if rule.effect in schema.OBSERVATION_EFFECTS and not rule.spec.is_task_hint
        ]
        self.on_leg = [rule for rule in rules if rule.effect in ("rename", "add_tool")]
        self.may_paginate = spec.may_paginate
        self.with_history = [rule for rule in rules if rule.after or rule.unless_after]
        self.fixed_luck = luck = spec.fixed_luck
        place = f"{location}.code"
        self.code = CompiledHooks(spec.code, place, sandbox, luck) if spec.code else None
        self.has_transition_phase = bool(self.on_transition or self.code)
        self.has_effects_to_bar = bool(self.code) or any(
            r.effect in NOT_FOR_AN_OPENING for r in rules
        )
        self.answers_actions = bool(self.on_tools or self.on_action or self.code)
        self.on_last_text = [
            (rule, rule.text)
            for rule in rules
            if rule.text and rule.effect not in schema.OBSERVATION_EFFECTS
        ]
        self.matchers = [m for r in rules for m in (r.action, r.after, r.unless_after) if m]
        self.matched_by_none = frozenset(m for m in self.matchers if not m.needs_action)
        patterns = [pattern for matcher in self.matchers for pattern in matcher.args.values()]
        self.reads_args = bool(patterns or self.code) or any(r.spec.rewrite for r in rules)
        searching = REMEMBERED_ACTION_BYTES * sum(pattern.size for pattern in patterns)
        self.remembers_actions = searching <= work.MOST_ON_THE_LOOP
        self.work_for_an_action = work.VALUE + work.TEST_OF_A_RULE * len(rules)
        self.location = location
        self.limits = limits


def match(
    contract: CompiledContract, action: bytes, tools: ToolSet
) -> work.Job[tuple[ParsedAction, Matched]]:
    parsed, matched = ParsedAction(action, tools, contract.limits.json_depth), []
    if contract.reads_args:
        yield from parsed.read()
    for matcher in contract.matchers:
        if (yield from matcher.matches(parsed)):
            matched.append(matcher)
    return parsed, frozenset(matched)


@functools.lru_cache(maxsize=_REMEMBERED_ACTIONS)
def match_remembered(
    contract: CompiledContract, action: bytes, tools: ToolSet
) -> tuple[ParsedAction, Matched]:
    return work.finish(match(contract, action, tools))
