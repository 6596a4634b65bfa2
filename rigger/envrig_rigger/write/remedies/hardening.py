"""Invented obstacles for a task that is too easy. Each also probes what the policy relies on."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from envrig_rigger.observe.routes import Route, literal
from envrig_rigger.observe.traces import Trace
from envrig_rigger.records import Candidate
from envrig_rigger.write.base import FullBrief
from envrig_rigger.write.remedies import real_failures
from envrig_rigger.write.remedies.family import Family, blocks_at_first, rules
from envrig_rigger.write.remedies.hint_rules import hint_text

_MOST_ROUTES = 3
_LONGEST_REFUSAL = 80
_LONGEST_CUE = 300
_COPES = ("repeats-failed-action", "gives-up-after-error")


def families(brief: FullBrief) -> Iterator[Family]:
    wins = [trace for trace in brief.record.bare.scored if trace.success]
    if not wins:
        return
    yield from real_failures.families(brief, wins)
    routes = _relied_on(wins, brief)
    for rank, route in enumerate(routes):
        yield _fails_at_first(route, brief, 0.5 - 0.05 * rank, wins[0])
    if routes and wins[0].has_choices:
        yield _hides_choices(routes[0])
    if cue := _reminder(wins):
        yield _hides_reminder(cue, wins[0])
    # Without a list of choices, the text is all that an agent has to decide by.
    if brief.record.has_choices:
        yield _cuts_text(wins)
    yield _more_tasks(brief)


def _relied_on(wins: Sequence[Trace], brief: FullBrief) -> list[Route]:
    """The routes that every success needs. The rarest come first, as each use then matters most."""
    plays = [win.playable() for win in wins]
    if solution := brief.record.solution:
        # An obstacle to a lookup or a check would reward the agents that skip it.
        plays.append([solution.actions[step] for step in sorted(solution.needed)])
    used = [Counter(map(brief.kinds.of, actions)) for actions in plays]
    by_tool = [Counter(Route(action.tool) for action in actions) for actions in plays]
    for counts in (used, by_tool):
        if common := [route for route in counts[0] if all(route in own for own in counts)]:
            words = set(re.findall(r"[\w-]+", (brief.options.weakness or "").lower()))
            named = [route for route in common if str(route).lower() in words]
            total = sum(counts, Counter())
            return sorted(named or common, key=total.__getitem__)[:_MOST_ROUTES]
    return []


def _refusal(brief: FullBrief) -> str:
    """The environment's own words for a failed action, so that the harness does not show."""
    texts = Counter(
        turn.observation.text
        for record in brief.evidence.observed
        for trace in record.bare.scored
        for turn in trace.turns
        if turn.invalid and 0 < len(turn.observation.text) <= _LONGEST_REFUSAL
    )
    # A text that most refusals do not share is likely about one action, such as a misspelt tool.
    usual = [text for text, n in texts.items() if n > max(2, texts.total() / 2)]
    return usual[0] if usual else "Nothing happens."


def _fails_at_first(route: Route, brief: FullBrief, chance: float, win: Trace) -> Family:
    refusal = _refusal(brief)
    hint = "Try again." if brief.record.is_navigated else hint_text(route)
    # A careful agent rightly gives up on a call that has failed four times in a row.
    difficulties = (0.5, 1, 2, 4) if brief.record.is_navigated else (0.5, 1, 2)

    def candidate(difficulty: float) -> Candidate:
        times, hinted = max(1, int(difficulty)), difficulty < 1
        fails = f'"{route}" fails {"once" if times == 1 else f"{times} times"} before it works'
        description = f"{fails}{', with a hint to try again' * hinted}."
        about = {"description": description, "weakness": "assumes-success"}
        return blocks_at_first(
            "fails-at-first", route, difficulty, refusal, win.playable(), hint * hinted, **about
        )

    return Family(list(map(candidate, difficulties)), 1, chance, _COPES, route)


def _hides_choices(route: Route) -> Family:
    def candidate(difficulty: int, pattern: str, what: str) -> Candidate:
        return Candidate(
            remedy="hides-choices",
            family=f"hides-choices {route}",
            difficulty=difficulty,
            layers=[rules({"hide_choices": pattern})],
            description=f"Lists {what} among the choices, though all still work.",
            weakness="relies-on-cue",
        )

    pattern = rf"^{literal(route.command)}\b" if route.command else f"^{literal(route.tool)}$"
    candidates = [candidate(1, pattern, f'no "{route}"'), candidate(2, ".", "no action")]
    return Family(candidates, 1, 0.25, ("invalid-actions",))


def _reminder(wins: Sequence[Trace]) -> str | None:
    """The longest line that every observation repeats, such as the goal."""
    observations = [
        observation
        for win in wins
        for observation in (win.first, *(t.observation for t in win.turns))
    ]
    lines = set.intersection(*(set(observation.text.split("\n")) for observation in observations))
    fitting = sorted(line for line in lines if line.strip() and len(line) <= _LONGEST_CUE)
    return max(fitting, key=len, default=None)


def _hides_reminder(line: str, win: Trace) -> Family:
    keys = [key for key, text in win.first_data.items() if text and text in line]

    def candidate(difficulty: int, step: int) -> Candidate:
        effects: list[dict[str, Any]] = [
            {"replace": {"pattern": rf"(?m)^{literal(line)}$\n?", "with": ""}},
            *([{"drop_data": keys}] if keys else []),
        ]
        return Candidate(
            remedy="hides-reminder",
            family="hides-reminder",
            difficulty=difficulty,
            layers=[rules(*({"when": {"from_step": step}} | effect for effect in effects))],
            description=f'Stops repeating "{line}" from step {step} on.',
            weakness="relies-on-cue",
        )

    steps = sorted({max(1, len(win.turns) * quarters // 4) for quarters in (3, 2, 0)}, reverse=True)
    return Family([candidate(n, step) for n, step in enumerate(steps, start=1)], len(steps), 0.25)


def _cuts_text(wins: Sequence[Trace]) -> Family:
    lengths = sorted(len(turn.observation.text) for win in wins for turn in win.turns)

    def candidate(difficulty: int, characters: int) -> Candidate:
        return Candidate(
            remedy="cuts-text",
            family="cuts-text",
            difficulty=difficulty,
            layers=[rules({"when": {"from_step": 1}, "truncate": characters})],
            description=f"Cuts each observation but the first to {characters} characters.",
            weakness="relies-on-cue",
        )

    typical = lengths[len(lengths) // 2] if lengths else 0
    cuts = sorted({typical * quarters // 4 for quarters in (4, 3, 2)} - {0}, reverse=True)
    return Family([candidate(n, cut) for n, cut in enumerate(cuts, start=1)], 2, 0.15)


def _more_tasks(brief: FullBrief) -> Family:
    others = [r.task for r in brief.other_tasks if r.bare.finding == "too-easy"]

    def candidate(legs: int) -> Candidate:
        return Candidate(
            remedy="more-tasks",
            family="more-tasks",
            difficulty=legs,
            layers=[{"chain": {"then": [{"task": task} for task in others[:legs]]}}],
            description=f"Follows the task with {legs} more, which must all succeed.",
            weakness="loses-track",
        )

    return Family([candidate(legs) for legs in (1, 2, 4) if legs <= len(others)], 2, 0.2)
