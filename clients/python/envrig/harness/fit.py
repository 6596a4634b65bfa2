"""Checks a harness against the environments that it would run on, before any episode starts."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from dataclasses import replace

from envrig.errors import suggest
from envrig.harness.document import Location
from envrig.harness.fields import Problem, hooks_in
from envrig.harness.legs import LocatedLayer, lay_out
from envrig.harness.renaming import renamed
from envrig.harness.schema import ActionSpec, Contract, HarnessSpec, Match, Rule, Stage
from envrig.protocol.arguments import argument_problem
from envrig.schemas import members
from envrig.schemas.drafts import upgraded
from envrig.v1 import environment_pb2 as rpc
from envrig.v1 import values_pb2 as pb
from envrig.values import READ_MORE, EnvironmentInfo, Tool

_OPEN_KEYS = ("additionalProperties", "patternProperties", "unevaluatedProperties")
Environments = Mapping[str, EnvironmentInfo]
TaskLookup = Callable[[rpc.ListTasksRequest], Awaitable[Sequence[pb.Task]]]


async def misfits(
    harness: HarnessSpec, env: str, served: Environments, lookup: TaskLookup
) -> list[Problem]:
    """Why its layers cannot run on an episode of `env`. Empty if they can."""
    legs = lay_out(harness)
    names = [leg.env or env for leg in legs]
    unknown = [
        Problem(f"no environment {name!r} is served; {suggest(name, served)}", *leg.location, "env")
        for leg, name in zip(legs, names, strict=True)
        if name not in served
    ]
    if unknown:
        return unknown
    # A long harness has thousands of actions to check, and a proxy's loop must go on meanwhile.
    found = await asyncio.to_thread(_layer_misfits, harness, names, served)
    return found + await _missing_tasks(harness, env, lookup)


def _layer_misfits(harness: HarnessSpec, names: list[str], served: Environments) -> list[Problem]:
    """`names` has each leg's environment."""
    legs = lay_out(harness)
    everywhere = [served[name] for name in dict.fromkeys(names)]
    found: list[Problem] = []
    # Each leg's environment, with the tools that the layers so far offer.
    offered: list[EnvironmentInfo] = []
    for leg, name in zip(legs, names, strict=True):
        own = [layer for layer in leg.layers if not layer.shared]
        offered += _check_layers(own, [served[name]], found)
    if len(offered) == len(legs):
        _check_layers([layer for layer in legs[0].layers if layer.shared], offered, found)
    if harness.chain and harness.chain.order == "interleave":
        for info in everywhere:
            if (needed := names.count(info.name)) > (info.max_episodes or needed):
                message = f"{needed} legs of {info.name} at once are over its max_episodes"
                found.append(Problem(f"{message} ({info.max_episodes})", *legs[1].location[:-1]))
    return found


async def _missing_tasks(harness: HarnessSpec, env: str, lookup: TaskLookup) -> list[Problem]:
    found = []
    for leg in lay_out(harness)[1:]:
        name = leg.env or env
        assert leg.task is not None
        if not await lookup(rpc.ListTasksRequest(env=name, ids=[leg.task])):
            fix = suggest(leg.task, (t.id for t in await lookup(rpc.ListTasksRequest(env=name))))
            found.append(Problem(f"{name} has no task {leg.task!r}; {fix}", *leg.location, "task"))
    return found


def _stage_misfits(stage: Stage, location: Location, info: EnvironmentInfo) -> Iterator[Problem]:
    if stage.expert and not info.has_expert:
        yield Problem(f"{info.name} offers no expert; stage `actions` instead", *location, "expert")
    elif stage.expert and info.replay == "never":
        message = f"{info.name} must not be replayed, which the expert's plan needs"
        yield Problem(f"{message}; stage `actions` instead", *location, "expert")
    if stage.allow_invalid:
        return
    for index, action in enumerate(stage.actions or []):
        yield from _action_misfits(action, (*location, "actions", index), [info])


def _check_layers(
    layers: Sequence[LocatedLayer], infos: list[EnvironmentInfo], found: list[Problem]
) -> list[EnvironmentInfo]:
    """Adds to `found`. Gives `infos` as they are above the layers, or none if code decides that."""
    for layer in layers:
        if isinstance(layer.spec, Stage):
            found += _stage_misfits(layer.spec, layer.location, infos[0])
        elif layer.spec.code and "on_tools" in hooks_in(layer.spec.code):
            return []
        else:
            infos = _check_contract(layer.spec, layer.location, infos, found)
    return infos


