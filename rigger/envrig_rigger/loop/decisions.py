"""What the loop has changed, with its reasons, until that is reported."""

import time
from collections import Counter, deque
from typing import NamedTuple

from envrig_common.wording import clip
from envrig_rigger.records import Candidate

_MOST_WAITING = 500
_LONGEST_REASON = 1000


class Decision(NamedTuple):
    """As a `RiggerDecision`. One about an open ladder has no task."""

    decided_at: float
    kind: str
    task: str
    reason: str
    harness: Candidate | None
    replaced: Candidate | None


class DecisionLog:
    """`counts` has each kind of decision since the start."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self._waiting: deque[Decision] = deque(maxlen=_MOST_WAITING)

    def add(
        self,
        kind: str,
        task: str,
        harness: Candidate | None,
        reason: str,
        replaced: Candidate | None = None,
    ) -> None:
        self.counts[kind] += 1
        sentence = clip(f"{reason[:1].upper()}{reason[1:].rstrip('.')}.", _LONGEST_REASON)
        self._waiting.append(Decision(time.time(), kind, task, sentence, harness, replaced))

    def take(self) -> list[Decision]:
        taken = list(self._waiting)
        self._waiting.clear()
        return taken
