"""Turns repairs into corrections: one step of a failure, and a better call that it could have made.

A verifier cannot see what an agent knew. So a repair may use an id that the agent never saw, or
leave out a retry that only luck made needless. There the correction is the read that would have told.
"""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from envrig import READ_MORE, Action
from envrig_rigger.certify.luck import draws_luck, ways
from envrig_rigger.certify.plays import Play
from envrig_rigger.certify.replays import TaskReplayer
from envrig_rigger.diagnose.explaining import mistakes_of
from envrig_rigger.diagnose.mistakes import Mistake
from envrig_rigger.observe.provenance import is_id, mentions, values_in
from envrig_rigger.observe.results import masked
from envrig_rigger.observe.runner import EpisodeRunner
from envrig_rigger.observe.traces import Trace
from envrig_rigger.records import TaskRecord
from envrig_rigger.repair.edits import digest
from envrig_rigger.repair.own_edits import calls_of
from envrig_rigger.repair.passing import passing_traces
from envrig_rigger.repair.search import repair_of
from envrig_rigger.repair.usage import Usage

_OTHER_SEEDS = 5
_MOST_READS_TRIED = 12
_MOST_STEPS_BACK = 4
_MOST_PAGES = 8
_UNPROVEN = "that only --replay ENV could prove"


class Correction(NamedTuple):
    """`chosen` takes the place of the failure's call with this index."""

    index: int
    chosen: Action


class NoCorrection(Exception):
    """Its text says why, as the end of "left out 3 failures ..."."""


class Corrector:
    """With a runner, replays check each correction. Without, a success must have made that call.

    `public` is what every episode is told: the instructions and the tools.
    """

    def __init__(
        self, records: Sequence[TaskRecord], usage: Usage, public: str, runner: EpisodeRunner | None
    ) -> None:
        self.usage, self.public, self.runner = usage, public, runner
        plays = [play for record in records for play in _passing_after_results(record)]
        stances = {stance for play in plays for stance in self._stances(*play)}
        self.ambiguous = {error for error, again in stances if (error, not again) in stances}
        """The errors after which some tasks need the call again, and others do not."""

    async def correct(self, failure: Trace, record: TaskRecord) -> Correction:
        """Raises NoCorrection."""
        repair = None if failure.has_choices else repair_of(failure, record, self.usage)
        if not repair or (self.runner and not repair.proven):
            raise NoCorrection("without a repair" if self.runner else _UNPROVEN)
        mistakes = mistakes_of(failure, repair, record, self.usage)
        step = _Step(self, failure, record, repair.actions, mistakes)
        correction = await step.by_replay(self.runner) if self.runner else step.by_a_success()
        if correction.chosen == failure.play[correction.index]:
            raise NoCorrection("without a call to reject")
        return correction

    def error_at(self, failure: Trace, index: int) -> tuple[object, str] | None:
        """The form of this turn's result, if it is a write's and unlike the usual one."""
        turn = failure.whole[index]
        is_error = self.usage.writes(turn.action) and self.usage.is_unusual(turn)
        return (
            (self.usage.kinds.of(turn.action), masked(turn.observation.text)) if is_error else None
        )

    def _stances(self, trace: Trace, play: list[Action]) -> Iterator[tuple[object, bool]]:
        """For each error that the passing play has met, whether it makes that call again."""
        for index in range(_parting(trace.play, play)):
            if error := self.error_at(trace, index):
                yield error, play[index] in play[index + 1 :]


