"""The preset for Claude Code."""

import json
from typing import IO, Any

from envrig_rigger.policies.programs.base import Launch, Run
from envrig_rigger.policies.programs.preset import SERVER, Preset, prompt
from envrig_rigger.policies.programs.transcript import Transcript, events_in

_FLAGS = (
    *("--print", "--output-format=stream-json", "--verbose", "--no-session-persistence"),
    *("--tools=", "--setting-sources=", "--strict-mcp-config", "--disable-slash-commands"),
    *("--permission-mode=dontAsk", f"--allowedTools=mcp__{SERVER}", "--no-chrome"),
    # Else recent models send their thinking without its text.
    "--thinking-display=summarized",
)
_VARIABLES = {
    "CLAUDE_CODE_DISABLE_CLAUDE_MDS": "1",
    "CLAUDE_CODE_DISABLE_AUTO_MEMORY": "1",
    # Else an `@path` in a task would bring in that file of this machine's.
    "CLAUDE_CODE_DISABLE_FILE_MENTIONS": "1",
    # Else a long call would return at once, and go on in the background.
    "CLAUDE_CODE_DISABLE_BACKGROUND_TASKS": "1",
    # Else a long result would go to a file, which the model has no tool to read.
    "ENABLE_MCP_LARGE_OUTPUT_FILES": "false",
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "CLAUDE_CODE_ENABLE_TELEMETRY": "0",
    "DISABLE_AUTOUPDATER": "1",
}
_TOKENS = "input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens", "output_tokens"


class ClaudeCode(Preset):
    """It keeps the user's home folder, where its login is, and is told to read no settings."""

    name = "claude-code"
    executable = "claude"
    install = "npm install --global @anthropic-ai/claude-code"

    def prepare(self, run: Run) -> Launch:
        servers = run.folder / "mcp.json"
        servers.write_text(json.dumps({"mcpServers": {SERVER: {"type": "http", "url": run.url}}}))
        limit = str(round(run.seconds * 1000))
        limits = {"MCP_TOOL_TIMEOUT": limit, "CLAUDE_CODE_MCP_TOOL_IDLE_TIMEOUT": limit}
        argv = [self.path, *_FLAGS, f"--mcp-config={servers}", *self.words]
        return Launch(argv, {**run.variables, **_VARIABLES, **limits}, prompt(run), run.folder)

    def read(self, stdout: IO[bytes], run: Run) -> Transcript:
        transcript = Transcript()
        for event in events_in(stdout):
            match event:
                case {"type": "assistant", "message": {"content": [*blocks]}}:
                    for block in blocks:
                        _add(block, transcript)
                case {"type": "result", "usage": dict(usage)}:
                    transcript.tokens += sum(usage.get(key) or 0 for key in _TOKENS)
                    if event.get("is_error"):
                        transcript.error = str(event.get("result") or event.get("subtype"))
        return transcript


def _add(block: Any, transcript: Transcript) -> None:
    match block:
        case {"type": "thinking", "thinking": str(reasoning)}:
            transcript.think(reasoning)
        case {"type": "text", "text": str(text)}:
            transcript.say(text)
        case {"type": "tool_use", "name": str(name), "input": args}:
            transcript.call(name.removeprefix(f"mcp__{SERVER}__"), args)
