"""The bridge `harbor:DIR`, which serves a folder of tasks in Harbor's format.

A task's id is its folder's path within DIR, and its tags are its metadata's `category`,
`difficulty` and `tags`. Its first reset builds or pulls its image. Built images are kept as
`localhost/envrig-harbor`, and an edited task gets a new one when the server restarts.

The agent's shell keeps its directory, variables and functions, but not its options, aliases or
jobs. A result's `data` is `{"exit_code": N}`, with 124 for a command that was stopped.

In a task of several steps, `submit` runs the step's tests and gives the next instruction, unless
the step missed its `min_reward`. The verdict also covers the steps that the agent did not reach. If
the agent's work breaks a step's tests or setup, that step and the rest count as 0.

Compose services start on a network of the episode's own, and no port is opened on the host. A
container knows by name those that started before it, and the agent's starts last unless a service
depends on it. A task's MCP servers are offered through the tool `call_mcp`, which needs the extra
`mcp`. A `solve.sh` that needs no other file and no variable is also the task's solution.
"""

from pathlib import Path

from envrig_adapters.harbor.environment import Harbor
from envrig_server import Environment


def bridge(folder: str) -> type[Environment]:
    return type(f"harbor:{folder}", (Harbor,), {"folder": Path(folder).expanduser().resolve()})
