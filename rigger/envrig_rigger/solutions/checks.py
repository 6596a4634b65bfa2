"""Finds by replay the check that shows the need for a step.

A reference has the step and not the check. Imitating it, or help that named the step, would teach
the agent to take it blindly, and a diagnosis would miss the cause.
"""

from collections.abc import Sequence

from envrig import Action
from envrig_rigger.observe.provenance import values_in
from envrig_rigger.observe.results import alike
from envrig_rigger.observe.solution import Solution
from envrig_rigger.observe.traces import Trace, TracedTurn
from envrig_rigger.play.replays import Replayer
from envrig_rigger.repair.own_edits import calls_of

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

    There is none if the actions have such a call already. With a `failure` that never takes the
    step, calls about something else are tried too.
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

    async def is_about_the_thing(turn: TracedTurn) -> bool:
        """An answer that a made-up id gets too is an error, or says nothing of the thing."""
        made_up = [Action(turn.action.tool, dict.fromkeys(turn.action.args, _MADE_UP))]
        control = [] if tools[turn.action.tool].read_only else await answers(made_up, [])
        return not any(
            t.acted and alike(t.observation.text, turn.observation.text) for t in control
        )

    about = {*values_in(write.args)}
    looks = [call for call in calls_of(others, [write]) if any(values_in(call.args))]
    looks.sort(key=lambda call: (call not in made, -len(call.args)))
    earlier = [a for a in actions[:step] if a.tool in tools and about & {*values_in(a.args)}]
    unused = [tool for tool in others if failure and all(a.tool != tool.name for a in made)]
    look = None
    for call in dict.fromkeys(
        [*looks, *earlier[-_MOST_STEPS:], *calls_of(unused, [*actions, write])]
    ):
        # It is made twice, since a call that changes something may answer in another way by itself.
        turns = await answers([call, call], [call])
        if len(turns) < 2 or turns[0].observation != turns[1].observation or not turns[0].acted:
            continue
        before, after = turns[0].observation.text, turns[-1].observation.text
        # After a step that cannot be undone, a write too answers otherwise: with an error.
        is_a_read = alike(before, after) or not call.args or tools[call.tool].read_only
        if before != after and turns[-1].acted and is_a_read:
            look = call
            break
        if not look and before == after and call in looks and await is_about_the_thing(turns[0]):
            look = call
    return None if look in actions[:step] else look
