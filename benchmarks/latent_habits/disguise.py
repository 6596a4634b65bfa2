"""Numbers an environment's tools, and respells its words in Chinese characters without spaces.

The agent gets the same key, so that it knows what it did before, and only envrig is left to wonder.
"""

import dataclasses
import inspect
import re
import string
from collections.abc import Callable
from typing import Any

from envrig import Action, Observation, Outcome, Task, Tool, Verdict
from envrig_server import Environment
from latent_habits.registry import load_suite

_LETTERS = string.ascii_letters + " "
_CHARACTERS = "".join(chr(0x4E00 + 7 * place) for place in range(len(_LETTERS)))
_INTO, _BACK = str.maketrans(_LETTERS, _CHARACTERS), str.maketrans(_CHARACTERS, _LETTERS)
# Ids, paths and JSON's own words stay, as they would in a translation.
_WORDS = re.compile(
    r" ?(?<![\w@./#\\-])(?!(?:true|false|null)\b)[A-Za-z]+(?![\w@/#-]|\.\w)(?: (?=\w))?", re.ASCII
)


def _translated(text: str) -> str:
    return _WORDS.sub(lambda words: words[0].translate(_INTO), text)


def _numbers(env: Any) -> dict[str, str]:
    return {tool.name: f"t{number:02}" for number, tool in enumerate(env.tools(), start=1)}


class Disguised(Environment):
    """A suite's environment, in disguise. Its tools must be plain methods."""

    replay = "exact"
    isolation = "inline"

    def __init__(self, suite: str) -> None:
        self._inner: Any = load_suite(suite).env()
        self._numbers = _numbers(self._inner)
        self._names = {number: name for name, number in self._numbers.items()}
        self.max_steps = self._inner.max_steps
        self.answer_tool = self._numbers.get(self._inner.answer_tool or "")

    def tasks(self) -> list[Task]:
        return list(self._inner.tasks())

    def tools(self) -> list[Tool]:
        return [
            dataclasses.replace(
                t, name=self._numbers[t.name], description=_translated(t.description)
            )
            for t in self._inner.tools()
        ]

    def reset(self, task: Task, seed: int) -> str:
        return _translated(_text_of(self._inner.reset(task, seed)))

    def call(self, action: Action) -> Outcome:
        result = getattr(self._inner, self._names[action.tool])(**action.args)
        outcome = result if isinstance(result, Outcome) else Outcome(_text_of(result))
        return dataclasses.replace(outcome, observation=_translated(_text_of(outcome.observation)))

    def solution(self) -> list[Action] | None:
        actions = self._inner.solution() if "solution" in _defined(type(self._inner)) else None
        return [Action(self._numbers[a.tool], a.args) for a in actions] if actions else None

    def verify(self) -> Verdict:
        verdict = self._inner.verify()
        return verdict if isinstance(verdict, Verdict) else Verdict(bool(verdict))


def _defined(env: type) -> set[str]:
    return {name for cls in env.__mro__[: env.__mro__.index(Environment)] for name in vars(cls)}


def _text_of(seen: Any) -> str:
    return str(seen.text if isinstance(seen, Observation) else seen)


def in_on_it(agent: type, env: type) -> type:
    """The agent, playing the disguised environment."""
    numbers = _numbers(env())
    names = {number: name for name, number in numbers.items()}
    number = re.compile(rf"(?<![A-Za-z0-9])({'|'.join(names)})(?![A-Za-z0-9])")

    def plain(text: str) -> str:
        return number.sub(lambda found: names[found[1]], text).translate(_BACK)

    class InOnIt:
        def __init__(self, tools: list[Tool], seed: int) -> None:
            self._tools, self._plain_tools = tools, list[Tool]()
            self._read_tools()
            self._act: Callable[[Observation], Any] = agent(tools=self._plain_tools, seed=seed).act

        async def act(self, observation: Observation) -> Action:
            self._read_tools()
            action = self._act(Observation(plain(observation.text), hint=observation.hint))
            action = await action if inspect.isawaitable(action) else action
            offered = {plain(tool.name): tool.name for tool in self._tools}
            return Action(offered.get(action.tool, numbers.get(action.tool, "?")), action.args)

        def _read_tools(self) -> None:
            self._plain_tools[:] = [
                dataclasses.replace(
                    tool, name=plain(tool.name), description=plain(tool.description)
                )
                for tool in self._tools
            ]

    InOnIt.__name__, InOnIt.__module__ = f"{env.__name__}{agent.__name__}", __name__
    globals()[InOnIt.__name__] = InOnIt
    return InOnIt
