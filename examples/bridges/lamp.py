"""An MCP server's tools as an environment: envrig play examples/bridges/lamp.py:Lamp"""

import sys
from pathlib import Path

from envrig import Task, Verdict
from envrig_adapters.mcp import MCPEnvironment


class Lamp(MCPEnvironment):
    """Set the lamp to the brightness that is asked for."""

    replay = "exact"
    max_steps = 6

    def server(self):
        return [sys.executable, Path(__file__).with_name("lamp_server.py")]

    def tasks(self):
        return [Task(str(level)) for level in range(1, 10)]

    def reset(self, task, seed):
        self.wanted = int(task.id)
        self.use("turn", by=-5)
        return f"Set the brightness to {self.wanted}."

    def verify(self):
        return Verdict(self.use("brightness").data["result"] == self.wanted)
