"""Finds a failure's repair: by replay, or with no environment the likely one.

The failure is aligned with the nearest passing play of its task, which gives a list of edits. The
search starts from the edits of writes, and leaves out each edit that the play passes without. It
then does the same with the arguments of a changed call.
"""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from envrig import Action
from envrig_rigger.observe.results import alike
from envrig_rigger.observe.traces import Trace, TracedTurn, digest
from envrig_rigger.play.replays import Replayer
from envrig_rigger.records import ForkTest, TaskRecord
from envrig_rigger.repair import own_edits
from envrig_rigger.repair.edits import Edit, differing_arguments, edited, edits_between
from envrig_rigger.repair.passing import passing_plays
from envrig_rigger.repair.usage import Usage

_MOST_REFERENCES = 3
# Plays that differ in more ways have gone about the task otherwise, and only replays can tell more.
_MOST_SORTS_OF_EDIT = 6
# Past this many replays, a repair stays as small as it has got.
_MOST_REPLAYS = 128
# Up to this many edits are tried one by one, and more than that by halves.
_FEW = 4


class Repair(NamedTuple):
    """A failure's play with its smallest edit. If it is `proven`, it has passed the verifier."""

    actions: list[Action]
    proven: bool
    fork: ForkTest | None = None


class _Difference(NamedTuple):
    """The edits that lead to a passing play, by how likely they are to matter."""

    edits: list[Edit]
    of_writes: list[Edit]

    @property
    def guesses(self) -> Iterator[list[Edit]]:
        """The edits of writes; then with the reads and wording that it lacks; then all."""
        yield self.of_writes
        yield [edit for edit in self.edits if edit.added or edit in self.of_writes]
        yield self.edits


def repair_of(failure: Trace, record: TaskRecord, usage: Usage) -> Repair | None:
    """The repair that replays have found. Where there were none, it is the likely one."""
    if (key := digest(failure.play)) in record.repairs:
        actions = record.repairs[key]
        return None if actions is None else Repair(actions, True, record.forks.get(key))
    turns, known = failure.whole, [*record.replays, *filter(None, record.repairs.values())]
    if nearest := _differences(failure, [*passing_plays(record), *known], usage)[:1]:
        likely = [e for e in nearest[0].of_writes if e.added or _may_harm(turns, e.at, usage)]
        guesses = [edited(failure.play, edits) for edits in (likely, *nearest[0].guesses) if edits]
        if (proven := next((play for play in guesses[:2] if play in known), None)) is not None:
            return Repair(proven, True)
        calls = ((edit.added or turns[edit.at].action, bool(edit.added)) for edit in likely)
        sorts = {(usage.kinds.of(call), is_added) for call, is_added in calls}
        is_near = nearest[0].of_writes and len(sorts) <= _MOST_SORTS_OF_EDIT
        return Repair(guesses[0], False) if is_near else None
    edits = list(own_edits.suspected(failure, usage))
    return Repair(edited(failure.play, edits), False) if edits else None


def _may_harm(turns: Sequence[TracedTurn], index: int, usage: Usage) -> bool:
    """A call that got an error has probably done none. A new answer to a repeat is no error."""
    turn, text = turns[index], turns[index].observation.text
    earlier = (t.observation.text for t in turns[:index] if t.action == turn.action)
    return not usage.is_unusual(turn) or any(not alike(text, other) for other in earlier)


def _differences(failure: Trace, plays: Iterable[list[Action]], usage: Usage) -> list[_Difference]:
    """The nearest first."""
    play, found = failure.play, []

    def matters(edit: Edit) -> bool:
        old = None if edit.dropped is None else play[edit.dropped]
        if old and edit.added and not edit.is_move:
            return usage.kinds.key(old) != usage.kinds.key(edit.added)
        return any(usage.writes(call) for call in (old, edit.added) if call)

    for other in {digest(other): other for other in plays}.values():
        edits = edits_between(play, other, usage.kinds, usage.writes, failure.terminated)
        found.append(_Difference(edits, list(filter(matters, edits))))
    return sorted(found, key=lambda each: (len(each.of_writes), len(each.edits)))


