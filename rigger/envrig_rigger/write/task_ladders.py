"""The ladders that are written for one task: hints, starts within a play, and step limits."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from envrig_common.wording import count
from envrig_rigger.diagnose import symptoms
from envrig_rigger.diagnose.catalog import PROBED
from envrig_rigger.observe.solution import Solution
from envrig_rigger.observe.traces import Trace
from envrig_rigger.records import USES_OF_A_MOVE, Candidate, stage
from envrig_rigger.write import hints
from envrig_rigger.write.base import FullBrief

_WHOSE = {"agent": "one of the agent's own successes", "expert": "the expert's solution"}
# With fewer different actions than this, random play finds any one step soon enough.
_MANY_ACTIONS = 20
_OTHER_CHOICES = 2
_NARROW = """\
import random

def on_observation(observation, context):
    choices = observation["choices"]
    if context["step"] == 0 and DUE in choices and observation["text"][:200] == SEEN:
        others = [choice for choice in choices if choice != DUE]
        kept = random.sample(others, min(OTHERS, len(others))) + [DUE]
        return {"choices": [choice for choice in choices if choice in kept]}
"""


@dataclass(frozen=True)
class TaskLadder:
    """Harnesses for one task, the easiest first.

    `start` is the strength to try first, and `chance` that of a group within the band, while no
    task has any results to go by.
    """

    rungs: Sequence[Candidate]
    start: float
    chance: float

    @property
    def name(self) -> str:
        return self.rungs[0].ladder


def task_ladders(brief: FullBrief) -> list[TaskLadder]:
    ladders = _harder(brief) if brief.record.bare.finding == "too-easy" else _easier(brief)
    return [ladder for ladder in ladders if ladder.rungs]


def decisive_start(brief: FullBrief) -> Candidate | None:
    """For a task that one decision settles: a start just before it, where the repair says.

    It keeps the strongest hint, unless some hint was too much. It may be left with no layer.
    """
    record = brief.record
    found = [] if record.has_choices else list(hints.mistakes_in(record, brief.usage))
    if not (record.solution and len({mistake.key for _, mistake in found}) == 1):
        return None
    failure, mistake = min(found, key=lambda pair: pair[1].at)
    # A Stage may not end the episode.
    staged = failure.whole[: min(mistake.at, len(failure.whole) - 1)]
    before = [turn.action for turn in staged if turn.acted and "stage" in brief.options.allow]
    hinted = [variant for variant in record.variants if variant.candidate.remedy == "hint"]
    advice = []
    if hinted and all(variant.finding == "too-hard" for variant in hinted):
        advice = min((variant.candidate for variant in hinted), key=lambda c: c.strength).layers
    calls = f"after {count(len(before), 'call')}{', and with a hint' * bool(advice)}"
    return Candidate(
        remedy="drill",
        layers=[*[stage(before)] * bool(before), *advice],
        description=f"Starts where the agent goes wrong, {calls}.",
        weakness=mistake.name,
    )


def _easier(brief: FullBrief) -> Iterator[TaskLadder]:
    """Hints come first, since they leave the hard decision to the agent."""
    record = brief.record
    if not record.has_choices and (advice := hints.advice_for([record], brief.usage)):
        # An agent that navigates can go wrong at any move, which a few hints seldom prevent.
        yield TaskLadder(hints.hint_rungs(advice)[::-1], 0.75, 0.2 if record.is_navigated else 0.6)
    # A start before the one hard decision is as hard as the task, and one after it is trivial.
    if record.solution and (record.is_navigated or not decisive_start(brief)):
        yield _head_starts(brief, record.solution)


def _harder(brief: FullBrief) -> Iterator[TaskLadder]:
    wins = [trace for trace in brief.record.bare.scored if trace.success]
    if wins and brief.info.replay != "never":
        yield _bad_starts(brief, wins)
    # With tools, a success's further steps may be checks.
    if wins and all(win.has_choices or _most_uses(win) >= USES_OF_A_MOVE for win in wins):
        yield _step_limits(wins)


def _head_starts(brief: FullBrief, solution: Solution) -> TaskLadder:
    actions, turns = solution.actions, solution.trace.turns
    whose, weakness = _WHOSE.get(solution.source, "a solution"), _weakness(brief)
    # An invalid action would be a fault in a Stage, and a start past every needed one is a gift.
    invalid = next((step for step, turn in enumerate(turns) if not turn.acted), len(turns))
    fewest = len(actions) - min(invalid, max(solution.needed, default=0))
    rungs = [
        Candidate(
            remedy="head-start",
            ladder="head-start",
            strength=left,
            layers=[stage(actions[:-left])],
            description=f"Starts {count(left, 'step')} from the end of {whose}.",
            weakness=weakness,
            solution=actions[-left:],
        )
        for left in _spaced(len(actions) - 1)
        if left >= fewest
    ]
    seen = {
        a for r in [*brief.other_tasks, brief.record] for t in r.bare.scored[:1] for a in t.actions
    }
    if solution.trace.has_choices and len(seen) >= _MANY_ACTIONS and invalid == len(turns):
        rungs += [_half_step(rung, solution) for rung in rungs]
    return TaskLadder(sorted(rungs, key=lambda rung: rung.strength), len(actions) / 2, 0.4)


def _half_step(head_start: Candidate, solution: Solution) -> Candidate:
    """The next start further back, with few choices at its first step.

    Among many choices, an agent that has learned the last steps may never try the one before them.
    It then always wins from one start and always fails from the next, and learns from neither.
    """
    left = int(head_start.strength) + 1
    start = len(solution.actions) - left
    due = solution.actions[start]
    constants = {
        "DUE": {"tool": due.tool, "args": due.args},
        "SEEN": solution.trace.before(start).text[:200],
        "OTHERS": _OTHER_CHOICES,
    }
    code = "".join(f"{name} = {value!r}\n" for name, value in constants.items())
    return replace(
        head_start,
        strength=left - 0.5,
        layers=[
            *[stage(solution.actions[:start])] * (start > 0),
            {"contract": {"code": f"{code}\n{_NARROW}"}},
        ],
        description=f"Starts {count(left, 'step')} from the end of a solution, and at first "
        f"offers only its next step and {_OTHER_CHOICES} other choices.",
        solution=solution.actions[start:],
    )


def _bad_starts(brief: FullBrief, wins: list[Trace]) -> TaskLadder:
    """Starts where one of the task's rare failures went wrong, or further down that path."""
    failures = (trace for trace in brief.record.bare.scored if not trace.success)
    divergences = ((trace, symptoms.divergence(trace, wins)) for trace in failures)
    trace, turn = next(((t, n) for t, n in divergences if n is not None), (Trace(), 0))
    rest = wins[0].playable()
    for action in trace.playable(turn):
        if action in rest:
            rest.remove(action)
    rungs = (
        Candidate(
            remedy="bad-start",
            ladder="bad-start",
            strength=past,
            layers=[stage(trace.playable(turn + past))],
            description=f"Starts {count(past, 'step')} after a rollout went wrong.",
            weakness="recovers-poorly",
            solution=rest,
        )
        for past in _spaced(len(trace.turns) - turn - 1)
    )
    distinct = list({rung.key: rung for rung in rungs}.values())
    return TaskLadder(distinct, 3, 0.25 if wins[0].has_choices else 0.45)


