"""The page beside a skill file: the evidence for each lesson, kept or not."""

from envrig_common.pages.markup import (
    Content,
    Markup,
    breakable,
    document,
    figures,
    table,
    tag,
    with_code,
)
from envrig_common.wording import count
from envrig_rigger.lessons.results import LessonResults, Outcome
from envrig_rigger.lessons.trials import Pairs, Trial
from envrig_rigger.report.episodes import episode

_HEADINGS = "Tasks", "Pairs", "Passed without it", "Passed with it", "Mended", "Broken"


def render(results: LessonResults) -> str:
    profile, rate = results.profile, results.profile.bare_rate
    method = (
        f"Drafts come from {count(len(profile.tasks), 'task')}, and are tested on others. "
        "Both rollouts of a pair have the lessons that were kept before, and one has the draft too."
    )
    unfinished = "The budget ran out. Raise it, and the same command goes on."
    skipped = table(("Perturbation", "Reason"), profile.skipped.items())
    return document(
        f"envrig lessons: {profile.env}",
        tag("h1", f"Lessons for this agent in {profile.env}"),
        tag("p.quiet", "Policy ", breakable(profile.policy)),
        tag("p", tag("b", results.headline()), " ", method),
        None if results.is_finished else tag("p.warning", unfinished),
        figures(
            (f"{rate.rate:.0%}" if rate else "?", "success bare, with no lesson"),
            (f"{len(results.lessons)}", f"kept in {results.skill.name}"),
            (f"{results.rollouts:,}", "rollouts"),
            (f"{len(results.faults):,}", "faults, never scored"),
        ),
        map(_card, sorted(results.outcomes, key=lambda outcome: not outcome.kept)),
        [tag("h2", "Skipped"), skipped] if profile.skipped else None,
    )


def _card(outcome: Outcome) -> Markup:
    topic = outcome.topic
    pill = tag("span.pill.success", "kept") if outcome.kept else tag("span.pill", "no lesson")
    return tag(
        "section.card",
        tag("h3", topic.name, " ", pill),
        tag("p", with_code(topic.description), " ", tag("span.quiet", f"It {topic.extent}.")),
        map(_trial, outcome.trials),
        tag("p.quiet", f"Not tested: {outcome.untested}.") if outcome.untested else None,
        (_folded("A failure before any lesson", episode("", t)) for t in topic.episodes[:1]),
    )


def _trial(trial: Trial) -> Content:
    verdict = f"Not kept: {trial.objection}." if trial.objection else "Kept."
    return [
        tag("p", tag("b", with_code(trial.lesson))),
        tag("p.quiet", f"Worded by {trial.author}. {verdict}"),
        table(_HEADINGS, map(_row, trial.pairs)) if trial.pairs else None,
        _folded("A failure with this draft", episode("", trial.failure)) if trial.failure else None,
    ]


def _row(pairs: Pairs) -> list[str]:
    counts = pairs.count, pairs.passed_without, pairs.passed_with, pairs.gained, pairs.lost
    return [pairs.under, *map(str, counts)]


def _folded(summary: str, content: Content) -> Markup:
    return tag("details", tag("summary", summary), content)
