"""Tells what the steering forbids."""

import functools
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from envrig.v1 import admin_pb2 as admin

# The rigger names a harness after its remedy. A step limit on top of one adds "tight-".
_NAME_OF_THE_RIGGERS = re.compile(r"(?P<limit>tight-(?!budget))?(?P<remedy>.+)-[0-9a-f]{8}")
_LONGEST_REMEDY = 60
DESIGNED = "designed"
"""The remedy of every ladder from a file. Its harnesses' names begin with this."""


def as_remedy(name: str) -> str:
    """What the rigger makes of the name of a user's candidate, before it adds eight hex digits."""
    return re.sub(r"[^A-Za-z0-9_-]", "-", name)[:_LONGEST_REMEDY]


@dataclass(frozen=True)
class Bans:
    """By default there is none."""

    tasks: frozenset[str] = frozenset()
    harnesses: frozenset[str] = frozenset()
    remedies: frozenset[str] = frozenset()

    @classmethod
    def of(cls, steering: admin.EnvironmentSteering) -> "Bans":
        listed = steering.banned_tasks, steering.banned_harnesses, steering.banned_remedies
        return cls(*map(frozenset, listed))

    def forbids(self, name: str, digest: str) -> bool:
        """Whether the harness is banned: by itself, by its remedy, or as a user's candidate."""
        if name in self.harnesses or digest in self.harnesses:
            return True
        stems = _stems(name)
        is_limited = len(stems) > 1
        if name.startswith(f"{DESIGNED}-") and stems:
            stems.add(DESIGNED)
        return not stems.isdisjoint(self._banned_stems) or (
            is_limited and "tight-budget" in self.remedies
        )

    def unmatched(self, known: Iterable[tuple[str, str]]) -> list[str]:
        """The banned harnesses that match none of these names and digests."""
        exact, stems = set[str](), set[str]()
        for name, digest in known:
            exact |= {name, digest}
            stems |= _stems(name)
        return sorted(ban for ban in self.harnesses - exact if as_remedy(ban) not in stems)

    @functools.cached_property
    def _banned_stems(self) -> frozenset[str]:
        return frozenset([*self.remedies, *map(as_remedy, self.harnesses)])


def _stems(name: str) -> set[str]:
    """The name without the rigger's digits, and also without its prefix for a step limit."""
    if not (parts := _NAME_OF_THE_RIGGERS.fullmatch(name)):
        return set()
    return {parts["remedy"], (parts["limit"] or "") + parts["remedy"]}


def bans_of(steering: admin.Steering) -> dict[str, Bans]:
    """Of each environment that has any."""
    every = {own.env: Bans.of(own) for own in steering.environments}
    return {env: bans for env, bans in every.items() if bans != Bans()}


def is_banned(
    bans: Mapping[str, Bans], env: str, name: str, digest: str, legs: Iterable[tuple[str, str]]
) -> bool:
    """Whether a draw of `env` is, by its harness or by any leg's environment and task."""
    if env in bans and bans[env].forbids(name, digest):
        return True
    return any(task in bans[own].tasks for own, task in legs if own in bans)


def chained_tasks(layers: Iterable[Mapping[str, Any]], env: str) -> Iterator[tuple[str, str]]:
    """The environment and the task of each leg that these layers add to an episode of `env`."""
    chains = (layer["chain"]["then"] for layer in layers if "chain" in layer)
    return ((leg.get("env", env), leg["task"]) for legs in chains for leg in legs)
