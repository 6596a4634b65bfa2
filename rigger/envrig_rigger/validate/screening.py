"""The free checks: all that can be learned of a harness without a rollout of the policy."""

import copy
import random
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from envrig import Action, Observation
from envrig_common.random_actions import random_action
from envrig_rigger.certify.certificate import Certifier, Claim, Objection
from envrig_rigger.certify.fairness import usual_pairs
from envrig_rigger.certify.luck import draws_luck
from envrig_rigger.certify.plays import Play
from envrig_rigger.certify.replays import TaskReplayer
from envrig_rigger.observe.runner import EpisodeRunner
from envrig_rigger.observe.traces import Trace
from envrig_rigger.policies.builtin import ScriptedPolicy
from envrig_rigger.records import Candidate, HarnessedVariant, TaskRecord
from envrig_rigger.repair.edits import digest
from envrig_rigger.solutions.memory import Recent
from envrig_rigger.support.concurrency import together
from envrig_rigger.support.journal import Journal, remember

_MOST_REPLAYS = 4
_MOST_ROLLOUTS = 2
_MOST_LAST_ACTIONS = 4
_TASKS_REMEMBERED = 1024
_JOURNALED_FIELDS = ("finding", "reason", "evidence", "proven_solvable", "certified")


class Screener:
    """Asks for a candidate's certificate, on the one seed with which its task will be drawn."""

    def __init__(self, runner: EpisodeRunner, journal: Journal | None) -> None:
        self._runner = runner
        self._journal = journal
        self._endings: Recent[str, list[Action]] = Recent(_TASKS_REMEMBERED)

    async def screen(self, record: TaskRecord, candidate: Candidate) -> HarnessedVariant:
        """A new variant. Its finding is "unfinished" unless something speaks against it."""

        async def work() -> dict[str, Any]:
            await self._screen(record, variant := HarnessedVariant(candidate))
            return {key: getattr(variant, key) for key in _JOURNALED_FIELDS}

        key = f"certificate {record.seed} {candidate.key} {record.task}"
        return HarnessedVariant(
            candidate, **copy.deepcopy(await remember(self._journal, key, work))
        )

    async def confirm(self, record: TaskRecord, variant: HarnessedVariant) -> None:
        """Once it has both winners and losers, replays those that made the most calls.

        A winner may be the careful play that was lacking. A loser may have made a check that no
        known play makes, and been lied to.
        """
        fullest = sorted(variant.scored, key=lambda trace: -len(set(trace.actions)))
        winners, losers = (
            [trace.actions for trace in fullest if trace.success is won][:_MOST_ROLLOUTS]
            for won in (True, False)
        )
        if variant.confirmed or not (winners and losers) or self._runner.info.replay == "never":
            return
        candidate = variant.candidate

        async def work() -> str:
            for play in () if record.has_choices or candidate.only_hints else losers:
                lie = await self._objection(record, candidate, play, Certifier.check_what_is_shown)
                if lie and lie.kind == "unsound":
                    return lie.reason
            plays = [] if variant.certified else winners
            objections = [await self._objection(record, candidate, play) for play in plays]
            # A rollout has passed, so a replay of it that fails says nothing of the harness.
            reasons = [o.reason for o in objections if o and o.kind in ("unsound", "unfair")]
            return reasons[0] if reasons and len(reasons) == len(plays) else ""

        played = digest(action for play in (*winners, *losers) for action in play)
        key = f"confirmed {record.seed} {candidate.key} {played} {record.task}"
        if reason := await remember(self._journal, key, work):
            variant.conclude("unsound", reason)
        variant.confirmed = True

    async def _screen(self, record: TaskRecord, variant: HarnessedVariant) -> None:
        candidate = variant.candidate
        objection = await self._objection(record, candidate, candidate.solution)
        match objection:
            case Objection(kind="invalid" | "fault" | "gift" | "unsound" as finding):
                return variant.conclude(finding, objection.reason)
        if self._runner.info.replay == "never":
            return variant.evidence.append(
                "Doing nothing fails. This environment allows no replay."
            )
        variant.certified = variant.proven_solvable = objection is None
        if not candidate.has("stage", "chain"):
            await self._replay_rollouts(record, variant)
        elif objection and candidate.solution and candidate.has("stage") and not record.has_choices:
            variant.conclude("unsolvable", "the rest of a solution does not pass from its start")
        if variant.proven_solvable:
            variant.evidence.append("A replayed solution passes the verifier under it.")
        return None

    async def _objection(
        self,
        record: TaskRecord,
        candidate: Candidate,
        careful: Sequence[Action],
        check: Callable[[Certifier], Awaitable[object]] = Certifier.certify,
    ) -> Objection | None:
        """With no careful play, one that passes bare stands in."""
        replayer = TaskReplayer(self._runner, record.task, record.seed)
        can_replay = self._runner.info.replay != "never"
        passing = _fullest_pass(record) if can_replay else []
        # Where actions are chosen from a list, no result has to be read in full.
        bare = await replayer.play(passing) if passing and not record.has_choices else Play()
        wins = (Play.of_trace(trace) for trace in record.bare.scored if trace.success)
        claim = Claim(
            layers=candidate.layers,
            bare=bare,
            writes=_writes(record),
            usual_pairs=usual_pairs([bare, *wins]),
            careful=lambda: list(careful or passing) if can_replay else [],
            endings=await self._ending_actions(record) if can_replay else (),
        )
        try:
            await check(Certifier(replayer, claim))
        except Objection as objection:
            return objection
        return None

    async def _ending_actions(self, record: TaskRecord) -> list[Action]:
        """The actions that end the bare task at once, such as `submit`."""
        if record.task not in self._endings:
            chance, nothing = random.Random(0), Observation()
            actions = [random_action(chance, nothing, [tool]) for tool in self._runner.info.tools]
            last = (t.turns[-1].action for t in record.bare.scored if t.terminated and t.turns)
            actions += list(dict.fromkeys(last))[:_MOST_LAST_ACTIONS]
            replayer = TaskReplayer(self._runner, record.task, record.seed)
            plays = await together(replayer.play([a], verify=False) for a in dict.fromkeys(actions))
            self._endings[record.task] = [action for play in plays for action in play.ending]
        return self._endings[record.task]

    async def _replay_rollouts(self, record: TaskRecord, variant: HarnessedVariant) -> None:
        """A failure rejects nothing, since a harness may break every old trajectory on purpose."""
        runner, candidate = self._runner, variant.candidate

        async def replay(trace: Trace) -> Trace:
            return await runner.trace(
                await runner.check(ScriptedPolicy(trace.actions), record, candidate)
            )

        recorded = sorted(record.bare.scored, key=lambda t: not t.success)[:_MOST_REPLAYS]
        replays = await together(map(replay, recorded))
        variant.proven_solvable |= any(trace.success for trace in replays)
        if broken := next((trace for trace in replays if trace.fault_kind == "harness"), None):
            variant.conclude("fault", f"harness fault: {broken.fault}")
        # A rule that fires by chance may fire with another seed. A later check looks at those.
        elif all(map(_unchanged, recorded, replays)) and not draws_luck(candidate.layers):
            variant.conclude("never-fires", "it changes nothing in the policy's own episodes")


def _fullest_pass(record: TaskRecord) -> list[Action]:
    """The known passing play that has the most checks."""
    plays = [record.solution.actions] if record.solution else []
    plays += [win.playable() for win in record.bare.scored if win.success]
    return max(plays, key=lambda actions: len(set(actions)), default=[])


def _writes(record: TaskRecord) -> Callable[[Action], bool]:
    """A call reads if the solution can do without it, or without any call of its tool."""
    if not (solution := record.solution) or record.has_choices:
        return lambda _: True
    needed = {solution.actions[step] for step in solution.needed}
    tools, needless = {action.tool for action in needed}, set(solution.actions) - needed
    return lambda action: action.tool in tools and action not in needless


def _unchanged(recorded: Trace, replayed: Trace) -> bool:
    return not replayed.fired and len(replayed.turns) == len(recorded.turns)
