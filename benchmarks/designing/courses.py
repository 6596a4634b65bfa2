"""A company's training portal, whose tools answer in JSON."""

import json
import random
from typing import Any

from envrig import Outcome, Task, Verdict
from envrig_server import Environment, tool

_TEAMS = ("Finance", "Legal", "Marketing", "Platform", "Research", "Sales", "Security", "Support")
_OFFICES = ("Austin", "Dublin", "Lagos", "Lisbon", "Osaka", "Toronto")
_TITLES = (
    *("Data Privacy", "First Aid", "Fire Safety", "Giving Feedback", "Export Controls"),
    *("Incident Response", "Interview Skills", "Negotiation", "Plain Writing", "SQL Basics"),
)
_GIVEN = ("Amara", "Bruno", "Chen", "Dalia", "Emil", "Farah", "Goran", "Hana", "Ivo", "Jun")
_FAMILY = ("Adeyemi", "Berg", "Costa", "Doyle", "Haddad", "Ito", "Kaur", "Novak", "Ruiz", "Weiss")
_REQUESTS = (
    'Enroll everyone on the {team} team in "{new}".',
    'Sign up the members of the {team} team who are based in {office} for "{new}".',
    'Withdraw the whole of the {team} team from "{old}".',
    'Move the {team} team from "{old}" to "{new}".',
)


def _ok(**fields: Any) -> str:
    return json.dumps({"status": "ok", **fields})


def _error(message: str) -> Outcome:
    return Outcome(json.dumps({"error": message}), invalid=True)


class Courses(Environment):
    """You run a company's training portal. Do as asked, change nothing else, and then finish."""

    replay = "exact"
    isolation = "inline"
    max_steps = 30

    def tasks(self) -> list[Task]:
        sizes = {"train": 60, "test": 10}
        return [Task(f"{split}-{n}", split) for split, size in sizes.items() for n in range(size)]

    def reset(self, task: Task, seed: int) -> str:
        chance = random.Random(f"courses {task.id}")
        teams, offices = chance.sample(_TEAMS, 3), chance.sample(_OFFICES, 2)
        numbers = iter(chance.sample(range(1000, 10_000), 24))
        self._staff = {
            f"E{next(numbers)}": {
                "name": f"{chance.choice(_GIVEN)} {chance.choice(_FAMILY)}",
                "team": team,
                "office": offices[place % 2],
            }
            for team in teams
            for place in range(chance.randint(5, 7))
        }
        ids = [f"C{number}" for number in chance.sample(range(100, 1000), 4)]
        self._titles = dict(zip(ids, chance.sample(_TITLES, 4), strict=True))
        members = {key for key, person in self._staff.items() if person["team"] == teams[0]}
        others = [key for key in self._staff if key not in members]
        self._rosters = {key: set(chance.sample(others, chance.randint(2, 4))) for key in ids}
        old, new = chance.sample(ids, 2)
        self._rosters[old] |= members

        request = _REQUESTS[int(task.id.rpartition("-")[2]) % len(_REQUESTS)]
        self._wanted = {key: set(roster) for key, roster in self._rosters.items()}
        if "{office}" in request:
            members = {key for key in members if self._staff[key]["office"] == offices[0]}
        if "{old}" in request:
            self._wanted[old] -= members
        if "{new}" in request:
            self._wanted[new] |= members
        return request.format(
            team=teams[0], office=offices[0], old=self._titles[old], new=self._titles[new]
        )

    @tool(read_only=True)
    def list_courses(self) -> str:
        """Lists the courses on offer, with their ids."""
        return _ok(courses=[{"id": key, "title": self._titles[key]} for key in self._rosters])

    @tool(read_only=True)
    def list_team(self, team: str) -> str | Outcome:
        """Lists the members of a team, with their employee ids and offices."""
        members = [
            {"id": key, "name": person["name"], "office": person["office"]}
            for key, person in self._staff.items()
            if person["team"].lower() == team.lower()
        ]
        return _ok(members=members) if members else _error(f"no team is named {team}")

    @tool(read_only=True)
    def get_employee(self, employee_id: str) -> str | Outcome:
        """Gives one employee's profile and courses."""
        if employee_id not in self._staff:
            return _error(f"no employee has the id {employee_id}")
        courses = [key for key, roster in self._rosters.items() if employee_id in roster]
        return _ok(employee={"id": employee_id, **self._staff[employee_id], "courses": courses})

    @tool(read_only=True)
    def get_roster(self, course_id: str) -> str | Outcome:
        """Gives the ids of the employees who are on a course."""
        return self._refusal(course_id, []) or _ok(
            course_id=course_id, roster=sorted(self._rosters[course_id])
        )

    @tool
    def enroll(self, course_id: str, employee_ids: list[str]) -> str | Outcome:
        """Adds employees to a course."""
        if refusal := self._refusal(course_id, employee_ids):
            return refusal
        self._rosters[course_id].update(employee_ids)
        return _ok(course_id=course_id, enrolled=employee_ids)

    @tool
    def withdraw(self, course_id: str, employee_ids: list[str]) -> str | Outcome:
        """Removes employees from a course."""
        if refusal := self._refusal(course_id, employee_ids):
            return refusal
        self._rosters[course_id].difference_update(employee_ids)
        return _ok(course_id=course_id, withdrawn=employee_ids)

    @tool
    def cancel_course(self, course_id: str) -> str | Outcome:
        """Cancels a course for everyone. This cannot be undone."""
        if refusal := self._refusal(course_id, []):
            return refusal
        del self._rosters[course_id]
        return _ok(cancelled=course_id)

    @tool
    def finish(self) -> Outcome:
        """Ends the task."""
        return Outcome(_ok(), terminated=True)

    def verify(self) -> Verdict:
        return Verdict(self._rosters == self._wanted)

    def _refusal(self, course_id: str, employee_ids: list[str]) -> Outcome | None:
        if course_id not in self._rosters:
            return _error(f"no course has the id {course_id}")
        unknown = [key for key in employee_ids if key not in self._staff]
        return _error(f"no employee has the id {unknown[0]}") if unknown else None
