"""What a harness rewards. A trainer moves toward a group's winners, so they must be the better."""

import itertools
import math
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence

from envrig_rigger.diagnose.verbs import ActionKinds
from envrig_rigger.observe.traces import Trace
from envrig_rigger.observe.winners import split
from envrig_rigger.records import HINT, Candidate, TaskRecord
from envrig_rigger.validate.provocation import contracts

# A behaviour is good once its lead among successes adds up to this many whole tasks, and is
# this many times its lead among failures.
_LEAD_OF_A_GOOD_BEHAVIOUR = 1
_LEAD_RATIO = 3
# A difference between winners and losers counts if chance alone would seldom give it.
_BY_CHANCE = 0.1
_NEVER_GUESSED = "used only values that they had seen"


def behaviours(trace: Trace, kinds: ActionKinds) -> set[str]:
    """What a rollout did, each as the end of a sentence about its like. Staged turns count."""
    turns = [turn for turn in trace.whole if not turn.invalid]
    found = {f'called "{kinds.of(turn.action)}"' for turn in turns}
    if not trace.has_choices:
        found |= {
            f'tried "{kinds.of(turn.action)}" again'
            for turn, following in itertools.pairwise(turns)
            if turn.action == following.action and turn.observation != following.observation
        }
        unseen = ((turn.action.tool, name) for turn in trace.whole for name in turn.unseen)
        if all(kinds.is_free_text(tool, name) for tool, name in unseen):
            found.add(_NEVER_GUESSED)
    return found


def good_behaviours(records: Iterable[TaskRecord], kinds: ActionKinds) -> set[str]:
    """Those that go with success, comparing only rollouts of one task with each other."""
    ahead, behind = defaultdict[str, float](float), defaultdict[str, float](float)
    changes: set[str] = set()
    for record in records:
        if (solution := record.solution) and not record.has_choices:
            changes |= {f'called "{kinds.of(solution.actions[step])}"' for step in solution.needed}
        wins, losses = _split(record.bare.scored, kinds)
        # Where the policy has only failures, its solution stands in.
        if not wins and record.solution and record.solution.grounded:
            wins = [behaviours(record.solution.trace, kinds)]
        for behaviour in set().union(*wins, *losses) if wins and losses else ():
            lead = _share(behaviour, wins) - _share(behaviour, losses)
            (ahead if lead > 0 else behind)[behaviour] += abs(lead)
    enough = (b for b, lead in ahead.items() if lead >= _LEAD_OF_A_GOOD_BEHAVIOUR)
    # The change that one task needs is the wrong one on another, and the verifier sees to both.
    return {b for b in enough if ahead[b] >= _LEAD_RATIO * behind[b]} - changes


def objection(
    record: TaskRecord, traces: Sequence[Trace], good: Collection[str], kinds: ActionKinds
) -> str:
    """Why a harness that gave these rollouts would teach the wrong thing. Empty if it would not."""
    wins, losses = _split(traces, kinds)
    if not (wins and losses):
        return ""
    rightly_used = {kinds.of(action) for win in record.wins for action in win.playable()}
    rightly_used |= {kinds.of(a) for a in record.solution.actions} if record.solution else set()
    obstructed = {kinds.of(t.action) for trace in traces for t in trace.turns if t.blocked}
    for kind in sorted(obstructed & rightly_used):
        called = f'called "{kind}"'
        if _share(called, wins) <= 0.5 < _share(called, losses):
            counts = _counts(called, wins, losses)
            return f'its winners avoid "{kind}" and do not cope with it: {counts}'
    winners, _ = split(traces)
    ignored = Counter(hint for trace in winners for hint in _hints_ignored(trace))
    for tool, times in sorted(ignored.items()):
        if times > len(winners) / 2:
            return f'its hint misleads: {times} of {len(winners)} winners did not call "{tool}"'
    for behaviour in sorted(good):
        if _chance_of_so_few(behaviour, wins, losses) <= _BY_CHANCE:
            counts = _counts(behaviour, wins, losses)
            return f"it punishes what goes with success on bare tasks: {counts}"
    return ""


