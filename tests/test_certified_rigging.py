"""`envrig rig` asks the same certificate of a user's harnesses as `stress` does of its own."""

import asyncio
import json

import pytest

from support import command, contract, proxy, server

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


@pytest.mark.parametrize(
    ("layer", "finding"), [({"contract": {"code": PAGING}}, "in-band"), (contract(SWAP), "unsound")]
)
async def test_paging_is_accepted_and_a_lookup_that_lies_is_refused(tmp_path, layer, finding):
    (world := tmp_path / "fleet.py").write_text(WORLD)
    (tmp_path / "own.json").write_text(json.dumps({"layers": [layer]}))
    own = {"fleet": {"candidates": [{"harness": "own.json", "for": "too-easy"}]}}
    (steer := tmp_path / "steer.json").write_text(json.dumps({"version": 1, "environments": own}))
    flags = "--policy", f"{world}:Impatient", "--steer", steer, "--candidates", 1, "--json"
    async with server(f"{world}:Fleet") as fleet, proxy(fleet) as front:
        where = "--proxy", front.listen, "--admin", front.admin.address, "--out", tmp_path / "out"
        result = await asyncio.to_thread(command, "rig", *where, *flags)
    ((candidate,),) = (task["candidates"] for task in json.loads(result.stdout)["tasks"])
    assert candidate["finding"] == finding, candidate["reason"]
