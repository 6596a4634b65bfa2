"""Each open ladder as a card: what it costs the agent, and its strength and success over time."""

from collections.abc import Collection, Sequence

from envrig_common.pages.markup import Content, Markup, table, tag
from envrig_rigger.offline.results import LadderResult

_WIDTH, _HEIGHT, _MARGIN = 320, 80, 6


def ladder_cards(results: Sequence[LadderResult], linked: Collection[str]) -> Content:
    """`linked` are the harnesses that have a card of their own."""
    notable = [each for each in results if each.weights or each.costs_success or each.ladder.reason]
    coped = [f"{each.ladder.name} ({each.under})" for each in results if each not in notable]
    return [
        [_card(each, linked) for each in notable],
        tag("p", "The agent's successes under the others: ", ", ".join(coped), ".")
        if coped
        else None,
        None if results else tag("p", "None was tried."),
    ]


def _card(result: LadderResult, linked: Collection[str]) -> Markup:
    ladder = result.ladder
    rows = (
        (
            tag("a", rung.name, href=f"#{rung.name}") if rung.name in linked else rung.name,
            f"{rung.strength:g}",
            str(tally) if (tally := ladder.tally_of(rung)).total else "not played",
            "yes" if rung.name in result.weights else "no",
        )
        for rung in ladder.rungs
    )
    change = f"{result.bare.rate:.0%} bare, {result.under.rate:.0%} under it" if result.drop else ""
    return tag(
        "section.card.ladder",
        tag("h3", ladder.name, " ", tag("span.pill", change) if change else None),
        tag("p", ladder.rungs[0].description, " ", ladder.certificate),
        tag("p.warning", f"Retired: {ladder.reason}.") if ladder.reason else None,
        table(("Harness", "Strength", "Successes", "Drawn for any task"), rows),
        _chart(result),
        tag("p.quiet", "Group by group: the line is the strength, and a dot the agent's success."),
    )


def _chart(result: LadderResult) -> Markup:
    def y(share: float) -> str:
        return f"{_HEIGHT - _MARGIN - share * (_HEIGHT - 2 * _MARGIN):.1f}"

    stride = _WIDTH / len(result.history)
    steps, dots = [], []
    for place, (strength, tally) in enumerate(result.history):
        steps += [
            f"{place * stride:.1f},{y(strength)}",
            f"{(place + 1) * stride:.1f},{y(strength)}",
        ]
        title = tag("title", f"{tally} at strength {strength:g}")
        dots.append(tag("circle", title, cx=f"{(place + 0.5) * stride:.1f}", cy=y(tally.rate), r=3))
    line = tag("polyline", points=" ".join(steps), fill="none", stroke="currentColor", opacity=0.5)
    size = {"width": _WIDTH, "height": _HEIGHT, "viewBox": f"0 0 {_WIDTH} {_HEIGHT}"}
    return tag("svg", line, dots, fill="currentColor", role="img", **size)
