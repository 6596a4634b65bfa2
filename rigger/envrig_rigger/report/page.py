"""The sections of `report.html`."""

from collections.abc import Sequence

from envrig import Tool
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
from envrig_rigger.observe.lessons import lesson, winner_and_loser
from envrig_rigger.observe.routes import ActionKinds
from envrig_rigger.records import HarnessedVariant, TaskRecord
from envrig_rigger.report.episodes import episode
from envrig_rigger.report.findings import finding_in_words, rule, why_not_kept
from envrig_rigger.report.ladders import ladder_cards
from envrig_rigger.report.plot import before_and_after
from envrig_rigger.report.results import OfflineResults
from envrig_rigger.report.weaknesses import cards


def render(results: OfflineResults, harness_texts: dict[str, str]) -> str:
    designer, band = results.options.designer, results.options.band
    rates = f"{band.low:.0%} to {band.high:.0%}"
    harnesses = results.harnesses.items()
    return document(
        f"envrig: {results.env}",
        tag("h1", f"What {results.env} can teach this agent"),
        tag("p.quiet", f"Policy {results.policy} · designer {designer} · band {rates}"),
        (tag("p.warning", f"Warning: {warning}") for warning in results.warnings),
        _figures(results),
        tag("p", rule(band)),
        tag("h2", "Harnesses that fit any task"),
        tag(
            "p.quiet",
            "Each is a ladder: one kind of trouble or help, at strengths from 0 to 1. "
            "Higher is harder, and a hint lowers it.",
        ),
        ladder_cards(results.ladders, results.harnesses),
        tag("h2", "Weaknesses"),
        cards(results.weaknesses, results.harnesses),
        tag("h2", "Success before and after"),
        tag(
            "p.quiet",
            "A ring is the task with no harness, and a dot under one. The band is shaded.",
        ),
        before_and_after(results.records, band, results.rare),
        tag("h2", "Harnesses"),
        [_harness(name, harness_texts[name], uses, results.tools) for name, uses in harnesses]
        or tag("p", "None was accepted."),
        tag("h2", "Every task"),
        table(
            ("Task", "Bare", "Rollouts", "Outcome"), (_task(r, results) for r in results.records)
        ),
    )


def _figures(results: OfflineResults) -> Markup:
    kept = [record.kept for record in results.records if record.kept]
    harnessed = sum(variant.candidate is not None for variant in kept)
    tokens, faults = results.tokens, results.faults
    return figures(
        (f"{len(kept)} of {len(results.records)}", f"tasks kept, {harnessed} by a harness"),
        (f"{results.rollouts:,}", f"rollouts spent, of {results.budget:,}"),
        (f"{sum(tokens.values()):,}", f"tokens spent, {tokens['designer']:,} by the designer"),
        (
            f"{sum(faults.values()):,}",
            f"faults, never scored{': ' * bool(faults)}{', '.join(faults)}",
        ),
    )


def _harness(
    name: str, text: str, uses: list[tuple[TaskRecord, HarnessedVariant]], tools: Sequence[Tool]
) -> Markup:
    record, variant = uses[0]
    rows = (
        (breakable(r.task), str(r.bare.tally), str(v.tally), "yes" if v.proven_solvable else "-")
        for r, v in uses
    )
    # One harness, such as a limit on steps, may answer another weakness on each task.
    aims = dict.fromkeys(each.candidate.weakness for _, each in uses)
    # The lesson and its two examples come from the same rollouts, so that they agree.
    kinds = ActionKinds([*record.bare.scored, *variant.scored], tools)
    winner, loser = winner_and_loser(variant.scored, kinds)
    pair = episode("A winner", winner), episode("A loser", loser)
    return tag(
        "section.card",
        tag("h3", name, ([" ", tag("span.pill", aim)] for aim in aims)),
        tag("p", with_code(variant.candidate.description)),
        table(("Task", "Bare", "Harnessed", "A careful replay passes"), rows),
        tag("details", tag("summary", f"harnesses/{name}.yaml"), tag("pre.file", text)),
        tag(
            "details",
            tag("summary", "Two rollouts of ", breakable(record.task), " under it"),
            tag("p", lesson(variant.scored, kinds)),
            tag("div.columns", pair),
            open="",
        ),
        id=name,
    )


def _task(record: TaskRecord, results: OfflineResults) -> list[Content]:
    outcome: Content = "Kept bare" if record.kept else why_not_kept(record, results.rare)
    if record.kept and (candidate := record.kept.candidate):
        outcome = ["Kept under ", tag("a", candidate.name, href=f"#{candidate.name}")]
    tried = [
        tag(
            "li",
            with_code(v.candidate.description),
            " ",
            tag("span.pill", finding_in_words(v)),
            " ",
            v.reason,
        )
        for v in record.variants
    ]
    advice = results.advice(record).removeprefix(f"{record.dropped.capitalize()}. ")
    history = tag("details", tag("summary", count(len(tried), "candidate")), tag("ol", tried))
    return [
        breakable(record.task),
        f"{record.bare.tally}, {finding_in_words(record.bare)}",
        str(record.rollouts),
        [
            outcome,
            tag("p.quiet", with_code(advice)) if advice else None,
            history if tried else None,
        ],
    ]
