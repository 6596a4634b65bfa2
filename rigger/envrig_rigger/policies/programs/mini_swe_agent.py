"""The preset for mini-swe-agent.

The preset has it ignore replies that it cannot price, so its own limit on cost may count nothing.
Limit its steps instead.
"""

import json
import os
import shutil
from typing import IO, Any

from ruamel.yaml import YAML

from envrig import SetupError
from envrig.integrations import mini_swe_agent as integration
from envrig_rigger.policies.programs.base import Launch, Run
from envrig_rigger.policies.programs.preset import Preset
from envrig_rigger.policies.programs.transcript import Transcript

_MODULE = "envrig_mini_swe_agent"
_TRAJECTORY = "trajectory.json"
_DEFAULTS = {
    "MSWEA_CONFIGURED": "1",
    "MSWEA_SILENT_STARTUP": "1",
    # Else a model that has no listed price would stop it.
    "MSWEA_COST_TRACKING": "ignore_errors",
    # Else LiteLLM downloads its list of prices in every rollout.
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
}


class MiniSweAgent(Preset):
    """Its one tool runs in an environment class, which here is `ProxyEnvironment`."""

    name = "mini-swe-agent"
    executable = "mini-swe-agent"
    install = "uv tool install mini-swe-agent"
    own_command_words = ("--environment-class",)

    def prepare(self, run: Run) -> Launch:
        if all(tool.name != integration.SHELL for tool in run.info.tools):
            raise SetupError(f"{self.name} needs the tool shell(command); {run.info.name} has none")
        # It has a Python of its own, which can import this one file but not the rest of envrig.
        shutil.copy(integration.__file__, run.folder / f"{_MODULE}.py")
        path = os.pathsep.join(filter(None, [str(run.folder), run.variables.get("PYTHONPATH")]))
        # A task may be too long for an argument.
        YAML().dump({"run": {"task": run.statement}}, run.folder / "task.yaml")
        argv = [
            *(self.path, "--config=mini.yaml", *self.words, "--config=task.yaml"),
            *("--yolo", "--exit-immediately", f"--output={_TRAJECTORY}"),
            f"--environment-class={_MODULE}.{integration.ProxyEnvironment.__name__}",
        ]
        own = {"PYTHONPATH": path, "MSWEA_CONFIG_DIR": str(run.folder)}
        return Launch(argv, {**_DEFAULTS, **run.variables, **own}, cwd=run.folder)

    def read(self, stdout: IO[bytes], run: Run) -> Transcript:
        transcript = Transcript()
        try:
            messages = json.loads((run.folder / _TRAJECTORY).read_bytes())["messages"]
        except (OSError, ValueError):
            return transcript
        for message in messages:
            extra = message.get("extra") or {}
            # A message in the form of Responses is the whole response.
            match extra.get("response", message):
                case {"usage": {"total_tokens": int(tokens)}}:
                    transcript.tokens += tokens
            match extra:
                case {"actions": [*actions]}:
                    _add_words(message, transcript)
                    for action in actions:
                        _add_calls(action["command"], transcript)
                case {"exception_str": str(error)}:
                    transcript.error = error
                case {"submission": str(submission)}:
                    transcript.answer = submission.strip()
        return transcript


def _add_words(message: Any, transcript: Transcript) -> None:
    """A message has the form of Chat Completions or of Responses."""
    transcript.think(message.get("reasoning_content") or "")
    if isinstance(message.get("content"), str):
        transcript.say(message["content"])
    for item in message.get("output") or ():
        add = transcript.think if item.get("type") == "reasoning" else transcript.say
        for part in item.get("summary") or item.get("content") or ():
            add(part.get("text") or "")


def _add_calls(command: Any, transcript: Transcript) -> None:
    """Each step that the command may have become."""
    transcript.call(integration.SHELL, {"command": command})
    if integration.MARKER in str(command):
        transcript.call(integration.SUBMIT, {})
