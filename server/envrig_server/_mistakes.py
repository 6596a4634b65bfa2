"""What an agent is told of its mistakes.

Servers and Contracts share these words, so that a hidden tool reads like one that never existed.
"""

from collections.abc import Iterable

from envrig.protocol import json_fields
from envrig.v1 import values_pb2 as pb

_EXIT_CODE = "exit_code"


def unknown_tool(name: str, tools: Iterable[pb.Tool]) -> str:
    problem = f"There is no tool named {name[:80]!r}." if name else "No tool was called."
    return f"{problem} The tools are: {', '.join(tool.name for tool in tools) or 'none'}."


def bad_arguments(tool: str, problem: object, parameters_json: str) -> str:
    return f"Bad arguments for {tool}: {problem}. Its schema: {parameters_json}"


def kept(observation: pb.Observation) -> bytes:
    """What stays of an observation after an action that does nothing, serialized."""
    if observation.data_json or observation.choices:
        return unchanged(observation, "").SerializeToString()
    return b""


def unchanged(previous: pb.Observation, text: str) -> pb.Observation:
    """The answer to an action that did nothing: new text, with the same data and choices.

    An `exit_code` is not kept, or a command that never ran would seem to have succeeded.
    """
    data = previous.data_json
    if f'"{_EXIT_CODE}"' in data:
        rest = {key: value for key, value in json_fields.load(data).items() if key != _EXIT_CODE}
        data = json_fields.dump(rest)
    return pb.Observation(text=text, data_json=data, choices=previous.choices)
