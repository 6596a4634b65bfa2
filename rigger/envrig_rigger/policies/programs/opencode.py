"""The preset for OpenCode."""

import json
import math
import os
from collections.abc import Sequence
from typing import IO, Any

from envrig import SetupError
from envrig_rigger.policies.programs.base import Launch, Run
from envrig_rigger.policies.programs.preset import SERVER, Preset, prompt
from envrig_rigger.policies.programs.transcript import Transcript, events_in

# With a title, it does not ask a model for one.
_FLAGS = "run", "--format=json", "--thinking", "--pure", f"--title={SERVER}"
_SETTINGS = {
    "permission": {"*": "deny", f"{SERVER}_*": "allow"},
    "autoupdate": False,
    "share": "disabled",
    "snapshot": False,
}
_SWITCHED_OFF = "PROJECT_CONFIG", "CLAUDE_CODE", "EXTERNAL_SKILLS", "AUTOUPDATE", "LSP_DOWNLOAD"
_CONFIG = "OPENCODE_CONFIG_CONTENT"
# Its other variables are settings, some of which add tools.
_KEPT_VARIABLES = (
    "OPENCODE_API_KEY",
    "OPENCODE_AUTH_CONTENT",
    "OPENCODE_DISABLE_",
    "OPENCODE_MODELS_",
)


class OpenCode(Preset):
    """It gets folders of its own for settings, and keeps the user's for logins."""

    name = "opencode"
    executable = "opencode"
    install = "npm install --global opencode-ai"
    own_command_words = ("run",)

    def __init__(self, words: Sequence[str]) -> None:
        super().__init__(words)
        try:
            given = dict(json.loads(os.environ.get(_CONFIG) or "{}"))
        except (TypeError, ValueError):
            raise SetupError(f"{_CONFIG} is not a JSON object") from None
        # It has no flag for an endpoint of the user's own.
        self._models = {key: given[key] for key in ("provider", "model") if key in given}

    def prepare(self, run: Run) -> Launch:
        home, cwd = run.folder / "home", run.folder / "work"
        home.mkdir()
        cwd.mkdir()
        limit = round(run.seconds * 1000)
        server = {"type": "remote", "url": run.url, "oauth": False, "timeout": limit}
        variables = {
            name: value
            for name, value in run.variables.items()
            if name.startswith(_KEPT_VARIABLES) or not name.startswith("OPENCODE_")
        }
        variables |= {f"OPENCODE_DISABLE_{name}": "1" for name in _SWITCHED_OFF}
        variables |= {
            _CONFIG: json.dumps({**self._models, **_SETTINGS, "mcp": {SERVER: server}}),
            "XDG_CONFIG_HOME": str(home),
            # Unlike HOME, this leaves a cloud provider's library its credentials.
            "OPENCODE_TEST_HOME": str(home),
            "OPENCODE_DB": str(home / "sessions.db"),
            # Else its runtime gives up on a reply after five minutes, whatever the server's limit.
            "BUN_CONFIG_HTTP_IDLE_TIMEOUT": str(math.ceil(run.seconds)),
            # Else it would download its kit for plug-ins in every rollout.
            "npm_config_offline": "true",
        }
        return Launch([self.path, *_FLAGS, *self.words], variables, prompt(run), cwd)

    def read(self, stdout: IO[bytes], run: Run) -> Transcript:
        transcript = Transcript()
        # A part is printed when it ends, and its id tells when it began.
        for event in sorted(events_in(stdout), key=lambda e: e.get("part", {}).get("id", "")):
            match event:
                case {"type": "reasoning", "part": {"text": str(text)}}:
                    transcript.think(text)
                case {"type": "text", "part": {"text": str(text)}}:
                    transcript.say(text)
                case {"type": "tool_use", "part": {"tool": str(tool), "state": {"input": args}}}:
                    transcript.call(tool.removeprefix(f"{SERVER}_"), args)
                case {"type": "step_finish", "part": {"tokens": dict(tokens)}}:
                    transcript.tokens += tokens.get("total") or 0
                case {"type": "error", "error": error}:
                    transcript.error = _message(error)
        return transcript


def _message(error: Any) -> str:
    match error:
        case {"data": {"message": str(message)}}:
            return message
    return json.dumps(error)
