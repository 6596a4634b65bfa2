"""A scripted agent for `courses.py`.

Its planted habit: it takes a batch to be all or nothing. It sends all the ids in one call, and a
reply that looks like a success settles the matter. That fails where a service carries out only
part of a batch, and says so in the reply. In about half of its rollouts it reads the whole reply
or the roster, and then sends what is missing. After a reply that is no success, it always checks.
"""

import json
import random
import re
from collections.abc import Generator
from contextlib import suppress
from typing import Any

from envrig import Action, Observation, Tool

Play = Generator[Action, str, Any]

_TEAM = re.compile(r"the (\w+) team")
_NEXT_TASK = re.compile(r"Task \d+ begins")
_MORE = re.compile(r"\n?\[Part \d+ of \d+[^\]]*\]")
_STALE = re.compile(r"cached|stale|out of date|outdated", re.I)
_UNFIT = re.compile(r"do not use|don't use|deprecated", re.I)
_GOOD = re.compile(r"\b(ok|success\w*|done|complete\w*|enrolled|withdr[ae]wn?)\b", re.I)
_BAD = re.compile(r"error|fail|pending|queued|timed? ?out|\b(not?|nothing|nobody)\b", re.I)
# A tool is known by words of its description, since its name may change.
_JOBS = {
    "list_courses": "courses on offer",
    "list_team": "members of a team",
    "get_roster": "who are on a course",
    "enroll": "Adds employees",
    "withdraw": "Removes employees",
    "finish": "Ends the task",
    "read_more": "next part",
}


def _field(text: str, key: str) -> Any:
    """The key's value in the first JSON object that has it, whatever text surrounds that."""
    for brace in re.finditer(r"\{", text):
        with suppress(ValueError, KeyError):
            return json.JSONDecoder().raw_decode(text, brace.start())[0][key]
    return None


class Registrar:
    def __init__(self, tools: list[Tool], seed: int) -> None:
        self._tools, self._chance = tools, random.Random(f"registrar {seed}")
        self._reads_replies = self._chance.random() < 0.45
        self._always_checks = self._chance.random() < 0.12
        self._play: Play | None = None

    def act(self, observation: Observation) -> Action:
        *earlier, text = _NEXT_TASK.split(observation.text)
        # Text that makes no sense ends the plan, and not the rollout.
        with suppress(StopIteration, LookupError, TypeError, AttributeError):
            if self._play is None or earlier:
                self._play = self._plan(text)
                return next(self._play)
            return self._play.send(text)
        return self._action("finish")

    def _plan(self, task: str) -> Play:
        team, office = _TEAM.findall(task)[0], re.search(r"based in (\w+)", task)
        lookups = [("courses", "list_courses", []), ("members", "list_team", [team])]
        self._chance.shuffle(lookups)
        found = {}
        for key, job, values in lookups:
            found[key] = yield from self._read(key, job, *values)
        courses = {course["title"]: course["id"] for course in found["courses"]}
        ids = [one["id"] for one in found["members"] if not office or one["office"] == office[1]]
        if ids and self._chance.random() < 0.05:
            # A slip: it skips a line as it copies the ids.
            ids.remove(self._chance.choice(ids))
        changes = [
            (job, courses[named[1]])
            for job, words in (("withdraw", "from"), ("enroll", "(?:in|to|for)"))
            if (named := re.search(rf'\b{words} "([^"]+)"', task))
        ]
        self._chance.shuffle(changes)
        for job, course in changes:
            yield from self._change(job, course, ids)

    def _change(self, job: str, course: str, ids: list[str]) -> Play:
        key = "enrolled" if job == "enroll" else "withdrawn"
        left = ids
        if self._chance.random() < 0.25:
            left = yield from self._left(job, course, ids)
        for _ in range(8):
            if not left:
                return
            reply = yield from self._call(job, course, left)
            looks_done = _field(reply, key) or (_GOOD.search(reply) and not _BAD.search(reply))
            is_usual = reply == json.dumps({"status": "ok", "course_id": course, key: left})
            has_doubts = self._always_checks or (self._reads_replies and not is_usual)
            if looks_done and not has_doubts:
                return
            left = yield from self._left(job, course, ids)

    def _left(self, job: str, course: str, ids: list[str]) -> Play:
        """The ids that still need the change. With no roster to go by, that is all of them."""
        roster = yield from self._read("roster", "get_roster", course)
        return [one for one in ids if roster is None or (one in roster) != (job == "enroll")]

    def _read(self, key: str, job: str, *values: Any) -> Play:
        for _ in range(4):
            text = yield from self._call(job, *values)
            if _field(text, key) is not None and not _STALE.search(text):
                break
        return _field(text, key)

    def _call(self, job: str, *values: Any) -> Play:
        text = yield self._action(job, *values)
        while _MORE.search(text):
            text = _MORE.sub("", text) + (yield self._action("read_more"))
        return text

    def _action(self, job: str, *values: Any) -> Action:
        for tool in self._tools:
            if _JOBS[job] in tool.description and not _UNFIT.search(tool.description):
                names = tool.parameters.get("properties", {})
                return Action(tool.name, dict(zip(names, values, strict=False)))
        return Action(job)
