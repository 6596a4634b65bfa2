"""The search where there are no choices: is a solution one edit away from a failure?

A call is added only with the check that shows the need for it, since nothing else would tell an
agent when to make it.
"""

import itertools
from collections.abc import Iterator

from envrig import Action
from envrig_rigger.observe.traces import Trace, digest
from envrig_rigger.play.replays import Replayer
from envrig_rigger.repair import own_edits
from envrig_rigger.repair.edits import Edit, edited
from envrig_rigger.repair.usage import Usage
from envrig_rigger.solutions.checks import check_for

_MOST_FAILURES = 3


async def edit_failures(replayer: Replayer, budget: int) -> tuple[list[Action] | None, int]:
    """Actions that seem to pass, if any were found, and the environment steps that it took."""
    usage, steps = Usage([replayer.record], replayer.runner.info.tools), 0
    failures: dict[str, Trace] = {}
    for trace in sorted(replayer.record.bare.scored, key=lambda trace: len(trace.turns)):
        writes = map(usage.kinds.without_free_text, filter(usage.writes, trace.actions))
        failures.setdefault(digest(writes), trace)

    def edits_of(failure: Trace) -> Iterator[tuple[Trace, list[Edit]]]:
        return ((failure, edits) for edits in own_edits.blind(failure, usage))

    async def passes(failure: Trace, edits: list[Edit]) -> bool:
        nonlocal steps
        actions = edited(failure.actions, edits)
        if steps + len(actions) > budget:
            return False
        steps += len(actions)
        return bool(await replayer.verdict(actions))

    longest = [trace for trace in reversed(failures.values()) if not trace.success]
    rounds = itertools.zip_longest(*map(edits_of, longest[:_MOST_FAILURES]))
    for failure, edits in filter(None, itertools.chain.from_iterable(rounds)):
        # A replacement that passes with the old call too only adds a call.
        if not await passes(failure, edits) or (edits[1:] and await passes(failure, edits[1:])):
            continue
        actions, (edit, *others) = edited(failure.actions, edits), edits
        if others or not edit.added or edit.added in failure.actions:
            return actions, steps
        if check := await check_for(replayer, actions, edit.at, failure):
            return [*actions[: edit.at], check, *actions[edit.at :]], steps
    return None, steps
