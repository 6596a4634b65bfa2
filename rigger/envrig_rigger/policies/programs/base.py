"""What `--agent` needs to know of a program: how to start it, and how to read what it said."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from envrig import EnvironmentInfo
from envrig_rigger.policies.programs.transcript import Transcript


@dataclass(frozen=True)
class Run:
    """What a program is given for one rollout."""

    url: str
    statement: str
    info: EnvironmentInfo
    variables: Mapping[str, str]
    folder: Path
    """An empty one, which is removed afterwards."""
    seconds: float
    """How long the whole run may take."""


@dataclass(frozen=True)
class Launch:
    """How to start a process."""

    argv: Sequence[str]
    variables: Mapping[str, str]
    stdin: str = ""
    cwd: Path | None = None


class Program(ABC):
    """A program that plays a whole episode through its MCP URL."""

    answers_unconnected = False
    """Whether its answer counts even if it never connected to the episode."""

    @abstractmethod
    def prepare(self, run: Run) -> Launch:
        """Writes any files that the run needs into its folder."""

    @abstractmethod
    def read(self, stdout: IO[bytes], run: Run) -> Transcript:
        """What it said, as far as it got. It may have been killed in mid-line."""
