"""The preset for Codex.

Codex keeps its tools that read an MCP server's resources, of which an episode has none. It uses
`CODEX_API_KEY`, the user's `auth.json`, or else `OPENAI_API_KEY`, and finds no login that is kept
in the system's keyring.
"""

import json
import os
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any

from envrig import SetupError
from envrig.errors import summarize
from envrig_rigger.policies.programs.base import Launch, Run
from envrig_rigger.policies.programs.preset import SERVER, Preset, prompt
from envrig_rigger.policies.programs.transcript import Transcript, events_in

_FLAGS = "exec", "--json", "--ephemeral", "--skip-git-repo-check", "--sandbox=read-only"
_FEATURES_OFF = (
    *("shell_tool", "view_image", "multi_agent", "goals", "sleep_tool", "image_generation"),
    *("apps", "plugins", "hooks", "browser_use", "computer_use", "tool_suggest", "shell_snapshot"),
    *("daemon_auto_start", "unbounded_connection_retries"),
)
_SETTINGS = {
    "approval_policy": "never",
    # Else the model is told that it may write no files.
    "include_permissions_instructions": False,
    "web_search": "disabled",
    "project_doc_max_bytes": 0,
    "project_root_markers": [],
    "skills.include_instructions": False,
    "skills.bundled.enabled": False,
    "tools.experimental_request_user_input.enabled": False,
    "model_reasoning_summary": "auto",
    "show_raw_agent_reasoning": True,
    "check_for_update_on_startup": False,
    "analytics.enabled": False,
    "feedback.enabled": False,
    f"mcp_servers.{SERVER}.required": True,
    f"mcp_servers.{SERVER}.default_tools_approval_mode": "approve",
    **{f"features.{name}": False for name in _FEATURES_OFF},
}
# A model's entry in the catalog turns these tools on, whatever the settings say.
_WITHOUT_TOOLS: dict[str, Any] = {
    "tool_mode": None,
    "apply_patch_tool_type": None,
    "multi_agent_version": None,
    "supports_search_tool": False,
    "experimental_supported_tools": [],
}
_CATALOG_SECONDS = 60


class Codex(Preset):
    """It gets a home folder of its own, which shares only the login with the user's."""

    name = "codex"
    executable = "codex"
    install = "npm install --global @openai/codex"
    own_command_words = "exec", "e"

    def __init__(self, words: Sequence[str]) -> None:
        super().__init__(words)
        self._catalog = json.dumps({"models": [each | _WITHOUT_TOOLS for each in self._models()]})

    def prepare(self, run: Run) -> Launch:
        home, cwd = run.folder / "home", run.folder / "work"
        home.mkdir()
        cwd.mkdir()
        (home / "models.json").write_text(self._catalog)
        settings = _SETTINGS | {
            "model_catalog_json": str(home / "models.json"),
            f"mcp_servers.{SERVER}.url": run.url,
            f"mcp_servers.{SERVER}.tool_timeout_sec": run.seconds,
        }
        if base_url := run.variables.get("OPENAI_BASE_URL"):
            # Codex no longer reads it. The built-in provider would try WebSockets there first.
            provider = {"name": "custom", "base_url": base_url, "requires_openai_auth": True}
            settings |= {f"model_providers.custom.{key}": v for key, v in provider.items()}
            settings["model_provider"] = "custom"
        lines = (f"{key} = {json.dumps(v, ensure_ascii=False)}\n" for key, v in settings.items())
        (home / "config.toml").write_text("".join(lines), encoding="utf-8")
        # With no place to run commands in, Codex has no tool that acts on this machine.
        variables = {**run.variables, "CODEX_HOME": str(home), "CODEX_EXEC_SERVER_URL": "none"}
        login = Path(run.variables.get("CODEX_HOME") or Path.home() / ".codex", "auth.json")
        if login.exists():
            # Through a link, the user's own file gets each renewed token.
            (home / login.name).symlink_to(login.resolve())
        elif key := variables.get("OPENAI_API_KEY"):
            variables.setdefault("CODEX_API_KEY", key)
        return Launch([self.path, *_FLAGS, *self.words], variables, prompt(run), cwd)

    def read(self, stdout: IO[bytes], run: Run) -> Transcript:
        transcript = Transcript()
        for event in events_in(stdout):
            match event:
                case {"type": "item.completed", "item": {"type": "reasoning", "text": str(text)}}:
                    transcript.think(text)
                case {
                    "type": "item.completed",
                    "item": {"type": "agent_message", "text": str(text)},
                }:
                    transcript.say(text)
                case {"type": "item.started", "item": {"tool": str(tool), "arguments": args}}:
                    transcript.call(tool, args)
                case {"type": "turn.completed", "usage": dict(usage)}:
                    transcript.tokens += usage.get("input_tokens", 0)
                    transcript.tokens += usage.get("output_tokens", 0)
                case {"type": "turn.failed", "error": {"message": str(message)}}:
                    transcript.error = message
        return transcript

    def _models(self) -> list[dict[str, Any]]:
        """The catalog that came with the program."""
        argv = [self.path, "debug", "models", "--bundled"]
        try:
            with tempfile.TemporaryDirectory() as home:
                variables = os.environ | {"CODEX_HOME": home}
                listed = subprocess.run(
                    argv, env=variables, capture_output=True, check=True, timeout=_CATALOG_SECONDS
                )
            return list(json.loads(listed.stdout)["models"])
        except (OSError, subprocess.SubprocessError, ValueError, KeyError) as error:
            problem = f"Codex does not list its models ({summarize(error)})"
            raise SetupError(f"{problem}; update it: {self.install}") from None
