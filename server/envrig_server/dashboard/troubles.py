"""The weaknesses that a ladder's trouble brings out, and that bare episodes may never show.

A weakness is listed once the ladder's hardest harness has clearly cost success: in all of its draws
or in either half of them, its 95% interval lies below that of the uniform draws of the same time.
So a weakness stays listed after it has been trained away.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from envrig_common.pages.markup import Content, tag, with_code
from envrig_common.wording import count
from envrig_server.dashboard import group
from envrig_server.dashboard.ladder_history import LadderHistory, success_rate
from envrig_server.dashboard.parts import (
    folded_table,
    ladder_link,
    link,
    name,
    percent,
    strength,
    with_commas,
)
from envrig_server.dashboard.request import PageRequest
from envrig_server.dashboard.rungs import Ladder
from envrig_server.dashboard.terms import explained
from envrig_server.dashboard.trend import Trend
from envrig_server.store.stats import Draw

_ON_THE_OVERVIEW = 5
_MOST_COMPARED = 32
_TRENDS = {
    "rising": ("success", "improving"),
    "risen": ("success", "has improved"),
    "recovered": ("plain", "has recovered"),
    "fallen": ("failure", "has fallen"),
    "unchanged": ("plain", "no clear change"),
}


@dataclass(frozen=True)
class Trouble:
    """A ladder whose hardest rung costs success, or once did.

    Attributes:
        draws: Those of that rung alone, so that a change in their results is the agent's.
        bare: The uniform draws of the same time.
    """

    ladder: Ladder
    draws: Sequence[Draw]
    bare: Sequence[Draw]
    trend: Trend

    @property
    def weakness(self) -> str:
        return self.ladder.weaknesses[0]


def troubles_of(history: LadderHistory) -> list[Trouble]:
    """The costliest first. A cost counts if its interval is clear of bare success's."""
    found = []
    for ladder in history.ladders:
        draws = history.at_the_top(ladder)
        if len(draws) < 2 or ladder.is_help or not ladder.weaknesses:
            continue
        middle = len(draws) // 2
        if any(_costs(part, history) for part in (draws, draws[:middle], draws[middle:])):
            trend = Trend.of([(draw.successes, draw.scored) for draw in draws])
            found.append(Trouble(ladder, draws, history.bare_beside(draws), trend))
    return sorted(found, key=lambda trouble: trouble.trend.recent.rate)


def _costs(draws: Sequence[Draw], history: LadderHistory) -> bool:
    if len(draws) < 2 or not (bare := history.bare_beside(draws)):
        return False
    return success_rate(draws).interval()[1] < success_rate(bare).interval()[0]


def gains(env: str, troubles: Sequence[Trouble]) -> Content:
    """An agent on a plateau learns only here, and its uniform draws stay level."""
    better: list[Content] = [
        [ladder_link(env, each.ladder.name), f" ({_change(each.trend)})"]
        for each in troubles
        if each.trend.course in ("rising", "risen")
    ]
    return tag("p", "It has improved under ", with_commas(better), ".") if better else None


def summary(env: str, troubles: Sequence[Trouble]) -> Content:
    def row(trouble: Trouble) -> list[Content]:
        place = {"env": env, "name": trouble.weakness}
        return [
            link(name(trouble.weakness), "weakness", **place),
            ladder_link(env, trouble.ladder.name),
            _trend(trouble.trend),
            link(_beside_bare(trouble), "weakness", "trouble", **place),
        ]

    headings = "Brought out by trouble", "Ladder", "Success at full strength", "Proof"
    return folded_table(headings, map(row, troubles), _ON_THE_OVERVIEW) if troubles else None


def proofs(request: PageRequest, history: LadderHistory, troubles: Sequence[Trouble]) -> Content:
    if not troubles:
        return None
    return tag("section", (_proof(request, history, each) for each in troubles), id="trouble")


def _proof(request: PageRequest, history: LadderHistory, trouble: Trouble) -> Content:
    env, ladder = request.env, trouble.ladder
    top, under = ladder.top, success_rate(trouble.draws)
    failures = link("See the failures", "episodes", env=env, harness=top.digest, outcome="failure")
    return [
        tag("h2", "Proof under ", ladder_link(env, ladder.name)),
        tag("p", with_code(request.description(top.digest)), " ", with_code(ladder.certificate)),
        tag(
            "p",
            f"At strength {strength(top.notes.strength)}, {under.successes:,} of {under.total:,} "
            f"episodes succeed, in {count(under.clusters, 'draw')}: {_beside_bare(trouble)}. ",
            [failures, "."],
        ),
        tag("p", "Its success, earlier to recent: ", _trend(trouble.trend)),
        explained("ladder", "strength", "draw", "winners"),
        _example(request, trouble.draws)
        or _example(request, history.draws_of(ladder))
        or tag("p", "None of its groups has had both a success and a failure."),
    ]


def _example(request: PageRequest, draws: Sequence[Draw]) -> Content:
    """From the most evenly split group, since a lone failure may be a slip."""
    split = [draw for draw in draws if 0 < draw.successes < draw.scored]
    if not (split and request.analyst):
        return None
    draw = min(split, key=lambda each: abs(each.successes / each.scored - 0.5))
    numbers = map(int, draw.numbers.split(",")[:_MOST_COMPARED])
    episodes = [(n, record) for n in numbers if (record := request.reader.numbered(n))]
    records = [record for _, record in episodes]
    if not (lesson := request.analyst.lesson(records)):
        return None
    pair = [episodes[place] for place in request.analyst.winner_and_loser(records)]
    whole = link("One of its groups", "group", env=request.env, name=draw.name)
    return [
        tag("p", whole, " follows. ", lesson),
        group.parting(request, pair, "These are the shortest winner and loser that show this."),
    ]


def _beside_bare(trouble: Trouble) -> str:
    under, bare = (percent(success_rate(draws).rate) for draws in (trouble.draws, trouble.bare))
    return f"{under} against {bare} bare"


def _change(trend: Trend) -> str:
    return f"{percent(trend.earlier.rate)} to {percent(trend.recent.rate)}"


def _trend(trend: Trend) -> Content:
    style, word = _TRENDS[trend.course]
    return [_change(trend), " ", tag(f"span.pill.{style}", word)]
