"""What is being drawn, by the curriculum and the steering."""

from collections.abc import Sequence

from envrig.errors import suggest
from envrig_common.pages.markup import Content, tag, with_code
from envrig_common.steering.shares import DrawnEntry
from envrig_server.dashboard.parts import (
    MOST_ROWS,
    folded_table,
    harness_link,
    name,
    share_of_draws,
    successes,
    task_link,
)
from envrig_server.dashboard.request import PageRequest
from envrig_server.dashboard.rungs import ladder_of
from envrig_server.dashboard.terms import explained, is_term

_ENTRIES_SHOWN = 8
_BANS_SHOWN = 20


def section(request: PageRequest) -> Content:
    """The ladders have a section of their own, so their rungs are left out."""
    uniform, entries = request.shares
    others = [entry for entry in entries if not ladder_of(entry)]
    version = request.curriculum.version
    lead = f"Version {version:,}." if version else "There is none yet."
    parts = {
        "the ladders": sum(ladder.share for ladder in request.ladders.values()),
        "the entries below": sum(entry.share for entry in others),
    }
    rest = " and ".join(f"{share:.0%} go to {what}" for what, share in parts.items() if share)
    return [
        tag("h2", "Curriculum"),
        tag("p.quiet", f"{lead} {uniform:.0%} of draws are uniform{'; ' * bool(rest)}{rest}."),
        _bans(request),
        _unmatched_bans(request),
        entry_table(request, others) if others else None,
        explained("curriculum", "draw", "harness", "bare", "steering", "remedy"),
    ]


def entry_table(request: PageRequest, entries: Sequence[DrawnEntry]) -> Content:
    """Its successes are the store's own counts, as the list behind each has them."""
    env, entries = request.env, entries[: MOST_ROWS + 1]
    of_tasks = request.stats.of_tasks({entry.task for entry in entries if entry.task})
    of_open = request.stats.of_harnesses({e.harness_digest for e in entries if not e.task})

    def row(entry: DrawnEntry) -> list[Content]:
        task, digest = entry.task, entry.harness_digest
        results = of_tasks.get((task, digest)) if task else of_open.get(digest)
        return [
            task_link(env, task) if task else name(entry.tasks),
            [
                harness_link(env, request.harness(digest).name, digest),
                tag("p.quiet", with_code(entry.description)),
            ],
            share_of_draws(entry.share),
            tag("span.pill", entry.state) if entry.state else "-",
            successes(results, env=env, task=task) if results else "not played yet",
        ]

    headings = "Task", "Harness", "Draws", "State", "Successes"
    states = filter(is_term, (entry.state for entry in entries))
    return [folded_table(headings, map(row, entries), _ENTRIES_SHOWN), explained(*states, "band")]


def _bans(request: PageRequest) -> Content:
    def line(kind: str, banned: frozenset[str]) -> Content:
        first = sorted(banned)[:_BANS_SHOWN]
        shown = [task_link(request.env, each) if kind == "tasks" else name(each) for each in first]
        shown += [f"and {len(banned) - len(first):,} more"] * (len(banned) > len(first))
        return tag("p.facts", f"The steering bans the {kind}:", (tag("span", s) for s in shown))

    bans = request.bans
    kinds = {"tasks": bans.tasks, "remedies": bans.remedies, "harnesses": bans.harnesses}
    return [line(kind, banned) for kind, banned in kinds.items() if banned]


def _unmatched_bans(request: PageRequest) -> Content:
    """The proxy accepts any name, since the rigger may have yet to write that harness."""
    if not request.bans.harnesses:
        return None
    known = request.stats.harness_names()
    known += [(each.harness, each.harness_digest) for each in request.decisions if each.harness]
    names = [*request.ladders, *sorted({harness for harness, _ in known})]
    return [
        tag(
            "p.warning",
            ["The ban of ", tag("b", name(ban)), " matches no harness so far; "],
            suggest(ban, names),
        )
        for ban in request.bans.unmatched(known)[:_BANS_SHOWN]
    ]
