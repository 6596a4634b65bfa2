"""A program that plays a whole episode by itself, through the episode's MCP URL."""

import asyncio
import contextlib
import logging
import os
import shlex
import signal
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import IO

from envrig import AsyncEpisode, EnvironmentInfo, Error, Fault, SetupError
from envrig.text.actions import answer_action
from envrig.text.dialogue import text_of
from envrig.text.hints import with_task_hint
from envrig.transport.admin import AdminConnection
from envrig_rigger.policies.base import Player, PolicyMove, RolloutPolicy
from envrig_rigger.policies.confinement import AgentSandbox, Confinement
from envrig_rigger.policies.programs.base import Launch, Run
from envrig_rigger.policies.programs.choice import program_of
from envrig_rigger.policies.programs.command import tail
from envrig_rigger.policies.programs.notes import record_notes
from envrig_rigger.policies.programs.transcript import Transcript

_ERROR_BYTES = 400
_POLL_SECONDS = 0.05
_NEVER_CONNECTED = (
    "the agent exited without connecting to the episode; it must be an MCP client,"
    " and take its server's URL from {url} or ENVRIG_MCP_URL"
)
log = logging.getLogger(__name__)


class AgentPolicy(RolloutPolicy):
    """Runs a command, or a preset's program, for each rollout."""

    def __init__(
        self,
        command: str,
        admin: AdminConnection,
        timeout: float,
        confinement: Confinement,
        skill: str = "",
    ) -> None:
        try:
            self._words = shlex.split(command)
        except ValueError as error:
            raise SetupError(f"--agent is no command: {str(error).lower()}") from None
        self._program = program_of(self._words)
        self._admin = admin
        self._timeout = timeout
        self._skill = skill
        self._sandbox = AgentSandbox(confinement) if confinement.enabled else None
        self._tokens = 0
        self._has_warned = False

    @property
    def tokens(self) -> int:
        return self._tokens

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
            statement = with_task_hint(text_of(episode.observation), self._skill)
            # envrig's own variables hold tokens, and the environment's options.
            variables = {k: v for k, v in os.environ.items() if not k.startswith("ENVRIG_")}
            variables |= {"ENVRIG_MCP_URL": url, "ENVRIG_AGENT_SEED": str(seed)}
            with tempfile.TemporaryDirectory(prefix="agent-", ignore_cleanup_errors=True) as folder:
                run = Run(url, statement, info, variables, Path(folder), self._timeout)
                transcript, failure = await self._run(run)
            self._tokens += transcript.tokens
            await self._record(transcript, episode)
            # This raises the episode's own fault, if that is what the agent died of.
            await episode.observe()
            if episode.done:
                return None
            if failure:
                raise Fault("policy", f"the agent {failure}{self._hidden_words()}")
            return self._last_move(transcript, episode, info)

        return play

    def _last_move(
        self, transcript: Transcript, episode: AsyncEpisode, info: EnvironmentInfo
    ) -> PolicyMove | None:
        answers = bool(transcript.answer and info.answer_tool)
        connected = episode.steps or episode.mcp_connected
        if not connected and not (answers and self._program.answers_unconnected):
            raise Fault("policy", _NEVER_CONNECTED + self._hidden_words())
        # An agent that connected and then did nothing has given up, and is judged for that.
        if not transcript.answer or not info.answer_tool:
            return None
        if all(tool.name != info.answer_tool for tool in episode.tools):
            problem = f"it has hidden or renamed {info.answer_tool}"
            raise Fault("harness", f"{problem}, which takes the agent's output")
        answer = answer_action(info.answer_tool, episode.tools, transcript.answer)
        return PolicyMove(answer, transcript.last_reasoning()) if answer else None

    async def _run(self, run: Run) -> tuple[Transcript, str]:
        """Runs the program, and returns what it said, and how it failed if it did.

        Its streams are files, since a process that it leaves behind could hold a pipe open.
        """
        launch = self._program.prepare(run)
        if self._sandbox:
            launch = replace(launch, argv=self._sandbox.wrap(launch.argv))
        with contextlib.ExitStack() as files:
            stdin, stdout, stderr = (
                files.enter_context(tempfile.TemporaryFile()) for _ in range(3)
            )
            stdin.write(launch.stdin.encode())
            stdin.seek(0)
            status = await self._wait(_spawn(launch, stdin, stdout, stderr))
            transcript = self._program.read(stdout, run)
            if status == 0 and not transcript.error:
                return transcript, ""
            how = f"exited with status {status}" if status else "failed"
            if status is None:
                how = f"passed --agent-timeout ({self._timeout:g} s)"
            cause = " ".join(
                (transcript.error[:_ERROR_BYTES] or tail(stderr, _ERROR_BYTES)).split()
            )
            return transcript, how + f": {cause}" * bool(cause)

    async def _record(self, transcript: Transcript, episode: AsyncEpisode) -> None:
        """A rollout is worth its verdict even without its notes."""
        try:
            await record_notes(self._admin, episode.id, transcript)
        except Error as error:
            if not self._has_warned:
                log.warning("the agent's reasoning is not recorded, which takes --admin: %s", error)
            self._has_warned = True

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


def _spawn(launch: Launch, *streams: IO[bytes]) -> subprocess.Popen[bytes]:
    """Starts the process without asyncio, for the reason that `envrig_common.process` gives."""
    stdin, stdout, stderr = streams
    # Some programs trust this variable more than their real working folder.
    variables = {**launch.variables, "PWD": str(launch.cwd)} if launch.cwd else launch.variables
    try:
        return subprocess.Popen(
            launch.argv,
            env=variables,
            cwd=launch.cwd,
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
            start_new_session=True,
        )
    except (OSError, ValueError) as error:
        raise Fault("policy", f"the agent cannot be started: {error}") from None
