"""What the presets for coding agents have in common.

A preset switches off the program's own tools, the user's settings, updates and telemetry, and
raises its limit on an MCP call to `--agent-timeout`. A newer version of a program may add a tool or
rename a setting. To test one, name its folder in `ENVRIG_TEST_CODING_AGENTS`, and run the slow
tests.
"""

import os
import shutil
from collections.abc import Collection, Sequence
from typing import ClassVar

from envrig import SetupError
from envrig_rigger.policies.programs.base import Program, Run

SERVER = "envrig"
"""The name under which a program knows the episode's MCP server."""
_WHERE = (
    f"Do the task below with the tools of the MCP server {SERVER}. They act on another machine,"
    " so disregard what you were told of this one's folders. Nobody can answer questions."
)


class Preset(Program):
    """A coding agent, headless and in an empty folder, with only the episode's tools."""

    name: ClassVar[str]
    executable: ClassVar[str]
    install: ClassVar[str]
    own_command_words: ClassVar[Collection[str]] = ()
    """Words with which users start the program headless by themselves."""

    def __init__(self, words: Sequence[str]) -> None:
        if not (path := shutil.which(self.executable)):
            raise SetupError(f"--agent {self.name} needs `{self.executable}`: {self.install}")
        self.path = os.path.abspath(path)
        self.words = words
        """The user's words for the program."""


def prompt(run: Run) -> str:
    return f"{_WHERE}\n\n{run.statement}"
