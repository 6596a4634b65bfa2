"""What a user of google-research/envharness brings: a corpus, and splits as lists of ids."""

import json

import pytest

from envrig import Fault, SetupError
from envrig_common.rigger_output import read_rigger_output
from envrig_rigger.importing import ImportedCorpus
from rigger_support import in_process
from support import proxy, server

GAME = "/data/json_2.1.1/train/pick-Pen-1/trial_T1/game.tw-pddl"
DEAD = "class _Rules(Rules):\n    def setup_initial_state(self, state): raise SystemExit"
LIVE = f"{DEAD}\n    def filter_action(self, action, state): return action\nraise SystemExit"


def corpus(folder, *entries):
    (file := folder / "corpus.jsonl").write_text("".join(json.dumps(e) + "\n" for e in entries))
    return file


def test_a_corpus_keeps_its_stages_and_names_each_part_that_it_loses(tmp_path):
    go = {"name": "do", "kwargs": {"text": "go to desk 1"}}
    file = corpus(
        tmp_path,
        {"game_file": GAME, "rules_code": DEAD, "in_env_actions": [go]},
        {"game_file": GAME, "rules_code": LIVE, "in_env_actions": [go]},
        {"game_file": GAME, "rules_code": "", "in_env_actions": [{"name": "look", "kwargs": {}}]},
        {"game_file": GAME, "rules_code": "class _Rules(Rules:"},
    )
    said = json.loads(in_process("import", file, "--out", tmp_path / "out", "--json"))
    assert [(each["line"], each["what"]) for each in said["omissions"]] == [
        (2, "its Python rules: filter_action"),
        (3, "the action 'look', which does nothing in envharness either"),
        (4, "its rules, which are no valid Python"),
    ]
    output = read_rigger_output(tmp_path / "out")
    (harness,) = output.harnesses
    task = "train/pick-Pen-1/trial_T1"
    entries = [(entry.task, entry.harness) for entry in output.curriculum.entries]
    assert (output.curriculum.env, entries) == ("alfworld", [(task, harness.digest), (task, "")])
    (action,) = harness.spec.layers[0].stage.actions
    assert (action.tool, action.args) == ("act", {"command": "go to desk 1"})
    with pytest.raises(SetupError, match="choose another --out"):
        in_process("import", file, "--out", tmp_path / "out")


async def test_a_proxy_draws_from_an_imported_corpus(tmp_path):
    entry = {"game_file": "5", "in_env_actions": [{"name": "add", "kwargs": {"n": 4}}]}
    ImportedCorpus.read(corpus(tmp_path, entry), "tally").write(tmp_path / "out")
    async with (
        server("Tally") as backend,
        proxy(backend, curricula=[str(tmp_path / "out")]) as front,
        await front.client.reset(group="a") as episode,
    ):
        await episode.step("add", {"n": 1})
        assert (episode.task.id, (await episode.verify()).success) == ("5", True)


@pytest.mark.parametrize("beneath", [[], [{"contract": {"rules": []}}]])
async def test_an_imported_stage_goes_on_past_actions_that_do_nothing(tmp_path, beneath):
    add, misfit = {"name": "add", "kwargs": {"n": 2}}, {"name": "add", "kwargs": {"n": "two"}}
    entry = {"game_file": "5", "in_env_actions": [misfit, add, {"name": "jump"}, add, misfit]}
    ImportedCorpus.read(corpus(tmp_path, entry), "tally").write(tmp_path / "out")
    (harness,) = read_rigger_output(tmp_path / "out").harnesses
    (stage,) = json.loads(harness.spec.canonical())["layers"]
    async with server("Tally") as backend, proxy(backend) as front:
        episode = await front.client.reset(task="5", harness=await front.put(*beneath, stage))
        await episode.step("add", {"n": 1})
        assert (await episode.verify()).success
        # Nothing is left for the agent of a Stage that ends the episode.
        with pytest.raises(Fault, match="ends the episode"):
            await front.client.reset(task="4", harness=await front.put(*beneath, stage))


def test_a_bad_line_of_a_corpus_is_named(tmp_path):
    with pytest.raises(SetupError, match=r"corpus\.jsonl:2.*game_file"):
        ImportedCorpus.read(corpus(tmp_path, {"game_file": GAME}, {"task": "1"}), "alfworld")
    blank = {"game_file": GAME, "in_env_actions": [{"name": "do", "kwargs": {"text": None}}]}
    with pytest.raises(SetupError, match=r"corpus\.jsonl:1: the action `do`: text"):
        ImportedCorpus.read(corpus(tmp_path, blank), "alfworld")


@pytest.mark.parametrize("isolation", ["inline", "thread"])
async def test_lists_of_ids_replace_the_splits_and_all_but_train_are_held_out(tmp_path, isolation):
    (tmp_path / "Train.TXT").write_bytes(b"\xef\xbb\xbf1\r\n\r\n 2 \r\n1\r\n")
    (tmp_path / "test.txt").write_text("3,4", "utf-16")
    (tmp_path / "val").mkdir()
    (tmp_path / "val/Items.JSON").write_text('[{"id": 5, "category": "hard"}]')
    (tmp_path / "split_manifest.json").write_text("{}")
    async with server("Tally", options={"splits": str(tmp_path)}, isolation=isolation) as running:
        (info,) = await running.client.describe()
        held_out = {split.name: split.held_out for split in info.splits}
        listed = {
            task.id: (task.split, held_out[task.split]) for task in await running.client.tasks()
        }
        drawn = [await running.client.reset(group=str(n)) for n in range(20)]
    train, test = ("train", False), ("test", True)
    assert listed == {"1": train, "2": train, "3": test, "4": test, "5": ("val", True)}
    assert {episode.task.id for episode in drawn} == {"1", "2"}


@pytest.mark.parametrize(
    ("files", "problem"),
    [
        ({"train.txt": "1\n2", "test.txt": "2"}, "'2' is listed in test and in train"),
        ({"train.txt": "1\n77"}, r"train\.txt lists '77', which is no task"),
        ({"train.txt": "1", "test.txt": ""}, r"test\.txt lists no task"),
        ({"train.csv": "1"}, "give a folder with train.txt"),
    ],
)
async def test_a_wrong_list_of_ids_stops_the_start(tmp_path, files, problem):
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    with pytest.raises(SetupError, match=problem):
        async with server("Tally", options={"splits": str(tmp_path)}):
            pass
