"""Takes the waste out of a solution, and finds the steps that the verifier needs.

Every cut is tried by replay, so a wrong guess about waste costs a replay and never the solution.

A cut stands only if the verdict is as good, no remaining call gets another kind of answer, and no
argument loses the result that it came from. Distinct lookups and checks stay, and so does an error
that decides what to do next. A step that was not tested counts as needed.
"""

from collections.abc import Collection

from envrig_rigger.observe.results import alike
from envrig_rigger.observe.routes import ActionKinds
from envrig_rigger.observe.traces import Trace
from envrig_rigger.play.replays import Replay, Replayer
from envrig_rigger.support.concurrency import together


async def trim(replayer: Replayer, replay: Replay) -> Replay:
    """Where there are choices, it cuts whatever it can. Elsewhere it keeps lookups and checks."""
    if replay.trace.has_choices:
        return await _cut_spans(replayer, await _cut_cycles(replayer, replay))
    waste = _waste(replay, replayer.kinds(replay.trace))
    if shorter := await _without(replayer, replay, waste):
        return shorter
    if len(waste) > 1:
        # The last goes first, so that the indexes of the others still hold.
        for index in reversed(waste):
            replay = await _without(replayer, replay, [index]) or replay
    return replay


async def needed_turns(replayer: Replayer, trace: Trace) -> frozenset[int]:
    """All the turns, except those that a replay has passed without."""
    actions, turns = trace.actions, range(len(trace.turns))
    tested = [index for index in turns if replayer.afford(actions)]
    verdicts = await together(replayer.verdict(actions[:i] + actions[i + 1 :]) for i in tested)
    return frozenset(turns) - {i for i, passes in zip(tested, verdicts, strict=True) if passes}


def _waste(replay: Replay, kinds: ActionKinds) -> list[int]:
    """The turns that repeat an earlier one, were refused, or were guesses."""
    turns = replay.trace.turns
    keys, routes = (list(map(read, replay.trace.actions)) for read in (kinds.key, kinds.of))
    results = [(key, turn.observation.key) for key, turn in zip(keys, turns, strict=True)]

    def is_waste(index: int) -> bool:
        if results[index] in results[:index]:
            return True
        if keys[index] in keys[index + 1 : index + 2]:
            return False
        if not turns[index].acted or replay.missing[index]:
            return True
        # Another answer may be a check's, as when one card is declined and the next is used. It
        # was a guess if what the next try was given had yet to be looked up.
        later = (turns[i] for i in range(index + 1, len(turns)) if routes[i] == routes[index])
        if not (again := next(later, None)):
            return False
        sources = (turn for given in again.sources.values() for turn in given)
        is_alike = alike(turns[index].observation.text, again.observation.text)
        return not is_alike and max(sources, default=index) > index

    return list(filter(is_waste, range(len(turns))))


async def _cut_cycles(replayer: Replayer, replay: Replay) -> Replay:
    """Tries to cut the turns that changed nothing, and then each cycle, the longest first.

    Different states may look alike, so what seems a cycle need not be one.
    """
    trace = replay.trace
    idle = [index for index in range(len(trace.turns) - 1) if trace.failed(index)]
    replay = await _without(replayer, replay, idle) or replay
    failed: set[tuple[str, int]] = set()
    while True:
        keys = [replay.trace.before(index).key for index in range(len(replay.trace.turns))]
        last = {key: index for index, key in enumerate(keys)}
        cycles = [range(start, last[key]) for start, key in enumerate(keys)]
        untried = [
            turns for turns in cycles if turns and (keys[turns[0]], len(turns)) not in failed
        ]
        if not untried:
            return replay
        longest = max(untried, key=len)
        if shorter := await _without(replayer, replay, longest):
            replay = shorter
        else:
            failed.add((keys[longest[0]], len(longest)))


async def _cut_spans(replayer: Replayer, replay: Replay) -> Replay:
    """Tries to cut each half, then each quarter, and so on down to single turns."""
    size = len(replay.trace.turns)
    while size := size // 2:
        end = len(replay.trace.turns)
        while end >= size:
            replay = await _without(replayer, replay, range(end - size, end)) or replay
            end = min(end - size, len(replay.trace.turns))
    return replay


async def _without(replayer: Replayer, replay: Replay, cut: Collection[int]) -> Replay | None:
    """The replay without these turns, if that makes nothing worse."""
    before = replay.trace
    kept = [turn for index, turn in enumerate(before.turns) if index not in cut]
    actions = [turn.action for turn in kept]
    if not (cut and replayer.afford(actions) and (shorter := await replayer.passing(actions))):
        return None
    after = shorter.trace
    answered_otherwise = any(
        old.acted > new.acted
        or not (before.has_choices or alike(old.observation.text, new.observation.text))
        for old, new in zip(kept, after.turns, strict=False)
    )
    is_worse = (
        (after.score or 0) < (before.score or 0)
        or after.terminated < before.terminated
        or answered_otherwise
        or shorter.unexplained - replay.unexplained
    )
    return None if is_worse else shorter
