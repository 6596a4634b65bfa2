"""Runs a real coding agent under `envrig`, with a scripted model and a home folder of its own."""

import json
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

from envrig.integrations.mini_swe_agent import MARKER
from scripted_model import Endpoint
from support import ENVRIG, ROOT, contract, need, python_of

TERMINAL = f"{ROOT}/tests/toy_terminal.py:Terminal"
BUSY = "Error: the disk is busy"
BLOCKS_ONCE = {
    "name": "busy",
    "layers": [contract({"when": {"tool": "shell"}, "times": 1, "block": BUSY})],
}
_MODELS = {"opencode": "-m local/any", "mini-swe-agent": "-m openai/any"}
_PREFIXES = {"claude-code": "mcp__envrig__", "opencode": "envrig_"}
_INHERITED = "CONTAINERS_CONF", "XDG_STATE_HOME", "OPENBLAS_NUM_THREADS"


def programs_of(preset):
    if preset == "mini-swe-agent":
        return python_of("mini").parent
    folder = Path(os.environ.get("ENVRIG_TEST_CODING_AGENTS", ROOT / ".venv/npm/node_modules/.bin"))
    need(folder.is_dir(), "run `make test-slow`")
    return folder.absolute()


def turn(*functions, text=None, thinking=None):
    """A message with these calls, each given as its `name` and `arguments`."""
    calls = [{"id": os.urandom(6).hex(), "type": "function", "function": f} for f in functions]
    message = {"role": "assistant", "content": text, "reasoning_content": thinking}
    return message | ({"tool_calls": calls} if calls else {})


def function(tool, /, **args):
    return {"name": tool, "arguments": json.dumps(args)}


def tools_in(request):
    """The names of all the tools that a request offers, wherever it lists them."""
    listed = [request, *request.get("input", ())]
    return {name for each in listed for tool in each.get("tools", ()) for name in _names(tool)}


def _names(tool):
    if tool.get("type") == "namespace":
        return [name for each in tool["tools"] for name in _names(each)]
    return [tool.get("function", tool).get("name") or tool["type"]]


@dataclass
class Agent:
    """A preset, with the calls by which its model reaches the episode."""

    preset: str
    model: Endpoint
    folder: Path

    def __post_init__(self):
        self.home, self.project = self.folder / "home", self.folder / "project"
        self.home.mkdir()
        self.project.mkdir()
        provider = {"npm": "@ai-sdk/openai-compatible", "models": {"any": {}}}
        provider |= {"env": ["OPENAI_API_KEY"], "options": {"baseURL": self.model.url}}
        self.variables = {name: os.environ[name] for name in _INHERITED if name in os.environ} | {
            "PATH": f"{programs_of(self.preset)}{os.pathsep}{os.environ['PATH']}",
            "HOME": str(self.home),
            "ANTHROPIC_API_KEY": "key",
            "ANTHROPIC_BASE_URL": self.model.url.removesuffix("/v1"),
            "OPENAI_API_KEY": "key",
            "OPENAI_BASE_URL": self.model.url,
            "OPENCODE_CONFIG_CONTENT": json.dumps({"provider": {"local": provider}}),
            "OPENCODE_DISABLE_MODELS_FETCH": "1",
        }

    def call(self, tool, **args):
        if self.preset == "mini-swe-agent":
            return function("bash", **args or {"command": f"echo {MARKER}"})
        if self.preset == "codex":
            return function(tool, **args) | {"namespace": "mcp__envrig"}
        return function(_PREFIXES[self.preset] + tool, **args)

    def envrig(self, *args):
        argv, settings = [*ENVRIG, *map(str, args)], {"env": self.variables, "cwd": self.project}
        return subprocess.run(argv, capture_output=True, text=True, check=False, **settings)

    def run(self, env, *flags, words=""):
        """Plays the task `one`. Gives the report, and the steps as they are exported."""
        agent, store = f"{self.preset} {_MODELS.get(self.preset, '')} {words}", self.folder / "db"
        flags = "--task", "one", "--agent", agent, "--store", store, "--no-replay", *flags
        played = self.envrig("run", env, "--json", *flags)
        assert played.stdout, played.stderr
        exported = self.envrig("export", "--store", store)
        report = json.loads(played.stdout) | {"stderr": played.stderr}
        return report, json.loads(exported.stdout)["steps"]
