"""Hypothesis strategies for harnesses and actions, on Tally, Costly and BabyAI."""

import functools
from typing import NamedTuple

from hypothesis import strategies as st

from support import add, chain, contract, say

ENVS = ["tally", "costly", "babyai"]
COMMANDS = ["go forward", "turn left", "turn right", "pick up", "drop", "dance"]
# Costly's tools have these defaults.
DEFAULTS = {"add": {"n": 1}, "go": {"to": "lava"}}
# Each is a tool and its arguments as JSON text. Only some harnesses offer the last three.
MISTAKES = [("what", ""), ("add", "{"), ("read_more", ""), ("peek", ""), ("tell", '{"words":"hi"}')]
CODE = """
def on_action(action, context):
    context["memory"]["n"] = context["memory"].get("n", 0) + 1
    if context["step"] and context["luck"] < 0.2:
        return {"block": f"Unlucky, {context['memory']['n']}."}
def on_transition(action, observation, context):
    if context["luck"] < 0.3:
        return {"follow_with": [action]}
def on_observation(observation, context):
    return {"text": f"{observation['text']} {context['state']} {context['memory']}"}
"""
# Each layer has a mark of its own, so a mark that appears twice is an edit that was made twice.
MARKING = """
def on_observation(observation, context):
    marks = observation["data"].get("marks", []) + [MARK]
    choices = observation["choices"] + [{"tool": "say", "args": {"text": MARK}}]
    return {"data": {**observation["data"], "marks": marks}, "choices": choices}
"""
# As in the rigger's drills: once the agent has made the wanted call, the harness plays the rest.
DRILL = """
def on_transition(action, observation, context):
    if action["tool"] == WANTED["tool"]:
        if all(action["args"].get(key) == value for key, value in WANTED["args"].items()):
            return {"follow_with": REST, "truncate": True}
"""


class Play(NamedTuple):
    """What an episode is opened with, and what the agent then sends."""

    env: str
    task: str
    seed: int
    layers: list
    actions: list


def one_key(**options):
    return st.one_of([st.fixed_dictionaries({key: value}) for key, value in options.items()])


def optional(**options):
    """At most one of these keys."""
    return st.just({}) | one_key(**options)


def merged(*parts):
    return st.tuples(*parts).map(lambda dicts: {k: v for each in dicts for k, v in each.items()})


def tasks(env):
    if env == "babyai":
        return st.integers(0, 49).map("GoToLocal/{}".format)
    return st.integers(2, 9).map(str)


def calls(env):
    if env == "babyai":
        return [{"tool": "act", "args": {"command": command}} for command in COMMANDS]
    bare = [{"tool": tool, "args": {}} for tool in DEFAULTS if env == "costly"]
    return [add(1), *bare, add(2), say("hi"), add(-1), say("nonsense")]


def call_lists(env, least, most):
    return st.lists(st.sampled_from(calls(env)), min_size=least, max_size=most)


def agent_actions(env):
    """Mostly valid calls. A call of `add` is a mistake in BabyAI, where a Chain may need it."""
    valid = calls(env) * 4 + calls("tally")
    some = st.lists(st.sampled_from(valid + MISTAKES), min_size=1, max_size=12)
    # Hypothesis keeps each list short. Two give longer plays, and still shrink as well.
    return st.builds(list.__add__, some, some)


def matches(env):
    def by_arguments(call):
        args = DEFAULTS.get(call["tool"], {}) | call["args"]
        return {"tool": call["tool"], "args": {key: str(value)[-2:] for key, value in args.items()}}

    call = st.sampled_from(calls(env))
    tool = call.map(lambda each: each["tool"])
    return one_key(tool=tool | st.lists(tool, min_size=2, max_size=2)) | call.map(by_arguments)


