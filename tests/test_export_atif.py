"""`export --format atif` shows what the agent saw and did, in a form that Harbor accepts."""

import base64
import json
import shutil

import grpc
import pytest

import envrig
from envrig import ModelReply, Observation, Part, SetupError
from envrig.protocol.replay import CHECK_GROUP
from envrig.text.dialogue import NO_ACTION
from envrig.v1 import environment_pb2 as rpc
from envrig.v1 import environment_pb2_grpc as stubs
from envrig.v1 import values_pb2 as pb
from envrig_cli.export import export
from envrig_common import private_paths
from envrig_rigger.logs.harbor import read_trial
from envrig_server import tool
from fakes import Unruly
from support import add, chain, contract, output_of, proxy, python_of, server, signed

PICTURE, DRAWING = b"\x89PNG", b"<svg/>"
CHOICES = "\n\nValid actions:\nadd 1\nadd 2\nsay hi"
VALIDATE = """
import sys
from pathlib import Path
from harbor.models.trajectories import Trajectory
from harbor.utils.trajectory_validator import TrajectoryValidator

lines, files = Path(sys.argv[1]).read_text().splitlines(), list(Path(sys.argv[2]).glob("*.json"))
validator = TrajectoryValidator()
for each in lines + files:
    assert validator.validate(each), validator.errors
    Trajectory.model_validate_json(each if isinstance(each, str) else each.read_text())
print(len(lines), len(files))
"""


class Gallery(Unruly):
    """Add numbers, or look."""

    @tool
    def look(self):
        parts = [Part("image/png", PICTURE), Part("image/svg+xml", DRAWING)]
        return Observation("Two pictures.", parts=parts)


@pytest.fixture(scope="module")
async def store(tally, tmp_path_factory):
    """One episode of each kind, in a group that names the kind."""
    store = tmp_path_factory.mktemp("atif") / "db"
    async with (
        server("test_export_atif:Gallery") as gallery,
        proxy(tally, gallery, store=str(store)) as front,
    ):

        async def play(group, *moves, layers=(), env="tally", task="3"):
            harness = await front.put(*layers) if layers else None
            async with await front.client.reset(env, task, harness=harness, group=group) as episode:
                for action, note in moves:
                    await episode.step(envrig.Action(**action), note=note)
                await episode.verify()

        prompts = {"system_prompt": "Be brief.", "user_prompt": "Go."}
        said = ModelReply(text="One first.", reasoning="Quietly.", **prompts)
        await play("won", (add(1), said), (add(2), "Two are left."))
        await play("idle", task="20")
        await play(CHECK_GROUP, (add(3), ""))
        nothing = {"tool": NO_ACTION.tool}
        silent = ModelReply(text="Hm.", complaint="Call a tool.")
        refused = ModelReply(complaint="That is no JSON.", refused_tool="add")
        await play("refused", (nothing, silent), (nothing, refused))
        shown = {"stage": {"shown": True, "actions": [add(1)]}}
        rules = contract(
            {"hint": "Count."},
            {"when": {"args": {"n": "-1"}}, "block": "No."},
            {"when": {"args": {"n": "-1"}}, "hint": "Go up."},
            {"when": {"args": {"n": "-1"}}, "mark": "down"},
        )
        await play("staged", (add(-1), ""), (add(2), ""), layers=[shown, rules])
        leg = {"env": "gallery", "task": "2"}
        await play("chained", (add(3), ""), (add(2), ""), layers=[chain(leg)])
        look = {"tool": "look"}
        await play("pictures", (look, ""), (look, ""), env="gallery")
        await play("blind", (look, ModelReply(without_pictures=True)), env="gallery")
        with pytest.raises(envrig.Fault):
            await play("faulted", (add(1), ""), ({"tool": "crash"}, ""), env="gallery")
        async with grpc.aio.insecure_channel(front.listen) as channel:
            stub, episode_id = stubs.EnvironmentServiceStub(channel), "../raw"
            reset = rpc.ResetRequest(episode_id=episode_id, env="tally", task="3", group="raw")
            await stub.Reset(reset, metadata=signed())
            action = pb.Action(tool="add", args_json="{n: 1")
            await stub.Step(
                rpc.StepRequest(episode_id=episode_id, action=action), metadata=signed()
            )
        yield store


@pytest.fixture
def atif(store, capsys):
    def atif(**flags):
        export(store=store, **{"form": "atif"} | flags)
        return [json.loads(line) for line in capsys.readouterr().out.splitlines()]

    return atif


def result_of(step):
    (result,) = step["observation"]["results"]
    return result


def test_it_has_the_plain_exports_episodes_and_says_the_same_of_each(atif):
    for flags in ({}, {"group": CHECK_GROUP}, {"env": "gallery"}, {"marks": ["down"]}):
        plain = atif(form=None, **flags)
        heads = [{k: v for k, v in line.items() if k not in ("reset", "steps")} for line in plain]
        assert [line["extra"] for line in atif(**flags)] == heads != []


def test_it_shows_the_instructions_the_task_and_each_call_with_its_words_and_result(atif):
    (line,) = atif(group="won")
    system, task, first, second = line["steps"]
    assert system["message"] == "Be brief.\n\nAdd numbers until the total equals the goal."
    assert (task["source"], task["message"]) == ("user", f"Go.\n\nReach 3.{CHOICES}")
    assert task["timestamp"] == line["extra"]["opened_at"]
    assert (first["message"], first["reasoning_content"]) == ("One first.", "Quietly.")
    assert (second["message"], second["reasoning_content"]) == ("", "Two are left.")
    assert second["tool_calls"] == [
        {"tool_call_id": "call_2", "function_name": "add", "arguments": {"n": 2}}
    ]
    assert result_of(second)["content"] == f"Total: 3.{CHOICES}"
    assert result_of(second)["extra"]["data"]["total"] == 3
    assert second["extra"] == {"step": 2, "leg": 0, "terminated": True, "reward": 0.5}


