"""Clusters failures, across tasks, into weaknesses with their evidence.

Weaknesses are ranked by the share of rollouts that they lose, with every task weighing the same. A
failure with several mistakes is shared among them.
"""

import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

from envrig import Action, Tool
from envrig_common.pages.proofs import Proof, ProofRow
from envrig_common.wording import clip, count
from envrig_rigger.diagnose.catalog import CATALOG, PROBED
from envrig_rigger.diagnose.mistakes import RESULT, Mistake
from envrig_rigger.diagnose.occurrences import Occurrence, find_occurrences
from envrig_rigger.diagnose.proofs import RepairedFailure, side_by_side
from envrig_rigger.observe.results import masked, start_of
from envrig_rigger.observe.routes import ActionKinds, Route
from envrig_rigger.observe.traces import Trace, TracedTurn
from envrig_rigger.records import TaskRecord
from envrig_rigger.repair.usage import Usage

_MOST_EXAMPLES = 3
_TURNS_IN_AN_EXAMPLE = 4
_MOST_TURNS_BEFORE = 4
_MOST_WASTED_TURNS = 40
_MOST_OTHER_TOOLS = 4
_LONGEST_RESULT = 2000
# With no repair these say only how failures end, and not why, and so count less in the ranking.
_OUTCOMES = ("fails-check", "stops-early", "gives-up-after-error")
_WEIGHT_OF_AN_OUTCOME = 0.25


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
    """The repaired play, or else what a success or the solution of the same task did."""
    remark: str = ""
    """What the turns alone do not show."""
    proof: Sequence[ProofRow] = ()
    """The whole failure beside its repair, if it has one."""
    proven: bool = False

    @property
    def shown(self) -> Proof:
        return Proof(
            self.task, self.opening, self.proof, self.marked_step, self.proven, self.remark
        )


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
    repaired: int = 0
    """How many of its rollouts have a repair, proven or likely."""
    proven: int = 0
    """How many have a repair that has passed the verifier."""
    tool: Route | None = None
    """What should have been called, such as the lookup for a guess, or else what was misused."""
    before: Route | None = None
    """The call that `tool` should precede, for a skipped check or lookup."""
    result: str = ""
    """One real result, unmasked, that the agent gave up on."""
    harnessed: bool = False
    """Whether most of its cost was measured under harnesses."""
    is_outcome: bool = False
    """Whether it says only how failures end, and not why."""
    habit: str = ""
    """It tells apart the weaknesses of one name, and outlasts a change of wording."""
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
        lost = self.cost and f"loses {self.cost:.0%} of rollouts{where}"
        proof = (
            f"proven in {self.proven}" if self.proven else self.repaired and "likely, not proven"
        )
        return "; ".join(part for part in (lost, seen, proof) if part)

    def to_json(self) -> dict[str, Any]:
        """As `summary.json` and `envrig diagnose --json` give it."""
        return {
            "name": self.name,
            "meaning": self.meaning,
            "verb": self.verb,
            "cost": round(self.cost, 4),
            "rollouts": self.rollouts,
            "repaired": self.repaired,
            "proven": self.proven,
            "tasks": self.tasks,
            "examples": list(map(_example_to_json, self.examples)),
            "explanation": self.explanation,
        }


@dataclass(frozen=True)
class Diagnosis:
    """The weaknesses, the most costly first, and each bare failure that has a repair."""

    weaknesses: list[Weakness]
    repairs: list[RepairedFailure]

    @classmethod
    def of(cls, records: Sequence[TaskRecord], tools: Iterable[Tool] = ()) -> Self:
        """It replays nothing. A failure that the records have no repair for gets a likely one."""
        records = [record for record in records if record.bare.scored]
        usage, clusters = Usage(records, tools), defaultdict[object, list[Occurrence]](list)
        firsts: dict[int, Occurrence] = {}
        for occurrence in find_occurrences(records, usage):
            clusters[occurrence.habit].append(occurrence)
            if occurrence.repair and not occurrence.harnessed:
                firsts.setdefault(id(occurrence.trace), occurrence)
        weaknesses = [_summarize(cluster, len(records), usage) for cluster in clusters.values()]
        # Ties keep the order in which they were met, so that no name decides anything.
        weaknesses.sort(key=lambda w: -round(w.cost * _WEIGHT_OF_AN_OUTCOME**w.is_outcome, 9))
        return cls(weaknesses, [RepairedFailure.of(first, usage) for first in firsts.values()])


def diagnose(records: Sequence[TaskRecord], tools: Iterable[Tool] = ()) -> list[Weakness]:
    """The weaknesses that these tasks show, the most costly first. `tools` may be left out."""
    return Diagnosis.of(records, tools).weaknesses


