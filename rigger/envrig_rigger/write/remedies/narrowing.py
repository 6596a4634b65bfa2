"""Half steps for a head start: the next start further back, with few choices at its first step.

Among many choices, an agent that has learned the last steps may never try the one before them. It
then always wins from one start and always fails from the next, and learns from neither.
"""

from dataclasses import replace

from envrig_common.wording import count
from envrig_rigger.records import Candidate
from envrig_rigger.solutions.solution import Solution
from envrig_rigger.write.base import FullBrief
from envrig_rigger.write.remedies.family import Family, stage, stageable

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


def with_half_steps(head_start: Family, brief: FullBrief) -> Family:
    solution = brief.record.solution
    traces = (trace for record in brief.evidence.observed for trace in record.bare.scored[:1])
    actions = {action for trace in traces for action in trace.actions}
    if not (solution and solution.trace.has_choices and head_start.candidates):
        return head_start
    if len(actions) < _MANY_ACTIONS or stageable(solution) < len(solution.actions):
        return head_start
    like = head_start.candidates[0]
    leaves = [int(candidate.difficulty) + 1 for candidate in head_start.candidates]
    candidates = [*head_start.candidates, *(_half_step(like, solution, n) for n in leaves)]
    return replace(head_start, candidates=sorted(candidates, key=lambda c: c.difficulty))


def _half_step(like: Candidate, solution: Solution, leave: int) -> Candidate:
    start = len(solution.actions) - leave
    due = solution.actions[start]
    constants = {
        "DUE": {"tool": due.tool, "args": due.args},
        "SEEN": solution.trace.before(start).text[:200],
        "OTHERS": _OTHER_CHOICES,
    }
    code = "".join(f"{name} = {value!r}\n" for name, value in constants.items())
    return replace(
        like,
        difficulty=leave - 0.5,
        layers=[
            *[stage(solution.actions[:start])] * (start > 0),
            {"contract": {"code": f"{code}\n{_NARROW}"}},
        ],
        description=f"Starts {count(leave, 'step')} from the end of a solution, and at first "
        f"offers only its next step and {_OTHER_CHOICES} other choices.",
        solution=solution.actions[start:],
    )
