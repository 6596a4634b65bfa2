"""The airline domain of the first tau-bench, with its own tools and data, and no customer."""

import functools
import importlib
import json
import pickle
import sys
from pathlib import Path
from typing import Any

from envrig import Action, Outcome, Task, Tool, Verdict
from envrig_server import Environment

_RESPOND = Tool(
    "respond",
    "Says this to the customer.",
    {"type": "object", "properties": {"content": {"type": "string"}}, "required": ["content"]},
)


@functools.cache
def _load(folder: Path) -> tuple[dict[str, Any], bytes, dict[int, Any]]:
    sys.path.append(str(folder))
    tools = importlib.import_module("tau_bench.envs.airline.tools").ALL_TOOLS
    database = importlib.import_module("tau_bench.envs.airline.data").load_data()
    trials = json.loads((folder / "trajectories.json").read_bytes())
    tasks = {trial["task_id"]: trial["info"]["task"] for trial in trials if "task" in trial["info"]}
    return {t.get_info()["function"]["name"]: t for t in tools}, pickle.dumps(database), tasks


class TauAirline(Environment):
    """Do what the customer asks, as far as the airline's policy allows, and then respond.

    Args:
        data: A folder with the package `tau_bench`, and `trajectories.json`.
        dialogue: A response does not end the episode, so that a logged conversation replays.
    """

    replay = "exact"
    max_steps = 30

    def __init__(self, data: Path, dialogue: bool = False) -> None:
        self._dialogue = dialogue
        self._tools, self._database, self._tasks = _load(data)

    def tasks(self) -> list[Task]:
        return [Task(str(number), data=task) for number, task in sorted(self._tasks.items())]

    def tools(self) -> list[Tool]:
        functions = (tool.get_info()["function"] for tool in self._tools.values())
        return [*(Tool(f["name"], f["description"], f["parameters"]) for f in functions), _RESPOND]

    def reset(self, task: Task, seed: int) -> str:
        self._task, self._data, self._said = task.data, pickle.loads(self._database), ""
        return str(task.data["instruction"])

    def call(self, action: Action) -> Outcome:
        if action.tool == _RESPOND.name:
            self._said += f"\n{action.args['content']}"
            return Outcome("I see.") if self._dialogue else Outcome("Goodbye.", terminated=True)
        text = self._invoke(action, self._data)
        return Outcome(text, terminated=action.tool == "transfer_to_human_agents")

    def solution(self) -> list[Action]:
        actions = [Action(action["name"], action["kwargs"]) for action in self._task["actions"]]
        return [*actions, Action(_RESPOND.name, {"content": " ".join(self._task["outputs"])})]

    def verify(self) -> Verdict:
        wanted, said = pickle.loads(self._database), self._said.lower().replace(",", "")
        for action in self.solution()[:-1]:
            self._invoke(action, wanted)
        is_told = all(output.lower() in said for output in self._task["outputs"])
        return Verdict(self._data == wanted and is_told)

    def _invoke(self, action: Action, data: Any) -> str:
        try:
            return str(
                self._tools[action.tool].invoke(data=data, **json.loads(json.dumps(action.args)))
            )
        except (KeyError, TypeError, ValueError, IndexError) as error:  # As tau-bench does.
            return f"Error: {error}"
