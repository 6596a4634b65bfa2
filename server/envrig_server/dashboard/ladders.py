"""The ladders on the overview, and each one's page."""

import json
from collections.abc import Sequence

from envrig.harness.schema import HarnessSpec
from envrig_common.harness_yaml import harness_text
from envrig_common.pages.markup import Content, Markup, tag, with_code
from envrig_server.dashboard import rigger
from envrig_server.dashboard.ladder_history import LEGEND, LadderHistory
from envrig_server.dashboard.parts import (
    MOST_ROWS,
    folded_table,
    harness_link,
    ladder_link,
    name,
    percent,
    share_of_draws,
    strength,
    successes,
    weakness_link,
    with_commas,
)
from envrig_server.dashboard.request import NoSuchPage, PageRequest
from envrig_server.dashboard.rungs import Ladder, Rung
from envrig_server.dashboard.terms import explained
from envrig_server.dashboard.trend import uniform_draws
from envrig_server.store.stats import Draw

_CARDS_SHOWN = 6
_RUNGS_SHOWN = 12
# The other states are those of the whole ladder, and say nothing of one rung.
_GONE = {"banned", "retired"}
_AXIS = "Draws in their order, with times in UTC. A shade is the 95% interval."


def history_of(request: PageRequest, uniform: Sequence[Draw]) -> LadderHistory:
    return LadderHistory(request.stats, list(request.ladders.values())[:MOST_ROWS], uniform)


def section(request: PageRequest, history: LadderHistory) -> Content:
    if not (ladders := history.ladders):
        return None
    charts = [history.chart(ladder) for ladder in ladders]
    cards = [
        tag(
            "div.card.ladder",
            tag("h3", ladder_link(request.env, ladder.name)),
            tag("p", standing(request, ladder)),
            tag("p.quiet", history.lately(ladder)) if ladder.rungs else None,
            tag("p.quiet", _aim(request.env, ladder)),
            chart,
        )
        for ladder, chart in zip(ladders, charts, strict=True)
    ]
    rest = cards[_CARDS_SHOWN:]
    return tag(
        "section",
        tag("h2", "Trouble and hints for any task"),
        tag("p.quiet", "Each is a ladder, whose strength the rigger fits to the agent."),
        LEGEND if any(charts) else None,
        tag("div.ladders", cards[:_CARDS_SHOWN]),
        tag("details", tag("summary", f"{len(rest)} more ladders"), tag("div.ladders", rest))
        if rest
        else None,
        explained("ladder", "rung", "strength", "draw", "bare"),
        id="ladders",
    )


def page(request: PageRequest) -> Content:
    request.take_only("name")
    if not (ladder := request.ladders.get(request.text("name"))):
        raise NoSuchPage("Neither the curriculum nor the decisions have such a ladder.")
    history = LadderHistory(request.stats, [ladder], uniform_draws(request.stats))
    chart = history.chart(ladder)
    return [
        tag("h1", "Ladder ", name(ladder.name)),
        tag("p", with_code(request.description(ladder.top.digest))) if ladder.rungs else None,
        tag("p", standing(request, ladder), " ", history.lately(ladder)),
        tag("p", _aim(request.env, ladder)),
        explained("ladder", "rung", "strength", "harness", "draw", "bare", "weakness"),
        tag("div.card.ladder", LEGEND, chart, tag("p.axis", _AXIS)) if chart else None,
        _rungs(request, ladder) if ladder.rungs else None,
        rigger.decision_section(request, ladder.decisions),
    ]


def standing(request: PageRequest, ladder: Ladder) -> str:
    """Its share of the draws and its strength now, or why it has neither."""
    if drawn := ladder.drawn:
        main, *others = dict.fromkeys(strength(rung.notes.strength) for rung in drawn)
        share = share_of_draws(ladder.share).capitalize()
        return f"{share} of draws, {'most often ' * bool(others)}at strength {main}."
    states = {_state(request, rung) for rung in ladder.rungs.values()}
    if not states:
        return "It has no rung that passed the rigger's checks."
    if states <= _GONE:
        return "The steering bans it." if "banned" in states else "It is retired."
    if request.is_banned(ladder.top.digest):
        return "The steering bans its hardest rung."
    return "It is not drawn now."


def _state(request: PageRequest, rung: Rung) -> str:
    return "banned" if request.is_banned(rung.digest) else rung.notes.state


def _aim(env: str, ladder: Ladder) -> Content:
    aims = [weakness_link(env, weakness) for weakness in ladder.weaknesses]
    return ["Aimed at ", with_commas(aims), "."] if aims else None


def _rungs(request: PageRequest, ladder: Ladder) -> Content:
    env, rungs = request.env, list(ladder.rungs.values())
    played = request.stats.of_harnesses(ladder.rungs)

    def row(rung: Rung) -> list[Content]:
        results, notes, state = played.get(rung.digest), rung.notes, _state(request, rung)
        return [
            strength(notes.strength),
            [
                harness_link(env, request.harness(rung.digest).name or notes.harness, rung.digest),
                tag("p.quiet", with_code(notes.description or request.description(rung.digest))),
            ],
            tag("span.pill", state) if state in _GONE else share_of_draws(rung.share),
            percent(results.successes, results.scored) if results else "-",
            successes(results, env=env) if results else "not played yet",
        ]

    lesson = next(filter(None, (rung.notes.lesson for rung in rungs)), "")
    headings = "Strength", "Harness", "Draws", "Success", "Successes"
    return [
        tag("h2", "Its rungs"),
        tag("p", "Of its latest mixed group: ", with_code(lesson)) if lesson else None,
        folded_table(headings, map(row, rungs), _RUNGS_SHOWN),
        explained(*sorted(_GONE & {_state(request, rung) for rung in rungs}), "mixed"),
        tag("h2", "Their files"),
        (_file(request, rung) for rung in rungs[:MOST_ROWS]),
    ]


def _file(request: PageRequest, rung: Rung) -> Markup | None:
    if not (stored := request.harness(rung.digest)).content_json:
        return None
    content = HarnessSpec.model_validate(json.loads(stored.content_json)).content()
    return tag(
        "details",
        tag("summary", f"Strength {strength(rung.notes.strength)}: ", name(stored.name)),
        tag("pre.file", harness_text(content)),
        **({"open": ""} if rung.share else {}),
    )
