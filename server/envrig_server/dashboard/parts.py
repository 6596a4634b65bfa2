"""What the dashboard's pages have in common."""

import datetime
import itertools
from collections.abc import Iterable, Sequence
from urllib.parse import urlencode

from envrig.v1 import admin_pb2 as admin
from envrig_common.pages.markup import Content, Markup, breakable, table, tag
from envrig_common.wording import clip
from envrig_server.dashboard.mixed import mixed_among
from envrig_server.store.stats import EpisodeStats, NumberedEpisode, Results

OUTCOME_NAMES = {
    **{name: name for name in ("success", "failure")},
    **{name: f"{name} fault" for name in ("infrastructure", "verifier")},
    **{name: name for name in ("abandoned", "open", "fork")},
}
MOST_ROWS = 200
"""No table is longer, however many tasks there are."""
_LONGEST_NAME = 160
_SHORT_DIGEST = 19


def link(text: Content, page: str = "./", anchor: str = "", /, **query: object) -> Markup:
    """Relative, so that the pages work behind any prefix."""
    given = urlencode({key: value for key, value in query.items() if value})
    return tag("a", text, href=f"{page}?{given}{f'#{anchor}' * bool(anchor)}")


def name(text: str) -> Content:
    return breakable(clip(text, _LONGEST_NAME))


def task_link(env: str, task: str) -> Content:
    """An open entry has no task."""
    return link(name(task), "task", env=env, id=task) if task else "any task"


def ladder_link(env: str, ladder: str) -> Markup:
    return link(name(ladder), "ladder", env=env, name=ladder)


def weakness_link(env: str, weakness: str) -> Markup:
    return link(name(weakness), "weakness", env=env, name=weakness)


def with_commas(listed: Iterable[Content]) -> Content:
    return [[", " * bool(place), each] for place, each in enumerate(listed)]


def harness_link(env: str, harness: str | None, digest: str) -> Content:
    if not digest:
        return name(harness or "bare")
    return link(name(harness or digest[:_SHORT_DIGEST]), "harness", env=env, digest=digest)


def successes(results: Results, **wanted: str) -> Content:
    """A count, which leads to the episodes that it counts."""
    digest = results.harness_digest
    text = f"{results.successes:,} of {results.scored:,}" if results.scored else "no verdict"
    return link(text, "episodes", **wanted, harness=digest, kind="" if digest else "bare")


def percent(part: float, whole: float = 1) -> str:
    return f"{part / whole:.0%}" if whole else "-"


def share_of_draws(share: float) -> str:
    return "none" if not share else f"{share:.1%}" if share >= 0.001 else "under 0.1%"


def strength(value: float) -> str:
    return f"{round(value, 2):g}"


def outcome(head: admin.Trajectory) -> Markup:
    if head.HasField("verdict"):
        word = "success" if head.verdict.success else "failure"
        return tag(f"span.pill.{word}", f"{word}{', of a fork' * bool(head.forked_from)}")
    if head.HasField("fault") or head.ending == admin.ENDING_INTERRUPTED:
        whose = "verifier" if head.fault.kind == "verifier" else "infrastructure"
        return tag("span.pill.fault", OUTCOME_NAMES[whose])
    return tag("span.pill", "abandoned" if head.ending else "open")


def moment(seconds: float, form: str = "%Y-%m-%d %H:%M:%S") -> str:
    return datetime.datetime.fromtimestamp(seconds, datetime.UTC).strftime(form)


def facts(*listed: Content) -> Markup:
    return tag("p.quiet.facts", (tag("span", fact) for fact in listed if fact))


def folded_table(headings: Sequence[str], rows: Iterable[list[Content]], shown: int) -> Content:
    """The first rows, and further ones behind a fold. It takes no more of them than it needs."""
    listed = list(itertools.islice(rows, MOST_ROWS + 1))
    folded = listed[shown:MOST_ROWS]
    cut = tag("p.quiet", f"Only the first {MOST_ROWS} are listed.") if listed[MOST_ROWS:] else None
    rest = tag("summary", f"{len(folded):,} more"), table(headings, folded), cut
    return [table(headings, listed[:shown]), tag("details", rest) if folded else None]


def episode_table(stats: EpisodeStats, episodes: Sequence[NumberedEpisode]) -> Markup:
    mixed = mixed_among(stats, (head.group for _, head in episodes))

    def group(head: admin.Trajectory) -> Content:
        mark: Content = [" ", tag("span.pill", "mixed")] if head.group in mixed else None
        return [link("its group", "group", env=head.env, name=head.group), mark]

    rows: Iterable[list[Content]] = (
        [
            link(f"{number:,}", "episode", number=number),
            outcome(head),
            [task_link(head.env, head.task.id), " (held out)" * head.held_out],
            harness_link(head.env, head.harness, head.harness_digest),
            group(head) if head.group else "none",
            tag("time", moment(head.opened_at)),
        ]
        for number, head in episodes
    )
    return table(("Episode", "Outcome", "Task", "Harness", "Group", "Opened, UTC"), rows)
