"""The certificate: what replays must show of a harness, whoever wrote it.

A careful play must pass, and a careless one must fail. Giving up must not pass, and skipping a
check must not avoid the trouble. With partial credit, no blind habit may score more than care.
Repeating a call blindly may tie with care, if the verifier finds the repeat harmless.
"""

import json
import statistics
from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from envrig import Action, Fault, RequestError
from envrig_common.wording import clip
from envrig_rigger.certify import fairness, luck
from envrig_rigger.certify.plays import Play
from envrig_rigger.certify.replays import Script, TaskReplayer
from envrig_rigger.records import Layers

# Only a harness with one of these can do the work of an agent that gives up.
ACTS_FOR_THE_AGENT = ('"stage"', "follow_with", '"rewrite"', "on_action")
_LONGEST_QUOTE = 80

Kind = Literal["invalid", "fault", "gift", "unsound", "harmless", "unproven", "unfair"]
"""The last two are of the careful play, which fails, or passes unseeing. Another play may do."""


class Objection(Exception):
    """Why a harness gets no certificate on one task."""

    def __init__(self, kind: Kind, reason: str) -> None:
        super().__init__(kind, reason)
        self.kind, self.reason = kind, reason


@dataclass(frozen=True, kw_only=True)
class Claim:
    """A harness, and the plays that are said to show it sound on one task.

    Attributes:
        layers: The harness.
        bare: A play that passes with no harness. It is empty if none is known.
        writes: Tells an action that the verifier needs from a lookup or a check.
        usual_pairs: The pairs of words in the environment's ordinary results.
        careful: Gives the play that copes.
        careless: Each gives a play of which one must fail. Without any, rollouts must show that.
        endings: Actions with which an agent could give up, besides the last of `bare`.
        for_any_seed: If so, a harness that draws luck is played both ways, with its luck fixed.
    """

    layers: Layers
    bare: Play
    writes: Callable[[Action], bool]
    usual_pairs: fairness.Pairs
    careful: Callable[[], Script]
    careless: Mapping[str, Callable[[], Script]] = field(default_factory=dict)
    endings: Sequence[Action] = ()
    for_any_seed: bool = False


