"""What the live rigger has decided, with its reasons, until that is reported."""

import time
from collections import Counter, deque

from envrig.v1 import admin_pb2 as admin
from envrig_common.wording import clip
from envrig_rigger.records import Variant

_MOST_WAITING = 500
_LONGEST_REASON = 1000


class DecisionLog:
    """`counts` has each kind of decision since the start."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self._waiting: deque[admin.RiggerDecision] = deque(maxlen=_MOST_WAITING)

    def add(self, kind: str, task: str, variant: Variant, reason: str, digest: str = "") -> None:
        """`variant` is what was decided on, and `digest` that of its harness if a proxy has it."""
        self.counts[kind] += 1
        sentence = clip(f"{reason[:1].upper()}{reason[1:].rstrip('.')}.", _LONGEST_REASON)
        decision = admin.RiggerDecision(
            decided_at=time.time(), task=task, kind=kind, reason=sentence, harness_digest=digest
        )
        if candidate := variant.candidate:
            decision.harness, decision.weakness = candidate.name, candidate.weakness
        self._waiting.append(decision)

    def take(self) -> list[admin.RiggerDecision]:
        taken = list(self._waiting)
        self._waiting.clear()
        return taken
