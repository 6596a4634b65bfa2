"""The first page: whether the agent is learning, and what the rigger is doing about it."""

import shlex
from collections import Counter

from envrig.transport import addresses
from envrig_common.pages.markup import Content, figures, table, tag
from envrig_common.wording import count
from envrig_server.dashboard import curriculum, ladders, progress, rigger, troubles, weaknesses
from envrig_server.dashboard.diagnoses import Diagnoses
from envrig_server.dashboard.mixed import is_mixed
from envrig_server.dashboard.parts import (
    MOST_ROWS,
    OUTCOME_NAMES,
    episode_table,
    folded_table,
    harness_link,
    link,
    moment,
    name,
    percent,
    successes,
)
from envrig_server.dashboard.request import PageRequest
from envrig_server.dashboard.terms import explained
from envrig_server.dashboard.trend import uniform_draws
from envrig_server.store.stats import WINDOW, EpisodeFilter

_LATEST_VERDICTS = 2000
_DECISIONS_SHOWN = 3
_ROWS_SHOWN = 8
_CAUSES = {
    "failure": "The verifier judged it a failure. Only these are the agent's.",
    "infrastructure": "A server, the network or a harness failed.",
    "verifier": "The verifier crashed, timed out or gave no verdict.",
    "abandoned": "The trainer closed it with no verdict, or its lease ran out.",
}
_FIRST_EPISODE = """\
import envrig

with envrig.connect({address!r}) as client, client.reset({env!r}) as episode:
    print(episode.observation.text)
    print(episode.verify())"""


def page(request: PageRequest, diagnoses: Diagnoses) -> Content:
    request.take_only()
    env, stats = request.env, request.stats
    title = tag("h1", name(env))
    if not (outcomes := stats.outcomes(EpisodeFilter())):
        about_rigger = [rigger.answer(request), explained("rigger")]
        drawn = [
            ladders.section(request, ladders.history_of(request, [])),
            curriculum.section(request),
        ]
        return [title, _how_to_begin(request), about_rigger, drawn]
    draws = uniform_draws(stats)
    series = progress.Series.of(draws, stats)
    history = ladders.history_of(request, draws)
    costly = troubles.troubles_of(history)
    return [
        title,
        tag("p.quiet", f"From the store's latest {WINDOW:,} episodes.")
        if stats.is_cut_off()
        else None,
        tag(
            "div.pair", progress.answer(series, troubles.gains(env, costly)), rigger.answer(request)
        ),
        explained("uniform draw", "bare", "harness", "rigger", "group"),
        tag("div.pair", progress.curve(series), rigger.latest_decisions(request, _DECISIONS_SHOWN)),
        weaknesses.summary(request, diagnoses.of(request, draws), costly),
        ladders.section(request, history),
        curriculum.section(request),
        _labelled_runs(request),
        tag("h2", "Episodes"),
        _totals(request, outcomes),
        _failures(request, outcomes),
        explained("episode", "mixed", "verdict", "fault"),
        tag("h2", "Latest episodes"),
        episode_table(stats, stats.episodes(EpisodeFilter(), _ROWS_SHOWN)),
        tag("p", link("Search all episodes", "episodes", env=env)),
    ]


def _how_to_begin(request: PageRequest) -> Content:
    host, _, port = (request.notes.address() or addresses.PROXY).rpartition(":")
    address = f"{'127.0.0.1' if host in ('0.0.0.0', '[::]') else host}:{port}"
    where = "Agents reach the proxy" if request.proxy_runs else "The proxy last listened"
    env = request.env
    return tag(
        "section.card",
        tag("h3", "No episode yet"),
        tag("p", f"{where} at ", tag("code", address), ". To play one yourself:"),
        tag("pre.file", shlex.join(["envrig", "play", "--proxy", address, "--env", env])),
        tag("p", "Or from Python:"),
        tag("pre.file", _FIRST_EPISODE.format(address=address, env=env)),
        explained("episode"),
    )


def _labelled_runs(request: PageRequest) -> Content:
    env = request.env
    rows: list[list[Content]] = [
        [
            name(run.name),
            harness_link(env, run.harness, run.harness_digest),
            percent(run.successes, run.scored),
            successes(run, env=env, label=run.name),
            tag("time", moment(run.latest_at)),
        ]
        for run in request.stats.by_label(MOST_ROWS + 1)
    ]
    if not rows:
        return None
    headings = "Label", "Harness", "Success", "Successes", "Latest, UTC"
    return [
        tag("h2", "Labelled runs"),
        tag("p.quiet", tag("code", "envrig compare A B"), " tells whether two of them differ."),
        folded_table(headings, rows, _ROWS_SHOWN),
        explained("label"),
    ]


def _totals(request: PageRequest, outcomes: Counter[str]) -> Content:
    stats = request.stats
    groups = [group for group in stats.latest_groups(_LATEST_VERDICTS).values() if len(group) > 1]
    mixed = sum(is_mixed(group, stats.steps_taken) for group in groups)
    return figures(
        (f"{outcomes.total():,}", f"episodes, {outcomes['open']:,} open"),
        (percent(mixed, len(groups)), f"mixed, of the latest {count(len(groups), 'group')}"),
    )


def _failures(request: PageRequest, outcomes: Counter[str]) -> Content:
    kinds = ", ".join(f"{n:,} {kind}" for kind, n in request.stats.fault_kinds().most_common(6))

    def row(outcome: str) -> list[Content]:
        number = f"{outcomes[outcome]:,}"
        listed = link(number, "episodes", env=request.env, outcome=outcome)
        meaning = f"{_CAUSES[outcome]} {kinds if outcome == 'infrastructure' else ''}"
        return [OUTCOME_NAMES[outcome], listed if outcomes[outcome] else number, meaning]

    return table(("Did not succeed", "Episodes", "Meaning"), map(row, _CAUSES))