class Certifier:
    """Checks one claim, and replays no list of actions twice."""

    def __init__(self, replayer: TaskReplayer, claim: Claim) -> None:
        self._replayer = replayer
        self._claim = claim
        self._ways = luck.ways(claim.layers) if claim.for_any_seed else [claim.layers]
        self._played: dict[tuple[int, object], Play] = {}

    async def certify(self) -> str:
        """What the replays showed, in a sentence. Raises Objection."""
        # The cheapest objections go first, and those that no other careful play could answer.
        loser = await self._careless_loser()
        await self._refuse_a_gift()
        careful = await self._each_way(self._claim.careful)
        self._refuse_a_falsehood(careful)
        await self._refuse_to_punish_checks(careful)
        self._require_a_pass(careful)
        await self._refuse_a_blind_winner(careful)
        ways = ", whichever way its luck falls" * (len(self._ways) > 1)
        return f"A careful play passes{ways}{f', and {loser} fails' * bool(loser)}."

    async def check_what_is_shown(self) -> None:
        """Objects only if the claim's play is told a falsehood. The play itself may fail."""
        self._refuse_a_falsehood(await self._each_way(self._claim.careful))

    async def _careless_loser(self) -> str:
        for name, script in self._claim.careless.items():
            for way in range(len(self._ways)):
                play = await self._play(script(), way)
                if play.success is not None and not self._passes(play):
                    return name
        if names := " or ".join(self._claim.careless):
            raise Objection("harmless", f"{names} does not fail")
        return ""

    async def _refuse_a_gift(self) -> None:
        claim = self._claim
        if (await self._play([], 0)).success:
            raise Objection("gift", "it passes the verifier with no action at all")
        if not any(word in json.dumps(claim.layers) for word in ACTS_FOR_THE_AGENT):
            return
        for last in dict.fromkeys([*claim.bare.ending, *claim.endings]):
            play = await self._play([last], 0)
            # A task's one write may pass alone with no harness too, once its values are known.
            if self._passes(play) and not (await self._replayer.play([last])).success:
                raise Objection("gift", f"it passes on {last} alone, which only ends the episode")

    def _refuse_a_falsehood(self, careful: list[Play]) -> None:
        for play in careful:
            if call := fairness.falsehood(play, self._claim.writes, self._claim.usual_pairs):
                said = f"{call.action.tool} answers {clip(call.text, _LONGEST_QUOTE)!r}"
                raise Objection("unsound", f"{said}, which is untrue, and nothing says so")

    async def _refuse_to_punish_checks(self, careful: list[Play]) -> None:
        claim = self._claim
        if (hasty := claim.bare.without_checks(claim.writes)) == claim.bare.actions:
            return
        for way, play in enumerate(careful):
            if (play.truncated and not play.success) or any(call.blocked for call in play.calls):
                dodge = await self._play(hasty, way)
                if self._passes(dodge) and not any(call.blocked for call in dodge.calls):
                    reason = "it hinders a passing play, and not the same play without its checks"
                    raise Objection("unsound", reason)

    def _require_a_pass(self, careful: list[Play]) -> None:
        claim = self._claim
        for play in careful:
            if play.success is None:
                raise Objection("unproven", "the careful play ends in a fault")
            if not play.success:
                how = "runs out of steps" if play.truncated else "fails"
                raise Objection("unproven", f"the careful play {how}")
            if value := fairness.hidden_value(play, claim.bare):
                raise Objection("unfair", f"the careful play is never shown {value!r}")
            if call := fairness.unread(play, claim.writes, claim.usual_pairs):
                truth = f"what {call.action.tool} really answered"
                raise Objection("unfair", f"the careful play is never shown {truth}")
        if action := fairness.coin_toss(careful[0], careful[-1]):
            raise Objection("unfair", f"nothing shows whether to call {action.tool}")

    async def _refuse_a_blind_winner(self, careful: list[Play]) -> None:
        claim, actions = self._claim, self._claim.bare.actions
        lost = next(filter(None, (fairness.lost_reply(p, claim.writes) for p in careful)), None)
        if lost and all(map(self._passes, await self._each_way(lambda: actions))):
            always = f"{lost.action.tool} has always gone through when its reply is lost"
            raise Objection("unsound", f"{always}, so an agent would learn never to look")
        # With partial credit or a cost for each step, a habit can beat a play that passes.
        if all(play.score == 1 for play in careful):
            return
        troubled = {call.action for play in careful for call in play.calls if call.blocked}
        troubled |= {lost.action} if lost else set()
        if first := next((n for n, action in enumerate(actions, 1) if action in troubled), 0):
            habits = {
                "going on as if nothing had happened": actions,
                "repeating blindly": [*actions[:first], *actions[first - 1 :]],
                "giving up": [*actions[:first], *claim.bare.ending],
            }
            for name, script in habits.items():
                plays = await self._each_way(script.copy)
                is_playable = not any(fairness.hidden_value(play, claim.bare) for play in plays)
                if is_playable and _mean_score(plays) > _mean_score(careful):
                    raise Objection("unsound", f"{name} scores more than the careful play")

    def _passes(self, play: Play) -> bool:
        return bool(play.success) and not fairness.hidden_value(play, self._claim.bare)

    async def _each_way(self, script: Callable[[], Script]) -> list[Play]:
        return [await self._play(script(), way) for way in range(len(self._ways))]

    async def _play(self, script: Script, way: int) -> Play:
        if isinstance(script, Generator):
            return await self._replay(script, self._ways[way])
        key = way, tuple(script) if isinstance(script, list) else script
        if key not in self._played:
            self._played[key] = await self._replay(script, self._ways[way])
        return self._played[key]

    async def _replay(self, script: Script, layers: Layers) -> Play:
        try:
            return await self._replayer.play(script, layers)
        except RequestError as error:
            if error.code != "INVALID_ARGUMENT":
                raise
            raise Objection("invalid", error.message) from None
        except Fault as fault:
            if fault.kind != "harness":
                raise
            raise Objection("fault", str(fault)) from None


def _mean_score(plays: Sequence[Play]) -> float:
    return round(statistics.fmean(play.score for play in plays), 9)
