"""For a task that is too easy: makes the situations common in which the agent really fails."""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from envrig import Action
from envrig_common.wording import count
from envrig_rigger.diagnose import symptoms
from envrig_rigger.observe.band import Tally
from envrig_rigger.observe.results import masked, start_of
from envrig_rigger.observe.traces import Trace, TracedTurn
from envrig_rigger.records import Candidate
from envrig_rigger.write.base import FullBrief
from envrig_rigger.write.remedies import checks
from envrig_rigger.write.remedies.family import Family, blocks_at_first, spaced, stage
from envrig_rigger.write.remedies.hint_rules import LONGEST_CALL, hint_text

_LONGEST_ERROR = 300
_MOST_ERRORS = 2


def families(brief: FullBrief, wins: Sequence[Trace]) -> Iterator[Family]:
    if solution := brief.record.solution:
        needed = [solution.trace.turns[step] for step in sorted(solution.needed)]
        yield from _injected_errors(brief, needed, wins)
        yield from checks.families(brief, solution)
    if brief.info.replay != "never":
        yield _bad_start(brief, wins)


def _injected_errors(
    brief: FullBrief, needed: Sequence[TracedTurn], wins: Sequence[Trace]
) -> Iterator[Family]:
    """Only a call that the verifier needs may fail, or agents would learn to do without it."""
    for error in _errors_given_up_on(brief):
        text, source = error.observation.text, brief.kinds.of(error.action)
        if any(masked(t.observation.text) == masked(text) for win in wins for t in win.turns):
            continue
        alike = [turn for turn in needed if brief.kinds.of(turn.action) == source]
        # An error that says nothing of its own call could have come from any other.
        own_words = [source.tool, *map(str, error.action.args.values())]
        for turn in (alike or [t for t in needed if not any(w in text for w in own_words)])[:1]:
            for name, value in error.action.args.items():
                if isinstance(value, str) and value and name in turn.action.args:
                    text = text.replace(value, str(turn.action.args[name]))
            family = _injects_error(brief, turn.action, text, 0.65 if alike else 0.55)
            yield replace(family, start=0.5) if _is_seldom_survived(error, brief) else family


def _is_seldom_survived(error: TracedTurn, brief: FullBrief) -> bool:
    """If so, the error would be too hard without a hint."""
    played = (trace for record in brief.evidence.observed for trace in record.bare.scored)
    result = masked(error.observation.text)
    met = (t for t in played if any(masked(turn.observation.text) == result for turn in t.turns))
    return Tally.of(trace.success for trace in met).rate < brief.options.band.low


def _errors_given_up_on(brief: FullBrief) -> list[TracedTurn]:
    """Results that ended a failure's tries, though the same call has been seen to work later."""
    records = brief.evidence.observed
    traces = [trace for record in records for trace in record.from_the_start]
    solved = [record.solution.trace for record in records if record.solution]
    passing = {
        (turn.action.tool, masked(turn.observation.text))
        for trace in [*traces, *solved]
        for turn, following in itertools.pairwise(trace.turns)
        if trace.success
        and turn.acted
        and following.action == turn.action
        and masked(following.observation.text) != masked(turn.observation.text)
    }
    examples, uses = {}, Counter[tuple[str, str]]()
    for failure in (trace for record in records for trace in record.bare.scored):
        last_tries = {turn.action.tool: turn for turn in failure.turns if not failure.success}
        for tool, turn in last_tries.items():
            key = tool, masked(turn.observation.text)
            if key in passing and len(turn.observation.text) <= _LONGEST_ERROR:
                examples[key] = turn
                uses[key] += 1
    return [examples[key] for key, _ in uses.most_common(_MOST_ERRORS)]


def _injects_error(brief: FullBrief, call: Action, error: str, chance: float) -> Family:
    kind = brief.kinds.of(call)
    hints = {0.5: hint_text(kind)}
    # The agent has just made the call, so to spell it out gives nothing away.
    if call.args and len(str(call)) <= LONGEST_CALL:
        hints[0.25] = hint_text(kind, call)

    def candidate(difficulty: float) -> Candidate:
        times, hint = max(1, int(difficulty)), hints.get(difficulty, "")
        answers = f'"{kind}" first answers "{start_of(error)}" {count(times, "time")}'
        description = f"{answers}{', with a hint to call it again' * bool(hint)}."
        about = {"description": description, "weakness": "gives-up-after-error"}
        return blocks_at_first(
            "injects-error", kind, difficulty, error, brief.solution, hint, **about
        )

    candidates = list(map(candidate, sorted([*hints, 1, 2])))
    return Family(candidates, 1, chance, ("assumes-success",), kind)


def _bad_start(brief: FullBrief, wins: Sequence[Trace]) -> Family:
    """Starts where a rollout went wrong, or a few steps further down that path."""
    failures = (trace for trace in brief.record.from_the_start if not trace.success)
    divergences = ((trace, symptoms.divergence(trace, wins)) for trace in failures)
    trace, turn = next(((t, n) for t, n in divergences if n is not None), (Trace(), 0))

    def candidate(past: int) -> Candidate:
        staged, rest = trace.playable(turn + past), wins[0].playable()
        for action in trace.playable(turn):
            if action in rest:
                rest.remove(action)
        return Candidate(
            remedy="bad-start",
            family="bad-start",
            difficulty=past,
            layers=[stage(staged)],
            description=f"Starts {count(past, 'step')} after a rollout went wrong.",
            weakness="recovers-poorly",
            solution=rest,
        )

    candidates = {c.key: c for c in map(candidate, spaced(len(trace.turns) - turn - 1))}
    chance = 0.25 if brief.record.is_navigated else 0.55
    return Family(list(candidates.values()), 3, chance, (*symptoms.FINDERS, "wrong-turn"))
