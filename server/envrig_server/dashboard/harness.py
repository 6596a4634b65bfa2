"""One harness: its file, its tasks, and what it rewards."""

import json

from envrig.harness.schema import HarnessSpec
from envrig_common.curriculum_notes import EntryNotes
from envrig_common.harness_yaml import harness_text
from envrig_common.pages.markup import Content, tag
from envrig_server.dashboard import curriculum, rigger
from envrig_server.dashboard.group import best_and_worst
from envrig_server.dashboard.parts import folded_table, link, name, percent, successes, task_link
from envrig_server.dashboard.request import NoSuchPage, PageRequest
from envrig_server.dashboard.terms import explained
from envrig_server.store.stats import EpisodeFilter, NumberedEpisode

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
    decisions = [each for each in request.decisions if each.harness_digest == digest]
    entries = (entry for entry in request.curriculum.entries if entry.harness == digest)
    aims = [*(EntryNotes.of(entry).weakness for entry in entries), *(d.weakness for d in decisions)]
    aim = next(filter(None, aims), "")
    return [
        tag("h1", name(stored.name)),
        tag("p", spec.description or "", f" It is aimed at the weakness {aim}." * bool(aim)),
        explained("harness", "winners", "group", "weakness"),
        tag("h2", "What its winners did"),
        _lesson(request, digest),
        _marks(request, digest),
        tag("h2", "Its tasks"),
        _tasks(request, digest),
        rigger.decision_section(env, decisions),
        tag("h2", "Its file"),
        tag("pre.file", harness_text(content)),
        tag(
            "p.quiet",
            "To pin it, save this and name the file in the steering. To ban it, give its name.",
        ),
    ]


def _lesson(request: PageRequest, digest: str) -> Content:
    """From its latest mixed group, since only the episodes of one task can be compared."""
    groups: dict[tuple[str, str, int], list[NumberedEpisode]] = {}
    for number, head in request.stats.episodes(EpisodeFilter(harness=digest), _LATEST_EPISODES):
        if head.HasField("verdict") and not head.forked_from:
            groups.setdefault((head.group, head.task.id, head.seed), []).append((number, head))
    for (group, _, _), episodes in groups.items():
        if all(best_and_worst(episodes)):
            records = list(
                filter(None, (request.reader.numbered(n) for n, _ in episodes[:_MOST_COMPARED]))
            )
            lesson = request.analyst.lesson(records) if request.analyst else ""
            more = link("See a winner beside a loser", "group", env=request.env, name=group)
            return [tag("p", lesson), tag("p", more) if group else None]
    return tag("p", "It has had no mixed group, and so no winner to tell from a loser.")


def _marks(request: PageRequest, digest: str) -> Content:
    rows: list[list[Content]] = [
        [name(mark), f"{scored:,}", percent(wins, scored)]
        for mark, wins, scored in request.stats.by_mark(EpisodeFilter(harness=digest))
    ]
    headings = "Mark", "Scored episodes", "Their success"
    return [tag("h2", "Its marks"), folded_table(headings, rows, _ROWS_SHOWN)] if rows else None


def _tasks(request: PageRequest, digest: str) -> Content:
    env, within = request.env, EpisodeFilter(harness=digest)
    drawn = [e for e in curriculum.drawn_entries(request)[1] if e.harness_digest == digest]
    listed = {entry.task for entry in drawn}
    rows: list[list[Content]] = [
        [task_link(env, results.name), successes(results, env=env, task=results.name)]
        for results in request.stats.by_task(within)
        if results.name not in listed
    ]
    return [
        curriculum.entry_table(request, drawn, within)
        if drawn
        else tag("p", "It is not drawn now."),
        folded_table(("Also played on", "Successes"), rows, _ROWS_SHOWN) if rows else None,
    ]
