"""Hints: at the point where failures go wrong, the user says what to do."""

import re
from collections.abc import Iterator, Sequence

from envrig import Action, Tool
from envrig.schemas import members
from envrig_rigger.observe.provenance import OPENING
from envrig_rigger.observe.routes import Route
from envrig_rigger.records import Candidate
from envrig_rigger.write.base import FullBrief
from envrig_rigger.write.remedies.due_calls import DueCall
from envrig_rigger.write.remedies.family import SCAFFOLDED, Family, rules
from envrig_rigger.write.remedies.hint_rules import (
    LONGEST_CALL,
    Rule,
    after,
    first_line,
    hint_text,
    rule,
)

_MOST_GUESSES = 3


def families(brief: FullBrief, due_calls: Sequence[DueCall], weakness: str) -> Iterator[Family]:
    # An agent that navigates can go wrong at any move, which a few hints seldom prevent.
    chance = 0.2 if brief.record.is_navigated else 0.6
    if due_calls:
        yield _fading(brief, due_calls, weakness, "hint", chance)
    solution = brief.record.solution
    is_settled = any(due.step is not None for due in due_calls)
    if not (is_settled or brief.record.has_choices or (solution and solution.grounded)):
        for rank, tool in enumerate(_untried_tools(brief)[:_MOST_GUESSES]):
            guess = [DueCall(Route(tool.name), after=[None], guess=_likely_call(tool, brief))]
            yield _fading(brief, guess, weakness, f"hint {tool.name}", 0.4 - 0.1 * rank)


def _fading(
    brief: FullBrief, due_calls: Sequence[DueCall], weakness: str, name: str, chance: float
) -> Family:
    """The whole call at each place, then the tool alone, then that at the start, then fewer."""
    count, solution = len(due_calls), brief.record.solution
    # Told at the start, the agent must still see for itself when the call is due.
    early = [DueCall(kind, after=[None]) for kind in dict.fromkeys(p.kind for p in due_calls)]

    def candidate(difficulty: float, chosen: Sequence[DueCall], vague: int) -> Candidate:
        hinted = [(p, None if n < vague else _call(brief, p)) for n, p in enumerate(chosen)]
        where = "At the start" if chosen is early else "Where failures go wrong"
        said = (f'"{p.kind}"{" with its arguments" * bool(call)}' for p, call in hinted)
        return Candidate(
            remedy="hint",
            family=name,
            difficulty=difficulty,
            layers=[rules(*(each for p, call in hinted for each in _rules(brief, p, call)))],
            description=f"{where}, says to call {', and '.join(said)}.",
            weakness=weakness,
            solution=solution.actions if solution else [],
        )

    candidates = [candidate(1 + n / count, due_calls, n) for n in range(count + 1)]
    candidates.append(candidate(2.5, early, count))
    candidates += [candidate(2.5 + n / count, due_calls[:-n], count) for n in range(1, count)]
    # Of those that come to the same, the one nearest to the tool alone stays.
    distinct = {c.key: c for c in sorted(candidates, key=lambda c: -abs(c.difficulty - 2))}
    ordered = sorted(distinct.values(), key=lambda candidate: candidate.difficulty)
    return Family(ordered, 2 if count == 1 else 1.5, chance, SCAFFOLDED)


def _call(brief: FullBrief, due: DueCall) -> Action | None:
    """The call to spell out. One with values from nowhere would teach the agent to guess."""
    if due.step is None or not (solution := brief.record.solution):
        return due.guess
    turn = solution.trace.turns[due.step]
    call = brief.kinds.without_free_text(turn.action)
    if not solution.grounded and turn.unseen.keys() & call.args.keys():
        return None
    whole = turn.action if len(str(turn.action)) <= LONGEST_CALL else call
    return whole if whole.args and len(str(whole)) <= LONGEST_CALL else None


def _rules(brief: FullBrief, due: DueCall, call: Action | None) -> Iterator[Rule]:
    solution, kind = brief.record.solution, due.kind
    earlier = solution.actions[: due.step] if solution and due.step else []
    is_first_use = kind not in map(brief.kinds.of, earlier)
    lookups = _lookups_behind(brief, due) if call else []
    for turn in due.after:
        when = after(turn, brief.info)
        # To give a value away to an agent that has not looked it up would reward the skipping.
        if lookups and not (turn and brief.kinds.of(turn.action) == lookups[-1]):
            if turn is None:
                continue
            when["after"] = lookups[-1].when
        # An agent that has made the call by itself must not be told to make it again.
        if turn and is_first_use and due.step is not None:
            when["unless_after"] = kind.when
        yield rule(when, hint_text(kind, call))


def _lookups_behind(brief: FullBrief, due: DueCall) -> list[Route]:
    """The calls whose results gave the arguments of the solution's step, in their order."""
    if due.step is None or not (solution := brief.record.solution):
        return []
    sources = solution.trace.turns[due.step].sources.values()
    steps = {step for given in sources for step in given} - {OPENING}
    return [brief.kinds.of(solution.actions[step]) for step in sorted(steps)]


def _untried_tools(brief: FullBrief) -> list[Tool]:
    """With no solution to go by: the tools that failures never call, by how apt they sound."""
    failures = brief.record.bare.scored
    turns = [turn for failure in failures for turn in failure.turns]
    about = [f"{turn.action} {first_line(turn)}" for turn in turns]
    met = _words(" ".join([*about, *(failure.first.text for failure in failures)]))
    called = {turn.action.tool for turn in turns}
    untried = [tool for tool in brief.info.tools if tool.name not in called]

    def aptness(tool: Tool) -> int:
        arguments = " ".join(members.properties(tool.parameters))
        return len(met & _words(f"{tool.name} {tool.description} {arguments}"))

    # A task of one step has no lookup to point to, and a hint could only give its answer away.
    return sorted(untried, key=aptness, reverse=True) if turns and brief.info.tools[1:] else []


def _likely_call(tool: Tool, brief: FullBrief) -> Action | None:
    """For a tool of one argument: with the value that failures took from the opening first."""
    turns = (turn for failure in brief.record.bare.scored for turn in failure.turns)
    taken = (
        t.action.args[name] for t in turns for name in t.sources if t.sources[name] == [OPENING]
    )
    required = members.required(tool.parameters)
    value = next(taken, None) if len(required) == 1 else None
    return None if value is None else Action(tool.name, {required[0]: value})


def _words(text: str) -> set[str]:
    return set(re.findall(r"[^\W\d_]{2,}", text.lower()))
