"""The operator's steering as the loop needs it, and how a file of it gets to a proxy."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from envrig import RequestError, SetupError
from envrig.harness.schema import HarnessSpec
from envrig.transport.admin import AdminConnection
from envrig.v1 import admin_pb2 as admin
from envrig_common.steering.bans import Bans, as_remedy, chained_tasks, is_banned
from envrig_common.steering.file import LoadedSteering
from envrig_rigger.loop.ladders import OpenLadder
from envrig_rigger.records import Candidate

BANNED = "the steering bans it"
_MISSES = ("too-easy", "too-hard")


@dataclass(frozen=True)
class LoopSteering:
    """One environment's bans, and the operator's own candidates. By default there is neither."""

    env: str = ""
    bans: Bans = field(default_factory=Bans)
    candidates: Sequence[tuple[admin.OwnCandidate, HarnessSpec]] = ()

    @classmethod
    async def of(cls, own: admin.EnvironmentSteering, proxy: AdminConnection) -> "LoopSteering":
        stored = [await proxy.harness(candidate.harness) for candidate in own.candidates]
        specs = [HarnessSpec.model_validate(json.loads(each.content_json)) for each in stored]
        return cls(own.env, Bans.of(own), list(zip(own.candidates, specs, strict=True)))

    def forbids(self, candidate: Candidate) -> bool:
        if self.bans == Bans():
            return False
        # A digest takes a while, and most bans are by name.
        by_digest = any(name.startswith("sha256:") for name in self.bans.harnesses)
        digest = (
            HarnessSpec.model_validate(candidate.harness(self.env)).digest() if by_digest else ""
        )
        legs = chained_tasks(candidate.layers, self.env)
        return is_banned({self.env: self.bans}, self.env, candidate.name, digest, legs)

    def own_ladders(self, weakness: str) -> list[OpenLadder]:
        """One for each of the operator's candidates, so far with that harness alone."""
        ladders = []
        for wanted, harness in self.candidates:
            top = Candidate(
                remedy=as_remedy(harness.name or ""),
                layers=harness.model_dump(by_alias=True, exclude_defaults=True)["layers"],
                description=harness.description or "A harness of the operator's own.",
                weakness=weakness,
            )
            suits = [miss for miss in _MISSES if wanted.finding in ("", miss)]
            about: dict[str, Any] = {"suits": suits, "tasks": tuple(wanted.tasks), "is_own": True}
            ladders.append(
                OpenLadder(name=top.name, rungs=[replace(top, ladder=top.name)], **about)
            )
        return ladders


async def send(loaded: LoadedSteering, proxy: AdminConnection, *, check_only: bool = False) -> None:
    """Raises SetupError, with the lines at fault, if it does not fit the proxy's environments."""
    try:
        for harness in loaded.harnesses:
            await proxy.put_harness(harness.document.text, harness.document.source, unlisted=True)
        loaded.reject(await proxy.put_steering(loaded.steering, check_only=check_only))
    except RequestError as error:
        raise SetupError(error.message) from None
