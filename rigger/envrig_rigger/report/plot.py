"""Each task's success before and after, as a row with a small SVG."""

from collections.abc import Collection, Sequence

from envrig_common.pages.markup import Content, Markup, breakable, tag
from envrig_rigger.observe.band import Band
from envrig_rigger.records import TaskRecord
from envrig_rigger.report.findings import why_not_kept


def before_and_after(records: Sequence[TaskRecord], band: Band, rare: Collection[str]) -> Content:
    measured = sorted((r for r in records if r.bare.scored), key=lambda r: r.bare.tally.rate)
    ticks = tag("p.ticks", (tag("span", f"{n}%") for n in range(0, 101, 25)))
    return [tag("div.plot", tag("div"), ticks), (_row(record, band, rare) for record in measured)]


def _row(record: TaskRecord, band: Band, rare: Collection[str]) -> Markup:
    kept, before = record.kept, _x(record.bare.tally.rate)
    outcome: Content = "Kept bare" if kept else why_not_kept(record, rare)
    marks: list[Content] = [tag("circle.before", cx=before, cy="50%", r=5)]
    if kept and (candidate := kept.candidate):
        after, outcome = _x(kept.tally.rate), tag("a", candidate.name, href=f"#{candidate.name}")
        move = tag("line.move", x1=before, x2=after, y1="50%", y2="50%")
        marks = [move, marks, tag("circle.after", cx=after, cy="50%", r=5.5)]
    under = f"; harnessed, {kept.tally}" if kept and kept.candidate else ""
    track = tag(
        "svg",
        tag("title", f"Bare, {record.bare.tally}{under}"),
        tag("rect.band", x=_x(band.low), width=_x(band.high - band.low), height="100%"),
        tag("line.rule", x1=0, x2="100%", y1="50%", y2="50%"),
        marks,
        role="img",
    )
    cells = tag("div", breakable(record.task)), track, tag("div", outcome)
    return tag("div.plot" if kept else "div.plot.dropped", cells)


def _x(rate: float) -> str:
    return f"{rate:.1%}"
