"""An environment class for mini-swe-agent 2, whose commands are steps of an envrig episode.

This file imports nothing of envrig's, so a copy of it works in mini-swe-agent's own venv.
"""

import http.client
import json
import os
import secrets
import time
import urllib.error
import urllib.request
from dataclasses import asdict, dataclass
from typing import Any

__all__ = ["ProxyEnvironment"]

SHELL, SUBMIT = "shell", "submit"
MARKER = "COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"
_ENDED = "The episode has ended."
_TRY_AGAIN = "Try again."
_MCP_VERSION = "2025-06-18"
_PAUSES = 0.2, 1.0, 4.0, 10.0
# mini-swe-agent's prompts name the system. This machine's would mislead the model.
_SYSTEM = {"system": "Linux", "node": "", "release": "", "version": "", "machine": ""}


@dataclass(frozen=True)
class _Config:
    """What mini-swe-agent saves of its environment. The URL is a secret, and so is not here."""

    timeout: float


@dataclass(frozen=True)
class _Result:
    """What came of a step."""

    text: str
    exit_code: int | None
    done: bool


class ProxyEnvironment:
    """Plays an episode that has the tools `shell(command)` and `submit()`.

    It never verifies. Whoever opened the episode does, and gets any fault from that call.

    Args:
        url: The episode's `mcp_url`. By default, that in `ENVRIG_MCP_URL`.
        reply_seconds: How long to wait for a step. The environment has its own limit on a command.
        **local_settings: Those for other classes, such as `cwd`, `env` and `timeout`, which
            mini-swe-agent's own files set. They are ignored.
    """

    def __init__(
        self, url: str | None = None, *, reply_seconds: float = 3600, **local_settings: Any
    ) -> None:
        self._url = url or os.environ.get("ENVRIG_MCP_URL") or ""
        if not self._url.startswith(("http://", "https://")):
            raise ValueError("give the episode's mcp_url as `url`, or in ENVRIG_MCP_URL")
        self.config = _Config(reply_seconds)
        # A web proxy that is set for the model's API could not reach the episode.
        self._opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        client = {"name": "mini-swe-agent", "version": "2"}
        self._request(
            "initialize", protocolVersion=_MCP_VERSION, capabilities={}, clientInfo=client
        )

    def execute(self, action: dict[str, Any], cwd: str = "") -> dict[str, Any]:
        """Takes a command as a step. One whose output begins with the marker submits.

        Args:
            action: Holds the `command`.
            cwd: Ignored. The episode's shell keeps its own directory.

        Returns:
            The `output` and the `returncode`. That is None if the result has no exit status, as
            when a harness blocked the command, or `submit` gave the task's next instruction.

        Raises:
            InterruptAgentFlow: The episode has ended, and the agent stops.
            RuntimeError: The environment has failed, or cannot be reached.
        """
        from minisweagent.exceptions import InterruptAgentFlow, Submitted

        command, submission = action.get("command", ""), None
        # This only says that the agent is done, so it costs no step of its own.
        if str(command).split() == ["echo", MARKER]:
            submission = ""
        else:
            result = self._step(SHELL, command=command)
            first, _, rest = result.text.lstrip().partition("\n")
            if first.strip() == MARKER and result.exit_code == 0 and not result.done:
                submission = rest
        if submission is not None:
            result = self._step(SUBMIT)
        if not result.done:
            return {"output": result.text, "returncode": result.exit_code, "exception_info": ""}
        if submission is None:
            raise InterruptAgentFlow(_exit("EpisodeEnded", result.text, ""))
        raise Submitted(_exit("Submitted", submission, submission))

    def get_template_vars(self, **kwargs: Any) -> dict[str, Any]:
        """The variables for the agent's prompts."""
        return asdict(self.config) | _SYSTEM | kwargs

    def serialize(self) -> dict[str, Any]:
        """This environment's part of the agent's trajectory file."""
        kind = f"{type(self).__module__}.{type(self).__name__}"
        return {"info": {"config": {"environment": asdict(self.config), "environment_type": kind}}}

    def _step(self, tool: str, **args: Any) -> _Result:
        result = self._request("tools/call", name=tool, arguments=args)
        text = result["content"][0]["text"]
        meta = result.get("_meta", {})
        if not (seen := result.get("structuredContent") or meta.get("envrig/structuredContent")):
            return _Result(text, None, done=text == _ENDED)
        data = seen.get("data")
        return _Result(
            text, data.get("exit_code") if isinstance(data, dict) else None, seen["done"]
        )

    def _request(self, method: str, **params: Any) -> dict[str, Any]:
        """Sends it again after a lost reply. Its key keeps a command from running twice."""
        body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})
        headers = {
            "Content-Type": "application/json",
            "Accept": "application/json",
            "MCP-Protocol-Version": _MCP_VERSION,
            "Idempotency-Key": secrets.token_hex(16),
        }
        request = urllib.request.Request(self._url, body.encode(), headers)
        for pause in (0, *_PAUSES):
            time.sleep(pause)
            try:
                with self._opener.open(request, timeout=self.config.timeout) as response:
                    reply = json.load(response)
            except (OSError, http.client.HTTPException) as error:
                problem = str(error)
                may_pass = not isinstance(error, urllib.error.HTTPError) or error.code >= 500
            else:
                if "result" in reply:
                    return dict(reply["result"])
                problem = reply["error"]["message"]
                may_pass = problem.endswith(_TRY_AGAIN)
            if not may_pass:
                break
        raise RuntimeError(f"envrig cannot go on with the episode: {problem}")


def _exit(status: str, content: str, submission: str) -> dict[str, Any]:
    extra = {"exit_status": status, "submission": submission}
    return {"role": "exit", "content": content, "extra": extra}
