"""Finds by replay the check that shows the need for a step.

A reference has the step and not the check. Imitating it, or help that named the step, would teach
the agent to take it blindly, and a diagnosis would miss the cause.
"""

from collections.abc import Sequence

from envrig import Action
from envrig_rigger.observe.provenance import values_in
from envrig_rigger.observe.results import alike
from envrig_rigger.observe.traces import Trace, TracedTurn
from envrig_rigger.repair.own_edits import calls_of
from envrig_rigger.solutions.replays import Replayer
from envrig_rigger.solutions.solution import Solution

_MOST_STEPS = 2
_MADE_UP = "zq9x7"


def unmade_steps(solution: Solution, failure: Trace | None) -> list[int]:
    """The needed steps with a tool that the failure never calls."""
    if failure is None:
        return []
    called = {action.tool for action in failure.actions}
    return [i for i in sorted(solution.needed) if solution.actions[i].tool not in called][
        :_MOST_STEPS
    ]


async def with_checks(
    replayer: Replayer, solution: Solution, failure: Trace | None
) -> Solution | None:
    """The solution with a check before each needed step that has one. None if none has."""
    actions, needed, unmade = solution.actions, solution.needed, unmade_steps(solution, failure)
    for original in sorted(needed) if solution.source == "environment" else unmade:
        step = original + len(actions) - len(solution.actions)
        if check := await check_for(
            replayer, actions, step, failure if original in unmade else None
        ):
            actions.insert(step, check)
            needed = frozenset(index + (index >= step) for index in needed)
    if actions == solution.actions or not (replay := await replayer.passing(actions)):
        return None
    grounded = not replay.unexplained
    return Solution(trace=replay.trace, source=solution.source, needed=needed, grounded=grounded)


async def check_for(
    replayer: Replayer, actions: Sequence[Action], step: int, failure: Trace | None
) -> Action | None:
    """A harmless call whose answer the step changes, or else a look at what the step acts on.

    With a `failure` that never takes the step, calls about something else are tried too.
    """
    write, made = actions[step], [*actions[:step], *(failure.actions if failure else ())]
    tools = {t.name: t for t in replayer.runner.info.tools if t.read_only is not False}
    others = [tool for name, tool in tools.items() if all(a.tool != name for a in actions[step:])]

    async def answers(before: list[Action], after: list[Action]) -> list[TracedTurn]:
        """Those of both lists, if the play still passes."""
        played = [*actions[:step], *before, write, *after, *actions[step + 1 :]]
        replay = await replayer.passing(played) if replayer.afford(played) else None
        turns = replay.trace.turns[step:] if replay else []
        return [*turns[: len(before)], *turns[len(before) + 1 :][: len(after)]]

    looks = [call for call in calls_of(others, [write]) if any(values_in(call.args))]
    unused = [tool for tool in others if failure and all(a.tool != tool.name for a in made)]
    calls = dict.fromkeys([*looks, *calls_of(unused, [*actions, write])])
    look, has_looked = None, False
    for call in sorted(calls, key=lambda call: call not in made):
        # It is made twice, since a call that changes something may answer in another way by itself.
        turns = await answers([call, call], [call])
        if len(turns) < 2 or turns[0].observation != turns[1].observation or not turns[0].acted:
            continue
        if turns[2:] and turns[0].observation != turns[2].observation and turns[2].acted:
            return None if call in actions else call
        if call in looks and not has_looked:
            # An answer that a made-up id gets too is an error, or says nothing of the thing.
            made_up = [Action(call.tool, dict.fromkeys(call.args, _MADE_UP))]
            control = [] if tools[call.tool].read_only else await answers(made_up, [])
            if not any(_answered_alike(turn, turns[0]) for turn in control):
                look, has_looked = None if call in actions else call, True
    return look


def _answered_alike(turn: TracedTurn, other: TracedTurn) -> bool:
    return turn.acted and alike(turn.observation.text, other.observation.text)
