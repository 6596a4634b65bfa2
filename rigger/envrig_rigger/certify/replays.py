"""Plays a script under a harness. No policy is asked, so it costs no rollout."""

import contextlib
import math
from collections.abc import Callable, Generator, Iterable
from typing import TypeAlias

from envrig import Action, AsyncEpisode, Fault, Step
from envrig.protocol import wire
from envrig.protocol.replay import CHECK_GROUP
from envrig.v1 import admin_pb2 as admin
from envrig.v1 import values_pb2 as pb
from envrig_rigger.certify.plays import Call, Play
from envrig_rigger.observe.traces import action_of
from envrig_rigger.play.replays import Allowance
from envrig_rigger.play.rollouts import STEPS_WITHOUT_LIMIT
from envrig_rigger.play.runner import EpisodeRunner, is_outage
from envrig_rigger.records import Candidate, Layers

ReactiveScript: TypeAlias = Generator[Action, Step, None]
"""Yields actions, and gets what came of each: `step = yield action`."""
EpisodeScript: TypeAlias = Callable[[AsyncEpisode], ReactiveScript]
"""For a script that reads the opening, or the tools."""
Script: TypeAlias = ReactiveScript | EpisodeScript | list[Action] | tuple[Action, ...]


class TaskReplayer:
    """Replays one task and seed, up to `limit` times."""

    def __init__(
        self, runner: EpisodeRunner, task: str, seed: int, limit: float = math.inf
    ) -> None:
        self._allowance = Allowance(limit)
        self._runner = runner
        self._task = task
        self._seed = seed

    @property
    def count(self) -> int:
        return self._allowance.spent

    async def play(self, script: Script, layers: Layers | None = None, verify: bool = True) -> Play:
        """Raises an outage or a `harness` fault. Any other fault gives a play with no verdict."""
        self._allowance.spend()
        runner = self._runner

        async def play(harness: str | None) -> str:
            opening = runner.client.reset(
                runner.info.name, self._task, seed=self._seed, harness=harness, group=CHECK_GROUP
            )
            async with await opening as episode:
                limit = runner.max_steps or episode.max_steps or STEPS_WITHOUT_LIMIT
                with contextlib.closing(begin(script, episode)) as actions:
                    action = next(actions, None)
                    while action and not episode.done and episode.steps < limit:
                        action = answered(actions, await episode.step(action))
                if verify:
                    await episode.verify()
                return episode.id

        candidate = Candidate(remedy="replay", layers=layers or [], description="", weakness="")
        try:
            episode_id = await runner.under(candidate if layers else None, play)
        except Fault as fault:
            if is_outage(fault) or fault.kind == "harness":
                raise
            return Play()
        return _play_of(await runner.read_check(episode_id), runner.max_steps)


def begin(script: Script, episode: AsyncEpisode) -> ReactiveScript:
    if isinstance(script, Generator):
        return script
    return script(episode) if callable(script) else _in_turn(script)


def _in_turn(actions: Iterable[Action]) -> ReactiveScript:
    for action in actions:  # noqa: UP028 (`yield from` would send each step to the list)
        yield action


def answered(actions: ReactiveScript, step: Step) -> Action | None:
    """The script's next action, once it has this step."""
    try:
        return actions.send(step)
    except StopIteration:
        return None


def _play_of(record: admin.Trajectory, max_steps: int | None) -> Play:
    (reset, *steps), last = record.steps, record.steps[-1].result
    first, is_judged = reset.result.observation, record.HasField("verdict")
    return Play(
        opening=f"{first.text}\n{_extras(first)}".strip(),
        calls=tuple(map(_call, steps)),
        success=record.verdict.success if is_judged else None,
        score=wire.score_of(record.verdict) if is_judged else 0,
        terminated=last.terminated,
        truncated=last.truncated or (len(steps) == max_steps and not last.terminated),
        has_choices=bool(first.choices),
        fired=any(step.fired for step in record.steps),
    )


def _call(step: admin.TrajectoryStep) -> Call:
    sent = action_of(step.unrenamed if step.HasField("unrenamed") else step.action)
    calls = (call for call in step.calls if call.HasField("action"))
    reached = tuple((action_of(call.action), call.result.observation.text) for call in calls)
    # After a follow-up, the agent is rightly shown where that led.
    has_arrived = bool(reached) and reached[0][0] == sent
    result = step.result
    return Call(
        action=action_of(step.action),
        text=result.observation.text,
        extras=_extras(result.observation),
        invalid=result.invalid,
        blocked=result.blocked,
        fired=bool(step.fired),
        true_text=reached[-1][1] if has_arrived else None,
        hint=result.observation.hint,
        reached=reached,
    )


def _extras(observation: pb.Observation) -> str:
    return f"{observation.data_json}\n{observation.hint}"
