"""The bridge `dataset:FILE`, which serves a file of prompts with the user's own grader."""

import asyncio
import copy
import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar

from pydantic import PositiveInt

from envrig import Outcome, SetupError, Task, Verdict
from envrig.errors import suggest
from envrig.values import Replay
from envrig_adapters.bridges.dataset_tasks import Columns, Row, prompt_of, read_tasks
from envrig_adapters.shared.splits import Percent
from envrig_common.plugins import load_module
from envrig_server import Environment, tool


def bridge(file: str) -> type[Environment]:
    return type(f"dataset:{file}", (Dataset,), {"file": Path(file).expanduser()})


class Dataset(Environment):
    """Give your final answer to the tool `answer`."""

    file: ClassVar[Path]
    answer_tool = "answer"
    _grade: ClassVar[Callable[[Row, str], Any]]

    def __init__(
        self,
        prompt: str = "prompt",
        id: str | None = None,  # noqa: A002
        split: str | None = None,
        answer: str | None = None,
        tags: list[str] | None = None,
        test_percent: Percent = 20,
        held_out: list[str] | None = None,
        pass_score: float = 1,
        instructions: str | None = None,
        max_steps: PositiveInt = 20,
        replay: Replay | None = None,
    ) -> None:
        self._columns = Columns(prompt, id, split, answer, tags or [])
        self._test_percent, self._pass_score = test_percent, pass_score
        self.instructions, self.max_steps = instructions, max_steps
        self.held_out = held_out or None
        # Nothing is known of what a user's tool does.
        self.replay = replay or ("never" if self._has_tools() else "exact")
        self._answer: str | None = None

    @classmethod
    def setup(cls, grader: str) -> None:
        where, _, name = grader.rpartition(":")
        if not (where and name):
            raise SetupError(f"grader={grader} names no function; write file.py:function")
        functions = dict(inspect.getmembers(load_module(where), inspect.isroutine))
        if name not in functions:
            raise SetupError(f"{where} has no function {name!r}; {suggest(name, functions)}")
        try:
            inspect.signature(functions[name]).bind({}, "")
        except TypeError:
            raise SetupError(f"{grader} must take the row and the answer, in that order") from None
        cls._grade = functions[name]
        # Only those with the mark of `@tool` become tools.
        for attribute, function in functions.items():
            setattr(cls, f"_users_{attribute}", _with_row(function))

    def tasks(self) -> list[Task]:
        return read_tasks(self.file, self._columns, self._test_percent)

    def reset(self, task: Task, seed: int) -> str:
        # A tool may keep state in the row, which the grader then sees.
        self._row: Row = copy.deepcopy(task.data)
        return prompt_of(self._row[self._columns.prompt])

    @tool
    def answer(self, text: str) -> Outcome:
        """Give your final answer. This ends the task."""
        self._answer = text
        return Outcome("Your answer is recorded.", terminated=True)

    def _has_tools(self) -> bool:
        tools = self.tools()
        assert isinstance(tools, list)
        return len(tools) > 1

    def apply_reference(self) -> bool:
        self._answer = str(self._row[self._columns.answer]) if self._columns.answer else None
        return self._answer is not None

    def verify(self) -> Verdict:
        if self._answer is None:
            return Verdict(False, details={"answered": False})
        result = type(self)._grade(self._row, self._answer)
        result = asyncio.run(result) if inspect.iscoroutine(result) else result
        if isinstance(result, Verdict):
            return result
        if result is None or isinstance(result, str):
            raise TypeError("the grader must return a bool, a number or a Verdict")
        score = float(result)
        return Verdict(result if isinstance(result, bool) else score >= self._pass_score, score)


def _with_row(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function as a method, which passes the row in the place of `self`."""

    def method(self: Dataset, /, **args: Any) -> Any:
        return function(self._row, **args)

    async def async_method(self: Dataset, /, **args: Any) -> Any:
        return await function(self._row, **args)

    return functools.wraps(function)(
        async_method if inspect.iscoroutinefunction(function) else method
    )
