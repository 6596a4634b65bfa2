"""Stage: changes where the agent starts. It plays as a leg opens, and has no part in a step.

An expert's plan is made on a scratch episode, and must pass the verifier. Shown Stages add up, and
a hidden Stage above a shown one appends the new state to the last result. A Contract above a shown
Stage edits its observations, as step 0, but cannot block or rewrite its actions. In a Chain, only
the first leg has a `history`; a later leg's comes in the step that begins it.
"""

from collections.abc import Sequence

from envrig import Action, Fault
from envrig.harness import schema
from envrig.protocol import wire
from envrig.protocol.replay import goes_on
from envrig.v1 import environment_pb2 as rpc
from envrig.v1 import values_pb2 as pb
from envrig_server.harness.layer import LegContext, RunningLayer


def encode(action: schema.ActionSpec) -> bytes:
    return wire.serialize_action(Action(action.tool, action.args))


class CompiledStage:
    """A Stage's actions, or how many of the expert's it leaves to the agent."""

    def __init__(self, spec: schema.Stage, location: str) -> None:
        self._location = location
        self._actions = [encode(action) for action in spec.actions or []]
        self._shown, self._allow_invalid = spec.shown, spec.allow_invalid
        self._leave = spec.expert.leave if spec.expert else None

    async def play(
        self, inner: RunningLayer, leg: LegContext, history: list[pb.Turn]
    ) -> list[pb.Turn] | None:
        """The history with the Stage in it, or None if `expert_plan` has used the episode up."""
        actions = self._actions
        if self._leave:
            if (plan := await leg.environment.expert_plan()) is None:
                return None
            actions = [action.SerializeToString() for action in plan[: -self._leave]]
        if not actions:
            return history
        results: list[rpc.StepResponse] = []
        while left := actions[len(results) :]:
            if inner is leg.environment:
                results += await leg.environment.play_stage(left)
            else:
                results += await _play_through_contracts(inner, leg, left)
            if problem := self._problem(results[-1]):
                raise self._fault(actions[len(results) - 1], problem, results[-1], leg)
        if self._shown:
            played = zip(map(pb.Action.FromString, actions), results, strict=True)
            return history + [pb.Turn(action=a, observation=r.observation) for a, r in played]
        *earlier, last = history
        now = await inner.view()
        if not earlier:
            return [pb.Turn(observation=now)]
        # A shown Stage lies beneath, so the new state is told after its last result.
        now.text = f"{last.observation.text}\n\n{now.text}"
        return [*earlier, pb.Turn(action=last.action, observation=now)]

    def _problem(self, result: rpc.StepResponse) -> str | None:
        if result.blocked:
            return "is blocked"
        if result.invalid and not self._allow_invalid:
            return "is invalid"
        return "ends the episode" if result.terminated or result.truncated else None

    def _fault(self, action: bytes, what: str, result: rpc.StepResponse, leg: LegContext) -> Fault:
        problem = f"{wire.decode_action(pb.Action.FromString(action))} {what} in task {leg.task}"
        return Fault("harness", f"{self._location}: {problem}: {result.observation.text[:200]}")


async def _play_through_contracts(
    inner: RunningLayer, leg: LegContext, actions: Sequence[bytes]
) -> list[rpc.StepResponse]:
    """One at a time, since a Contract may decide on each by the result of the one before."""
    results, own = [], leg.environment.tools.names
    # A Contract may answer the last actions itself, and the environment must still hear of the end.
    reaching = (n for n, a in enumerate(actions) if pb.Action.FromString(a).tool in own)
    last = max(reaching, default=0)
    for number, action in enumerate(actions):
        leg.environment.stage_is_ending = number >= last
        results.append(await inner.step(action, by_harness=True))
        if not goes_on(results[-1]):
            break
    leg.environment.stage_is_ending = False
    return results
