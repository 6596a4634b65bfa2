"""One task: how it is drawn, how the agent has done on it, and what the rigger has tried."""

from envrig_common.pages.markup import Content, tag
from envrig_server.dashboard import curriculum, rigger
from envrig_server.dashboard.parts import (
    episode_table,
    folded_table,
    harness_link,
    link,
    name,
    successes,
)
from envrig_server.dashboard.request import PageRequest
from envrig_server.dashboard.terms import explained
from envrig_server.store.stats import EpisodeFilter

_ROWS_SHOWN = 12
_DECISIONS_SHOWN = 20


def page(request: PageRequest) -> Content:
    request.take_only("id")
    env, task = request.env, request.text("id")
    within = EpisodeFilter(task=task)
    drawn = [entry for entry in curriculum.drawn_entries(request)[1] if entry.task == task]
    decisions = [each for each in request.decisions if each.task == task][:_DECISIONS_SHOWN]
    rows: list[list[Content]] = [
        [harness_link(env, r.harness, r.harness_digest), successes(r, env=env, task=task)]
        for r in request.stats.by_task(within)
    ]
    played = [
        tag("h2", "How the agent has done"),
        folded_table(("Harness", "Successes"), rows, _ROWS_SHOWN),
        tag("h2", "Latest episodes"),
        episode_table(request.stats.episodes(within, _ROWS_SHOWN)),
        tag("p", link("All of them", "episodes", env=env, task=task)),
    ]
    unlisted = tag(
        "p", "It has no entry, so only a uniform draw can bring it, unless it is banned."
    )
    return [
        tag("h1", "Task ", name(task)),
        tag("h2", "In the curriculum"),
        curriculum.entry_table(request, drawn, within) if drawn else unlisted,
        explained("curriculum", "draw", "uniform draw", "harness", "bare", "group"),
        rigger.decision_section(env, decisions),
        played if rows else tag("p", "The agent has not played it yet."),
    ]
