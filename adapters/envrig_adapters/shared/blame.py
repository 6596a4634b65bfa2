"""Whose failure it is when a benchmark's code raises, hangs or dies on what an agent gave it.

It is the agent's if the same code works on a control input, and then fails on the agent's again.
Otherwise the code may be broken, and that is a fault.
"""

import math
import random
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from typing import Any, TypeVar

from envrig import Action, Observation, Outcome, Tool
from envrig_common.random_actions import random_action

T = TypeVar("T")
# Code that fails at random, such as a call to a judge, seldom passes this many rounds by chance.
_ROUNDS = 3
CONTROLS = 16
"""How many random inputs to try, where none is known to be good."""


async def is_agents_failure(
    run: Callable[[T], Awaitable[object]], given: T, controls: Sequence[T], rounds: int = _ROUNDS
) -> bool:
    """Call it once `run(given)` has failed. `run` must start from the same state each time.

    One control that works is enough, since a guessed one may be a bad input too.
    """

    async def works(value: T) -> bool:
        try:
            await run(value)
        except Exception:  # noqa: BLE001
            return False
        return True

    for control in controls:
        if await works(control):
            break
    else:
        return False
    for _ in range(rounds - 1):
        if await works(given) or not await works(control):
            return False
    return not await works(given)


def is_agents_failure_sync(
    run: Callable[[T], object], given: T, controls: Sequence[T], rounds: int = _ROUNDS
) -> bool:
    async def run_now(value: T) -> object:
        return run(value)

    return result_of(is_agents_failure(run_now, given, controls, rounds))


def random_calls(action: Action, tools: Sequence[Tool], seen: Observation) -> list[Action]:
    """Controls for a tool's call: other calls of that tool, since another's would prove nothing."""
    chance, same = random.Random(0), [tool for tool in tools if tool.name == action.tool]
    calls = (random_action(chance, Observation(seen.text), same) for _ in range(CONTROLS))
    return list({str(call): call for call in calls if call != action}.values())


def well_formed(answer: str) -> str:
    """A control for a grader that looks for an answer in one of the usual forms."""
    return f"<answer>{answer}</answer>\n\\boxed{{{answer}}}\n#### {answer}"


def lost(reward: float = 0) -> Outcome:
    """The step that is the agent's failure. It hides the error, which may quote an answer."""
    seen = "That action is not possible here, so the episode is over."
    return Outcome(seen, reward=reward, terminated=True, invalid=True)


def finite(score: Any) -> float:
    """Raises unless the score is a number, so that no score counts as a failure too."""
    if isinstance(score, str) or not math.isfinite(score):
        raise ValueError("the score is no finite number")
    return float(score)


def result_of(work: Coroutine[Any, Any, T]) -> T:
    """Runs a coroutine that blocks and never suspends, whether or not the thread has a loop."""
    try:
        work.send(None)
    except StopIteration as done:
        result: T = done.value
        return result
    raise AssertionError("a blocking coroutine suspended")