def _summarize(cluster: list[Occurrence], task_count: int, usage: Usage) -> Weakness:
    name, check = cluster[0].name, cluster[0].check
    costs: dict[int, list[float]] = defaultdict(lambda: [0.0, 0.0])
    for occurrence in cluster:
        costs[id(occurrence.record)][occurrence.harnessed] += occurrence.cost
    # A task counts by its bare rollouts, or by those under harnesses if it shows only there.
    bare_cost = sum(bare for bare, _ in costs.values())
    harnessed_cost = sum(harnessed for bare, harnessed in costs.values() if not bare)
    repairs = [occurrence.repair for occurrence in cluster if occurrence.repair]
    weakness = Weakness(
        name=name,
        meaning=f"The verdict's details say `{check}`." if check else CATALOG[name],
        verb="" if cluster[0].mistake else _usual_verb(cluster, usage.kinds),
        cost=(bare_cost + harnessed_cost) / task_count,
        rollouts=len(cluster),
        tasks=list(dict.fromkeys(occurrence.record.task for occurrence in cluster)),
        examples=[],
        repaired=len(repairs),
        proven=sum(repair.proven for repair in repairs),
        harnessed=harnessed_cost > bare_cost,
        is_outcome=name in _OUTCOMES and not (repairs or usage.kinds.has_choices),
        habit=" ".join(map(str, cluster[0].habit)),
        steps_at_fault=[(o.trace, statistics.median_low(o.turns or [-1]) + 1) for o in cluster],
    )
    if mistakes := [occurrence.mistake for occurrence in cluster if occurrence.mistake]:
        weakness, typical = _in_own_words(weakness, mistakes)
        cluster = [o for o in cluster if o.mistake and o.mistake.sentence == typical]
    return replace(weakness, examples=_examples(cluster, usage))


def _usual_verb(cluster: list[Occurrence], kinds: ActionKinds) -> str:
    if cluster[0].name in ("runs-out-of-steps", "wastes-steps", "relies-on-cue", "fails-check"):
        return ""
    verbs = Counter(kinds.of(o.trace.turns[i].action) for o in cluster for i in o.turns)
    return next((str(verb) for verb, uses in verbs.items() if uses > verbs.total() / 2), "")


def _in_own_words(weakness: Weakness, mistakes: list[Mistake]) -> tuple[Weakness, str]:
    """Words the weakness after its commonest form, whose sentence it gives too."""
    sentence = statistics.mode(mistake.sentence for mistake in mistakes)
    like = [mistake for mistake in mistakes if mistake.sentence == sentence]
    typical, results = like[0], {start_of(mistake.result) for mistake in like}
    result = start_of(typical.result) if len(results) == 1 else masked(typical.result)
    meaning = sentence.replace(RESULT, result.replace("`", "'"))
    meaning += "" if meaning.endswith((".`", "!`", "?`")) else "."
    concerned = Counter(mistake.guarded or mistake.route for mistake in mistakes)
    del concerned[typical.guarded or typical.route]
    if others := [route.quoted for route, _ in concerned.most_common(_MOST_OTHER_TOOLS)]:
        meaning += f" Also with {', '.join(others)}."
    worded = replace(
        weakness,
        meaning=meaning,
        verb=str(typical.route),
        tool=typical.due if typical.guarded else typical.route,
        before=typical.guarded,
        result=typical.result if typical.name == "gives-up-after-error" else "",
    )
    return worded, sentence


def _examples(cluster: list[Occurrence], usage: Usage) -> list[WeaknessExample]:
    def worth(occurrence: Occurrence) -> tuple[bool, int, float, int]:
        """A failure with no other mistake costs the most, and is the clearest."""
        is_slow, turns = occurrence.name == "wastes-steps", len(occurrence.trace.turns)
        proof = 0 if occurrence.repair is None else 1 + occurrence.repair.proven
        clarity = turns - occurrence.turns[0] if is_slow and occurrence.turns else -turns
        return not occurrence.harnessed, proof, occurrence.cost, clarity

    by_task = {o.record.task: o for o in sorted(cluster, key=worth) if o.turns or o.repair}
    best = sorted(by_task.values(), key=worth, reverse=True)[:_MOST_EXAMPLES]
    return [_example(occurrence, usage) for occurrence in best]


def _example(occurrence: Occurrence, usage: Usage) -> WeaknessExample:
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
    if not (occurrence.mistake or occurrence.check or occurrence.repair):
        start = max(0, min(middle - 1, len(turns) - _TURNS_IN_AN_EXAMPLE))
        return WeaknessExample(record.task, start + 1, turns[start : start + _TURNS_IN_AN_EXAMPLE])
    # What is missing shows only in what led up to the step, and beside a play that passes.
    start, opening = max(0, middle - _MOST_TURNS_BEFORE), occurrence.trace.first.text
    shown = turns[start : middle + 2]
    example = WeaknessExample(record.task, start + 1, shown, middle + 1, opening, success)
    if not (repair := occurrence.repair):
        return example
    remarks = []
    if occurrence.mistake and occurrence.mistake.remark:
        remarks.append(f"A result said: {occurrence.mistake.remark}")
    if fork := repair.fork:
        remarks.append(
            f"From before step {fork.step}, the policy passes {fork.passes} of {fork.rollouts} "
            f"rollouts, and {fork.control_passes} if it takes that step as it did."
        )
    proof = side_by_side(occurrence, usage)
    return replace(
        example, success=repair.actions, remark=" ".join(remarks), proof=proof, proven=repair.proven
    )


def _example_to_json(example: WeaknessExample) -> dict[str, Any]:
    steps = [
        {
            "step": step,
            "action": {"tool": turn.action.tool, "args": turn.action.args},
            "observation": clip(turn.observation.text, _LONGEST_RESULT),
        }
        for step, turn in enumerate(example.turns, start=example.first_step)
    ]
    proof = [row._replace(result=clip(row.result, _LONGEST_RESULT)) for row in example.proof]
    return {
        "task": example.task,
        "opening": clip(example.opening, _LONGEST_RESULT),
        "steps": steps,
        "decisive_step": example.marked_step,
        "remark": example.remark,
        "proof": [row._asdict() for row in proof],
        "proven": example.proven,
    }
