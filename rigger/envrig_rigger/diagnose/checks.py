"""What the verdicts' details say of failures and never of successes."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from envrig_rigger.observe.results import masked
from envrig_rigger.observe.traces import Trace

_MOST_LEAVES = 200


class FailedChecks:
    """Picks from a failure's details the check that it failed."""

    def __init__(self, traces: Sequence[Trace]) -> None:
        self._passed = {leaf for t in traces if t.success for leaf in _leaves_of(t)}
        self._failed = Counter(leaf for t in traces if not t.success for leaf in _leaves_of(t))
        self._has_successes = any(trace.success for trace in traces)

    def of(self, trace: Trace) -> str | None:
        """Such as "tests_pass: false". A text must recur, or it may be the task's own answer."""
        telling = [leaf for leaf in _leaves_of(trace) if self._is_telling(*leaf)]
        # A check that is false says more than a text, and a rarer one more than a total does.
        best = min(telling, key=lambda leaf: (leaf[1] != "false", self._failed[leaf]), default=None)
        return best and ": ".join(best)

    def _is_telling(self, path: str, value: str) -> bool:
        if (path, value) in self._passed:
            return False
        if value in ("0", "true"):
            return self._has_successes and any(path == known for known, _ in self._passed)
        return value == "false" or (self._failed[path, value] > 1 and " " in value)


def _leaves_of(trace: Trace) -> list[tuple[str, str]]:
    return list(dict.fromkeys(_leaves("", trace.details)))[:_MOST_LEAVES]


def _leaves(path: str, value: Any) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _leaves(f"{path}.{masked(key)}".lstrip("."), item)
    elif isinstance(value, list):
        for item in value:
            yield from _leaves(path, item)
    elif isinstance(value, str):
        yield path, masked(value)
    elif isinstance(value, bool):
        yield path, json.dumps(value)
    elif value is not None:
        yield path, "not 0" if value else "0"
