"""Tells what an environment's steering forbids."""

import re
from dataclasses import dataclass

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