def _step_limits(wins: list[Trace]) -> TaskLadder:
    """A limit's strength is how many times as long the agent's usual success is."""
    lengths = sorted(len(win.turns) for win in wins)
    usual, quickest = lengths[(len(lengths) - 1) // 2], min(wins, key=lambda win: len(win.turns))
    wastes = Counter(waste[0] for win in wins if (waste := symptoms.main_waste(win)))
    limits = {lengths[0] - 1 + more for more in _spaced(lengths[-1] - lengths[0])} | {usual}
    rungs = [
        Candidate(
            remedy="tight-budget",
            ladder="step-limit",
            strength=usual / limit,
            layers=[{"contract": {"max_steps": limit}}],
            description=f"Allows {count(limit, 'step')}.",
            weakness=max(wastes, key=wastes.__getitem__, default="wastes-steps"),
            solution=quickest.actions,
        )
        for limit in sorted(limits, reverse=True)
        if limit < lengths[-1]
    ]
    return TaskLadder(rungs, 1, 0.55)


def _weakness(brief: FullBrief) -> str:
    """The diagnosis of this task's failures, or else of other tasks'."""
    played, task = brief.record.bare.scored, brief.record.task
    if not played:
        return next((weakness.name for weakness in brief.weaknesses), "runs-out-of-steps")
    general = (*PROBED, *symptoms.FINDERS, "wrong-turn", "wastes-steps")
    own = (w.name for w in brief.weaknesses if task in w.tasks and w.name not in general)
    return next(own, None) or symptoms.commonest_failure(played)


def _most_uses(trace: Trace) -> int:
    return max(Counter(trace.actions).values(), default=0)


def _spaced(most: int) -> list[int]:
    """The numbers from 1 to `most`, in growing strides, since one step matters less among many."""
    numbers = [1]
    while numbers[-1] < most:
        numbers.append(min(most, numbers[-1] + max(1, math.floor(numbers[-1] / 4))))
    return numbers if most > 0 else []
