"""An action as rules and hooks see it."""

import functools
import json
from typing import Any

from envrig import Action
from envrig.protocol import json_fields, wire
from envrig.v1 import values_pb2 as pb
from envrig_server.harness.defaults import Defaults
from envrig_server.harness.tools import ToolSet
from envrig_server.harness.work import Job, json_work


class ParsedAction:
    """An action, with its arguments parsed at most once, and only if something reads them.

    Episodes that take the same action may share one, so nothing may change it.
    """

    def __init__(self, serialized: bytes, tools: ToolSet, json_depth: int) -> None:
        action = pb.Action.FromString(serialized)
        self.serialized = serialized
        self.tool = action.tool
        self.args_json = action.args_json
        self._json_depth = json_depth
        self._tools = tools

    @functools.cached_property
    def given(self) -> dict[str, Any] | None:
        """The arguments as they were sent, or None if they are malformed."""
        try:
            return json_fields.load_untrusted(self.args_json, self._json_depth)
        except ValueError:
            return None

    @functools.cached_property
    def args(self) -> dict[str, Any]:
        """With the tool's defaults. Malformed arguments are empty, and so match no pattern."""
        return {} if self.given is None else Defaults.of(self.tool, self._tools).fill(self.given)

    def read(self) -> Job[dict[str, Any]]:
        """`args`, as work that is counted."""
        yield json_work(self.args_json)
        return self.args

    def is_same_call(self, other: "ParsedAction") -> bool:
        """However the two are written."""
        if self.given is None or other.given is None:
            return other.serialized == self.serialized
        return other.tool == self.tool and same_json(other.args, self.args)

    def derive(self, tool: str, args: dict[str, Any]) -> bytes:
        """An action that a hook made from this one, without the defaults that it merely passed on.

        The environment might refuse those: a default need not be valid, or known to another tool.
        """
        given, kept = self.given or {}, dict(args)
        for name, value in args.items():
            if name not in self.args or not same_json(value, self.args[name]):
                continue
            if name in given:
                kept[name] = given[name] if tool == self.tool else value
            elif tool == self.tool or not Defaults.of(tool, self._tools).declares(name):
                del kept[name]
        return wire.serialize_action(Action(tool, kept))


def same_json(one: Any, other: Any) -> bool:
    """Unlike `==`, this tells 1 from 1.0 and from true, as a strict tool does."""
    return one == other and json.dumps(one, sort_keys=True) == json.dumps(other, sort_keys=True)
