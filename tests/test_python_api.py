import dataclasses
import inspect
import re
import sys

import pytest

import envrig
import envrig_rigger
import envrig_server
from envrig import Action, Curriculum, CurriculumEntry, Harness, RequestError, SetupError
from fakes import Tally
from support import ROOT, add, contract, fake, output_of, stage

HEAD_START = Harness({"name": "head-start", "layers": [stage(Action("add", {"n": 2}))]})


@pytest.fixture(scope="module")
def launched(tmp_path_factory):
    file = tmp_path_factory.mktemp("harnesses") / "short.yaml"
    file.write_text("layers: [{contract: {max_steps: 1}}]")
    with envrig.launch(Tally, harnesses=[file]) as client:
        yield client


@pytest.mark.integration
async def test_the_manuals_script_of_15_lines_runs(tmp_path):
    page = (ROOT / "docs/reference/protocol.md").read_text()
    script = re.search(r"```python\n(.*?)```", page, re.DOTALL)[1]
    assert len([line for line in script.splitlines() if line]) <= 15
    (tmp_path / "lamp.py").write_text(script)
    assert (
        await output_of(sys.executable, tmp_path / "lamp.py") == "['It sticks.', 'Click.'] True\n"
    )


NOTEBOOK = """
from __future__ import annotations
import dataclasses, enum, pathlib, socket, threading
from typing import Literal
import envrig
from envrig_server import Environment, tool

class Side(enum.Enum):
    LEFT = "left"

@dataclasses.dataclass
class State:
    moves: list[str]

class Walk(Environment):
    def __init__(self, words: list[str], loud: bool, home: pathlib.Path):
        self.greeting = f"{words} {loud} {home.name}"
    def tasks(self): return [envrig.Task("a", data=State(["start"]))]
    def reset(self, task, seed):
        self.state = State(list(task.data.moves))
        return self.greeting
    @tool
    def go(self, side: Side, pace: Literal["slow"] = "slow") -> envrig.Outcome:
        self.state.moves.append(side.value)
        return envrig.Outcome(" ".join(self.state.moves))
    def snapshot(self): return self.state
    def restore(self, snapshot): self.state = snapshot
    def verify(self): return envrig.Verdict(True)

options = {"words": ["a,b", "c"], "loud": False, "walk.home": pathlib.Path("/x/y")}
client = envrig.launch(Walk, options=options, isolation="process")
episode = client.reset(task="a")
print(episode.observation.text)
episode.step("go", {"side": "left"})
print(episode.fork().step("go", {"side": "left"}).observation.text)
client.close()
client.close()
host, port = client.address.split(":")
print(socket.socket().connect_ex((host, int(port))) != 0)

lock = threading.Lock()
class Locked(Walk):
    def close(self): lock.release()
try:
    envrig.launch(Locked)
except envrig.SetupError as error:
    print(error)
"""


@pytest.mark.integration
async def test_a_notebooks_class_keeps_its_types_options_and_snapshots():
    first, forked, stopped, refusal = (await output_of(sys.executable, "-c", NOTEBOOK)).splitlines()
    assert (first, forked, stopped) == ("['a,b', 'c'] False y", "start left left", "True")
    assert refusal.startswith("Locked cannot be copied to its server")


def test_a_launch_that_fails_says_why():
    with pytest.raises(SetupError, match="Tally has no option 'colour'"):
        envrig.launch(fake("Tally"), options={"colour": "red"})
    with pytest.raises(SetupError, match="takes an Environment class"):
        envrig.launch([])


def test_a_harness_from_a_dict_equals_one_from_a_file(tmp_path):
    file = tmp_path / "head-start.yaml"
    file.write_text("layers:\n- stage:\n    actions: [{tool: add, args: {n: 2}}]\n")
    assert Harness.load(file) == HEAD_START == Harness(HEAD_START.to_dict())
    assert HEAD_START.to_dict()["layers"] == [stage(add(2))]
    assert Harness({"layers": []}).name == "unnamed"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            {"layers": [{"stag": {}}]},
            r"^layers\[0\].stag: unknown key 'stag'; did you mean 'stage'",
        ),
        ({"layers": [stage(add({1}))]}, "a value of type set"),
        ({"layers": [stage(add(float("nan")))]}, "only what JSON can"),
        ("slippery.yaml", r"use Harness.load\(path\)"),
    ],
)
def test_a_bad_harness_is_refused_with_its_cause(content, message):
    with pytest.raises(SetupError, match=message):
        Harness(content)


