"""The page of a profile: a chart, and a failure for each perturbation."""

from collections import Counter
from collections.abc import Mapping

from envrig_common.pages.markup import Content, Markup, breakable, document, figures, table, tag
from envrig_common.wording import count
from envrig_rigger.report.episodes import episode
from envrig_rigger.stress.profile import WITHOUT_REPLAYS, Drop, Profile, in_points


def render(profile: Profile, harness_texts: Mapping[str, str]) -> str:
    ticks = tag("p.ticks", (tag("span", f"{n}%") for n in range(0, 101, 25)))
    legend = (
        "A ring is the success of a perturbation's tasks with no harness, and a dot under it. "
        "The shade is the 95% interval of the difference."
    )
    chart: Content = [
        tag("p.quiet", legend),
        tag("div.plot", tag("div"), ticks),
        map(_row, profile.drops),
    ]
    skipped = table(("Perturbation", "Reason"), profile.skipped.items())
    return document(
        f"envrig stress: {profile.env}",
        tag("h1", f"How this agent copes with trouble in {profile.env}"),
        tag("p.quiet", "Policy ", breakable(profile.policy)),
        tag("p", tag("b", profile.headline())),
        None if profile.by_replay else tag("p.warning", WITHOUT_REPLAYS),
        _figures(profile),
        [tag("h2", "Success under each perturbation"), chart] if profile.drops else None,
        (_card(drop, harness_texts[drop.harness.name]) for drop in profile.drops),
        [tag("h2", "Skipped"), skipped] if profile.skipped else None,
    )


def _figures(profile: Profile) -> Markup:
    rate, clear = profile.bare_rate, sum(drop.is_clear for drop in profile.drops)
    unplayed = f"; {profile.not_played:,} more are over the budget" * bool(profile.not_played)
    return figures(
        (
            f"{rate.rate:.0%}" if rate else "?",
            f"success bare, on {count(len(profile.tasks), 'task')}",
        ),
        (f"{clear} of {len(profile.drops)}", "perturbations have a clear effect"),
        (f"{profile.rollouts:,}", f"rollouts{unplayed}"),
        (f"{len(profile.faults):,}", "faults, never scored"),
    )


def _row(drop: Drop) -> Markup:
    before, after = _x(drop.bare), _x(drop.success)
    high, low = (min(1, max(0, drop.bare - end)) for end in drop.interval)
    track = tag(
        "svg",
        tag("title", f"{drop.bare:.0%} bare, and {drop.success:.0%} under {drop.name}"),
        tag("rect.band", x=_x(low), width=_x(high - low), y="20%", height="60%"),
        tag("line.rule", x1=0, x2="100%", y1="50%", y2="50%"),
        tag("line.move", x1=before, x2=after, y1="50%", y2="50%"),
        tag("circle.before", cx=before, cy="50%", r=5),
        tag("circle.after", cx=after, cy="50%", r=5.5),
        role="img",
    )
    name = tag("div", tag("a", drop.name, href=f"#{drop.name}"))
    return tag("div.plot", name, track, tag("div", _extent(drop)))


def _card(drop: Drop, harness_text: str) -> Markup:
    certified, example = drop.certified, drop.example
    tasks = f"{count(len(drop.played), 'rollout')} of {count(len(certified.harnesses), 'task')}"
    failure: Content = example and episode(f"A failure of {example.task}", example.trace)
    reasons = Counter(certified.refusals.values()).most_common()
    refused = tag("ul", (tag("li", f"{count(n, 'task')}: {reason}") for reason, n in reasons))
    left_out = tag("summary", f"Not used on {count(len(certified.refusals), 'task')}")
    return tag(
        "section.card",
        tag(
            "h3",
            drop.name,
            " ",
            tag("span.pill.failure" if drop.is_clear else "span.pill", _extent(drop)),
        ),
        tag("p", drop.description),
        tag(
            "p.quiet",
            f"{drop.success:.0%} in {tasks}, against {drop.bare:.0%} bare. ",
            certified.evidence,
        ),
        failure,
        tag(
            "details",
            tag("summary", f"harnesses/{drop.harness.name}.yaml"),
            tag("pre.file", harness_text),
        ),
        tag("details", left_out, refused) if reasons else None,
        id=drop.name,
    )


def _extent(drop: Drop) -> str:
    low, high = map(in_points, drop.interval)
    return f"drop {in_points(drop.drop)} ({low} to {high})"


def _x(rate: float) -> str:
    return f"{rate:.1%}"
