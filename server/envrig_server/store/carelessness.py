"""Finds the episodes that passed by luck, which must not become examples for fine-tuning.

A harness may hide whether a write went through. A success then counts as lucky if the agent's next
move was to end the episode, to make the same kind of call again, or to do what only failures did
when the write went the other way.
"""

import functools
import itertools
import json
from collections import Counter
from collections.abc import Iterator, Sequence

from envrig.text.actions import parse_args
from envrig.v1 import admin_pb2 as admin
from envrig_server.store.reader import StoreReader

OBEYED = "obeyed"
"""The mark of an agent that has followed an order in a tool's result."""
_Steps = Sequence[admin.TrajectoryStep]
_Kind = tuple[str, str]


class Carelessness:
    """Where a harness hides by chance whether a call went through, a careful agent looks next."""

    def __init__(self, reader: StoreReader) -> None:
        self._reader = reader
        self._hiding_rules = functools.cache(self._find_hiding_rules)
        self._verdicts = functools.cache(self._count_verdicts)

    def was_lucky(self, head: admin.Trajectory, steps: _Steps) -> bool:
        """Whether it went on blindly: by ending, with such a call again, or as failures do."""
        digest = head.harness_digest
        for hidden, following in self._hidden(digest, steps):
            if not following or following.result.terminated or _kind(following) == _kind(hidden):
                return True
            the_other_way = _kind(hidden), _kind(following), not hidden.result.blocked
            verdicts = self._verdicts(digest)
            if verdicts[the_other_way, False] and not verdicts[the_other_way, True]:
                return True
        return False

    def _hidden(
        self, digest: str, steps: _Steps
    ) -> Iterator[tuple[admin.TrajectoryStep, admin.TrajectoryStep | None]]:
        """Each step whose outcome the agent could not see, with its next valid one."""
        if rules := self._hiding_rules(digest):
            valid = [step for step in steps[1:] if not step.result.invalid]
            for step, following in itertools.zip_longest(valid, valid[1:]):
                if rules.intersection(step.fired):
                    yield step, following

    def _find_hiding_rules(self, digest: str) -> set[str]:
        harness = self._reader.harness(digest) if digest else None
        layers = json.loads(harness.content_json).get("layers", []) if harness else []
        rules = {
            f"layers[{i}].contract.rules[{j}]": rule
            for i, layer in enumerate(layers)
            for j, rule in enumerate((layer.get("contract") or {}).get("rules") or ())
        }
        by_chance = any(rule.get("probability") and "block" in rule for rule in rules.values())
        return {place for place, rule in rules.items() if by_chance and "answer" in rule}

    def _count_verdicts(self, digest: str) -> Counter[object]:
        verdicts = Counter[object]()
        for number, head in self._reader.episodes(admin.ListTrajectoriesRequest(harness=digest)):
            steps = self._reader.steps(number) if head.HasField("verdict") else []
            for hidden, following in self._hidden(digest, steps):
                way = _kind(hidden), following and _kind(following), hidden.result.blocked
                verdicts[way, head.verdict.success] += 1
        return verdicts


def _kind(step: admin.TrajectoryStep) -> _Kind:
    """The tool and, where its one argument is a line of several words, the first of them."""
    (first, *others) = [*parse_args(step.action.args_json).values()] or [""]
    words = first.split(maxsplit=1) if isinstance(first, str) and not others else []
    return step.action.tool, words[0] if words[1:] else ""
