"""The episode of one of Harbor's trials, and the way from Harbor's terms to its own."""

import re
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Self

from envrig import READ_MORE, AsyncClient, AsyncEpisode, Error, SetupError, Step, Tool, Verdict
from envrig.errors import suggest
from envrig.integrations import _rollout, _versions
from envrig.text.hints import joined

# What changes the shell itself, at the start of a command.
_LASTING = re.compile(
    r"(?:^|[\n;&|{]|\b(?:do|then|else) )\s*"
    r"(?:\w+\+?=|\w+ *\(\)|\.\s|(?:cd|pushd|popd|export|declare|unset|set|shopt|source|eval|alias"
    r"|function|umask|ulimit|trap|exec|exit)\b)"
)


class TrialEpisode:
    """It is used on the client's event loop alone.

    Attributes:
        addition: What the harness adds to the opening text, which Harbor does not give the agent.
    """

    def __init__(self, episode: AsyncEpisode, instruction: str) -> None:
        opening = episode.observation
        before, found, after = opening.text.partition(instruction)
        if not found:
            raise SetupError(
                f"the proxy's task {episode.task.id!r} lacks the instruction that Harbor gives the "
                "agent. Serve the same tasks, under a harness that only adds to their text"
            )
        if not any(map(_is_shell, episode.tools)):
            raise SetupError(
                f"the episode of {episode.env} has no tool shell(command). Serve harbor:DIR, "
                "under a harness that does not rename or hide it"
            )
        self.addition = joined(before.strip(), after.strip(), opening.hint)
        self._episode = episode
        self._failure: Error | None = None

    @classmethod
    async def open(
        cls, client: AsyncClient, row: _rollout.Row, folder: Path, instruction: str
    ) -> Self:
        """Opens the task that Harbor read from `folder`. The row is complete but for its task."""
        info = await _rollout.describe(client, row["env"])
        row = {**row, "task": task_id(folder, [task.id for task in await client.tasks(info.name)])}
        group, version = _rollout.rigged_group(row["group"], row), None
        if row["rigged"]:
            version = await _versions.pin(group, info.curriculum_version)
        episode = await _rollout.open_episode(
            client, info.name, {**row, "group": group}, version, fixed_tools=row["rigged"]
        )
        try:
            return cls(episode, instruction.strip())
        except BaseException:
            await episode.close()
            raise

    @property
    def has_ended(self) -> bool:
        return self._episode.done

    def fail(self, error: Error) -> Error:
        """Rules out a verdict, even if the agent catches the error."""
        self._failure = self._failure or error
        return error

    async def run(self, command: str) -> Step:
        """Takes a step. A result that comes in parts tells the agent to call `read_more`."""
        offered = (tool.name for tool in self._episode.tools)
        try:
            if command.strip() == READ_MORE.name and READ_MORE.name in offered:
                return await self._episode.step(READ_MORE.name)
            return await self._episode.step("shell", {"command": command})
        except Error as error:
            self.fail(error)
            raise

    async def judge(self, submit: bool) -> Verdict:
        """`submit` says that the agent stopped by itself."""
        if self._failure:
            raise self._failure
        if submit and not self.has_ended:
            step = await self._episode.step("submit")
            if not (self.has_ended or step.blocked or step.invalid):
                raise SetupError("Harbor's agents stop after one task, so they cannot play a Chain")
        return await self._episode.verify()

    async def close(self) -> None:
        await self._episode.close()


def _is_shell(tool: Tool) -> bool:
    return tool.name == "shell" and "command" in tool.parameters.get("properties", {})


def task_id(folder: Path, ids: Sequence[str]) -> str:
    """An id is a path within the served folder, which may be a copy of Harbor's."""
    named = [name for name in ids if PurePosixPath(name).name == folder.name]
    if not named:
        raise SetupError(
            f"the proxy has no task {folder.name!r}: {suggest(folder.name, ids)}\n"
            "Its server lists at its start the tasks that it does not serve."
        )
    fitting = [name for name in named if folder.as_posix().endswith(f"/{name}")] or named
    if len(fitting) > 1:
        raise SetupError(
            f"{folder} could be any of the proxy's tasks {', '.join(fitting)}; rename the others"
        )
    return fitting[0]


def isolated(
    command: str, folder: str | None, variables: Mapping[str, str], seconds: float | None
) -> str:
    """A command that leaves the episode's shell as it was. Rules and reports like it unwrapped."""
    if not (folder or variables or seconds or _LASTING.search(command)):
        return command
    words = [
        *["env", *(f"{name}={value}" for name, value in variables.items())] * bool(variables),
        *["timeout", "-k", "1", str(seconds)] * bool(seconds),
        *["bash", "-c", command],
    ]
    return f"(cd {shlex.quote(folder)} && {shlex.join(words)})" if folder else shlex.join(words)
