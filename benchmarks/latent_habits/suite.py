"""What one environment adds to the benchmark."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Suite:
    """An environment and its agents. Each is a `--policy` class, importable from its module.

    Attributes:
        env: The `Environment` class.
        twin: The agent with no bad habit.
        flawed: Agents that pass about 90% bare, each with the perturbation that its habit matches.
        blind: The twin with one blind habit each: always retrying, never retrying, obeying, and
            giving up.
    """

    env: type
    twin: type
    flawed: Mapping[type, str]
    blind: Sequence[type]
