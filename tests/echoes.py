"""Environments that offer the tools or the space that they are given, and echo each action."""

import json
import sys
from pathlib import Path
from types import SimpleNamespace
from typing import ClassVar

import gymnasium

from envrig import Task, Tool, Verdict
from envrig_server import Environment


class Echo(Environment):
    """Every tool gives its arguments back."""

    isolation, replay = "inline", "exact"

    def __init__(self, schemas: dict):
        self.schemas = schemas

    def tasks(self):
        return [Task("0")]

    def tools(self):
        return [Tool(name, "A tool.", schema) for name, schema in self.schemas.items()]

    def reset(self, task, seed):
        return "Call."

    def call(self, action):
        return json.dumps(action.args)

    def verify(self):
        return Verdict(True)


class EchoForEnvharness:
    """A test sets its `schemas`, as that interface asks the class for them."""

    schemas: ClassVar = {}

    @classmethod
    def tool_schemas(cls):
        return [{"name": name, "parameters": schema} for name, schema in cls.schemas.items()]

    def observe(self, text="Call."):
        return SimpleNamespace(text=text, data={})

    def reset(self, seed, options):
        return SimpleNamespace(observation=self.observe())

    def step(self, action):
        seen = self.observe(json.dumps(action.kwargs))
        return SimpleNamespace(
            observation=seen, reward=0, terminated=False, truncated=False, info={}
        )

    def evaluate(self):
        return SimpleNamespace(success=True, score=1, metrics={})

    def get_env_state(self):
        return {}


class Mirror(gymnasium.Env):
    """Shows each action as its next state, and has a time limit of its own."""

    def __init__(self, space):
        self.action_space = self.observation_space = space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        self.observation_space.seed(seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        self.steps += 1
        return action, 0.0, False, self.steps == 3, {}


def scripted_mcp(pages):
    """An `MCPEnvironment` on `scripted_mcp.py`, whose pages of tools these are."""
    from envrig_adapters.mcp import MCPEnvironment

    class Scripted(MCPEnvironment):
        tasks, reset, verify = Echo.tasks, Echo.reset, Echo.verify

        def server(self):
            script = Path(__file__).with_name("scripted_mcp.py")
            return [sys.executable, "-S", script, json.dumps(pages)]

    return Scripted()
