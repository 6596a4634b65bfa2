"""What is being drawn, by the curriculum and the steering."""

from collections.abc import Sequence

from envrig.v1 import admin_pb2 as admin
from envrig_common.pages.markup import Content, tag
from envrig_common.steering.messages import of_environment
from envrig_common.steering.shares import DrawnEntry, shares
from envrig_server.dashboard.parts import folded_table, harness_link, name, successes, task_link
from envrig_server.dashboard.request import PageRequest
from envrig_server.dashboard.terms import explained, is_term
from envrig_server.store.stats import EpisodeFilter

_ENTRIES_SHOWN = 8


def drawn_entries(request: PageRequest) -> tuple[float, list[DrawnEntry]]:
    return shares(request.curriculum, request.steering.steering, request.harness)


def section(request: PageRequest) -> Content:
    uniform, entries = drawn_entries(request)
    version = request.curriculum.version
    lead = f"Version {version:,}." if version else "There is none yet."
    return [
        tag("h2", "Curriculum"),
        tag("p.quiet", f"{lead} {uniform:.0%} of draws are uniform."),
        _bans(of_environment(request.steering.steering, request.env)),
        entry_table(request, entries, EpisodeFilter()) if entries else None,
        explained("curriculum", "draw", "harness", "bare", "steering", "remedy"),
    ]


def entry_table(
    request: PageRequest, entries: Sequence[DrawnEntry], within: EpisodeFilter
) -> Content:
    """Its successes are the store's own counts, as the list behind each has them."""
    env = request.env
    played = {(r.name, r.harness_digest): r for r in request.stats.by_task(within)}

    def row(entry: DrawnEntry) -> list[Content]:
        task, digest = entry.task, entry.harness_digest
        results = played.get((task, digest))
        return [
            task_link(env, task),
            [
                harness_link(env, request.harness(digest).name, digest),
                tag("p.quiet", entry.description),
            ],
            f"{entry.share:.1%}",
            tag("span.pill", entry.state) if entry.state else "-",
            successes(results, env=env, task=task) if results else "not played yet",
        ]

    headings = "Task", "Harness", "Draws", "State", "Successes"
    states = filter(is_term, (entry.state for entry in entries))
    return [folded_table(headings, map(row, entries), _ENTRIES_SHOWN), explained(*states, "band")]


def _bans(steering: admin.EnvironmentSteering) -> Content:
    kinds: dict[str, list[Content]] = {
        "tasks": [task_link(steering.env, task) for task in steering.banned_tasks],
        "remedies": list(steering.banned_remedies),
        "harnesses": list(map(name, steering.banned_harnesses)),
    }
    return [
        tag("p.facts", f"The steering bans the {kind}:", (tag("span", each) for each in banned))
        for kind, banned in kinds.items()
        if banned
    ]
