"""The bridge `dataset:FILE`, which serves a file of prompts with the user's own grader."""

import copy
import dataclasses
import functools
import inspect
from collections.abc import Awaitable, Callable, Coroutine
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from pydantic import NonNegativeInt, PositiveFloat, PositiveInt

from envrig import Outcome, SetupError, Task, Verdict
from envrig.errors import suggest
from envrig.values import Replay
from envrig_adapters.bridges.dataset_cells import Prompt, Row, cell_of
from envrig_adapters.bridges.dataset_grading import Grading
from envrig_adapters.bridges.dataset_splits import is_evaluation_file
from envrig_adapters.bridges.dataset_tasks import Columns, read_tasks
from envrig_adapters.shared.blame import result_of
from envrig_adapters.shared.graders import GRADER_PROCESSES, GRADER_SECONDS, GraderProcesses
from envrig_adapters.shared.splits import TEST_PERCENT, Percent
from envrig_common.plugins import load_module
from envrig_server import Environment, tool

T = TypeVar("T")
_OTHER_ROWS = 16


def bridge(file: str) -> type[Environment]:
    return type(f"dataset:{file}", (Dataset,), {"file": Path(file).expanduser()})


class Dataset(Environment):
    """Give your final answer to the tool `answer`."""

    file: ClassVar[Path]
    answer_tool = "answer"
    _grade: ClassVar[Callable[[Row, str], Any]]
    _is_async: ClassVar[bool]

    def __init__(
        self,
        prompt: str = "prompt",
        id: str | None = None,  # noqa: A002
        split: str | None = None,
        answer: str | None = None,
        tags: list[str] | None = None,
        test_percent: Percent | None = None,
        held_out: list[str] | None = None,
        pass_score: float = 1,
        instructions: str | None = None,
        max_steps: PositiveInt = 20,
        replay: Replay | None = None,
    ) -> None:
        """Takes the options that say how to read the file.

        A dot in a column's name leads into an object or a list. For example,
        `prompt=responses_create_params.input` reads NeMo Gym's files, and
        `answer=reward_model.ground_truth` reads verl's.

        Any client can list a task's id, split and tags, so name no column with an answer for those.
        Apart from the prompt, the other columns never leave the server.

        Args:
            prompt: The column of prompts. Each is text, or a chat in OpenAI's or ShareGPT's form,
                whose texts are joined. What follows the user's last turn is the reference answer,
                and is hidden.
            id: The column of task ids. By default an id is a hash of the prompt.
            split: The column of splits. By default it is a cell named `split` at any depth, the
                keys of a JSON object such as `{"train": [...], "test": [...]}`, or else any column
                that holds only names such as `train`, `validation` and `test`.
            answer: The column of reference answers, which an audit plays. Of a list, it plays the
                first item that passes, or else the whole.
            tags: The columns by which `envrig run` breaks down its results.
            test_percent: The share that is held out, of the rows that name no split. By default it
                is 20, or 100 in a file with a name such as `gsm8k_test.jsonl`.
            held_out: The splits that are held out. By default all but `train`.
            pass_score: The least score that is a success.
            instructions: The agent's instructions.
            max_steps: The step limit of an episode.
            replay: By default it is "exact", or "never" if the grader's file has tools.
        """
        self._columns = Columns(prompt, id, split, answer, tags or [])
        if test_percent is None:
            test_percent = 100 if is_evaluation_file(self.file) else TEST_PERCENT
        self._test_percent, self._pass_score = test_percent, pass_score
        self.instructions, self.max_steps = instructions, max_steps
        self.held_out = held_out or None
        # Nothing is known of what a user's tool does.
        self.replay = replay or ("never" if self._has_tools() else "exact")
        self._answer: str | None = None

    @classmethod
    async def setup(
        cls,
        grader: str,
        grader_processes: NonNegativeInt = GRADER_PROCESSES,
        grader_seconds: PositiveFloat = GRADER_SECONDS,
    ) -> None:
        """Loads the grader. It is async to run on the main thread, where signal handlers can be
        set.

        A sync grader runs on the main thread of a process of its own, so it may use signals. It
        gets the row pickled, and shares no global variable with the tools. An async grader runs on
        one event loop for all episodes, so it may share a client or a semaphore.

        Args:
            grader: The function, as `file.py:function` or `module:function`.
            grader_processes: How many calls of a sync grader run at once. With 0, it runs on each
                episode's thread, with no time limit of its own.
            grader_seconds: The time limit of one call of a sync grader. Keep `--timeout` at five
                times this, since a failed call is tried again.
        """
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
        cls._is_async = inspect.iscoroutinefunction(functions[name])
        cls._grade = functions[name]
        if grader_processes and not cls._is_async:
            cls._grade = GraderProcesses(where, name, grader_processes, grader_seconds)
        # Only those with the mark of `@tool` become tools.
        for attribute, function in functions.items():
            setattr(cls, f"_users_{attribute}", _with_row(function))

    def tasks(self) -> list[Task]:
        tasks = read_tasks(self.file, self._columns, self._test_percent, self.held_out or ())
        # A worker may get a task without having listed them, so the task brings what it needs.
        others = _Sample(tasks)
        return [dataclasses.replace(task, data=(task.data, others)) for task in tasks]

    def reset(self, task: Task, seed: int) -> str:
        row, others = task.data
        # A tool may keep state in the row, which the grader then sees.
        self._row: Row = copy.deepcopy(row)
        self._grading = Grading(
            self._call_grader, self._row, others.rows, self._columns, self._pass_score
        )
        return Prompt(cell_of(row, self._columns.prompt)).text

    @tool
    def answer(self, text: str) -> Outcome:
        """Give your final answer. This ends the task."""
        self._answer = text
        return Outcome("Your answer is recorded.", terminated=True)

    def _has_tools(self) -> bool:
        tools = self.tools()
        assert isinstance(tools, list)
        return len(tools) > 1

    def apply_reference(self) -> bool | Awaitable[bool]:
        async def apply() -> bool:
            self._answer = await self._grading.reference()
            return self._answer is not None

        return self._run(apply())

    def verify(self) -> Verdict | Awaitable[Verdict]:
        return self._run(self._grading.verdict(self._answer))

    def _run(self, work: Coroutine[Any, Any, T]) -> T | Awaitable[T]:
        """An async grader runs on the loop that all episodes share, as its module expects."""
        return work if self._is_async else result_of(work)

    async def _call_grader(self, row: Row, answer: str) -> Any:
        result = type(self)._grade(row, answer)
        return await result if inspect.isawaitable(result) else result


class _Sample:
    """A few rows from all over the file. A fingerprint of the tasks does not look into it."""

    def __init__(self, tasks: list[Task]) -> None:
        self.rows = [task.data for task in tasks[:: max(1, len(tasks) // _OTHER_ROWS)]]


def _with_row(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function as a method, which passes the row in the place of `self`."""

    def method(self: Dataset, /, **args: Any) -> Any:
        return function(self._row, **args)

    async def async_method(self: Dataset, /, **args: Any) -> Any:
        return await function(self._row, **args)

    return functools.wraps(function)(
        async_method if inspect.iscoroutinefunction(function) else method
    )
