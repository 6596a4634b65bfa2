"""Runs a designer's play, which is Python, in pydantic-monty: no files and no network."""

import ast
import datetime
import json
import sys
from collections.abc import Sequence
from typing import Any

from pydantic_monty import (
    CollectString,
    FunctionSnapshot,
    Monty,
    MontyComplete,
    MontyError,
    MontyRuntimeError,
    MontySyntaxError,
)

from envrig import Action, AsyncEpisode
from envrig.harness.fields import Problem, parse_code
from envrig.protocol.limits import MIB
from envrig.text.actions import parse_args
from envrig.text.dialogue import text_of
from envrig_rigger.certify.replays import EpisodeScript, ReactiveScript

PLAY_SECONDS, PLAY_BYTES = 1, 64 * MIB
"""The most CPU time and memory for one play."""
_PLAYS = ("careful", "careless")
_MOST_CALLS = 10_000
_BACKSTOP_SECONDS = 30.0
_CLOCK = datetime.datetime(2025, 1, 1, tzinfo=datetime.UTC)
# It goes after the play's own code, so that an error's line is the line in that code.
_RUN = """
import json as _envrig_json
def call(tool, args=None):
    return _envrig_step(_envrig_json.dumps([tool, args or {{}}]))
def tools():
    return _envrig_tools()
{name}(*_envrig_json.loads(_envrig_input))
None
"""


class PlayError(Exception):
    """The code of a play failed. The message has the line."""


def plays_in(code: str) -> list[str]:
    """Which of the two plays it defines. Raises Problem."""
    body = parse_code(code).body
    found = [node for node in body if isinstance(node, ast.FunctionDef) and node.name in _PLAYS]
    for node in found:
        if len(node.args.posonlyargs + node.args.args) != 2:
            raise Problem(f"write it as `def {node.name}(play, opening)`", offset=node.lineno)
    if _PLAYS[0] not in (names := [node.name for node in found]):
        raise Problem("it has no careful play; add `def careful(play, opening)`")
    return names


def script_of(code: str, name: str, passing: Sequence[Action]) -> EpisodeScript:
    """The code gets a passing play to mend. Of the episode, it learns only what an agent sees."""

    def script(episode: AsyncEpisode) -> ReactiveScript:
        play = [{"tool": action.tool, "args": action.args} for action in passing]
        inputs = {"_envrig_input": json.dumps([play, text_of(episode.observation)])}
        try:
            yield from _run(f"{code}\n{_RUN.format(name=name)}", inputs, episode)
        except MontyError as error:
            has_lines = isinstance(error, MontyRuntimeError | MontySyntaxError)
            frames = error.traceback() if has_lines else []  # type: ignore[attr-defined]
            lines = [frame.line for frame in frames if frame.line <= code.count("\n") + 1]
            where = f", at line {lines[-1]} of `plays`" if lines else ""
            raise PlayError(f"the {name} play raised {str(error)[:300]}{where}") from None

    return script


def _run(program: str, inputs: dict[str, str], episode: AsyncEpisode) -> ReactiveScript:
    workers = Monty(
        max_processes=1,
        request_timeout=_BACKSTOP_SECONDS,
        # Wall time would fail good plays under load, but only Linux offers CPU time.
        execution_clock="cpu" if sys.platform == "linux" else "wall",
    )
    settings: dict[str, Any] = {
        "limits": {
            "max_feed_duration_secs": PLAY_SECONDS,
            "max_memory": PLAY_BYTES,
            "max_suspensions": _MOST_CALLS,
        },
        "os_policy": {"datetime": _CLOCK, "sleep": "zero", "random_start": {"seed": 0}},
    }
    with workers, workers.checkout(**settings) as session:
        paused = session.feed_start(program, inputs=inputs, print_callback=CollectString(MIB))
        while not isinstance(paused, MontyComplete):
            match paused:
                case FunctionSnapshot(function_name="_envrig_step", args=[sent]):
                    step = yield _action(sent)
                    paused = paused.resume({"return_value": text_of(step.observation)})
                case FunctionSnapshot(function_name="_envrig_tools"):
                    paused = paused.resume({"return_value": [t.name for t in episode.tools]})
                case _:  # With nothing mounted or offered, this raises within the code.
                    paused = paused.resume_auto()


def _action(sent: Any) -> Action:
    try:
        tool, args = json.loads(sent)
        if isinstance(tool, str) and tool.isprintable():
            return Action(tool, parse_args(json.dumps(args)))
    except (RecursionError, TypeError, ValueError):
        pass
    raise PlayError("a play must act by `call(tool, args)`, with a name and a dict of JSON values")