class _Step:
    """The search for one failure's correction."""

    def __init__(
        self,
        corrector: Corrector,
        failure: Trace,
        record: TaskRecord,
        repaired: list[Action],
        mistakes: Sequence[Mistake],
    ) -> None:
        self._corrector, self._usage = corrector, corrector.usage
        self._failure, self._play, self._record = failure, failure.play, record
        self._repaired, self._first = repaired, _parting(failure.play, repaired)
        self._layers = record.bare.candidate.layers if record.bare.candidate else []
        self._mistake = next(iter(mistakes), None)

    def by_a_success(self) -> Correction:
        index, play = self._first, self._play
        wins = (t.play for t in self._record.bare.scored if t.success)
        for win in (w for w in wins if _parting(play, w) == index < min(len(w), len(play))):
            is_a_read = not self._usage.writes(win[index]) and win[index + 1 :]
            may_be_luck = draws_luck(self._layers) or self._follows_an_ambiguous_error(index)
            if not self._unknown(win[index], index) and (is_a_read or not may_be_luck):
                return Correction(index, win[index])
        raise NoCorrection(_UNPROVEN)

    async def by_replay(self, runner: EpisodeRunner) -> Correction:
        self._runner = runner
        index = await self._decisive_step()
        if index >= len(self._play) or not (rest := self._rest(index)):
            raise NoCorrection("without a call to reject, or one to choose")
        if unknown := self._unknown(rest[0], index):
            return await self._lookup(index, unknown)
        if check := self._skipped_check():
            return await self._lookup(index, [], check)
        if await self._is_a_gamble(index):
            return await self._read_back(index)
        return Correction(index, rest[0])

    async def _decisive_step(self) -> int:
        """A missing call may come late, so the agent's other calls before it are no mistakes."""
        turns = self._failure.whole
        end = next((i for i in range(self._first, len(turns)) if turns[i].invalid), len(turns))
        low, high = self._first, end
        while low < high:
            middle = (low + high + 1) // 2 if low > self._first else low + 1
            passes = (await self._replay([*self._play[:middle], *self._rest(middle)])).success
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

    def _unknown(self, call: Action, index: int) -> list[str]:
        """The call's values that the agent had neither been shown by this step, nor given there."""
        kinds, failure, own = self._usage.kinds, self._failure, self._play[index]
        texts = [self._corrector.public, failure.first.text]
        seen = "\n".join([*texts, *(t.observation.text for t in failure.whole[:index])]).lower()
        command, values = kinds.of(call).command.lower(), [*filter(is_id, values_in(call.args))]
        for name, value in kinds.without_free_text(call).args.items():
            if (own.tool, own.args.get(name)) != (call.tool, value):
                # A person's name has no part that looks like a value, and is one as a whole.
                is_a_name = isinstance(value, str) and value.strip() and not command
                values += [*values_in(value, shortest=1)] or [str(value).lower()] * bool(is_a_name)
        return [value for value in values if value != command and not mentions(seen, value)]

    def _skipped_check(self) -> list[Action]:
        """The calls that may be the read which the diagnosis says is missing."""
        if not ((mistake := self._mistake) and mistake.guarded and mistake.due):
            return []
        tools = [tool for tool in self._usage.kinds.tools if tool.name == mistake.due.tool]
        made_up = [] if mistake.due.command else calls_of(tools, self._play[: mistake.at + 1])
        return [mistake.right] if mistake.right else [*made_up] or [Action("")]

    async def _lookup(
        self, latest: int, unknown: list[str], reads: Sequence[Action] = ()
    ) -> Correction:
        """The latest step at which a read shows an unknown value, or leads on to one that does."""
        # The diagnosis has traced the first of a chain of lookups, which shows no such value itself.
        traced = [call for call in self._skipped_check() if call not in self._play[:latest]]
        for index in range(latest, max(-1, latest - _MOST_STEPS_BACK), -1):
            for read in reads or self._reads(index):
                if self._unknown(read, index) or not (pages := await self._pages(index, read)):
                    continue
                shows_one = any(mentions(pages.lower(), value) for value in unknown)
                if (shows_one or read in [*traced, *reads]) and await self._passes(index, read):
                    return Correction(index, read)
        raise NoCorrection("whose repair needs what no known lookup shows")

    async def _pages(self, index: int, read: Action) -> str:
        """All that the read gives at this step, or nothing if it is refused."""
        again = _MOST_PAGES if read.tool == READ_MORE.name else 1
        probe = await self._replay([*self._play[:index], *[read] * again], verify=False)
        calls = itertools.takewhile(lambda c: not (c.invalid or c.blocked), probe.calls[index:])
        return "\n".join(call.text for call in calls)

    async def _is_a_gamble(self, index: int) -> bool:
        """Whether the repair fails in an episode that looks the same up to this step."""
        if self._follows_an_ambiguous_error(index):
            return True
        record, play = self._record, [*self._play[:index], *self._rest(index)]
        worlds = [(record.seed, way) for way in ways(self._layers) if way != self._layers]
        worlds += [(record.seed + n, self._layers) for n in range(1, _OTHER_SEEDS + 1)]
        ours = await self._replay(play)
        for seed, layers in worlds:
            other = await TaskReplayer(self._runner, record.task, seed).play(play, layers)
            if other.success is False and _shown(other, index) == _shown(ours, index):
                return True
        return False

    def _follows_an_ambiguous_error(self, index: int) -> bool:
        corrector = self._corrector
        return index > 0 and corrector.error_at(self._failure, index - 1) in corrector.ambiguous

    async def _read_back(self, index: int) -> Correction:
        """A read whose result tells whether the last call has taken effect."""
        before, last = self._play[: max(0, index - 1)], self._play[index - 1 : index]
        after = [*before, *last, *(last if last[:1] == self._rest(index)[:1] else ())]
        for read in self._reads(index) if last else ():
            if self._unknown(read, index):
                continue
            old = (await self._replay([*before, read, read], verify=False)).calls[len(before) :]
            new = (await self._replay([*after, read], verify=False)).calls[len(after) :]
            texts = [call.text for call in (*old, *new) if not (call.invalid or call.blocked)]
            # A time stamp differs each time, and tells nothing.
            texts = texts if texts[:1] == texts[1:2] else list(map(masked, texts))
            if texts[2:] and texts[1] != texts[2] and await self._passes(index, read):
                return Correction(index, read)
        raise NoCorrection("whose repair is right only by luck")

    def _reads(self, index: int) -> list[Action]:
        """Calls that may be reads, the likeliest first. Only a replay shows that they do no harm."""
        usage, earlier = self._usage, self._play[: index + 1]
        known = [call for trace in passing_traces(self._record) for call in trace.play]
        known = [call for call in (*earlier[::-1], *known) if not usage.writes(call)]
        needed = {call.tool for call in self._repaired if call not in known}
        tools = [
            t
            for t in usage.kinds.tools
            if t.read_only or (t.read_only is None and t.name not in needed)
        ]
        more = [Action(READ_MORE.name)] * any("paginate" in str(layer) for layer in self._layers)
        calls = [*filter(lambda call: call.tool, self._skipped_check()), *more, *known]
        return list(dict.fromkeys([*calls, *calls_of(tools, earlier)]))[:_MOST_READS_TRIED]

    async def _passes(self, index: int, read: Action) -> bool:
        play = [*self._play[:index], read, *self._rest(index)]
        return bool((replay := await self._replay(play)).success) and len(replay.calls) > index + 1

    async def _replay(self, actions: list[Action], verify: bool = True) -> Play:
        replayer = TaskReplayer(self._runner, self._record.task, self._record.seed)
        return await replayer.play(actions, self._layers, verify)


def _parting(play: Sequence[Action], other: Sequence[Action]) -> int:
    """How many calls the two have in common at their start."""
    return sum(
        1 for _ in itertools.takewhile(lambda c: c[0] == c[1], zip(play, other, strict=False))
    )


def _shown(play: Play, steps: int) -> list[str]:
    return [play.opening, *(call.text for call in play.calls[:steps])]


def _passing_after_results(record: TaskRecord) -> Iterator[tuple[Trace, list[Action]]]:
    """Each episode, with its own play if it passed, and else with its proven repair."""
    for trace in record.bare.scored:
        if play := trace.play if trace.success else record.repairs.get(digest(trace.play)):
            yield trace, play
