"""Passes a task as another was passed: the same calls, with this task's values in their place."""

import difflib
import itertools
import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from envrig import Action, AsyncEpisode, EnvironmentInfo
from envrig_rigger.observe.provenance import tokens_in
from envrig_rigger.observe.results import alike, form_of
from envrig_rigger.observe.traces import Trace
from envrig_rigger.play.replays import Replayer
from envrig_rigger.policies.base import Player, PolicyMove, RolloutPolicy
from envrig_rigger.records import TaskRecord
from envrig_rigger.repair.usage import Usage

_MOST_MODELS = 4
_MOST_TOKENS = 400


async def by_analogy(replayer: Replayer, usage: Usage) -> Trace | None:
    """A play that passes the replayer's task, if one of the likest tasks' plays leads to it."""
    for model in _models(replayer.record, usage)[:_MOST_MODELS]:
        if replayer.afford(model.play):
            rollout = await replayer.play(_Imitator(model, usage), tries=1)
            if rollout.success:
                return await replayer.runner.trace(rollout)
    return None


def _models(record: TaskRecord, usage: Usage) -> list[Trace]:
    """The likest first, by the words that they met, and one for each sequence of writes."""
    ours = frozenset[str]().union(*map(_words_met, record.bare.scored[:_MOST_MODELS]))

    def likeness(model: Trace) -> float:
        return len(ours & (theirs := _words_met(model))) / max(1, len(ours | theirs))

    distinct: dict[object, Trace] = {}
    for model in sorted(usage.models, key=likeness, reverse=True):
        distinct.setdefault(tuple(map(usage.kinds.of, filter(usage.writes, model.play))), model)
    return list(distinct.values())


def _words_met(trace: Trace) -> frozenset[str]:
    return form_of(trace.first.text).union(*(form_of(t.observation.text) for t in trace.whole))


class _Imitator(RolloutPolicy):
    """Lays each result beside the model's, to see what stands for each of the model's values."""

    def __init__(self, model: Trace, usage: Usage) -> None:
        self._model = model
        self._usage = usage
        self._ours: dict[str, str] = {}

    async def start(self, episode: AsyncEpisode, info: EnvironmentInfo, seed: int) -> Player:
        moves = map(PolicyMove, self._actions(episode))

        async def play() -> PolicyMove | None:
            return next(moves, None)

        return play

    def _actions(self, episode: AsyncEpisode) -> Iterator[Action]:
        self._compare(self._model.first.text, episode.observation.text)
        for turn in self._model.whole:
            if not self._usage.is_unusual(turn):
                yield (call := Action(turn.action.tool, self._translated(turn.action.args)))
                if not alike(episode.observation.text, turn.observation.text):
                    # It may be an error that passes. If it is none, the replay fails in any case.
                    yield call
                self._compare(turn.observation.text, episode.observation.text)

    def _compare(self, theirs: str, ours: str) -> None:
        old, new = (list(itertools.islice(tokens_in(t), _MOST_TOKENS)) for t in (theirs, ours))
        matcher = difflib.SequenceMatcher(None, [t[0] for t in old], [t[0] for t in new], False)
        for _, start, end, our_start, our_end in matcher.get_opcodes():
            was, now = old[start:end], new[our_start:our_end]
            if was and now and len(was) != len(now):
                self._ours.setdefault(_span(was), _span(now))
            for token, other in zip(was, now, strict=False):
                self._ours.setdefault(token[0], other[0])

    def _translated(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {name: self._translated(item) for name, item in value.items()}
        if isinstance(value, list):
            return list(map(self._translated, value))
        if isinstance(value, str):
            return self._ours.get(value) or self._by_tokens(value)
        number = self._ours.get(str(value), "") if type(value) in (int, float) else ""
        return (
            json.loads(number)
            if re.fullmatch(r"[1-9]\d{0,15}(\.\d+)?", number, re.ASCII)
            else value
        )

    def _by_tokens(self, text: str) -> str:
        for token in reversed(list(tokens_in(text))):
            text = text[: token.start()] + self._ours.get(token[0], token[0]) + text[token.end() :]
        return text


def _span(tokens: Sequence[re.Match[str]]) -> str:
    return tokens[0].string[tokens[0].start() : tokens[-1].end()]
