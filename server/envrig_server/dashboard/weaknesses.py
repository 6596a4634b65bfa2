"""The agent's weaknesses with their trends, and each one's page."""

import hashlib
import time
from collections.abc import Sequence
from dataclasses import dataclass

from envrig.v1 import admin_pb2 as admin
from envrig_common.curriculum_notes import EntryNotes
from envrig_common.pages.analysis import DiagnosedWeakness
from envrig_common.pages.markup import Content, tag, with_code
from envrig_common.wording import count
from envrig_server.dashboard.parts import (
    folded_table,
    harness_link,
    link,
    outcome,
    percent,
    task_link,
)
from envrig_server.dashboard.request import NoSuchPage, PageRequest
from envrig_server.dashboard.terms import explained
from envrig_server.dashboard.trend import FEWEST_DRAWS, Trend, uniform_draws
from envrig_server.store.stats import Draw, NumberedEpisode

_DRAWS_DIAGNOSED = 80
_EPISODES_OF_A_DRAW = 4
_LATEST_DIAGNOSED = 128
_REPLAYS_OF_A_TASK = 8
# A diagnosis is kept for this many times as long as it took, since it slows the proxy's steps.
_KEPT_FOR = 30
_ON_THE_OVERVIEW = 5
_ROWS_SHOWN = 12
_TRENDS = {
    "rising": ("failure", "rising"),
    "risen": ("failure", "has risen"),
    "recovered": ("failure", "is back"),
    "fallen": ("success", "has fallen"),
    "unchanged": ("plain", "no clear change"),
}


@dataclass(frozen=True)
class Diagnosis:
    """The weaknesses of a sample of bare episodes."""

    episodes: list[NumberedEpisode]
    """Without their steps."""
    draws: list[list[int]]
    """The places of each uniform draw's episodes, the oldest draw first. Empty if there are few."""
    weaknesses: list[DiagnosedWeakness]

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
    """Keeps each environment's latest diagnosis."""

    def __init__(self) -> None:
        self._latest: dict[str, tuple[float, list[list[int]], Diagnosis]] = {}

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
        return diagnosis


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


def summary(env: str, diagnosis: Diagnosis) -> Content:
    if not diagnosis.episodes:
        return None
    rows: list[list[Content]] = [
        [
            [link(w.name, "weakness", env=env, id=_id(w)), tag("p", with_code(w.description))],
            f"{len(w.steps_at_fault)} of {len(diagnosis.episodes)}",
            _trend(diagnosis.trend(w)),
        ]
        for w in diagnosis.weaknesses
    ]
    headings = "Weakness", "Episodes", "Earlier to recent"
    return [
        tag("h2", "Weaknesses"),
        tag("p.quiet", diagnosis.basis, " The costliest come first."),
        folded_table(headings, rows, _ON_THE_OVERVIEW) if rows else tag("p", "None was found."),
        explained("weakness"),
    ]


def page(request: PageRequest, diagnoses: Diagnoses) -> Content:
    request.take_only("id")
    diagnosis, wanted = diagnoses.of(request), request.text("id")
    if not (weakness := next((w for w in diagnosis.weaknesses if _id(w) == wanted), None)):
        raise NoSuchPage("The latest diagnosis no longer has this weakness.")
    shown = [(*diagnosis.episodes[place], step) for place, step in weakness.steps_at_fault.items()]
    rows: list[list[Content]] = [
        [
            link(f"{number:,}", "episode", f"step-{step}", number=number, step=step),
            f"step {step}" if step else "not known",
            outcome(head),
            task_link(request.env, head.task.id),
        ]
        for number, head, step in sorted(shown, key=lambda row: -row[0])
    ]
    extent = f"{len(rows)} of {len(diagnosis.episodes)} episodes show it. "
    return [
        tag("h1", weakness.name),
        tag("p", with_code(weakness.description)),
        tag("p.quiet", extent, diagnosis.basis),
        tag("p", "Earlier to recent: ", _trend(trend))
        if (trend := diagnosis.trend(weakness))
        else None,
        explained("weakness", "episode", "uniform draw", "harness"),
        [tag("h2", "Proof"), weakness.proofs[0].markup()] if weakness.proofs else None,
        tag("h2", "Episodes that show it"),
        folded_table(("Episode", "At fault", "Outcome", "Task"), rows, _ROWS_SHOWN),
        tag("h2", f"Harnesses aimed at {weakness.name}"),
        _harnesses(request, weakness.name, {head.task.id for _, head, _ in shown}),
    ]


def _harnesses(request: PageRequest, name: str, showing: set[str]) -> Content:
    """Those that are drawn now come first, and among them those of the tasks that show it."""
    aimed = {}
    for entry in request.curriculum.entries:
        if entry.harness and (notes := EntryNotes.of(entry)).weakness == name:
            aimed[entry.harness, entry.task] = notes.harness, "yes"
    for decision in request.decisions:
        if decision.harness_digest and decision.weakness == name:
            aimed.setdefault((decision.harness_digest, decision.task), (decision.harness, "no"))
    ranked = sorted(aimed.items(), key=lambda pair: (pair[1][1] == "no", pair[0][1] not in showing))
    rows = [
        [harness_link(request.env, harness, digest), task_link(request.env, task), is_drawn]
        for (digest, task), (harness, is_drawn) in ranked
    ]
    if not rows:
        return tag("p", "The rigger has written none.")
    return folded_table(("Harness", "Task", "Drawn now"), rows, _ROWS_SHOWN)


def _trend(trend: Trend | None) -> Content:
    if trend is None:
        return "-"
    style, word = _TRENDS[trend.course]
    rates = f"{percent(trend.earlier.rate)} to {percent(trend.recent.rate)} "
    return [rates, tag(f"span.pill.{style}", word)]


def _id(weakness: DiagnosedWeakness) -> str:
    text = f"{weakness.name} {weakness.habit}"
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:12]
