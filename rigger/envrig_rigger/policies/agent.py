"""A command that plays a whole episode by itself, through the episode's MCP URL."""

import asyncio
import contextlib
import os
import shlex
import shutil
import signal
import subprocess
import tempfile
from typing import IO

from envrig import AsyncEpisode, EnvironmentInfo, Fault, SetupError
from envrig.text.actions import answer_action
from envrig.text.dialogue import text_of
from envrig.text.hints import with_task_hint
from envrig_rigger.policies.base import Player, PolicyMove, RolloutPolicy
from envrig_rigger.policies.confinement import AgentSandbox, Confinement

_MOST_OUTPUT_BYTES = 1 << 20
_ERROR_TAIL_BYTES = 400
_POLL_SECONDS = 0.05
_NEVER_CONNECTED = (
    "the agent exited without connecting to the episode; it must be an MCP client,"
    " and take its server's URL from {url} or ENVRIG_MCP_URL"
)


class AgentPolicy(RolloutPolicy):
    """Runs a command for each rollout. No shell is involved, so a task's text stays text."""

    def __init__(
        self, command: str, timeout: float, confinement: Confinement, skill: str = ""
    ) -> None:
        try:
            self._words = shlex.split(command)
        except ValueError as error:
            raise SetupError(f"--agent is no command: {str(error).lower()}") from None
        if not self._words or not shutil.which(self._words[0]):
            raise SetupError(f"--agent names no program that can be run: {command!r}")
        if any("{statement}" in word and word != "{statement}" for word in self._words):
            raise SetupError(
                "in --agent, {statement} must be a whole argument; or read it from stdin"
            )
        self._timeout = timeout
        self._skill = skill
        self._sandbox = AgentSandbox(confinement) if confinement.enabled else None

    async def start(self, episode: AsyncEpisode, info: EnvironmentInfo, seed: int) -> Player:
        if not (url := episode.mcp_url):
            fix = "pip install '.[mcp]'"
            raise SetupError(f"--agent needs a proxy with --http and the extra mcp: {fix}")
        played = False

        async def play() -> PolicyMove | None:
            nonlocal played
            if played:
                return None
            played = True
            try:
                statement = with_task_hint(text_of(episode.observation), self._skill)
                output = await self._run(url, statement, seed)
            except Fault:
                # This raises the episode's own fault, if that is what the agent died of.
                await episode.observe()
                if episode.done:
                    return None
                raise
            await episode.observe()
            if episode.done:
                return None
            if output and info.answer_tool:
                if all(tool.name != info.answer_tool for tool in episode.tools):
                    problem = f"it has hidden or renamed {info.answer_tool}"
                    raise Fault("harness", f"{problem}, which takes the agent's output")
                answer = answer_action(info.answer_tool, episode.tools, output)
                return PolicyMove(answer) if answer else None
            # An agent that connected and then did nothing has given up, and is judged for that.
            if episode.steps or episode.mcp_connected:
                return None
            raise Fault("policy", _NEVER_CONNECTED + self._hidden_words())

        return play

    async def _run(self, url: str, statement: str, seed: int) -> str:
        """Runs the command, and returns what it printed.

        Its streams are files, since a process that it leaves behind could hold a pipe open.
        """
        # With a space in front, it cannot be taken for a flag.
        argument = " " * statement.startswith("-") + statement
        argv = [argument if w == "{statement}" else w.replace("{url}", url) for w in self._words]
        if self._sandbox:
            argv = self._sandbox.wrap(argv)
        # envrig's own variables hold tokens, and the environment's options.
        variables = {k: v for k, v in os.environ.items() if not k.startswith("ENVRIG_")}
        variables |= {"ENVRIG_MCP_URL": url, "ENVRIG_AGENT_SEED": str(seed)}
        with contextlib.ExitStack() as files:
            stdin, stdout, stderr = (
                files.enter_context(tempfile.TemporaryFile()) for _ in range(3)
            )
            stdin.write(statement.encode())
            stdin.seek(0)
            status = await self._wait(_spawn(argv, variables, stdin, stdout, stderr))
            if status != 0:
                how = f"exited with status {status}"
                if status is None:
                    how = f"passed --agent-timeout ({self._timeout:g} s)"
                last_words = " ".join(_tail(stderr, _ERROR_TAIL_BYTES).split())
                how += f": {last_words}" * bool(last_words)
                raise Fault("policy", f"the agent {how}{self._hidden_words()}")
            return _tail(stdout, _MOST_OUTPUT_BYTES).strip()

    def _hidden_words(self) -> str:
        """Names the command's own files that it could not read, which may be why it failed."""
        hidden = ", ".join(filter(self._sandbox.hides, self._words)) if self._sandbox else ""
        return f" (envrig hides {hidden} from it; see --agent-show)" * bool(hidden)

    async def _wait(self, process: subprocess.Popen[bytes]) -> int | None:
        """The exit status, or None after a timeout. Its process group is then killed."""
        try:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(self._timeout):
                    while process.poll() is None:  # noqa: ASYNC110
                        await asyncio.sleep(_POLL_SECONDS)
            return process.returncode
        finally:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def _spawn(
    argv: list[str], variables: dict[str, str], *streams: IO[bytes]
) -> subprocess.Popen[bytes]:
    """Starts the process without asyncio, for the reason that `envrig_common.process` gives."""
    stdin, stdout, stderr = streams
    try:
        return subprocess.Popen(
            argv, env=variables, stdin=stdin, stdout=stdout, stderr=stderr, start_new_session=True
        )
    except (OSError, ValueError) as error:
        raise Fault("policy", f"the agent cannot be started: {error}") from None


def _tail(file: IO[bytes], most: int) -> str:
    file.seek(max(0, file.seek(0, os.SEEK_END) - most))
    return file.read().decode(errors="replace")
