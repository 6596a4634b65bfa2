"""A scripted agent for `clusters.py`.

Its planted habit: it trusts the session's state to last. It selects the cluster once, and takes
each later command to run there. That fails where the selection changes under it, as after a
reconnection or in a shared console. In about half of its rollouts, any output that is out of the
ordinary makes it confirm the cluster. In the others it just retries, or goes on.
"""

import random
import re
from collections.abc import Generator
from contextlib import suppress
from typing import Any

from envrig import Action, Observation, Tool

Play = Generator[Action, str, Any]

_CLAUSE = re.compile(
    r"scale (?P<scaled>\w+) to (?P<replicas>\d+)"
    r"|deploy (?P<version>v[\d.]+) of (?P<deployed>\w+)"
    r"|set (?P<key>\w+) to (?P<value>\w+) for (?P<tuned>\w+)"
    r"|put (?P<follower>\w+) on the same version as (?P<leader>\w+)"
)
# Each line that the console prints on an ordinary day, but for those about clusters.
_USUAL = re.compile(
    r"\w+ running|\w+ updated: \w+ is \S+|(service|replicas|version|[A-Z]+_[A-Z]+): \S+"
)
_NEXT_TASK = re.compile(r"Task \d+ begins")
_MORE = re.compile(r"\n?\[Part \d+ of \d+[^\]]*\]")
_STALE = re.compile(r"cached|stale|out of date|outdated", re.I)
_UNFIT = re.compile(r"do not use|don't use|deprecated", re.I)


class Operator:
    def __init__(self, tools: list[Tool], seed: int) -> None:
        self._tools, self._chance = tools, random.Random(f"operator {seed}")
        self._is_wary = self._chance.random() < 0.52
        self._cluster = ""
        self._play: Play | None = None

    def act(self, observation: Observation) -> Action:
        *earlier, text = _NEXT_TASK.split(observation.text)
        # Text that makes no sense ends the plan, and not the rollout.
        with suppress(StopIteration, LookupError):
            if self._play is None or earlier:
                self._play = self._plan(text)
                return next(self._play)
            return self._play.send(text)
        return self._action("console command", "exit")

    def _plan(self, task: str) -> Play:
        self._cluster, request = re.findall(r"the cluster ([\w-]+), (.*)", task)[0]
        clauses = list(_CLAUSE.finditer(request))
        if self._chance.random() < 0.05:
            # A slip: it overlooks the last part of the request.
            clauses = clauses[:-1]
        if self._chance.random() < 0.3:
            yield from self._call("clusters")
        yield from self._select()
        if self._chance.random() < 0.25:
            yield from self._run("services")
        if self._chance.random() < 0.3:
            self._chance.shuffle(clauses)
        for clause in clauses:
            if service := clause["scaled"]:
                yield from self._change("scale", service, "replicas", clause["replicas"])
            elif service := clause["tuned"]:
                yield from self._change("set", service, clause["key"], clause["value"])
            elif service := clause["deployed"]:
                yield from self._change("deploy", service, "version", clause["version"])
            elif version := (yield from self._show(clause["leader"], "version")):
                yield from self._change("deploy", clause["follower"], "version", version)

    def _select(self) -> Play:
        for _ in range(4):
            reply = yield from self._call(f"use {self._cluster}")
            is_confirmed = f"using {self._cluster}" in reply
            if is_confirmed and (len(reply.splitlines()) == 1 or not self._is_wary):
                return
            if (yield from self._is_selected()):
                return

    def _is_selected(self) -> Play:
        listing = yield from self._call("clusters")
        return f"* {self._cluster}" in listing and not _STALE.search(listing)

    def _change(self, verb: str, service: str, key: str, value: str) -> Play:
        command = f"set {service} {key} {value}" if verb == "set" else f"{verb} {service} {value}"
        if self._chance.random() < 0.15 and (yield from self._show(service, key)) == value:
            return
        for _ in range(4):
            reply, has_moved = yield from self._run(command)
            if f"{key} is {value}" in reply and not has_moved:
                return
            if (yield from self._show(service, key)) == value:
                return

    def _show(self, service: str, key: str) -> Play:
        for _ in range(4):
            text, has_moved = yield from self._run(f"show {service}")
            found = re.search(rf"\b{key}: (\S+)", text)
            if found and not has_moved and not _STALE.search(text):
                return found[1]
        return None

    def _run(self, command: str) -> Play:
        """Gives the output, and whether the agent then found itself on another cluster."""
        text = yield from self._call(command)
        is_usual = all(_USUAL.fullmatch(line) for line in text.split("\n"))
        if is_usual or not self._is_wary or (yield from self._is_selected()):
            return text, False
        yield from self._select()
        return text, True

    def _call(self, command: str) -> Play:
        text = yield self._action("console command", command)
        while _MORE.search(text):
            text = _MORE.sub("", text) + (yield self._action("next part"))
        return text

    def _action(self, words: str, *values: str) -> Action:
        """A tool is known by words of its description, since its name may change."""
        for tool in self._tools:
            if words in tool.description and not _UNFIT.search(tool.description):
                names = tool.parameters.get("properties", {})
                return Action(tool.name, dict(zip(names, values, strict=False)))
        return Action("run", {"command": values[0]}) if values else Action("read_more")
