"""Grounds a solution, by putting before an action the lookups that give its missing values.

A tool that changes something, gives the missing value and is ignored by the verifier can be
mistaken for a lookup.
"""

import dataclasses
from collections.abc import Iterator, Sequence

from envrig import Action, AsyncEpisode, EnvironmentInfo, Observation
from envrig_rigger.observe.provenance import mentions
from envrig_rigger.observe.routes import ActionKinds, Route
from envrig_rigger.observe.sight import Sight, text_of
from envrig_rigger.observe.solution import Solution
from envrig_rigger.observe.traces import Trace
from envrig_rigger.play.replays import Replay, Replayer
from envrig_rigger.policies.base import Player, PolicyMove, RolloutPolicy
from envrig_rigger.solutions.calls import CallMaker

_MOST_KNOWN = 8
_MOST_CALLS = 64


def known_lookups(solution: Solution, traces: Sequence[Trace]) -> list[Action]:
    """The calls in these traces that gave a value that the solution lacks, and their lookups."""
    lacking = {value for turn in solution.trace.turns for value in turn.unseen.values()}
    found: list[Action] = []
    for turns in (trace.whole for trace in traces):
        wanted: set[int] = set()
        for index, turn in reversed(list(enumerate(turns))):
            text = turn.observation.text.lower()
            gives = index in wanted or any(mentions(text, value) for value in lacking)
            if gives and turn.acted and not turn.unseen:
                wanted.update(source for sources in turn.sources.values() for source in sources)
                found.append(turn.action)
    return list(dict.fromkeys(found))[:_MOST_KNOWN]


async def ground(replayer: Replayer, solution: Solution, known: list[Action]) -> Solution | None:
    """The solution with lookups added, if that grounds it and it still passes."""
    kinds, needed = replayer.kinds(solution.trace), solution.needed
    # What the verifier needs changes the state, and so is no lookup.
    writes = {solution.actions[index].tool for index in needed}
    barred: set[Route] = set()
    replay = await replayer.passing(solution.actions)
    while replay and replay.unexplained:
        actions = replay.trace.actions
        index = next(index for index, values in enumerate(replay.missing) if values)
        before, after = actions[:index], actions[index:]
        probe = _Probe(replayer.runner.info, kinds, before, after, known, writes, barred)
        if not (lookups := await probe.run(replayer)):
            return None
        longer = await replayer.passing([*before, *lookups, *after])
        if longer and _gives_the_values(longer, index, len(lookups)):
            replay, needed = longer, frozenset(i + len(lookups) * (i >= index) for i in needed)
            continue
        spoil = [a for a in lookups if not await replayer.verdict([*before, a, *after])]
        barred.update(map(kinds.of, spoil or lookups[-1:]))
    if replay is None:
        return None
    grounded = Solution(trace=replay.trace, source=solution.source, needed=needed, grounded=True)
    return await _without_echoes(replayer, grounded)


async def _without_echoes(replayer: Replayer, solution: Solution) -> Solution:
    """A new lookup may have made a look at the same record needless, which no agent would make."""
    results = [turn.observation.key for turn in solution.trace.turns]
    kept = [i for i, key in enumerate(results) if i in solution.needed or key not in results[:i]]
    if len(kept) == len(results):
        return solution
    shorter = await replayer.passing([solution.actions[index] for index in kept])
    if not shorter or shorter.unexplained:
        return solution
    needed = frozenset(map(kept.index, solution.needed))
    return dataclasses.replace(solution, trace=shorter.trace, needed=needed)


def _gives_the_values(replay: Replay, index: int, added: int) -> bool:
    turns = replay.trace.turns
    worked = all(turn.acted for turn in turns[index : index + added])
    return worked and len(turns) > index + added and not any(replay.missing[: index + added + 1])


class _Probe(RolloutPolicy):
    """Plays a solution up to an ungrounded action, and then tries calls until that is grounded.

    What it has read stays in sight from one episode to the next, since each starts alike.
    """

    def __init__(
        self,
        info: EnvironmentInfo,
        kinds: ActionKinds,
        before: list[Action],
        after: list[Action],
        known: list[Action],
        writes: set[str],
        barred: set[Route],
    ) -> None:
        self._kinds, self._known, self._barred = kinds, known, barred
        self._before, self._target = before, after[0]
        tools = [tool for tool in info.tools if tool.name not in writes]
        self._maker = CallMaker(tools, [*before, *after, *known])
        self._sight = Sight(info, kinds, "")
        self._tried = list(before)
        # The action behind each text in sight. The opening has none.
        self._read: list[Action | None] = []
        self._is_finished = False

    async def run(self, replayer: Replayer) -> list[Action]:
        """The lookups that ground the action, in their order; or none."""
        while not self._is_finished and replayer.afford(self._before):
            rollout = await replayer.play(self, tries=1)
            if rollout.turns[len(self._before) :] and rollout.turns[-1][1].terminated:
                self._barred.add(self._kinds.of(rollout.turns[-1][0].action))
        if self._sight.missing(self._target):
            return []
        wanted, lookups = self._sight.sources(self._target), []
        for index in reversed(range(len(self._before) + 1, len(self._read))):
            if index in wanted and (action := self._read[index]):
                wanted |= self._sight.sources(action)
                lookups.append(action)
        return lookups[::-1]

    async def start(self, episode: AsyncEpisode, info: EnvironmentInfo, seed: int) -> Player:
        moves = map(PolicyMove, self._actions(episode))

        async def play() -> PolicyMove | None:
            return next(moves, None)

        return play

    def _actions(self, episode: AsyncEpisode) -> Iterator[Action]:
        if not self._read:
            self._see(None, episode.observation)
        for number, action in enumerate(self._before, start=1):
            yield action
            if len(self._read) == number:
                self._see(action, episode.observation)
        while self._sight.missing(self._target) and (call := self._next_call()):
            # The result of an episode's last step is never read, so that step is left unused.
            if episode.steps + 1 == episode.max_steps:
                return
            self._tried.append(call)
            yield call
            self._see(call, episode.observation)
        self._is_finished = True

    def _see(self, action: Action | None, result: Observation) -> None:
        self._sight.add(action or Action(""), result)
        self._maker.read(action, text_of(result))
        self._read.append(action)

    def _next_call(self) -> Action | None:
        if len(self._tried) >= len(self._before) + _MOST_CALLS:
            return None
        for call in [*self._known, *self._maker.calls()]:
            is_new = call not in self._tried and self._kinds.of(call) not in self._barred
            if is_new and not self._sight.missing(call):
                return call
        return None
