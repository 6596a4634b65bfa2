"""The edits of a failure that need no passing play: its own calls, changed one by one."""

import itertools
import re
from collections.abc import Iterator, Sequence

from envrig import Action, Tool
from envrig.schemas import members
from envrig_rigger.observe.provenance import is_value, tokens_in
from envrig_rigger.observe.traces import Trace
from envrig_rigger.repair.edits import Edit
from envrig_rigger.repair.orders import order_behind
from envrig_rigger.repair.origins import guessed_argument
from envrig_rigger.repair.usage import Usage

_MOST_WRITES = 12
_MOST_VALUES = 3


def suspected(failure: Trace, usage: Usage) -> Iterator[Edit]:
    """The edits that other tasks' passing plays speak for."""
    turns, kinds = failure.whole, usage.kinds
    keys = list(map(kinds.key, failure.play))
    writes = _writes(failure, usage)
    for index in writes:
        if usage.is_unusual(turns[index]):
            continue
        earlier = (turns[i] for i in writes if i < index and keys[i] == keys[index])
        is_repeat = any(not usage.is_unusual(turn) for turn in earlier)
        is_unheard_of = not usage.examples(kinds.of(turns[index].action))
        if is_repeat or (is_unheard_of and order_behind(failure, index, None, usage)):
            yield Edit(index, dropped=index)
    if (error := last_error(failure, usage)) in writes:
        assert error is not None
        if not guessed_argument(turns[error], failure, usage)[0]:
            yield Edit(error + 1, turns[error].action)


def last_error(failure: Trace, usage: Usage) -> int | None:
    """The index of a write, or of the last call, that got an error which nothing made good."""
    end, turns = len(failure.whole) - failure.terminated, failure.whole
    calls = [i for i in range(end) if not usage.kinds.is_message(turns[i].action)]
    last_tries = {usage.kinds.of(turns[index].action): index for index in calls}
    for index in sorted(last_tries.values(), reverse=True) if failure.stopped else ():
        if usage.is_unusual(turns[index]) and (
            index == calls[-1] or usage.writes(turns[index].action)
        ):
            return index
    return None


def blind(failure: Trace, usage: Usage) -> Iterator[list[Edit]]:
    """Every other edit of a write. The cheapest kinds come first, and in each the latest call."""
    play, writes = failure.play, _writes(failure, usage)[::-1]
    for index in writes:
        yield [Edit(index + 1, play[index])]
    for index in writes:
        yield [Edit(index, dropped=index)]
    for later, earlier in itertools.combinations(writes, 2):
        yield [Edit(earlier, play[later], later)]
    for index in writes:
        for other in _with_another_value(failure, index, usage):
            yield [Edit(index, dropped=index), Edit(index + 1, other)]
    used = {action.tool for action in play}
    unused = [tool for tool in usage.kinds.tools if tool.name not in used]
    unused = [tool for tool in unused if usage.writes(Action(tool.name))]
    for index in writes:
        for other in calls_of(unused, [play[index]]):
            yield [Edit(index, dropped=index), Edit(index + 1, other)]
    for at, call in itertools.product(
        [len(play) - failure.terminated, *writes], calls_of(unused, play)
    ):
        yield [Edit(at, call)]


def calls_of(tools: Sequence[Tool], examples: Sequence[Action]) -> Iterator[Action]:
    """A call of each tool whose required arguments the examples have. The latest value counts."""
    known = {name: value for action in examples for name, value in action.args.items()}
    for tool in tools:
        required = members.required(tool.parameters)
        if known.keys() >= set(required):
            yield Action(tool.name, {name: known[name] for name in required})


def _with_another_value(failure: Trace, index: int, usage: Usage) -> Iterator[Action]:
    """The call with one of its values swapped for a like one that the failure had been shown."""
    call = failure.whole[index].action
    texts = [failure.first.text, *(turn.observation.text for turn in failure.whole[:index])]
    shown = dict.fromkeys(
        t[0] for text in reversed(texts) for t in tokens_in(text) if is_value(t[0])
    )
    for name, argument in usage.kinds.without_free_text(call).args.items():
        for token in tokens_in(argument) if isinstance(argument, str) else ():
            like = (v for v in shown if v != token[0] and _shape(v) == _shape(token[0]))
            for value in itertools.islice(like, _MOST_VALUES):
                text = argument[: token.start()] + value + argument[token.end() :]
                yield Action(call.tool, call.args | {name: text})


def _shape(value: str) -> str:
    return re.sub(r"\d", "0", value)


def _writes(failure: Trace, usage: Usage) -> list[int]:
    """The indexes of its last few, but for the call that ended it."""
    play = failure.play[: len(failure.whole) - failure.terminated]
    return [index for index, action in enumerate(play) if usage.writes(action)][-_MOST_WRITES:]
