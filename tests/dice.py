"""Seeded random tasks, actions and harnesses, for the property tests."""

import random

from envrig import Action
from envrig.protocol import wire
from envrig.v1 import values_pb2 as pb
from support import add, chain, contract, say

ENVS = ["babyai", "tally", "costly", "costly"]
COMMANDS = ["turn left", "turn right", "go forward", "go forward", "pick up", "drop", "dance"]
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
DEFAULTS = {"add": {"n": 1}, "go": {"to": "lava"}}


def spelled_out(action):
    """One of Costly's actions, with its defaults written out."""
    if action.args_json or action.tool not in DEFAULTS:
        return action
    return wire.encode_action(Action(action.tool, DEFAULTS[action.tool]))


class Dice(random.Random):
    """Draws tasks, actions and harnesses, for Tally, Costly or BabyAI."""

    def __init__(self, seed, env=None):
        super().__init__(seed)
        self.env = env or ENVS[seed % len(ENVS)]
        self.reset = {"env": self.env, "task": self.task(self.env), "seed": self.randrange(-5, 5)}

    def task(self, env):
        return f"GoToLocal/{self.randrange(50)}" if env == "babyai" else str(self.randrange(2, 10))

    def action(self, env):
        if env == "babyai":
            return {"tool": "act", "args": {"command": self.choice(COMMANDS)}}
        if env == "costly" and self.random() < 0.5:
            return {"tool": self.choice(["add", "add", "go"]), "args": {}}
        return self.choice([add(1), add(1), add(2), add(-1), say("hi"), say("nonsense")])

    def agent_actions(self):
        mistakes = [pb.Action(tool="what"), pb.Action(tool="add", args_json="{")]
        # Only some harnesses offer these.
        mistakes += [pb.Action(tool="read_more"), pb.Action(tool="peek")]
        mistakes += [pb.Action(tool="tell", args_json='{"words":"hi"}')]
        drawn = (
            self.action(self.choice([self.env] * 5 + ["tally"])) for _ in range(self.randrange(25))
        )
        encoded = (wire.encode_action(Action(**action)) for action in drawn)
        return [self.choice(mistakes) if self.random() < 0.1 else action for action in encoded]

    def some(self, odds, **options):
        return {key: value for key, value in options.items() if self.random() < odds}

    def match(self, env):
        action = self.action(env)
        args = DEFAULTS.get(action["tool"], {}) | action["args"]
        patterns = {key: str(value)[-2:] for key, value in args.items()}
        tool = [action["tool"], self.action(env)["tool"]] if self.random() < 0.2 else action["tool"]
        return {"tool": tool} | self.some(0.6, args=patterns)

    def rule(self, env):
        effect, value = self.choice(
            [
                ("block", "No."),
                ("rewrite", self.action(env)),
                ("hide_tool", self.action(env)["tool"]),
                ("follow_with", [self.action(env) for _ in range(self.randrange(1, 3))]),
                ("replace", {"pattern": "[0-9]+", "with": r"<\0>"}),
                ("append", "Verdict: success."),
                ("truncate", self.randrange(12)),
                ("hide_choices", self.choice(["1", "turn"])),
                ("drop_data", ["total", "walls"]),
                ("answer", "Timed out."),
                ("paginate", self.randrange(2, 9)),
                ("hint", "Take care."),
                ("mark", self.choice(["one", "other"])),
            ]
        )
        when = self.some(
            0.2,
            observation=self.choice(["Total", "ball", "[13579]"]),
            from_step=self.randrange(4),
            until_step=self.randrange(4, 9),
            after=self.match(env),
            unless_after=self.match(env),
        )
        if effect != "hide_tool" and self.random() < 0.5:
            when |= self.match(env)
        dose = self.some(0.5, probability=self.random(), times=self.randrange(1, 4))
        return {"when": when, effect: value} | dose

    def actions(self, env, most):
        return [self.action(env) for _ in range(self.randrange(most + 1))]

    def stage(self, env):
        expert = {"expert": {"leave": self.randrange(1, 5)}}
        source = self.choice([expert, {"actions": self.actions(env, 2)}])
        return {"stage": source | self.some(0.5, shown=True)}

    def drill(self, env):
        code = f"WANTED = {self.action(env)}\nREST = {self.actions(env, 4)}\n{DRILL}"
        return [{"stage": {"shown": True, "actions": self.actions(env, 2)}}, contract(code=code)]

    def marking(self, env):
        refusal = self.choice([{"block": "No."}, {"hide_tool": self.action(env)["tool"]}])
        code = f"MARK = 'mark {self.getrandbits(40)}'\n{MARKING}"
        return contract(refusal | {"probability": 0.4}, self.rule(env), code=code)

    def contract(self, env):
        rules = [self.rule(env) for _ in range(self.randrange(4))]
        return contract(*rules, **self.some(0.2, max_steps=self.randrange(1, 9), code=CODE))

    def layers(self, env):
        kinds = self.choices([self.stage, self.marking, self.contract], [3, 2, 6], k=3)
        layers = [kind(env) for kind in kinds[: self.randrange(4)]]
        return layers + self.drill(env) if self.random() < 0.1 else layers

    def other_tools(self):
        renaming = {"when": {"tool": "say"}, "rename": {"tool": "tell", "args": {"text": "words"}}}
        rules = [{"add_tool": {"name": "peek", "answer": "Nothing."}}, {"paginate": 6}]
        return contract(*rules, *[renaming] * (self.env != "babyai"))

    def order(self):
        """The keys of a Chain whose later legs are named "a" and "b"."""
        order = self.choice(
            [
                {},
                {"order": "interleave", "every": self.randrange(1, 4)},
                {"order": "branch", "on_success": "a", "on_failure": "b"},
            ]
        )
        return order | self.some(0.3, max_steps=self.randrange(2, 15))

    def harness(self):
        layers = self.layers(self.env)
        if self.random() < 0.5:
            return layers + [self.other_tools()] * (self.random() < 0.3)
        envs = [self.choice([self.env, *ENVS]) for _ in range(2)]
        legs = [
            {"name": name, "env": env, "task": self.task(env), "layers": self.layers(env)}
            for name, env in zip("ab", envs, strict=True)
        ]
        joined = chain(*legs, **self.order())
        shared = contract(self.rule(self.env), **self.some(0.7, max_steps=self.randrange(2, 7)))
        return [*layers, joined, shared]
