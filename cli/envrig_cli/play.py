"""`play`: a person plays an episode in the terminal."""

import dataclasses
import json
import sys
from typing import Annotated

from envrig import Action, AsyncEpisode, Error
from envrig.protocol import wire
from envrig.schemas import members
from envrig.text.actions import parse_action, spell_action
from envrig_cli import flags, output, transcript
from envrig_cli.access import Calling
from envrig_cli.flags import flag
from envrig_cli.running import run_async
from envrig_cli.target import Reaching, Target, reach
from envrig_common import stdin

_HELP = """Type an action, or the number of a choice. In full, an action is TOOL {"NAME": VALUE}.
/tools lists the tools, /expert gives a hint, /verify ends with a verdict, /quit ends without."""


def play(
    *,
    envs: flags.Envs = None,
    task: Annotated[str | None, flag("task", "The task. [default: the first]", "ID")] = None,
    seed: flags.Seed = 0,
    harness: flags.HarnessChoice = None,
    store: flags.OwnStore = None,
    reaching: Reaching,
    access: Calling,
    as_json: Annotated[bool, flag("json", "Print the verdict alone, as JSON.")] = False,
) -> None:
    """Play an episode yourself, in the terminal."""
    wanted = reaching.target(envs, access, harness=harness, store=store)

    async def work() -> None:
        async with reach(wanted) as target:
            name = target.info.name
            chosen = task or (await target.client.tasks(name))[0].id
            opening = target.client.reset(name, chosen, seed=seed, harness=target.harness)
            async with await opening as episode:
                await _Player(target, episode, as_json).play()

    run_async(work())


class _Player:
    """Lets a person play one episode at the terminal."""

    def __init__(self, target: Target, episode: AsyncEpisode, as_json: bool) -> None:
        self._target = target
        self._episode = episode
        self._as_json = as_json
        self._console = output.err if as_json else output.out

    async def play(self) -> None:
        episode = self._episode
        self._say(f"{episode.env} {episode.task.id}, seed {episode.seed}", "bold")
        self._say(f"{self._target.info.instructions}\n\n{_HELP}".strip(), "dim")
        self._show()
        lines = (line.strip() async for line in stdin.lines())
        while not episode.done:
            self._console.print("> ", end="")
            line = await anext(lines, None)
            if line is None or not sys.stdin.isatty():
                self._say(line or "")
            if line in (None, "/verify"):
                break
            if line == "/quit":
                return
            if line:
                await self._obey(line)
        verdict = await episode.verify()
        self._say("\n".join(transcript.verdict_lines(verdict)), "bold")
        if self._as_json:
            output.print_json(dataclasses.asdict(verdict))

    async def _obey(self, line: str) -> None:
        if line == "/tools":
            self._list_tools()
        elif line == "/expert":
            await self._hint()
        elif not line.startswith("/") and (action := self._action(line)):
            self._show(transcript.marks(await self._episode.step(action)))
        else:
            self._say(_HELP, "dim")

    def _action(self, line: str) -> Action | None:
        choices, tools = self._episode.observation.choices, self._episode.tools
        action = parse_action(line, tools)
        # A number that is itself a choice, as in a game of numbers, means itself.
        if action not in choices and line.isdecimal() and 1 <= int(line[:9]) <= len(choices):
            return choices[int(line) - 1]
        return action

    def _show(self, marks: str = "") -> None:
        episode = self._episode
        seen = episode.observation
        self._say(f"\n{seen.text or json.dumps(seen.data)}")
        for part in seen.parts:
            self._say(f"({part.media_type}, {len(part.data)} bytes)", "dim")
        if seen.hint:
            self._say(f"Hint: {seen.hint}", "green")
        if marks:
            self._say(f"({marks})", "yellow")
        if seen.choices and not episode.done:
            numbered = enumerate(seen.choices, start=1)
            self._say(
                "  ".join(f"[{n}] {spell_action(c, episode.tools)}" for n, c in numbered), "cyan"
            )
        elif not episode.steps:
            self._list_tools()

    def _list_tools(self) -> None:
        for tool in self._episode.tools:
            arguments = ", ".join(members.properties(tool.parameters))
            self._say(f"{tool.name}({arguments}): {tool.description}", "cyan")

    async def _hint(self) -> None:
        try:
            advice = await self._target.admin.expert(self._episode.id)
        except Error as error:
            self._say(f"No hint: {error}", "dim")
            return
        line = advice and spell_action(wire.decode_action(advice), self._episode.tools)
        self._say(f"The expert would play: {line or 'nothing more'}", "dim")

    def _say(self, text: str, style: str | None = None) -> None:
        self._console.print(output.printable(text), style=style)
