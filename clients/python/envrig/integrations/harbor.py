"""An environment and a verifier for Harbor, with which `harbor run` plays a proxy's episodes."""

import asyncio
import re
import time
from collections.abc import Coroutine
from pathlib import Path
from typing import Any, NoReturn, TypeVar

from harbor.agents.factory import AgentFactory
from harbor.agents.installed.base import BaseInstalledAgent
from harbor.environments.base import BaseEnvironment, ExecResult
from harbor.environments.capabilities import EnvironmentCapabilities
from harbor.environments.options import EnvironmentOptions
from harbor.models.task.task import Task
from harbor.models.trial.config import TrialConfig
from harbor.models.trial.error_policy import ERROR_POLICIES
from harbor.models.verifier.result import VerifierResult
from harbor.utils.import_path import import_class
from harbor.verifier.base import BaseVerifier

from envrig import Error, Observation, SetupError
from envrig.integrations import _rollout
from envrig.integrations._harbor_episode import TrialEpisode, isolated
from envrig.integrations._harbor_terminal import Terminal

__all__ = ["Environment", "Options", "Verifier"]
T = TypeVar("T")
_REWARDS = "envrig-rewards.json"
_CONTAINER_SETTINGS = (
    *("mounts", "override_cpus", "override_memory_mb", "override_storage_mb"),
    *("override_gpus", "force_build", "extra_allowed_hosts"),
)
_RECORDING_SCRIPT = "/tmp/get-asciinema-timestamp.sh"
_TIMED_OUT = (124, 137)
_STATUS_LINE = re.compile(r"\A\[No output\]$|^\[Exit status -?\d+\]\Z", re.M)
_LAST_EXCEPTION = re.compile(r".*^Traceback .*?^(?:\w+\.)*(\w+)", re.M | re.S)


class Options(EnvironmentOptions):  # type: ignore[misc]
    """What `--ek NAME=VALUE` can set. The token is ENVRIG_TOKEN, since Harbor saves these.

    Attributes:
        address: The proxy's. By default ENVRIG_PROXY, or else the usual one.
        env: The environment. It may be left out where one is served.
        harness: The name or digest of one that the proxy has.
        rigged: Has the curriculum draw the harness, once for each group.
        seed: Seeds the harness's chance.
        group: The trials of one task and seed that share this are a group. By default the job's id.
    """

    model_config = {"coerce_numbers_to_str": True}  # noqa: RUF012

    address: str | None = None
    env: str | None = None
    harness: str | None = None
    rigged: bool = False
    seed: int = 0
    group: str | None = None