class RepairSearch:
    """Asks the verifier which of a failure's edits it needs."""

    def __init__(self, failure: Trace, replayer: Replayer, usage: Usage) -> None:
        self._failure, self._play = failure, failure.play
        self._replayer = replayer
        self._usage = usage
        self._tried: set[str] = set()
        self._best: list[Edit] = []

    async def towards(self, plays: Iterable[list[Action]]) -> list[Action] | None:
        """The repair that takes the least from the nearest of these passing plays."""
        nearest = _differences(self._failure, plays, self._usage)[:_MOST_REFERENCES]
        return await self.among(guess for each in nearest for guess in each.guesses)

    async def among(self, guesses: Iterable[list[Edit]]) -> list[Action] | None:
        """The first of these that passes, made as small as it can be."""
        for guess in guesses:
            if await self._accepts(guess):
                await self._shrink()
                await self._keep_its_own_order()
                await self._narrow_arguments()
                break
            if len(self._tried) >= _MOST_REPLAYS:
                break
        if not self._best:
            return None
        play = edited(self._play, self._best)
        return play[: (await self._replayer.outcome(play)).steps]

    async def _accepts(self, edits: list[Edit]) -> bool:
        """If the edits pass, they are the best so far."""
        play = edited(self._play, edits)
        if len(self._tried) >= _MOST_REPLAYS and digest(play) not in self._tried:
            return False
        self._tried.add(digest(play))
        if passes := bool(edits) and bool((await self._replayer.outcome(play)).success):
            self._best = edits
        return passes

    async def _can_do_without(self, edits: Sequence[Edit]) -> bool:
        return await self._accepts([edit for edit in self._best if edit not in edits])

    async def _shrink(self) -> None:
        """Goes on until no edit can be left out, nor a dropped call with one that is added."""
        size = None
        while size != (size := len(self._best)):
            likely_idle = [edit for edit in self._best if not self._looks_needed(edit)]
            others = [edit for edit in self._best if edit not in likely_idle]
            await self._cut(likely_idle)
            # The latest go first, so that of two edits that would each do, the earlier stays.
            for part in [[edit] for edit in others[::-1]] if len(others) <= _FEW else [others]:
                await self._cut(part)
            if size == len(self._best):
                for pair in self._replacements():
                    if await self._can_do_without(pair):
                        break

    async def _keep_its_own_order(self) -> None:
        """A call may move only to be next to a missing one, which could come to it instead."""
        for move in [edit for edit in self._best if edit.is_move][:_FEW]:
            assert move.dropped is not None
            place, rest = self._best.index(move), [edit for edit in self._best if edit is not move]
            beside = {
                edit: Edit(move.dropped + (index > place), edit.added)
                for index, edit in enumerate(self._best)
                if edit.dropped is None and edit.at == move.at
            }
            if beside:
                await self._accepts([beside.get(edit, edit) for edit in rest])

    async def _cut(self, edits: list[Edit]) -> None:
        if edits and not await self._can_do_without(edits) and edits[1:]:
            await self._cut(edits[len(edits) // 2 :])
            await self._cut(edits[: len(edits) // 2])

    def _looks_needed(self, edit: Edit) -> bool:
        """It adds a write, or drops one that did not get an error."""
        if edit.added:
            return self._usage.writes(edit.added)
        turn = self._failure.whole[edit.at]
        return self._usage.writes(turn.action) and not self._usage.is_unusual(turn)

    def _replacements(self) -> list[tuple[Edit, Edit]]:
        """The failure may have done a thing in another way, which is as good."""
        few = len(self._best) <= _FEW
        pairs = itertools.combinations(self._best, 2) if few else itertools.pairwise(self._best)
        return [pair for pair in pairs if bool(pair[0].added) != bool(pair[1].added)]

    async def _narrow_arguments(self) -> None:
        """Where a call stands for one of the failure's, it keeps the arguments that were right."""
        for place in range(len(self._best)):
            edit = self._best[place]
            index = edit.at - 1 if edit.dropped is None else edit.dropped
            if not edit.added or index < 0 or (old := self._play[index]).tool != edit.added.tool:
                continue
            for name in differing_arguments(old, edit.added):
                new = self._best[place].added
                assert new is not None
                if differing_arguments(old, new) != [name]:
                    args = new.args | {name: old.args.get(name)}
                    args = {k: v for k, v in args.items() if k != name or name in old.args}
                    narrower = dataclasses.replace(edit, added=Action(new.tool, args))
                    await self._accepts([*self._best[:place], narrower, *self._best[place + 1 :]])
