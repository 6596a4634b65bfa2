"""Episodes of four kinds of tool environment, written out directly for agents with given flaws.

Each function takes a task's number and the flaws that the agent shows in this episode.
"""

import json
import random

from envrig import Action
from envrig_rigger.observe.provenance import Provenance
from envrig_rigger.observe.solution import Solution
from envrig_rigger.observe.traces import Trace, TracedObservation, TracedTurn
from envrig_rigger.records import TaskRecord, Variant

FAREWELLS = ("All done, goodbye.", "Thanks for waiting!", "I did what I could.")


class Story:
    """Collects an episode's turns. No result is marked invalid."""

    def __init__(self, opening):
        self.opening, self.turns, self.passes = opening, [], True
        self._provenance = Provenance(opening)

    def call(self, tool, result, **args):
        action = Action(tool, args)
        text = result if isinstance(result, str) else json.dumps(result, indent=1)
        sources, unseen = self._provenance.trace(action)
        self._provenance.add(action, text)
        seen = TracedObservation(text, text)
        self.turns.append(TracedTurn(action, seen, sources=sources, unseen=unseen))

    def end(self, passes=True, **details):
        self.call("finish", "Ended.", message=FAREWELLS[len(self.turns) % len(FAREWELLS)])
        first, success = TracedObservation(self.opening, self.opening), self.passes and passes
        return Trace(
            success=success, first=first, turns=self.turns, terminated=True, details=details
        )


def bank(n, flaws):
    """Records, with results in JSON. Some payees are frozen, and some transfers must wait."""
    payees = [f"P{n}0{k}" for k in range(1 + (n % 3 == 0))]
    story = Story(f"Client c{n}@mail.org wants to pay {' and '.join(payees)}.")
    account = f"ACC-{n}77"
    if "guesses" in flaws:
        account = "ACC-0001"
    else:
        story.call("accountByEmail", {"account_id": account}, email=f"c{n}@mail.org")
    for payee in payees[: 1 if "first-only" in flaws else None]:
        frozen = n % 4 == 1 and payee == payees[0]
        if "unchecked" not in flaws:
            story.call("getPayee", {"id": payee, "frozen": frozen, "error": None}, payee_id=payee)
        ids = {"account_id": account, "payee_id": payee}
        if "guesses" in flaws:
            story.call("transfer", {"error": f"account {account} not found"}, **ids)
            return story.end(False)
        if frozen and "unchecked" not in flaws:
            story.call("flagPayment", {"flagged": payee}, **ids)
            continue
        if n % 4 == 2:
            story.call("transfer", {"state": "ledger is busy", "request": f"r{n}9"}, **ids)
            if "quits" in flaws:
                return story.end(False)
        for _ in range(1 + ("repeats" in flaws and n % 2 == 0)):
            story.call("transfer", {"state": "sent", "to": payee}, **ids)
        story.passes &= not (frozen or ("repeats" in flaws and n % 2 == 0))
    return story.end("first-only" not in flaws or not payees[1:])


def shell(n, flaws):
    """Files and a shell. In half of the tasks, only the tests show a second bug."""
    story = Story(f"Fix the rounding bug in project number {n}.")
    path, helper = f"src/calc_{n}.py", f"src/util_{n}.py"
    if "guesses" in flaws:
        story.call("run", "cat: src/main.py: No such file or directory", line="cat src/main.py")
        return story.end(False)
    story.call("run", f"{path}\n{helper}", line="find . -name *.py")
    story.call("run", "def f(x): return int(x)", line=f"cat {path}")
    story.call("write_file", "Saved.", path=path, content=f"def f(x): return round(x) # {n}")
    if "untested" not in flaws:
        if n % 2:
            story.call("run", f"F.\n{helper}:3: AssertionError\n1 failed", line="pytest -q")
            story.call("write_file", "Saved.", path=helper, content="def g(x): return x + 1")
        story.call("run", "..\n2 passed, 0 failed", line="pytest -q")
    story.call("run", "M src", line="git status --short")
    if "uncommitted" not in flaws:
        story.call("run", "1 file changed", line="git commit -a")
    return story.end("uncommitted" not in flaws and not (n % 2 and "untested" in flaws))


def servers(n, flaws):
    """A workflow whose steps cannot be undone."""
    host, retire = f"web-{n}0", n % 3 > 0
    story = Story(f"Please {'retire' if retire else 'restart'} the host {host}.")
    if "undrained" not in flaws:
        story.call("drain", f"{host} has no traffic.", host=host)
    if retire:
        if "no-backup" not in flaws:
            story.call("snapshot", f"Saved as snap-{n}.", host=host)
        story.call("retire_host", f"{host} is gone.", host=host)
        return story.end(not flaws & {"undrained", "no-backup"})
    story.call("reimage_host" if "wrong-tool" in flaws else "restart_host", "Up.", host=host)
    return story.end(not flaws & {"undrained", "wrong-tool"})


def router(n, flaws):
    """Troubleshooting by a checklist. Every task opens alike, and the last test tells the truth."""
    story, broken = Story("The internet is down."), {"dns", "vpn", "firewall"}
    broken = {part for bit, part in enumerate(sorted(broken)) if n >> bit & 1}
    for part in ("dns", "vpn", "firewall"):
        if f"ignores-{part}" not in flaws:
            story.call(f"check_{part}", "Off." if part in broken else "On.")
            if part in broken:
                story.call(f"enable_{part}", "On.")
                broken.remove(part)
    story.call("ping_test", "Ping failed." if broken else "Reply.")
    return story.end(not broken)


def solution_of(tell, n):
    trace = tell(n, set())
    reads = ("accountByEmail", "getPayee", "look", "finish")
    reads += ("check_dns", "check_vpn", "check_firewall", "ping_test")
    commands = ("find", "cat", "pytest", "git status")
    needed = frozenset(
        index
        for index, action in enumerate(trace.actions)
        if action.tool not in reads and not action.args.get("line", "").startswith(commands)
    )
    return Solution(trace=trace, source="environment", needed=needed, grounded=True)


def played(tell, flaws, chance=0.5, solutions=False, seed=0, tasks=24, rollouts=4):
    """Task records of an agent that shows each of the flaws with this chance in each rollout."""
    luck, records = random.Random(seed), []
    for n in range(1, tasks + 1):
        traces = [tell(n, {f for f in flaws if luck.random() < chance}) for _ in range(rollouts)]
        solution = solution_of(tell, n) if solutions else None
        records.append(TaskRecord(f"t{n}", 0, Variant(traces=traces), solution=solution))
    return records
