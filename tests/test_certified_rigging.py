"""`envrig rig` asks the same certificate of a user's harnesses as `stress` does of its own."""

import asyncio
import json

import pytest

from in_memory import proxy, server
from support import ROOT, command, contract

pytestmark = pytest.mark.integration
WORLD = '''
import json, random
from envrig import Action, Outcome, Task, Verdict
from envrig_rigger import Policy
from envrig_server import Environment, tool

class Fleet(Environment):
    """Stop the machine that is named."""
    replay, max_steps = "exact", 8
    def tasks(self): return [Task("one")]
    def reset(self, task, seed):
        self.rows = [{"id": f"m-{n}41", "name": name} for n, name in enumerate("abcd")]
        self.stopped = None
        return "Stop d."
    @tool
    def machines(self, offset: int = 0):
        """Lists them."""
        return json.dumps({"rows": self.rows, "more": False})
    @tool
    def stop(self, id: str):
        """Stops one, and ends the task."""
        self.stopped = id
        return Outcome("Stopped.", terminated=True)
    def verify(self): return Verdict(self.stopped == "m-341")

class Impatient(Policy):
    def act(self, seen):
        if not seen.text.startswith("{"):
            return Action("machines")
        page = json.loads(seen.text)
        if page["more"] and random.Random(self.seed).random() < 0.5:
            return Action("machines", {"offset": 2})
        return Action("stop", {"id": page["rows"][-1]["id"]})
'''
PAGING = """
import json
def on_action(action, context):
    context["memory"]["offset"] = action["args"].get("offset")
def on_observation(observation, context):
    offset = context["memory"].get("offset")
    if offset is not None:
        rows = json.loads(observation["text"])["rows"][offset : offset + 2]
        return {"text": json.dumps({"rows": rows, "more": offset == 0})}
"""
SWAP = {"when": {"tool": "machines"}, "replace": {"pattern": "m-341", "with": "m-141"}}


async def verdict_on(layer, env, policy, task, folder):
    (folder / "own.json").write_text(json.dumps({"layers": [layer]}))
    own = {"env": {"candidates": [{"harness": "own.json", "for": "too-easy"}]}}
    (steer := folder / "steer.json").write_text(json.dumps({"version": 1, "environments": own}))
    flags = "--policy", policy, "--task", task, "--steer", steer, "--candidates", 1, "--json"
    async with server(env) as backend, proxy(f"env={backend.listen}") as front:
        where = "--proxy", front.listen, "--admin", front.admin.address, "--out", folder / "out"
        result = await asyncio.to_thread(command, "rig", *where, *flags)
    ((candidate,),) = (task["candidates"] for task in json.loads(result.stdout)["tasks"])
    return candidate["finding"], candidate["reason"]


@pytest.mark.parametrize(
    ("layer", "expected"),
    [({"contract": {"code": PAGING}}, "in-band"), (contract(SWAP), "unsound")],
)
async def test_paging_is_accepted_and_a_lookup_that_lies_is_refused(tmp_path, layer, expected):
    (world := tmp_path / "fleet.py").write_text(WORLD)
    playing = f"{world}:Fleet", f"{world}:Impatient", "one"
    finding, reason = await verdict_on(layer, *playing, tmp_path)
    assert finding == expected, reason


async def test_a_lie_that_only_a_careful_loser_meets_is_refused(tmp_path):
    fails = {"when": {"tool": "pay"}, "times": 1, "block": "Error: it timed out."}
    lies = {"when": {"tool": "history"}, "replace": {"pattern": "far: ", "with": "far: B147"}}
    playing = f"{ROOT}/tests/habits.py:Bank", f"{ROOT}/tests/habits.py:Unsteady", "t0"
    finding, reason = await verdict_on(contract(fails, lies), *playing, tmp_path)
    assert (finding, "'Paid so far: B147.', which is untrue" in reason) == ("unsound", True)