def objection_to_limit(record: TaskRecord, candidate: Candidate, traces: Sequence[Trace]) -> str:
    """With tools, a loser that ran into a harness's step limit and wasted no step was careful."""
    if record.is_navigated or not any(c.max_steps for c in contracts(candidate).values()):
        return ""
    _, losers = split(traces)
    careful = sum(t.truncated and len(set(t.playable())) == len(t.turns) for t in losers)
    if careful <= len(losers) / 2:
        return ""
    return f"it rewards haste: {careful} of {len(losers)} losers ran out of steps and wasted none"


def objection_to_replays(solution: Trace, careful: Trace, careless: Trace | None) -> str:
    """Judges by a solution's replay under the harness, whole and with only its needed steps."""
    for bare, harnessed in zip(solution.turns, careful.turns, strict=False):
        if not harnessed.acted:
            break
        for name in harnessed.unseen.keys() - bare.unseen.keys():
            value, tool = harnessed.unseen[name], bare.action.tool
            return f'it hides "{value}", which "{tool}" needs and nothing else gives'
    if careless and _passes_unhindered(careless) and not _passes_unhindered(careful):
        return "it hinders a solution, and not the same solution without its lookups and checks"
    return ""


def lesson(traces: Sequence[Trace], kinds: ActionKinds) -> str:
    """One sentence on what the winners did that the losers did not."""
    wins, losses = _split(traces, kinds)
    if not (wins and losses):
        return ""
    leads = {b: _share(b, wins) - _share(b, losses) for b in set().union(*wins, *losses)}
    # Of equal leads, the behaviour that comes first in the episode is likely the cause.
    order = [b for t in split(traces)[0] for b in _in_order(t, kinds)]
    best = max([*order, *sorted(leads)], key=lambda b: abs(leads[b]), default=None)
    if best and abs(leads[best]) >= 0.5:
        side = "winners" if leads[best] > 0 else "losers"
        return f"Its {side} {best}: {_counts(best, wins, losses, 'did')}."
    won, lost = ([len(trace.turns) for trace in side] for side in split(traces))
    steps = f"{sum(won) / len(won):.0f} steps, and its losers {sum(lost) / len(lost):.0f}"
    return f"Its winners made the same kinds of call as its losers, and took {steps}."


def _hints_ignored(trace: Trace) -> set[str]:
    """The tools that a hint told the agent to call, and that it never called."""
    texts = "\n".join([trace.first.hint, *(turn.observation.hint for turn in trace.turns)])
    hinted = {name.rstrip(".") for name in re.findall(rf"(?m)^{HINT} (\S+)", texts)}
    return hinted - {turn.action.tool for turn in trace.whole}


def _in_order(trace: Trace, kinds: ActionKinds) -> list[str]:
    own = behaviours(trace, kinds)
    named = (f'"{kinds.of(action)}"' for action in trace.actions)
    return [behaviour for name in named for behaviour in sorted(own) if name in behaviour]


def _split(traces: Iterable[Trace], kinds: ActionKinds) -> tuple[list[set[str]], list[set[str]]]:
    wins, losses = ([behaviours(trace, kinds) for trace in side] for side in split(traces))
    return wins, losses


def _share(behaviour: str, rollouts: Sequence[set[str]]) -> float:
    return sum(behaviour in did for did in rollouts) / len(rollouts)


def _counts(
    behaviour: str, wins: Sequence[set[str]], losses: Sequence[set[str]], verb: str = ""
) -> str:
    won, lost = (
        f"{sum(behaviour in did for did in side)} of {len(side)}" for side in (wins, losses)
    )
    return f"{won} winners {verb or behaviour}, and {lost} losers"


def _chance_of_so_few(
    behaviour: str, wins: Sequence[set[str]], losses: Sequence[set[str]]
) -> float:
    """Fisher's exact test: the chance that no more winners would show it, if it did not matter."""
    won, lost = (sum(behaviour in did for did in side) for side in (wins, losses))
    shown = won + lost
    ways = sum(math.comb(len(wins), n) * math.comb(len(losses), shown - n) for n in range(won + 1))
    return ways / math.comb(len(wins) + len(losses), shown)


def _passes_unhindered(trace: Trace) -> bool:
    return bool(trace.success) and all(turn.acted for turn in trace.turns)