def test_an_episode_with_no_step_has_its_opening_and_says_that_it_is_held_out(atif):
    (line,) = atif(group="idle")
    assert [step["source"] for step in line["steps"]] == ["system", "user"]
    assert line["extra"]["held_out"]


def test_a_fault_has_no_verdict_and_its_step_no_result_or_reward(atif):
    (line,) = atif(group="faulted")
    assert (line["extra"]["ending"], line["extra"]["verdict"]) == ("faulted", None)
    last = line["steps"][-1]
    assert last["tool_calls"][0]["function_name"] == "crash"
    assert "observation" not in last
    assert "reward" not in last["extra"]


def test_a_stages_turns_are_context_and_a_hint_is_the_users_word(atif):
    (line,) = atif(group="staged")
    _, task, staged, blocked, hint, _ = line["steps"]
    assert (task["message"], task["extra"]["task_hint"]) == ("Reach 3.\n\nCount.", "Count.")
    assert [step for step in line["steps"] if step.get("is_copied_context")] == [staged]
    assert staged["tool_calls"][0]["arguments"] == {"n": 1}
    assert (blocked["extra"]["blocked"], blocked["extra"]["marks"]) == (True, ["down"])
    assert (hint["source"], hint["message"]) == ("user", "Go up.")


def test_a_chain_is_one_trajectory_with_the_tools_of_every_leg(atif):
    (line,) = atif(group="chained")
    _, task, first, second = line["steps"]
    assert [step["extra"]["leg"] for step in (first, second)] == [0, 1]
    assert "Reach 2." in result_of(first)["content"]
    lists = task["extra"], first["extra"], line["agent"]
    names = [[each["function"]["name"] for each in has["tool_definitions"]] for has in lists]
    assert ["look" in each for each in names] == [False, True, True]


def test_an_answer_that_gave_no_action_is_kept_with_what_it_was_told(atif):
    (line,), (raw,) = atif(group="refused"), atif(group="raw")
    silent, refused = line["steps"][2:]
    assert (silent["message"], silent.get("tool_calls")) == ("Hm.", None)
    assert result_of(silent)["content"].endswith("Call a tool.")
    assert refused["tool_calls"][0]["function_name"] == "add"
    (call,) = raw["steps"][-1]["tool_calls"]
    assert (call["arguments"], call["extra"]) == ({}, {"raw_args": "{n: 1"})


def test_a_line_holds_its_pictures_and_keeps_other_parts_out_of_the_content(atif):
    (line,), (blind,) = atif(group="pictures"), atif(group="blind")
    result = result_of(line["steps"][-1])
    _, picture = result["content"]
    assert base64.b64decode(picture["source"]["path"].split(",")[1]) == PICTURE
    assert [base64.b64decode(part["base64"]) for part in result["extra"]["parts"]] == [DRAWING]
    assert result_of(blind["steps"][-1])["content"] == "Two pictures."


def test_a_folder_has_a_file_for_each_episode_and_each_picture_once(atif, tmp_path):
    atif(out=f"{tmp_path}/new/")
    folder = tmp_path / "new"
    files = [json.loads(file.read_text()) for file in sorted(folder.glob("*.json"))]
    assert [file["extra"] for file in files] == [line["extra"] for line in atif()]
    (picture,) = (folder / "images").iterdir()
    (step,) = [file["steps"][-1] for file in files if file["extra"]["group"] == "pictures"]
    assert folder / result_of(step)["content"][1]["source"]["path"] == picture
    assert picture.read_bytes() == PICTURE
    assert folder in private_paths.in_force()
    with pytest.raises(SetupError, match="not an empty folder"):
        atif(out=str(folder))


def test_an_empty_export_makes_no_folder(atif, tmp_path):
    with pytest.raises(SetupError, match="No episode matches"):
        atif(out=f"{tmp_path}/new/", task="none")
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize("flag", ["chat", "corrections", "solutions", "distinct"])
def test_the_flags_for_examples_are_refused(atif, flag):
    with pytest.raises(SetupError, match=f"whole episodes.*--{flag}"):
        atif(**{flag: True})


def test_diagnosis_reads_it_back(atif, tmp_path):
    atif(out=str(tmp_path), group="staged")
    (tmp_path / "agent").mkdir()
    shutil.move(next(tmp_path.glob("*.json")), tmp_path / "agent/trajectory.json")
    result = {"task_name": "3", "verifier_result": {"rewards": {"reward": 1}}}
    (tmp_path / "result.json").write_text(json.dumps(result))
    steps = read_trial(tmp_path, "here").steps
    assert [(step.call.args, step.result.split("\n")[0], step.hint) for step in steps] == [
        ({"n": -1}, "No.", "Go up."),
        ({"n": 2}, "Total: 3.", ""),
    ]


@pytest.mark.outside
async def test_harbors_model_and_validator_accept_every_line_and_file(atif, tmp_path):
    python, lines, folder = python_of("harbor"), tmp_path / "all.jsonl", f"{tmp_path}/all/"
    atif(out=str(lines))
    atif(out=folder)
    assert await output_of(python, "-c", VALIDATE, lines, folder) == "9 9\n"
