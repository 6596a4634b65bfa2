"""Runs whatever an agent executes, with no network and none of the server's variables.

A private working folder and `/tmp` last for the episode, and each step has new processes. A command
that passes one of its `CommandLimits` gives an observation, and only a runtime that does not start
is a fault. The middle of a long output is left out, and at 64 MiB the command is killed.

Under bubblewrap, the memory of a command's processes is added up five times a second, so a burst
can pass the limit. A file may have 1 GiB, and the folders are in `TMPDIR`. If the server runs as
root, sandboxes run as user ids from 50000 to 59999.
"""

from envrig_adapters.sandbox.base import CommandLimits, CommandResult, Sandbox, SandboxError
from envrig_adapters.sandbox.bubblewrap import Bubblewrap
from envrig_adapters.sandbox.container import Container
from envrig_adapters.sandbox.runtimes import PythonSandboxes, Runtime, runtime_need

__all__ = [
    "Bubblewrap",
    "CommandLimits",
    "CommandResult",
    "Container",
    "PythonSandboxes",
    "Runtime",
    "Sandbox",
    "SandboxError",
    "runtime_need",
]
