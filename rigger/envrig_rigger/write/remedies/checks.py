"""The checks that an agent tends to skip, and a remedy that makes one matter on an easy task."""

from collections import Counter
from collections.abc import Iterator, Sequence

from envrig import Action
from envrig.schemas import members
from envrig_rigger.observe.routes import Route
from envrig_rigger.records import Candidate, TaskRecord
from envrig_rigger.solutions.solution import Solution
from envrig_rigger.write.base import FullBrief
from envrig_rigger.write.remedies import hint_rules
from envrig_rigger.write.remedies.family import Family

_FEWEST_FAILURES = 2
_REQUIRE_THE_CHECK = """\
def is_a(action, tool, argument, word):
    return action["tool"] == tool and str(action["args"].get(argument, "")).startswith(word)

def on_action(action, context):
    memory = context["memory"]
    if is_a(action, *CHECK):
        memory["checked"] = True
    elif is_a(action, *GUARDED) and (memory.get("refused") or not memory.get("checked")):
        memory["refused"] = True
        return {"block": REFUSAL}
"""


class SkippedChecks:
    """Tells which of the reads that failures leave out are due before a given call."""

    def __init__(self, brief: FullBrief) -> None:
        self._kinds = kinds = brief.kinds
        self._required = {t.name: set(members.required(t.parameters)) for t in brief.info.tools}
        records = [*brief.other_tasks, brief.record]
        solutions = [record.solution for record in records if record.solution]
        self._successes = [solution.actions for solution in solutions]
        self._successes += [win.playable() for record in records for win in record.wins[-1:]]
        # What the verifier needs on one task is a change, and may be wrong on another.
        writes = {kinds.of(s.actions[step]) for s in solutions for step in s.needed}
        pairs = [
            (w.tool, w.before)
            for w in brief.evidence.weaknesses
            if w.tool
            and w.before
            and self._matters(w.tool, [r for r in records if r.task in w.tasks])
        ]
        pairs += self._aimed_at(brief)
        self._pairs = [pair for pair in dict.fromkeys(pairs) if pair[0] not in writes]

    def before(self, action: Action) -> list[Route]:
        """By the diagnosis, or else by the check's arguments and its place in successes."""
        kind = self._kinds.of(action)
        return [c for c, guarded in self._pairs if kind == guarded or self._bears_on(c, action)]

    def call_for(self, check: Route, guarded: Action) -> Action:
        """The check as a success made it, but about what the guarded call is about."""
        made = (a for actions in self._successes for a in actions if self._kinds.of(a) == check)
        args = next(made, Action(check.tool)).args
        shared = (args.keys() | self._required.get(check.tool, set())) & guarded.args.keys()
        own = {name: guarded.args[name] for name in sorted(shared) if name != check.argument}
        return Action(check.tool, args | own)

    def _matters(self, check: Route, records: Sequence[TaskRecord]) -> bool:
        """Whether rollouts without it fail, on tasks that none has won without it.

        A call that merely tends to come first must not be made a duty.
        """
        failures = 0
        for record in records:
            played = record.from_the_start
            without = [t for t in played if check not in map(self._kinds.of, t.actions)]
            failures += 0 if any(trace.success for trace in without) else len(without)
        return failures >= _FEWEST_FAILURES

    def _bears_on(self, check: Route, action: Action) -> bool:
        required, kind = self._required.get(check.tool, set()), self._kinds.of(action)
        if check.command or not set() < required <= action.args.keys():
            return False
        orders = (list(map(self._kinds.of, actions)) for actions in self._successes)
        first = Counter(o.index(check) < o.index(kind) for o in orders if {check, kind} <= {*o})
        # Many calls take the same one id, so that alone does not show that one checks on another.
        return first[True] > first[False] if first else required != action.args.keys()

    def _aimed_at(self, brief: FullBrief) -> Iterator[tuple[Route, Route]]:
        """A check that the user names is due before the first call that has all its arguments."""
        named = brief.aim.tools if brief.aim and "skips-call" in brief.aim.names else ()
        for tool, required in self._required.items():
            users = (a for a in brief.solution if a.tool not in named and required <= a.args.keys())
            if tool in named and required and (action := next(users, None)):
                yield Route(tool), self._kinds.of(action)


def families(brief: FullBrief, solution: Solution) -> Iterator[Family]:
    """A skipped check happens to be harmless in this task, so its rollouts cannot teach it."""
    checks, kinds = SkippedChecks(brief), list(map(brief.kinds.of, solution.actions))
    guarded_steps: dict[Route, int] = {}
    for step in sorted(solution.needed):
        if step == kinds.index(kinds[step]):
            for check in checks.before(solution.actions[step]):
                guarded_steps.setdefault(check, step)
    for check, step in guarded_steps.items():
        actions = solution.actions
        if check not in kinds[:step]:
            actions.insert(step, checks.call_for(check, actions[step]))
        due = kinds.index(check) if check in kinds[:step] else step
        when = hint_rules.after(solution.trace.turns[due - 1] if due else None, brief.info)
        hint = hint_rules.rule(when, hint_rules.hint_text(check))
        candidates = [_requires(check, kinds[step], actions, rules) for rules in ([hint], [])]
        made = [check in map(brief.kinds.of, trace.actions) for trace in brief.record.bare.scored]
        start = 1 if sum(made) >= brief.options.band.low * len(made) else 0.5
        yield Family(candidates, start, 0.6, ("guesses-argument",), check)


def _requires(
    check: Route, guarded: Route, solution: list[Action], hints: list[hint_rules.Rule]
) -> Candidate:
    constants = {
        "CHECK": (check.tool, check.argument, check.command),
        "GUARDED": (guarded.tool, guarded.argument, guarded.command),
        "REFUSAL": f'Refused for good: "{guarded}" was tried without the check that it needs.',
    }
    code = "".join(f"{name} = {value!r}\n" for name, value in constants.items())
    contract = {"code": f"{code}\n{_REQUIRE_THE_CHECK}"} | ({"rules": hints} if hints else {})
    return Candidate(
        remedy="requires-check",
        family=f"requires-check {check}",
        difficulty=0.5 if hints else 1,
        layers=[{"contract": contract}],
        description=f'"{guarded}" fails for good unless "{check}" came first'
        f"{', and a hint says so' * bool(hints)}.",
        weakness="skips-call",
        solution=solution,
    )
