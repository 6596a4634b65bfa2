"""Tells what the steering forbids."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from envrig.v1 import admin_pb2 as admin

# The rigger names a harness after its remedy. A step limit on top of one adds "tight-".
_NAME_OF_THE_RIGGERS = re.compile(r"(?P<limit>tight-(?!budget))?(?P<remedy>.+)-[0-9a-f]{8}")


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
        """Whether the harness is banned, by itself or by its remedy."""
        if name in self.harnesses or digest in self.harnesses:
            return True
        if not (parts := _NAME_OF_THE_RIGGERS.fullmatch(name)):
            return False
        return parts["remedy"] in self.remedies or bool(
            parts["limit"] and "tight-budget" in self.remedies
        )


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
