"""Diagnoses a sample of the store's bare episodes, and keeps the result for a while."""

import hashlib
import time
from collections.abc import Sequence
from dataclasses import dataclass, field

from cachetools import FIFOCache

from envrig.v1 import admin_pb2 as admin
from envrig_common.pages.analysis import DiagnosedWeakness
from envrig_common.wording import count
from envrig_server.dashboard.request import PageRequest
from envrig_server.dashboard.trend import FEWEST_DRAWS, Trend, uniform_draws
from envrig_server.store.stats import Draw, NumberedEpisode

_DRAWS_DIAGNOSED = 80
_EPISODES_OF_A_DRAW = 4
_LATEST_DIAGNOSED = 128
_REPLAYS_OF_A_TASK = 8
# A diagnosis is kept for this many times as long as it took, since it slows the proxy's steps.
_KEPT_FOR = 30
_WEAKNESSES_REMEMBERED = 64


def id_of(weakness: DiagnosedWeakness) -> str:
    """It tells apart the weaknesses of one name."""
    text = f"{weakness.name} {weakness.habit}"
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:12]


@dataclass(frozen=True)
class Diagnosis:
    """The weaknesses of a sample of bare episodes."""

    episodes: list[NumberedEpisode]
    """Without their steps."""
    draws: list[list[int]]
    """The places of each uniform draw's episodes, the oldest draw first. Empty if there are few."""
    weaknesses: list[DiagnosedWeakness]
    made_at: float = field(default_factory=time.time)

    @property
    def basis(self) -> str:
        episodes = count(len(self.episodes), "episode")
        if self.draws:
            return f"From {episodes} of {len(self.draws)} uniform draws, spread over the run."
        needed = f"A trend takes {FEWEST_DRAWS} uniform draws."
        return f"From the latest {episodes} with no harness. {needed}"

    def trend(self, weakness: DiagnosedWeakness) -> Trend | None:
        shown = weakness.steps_at_fault.keys()
        return (
            Trend.of([(len(shown & own), len(own)) for own in self.draws]) if self.draws else None
        )


class Diagnoses:
    """Keeps each environment's latest diagnosis, and the last one that had each weakness."""

    def __init__(self) -> None:
        self._latest: dict[str, tuple[float, list[list[int]], Diagnosis]] = {}
        self._last_with: FIFOCache[tuple[str, str], tuple[Diagnosis, DiagnosedWeakness]]
        self._last_with = FIFOCache(_WEAKNESSES_REMEMBERED)

    def of(self, request: PageRequest, draws: Sequence[Draw] | None = None) -> Diagnosis:
        until, sampled, diagnosis = self._latest.get(request.env, (0, [], Diagnosis([], [], [])))
        if (began := time.monotonic()) < until or not request.analyst:
            return diagnosis
        draws = uniform_draws(request.stats) if draws is None else draws
        has_trend = len(draws) >= FEWEST_DRAWS
        sample = _sample(draws) if has_trend else [request.stats.to_diagnose(_LATEST_DIAGNOSED)]
        if sample != sampled:
            diagnosis = _diagnose(request, sample, has_trend)
            until = began + _KEPT_FOR * (time.monotonic() - began)
            self._latest[request.env] = until, sample, diagnosis
            self._remember(request.env, diagnosis)
        return diagnosis

    def last_with(self, env: str, weakness_id: str) -> tuple[Diagnosis, DiagnosedWeakness] | None:
        return self._last_with.get((env, weakness_id))

    def _remember(self, env: str, diagnosis: Diagnosis) -> None:
        for weakness in reversed(diagnosis.weaknesses):
            self._last_with[env, id_of(weakness)] = diagnosis, weakness


def _sample(draws: Sequence[Draw]) -> list[list[int]]:
    """A draw's first episodes are those that opened first, which is no matter of their outcomes."""
    most = min(len(draws), _DRAWS_DIAGNOSED)
    spread = (draws[(2 * place + 1) * len(draws) // (2 * most)] for place in range(most))
    return [sorted(map(int, draw.numbers.split(",")))[:_EPISODES_OF_A_DRAW] for draw in spread]


def _diagnose(request: PageRequest, sample: list[list[int]], has_trend: bool) -> Diagnosis:
    assert request.analyst is not None
    episodes: list[NumberedEpisode] = []
    places = []
    for numbers in sample:
        found = [(n, record) for n in numbers if (record := request.reader.numbered(n))]
        places.append(list(range(len(episodes), len(episodes) + len(found))))
        episodes += found
    failed = {(record.task.id, record.seed) for _, record in episodes if not record.verdict.success}
    replays = map(
        request.reader.numbered, request.stats.passing_replays(failed, _REPLAYS_OF_A_TASK)
    )
    bare = [record for _, record in episodes]
    weaknesses = request.analyst.weaknesses(bare, list(filter(None, replays)))
    heads = [(number, _head(record)) for number, record in episodes]
    return Diagnosis(heads, places if has_trend and all(places) else [], weaknesses)


def _head(record: admin.Trajectory) -> admin.Trajectory:
    """A copy, since a cleared field's memory stays with its message."""
    record.ClearField("steps")
    return admin.Trajectory.FromString(record.SerializeToString())
