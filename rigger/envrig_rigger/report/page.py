"""The sections of `report.html`."""

from envrig_common.pages.markup import Content, Markup, breakable, document, figures, table, tag
from envrig_common.wording import count
from envrig_rigger.observe.band import Band
from envrig_rigger.observe.traces import Trace
from envrig_rigger.observe.winners import split
from envrig_rigger.offline.results import OfflineResults
from envrig_rigger.records import HarnessedVariant, TaskRecord
from envrig_rigger.report.episodes import episode
from envrig_rigger.report.findings import finding_in_words, rule
from envrig_rigger.report.plot import before_and_after
from envrig_rigger.report.weaknesses import cards
from envrig_rigger.validate.provocation import shows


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
        tag("h2", "Weaknesses"),
        cards(results.weaknesses, results.harnesses),
        tag("h2", "Success before and after"),
        tag(
            "p.quiet",
            "A ring is the task with no harness, and a dot under one. The band is shaded.",
        ),
        before_and_after(results.records, band),
        tag("h2", "Harnesses"),
        [_harness(name, harness_texts[name], uses) for name, uses in harnesses]
        or tag("p", "None was accepted."),
        tag("h2", "Every task"),
        table(("Task", "Bare", "Rollouts", "Outcome"), (_task(r, band) for r in results.records)),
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


def _harness(name: str, text: str, uses: list[tuple[TaskRecord, HarnessedVariant]]) -> Markup:
    record, variant = uses[0]
    rows = (
        (breakable(c.task), str(c.bare.tally), str(t.tally), " ".join(t.evidence)) for c, t in uses
    )
    winner, loser = _winner_and_loser(variant)
    pair = episode("A winner", winner), episode("A loser", loser)
    return tag(
        "section.card",
        tag("h3", name, " ", tag("span.pill", variant.candidate.weakness)),
        tag("p", variant.candidate.description),
        tag("p", variant.lesson),
        table(("Task", "Bare", "Harnessed", "Evidence"), rows),
        tag("details", tag("summary", f"harnesses/{name}.yaml"), tag("pre.file", text)),
        tag(
            "details",
            tag("summary", "Two rollouts of ", breakable(record.task), " under it"),
            tag("div.columns", pair),
            open="",
        ),
        id=name,
    )


def _winner_and_loser(variant: HarnessedVariant) -> tuple[Trace, Trace]:
    """The quickest winner, and the loser in which the harness's weakness shows the most."""
    winners, losers = split(variant.scored)
    weakness = variant.candidate.weakness
    loser = max(losers, key=lambda trace: (shows(weakness, [trace]), len(trace.turns)))
    return min(winners, key=lambda trace: len(trace.turns)), loser


def _task(record: TaskRecord, band: Band) -> list[Content]:
    outcome: Content = "Kept bare" if record.kept else f"Dropped: {record.dropped}"
    if record.kept and (candidate := record.kept.candidate):
        outcome = ["Kept under ", tag("a", candidate.name, href=f"#{candidate.name}")]
    tried = [
        tag(
            "li",
            v.candidate.description,
            " ",
            tag("span.pill", finding_in_words(v, band)),
            " ",
            v.reason,
        )
        for v in record.variants
    ]
    history = tag("details", tag("summary", count(len(tried), "candidate")), tag("ol", tried))
    return [
        breakable(record.task),
        f"{record.bare.tally}, {finding_in_words(record.bare, band)}",
        str(len(record.rollout_keys)),
        [outcome, history if tried else None],
    ]
