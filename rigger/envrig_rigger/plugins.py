"""The public base classes for `--policy` and `--designer`, and the values that a designer gets."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable
from dataclasses import dataclass

from envrig import Action, EnvironmentInfo, Harness, Observation, Tool


class Policy(ABC):
    """An agent that plays one rollout. Name your subclass as `--policy file.py:Class`.

    A new instance is built for each rollout, and many rollouts run at once. Any class that takes
    these two keyword arguments and has `act` will do, whether or not it inherits from this one.

    Args:
        tools: The tools that the agent may call. The list is kept up to date in place.
        seed: This rollout's own seed. Draw all randomness from it, so that a run can be repeated.

    Attributes:
        tools: As given.
        seed: As given.
    """

    def __init__(self, tools: list[Tool], seed: int) -> None:
        self.tools = tools
        self.seed = seed

    @abstractmethod
    def act(self, observation: Observation) -> Action | Awaitable[Action]:
        """Chooses the next action. It may be `async`; otherwise it runs on a thread.

        Args:
            observation: The episode's first observation, and then the result of each action.

        Returns:
            The action to take.

        Raises:
            Exception: Anything raised here or in `__init__`, and any result that is no `Action`,
                ends the rollout with a `policy` fault. That is never scored as a failure.
        """


@dataclass(frozen=True, kw_only=True)
class PlayedRollout:
    """One scored rollout, as the agent saw it. Texts are cut to 2,000 characters.

    Attributes:
        success: Whether the verifier passed it.
        opening: The text of its first observation.
        steps: Each action, with the text of the observation that followed.
    """

    success: bool
    opening: str
    steps: tuple[tuple[Action, str], ...]


@dataclass(frozen=True, kw_only=True)
class Feedback:
    """Why a harness that you proposed for this task is not, or no longer, in use.

    Attributes:
        harness: Its layers and description, under the name that the rigger gave it.
        finding: Such as "too-easy", "too-hard", "gift" or "invalid". They are listed in
            `docs/reference/training.md`, and later releases may add more.
        reason: The finding in words, for people and models to read.
        rollouts: The agent's rollouts under it, or a sample of them. There are none if it failed
            a free check.
    """

    harness: Harness
    finding: str
    reason: str
    rollouts: tuple[PlayedRollout, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Brief:
    """What a designer knows about one task. It is a copy, and later releases may add fields.

    Attributes:
        env: The environment, with its instructions and tools. A Stage may use the expert only if
            `env.has_expert`.
        task: The task's id.
        seed: The seed that the task is played with.
        finding: "too-easy" or "too-hard": how the agent does on the task with no harness.
        rollouts: The agent's rollouts with no harness, or a sample of them.
        tried: Your earlier harnesses for this task, the oldest first.
        solution: Actions that pass the verifier, for a task that is too hard. It may be empty.
        weaknesses: The names of the diagnosed weaknesses, over all tasks, the most costly first.
        target: The text of `--weakness`, or None.
        band: The lowest and the highest success rate that a harness may have.
        allow: The kinds of layer that you may use, of "stage", "contract" and "chain".
        chainable_tasks: The ids of the tasks that a Chain may use.
    """

    env: EnvironmentInfo
    task: str
    seed: int
    finding: str
    rollouts: tuple[PlayedRollout, ...] = ()
    tried: tuple[Feedback, ...] = ()
    solution: tuple[Action, ...] = ()
    weaknesses: tuple[str, ...] = ()
    target: str | None = None
    band: tuple[float, float] = (0.2, 0.8)
    allow: tuple[str, ...] = ("stage", "contract", "chain")
    chainable_tasks: tuple[str, ...] = ()


class Designer(ABC):
    """Writes harnesses for the rigger. Name your subclass as `--designer file.py:Class`.

    It is built once for a run, with no arguments, and serves the offline and the live rigger alike.
    What it proposes is validated as any other designer's harness is.
    """

    @abstractmethod
    def propose(self, brief: Brief) -> Harness | Awaitable[Harness | None] | None:
        """Writes the next harness to try on a task that is outside the band.

        It is asked again after each rejection, up to `--candidates` times. It may be `async`;
        otherwise it runs on a thread. Calls for different tasks may overlap.

        Args:
            brief: The task, how the agent did on it, and what became of your earlier harnesses.

        Returns:
            A harness, or None to give the task up. The rigger keeps its layers and description,
            and adds a hash of the layers to its name.

        Raises:
            Exception: Anything raised here gives the task up with a warning, and the run goes on.
                So does a harness that is in `brief.tried` or uses what the brief does not allow.
        """
