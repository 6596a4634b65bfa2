"""The free checks: what replays show of a harness on one task, without a rollout of the agent.

The careful play is the one that came with the harness, or else the known success that makes the
most checks. If that play fails, the agent's own passing rollouts may stand in for it. Where the
environment cannot replay, the only check is that doing nothing does not pass.
"""

import json
import random
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from envrig import Action, Observation
from envrig_common.random_actions import random_action
from envrig_rigger.certify.certificate import ACTS_FOR_THE_AGENT, Certifier, Claim, Objection
from envrig_rigger.certify.fairness import usual_pairs
from envrig_rigger.certify.luck import draws_luck
from envrig_rigger.certify.plays import Play
from envrig_rigger.certify.replays import TaskReplayer
from envrig_rigger.observe.traces import digest
from envrig_rigger.play.runner import EpisodeRunner
from envrig_rigger.records import Candidate, HarnessedVariant, TaskRecord
from envrig_rigger.support.concurrency import together
from envrig_rigger.support.journal import Journal, remember
from envrig_rigger.write.base import FullBrief

_MOST_ROLLOUTS = 2
_MOST_LAST_ACTIONS = 4
_JOURNALED_FIELDS = ("finding", "reason", "proven_solvable", "certified")


class Screener:
    """Asks for a candidate's certificate on the brief's task. With a journal it does so once."""

    def __init__(self, runner: EpisodeRunner, journal: Journal | None) -> None:
        self._runner = runner
        self._journal = journal
        self._can_replay = runner.info.replay != "never"

    async def screen(self, brief: FullBrief, candidate: Candidate) -> HarnessedVariant:
        """A new variant. Its finding is "unfinished" unless something speaks against it."""

        async def work() -> dict[str, Any]:
            await self._screen(brief, variant := HarnessedVariant(candidate))
            return {key: getattr(variant, key) for key in _JOURNALED_FIELDS}

        key = f"screened {brief.record.seed} {candidate.key} {brief.record.task}"
        return HarnessedVariant(candidate, **await remember(self._journal, key, work))

    async def confirm(self, brief: FullBrief, variant: HarnessedVariant) -> None:
        """Once it has both winners and losers, replays those that made the most calls.

        A winner may be the careful play that was lacking. A loser may have made a check that no
        known play makes, and been lied to.
        """
        fullest = sorted(variant.scored, key=lambda trace: -len(set(trace.actions)))
        winners, losers = (
            [trace.actions for trace in fullest if trace.success is won][:_MOST_ROLLOUTS]
            for won in (True, False)
        )
        if variant.confirmed or not (winners and losers and self._can_replay):
            return
        record, candidate = brief.record, variant.candidate

        async def work() -> str:
            for play in () if record.has_choices or candidate.only_hints else losers:
                lie = await self._objection(brief, candidate, play, Certifier.check_what_is_shown)
                if lie and lie.kind == "unsound":
                    return lie.reason
            plays = [] if variant.certified else winners
            objections = [await self._objection(brief, candidate, play) for play in plays]
            # A rollout has passed, so a replay of it that fails says nothing of the harness.
            reasons = [o.reason for o in objections if o and o.kind in ("unsound", "unfair")]
            return reasons[0] if reasons and len(reasons) == len(plays) else ""

        played = digest(action for play in (*winners, *losers) for action in play)
        key = f"confirmed {record.seed} {candidate.key} {played} {record.task}"
        if reason := await remember(self._journal, key, work):
            variant.conclude("unsound", reason)
        variant.confirmed = True

    async def _screen(self, brief: FullBrief, variant: HarnessedVariant) -> None:
        record, candidate = brief.record, variant.candidate
        objection = await self._objection(brief, candidate, candidate.solution)
        match objection:
            case Objection(kind="invalid" | "fault" | "gift" | "unsound" as finding):
                return variant.conclude(finding, objection.reason)
        if not self._can_replay:
            return None
        variant.certified = variant.proven_solvable = objection is None
        if not candidate.has("stage", "chain"):
            if await self._changes_nothing(record, candidate):
                variant.conclude("never-fires", "it changes nothing in the agent's own episodes")
        elif objection and candidate.solution and candidate.has("stage") and not record.has_choices:
            variant.conclude("unsolvable", "the rest of a solution does not pass from its start")
        return None

    async def _objection(
        self,
        brief: FullBrief,
        candidate: Candidate,
        careful: Sequence[Action],
        check: Callable[[Certifier], Awaitable[object]] = Certifier.certify,
    ) -> Objection | None:
        """With no careful play, one that passes bare stands in."""
        record = brief.record
        replayer = TaskReplayer(self._runner, record.task, record.seed)
        passing = fullest_pass(record) if self._can_replay else []
        # Where actions are chosen from a list, no result has to be read in full.
        bare = await replayer.play(passing) if passing and not record.has_choices else Play()
        played = (trace for other in [record, *brief.other_tasks] for trace in other.bare.scored)
        wins = [] if record.has_choices else [Play.of_trace(t) for t in played if t.success]
        may_give = any(word in json.dumps(candidate.layers) for word in ACTS_FOR_THE_AGENT)
        claim = Claim(
            layers=candidate.layers,
            bare=bare,
            writes=_writes(brief),
            usual_pairs=usual_pairs([bare, *wins]),
            careful=lambda: list(careful or passing) if self._can_replay else [],
            endings=await self._ending_actions(record) if may_give and self._can_replay else (),
        )
        try:
            await check(Certifier(replayer, claim))
        except Objection as objection:
            return objection
        return None

    async def _ending_actions(self, record: TaskRecord) -> list[Action]:
        """The actions that end the bare task at once, such as `submit`."""
        chance, nothing = random.Random(0), Observation()
        actions = [random_action(chance, nothing, [tool]) for tool in self._runner.info.tools]
        last = (t.turns[-1].action for t in record.bare.scored if t.terminated and t.turns)
        actions += list(dict.fromkeys(last))[:_MOST_LAST_ACTIONS]
        replayer = TaskReplayer(self._runner, record.task, record.seed)
        plays = await together(replayer.play([a], verify=False) for a in dict.fromkeys(actions))
        return [action for play in plays for action in play.ending]

    async def _changes_nothing(self, record: TaskRecord, candidate: Candidate) -> bool:
        """Replays the agent's longest success and failure. A rule may also fire with other luck."""
        by_outcome = {t.success: t for t in sorted(record.bare.scored, key=lambda t: len(t.turns))}
        if draws_luck(candidate.layers) or candidate.only_hints or not by_outcome:
            return False
        replayer = TaskReplayer(self._runner, record.task, record.seed)
        for trace in by_outcome.values():
            play = await replayer.play(trace.actions, candidate.layers)
            is_whole = len(play.calls) == len(trace.turns)
            if play.fired or not is_whole or any(call.invalid for call in play.calls):
                return False
        return True


def fullest_pass(record: TaskRecord) -> list[Action]:
    """The known passing play that has the most checks."""
    plays = [record.solution.actions] if record.solution else []
    plays += [win.playable() for win in record.bare.scored if win.success]
    return max(plays, key=lambda actions: len(set(actions)), default=[])


def _writes(brief: FullBrief) -> Callable[[Action], bool]:
    """A call reads if the solution can do without it, or without any call of its tool."""
    if brief.record.has_choices:
        return lambda _: True
    if not (solution := brief.record.solution):
        return brief.usage.writes
    needed = {solution.actions[step] for step in solution.needed}
    tools, needless = {action.tool for action in needed}, set(solution.actions) - needed
    return lambda action: action.tool in tools and action not in needless
