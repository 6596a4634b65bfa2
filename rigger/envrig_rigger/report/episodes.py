"""Episodes, step by step."""

from collections.abc import Sequence

from envrig_common.pages.markup import Content, Markup, breakable, tag
from envrig_common.wording import clip
from envrig_rigger.observe.traces import Trace, TracedObservation, TracedTurn

_MOST_TURNS = 80
_LONGEST_TEXT = 600


def episode(title: str, trace: Trace) -> Markup:
    outcome = "success" if trace.success else "failure"
    hidden = len(trace.turns) - _MOST_TURNS
    return tag(
        "div.episode",
        tag("h4", title, " ", tag(f"span.pill.{outcome}", f"{outcome} at step {len(trace.turns)}")),
        tag(
            "div.reel",
            tag("pre", trace.first.text),
            _hint(trace.first),
            [
                tag("p.quiet", "Staged"),
                steps(trace.staged[-_MOST_TURNS:], 1),
                tag("p.quiet", "Played"),
            ]
            if trace.staged
            else None,
            steps(trace.turns[:_MOST_TURNS], 1),
            tag("p.quiet", f"and {hidden} more") if hidden > 0 else None,
            tabindex=0,
        ),
    )


def steps(
    turns: Sequence[TracedTurn], first_step: int, unfolded: bool = False, marked: int | None = None
) -> Markup:
    """Lists the turns. `marked` is the step that went wrong. Plain steps are folded away."""
    items = (_step(turn, unfolded, step == marked) for step, turn in enumerate(turns, first_step))
    return tag("ol.steps", items, start=first_step)


def _hint(seen: TracedObservation) -> Content:
    return tag("p.quiet", "The user adds: ", clip(seen.hint, _LONGEST_TEXT)) if seen.hint else None


def _step(turn: TracedTurn, unfolded: bool, went_wrong: bool) -> Markup:
    marks = {"invalid": turn.invalid, "blocked": turn.blocked, "rule fired": turn.fired}
    marks["goes wrong here"] = went_wrong
    pills: Content = ((" ", tag("span.pill", mark)) for mark, holds in marks.items() if holds)
    details = tag(
        "details",
        tag("summary", tag("code", breakable(clip(str(turn.action), _LONGEST_TEXT))), pills),
        tag("p.quiet", clip(turn.note, _LONGEST_TEXT)) if turn.note else None,
        tag("pre", clip(turn.observation.text, _LONGEST_TEXT)),
        _hint(turn.observation),
        **({"open": ""} if unfolded or any(marks.values()) else {}),
    )
    return tag("li.fired" if turn.fired or went_wrong else "li", details)
