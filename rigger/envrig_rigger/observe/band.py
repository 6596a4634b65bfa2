"""The band of success rates in which a task teaches something."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple, Self

from envrig import SetupError

GROUP = 16
"""The most rollouts by which one task is judged under one harness."""


class Tally(NamedTuple):
    """The numbers of successes and failures among some rollouts."""

    wins: int = 0
    losses: int = 0

    @classmethod
    def of(cls, outcomes: Iterable[bool | None]) -> "Tally":
        """Counts the outcomes. None stands for a fault, which is neither a win nor a loss."""
        listed = list(outcomes)
        return cls(listed.count(True), listed.count(False))

    @property
    def total(self) -> int:
        return self.wins + self.losses

    @property
    def rate(self) -> float:
        return self.wins / self.total

    @property
    def mixed(self) -> bool:
        return self.wins > 0 and self.losses > 0

    def __str__(self) -> str:
        return f"{self.wins} of {self.total}"


@dataclass(frozen=True)
class Band:
    """The range of success rates to aim for, with both ends included."""

    low: float = 0.2
    high: float = 0.8

    @classmethod
    def parse(cls, text: str) -> Self:
        try:
            low, high = map(float, text.split(":"))
        except ValueError:
            raise SetupError(f"--band takes LOW:HIGH, such as 0.2:0.8, not {text!r}") from None
        if not 0 <= low < high <= 1:
            raise SetupError(f"--band needs 0 <= LOW < HIGH <= 1, and {text} is not so")
        band = cls(low, high)
        if not any(wins / GROUP in band for wins in range(1, GROUP)):
            raise SetupError(f"--band {text} is too narrow for any mixed group of {GROUP}")
        return band

    def __contains__(self, rate: float) -> bool:
        return self.low <= rate <= self.high

    @property
    def centre(self) -> float:
        return (self.low + self.high) / 2
