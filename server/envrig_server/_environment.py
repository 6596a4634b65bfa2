"""The base class of every environment."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Collection, Iterable, Mapping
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
    """

    replay: Literal["exact", "outcome", "never"] = "never"
    """What the same actions give again: the same observations, the same verdict, or anything."""

    isolation: ClassVar[Literal["thread", "inline", "process"]] = "thread"
    """Where an episode runs: on its own thread, on the event loop, or in a worker process."""

    max_episodes: ClassVar[int | None] = None
    """How many episodes may be open at once. None leaves it to the isolation."""

    timeout: ClassVar[float] = 300.0
    """How many seconds any one call may take before it is a fault."""

    held_out: Collection[str] = frozenset({"test"})
    """The evaluation splits, from which nothing is ever learned."""

    max_steps: int | None = None
    """The step at which an episode is truncated. `reset` may set it for its own task."""

    statement: str | None = None
    """The words that state the task. `reset` sets it if its text also describes the state."""

    instructions: str | None = None
    """Takes the docstring's place, where the instructions depend on the options."""

    answer_tool: str | None = None
    """The tool, of one text argument, that takes what an `--agent` command finally prints."""

    @classmethod  # noqa: B027
    def setup(cls, *args: Any, **options: Any) -> MaybeAsync[None]:
        """Prepares what instances share, once in each worker. Gets the options that it names.

        Raise `envrig.SetupError` to tell the operator, in one line, what is missing.
        """

    @abstractmethod
    def tasks(self) -> MaybeAsync[Iterable[Task]]:
        """Every task, with its split. Called once, on an instance that is never reset."""

    @abstractmethod
    def reset(self, task: Task, seed: int) -> MaybeAsync[str | Observation]:
        """Starts the episode, and returns the first observation."""

    @abstractmethod
    def verify(self) -> MaybeAsync[Verdict]:
        """The benchmark's verdict on the state as it is. Called at most once, at any step."""

    def tools(self) -> MaybeAsync[Iterable[Tool]]:
        """The tools on offer now; before `reset`, all that may be. By default, each `@tool`."""
        return [declared.tool for declared in declared_tools(type(self)).values()]

    def call(self, action: Action) -> MaybeAsync[str | Observation | Outcome]:
        """Carries out a valid action whose tool is not a `@tool` method."""
        raise NotImplementedError(f"{type(self).__name__} offers {action.tool} but has no call()")

    def observe(self) -> MaybeAsync[str | Observation]:
        """Optional. Describes the current state to an agent that starts here, after a Stage."""
        raise NotImplementedError

    def expert(self) -> MaybeAsync[Action | None]:
        """Optional. The next action of a solution from the current state, or None if none."""
        raise NotImplementedError

    def apply_reference(self) -> MaybeAsync[None]:
        """Optional. Puts the benchmark's own solution in place, for an audit of the verifier.

        It follows `reset`, on an instance that no agent sees. Without it, the expert is played.
        """
        raise NotImplementedError

    def contract_state(self) -> MaybeAsync[Mapping[str, Any]]:
        """Optional. JSON data for Contracts to read, never an answer key.

        The return annotation, such as a TypedDict, gives its schema.
        """
        raise NotImplementedError

    def snapshot(self) -> MaybeAsync[Any]:
        """Optional. The state, in a form that `pickle` can copy, so that Fork need not replay."""
        raise NotImplementedError

    def restore(self, snapshot: Any) -> MaybeAsync[None]:
        """Optional. Takes on a snapshot's state, just after `reset` to the same task and seed."""
        raise NotImplementedError

    def close(self) -> MaybeAsync[None]:  # noqa: B027
        """Frees what the instance holds. Also called if `reset` failed or never ran."""
