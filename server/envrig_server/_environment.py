"""The base class of every environment."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Collection, Iterable, Mapping, Sequence
from typing import Any, ClassVar, Literal, TypeAlias, TypeVar

from envrig import Action, Observation, Outcome, Task, Tool, Verdict
from envrig_server._tools import declared_tools

T = TypeVar("T")
MaybeAsync: TypeAlias = T | Awaitable[T]


class Environment(ABC):
    """One episode of a benchmark.

    The server builds an instance for each episode, with the `--option` values as keyword
    arguments. A subclass's docstring is the agent's instructions. Any method may be `async`.
    An exception is a fault, so answer an agent's mistake with `Outcome(..., invalid=True)`.

    An observation's `data`, a verdict's `details` and the contract state are JSON data. NumPy's
    values, tensors, decimals, enums, dates and paths are converted, and NaN and the infinities
    become null. A reward or a score that is not finite is a fault.
    """

    replay: Literal["exact", "outcome", "never"] = "never"
    """What the same actions give again: the same observations, the same verdict, or anything."""

    isolation: ClassVar[Literal["thread", "inline", "process"]] = "thread"
    """Where an episode runs: on its own thread, on the event loop, or in a worker process."""

    max_episodes: ClassVar[int | None] = None
    """How many episodes may be open at once. None leaves it to the isolation."""

    timeout: ClassVar[float] = 300.0
    """How many seconds any one call may take before it is a fault."""

    environment_variables: ClassVar[Collection[str]] = ()
    """The variables that it reads, which `--ray` passes on to its servers.

    A variable that is named by an option ending in `_variable` is passed on too.
    """

    held_out: Collection[str] | None = None
    """The evaluation splits, from which nothing is ever learned. None means all but `train`."""

    max_steps: int | None = None
    """The step at which an episode is truncated. `reset` may set it for its own task.

    Switch off your engine's own limit, since the steps of a Stage must not count against the agent.
    """

    statement: str | None = None
    """The words that state the task. `reset` sets it if its text also describes the state.

    An agent that starts after a Stage gets these words. By default they are all of `reset`'s text.
    """

    instructions: str | None = None
    """Takes the docstring's place, where the instructions depend on the options."""

    answer_tool: str | None = None
    """The tool, of one text argument, that takes what an `--agent` command finally prints."""

    @classmethod  # noqa: B027
    def setup(cls, *args: Any, **options: Any) -> MaybeAsync[None]:
        """Optional. Prepares what instances share, once in each worker.

        Args:
            *args: None are passed; this lets a subclass name its options.
            **options: Those of the `--option` values that its signature names.

        Raises:
            SetupError: Raise it to tell the operator, in one line, what is missing.
        """

    @abstractmethod
    def tasks(self) -> MaybeAsync[Iterable[Task]]:
        """Lists the tasks. A process calls it at most once, on an instance that is never reset.

        Returns:
            Every task, with its split.
        """

    @abstractmethod
    def reset(self, task: Task, seed: int) -> MaybeAsync[str | Observation]:
        """Starts the episode. It is called once on each instance.

        Args:
            task: One of `tasks()`, with its `data`.
            seed: Seeds all of the episode's chance.

        Returns:
            The first observation.
        """

    @abstractmethod
    def verify(self) -> MaybeAsync[Verdict]:
        """Judges the state as it is. It is called at most once, at any step.

        Returns:
            The benchmark's verdict. If it cannot be had, raise: a fault is never a score.
        """

    def tools(self) -> MaybeAsync[Iterable[Tool]]:
        """Optional. Lists the tools, if they are not just the `@tool` methods.

        It is asked again after each step, so the list may change. Arguments are checked against a
        tool's JSON Schema, which may be of any draft from 3 to 2020-12, and may use OpenAPI's
        `nullable`. The tool itself must check `format`, and any `$ref` to another document.

        Returns:
            The tools on offer now; before `reset`, all that may ever be.
        """
        return [declared.tool for declared in declared_tools(type(self)).values()]

    def call(self, action: Action) -> MaybeAsync[str | Observation | Outcome]:
        """Carries out an action whose tool is not a `@tool` method.

        Args:
            action: A call of one of `tools()`, whose arguments fit that tool's schema.

        Returns:
            What the agent sees, or an `Outcome` that says more.
        """
        raise NotImplementedError(f"{type(self).__name__} offers {action.tool} but has no call()")

    def observe(self) -> MaybeAsync[str | Observation]:
        """Optional. Describes the current state afresh.

        Returns:
            What an agent sees that starts here, after a Stage. Without this method, it sees the
            Stage's last observation.
        """
        raise NotImplementedError

    def after_stage(self) -> MaybeAsync[None]:  # noqa: B027
        """Optional. Is called when a Stage has played its last action, before `observe`.

        Use it to rewind what must not count against the agent, such as an engine's step counter.
        """

    def expert(self) -> MaybeAsync[Action | None]:
        """Optional. Says what an expert would do, and changes nothing.

        Returns:
            The next action of a solution from the current state, or None if there is none.
        """
        raise NotImplementedError

    def solution(self) -> MaybeAsync[Sequence[Action] | None]:
        """Optional. Gives the benchmark's reference actions, for audits and for the rigger.

        It follows `reset`, on an instance that no agent sees.

        Returns:
            Actions that pass the verifier from this task's start, or None if there are none.
        """
        raise NotImplementedError

    def apply_reference(self) -> MaybeAsync[bool | None]:
        """Optional. Puts the benchmark's own solution in place, for an audit of the verifier.

        It follows `reset`, on an instance that no agent sees. Without it, an audit plays
        `solution()`, or else the expert.

        Returns:
            False if this task has no reference.
        """
        raise NotImplementedError

    def contract_state(self) -> MaybeAsync[Mapping[str, Any]]:
        """Optional. Shows the state to a Contract's code.

        Returns:
            JSON data, and never an answer key. The annotation, such as a TypedDict, is its schema.
        """
        raise NotImplementedError

    def snapshot(self) -> MaybeAsync[Any]:
        """Optional. Saves the state, so that a fork need not replay the episode.

        Returns:
            All the state that a step can change, in a form that `pickle` can copy.
        """
        raise NotImplementedError

    def restore(self, snapshot: Any) -> MaybeAsync[None]:
        """Optional. Takes on a saved state, just after `reset` to the same task and seed.

        Args:
            snapshot: A copy of what `snapshot()` returned.
        """
        raise NotImplementedError

    def close(self) -> MaybeAsync[None]:  # noqa: B027
        """Frees what the instance holds. Also called if `reset` failed or never ran."""
