"""A solution: actions that pass the verifier on one task and seed, as a replay has shown."""

from dataclasses import dataclass
from typing import Any, Literal, Self

from envrig import Action
from envrig_rigger.observe.traces import Trace

Source = Literal["expert", "environment", "file", "teacher", "agent", "search"]


@dataclass(frozen=True, kw_only=True)
class Solution:
    """Checked actions, with what the bare task answered to each."""

    trace: Trace
    """Its replay on the bare task. It has an invalid turn only where the next tries it again, or
    the replay goes wrong without it."""
    source: Source
    needed: frozenset[int]
    """The turns without which the verifier fails it, and any that no replay was spent on. The
    others are lookups and checks."""
    grounded: bool
    """Whether each argument comes from something in sight. If not, it is never an example."""

    @property
    def actions(self) -> list[Action]:
        return self.trace.actions

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Self:
        trace, needed = Trace.from_json(fields["trace"]), frozenset(fields["needed"])
        return cls(trace=trace, source=fields["source"], needed=needed, grounded=fields["grounded"])

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"trace": self.trace.to_json(), "needed": sorted(self.needed)}