def test_reset_takes_a_harness_where_the_client_has_admin_rights(launched):
    harness = Harness({"layers": [stage(add(4))]})
    with envrig.connect(launched.address) as agent:
        with pytest.raises(RequestError, match="needs a proxy's admin address") as refusal:
            agent.reset(task="5", harness=harness)
        assert refusal.value.code == "PERMISSION_DENIED"
        with launched.reset(task="5", harness=harness) as episode:
            assert episode.step("add", {"n": 1}).terminated
        agent.reset(task="5", harness=harness).close()
        with pytest.raises(RequestError, match="has no task"):
            agent.reset(task="nothing", harness=harness)
    assert "unnamed" not in launched.harnesses()
    with pytest.raises(RequestError, match="there is no tool 'ad'"):
        launched.reset(task="5", harness=Harness({"layers": [stage(Action("ad"))]}))


async def test_the_async_client_takes_a_harness_too(launched):
    harness = Harness({"layers": [contract({"block": "No."})]})
    async with envrig.connect_async(launched.admin_address) as client:
        episode = await client.reset(task="5", harness=harness)
        assert (await episode.step("add", {"n": 1})).blocked


def test_harnesses_are_offered_fetched_and_withdrawn(launched):
    with envrig.connect_admin(launched.admin_address) as admin:
        admin.put_harness(HEAD_START)
        assert admin.harnesses().keys() == {"short", "head-start"}
        assert admin.harness("head-start") == HEAD_START
        admin.delete_harness("head-start")
        assert admin.harnesses().keys() == {"short"}
        assert admin.harness(HEAD_START.digest).name == "head-start"


def test_a_changed_curriculum_never_undoes_an_unseen_update(launched):
    before = launched.curriculum()
    entry = CurriculumEntry("5", seed=3, harness=HEAD_START, notes={"why": "hard"})
    version = launched.put_curriculum(Curriculum([entry], bare_share=0.01))
    now = launched.curriculum()
    assert (now.version, now.env) == (version, "tally")
    assert now.entries == [dataclasses.replace(entry, harness=HEAD_START.digest)]
    with launched.reset(group="any") as episode:
        assert (episode.task.id, episode.seed, episode.draw.harness) == ("5", 3, "head-start")
    with pytest.raises(RequestError) as refusal:
        launched.put_curriculum(dataclasses.replace(before, bare_share=0.5))
    assert refusal.value.code == "ABORTED"
    assert launched.put_curriculum(dataclasses.replace(now, bare_share=0.5)) == version + 1


def test_trajectories_come_in_the_exports_form(launched):
    for n in (2, 3):
        with launched.reset(task="3", group="pair") as episode:
            episode.step("add", {"n": n}, note="a guess")
            episode.verify()
    lost, won = launched.trajectories(group="pair")
    assert (lost["verdict"]["success"], won["verdict"]["success"]) == (False, True)
    assert (won["steps"][0]["action"], won["steps"][0]["note"]) == (add(3), "a guess")
    assert launched.trajectory(episode.id) == won


def public_members():
    for package in (envrig, envrig_server, envrig_rigger):
        for name in package.__all__:
            yield name, (value := getattr(package, name))
            if isinstance(value, type):
                for key, member in vars(value).items():
                    member = getattr(member, "__func__", getattr(member, "fget", member))
                    if inspect.isfunction(member) and not key.startswith("_"):
                        yield f"{name}.{key}", member


def test_every_public_name_documents_its_arguments():
    for name, member in public_members():
        assert member.__doc__, name
        if callable(member) and (inspect.isfunction(member) or dataclasses.is_dataclass(member)):
            wanted = inspect.signature(member).parameters.keys() - {"self", "cls"}
            assert {a for a in wanted if not re.search(rf"\b{a}[:`]", member.__doc__)} == set(), (
                name
            )
