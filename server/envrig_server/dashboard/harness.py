"""One harness: its file, its tasks, and what it rewards."""

import json

from envrig.harness.schema import HarnessSpec
from envrig_common.curriculum_notes import EntryNotes
from envrig_common.harness_yaml import harness_text
from envrig_common.pages.markup import Content, tag, with_code
from envrig_server.dashboard import curriculum, rigger
from envrig_server.dashboard.mixed import is_mixed
from envrig_server.dashboard.parts import (
    MOST_ROWS,
    folded_table,
    ladder_link,
    link,
    name,
    percent,
    strength,
    successes,
    task_link,
    weakness_link,
)
from envrig_server.dashboard.request import NoSuchPage, PageRequest
from envrig_server.dashboard.terms import explained
from envrig_server.store.stats import EpisodeFilter

_LATEST_EPISODES = 256
_MOST_COMPARED = 32
_ROWS_SHOWN = 12


def page(request: PageRequest) -> Content:
    request.take_only("digest")
    env, digest = request.env, request.text("digest")
    if (stored := request.reader.harness(digest)) is None:
        raise NoSuchPage("The store has no such harness. A full store drops those long unused.")
    spec = HarnessSpec.model_validate(json.loads(stored.content_json))
    content = spec.content()
    decisions = [
        each for each in request.decisions if digest in (each.harness_digest, each.replaced_digest)
    ]
    entries = (entry for entry in request.curriculum.entries if entry.harness == digest)
    aims = [
        *(EntryNotes.of(entry).weakness for entry in entries),
        *(d.weakness for d in decisions if d.harness_digest == digest),
    ]
    aim = next(filter(None, aims), "")
    return [
        tag("h1", name(stored.name)),
        tag("p", with_code(spec.description or "")),
        tag("p", "It is aimed at the weakness ", weakness_link(env, aim), ".") if aim else None,
        _places_on_ladders(request, digest),
        explained("harness", "winners", "group", "weakness"),
        tag("h2", "What its winners did"),
        _lesson(request, digest),
        _marks(request, digest),
        tag("h2", "Its tasks"),
        _tasks(request, digest),
        rigger.decision_section(request, decisions),
        tag("h2", "Its file"),
        tag("pre.file", harness_text(content)),
        tag(
            "p.quiet",
            "To pin it, save this and name the file in the steering. To ban it, give its name.",
        ),
    ]


def _places_on_ladders(request: PageRequest, digest: str) -> Content:
    return [
        [
            tag(
                "p",
                f"It is the rung of strength {strength(rung.notes.strength)} on the ladder ",
                [ladder_link(request.env, ladder.name), "."],
            ),
            explained("ladder", "rung", "strength"),
        ]
        for ladder in request.ladders.values()
        if (rung := ladder.rungs.get(digest))
    ]


def _lesson(request: PageRequest, digest: str) -> Content:
    """From its latest mixed group, since only the episodes of one task can be compared."""
    stats = request.stats
    for group, rollouts in stats.latest_plays(digest, _LATEST_EPISODES):
        if is_mixed(rollouts, stats.steps_taken):
            records = [request.reader.numbered(each.number) for each in rollouts[:_MOST_COMPARED]]
            lesson = request.analyst.lesson([*filter(None, records)]) if request.analyst else ""
            more = link("See a winner beside a loser", "group", env=request.env, name=group)
            return [tag("p", lesson), tag("p", more) if group else None]
    return tag("p", "It has had no mixed group lately, and so no winner to tell from a loser.")


def _marks(request: PageRequest, digest: str) -> Content:
    rows: list[list[Content]] = [
        [name(mark), f"{scored:,}", percent(wins, scored)]
        for mark, wins, scored in request.stats.by_mark(EpisodeFilter(harness=digest))
    ]
    headings = "Mark", "Scored episodes", "Their success"
    return [tag("h2", "Its marks"), folded_table(headings, rows, _ROWS_SHOWN)] if rows else None


def _tasks(request: PageRequest, digest: str) -> Content:
    env = request.env
    drawn = [entry for entry in request.drawn if entry.harness_digest == digest]
    listed = {entry.task for entry in drawn}
    played = request.stats.by_task(EpisodeFilter(harness=digest), len(listed) + MOST_ROWS + 1)
    rows: list[list[Content]] = [
        [task_link(env, results.name), successes(results, env=env, task=results.name)]
        for results in played
        if results.name not in listed
    ]
    why_not = "The steering bans it." if request.is_banned(digest) else "It is not drawn now."
    heading = "Also played on" if any(listed) else "Last played on"
    return [
        curriculum.entry_table(request, drawn) if drawn else tag("p", why_not),
        folded_table((heading, "Successes"), rows, _ROWS_SHOWN) if rows else None,
    ]
