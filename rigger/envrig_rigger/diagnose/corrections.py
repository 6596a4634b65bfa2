"""Turns repairs into corrections: one step of a failure, and a better call that it could have made.

A verifier cannot see what an agent knew. So a repair may use an id that the agent never saw, or
leave out a retry that only luck made needless. The correction is then the read that would tell.

To find such luck, the repair is replayed with other seeds. A failure is left out if no such read is
found, or if the right value stands nowhere and must be worked out, as a sum must.
"""

import itertools
from collections import Counter
from collections.abc import AsyncIterator, Iterator, Sequence
from typing import NamedTuple

from envrig import READ_MORE, Action
from envrig_rigger.certify.luck import draws_luck, ways
from envrig_rigger.certify.plays import Play
from envrig_rigger.certify.replays import TaskReplayer
from envrig_rigger.diagnose.explaining import mistakes_of
from envrig_rigger.observe.provenance import mentions, values_in
from envrig_rigger.observe.results import masked
from envrig_rigger.observe.routes import Route
from envrig_rigger.observe.traces import Trace, TracedTurn, digest
from envrig_rigger.play.runner import EpisodeRunner
from envrig_rigger.records import Layers, TaskRecord
from envrig_rigger.repair.own_edits import calls_of
from envrig_rigger.repair.passing import passing_traces
from envrig_rigger.repair.search import Repair, repair_of
from envrig_rigger.repair.usage import Usage

_OTHER_SEEDS = 5
_MOST_READS_TRIED = 12
_MOST_STEPS_BACK = 4
_MOST_PAGES = 8
_NO_PAIR = "without a call to reject, or one to choose"
_UNPROVEN = "that only --replay ENV could prove"


class Correction(NamedTuple):
    """`chosen` takes the place of the failure's call at `step`, which counts from 0."""

    step: int
    chosen: Action


class NoCorrection(Exception):
    """Its text says why, as the end of "left out 3 episodes ..."."""


class _Start(NamedTuple):
    """The beginning of an episode of the failure's task."""

    seed: int
    layers: Layers
    calls: list[Action]


class Corrector:
    """With a runner, replays check each correction. Without, a success must have made that call.

    `public` is what every episode is told: the instructions and the tools.
    """

    def __init__(
        self, records: Sequence[TaskRecord], usage: Usage, public: str, runner: EpisodeRunner | None
    ) -> None:
        self.usage, self.public, self.runner = usage, public, runner
        answers = {answer for record in records for answer in self._answers_to_errors(record)}
        self._ambiguous = {error for error, again in answers if (error, not again) in answers}

    async def correct(self, failure: Trace, record: TaskRecord) -> Correction:
        """Raises NoCorrection."""
        repair = None if failure.has_choices else repair_of(failure, record, self.usage)
        if not repair or (self.runner and not repair.proven):
            raise NoCorrection("without a repair" if self.runner else _UNPROVEN)
        search = _Search(self, failure, record, repair)
        correction = await search.by_replay() if self.runner else search.by_a_success()
        if correction.chosen == failure.play[correction.step]:
            raise NoCorrection(_NO_PAIR)
        return correction

    def is_ambiguous(self, turn: TracedTurn) -> bool:
        """Whether it got an error after which only some tasks need the call again."""
        return self._error_of(turn) in self._ambiguous

    def _error_of(self, turn: TracedTurn) -> tuple[Route, str] | None:
        if self.usage.writes(turn.action) and self.usage.is_unusual(turn):
            return self.usage.kinds.of(turn.action), masked(turn.observation.text)
        return None

    def _answers_to_errors(self, record: TaskRecord) -> Iterator[tuple[object, bool]]:
        """For each error that a success or a repair has met, whether it makes that call again."""
        for trace in record.bare.scored:
            play = trace.play if trace.success else record.repairs.get(digest(trace.play)) or []
            for index, turn in enumerate(trace.whole[: _parting(trace.play, play)]):
                if error := self._error_of(turn):
                    yield error, turn.action in play[index + 1 :]


