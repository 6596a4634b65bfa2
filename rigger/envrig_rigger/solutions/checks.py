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
    called = {action.tool for action in failure.actions} if failure else None
    steps = sorted(solution.needed) if called is not None else []
    return [step for step in steps if solution.actions[step].tool not in (called or ())][
        :_MOST_STEPS
    ]


async def with_checks(
    replayer: Replayer, solution: Solution, failure: Trace | None
) -> Solution | None:
    """The solution with a check before each needed step that has one. None if none has."""
    actions, needed, unmade = solution.actions, solution.needed, unmade_steps(solution, failure)
    steps = sorted(needed) if solution.source == "environment" else unmade
    for earlier, step in enumerate(steps):
        step += len(actions) - len(solution.actions)
        check = await check_for(
            replayer, actions, step, failure if steps[earlier] in unmade else None
        )
        if check:
            actions.insert(step, check)
            needed = frozenset(index + (index >= step) for index in needed)
    if actions == solution.actions or not (replay := await replayer.passing(actions)):
        return None
    grounded = not replay.unexplained
    return Solution(trace=replay.trace, source=solution.source, needed=needed, grounded=grounded)


async def check_for(
    replayer: Replayer, actions: Sequence[Action], step: int, failure: Trace | None
) -> Action | None:
    """A harmless call that the actions lack: one whose answer the step changes, or else a look at
    what the step acts on.

    With a `failure` that never takes the step, calls that are about something else are tried too.
    """
    write, tools = (
        actions[step],
        [t for t in replayer.runner.info.tools if t.read_only is not False],
    )

    async def answers(before: list[Action], after: list[Action]) -> list[TracedTurn]:
        """Those of both lists, if the play still passes."""
        played = [*actions[:step], *before, write, *after, *actions[step + 1 :]]
        replay = await replayer.passing(played) if replayer.afford(played) else None
        turns = replay.trace.turns[step:] if replay else []
        return [*turns[: len(before)], *turns[len(before) + 1 :][: len(after)]]

    others = [tool for tool in tools if tool.name != write.tool]
    looks = [call for call in calls_of(others, [write]) if any(values_in(call.args))]
    unused = [t for t in others if failure and all(a.tool != t.name for a in failure.actions)]
    look = None
    for call in dict.fromkeys([*looks, *calls_of(unused, [*actions, write])]):
        if call in actions:
            continue
        # It is made twice, since a call that changes something may answer in another way by itself.
        turns = await answers([call, call], [call])
        if len(turns) < 2 or turns[0].observation != turns[1].observation or not turns[0].acted:
            continue
        if turns[2:] and turns[0].observation != turns[2].observation and turns[2].acted:
            return call
        if call in looks and not look:
            # An answer that a made-up id gets too is an error, or says nothing of the thing.
            control = await answers([Action(call.tool, dict.fromkeys(call.args, _MADE_UP))], [])
            is_echo = any(_same_but_for_values(turn, turns[0]) for turn in control)
            look = None if is_echo else call
    return look


def _same_but_for_values(turn: TracedTurn, other: TracedTurn) -> bool:
    return turn.acted and alike(turn.observation.text, other.observation.text)
