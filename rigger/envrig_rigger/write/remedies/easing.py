"""Harnesses for a task that is too hard."""

from collections.abc import Iterator
from dataclasses import replace

from envrig_common.wording import count
from envrig_rigger.diagnose import symptoms
from envrig_rigger.records import Candidate
from envrig_rigger.solutions.solution import Solution
from envrig_rigger.write.base import FullBrief
from envrig_rigger.write.remedies import drills, hints, narrowing
from envrig_rigger.write.remedies.due_calls import due_calls
from envrig_rigger.write.remedies.family import (
    SCAFFOLDED,
    Family,
    spaced,
    stage,
    stageable,
)

_BREAK_THE_LOOP = """\
def on_observation(observation, context):
    if observation["text"] != REFUSAL:
        context["memory"]["seen"] = observation["text"][-500:]

def on_action(action, context):
    memory = context["memory"]
    move = str([memory.get("seen"), action["tool"], action["args"]])
    memory[move] = memory.get(move, 0) + 1
    if memory[move] % (TRIES + 1) == 0:
        return {"block": REFUSAL}
"""
_WHOSE = {"agent": "one of the policy's own successes", "expert": "the expert's solution"}
_REFUSAL = "You have tried that here already. Try something else."


def families(brief: FullBrief) -> Iterator[Family]:
    """In order of preference, since the earlier ones leave the hard decision to the agent."""
    record, weakness, due = brief.record, _weakness(brief), due_calls(brief)
    yield from hints.families(brief, due, weakness)
    starts = list(drills.families(brief, due, weakness))
    if record.solution and brief.info.replay != "never":
        head_start = _head_start(record.solution, weakness)
        starts.append(narrowing.with_half_steps(head_start, brief))
    # A start before the one hard decision is as hard as the task, and one after it is trivial.
    in_vain = len(due) == 1 and bool(record.wins) and not record.is_navigated
    yield from (replace(family, chance=0.1) if in_vain else family for family in starts)
    if (played := record.bare.scored) and symptoms.commonest_failure(played) in symptoms.WASTE:
        yield _break_the_loop(symptoms.commonest_failure(played))


def _weakness(brief: FullBrief) -> str:
    """The diagnosis of this task's failures, or else of other tasks'."""
    played, weaknesses = brief.record.bare.scored, brief.evidence.weaknesses
    own = (w.name for w in weaknesses if brief.record.task in w.tasks and w.name in SCAFFOLDED)
    if played and (name := next(own, None)) and name not in (*symptoms.FINDERS, "wrong-turn"):
        return name
    if played:
        return symptoms.commonest_failure(played)
    return next((weakness.name for weakness in weaknesses), "runs-out-of-steps")


def _head_start(solution: Solution, weakness: str) -> Family:
    actions = solution.actions
    whose = _WHOSE.get(solution.source, "a solution")

    def candidate(leave: int) -> Candidate:
        return Candidate(
            remedy="head-start",
            family="head-start",
            difficulty=leave,
            layers=[stage(actions[:-leave])],
            description=f"Starts {count(leave, 'step')} from the end of {whose}.",
            weakness=weakness,
            solution=actions[-leave:],
        )

    least = len(actions) - stageable(solution)
    candidates = [candidate(leave) for leave in spaced(len(actions) - 1) if leave >= least]
    return Family(candidates, len(actions) / 2, 0.4, SCAFFOLDED)


def _break_the_loop(weakness: str) -> Family:
    def candidate(tries: int) -> Candidate:
        code = f'TRIES = {tries}\nREFUSAL = "{_REFUSAL}"\n\n{_BREAK_THE_LOOP}'
        return Candidate(
            remedy="break-the-loop",
            family="break-the-loop",
            difficulty=tries,
            layers=[{"contract": {"code": code}}],
            description=f"Refuses an action that was tried {count(tries, 'time')} in the same "
            "situation, and says so.",
            weakness=weakness,
        )

    return Family([candidate(tries) for tries in (1, 2, 4)], 2, 0.3, tuple(symptoms.WASTE))
