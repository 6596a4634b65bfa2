"""Clusters failures, across tasks, into weaknesses with their evidence."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from envrig import Action, Tool
from envrig_common.wording import count
from envrig_rigger.diagnose.catalog import CATALOG, PROBED
from envrig_rigger.diagnose.masking import masked
from envrig_rigger.diagnose.occurrences import Occurrence, find_occurrences
from envrig_rigger.diagnose.sentences import sentence
from envrig_rigger.diagnose.suspects import Suspect
from envrig_rigger.diagnose.verbs import ActionKinds, Verb
from envrig_rigger.observe.traces import Trace, TracedTurn
from envrig_rigger.records import TaskRecord

_MOST_EXAMPLES = 3
_TURNS_IN_AN_EXAMPLE = 4
_MOST_TURNS_BEFORE = 4
_MOST_WASTED_TURNS = 40
# In the ranking, a weakness counts this much if it names no cause, or if a costlier one is the same
# habit with another tool.
_WEIGHT_IF_IT_SAYS_LESS = 0.25


@dataclass(frozen=True)
class WeaknessExample:
    """A few consecutive turns in which a weakness shows."""

    task: str
    first_step: int
    turns: list[TracedTurn]
    marked_step: int | None = None
    """The step at which the rollout went wrong, if it is known."""
    opening: str = ""
    """The task's first observation."""
    success: Sequence[Action] = ()
    """What a success or the solution of the same task did."""
    remark: str = ""
    """What the turns alone do not show."""


@dataclass(frozen=True, kw_only=True)
class Weakness:
    """One way in which the agent fails, with how often it does and examples."""

    name: str
    """Its kind, from the catalog. Several weaknesses may have one name."""
    meaning: str
    verb: str
    """The kind of action that it mostly concerns, if one stands out."""
    cost: float
    """The share of all rollouts that it loses, with every task weighing the same."""
    rollouts: int
    tasks: list[str]
    examples: list[WeaknessExample]
    explanation: str = ""
    tool: Verb | None = None
    """What should have been called, such as the lookup for a guess, or else what was misused."""
    before: Verb | None = None
    """The call that `tool` should precede, for a skipped check or lookup."""
    instead: Verb | None = None
    """What successes call in place of a wrong tool."""
    result: str = ""
    """One real result, unmasked, that the agent gave up on."""
    harnessed: bool = False
    """Whether most of its cost was measured under harnesses."""
    is_outcome: bool = False
    """Whether it says only how failures end, with a failed test or check, and not why."""
    steps_at_fault: Sequence[tuple[Trace, int]] = field(default=(), compare=False, repr=False)
    """Each rollout that shows it, with the step at which it does, or 0."""

    @property
    def description(self) -> str:
        is_general = self.verb and self.meaning == CATALOG.get(self.name)
        return f'{self.meaning} Mostly with "{self.verb}".' if is_general else self.meaning

    @property
    def extent(self) -> str:
        seen = f"seen in {count(self.rollouts, 'rollout')} of {count(len(self.tasks), 'task')}"
        where = " when probed" if self.name in PROBED else " under harnesses" * self.harnessed
        return f"loses {self.cost:.0%} of rollouts{where}; {seen}" if self.cost else seen

    def to_json(self) -> dict[str, Any]:
        """As `summary.json` and `envrig diagnose --json` give it."""
        return {
            "name": self.name,
            "meaning": self.meaning,
            "verb": self.verb,
            "cost": round(self.cost, 4),
            "rollouts": self.rollouts,
            "tasks": self.tasks,
            "examples": list(map(_example_to_json, self.examples)),
            "explanation": self.explanation,
        }


def diagnose(records: Sequence[TaskRecord], tools: Iterable[Tool] = ()) -> list[Weakness]:
    """The weaknesses that these tasks show, the most costly first. `tools` may be left out."""
    records = [record for record in records if record.bare.scored]
    traces = [trace for record in records for trace in record.bare.scored]
    kinds = ActionKinds(traces + [r.solution.trace for r in records if r.solution], tools)
    clusters: dict[object, list[Occurrence]] = defaultdict(list)
    for occurrence in find_occurrences(records, kinds):
        clusters[occurrence.habit].append(occurrence)
    return _ranked([_summarize(cluster, len(records), kinds) for cluster in clusters.values()])


def _ranked(weaknesses: list[Weakness]) -> list[Weakness]:
    weaknesses.sort(key=lambda weakness: (-weakness.cost, -weakness.rollouts, weakness.name))
    weights, listed = [], set[object]()
    for weakness in weaknesses:
        # Each skipped call is a habit of its own, unless another tool was seen to take its place.
        is_skip = weakness.name == "skips-call"
        habits = {weakness.tool} if is_skip else {weakness.name, weakness.instead or weakness.name}
        says_less = weakness.is_outcome or habits & listed
        weights.append(weakness.cost * (_WEIGHT_IF_IT_SAYS_LESS if says_less else 1))
        listed |= set() if weakness.is_outcome else habits
    return [weaknesses[i] for i in sorted(range(len(weights)), key=lambda i: -weights[i])]


