"""A list of tools, kept once for all the episodes that are offered it."""

import functools
from collections.abc import Iterable, Iterator

from envrig.v1 import values_pb2 as pb

_REMEMBERED = 1024


class ToolSet:
    """Never changes. It is hashed by identity, and so is a cheap key for a cache."""

    def __init__(self, serialized: bytes) -> None:
        self.serialized = serialized
        """As a ToolList."""
        self._tools = list(pb.ToolList.FromString(serialized).tools)
        self.schemas = {tool.name: tool.parameters_json for tool in reversed(self._tools)}
        self.names = frozenset(self.schemas)

    @staticmethod
    def of(tools: Iterable[pb.Tool]) -> "ToolSet":
        return _shared(pb.ToolList(tools=tools).SerializeToString())

    def without(self, names: tuple[str, ...]) -> "ToolSet":
        return _without(self, names)

    def __iter__(self) -> Iterator[pb.Tool]:
        return iter(self._tools)


NO_TOOLS = ToolSet(b"")
_shared = functools.lru_cache(maxsize=_REMEMBERED)(ToolSet)


@functools.lru_cache(maxsize=_REMEMBERED)
def _without(tools: ToolSet, names: tuple[str, ...]) -> ToolSet:
    return ToolSet.of(tool for tool in tools if tool.name not in names)