class Environment(BaseEnvironment):  # type: ignore[misc]
    """A Harbor environment that plays each trial as an episode. It needs `Verifier`.

    Args:
        *args: Harbor's own.
        **kwargs: Harbor's own, and those of `Options`.

    Raises:
        SetupError: The address, the token or a TLS file is malformed.
    """

    options_model = Options

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._client = _rollout.shared_client(self.options.address)
        # For a `separate` verifier Harbor makes a second environment. The server has its own.
        self._is_for_tests = not self.session_id.endswith("__env")
        self._failure: Error | None = None
        self._episode: TrialEpisode | None = None

    @staticmethod
    def type() -> str:
        """Harbor's name for it."""
        return "envrig"

    @property
    def capabilities(self) -> EnvironmentCapabilities:
        """The server keeps the network from each phase of a task that asks for that."""
        return EnvironmentCapabilities(disable_internet=True, dynamic_network_policy=True)

    async def start(self, force_build: bool) -> None:
        """Opens the episode.

        Args:
            force_build: It must be false, since the server builds the images.

        Raises:
            SetupError: The trial cannot be played as it is configured.
            RequestError: An option names something unknown.
            Fault: Something other than the agent failed.
        """
        if self._is_for_tests:
            return
        self._trial = TrialConfig.model_validate_json(self.trial_paths.config_path.read_text())
        task = Task(self.environment_dir.parent, disable_verification=True)
        _require_playable(self._trial, task)
        group = self.options.group or self._trial.job_id or self.context_id
        row = self.options.model_dump() | {"group": str(group)}
        opening = TrialEpisode.open(self._client._client, row, task.task_dir, task.instruction)
        self._episode = episode = await self._call(opening)

        async def run(command: str) -> Observation:
            return (await self._call(episode.run(command))).observation

        self._terminal = Terminal(episode.addition, run, lambda: episode.has_ended)

    async def exec(
        self,
        command: str,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        timeout_sec: int | None = None,
        user: str | int | None = None,
    ) -> ExecResult:
        """Runs a command as a step. Of Terminus's requests, only the commands it types are steps.

        Args:
            command: For Bash.
            cwd: Its folder. By default the task's.
            env: Further variables. They are recorded as a part of the command.
            timeout_sec: When to stop it, if before the server's own limit.
            user: Only the task's agent user, which is the default.

        Returns:
            Both outputs as `stdout`. A result that a harness made up has the status 1, and so has
            a command after the episode's end.

        Raises:
            SetupError: The user is another, or only a terminal could show the harness's opening.
            RuntimeError: `timeout_sec` has passed, as in Harbor's own environments.
            Fault: Something other than the agent failed.
        """
        if (episode := self._episode) is None:
            return ExecResult(stdout="", return_code=int(not self._is_for_tests))
        if answer := await self._terminal.answer(command):
            return ExecResult(return_code=answer[0], stdout=answer[1])
        if episode.has_ended:
            return ExecResult(stdout="The episode has ended. No command will run.", return_code=1)
        if user not in (None, self.default_user):
            raise SetupError(f"envrig runs commands as the task's agent user, not as {user!r}")
        if episode.addition:
            problem = "the harness adds to the task's text, which only Terminus can be shown"
            raise episode.fail(SetupError(problem))
        wrapped = isolated(command, cwd, self._merge_env(env) or {}, timeout_sec)
        began = time.monotonic()
        step = await self._call(episode.run(wrapped))
        if (status := step.observation.data.get("exit_code")) is None:
            return ExecResult(stdout=step.observation.text, return_code=1)
        if timeout_sec and status in _TIMED_OUT and time.monotonic() - began >= timeout_sec:
            raise RuntimeError(f"Command timed out after {timeout_sec} seconds")
        return ExecResult(stdout=_STATUS_LINE.sub("", step.observation.text), return_code=status)

    async def stop(self, delete: bool) -> None:
        """Closes the episode.

        Args:
            delete: Ignored, since the server always removes the container.

        Raises:
            Error: What kept the episode from a verdict. Harbor records it as the trial's.
        """
        if self._episode:
            await self._call(self._episode.close())
        if self._failure:
            raise self._failure

    async def upload_dir(self, source_dir: Path | str, target_dir: str) -> None:
        """Refuses, but takes Harbor's upload of the logs as the sign that the agent has stopped."""
        if self._episode and Path(source_dir) == self.trial_paths.agent_dir:
            await self._judge(self._episode)
        elif not self._is_for_tests:
            _refuse_transfer(target_dir)

    async def upload_file(self, source_path: Path | str, target_path: str) -> None:
        """Refuses, but passes over the script for Terminus's recording."""
        if not (self._is_for_tests or target_path == _RECORDING_SCRIPT):
            _refuse_transfer(target_path)

    async def download_dir(self, source_dir: str, target_dir: Path | str) -> None:
        """Refuses, but passes over the agent's logs, which it has written on this side."""
        if Path(target_dir) != self.trial_paths.agent_dir:
            _refuse_transfer(source_dir)

    async def download_dir_filtered(self, *, source_dir: str, target_dir: Path, **_: Any) -> None:
        """As `download_dir`."""
        await self.download_dir(source_dir, target_dir)

    async def download_file(self, source_path: str, target_path: Path | str) -> None:
        """Refuses."""
        _refuse_transfer(source_path)

    async def run_healthcheck(self, healthcheck: object = None) -> None:
        """Does nothing, since the server has run it."""

    def validate_network_policy_support(self, network_policy: object = None) -> None:
        """Does nothing, since the server leaves out a task whose policy it cannot keep."""

    async def _judge(self, episode: TrialEpisode) -> None:
        """Harbor may stop this environment before it makes a verifier, so the rewards are saved."""
        exception = _exception_of(self.trial_paths.exception_message_path)
        policy = ERROR_POLICIES.get(exception)
        # A verdict after the model's server or the agent's code failed would mislead the rigger.
        if self._trial.verifier.disable or (exception and not (policy and policy.has_valid_reward)):
            await self._call(episode.close())
            return
        try:
            verdict = await self._call(episode.judge(submit=not exception))
        except Error as error:
            # Harbor swallows what an upload raises, so it is raised later.
            self.logger.error("The episode has no verdict: %s", error)
            self._failure = error
            await self._call(episode.close())
            return
        result = VerifierResult(rewards=verdict.details.get("rewards") or {"reward": verdict.score})
        (self.trial_paths.verifier_dir / _REWARDS).write_text(result.model_dump_json())

    async def _call(self, work: Coroutine[Any, Any, T]) -> T:
        """On the client's own loop, which all of the job's trials share."""
        return await asyncio.wrap_future(self._client._start(work))

    def _validate_definition(self) -> None:
        """The server has done so."""

    def _maybe_resolve_task_env(self) -> None:
        """The server sets the task's variables, and decides which of its own they may have."""

    async def _apply_network_policy(self, network_policy: object) -> None:
        """The server does so."""