def _check_contract(
    contract: Contract, location: Location, infos: list[EnvironmentInfo], found: list[Problem]
) -> list[EnvironmentInfo]:
    rules = {(*location, "rules", index): rule for index, rule in enumerate(contract.rules)}
    for place, rule in rules.items():
        if added := rule.add_tool:
            if added.name in _names(infos):
                found.append(_name_is_taken(added.name, (*place, "add_tool", "name")))
            infos = [replace(info, tools=[*info.tools, added.as_tool()]) for info in infos]
    for place, rule in rules.items():
        for problem in _rule_misfits(rule, place, infos):
            if contract.may_paginate and repr(READ_MORE.name) in str(problem).partition(";")[0]:
                message = "results are cut after this Contract's rules; name it in a later Contract"
                problem = Problem(message, *problem.location)
            found.append(problem)
    paging = [READ_MORE] * (contract.may_paginate and READ_MORE.name not in _names(infos))
    return [replace(i, tools=_renamed([*i.tools, *paging], rules, found)) for i in infos]


def _renamed(tools: list[Tool], rules: Mapping[Location, Rule], found: list[Problem]) -> list[Tool]:
    """All at once, so that two tools can swap their names."""
    after, places = {tool.name: tool for tool in tools}, dict[str, Location]()
    for place, rule in rules.items():
        if not rule.rename or (old := rule.when.tools[0]) not in after:
            continue
        try:
            if old in places:
                raise Problem(f"{old} is renamed twice; make it one rule")
            after[old], places[old] = renamed(after[old], rule.rename), place
        except Problem as problem:
            found.append(Problem(str(problem), *place, "rename", *problem.location))
    names = Counter(tool.name for tool in after.values())
    for old, place in places.items():
        if names[new := after[old].name] > 1 and new != old:
            found.append(_name_is_taken(new, (*place, "rename", "tool")))
    return list(after.values())


def _name_is_taken(name: str, location: Location) -> Problem:
    return Problem(f"there is a tool {name!r} already; choose another name", *location)


def _names(infos: Sequence[EnvironmentInfo]) -> dict[str, None]:
    return {tool.name: None for info in infos for tool in info.tools}


def _rule_misfits(
    rule: Rule, location: Location, infos: Sequence[EnvironmentInfo]
) -> Iterator[Problem]:
    when = rule.when
    yield from _match_misfits(when, (*location, "when"), infos)
    for key in when.given("after", "unless_after"):
        yield from _match_misfits(getattr(when, key), (*location, "when", key), infos)
    if isinstance(rule.hide_tool, str):
        yield from _tool_misfits(rule.hide_tool, (*location, "hide_tool"), infos)
    if rewrite := rule.rewrite:
        tools = [rewrite.tool] if rewrite.tool else when.tools
        if tools and rewrite.args is not None:
            for tool in tools:
                action = ActionSpec(tool=tool, args=rewrite.args)
                yield from _action_misfits(action, (*location, "rewrite"), infos)
        else:
            yield from _tool_misfits(rewrite.tool, (*location, "rewrite", "tool"), infos)
    for index, action in enumerate(rule.follow_with or []):
        yield from _action_misfits(action, (*location, "follow_with", index), infos)


def _tool_misfits(
    name: str | None, location: Location, infos: Sequence[EnvironmentInfo]
) -> list[Problem]:
    known = _names(infos)
    if name is None or name in known:
        return []
    envs = " or ".join(dict.fromkeys(info.name for info in infos))
    return [Problem(f"there is no tool {name!r} in {envs}; {suggest(name, known)}", *location)]


def _match_misfits(
    match: Match, location: Location, infos: Sequence[EnvironmentInfo]
) -> list[Problem]:
    is_list = isinstance(match.tool, list)
    unknown = [
        problem
        for index, name in enumerate(match.tools)
        for problem in _tool_misfits(name, (*location, "tool", *[index] * is_list), infos)
    ]
    if unknown or not match.args:
        return unknown
    schemas = [
        t.parameters for info in infos for t in info.tools if t.name in (match.tools or [t.name])
    ]
    flat = [members.flattened(root, root) for root in map(upgraded, schemas)]
    if any("properties" not in s or any(map(s.get, _OPEN_KEYS)) for s in flat):
        return []
    known = {name: None for schema in schemas for name in members.properties(schema)}
    taker = f"{' or '.join(match.tools)} takes no" if match.tool else "no tool takes an"
    return [
        Problem(f"{taker} argument {name!r}; {suggest(name, known)}", *location, "args", name)
        for name in match.args
        if name not in known
    ]


def _action_misfits(
    action: ActionSpec, location: Location, infos: Sequence[EnvironmentInfo]
) -> list[Problem]:
    if unknown := _tool_misfits(action.tool, (*location, "tool"), infos):
        return unknown
    tools = [tool for info in infos for tool in info.tools if tool.name == action.tool]
    problems = [argument_problem(tool.parameters, action.args) for tool in tools]
    if not all(problems):
        return []
    return [Problem(f"bad arguments for {action.tool}: {problems[0]}", *location, "args")]
