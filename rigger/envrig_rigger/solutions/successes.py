"""The agent's successes, as actions that may solve the bare task."""

from collections.abc import Iterable, Iterator
from typing import Any

from envrig import Action
from envrig_rigger.observe.routes import ActionKinds
from envrig_rigger.observe.traces import Trace
from envrig_rigger.records import Layers, TaskRecord

_MOST_OF_EACH = 2


def promising_successes(record: TaskRecord, kinds: ActionKinds) -> list[list[Action]]:
    """The best few of the bare successes, and then of those under a harness, which may not pass."""
    bare: list[tuple[Trace, Layers]] = [(trace, []) for trace in record.bare.traces]
    harnessed = [(trace, v.candidate.layers) for v in record.variants for trace in v.traces]
    return [*_best_few(bare, kinds), *_best_few(harnessed, kinds)]


def bare_actions(trace: Trace, layers: Layers) -> list[Action]:
    """What reached the environment: the staged actions, the agent's own, and the follow-ups."""
    hidden = (stage for layer in layers if (stage := layer.get("stage")) and not stage.get("shown"))
    staged = [_action(spec) for stage in hidden for spec in stage.get("actions") or []]
    turns = trace.whole
    # A trace does not say at which turn a rule fired, so follow-ups go after the last that did.
    split = max((index + 1 for index, turn in enumerate(turns) if turn.fired), default=len(turns))
    early, late = ([t.action for t in p if not t.blocked] for p in (turns[:split], turns[split:]))
    return [*staged, *early, *_follow_ups(trace, layers), *late]


def _follow_ups(trace: Trace, layers: Layers) -> Iterator[Action]:
    for place, layer in enumerate(layers):
        for number, rule in enumerate(layer.get("contract", {}).get("rules") or []):
            if f"layers[{place}].contract.rules[{number}]" in trace.fired:
                yield from map(_action, rule.get("follow_with") or [])


def _action(spec: dict[str, Any]) -> Action:
    return Action(spec["tool"], spec.get("args") or {})


def _best_few(played: Iterable[tuple[Trace, Layers]], kinds: ActionKinds) -> list[list[Action]]:
    def promise(trace: Trace, actions: list[Action]) -> tuple[int, int, int]:
        if trace.has_choices:
            return 0, 0, -len(actions)
        worked = [turn for turn in trace.whole if turn.acted]
        calls = [(turn, kinds.without_free_text(turn.action)) for turn in worked]
        guesses = sum(name in call.args for turn, call in calls for name in turn.unseen)
        return -guesses, len({kinds.of(turn.action) for turn in worked}), -len(actions)

    wins = [(trace, bare_actions(trace, layers)) for trace, layers in played if trace.success]
    wins.sort(key=lambda win: promise(*win), reverse=True)
    distinct: dict[tuple[Action, ...], list[Action]] = {}
    for _, actions in wins:
        distinct.setdefault(tuple(map(kinds.without_free_text, actions)), actions)
    return list(distinct.values())[:_MOST_OF_EACH]
