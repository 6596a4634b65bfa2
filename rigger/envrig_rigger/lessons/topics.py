"""Lists what lessons are wanted for: the agent's weaknesses, bare and under stress."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from envrig_rigger.certify.survey import Survey
from envrig_rigger.diagnose.occurrences import find_occurrences
from envrig_rigger.diagnose.weaknesses import diagnose
from envrig_rigger.lessons.drafts import Drafter
from envrig_rigger.observe.traces import Trace
from envrig_rigger.records import Candidate, TaskRecord
from envrig_rigger.repair.usage import Usage
from envrig_rigger.stress.profile import Profile

_LEAST_DROP = 0.15
_MOST_FAILURES = 2
_MOST_DRAFTS = 2


@dataclass(frozen=True, kw_only=True)
class Topic:
    """One weakness that a lesson might mend.

    Attributes:
        name: The weakness's name, or the perturbation's.
        description: What goes wrong, in a sentence.
        extent: How much it costs on the tasks that were studied.
        trouble: The harness that brings it out, or None if bare tasks do.
        drafts: envrig's own sentences, from the repair or the careful play.
        episodes: Failures that show it, and then a success to compare them with, if there is one.
        remedy: What a passing play did, for a model that words the lesson.
    """

    name: str
    description: str
    extent: str
    trouble: Candidate | None
    drafts: Sequence[str]
    episodes: Sequence[Trace]
    remedy: str = ""


def from_diagnosis(records: Sequence[TaskRecord], survey: Survey) -> Iterator[Topic]:
    """The costliest first."""
    usage, tools = Usage(records, survey.env.tools), survey.env.tools
    drafter, sentences = Drafter(records, usage, survey), defaultdict[str, Counter[str]](Counter)
    for each in find_occurrences(records, usage):
        drafts = drafter.drafts(each.mistake, each.trace, each.record) if each.mistake else ()
        sentences[" ".join(map(str, each.habit))].update(drafts)
    by_task = {record.task: record for record in records}
    for weakness in (each for each in diagnose(records, tools) if each.cost):
        failures = _shortest([trace for trace, _ in weakness.steps_at_fault])
        wins = [win for task in weakness.tasks for win in by_task[task].wins]
        example = next((each for each in weakness.examples if each.proven), None)
        repaired = "; ".join(map(str, example.success)) if example else ""
        yield Topic(
            name=weakness.name,
            description=weakness.description,
            extent=weakness.extent,
            trouble=None,
            drafts=[
                sentence for sentence, _ in sentences[weakness.habit].most_common(_MOST_DRAFTS)
            ],
            episodes=[*failures, *wins[:1]],
            remedy=repaired and f"With the least change, one such failure passes as: {repaired}",
        )


def from_stress(profile: Profile) -> Iterator[Topic]:
    """The worst first. A harness that fits only its own task cannot be tried on others."""
    for drop in profile.drops:
        form, harnesses = drop.certified.form, drop.certified.harnesses.values()
        fits_any_task = len({h.key for h in harnesses}) == 1 and not drop.harness.has("stage")
        if form and fits_any_task and drop.drop >= _LEAST_DROP:
            traces = [played.trace for played in drop.played]
            failures = _shortest([trace for trace in traces if trace.success is False])
            advice = " ".join(dict.fromkeys(sentence for _, sentence in form.advice()))
            # A success may owe to luck, so the longest is the likeliest to show care.
            wins = sorted((t for t in traces if t.success), key=lambda trace: -len(trace.turns))
            yield Topic(
                name=drop.name,
                description=drop.description,
                extent=f"takes success from {drop.bare:.0%} to {drop.success:.0%}",
                trouble=drop.harness,
                drafts=list(form.lessons()),
                episodes=[*failures, *wins[:1]],
                remedy=advice and f"A careful agent does this: {advice}",
            )


def _shortest(failures: Sequence[Trace]) -> list[Trace]:
    """Of different tasks."""
    longest_first = sorted(failures, key=lambda trace: -len(trace.turns))
    return list({trace.first.key: trace for trace in longest_first}.values())[-_MOST_FAILURES:]
