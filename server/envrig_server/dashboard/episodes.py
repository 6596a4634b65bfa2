"""The list of episodes, with its search, its filters and its totals."""

import dataclasses
from collections import Counter
from collections.abc import Mapping

from envrig_common.pages.markup import Content, Markup, tag
from envrig_common.wording import count
from envrig_server.dashboard.parts import OUTCOME_NAMES, episode_table, link, name, percent
from envrig_server.dashboard.request import PageRequest
from envrig_server.dashboard.terms import explained
from envrig_server.store.stats import KINDS, OUTCOMES, WINDOW, EpisodeFilter

_ON_A_PAGE = 50
_SET_BY_LINKS = ("harness", "group", "label")
_EXACT = ("task", *_SET_BY_LINKS)
_SEARCH_HELP = (
    f"The search reads names, and what was said in the store's latest {WINDOW:,} steps. "
    "Capitals matter."
)


def page(request: PageRequest) -> Content:
    request.take_only("text", "outcome", "kind", "before", *_EXACT)
    wanted = EpisodeFilter(
        outcome=request.choice("outcome", OUTCOMES),
        kind=request.choice("kind", KINDS),
        **{key: request.query.get(key, "") for key in ("text", *_EXACT)},
    )
    env, stats = request.env, request.stats
    found = stats.episodes(wanted, _ON_A_PAGE + 1, request.number("before"))
    shown = found[:_ON_A_PAGE]

    def to(text: Content, **changes: object) -> Markup:
        return link(text, "episodes", env=env, **dataclasses.asdict(wanted) | changes)

    narrowed = [
        tag(
            "p",
            f"Only the {key} ",
            tag("b", _named(request, key, value)),
            " ",
            to("(any)", **{key: ""}),
        )
        for key in _SET_BY_LINKS
        if (value := getattr(wanted, key))
    ]
    return [
        tag("h1", "Episodes of ", name(env)),
        _form(env, wanted),
        tag("p.quiet", _SEARCH_HELP) if wanted.text else None,
        narrowed,
        tag("p", _totals(stats.outcomes(wanted)), id="totals"),
        episode_table(stats, shown)
        if shown
        else tag("p", link("Clear the filters", "episodes", env=env)),
        tag("p", to("Earlier episodes", before=shown[-1][0])) if len(found) > len(shown) else None,
        explained(
            "episode", "bare", "harness", "held out", "group", "mixed", "fault", "abandoned", "fork"
        ),
    ]


def _named(request: PageRequest, key: str, value: str) -> Content:
    harness = request.reader.harness(value) if key == "harness" else None
    return name(harness.name if harness else value)


def _form(env: str, wanted: EpisodeFilter) -> Markup:
    kept = {"env": env} | {key: getattr(wanted, key) for key in _SET_BY_LINKS}
    return tag(
        "form",
        (
            tag("input", type="hidden", name=key, value=value)
            for key, value in kept.items()
            if value
        ),
        tag("label", "Search", tag("input", type="search", name="text", value=wanted.text)),
        tag(
            "label",
            "Task",
            tag("input", name="task", value=wanted.task, placeholder="its whole id"),
        ),
        _select("Outcome", OUTCOME_NAMES, wanted.outcome),
        _select("Kind", {kind: kind.replace("-", " ") for kind in KINDS}, wanted.kind),
        tag("button", "Show"),
        action="episodes",
    )


def _select(label: str, choices: Mapping[str, str], chosen: str) -> Markup:
    options = (
        tag("option", text, value=value, **({"selected": ""} if value == chosen else {}))
        for value, text in {"": "any", **choices}.items()
    )
    return tag("label", label, tag("select", options, name=label.lower()))


def _totals(outcomes: Counter[str]) -> str:
    if not outcomes:
        return "No episode matches."
    wins, scored = outcomes["success"], outcomes["success"] + outcomes["failure"]
    succeeded = [f"{wins:,} of {scored:,} succeeded ({percent(wins, scored)})"] * bool(scored)
    unscored = (name for name in OUTCOME_NAMES if name not in ("success", "failure"))
    others = [f"{OUTCOME_NAMES[name]}: {outcomes[name]:,}" for name in unscored if outcomes[name]]
    return f"{count(outcomes.total(), 'episode')}: {'; '.join([*succeeded, *others])}."
