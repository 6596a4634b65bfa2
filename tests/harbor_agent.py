"""An agent for Harbor that calls `exec` itself, and reports what came of each call."""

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
    async def run(self, instruction, environment, context):
        context.metadata = {"results": (results := [])}
        for call in CALLS:
            try:
                result = await environment.exec(**call)
                results.append([result.return_code, result.stdout.strip()])
            except (RuntimeError, SetupError) as error:
                results.append(str(error))