class Verifier(BaseVerifier):  # type: ignore[misc]
    """A Harbor verifier that reports the verdict of `Environment`'s episode, and runs no tests."""

    async def verify(self) -> VerifierResult:
        """Gives all of the task's rewards.

        Raises:
            SetupError: The trial's environment is not `Environment`.
            Error: The episode has no verdict, as after a fault.
        """
        if not isinstance(self.environment, Environment):
            raise SetupError(f"this verifier needs its environment: add -e {__name__}:Environment")
        file = self.trial_paths.verifier_dir / _REWARDS
        if not file.exists():
            raise self.environment._failure or Error("the trial's episode has no verdict")
        return VerifierResult.model_validate_json(file.read_text())


def _require_playable(trial: TrialConfig, task: Task) -> None:
    path = trial.verifier.import_path
    is_ours = path and issubclass(import_class(path, base=BaseVerifier, label="verifier"), Verifier)
    if not (is_ours or trial.verifier.disable):
        raise SetupError(f"only envrig may run the tests: add --verifier {__name__}:Verifier")
    if task.has_steps:
        raise SetupError(f"{task.name} has several steps, and envrig plays only tasks of one")
    needs, brings = task.config.environment, trial.agent
    if needs.mcp_servers or needs.skills_dir or brings.mcp_servers or brings.skills:
        raise SetupError("envrig gives Harbor's agents a shell, but no MCP servers or skills")
    agent = AgentFactory.get_agent_class_from_config(trial.agent)
    if issubclass(agent, BaseInstalledAgent) or trial.user_agent:
        raise SetupError(
            f"{agent.name()} runs inside the container, where no harness sees its commands. "
            "Use an agent that drives the shell from outside, such as terminus-2"
        )
    parts = trial.environment, trial.agent, trial.verifier
    given = [name for name in _CONTAINER_SETTINGS if any(getattr(p, name, None) for p in parts)]
    if given:
        raise SetupError(f"envrig's server makes the container, so leave out {', '.join(given)}")
    if trial.verifier.env:
        raise SetupError("envrig's server runs the tests, so leave out --verifier-env")


def _exception_of(file: Path) -> str:
    """The name of the exception whose traceback Harbor has written, if it has."""
    if not file.exists():
        return ""
    last = _LAST_EXCEPTION.match(file.read_text())
    return last[1] if last else "Exception"


def _refuse_transfer(path: str) -> NoReturn:
    raise SetupError(f"envrig moves no files into or out of the container, such as {path}")
