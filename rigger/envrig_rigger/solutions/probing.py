"""Passes a task that nothing has passed, by finding the lookup for an argument that was guessed."""

import itertools
from collections.abc import Iterator

from envrig import Action
from envrig_rigger.observe.provenance import is_value, tokens_in
from envrig_rigger.observe.traces import Trace
from envrig_rigger.play.replays import Replayer
from envrig_rigger.policies.builtin import ScriptedPolicy
from envrig_rigger.repair.usage import Usage
from envrig_rigger.solutions.calls import CallMaker

_MOST_LOOKUPS = 6
_MOST_VALUES = 3


async def by_a_lookup(failure: Trace, replayer: Replayer, usage: Usage) -> Trace | None:
    """Calls the tools that the failure left unused, and gives its last write what they show."""
    play, ending = failure.play, failure.play[-1:] * failure.terminated
    if not (writes := list(filter(usage.writes, play[: len(play) - len(ending)]))):
        return None
    write = writes[-1]
    before = play[: [action.tool for action in play].index(write.tool)]
    texts = [failure.first.text, *(turn.observation.text for turn in failure.whole[: len(before)])]
    used = {action.tool for action in play}
    maker = CallMaker([tool for tool in usage.kinds.tools if tool.name not in used], [])
    for text in texts:
        maker.read(None, text)
    seen = {token[0] for text in texts for token in tokens_in(text)}
    for lookup in maker.calls()[:_MOST_LOOKUPS]:
        if not replayer.afford(before):
            break
        rollout = await replayer.play(ScriptedPolicy([*before, lookup]), tries=1)
        shown = "".join(step.observation.text for _, step in rollout.turns[len(before) :])
        values = dict.fromkeys(
            t[0] for t in tokens_in(shown) if is_value(t[0]) and t[0] not in seen
        )
        for call in _with_each(write, list(values)[:_MOST_VALUES], usage):
            actions = [*before, lookup, call, *ending]
            if replayer.afford(actions) and (replay := await replayer.passing(actions)):
                return replay.trace
    return None


def _with_each(call: Action, values: list[str], usage: Usage) -> Iterator[Action]:
    strict = usage.kinds.without_free_text(call).args
    names = [name for name, argument in strict.items() if isinstance(argument, str)]
    for value, name in itertools.product(values, names):
        yield Action(call.tool, call.args | {name: value})
