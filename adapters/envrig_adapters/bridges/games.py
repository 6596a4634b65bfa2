"""What the bridges to registries of text games share."""

from collections.abc import Collection, Mapping
from typing import Any

from pydantic import NonNegativeInt, PositiveInt

from envrig.values import Replay
from envrig_adapters.bridges.rewards import RewardBridge

_DEEPEST_STATE = 8
_LARGEST_COLLECTION = 500


class GameBridge(RewardBridge):
    """A bridge to a registry of text games, which give a reward of 1 for a win."""

    env_id: str
    # The games seed the global generators, so episodes in one process would disturb each other.
    isolation = "process"

    def __init__(
        self,
        success: str = "reward>=1",
        train: NonNegativeInt = 200,
        test: NonNegativeInt = 50,
        max_steps: PositiveInt | None = None,
        kwargs: dict[str, Any] | None = None,
        replay: Replay = "exact",
        compare_seeds: bool = True,
    ) -> None:
        """Takes the options of `RewardBridge`, except `instructions`, since a game has its own.

        A game's turns are part of its state, so a Stage uses some of them up.
        """
        super().__init__(success, train, test, max_steps, kwargs, None, replay, compare_seeds)

    @property
    def _finished(self) -> bool:
        """A game pays at its end, so one that the step limit cuts off is given up too."""
        return self._ended


def state_of(value: Any, depth: int = _DEEPEST_STATE) -> Any:
    """A new game's data, which tells apart games whose secrets differ and whose openings do not.

    It leaves out the seed and random generators, which differ even between equal games, and lists
    of words, which take long to read.
    """
    if isinstance(value, str | int | float | None):
        return value
    if not depth or callable(value) or type(value).__module__.endswith("random"):
        return None
    if hasattr(value, "tolist"):
        return state_of(value.tolist(), depth)
    if isinstance(value, Collection) and len(value) > _LARGEST_COLLECTION:
        return None
    if isinstance(value, set | frozenset):
        return sorted(map(repr, value))
    if isinstance(value, list | tuple):
        return [state_of(item, depth - 1) for item in value]
    fields = value if isinstance(value, Mapping) else getattr(value, "__dict__", {})
    return {key: state_of(item, depth - 1) for key, item in fields.items() if key != "seed"}
