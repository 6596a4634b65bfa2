"""One task: how it is drawn, how the agent has done on it, and what the rigger has tried."""

from collections.abc import Sequence

from envrig_common.pages.markup import Content, tag
from envrig_common.steering.shares import DrawnEntry
from envrig_server.dashboard import curriculum, rigger
from envrig_server.dashboard.parts import (
    MOST_ROWS,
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


def page(request: PageRequest) -> Content:
    request.take_only("id")
    env, task = request.env, request.text("id")
    within = EpisodeFilter(task=task)
    entries = [entry for entry in request.drawn if entry.task == task]
    decisions = [each for each in request.decisions if each.task == task]
    rows: list[list[Content]] = [
        [harness_link(env, r.harness, r.harness_digest), successes(r, env=env, task=task)]
        for r in request.stats.by_task(within, MOST_ROWS + 1)
    ]
    played = [
        tag("h2", "How the agent has done"),
        folded_table(("Harness", "Successes"), rows, _ROWS_SHOWN),
        tag("h2", "Latest episodes"),
        episode_table(request.stats, request.stats.episodes(within, _ROWS_SHOWN)),
        tag("p", link("All of them", "episodes", env=env, task=task)),
    ]
    return [
        tag("h1", "Task ", name(task)),
        tag("h2", "In the curriculum"),
        _standing(request, task, entries),
        explained("curriculum", "draw", "uniform draw", "harness", "bare", "group", "mixed"),
        rigger.decision_section(request, decisions),
        played if rows else tag("p", "The agent has not played it yet."),
    ]


def _standing(request: PageRequest, task: str, entries: Sequence[DrawnEntry]) -> Content:
    if request.stats.is_held_out(task):
        return [tag("p", "It is held out, so it is never drawn."), explained("held out")]
    if task in request.bans.tasks:
        return [tag("p", "The steering bans it, so it is never drawn."), explained("steering")]
    if entries:
        return curriculum.entry_table(request, entries)
    if any(e.task == task and request.is_banned(e.harness) for e in request.curriculum.entries):
        return [tag("p", "The steering bans its entry's harness."), explained("steering")]
    if task in request.curriculum.skipped_tasks:
        return tag(
            "p", "No entry of its own is drawn, and the curriculum leaves it out of uniform draws."
        )
    if any(not entry.task for entry in request.drawn):
        return tag("p", "It can come up in uniform draws, and under harnesses that fit any task.")
    return tag("p", "No entry of its own is drawn, so only a uniform draw can bring it.")
