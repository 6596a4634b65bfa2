"""Agents for Harbor that need no model."""

from harbor.agents.installed.base import BaseInstalledAgent
from harbor.agents.nop import NopAgent

from envrig import SetupError

CALLS = [
    {"command": "touch /app/done"},
    {"command": "touch /app/done"},
    {"command": "cd /tmp; export WORD=kept; echo gone; exit 3"},
    {"command": "echo $PWD $WORD"},
    {"command": "echo $PWD $WORD", "cwd": "/tmp", "env": {"WORD": "it's"}},
    {"command": "sleep 60", "timeout_sec": 1},
    {"command": "id", "user": "nobody"},
]


class Agent(NopAgent):
    """Calls `exec` itself, and reports what came of each call."""

    async def run(self, instruction, environment, context):
        context.metadata = {"results": (results := [])}
        for call in CALLS:
            try:
                result = await environment.exec(**call)
                results.append([result.return_code, result.stdout.strip()])
            except (RuntimeError, SetupError) as error:
                results.append(str(error))


class Installed(BaseInstalledAgent):
    """Would run inside the container."""

    @staticmethod
    def name():
        return "installed"

    async def install(self, environment):
        raise AssertionError

    async def run(self, instruction, environment, context):
        raise AssertionError