@functools.cache
def rules(env):
    call = st.sampled_from(calls(env))
    condition = optional(
        observation=st.sampled_from(["Total", "ball", "[13579]"]),
        from_step=st.integers(0, 3),
        until_step=st.integers(0, 8),
        after=matches(env),
        unless_after=matches(env),
    )
    effect = one_key(
        block=st.just("No."),
        rewrite=call,
        follow_with=call_lists(env, 1, 2),
        replace=st.just({"pattern": "[0-9]+", "with": r"<\0>"}),
        append=st.just("Verdict: success."),
        truncate=st.integers(0, 11),
        hide_choices=st.sampled_from(["1", "turn"]),
        drop_data=st.just(["total", "walls"]),
        answer=st.just("Timed out."),
        paginate=st.integers(2, 8),
        hint=st.just("Take care."),
        mark=st.sampled_from(["one", "other"]),
        hide_tool=call.map(lambda each: each["tool"]),
    )
    dose = merged(
        optional(probability=st.sampled_from([0.5, 0.2, 0.8])), optional(times=st.integers(1, 6))
    )

    def rule(effect, condition, match, dose):
        # A tool is hidden before the agent acts, so its rule can match no action.
        return {"when": condition | ({} if "hide_tool" in effect else match)} | effect | dose

    return st.builds(rule, effect, condition, st.just({}) | matches(env), dose)


def contracts(env):
    more = merged(optional(max_steps=st.integers(1, 12)), optional(code=st.just(CODE)))
    return one_key(contract=merged(one_key(rules=st.lists(rules(env), max_size=4)), more))


def stages(env):
    source = one_key(actions=call_lists(env, 0, 2), expert=one_key(leave=st.integers(1, 4)))
    return one_key(stage=merged(source, optional(shown=st.just(True))))


def markings(env):
    """Contracts that edit every observation, and refuse some actions."""
    tool = st.sampled_from([call["tool"] for call in calls(env)])
    refusal = merged(one_key(block=st.just("No."), hide_tool=tool), st.just({"probability": 0.4}))
    return st.builds(contract, refusal, rules(env), code=st.just(MARKING))


def drills(env):
    def drill(wanted, rest):
        return contract(code=f"WANTED = {wanted}\nREST = {rest}\n{DRILL}")

    return st.builds(drill, st.sampled_from(calls(env)), call_lists(env, 0, 4))


def with_own_marks(layers):
    return [
        {"contract": layer["contract"] | {"code": f"MARK = 'mark {number}'{MARKING}"}}
        if layer.get("contract", {}).get("code") == MARKING
        else layer
        for number, layer in enumerate(layers)
    ]


@functools.cache
def legs(env):
    """The layers of one leg."""
    layer = st.one_of(contracts(env), stages(env), markings(env), drills(env))
    return st.lists(layer, max_size=4).map(with_own_marks)


def other_tools(env):
    renaming = {"when": {"tool": "say"}, "rename": {"tool": "tell", "args": {"text": "words"}}}
    added = [{"add_tool": {"name": "peek", "answer": "Nothing."}}, {"paginate": 6}]
    return contract(*added, *[renaming] * (env != "babyai"))


@functools.cache
def unchained(env):
    last = st.sampled_from([[], [other_tools(env)]])
    return st.builds(list.__add__, legs(env), last)


@st.composite
def chained(draw, env, envs):
    """A harness whose Chain has two later legs, each in one of `envs`."""
    first, later = draw(legs(env)), []
    for name in "ab":
        own = draw(st.sampled_from([env, *envs]))
        later.append(
            {"name": name, "env": own, "task": draw(tasks(own)), "layers": draw(legs(own))}
        )
    order = draw(st.sampled_from(["sequence", "interleave", "branch"]))
    keys = {"order": order} | draw(optional(max_steps=st.integers(2, 14)))
    if order == "interleave":
        keys["every"] = draw(st.integers(1, 3))
    if order == "branch":
        keys |= {"on_success": "a", "on_failure": "b"}
        later[0] |= draw(st.sampled_from([{}, {"on_success": "b"}, {"on_failure": "b"}]))
    shared = st.builds(contract, rules(env), max_steps=st.integers(1, 6))
    return [*first, chain(*later, **keys), *draw(st.lists(shared, max_size=1))]


def harnesses(env):
    return unchained(env) | chained(env, ENVS)


def plays(layers=harnesses, envs=ENVS):
    """`layers` gives the strategy for an environment's harness."""

    def in_env(env):
        seeds = st.integers(-5, 5)
        return st.builds(Play, st.just(env), tasks(env), seeds, layers(env), agent_actions(env))

    return st.one_of([in_env(env) for env in envs])
