"""Drills: the agent plays only the steps around its mistake, and the harness plays the others."""

from collections.abc import Iterator, Sequence
from typing import Any

from envrig import Action
from envrig_common.wording import count
from envrig_rigger.records import Candidate
from envrig_rigger.solutions.solution import Solution
from envrig_rigger.write.base import FullBrief
from envrig_rigger.write.remedies.due_calls import DueCall
from envrig_rigger.write.remedies.family import SCAFFOLDED, Family, spaced, stage, stageable

# The rest is played only once the agent is where the solution was, so it can never harm a good
# agent. One that goes its own way plays on alone. Either way, the verifier judges the outcome.
_PLAY_THE_REST = """\
def take(calls, wanted):
    for call in calls:
        if call["tool"] == wanted["tool"]:
            if all(call["args"].get(key) == value for key, value in wanted["args"].items()):
                calls.remove(call)
                return True
    return False

def on_transition(action, observation, context):
    memory = context["memory"]
    memory["calls"] = memory.get("calls", []) + [action]
    calls = list(memory["calls"])
    if observation["text"][:200] not in RESULTS:
        return None
    if all([take(calls, wanted) for wanted in WINDOW]):
        rest = [call for call, once in REST if not (once and take(calls, once))]
        return {"follow_with": rest, "truncate": True}
"""


def families(brief: FullBrief, due_calls: Sequence[DueCall], weakness: str) -> Iterator[Family]:
    solution = brief.record.solution
    steps = [due.step for due in due_calls if due.step is not None]
    if not (solution and steps) or brief.info.replay != "exact":
        return
    start = min(*steps, stageable(solution))
    # A window ends with a step that the verifier judges, and leaves one for the harness to play.
    ends = [step for step in _judged(solution) if start <= step < max(solution.needed)]
    chosen = [ends[n - 1] for n in spaced(len(ends))]
    if candidates := [_drill(brief, solution, start, end, weakness) for end in chosen]:
        middle = candidates[len(candidates) // 3].difficulty
        yield Family(candidates, middle, 0.15 if brief.record.is_navigated else 0.45, SCAFFOLDED)


def _drill(brief: FullBrief, solution: Solution, start: int, end: int, weakness: str) -> Candidate:
    turns, actions = solution.trace.turns, solution.actions
    calls = [brief.kinds.without_free_text(action) for action in actions]
    judged = [step for step in _judged(solution) if start <= step <= end]
    # Where moves repeat, only the last result shows that the agent has got there.
    arrivals = [end] if brief.record.has_choices or calls.count(calls[end]) > 1 else judged
    constants = {
        "WINDOW": [_plain(calls[step]) for step in judged],
        "RESULTS": [turns[step].observation.text[:200] for step in arrivals],
        # A step of the rest that the agent has made already is not made again.
        "REST": [
            (_plain(action), _plain(call) if calls.count(call) == 1 else None)
            for action, call in list(zip(actions, calls, strict=True))[end + 1 :]
        ],
    }
    code = "".join(f"{name} = {value!r}\n" for name, value in constants.items())
    window = end + 1 - start
    return Candidate(
        remedy="drill",
        family="drill",
        difficulty=window,
        layers=[
            *[stage(actions[:start])] * (start > 0),
            {"contract": {"code": f"{code}\n{_PLAY_THE_REST}"}},
        ],
        description=f'Starts where "{brief.kinds.of(actions[start])}" is due, leaves '
        f"{count(window, 'step')} to the agent, and plays the rest.",
        weakness=weakness,
        solution=actions[start : end + 1],
    )


def _judged(solution: Solution) -> list[int]:
    return [step for step in sorted(solution.needed) if solution.trace.turns[step].acted]


def _plain(action: Action) -> dict[str, Any]:
    return {"tool": action.tool, "args": action.args}
