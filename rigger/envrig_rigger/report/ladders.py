"""Each open ladder as a card: what it costs the agent, and its strength and success over time."""

from collections.abc import Collection, Sequence

from envrig_common.pages.chart import Point, legend, plot
from envrig_common.pages.markup import Content, Markup, table, tag, with_code
from envrig_rigger.observe.band import Tally
from envrig_rigger.records import Candidate
from envrig_rigger.report.results import LadderResult

_LEGEND = legend({"harnessed": "success under it", "strength": "strength, on the right"})


def ladder_cards(results: Sequence[LadderResult], linked: Collection[str]) -> Content:
    """`linked` are the harnesses that have a card of their own."""
    notable = [each for each in results if each.weights or each.costs_success or each.ladder.reason]
    coped = [
        f"{each.ladder.name} ({_in_all(each)} succeed)" for each in results if each not in notable
    ]
    return [
        [_card(each, linked) for each in notable],
        tag("p", "Also tried, and left out: ", ", ".join(coped), ".") if coped else None,
        None if results else tag("p", "None was tried."),
    ]


def _in_all(result: LadderResult) -> Tally:
    """Under all its rungs, since the hardest may not have been played."""
    tallies = [tally for _, tally in result.history]
    return Tally(sum(each.wins for each in tallies), sum(each.losses for each in tallies))


def _card(result: LadderResult, linked: Collection[str]) -> Markup:
    ladder, top = result.ladder, result.ladder.rungs[0]

    def row(rung: Candidate) -> list[Content]:
        name = tag("a", rung.name, href=f"#{rung.name}") if rung.name in linked else rung.name
        difference = rung.description.removeprefix(top.description).strip()
        return [
            [name, tag("p.quiet", with_code(difference)) if difference else None],
            f"{rung.strength:g}",
            str(tally) if (tally := ladder.tally_of(rung)).total else "not played",
            "yes" if rung.name in result.weights else "no",
        ]

    return tag(
        "section.card.ladder",
        tag("h3", ladder.name, " ", tag("span.pill", _change(result)) if result.drop else None),
        tag("p", with_code(top.description), " ", with_code(ladder.certificate)),
        tag("p.quiet", f"Aimed at {top.weakness}.") if top.weakness else None,
        tag("p.warning", f"Retired: {ladder.reason}.") if ladder.reason else None,
        table(("Harness", "Strength", "Successes", "Drawn for any task"), map(row, ladder.rungs)),
        _chart(result) if len(result.history) > 1 else None,
    )


def _change(result: LadderResult) -> str:
    strength = result.ladder.rungs[0].strength
    return f"{result.bare.rate:.0%} bare, {result.under.rate:.0%} at strength {strength:g}"


def _chart(result: LadderResult) -> Content:
    strengths, successes = [], []
    for place, (strength, tally) in enumerate(result.history):
        across, label = (place + 0.5) / len(result.history), f"{tally} at strength {strength:g}"
        strengths.append(Point(across, strength, None, label))
        successes.append(Point(across, tally.rate, None, label))
    title = f"Strength and success of {result.ladder.name}"
    curves = {"strength": strengths, "harnessed": successes}
    return [_LEGEND, plot(title, curves, ["first group", "last group"], "strength")]