class _Search:
    """The search for one failure's correction."""

    def __init__(
        self, corrector: Corrector, failure: Trace, record: TaskRecord, repair: Repair
    ) -> None:
        self._corrector, self._usage = corrector, corrector.usage
        self._failure, self._play, self._record = failure, failure.play, record
        self._repaired, self._first = repair.actions, _parting(failure.play, repair.actions)
        self._layers = record.bare.candidate.layers if record.bare.candidate else []
        earliest = mistakes_of(failure, repair, record, self._usage)[:1]
        self._skipped = next((m for m in earliest if m.guarded and m.due), None)
        """The lookup or the check that the diagnosis says is missing."""

    def by_a_success(self) -> Correction:
        index, play = self._first, self._play
        may_be_luck = draws_luck(self._layers) or self._follows_an_ambiguous_error(index)
        wins = (trace.play for trace in self._record.bare.scored if trace.success)
        for win in (w for w in wins if _parting(play, w) == index < min(len(w), len(play))):
            is_a_read = not self._usage.writes(win[index]) and bool(win[index + 1 :])
            if not self._unknown(win[index], index) and (is_a_read or not may_be_luck):
                return Correction(index, win[index])
        raise NoCorrection(_UNPROVEN)

    async def by_replay(self) -> Correction:
        index = await self._decisive_step()
        if index >= len(self._play) or not (rest := self._rest(index)):
            raise NoCorrection(_NO_PAIR)
        while rest[1:] and await self._is_an_idle_read(rest, index):
            del rest[0]
        if (unknown := self._unknown(rest[0], index)) or self._skipped:
            return await self._lookup(index, unknown)
        if lookalike := await self._where_the_repair_fails(index):
            return await self._read_that_tells(index, lookalike)
        if self._follows_an_ambiguous_error(index):
            # It is asked whether the last call has taken effect, or else whether a repeat would.
            is_repeated = rest[0] == self._play[index - 1]
            calls = [*self._play[:index], rest[0]] if is_repeated else self._play[: index - 1]
            return await self._read_that_tells(index, self._start(index)._replace(calls=calls))
        return Correction(index, rest[0])

    async def _decisive_step(self) -> int:
        """A missing call may come late, so the agent's other calls before it are no mistakes."""
        turns, low = self._failure.whole, self._first
        high = next((i for i in range(low, len(turns)) if turns[i].invalid), len(turns))
        while low < high:
            # Most often the very first is the one, which one replay then shows.
            middle = (low + high + 1) // 2 if low > self._first else low + 1
            passes = (await self._replay(self._start(middle), *self._rest(middle))).success
            low, high = (middle, high) if passes else (low, middle - 1)
        return low

    def _rest(self, index: int) -> list[Action]:
        """What the repaired play has left to do, once the failure has made this many calls."""
        first = min(index, self._first)
        made, rest = Counter(self._play[first:index]), []
        for call in self._repaired[first:]:
            made[call] -= 1
            rest += [call] * (made[call] < 0)
        return rest

    async def _is_an_idle_read(self, rest: Sequence[Action], index: int) -> bool:
        """Whether the first call shows only what the agent has just seen, and need not be made."""
        if self._usage.writes(rest[0]) or not index or rest[0] != self._play[index - 1]:
            return False
        start, seen = self._start(index), self._failure.whole[index - 1].observation.text
        if await self._results(start, rest[0], 1) != [seen]:
            return False
        return bool((await self._replay(start, *rest[1:])).success)

    def _unknown(self, call: Action, index: int) -> list[str]:
        """The call's values that the agent had neither been shown by this step, nor given there."""
        kinds, failure, own = self._usage.kinds, self._failure, self._play[index]
        texts = [self._corrector.public, failure.first.text]
        seen = "\n".join([*texts, *(t.observation.text for t in failure.whole[:index])]).lower()
        command, values = kinds.of(call).command.lower(), list[str]()
        for name, value in call.args.items():
            if (own.tool, own.args.get(name)) != (call.tool, value):
                # A person's name has no part that looks like a value, and is one as a whole.
                is_a_name = isinstance(value, str) and not kinds.is_free_text(call.tool, name)
                whole = [value.lower()] if is_a_name and value and not command else []
                values += [*values_in(value, shortest=1)] or whole
        return [value for value in values if value != command and not mentions(seen, value)]

    async def _lookup(self, latest: int, unknown: list[str]) -> Correction:
        """The latest step at which a read shows an unknown value, or is the skipped one."""
        # The first of a chain of lookups shows no such value itself.
        skipped = self._skipped_reads()
        for index in range(latest, max(-1, latest - _MOST_STEPS_BACK), -1):
            async for read in self._reads(index):
                pages = _MOST_PAGES if read.tool == READ_MORE.name else 1
                shown = "\n".join(await self._results(self._start(index), read, pages)).lower()
                is_due = read in skipped or any(mentions(shown, value) for value in unknown)
                if shown and is_due and await self._is_harmless(read, index):
                    return Correction(index, read)
        raise NoCorrection("whose repair needs what no known lookup shows")

    async def _where_the_repair_fails(self, index: int) -> _Start | None:
        """A start with other luck or another seed, which looks the same to the agent."""
        ours, rest = self._start(index), self._rest(index)
        others = [ours._replace(layers=way) for way in ways(ours.layers) if way != ours.layers]
        others += [ours._replace(seed=ours.seed + n) for n in range(1, _OTHER_SEEDS + 1)]
        shown = _shown(await self._replay(ours, verify=False), index)
        for start in others:
            other = await self._replay(start, *rest)
            if other.success is False and _shown(other, index) == shown:
                return start
        return None

    def _follows_an_ambiguous_error(self, index: int) -> bool:
        return index > 0 and self._corrector.is_ambiguous(self._failure.whole[index - 1])

    async def _read_that_tells(self, index: int, other: _Start) -> Correction:
        """One whose result at this step differs from that after the other start."""
        async for read in self._reads(index):
            texts = await self._results(self._start(index), read, 2)
            texts += await self._results(other, read, 1)
            # A time stamp differs each time, and tells nothing.
            texts = texts if texts[:1] == texts[1:2] else list(map(masked, texts))
            if texts[2:] and texts[0] != texts[2] and await self._is_harmless(read, index):
                return Correction(index, read)
        raise NoCorrection("whose repair is right only by luck")

    def _skipped_reads(self) -> list[Action]:
        if not ((mistake := self._skipped) and mistake.due):
            return []
        tools = [tool for tool in self._usage.kinds.tools if Route(tool.name) == mistake.due]
        return (
            [mistake.right] if mistake.right else [*calls_of(tools, self._play[: mistake.at + 1])]
        )

    async def _reads(self, index: int) -> AsyncIterator[Action]:
        """Calls that the agent could make there and that may be reads, the likeliest first."""
        usage, earlier = self._usage, self._play[: index + 1]
        others = (call for trace in passing_traces(self._record) for call in trace.play)
        known = [call for call in (*earlier[::-1], *others) if not usage.writes(call)]
        needed = {call.tool for call in self._repaired if call not in known}
        unsure = (t for t in usage.kinds.tools if t.read_only is None and t.name not in needed)
        tools = [*(tool for tool in usage.kinds.tools if tool.read_only), *unsure]
        calls = dict.fromkeys([*self._skipped_reads(), *known, *calls_of(tools, earlier)])
        for call in [call for call in calls if not self._unknown(call, index)][:_MOST_READS_TRIED]:
            yield call
        # A read that every success makes looks like a write, until a replay passes without it.
        for call in [call for call in dict.fromkeys(self._repaired) if call not in calls]:
            if not (self._unknown(call, index) or call == self._repaired[-1]):
                without = (other for other in self._repaired if other != call)
                if (await self._replay(self._start(0), *without)).success:
                    yield call

    async def _is_harmless(self, read: Action, index: int) -> bool:
        replay = await self._replay(self._start(index), read, *self._rest(index))
        return bool(replay.success) and len(replay.calls) > index + 1

    async def _results(self, start: _Start, read: Action, times: int) -> list[str]:
        """Of making the read so many times, until it is refused."""
        probe = await self._replay(start, *[read] * times, verify=False)
        calls = probe.calls[len(start.calls) :]
        return [c.text for c in itertools.takewhile(lambda c: not (c.invalid or c.blocked), calls)]

    def _start(self, index: int) -> _Start:
        """The failure's own, up to this step."""
        return _Start(self._record.seed, self._layers, self._play[:index])

    async def _replay(self, start: _Start, *calls: Action, verify: bool = True) -> Play:
        assert self._corrector.runner is not None
        replayer = TaskReplayer(self._corrector.runner, self._record.task, start.seed)
        return await replayer.play([*start.calls, *calls], start.layers, verify)


def _parting(play: Sequence[Action], other: Sequence[Action]) -> int:
    """How many calls the two have in common at their start."""
    return sum(
        1 for _ in itertools.takewhile(lambda c: c[0] == c[1], zip(play, other, strict=False))
    )


def _shown(play: Play, steps: int) -> list[str]:
    return [play.opening, *(call.text for call in play.calls[:steps])]