def _summarize(cluster: list[Occurrence], task_count: int, kinds: ActionKinds) -> Weakness:
    name, check = cluster[0].name, cluster[0].check
    costs: dict[int, list[float]] = defaultdict(lambda: [0.0, 0.0])
    for occurrence in cluster:
        costs[id(occurrence.record)][occurrence.harnessed] += occurrence.cost
    # A task counts by its bare rollouts, or by those under harnesses if it shows only there.
    bare_cost = sum(bare for bare, _ in costs.values())
    harnessed_cost = sum(harnessed for bare, harnessed in costs.values() if not bare)
    weakness = Weakness(
        name=name,
        meaning=f"The verdict's details say `{check}`." if check else CATALOG[name],
        verb="" if cluster[0].suspect else _usual_verb(cluster, kinds),
        cost=(bare_cost + harnessed_cost) / task_count,
        rollouts=len(cluster),
        tasks=list(dict.fromkeys(occurrence.record.task for occurrence in cluster)),
        examples=_examples(cluster),
        harnessed=harnessed_cost > bare_cost,
        is_outcome=bool(check),
        steps_at_fault=[(o.trace, statistics.median_low(o.turns or [-1]) + 1) for o in cluster],
    )
    return _in_own_words(weakness, cluster) if cluster[0].suspect else weakness


def _usual_verb(cluster: list[Occurrence], kinds: ActionKinds) -> str:
    if cluster[0].name in ("runs-out-of-steps", "wastes-steps", "relies-on-cue", "fails-check"):
        return ""
    verbs = Counter(kinds.of(o.trace.turns[i].action) for o in cluster for i in o.turns)
    return next((str(verb) for verb, uses in verbs.items() if uses > verbs.total() / 2), "")


def _in_own_words(weakness: Weakness, cluster: list[Occurrence]) -> Weakness:
    """Words the weakness after its commonest form, and shows examples of that form."""
    # A harness may have put an error where the environment itself never gives it.
    cluster = [occurrence for occurrence in cluster if not occurrence.harnessed] or cluster
    suspects = [occurrence.suspect for occurrence in cluster if occurrence.suspect]
    typical = statistics.mode(map(_anywhere, suspects))
    like = [o for o in cluster if o.suspect and _anywhere(o.suspect) == typical]
    effect = statistics.mode(s.effect and _anywhere(s.effect) for o in like if (s := o.suspect))
    tool, before = (
        typical.verb,
        typical.other if typical.form in ("not-before", "never-reads") else None,
    )
    if typical.argument and typical.other:
        tool, before = typical.other, typical.verb
    turns = like[0].trace.whole
    errors = [t.observation.text for t in turns if masked(t.observation.text) == typical.result]
    return replace(
        weakness,
        meaning=sentence(typical, effect, suspects),
        verb=str(typical.verb),
        examples=_examples(like),
        is_outcome=typical.form == "fails-test",
        tool=tool,
        before=before,
        instead=typical.other if typical.name == "wrong-tool" else None,
        result=errors[-1] if typical.name == "gives-up-after-error" else "",
    )


def _anywhere(suspect: Suspect) -> Suspect:
    return replace(suspect, index=0, effect=None)


def _examples(cluster: list[Occurrence]) -> list[WeaknessExample]:
    def worth(occurrence: Occurrence) -> tuple[bool, float, int]:
        is_slow = occurrence.name == "wastes-steps"
        wasted = (
            len(occurrence.trace.turns) - occurrence.turns[0] if is_slow and occurrence.turns else 0
        )
        return not occurrence.harnessed, occurrence.cost, wasted

    by_task = {o.record.task: o for o in sorted(cluster, key=worth) if o.trace.turns}
    return list(map(_example, sorted(by_task.values(), key=worth, reverse=True)[:_MOST_EXAMPLES]))


def _example(occurrence: Occurrence) -> WeaknessExample:
    record, turns = occurrence.record, occurrence.trace.turns
    middle = statistics.median_low(occurrence.turns or [0])
    wins = [trace for trace in record.bare.scored if trace.success]
    wins = wins or ([record.solution.trace] if record.solution else [])
    success = min((trace.actions for trace in wins), key=len, default=[])
    if occurrence.name == "wastes-steps":
        # Waste shows only in the whole rollout, beside a quicker one.
        remark = f"It took {len(turns)} steps, and the quickest success {len(success)}."
        return WeaknessExample(
            record.task, 1, turns[:_MOST_WASTED_TURNS], success=success, remark=remark
        )
    if not (occurrence.suspect or occurrence.check):
        start = max(0, min(middle - 1, len(turns) - _TURNS_IN_AN_EXAMPLE))
        return WeaknessExample(record.task, start + 1, turns[start : start + _TURNS_IN_AN_EXAMPLE])
    # What is missing shows only in what led up to the step, and beside a success.
    start = max(0, middle - _MOST_TURNS_BEFORE)
    opening = occurrence.trace.first.text
    shown = turns[start : middle + 2]
    return WeaknessExample(record.task, start + 1, shown, middle + 1, opening, success)


def _example_to_json(example: WeaknessExample) -> dict[str, Any]:
    steps = [
        {
            "step": step,
            "action": {"tool": turn.action.tool, "args": turn.action.args},
            "observation": turn.observation.text,
        }
        for step, turn in enumerate(example.turns, start=example.first_step)
    ]
    return {"task": example.task, "steps": steps}
