"""Weaknesses as cards, each with its examples and the harnesses that are aimed at it."""

from collections.abc import Iterator, Mapping, Sequence

from envrig_common.pages.markup import Content, Markup, breakable, tag, with_code
from envrig_common.wording import clip
from envrig_rigger.diagnose.catalog import CATALOG
from envrig_rigger.diagnose.weaknesses import Weakness, WeaknessExample
from envrig_rigger.records import HarnessedVariant, TaskRecord
from envrig_rigger.report.episodes import steps

Use = tuple[TaskRecord, HarnessedVariant]
_MOST_TASKS_NAMED = 12
_MOST_CALLS_OF_A_SUCCESS = 12
_MOST_STEPS_UNFOLDED = 8
_LONGEST_TEXT = 400
_NOT_DIAGNOSED = "The diagnosis does not list it for these tasks. Their harnesses are aimed at it."


def cards(weaknesses: Sequence[Weakness], harnesses: Mapping[str, Sequence[Use]]) -> Content:
    """Each use of a harness stands under one card, which also names its task."""
    left = [use for uses in harnesses.values() for use in uses]
    return list(_cards(weaknesses, left)) or tag("p", "None was found.")


def _cards(weaknesses: Sequence[Weakness], left: list[Use]) -> Iterator[Markup]:
    for weakness in weaknesses:
        is_aimed = [_aimed_at(use, weaknesses) is weakness for use in left]
        yield _card(weakness, [use for use, aimed in zip(left, is_aimed, strict=True) if aimed])
        left = [use for use, aimed in zip(left, is_aimed, strict=True) if not aimed]
    for name in dict.fromkeys(variant.candidate.weakness for _, variant in left):
        yield tag(
            "section.card.weakness",
            tag("h3", name, " ", tag("span.pill", "brought out by harnesses")),
            tag("p", CATALOG.get(name, "")),
            tag("p.quiet", _NOT_DIAGNOSED),
            _aimed([use for use in left if use[1].candidate.weakness == name]),
        )


def _aimed_at(use: Use, weaknesses: Sequence[Weakness]) -> Weakness | None:
    """Of several with one name that its task shows, the one whose call the harness names."""
    record, harness = use[0], use[1].candidate
    own = (w for w in weaknesses if w.name == harness.weakness and record.task in w.tasks)
    return max(
        own, key=lambda w: bool(w.tool and w.tool.quoted in harness.description), default=None
    )


def _card(weakness: Weakness, aimed: Sequence[Use]) -> Markup:
    named, others = weakness.tasks[:_MOST_TASKS_NAMED], weakness.tasks[_MOST_TASKS_NAMED:]
    more = tag("summary", f"and {len(others)} more"), tag("p.quiet", _listed(others))
    examples = map(_example, weakness.examples)
    layout = "div" if any(example.proof for example in weakness.examples) else "div.columns"
    return tag(
        "section.card.weakness",
        tag("h3", weakness.name, " ", tag("span.pill", weakness.extent)),
        tag("p", with_code(weakness.description)),
        tag("p", "The designer's view: ", weakness.explanation) if weakness.explanation else None,
        tag("p.quiet", "In ", _listed(named)),
        tag("details", more) if others else None,
        _aimed(aimed),
        tag("details", tag("summary", "Example steps"), tag(layout, examples)),
    )


def _aimed(uses: Sequence[Use]) -> Content:
    tasks: dict[str, list[str]] = {}
    for record, variant in uses:
        tasks.setdefault(variant.candidate.name, []).append(record.task)
    return [
        tag("p.aimed", "Trained by ", tag("a", name, href=f"#{name}"), " on ", _listed(own))
        for name, own in tasks.items()
    ]


def _listed(tasks: Sequence[str]) -> Content:
    return [[", " * bool(place), breakable(task)] for place, task in enumerate(tasks)]


def _example(example: WeaknessExample) -> Markup:
    if example.proof:
        return example.shown.markup()
    calls = [breakable(clip(str(action), _LONGEST_TEXT)) for action in example.success]
    hidden = len(calls) - _MOST_CALLS_OF_A_SUCCESS
    success = [
        tag("h4", "The quickest that passes this task"),
        tag("ol.steps", (tag("li", tag("code", c)) for c in calls[:_MOST_CALLS_OF_A_SUCCESS])),
        tag("p.quiet", f"and {hidden} more") if hidden > 0 else None,
    ]
    unfolded = len(example.turns) <= _MOST_STEPS_UNFOLDED
    return tag(
        "div.episode",
        tag("h4", breakable(example.task)),
        tag("p", example.remark),
        tag("pre", clip(example.opening, _LONGEST_TEXT)) if example.opening else None,
        steps(example.turns, example.first_step, unfolded, marked=example.marked_step),
        success if calls else None,
    )
