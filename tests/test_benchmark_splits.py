"""At its defaults, no benchmark serves a held-out question for training."""

import json

import pytest

import swebench_toy
from envrig import Task
from envrig_adapters.alfworld import ALFWorld
from envrig_adapters.desk.environment import Desk
from envrig_adapters.harbor.splits import with_splits
from envrig_adapters.harbor.tasks import HarborTask
from envrig_adapters.officeqa import OfficeQA
from envrig_adapters.shared.splits import TEST_PERCENT, split_of
from envrig_adapters.swebench.records import load_tasks
from envrig_common.plugins import load_module
from envrig_server.host import split_lists

NAMES = [f"q{number}" for number in range(40)]
HELD = [name for name in NAMES if split_of(name, TEST_PERCENT) == "test"]
DRAWN = [name for name in NAMES if name not in HELD]


def splits(tasks):
    return {task.id: task.split for task in tasks}


def write(file, text):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)


def test_the_desk_has_no_ticket_on_both_sides():
    for short in False, True:
        desk, asked = Desk(short=short), {"train": set(), "test": set()}
        for task in desk.tasks():
            asked[task.split].add(desk.reset(task, 0))
        assert all(asked.values())
        assert asked["train"].isdisjoint(asked["test"])


def test_alfworld_trains_on_no_goal_in_a_room_where_it_is_held_out(tmp_path, monkeypatch):
    games = ["train/mug-1/a", "train/mug-2/b", "valid_train/mug-1/c", "valid_seen/mug-1/d"]
    for game in [*games, "tests_unseen/mug-3/e"]:
        write(tmp_path / game / "game.tw-pddl", '{"solvable": true}')
    monkeypatch.setattr(ALFWorld, "_folder", tmp_path, raising=False)

    def for_training(env):
        return {task.id for task in env.tasks() if task.split not in env.held_out}

    assert for_training(ALFWorld()) == {"train/mug-2/b"}
    assert for_training(ALFWorld(keep_overlap=True)) == set(games[:3])


def test_officeqa_holds_questions_out_under_any_of_their_ids(tmp_path, monkeypatch):
    rows = [(HELD[0], "How much?"), (DRAWN[0], "how  MUCH?"), (DRAWN[1], "When?")]
    lines = [f"{uid},{question},7\n" for uid, question in rows]
    write(file := tmp_path / "officeqa.csv", "uid,question,answer\n" + "".join(lines))
    monkeypatch.setattr(OfficeQA, "_file", file, raising=False)
    assert [task.split for task in OfficeQA().tasks()] == ["test", "overlap", "train"]


def issue(name, text):
    return swebench_toy.record(name, problem_statement=text)


def test_swebench_trains_on_no_issue_that_a_held_out_record_answers(tmp_path):
    write(tmp_path / "verified/Test-0.JSON", json.dumps([issue("a", "It crashes.")]))
    write(tmp_path / "verified/dev-0.json", json.dumps([issue("d", "It is odd.")]))
    write(tmp_path / "train.json", json.dumps([issue("b", "It crashes.\n"), issue("c", "Slow.")]))
    tasks = load_tasks(tmp_path / "verified", tmp_path / "train.json")
    assert splits(tasks) == {"a": "test", "b": "overlap", "c": "train"}


@pytest.mark.parametrize("layout", ["data/{}-00000-of-00001.json", "{}/part.json", "{}.JSON"])
def test_swebench_trains_on_the_train_split_of_a_download_that_has_one(tmp_path, layout):
    for split in "train", "dev", "test":
        write(tmp_path / layout.format(split), json.dumps([issue(f"of-{split}", split)]))
    assert splits(load_tasks(tmp_path, tmp_path)) == {"of-test": "test", "of-train": "train"}


def harbor_splits(root, tasks):
    for name, (instruction, image) in tasks.items():
        write(root / name / "task.toml", "")
        write(root / name / "instruction.md", instruction)
        write(root / name / "environment/Dockerfile", f"FROM {image}")
    found = {name: HarborTask.read(root / name) for name in tasks}
    return [task.split for task in with_splits(found, TEST_PERCENT)]


def test_harbor_trains_on_no_copy_of_a_held_out_task(tmp_path):
    tasks = {HELD[0]: ("Fix it.", "a"), DRAWN[0]: ("Fix it.\n", "a"), DRAWN[1]: ("Fix it.", "b")}
    assert harbor_splits(tmp_path, tasks) == ["test", "overlap", "train"]


def test_harbor_takes_folders_beside_train_as_splits(tmp_path):
    names = [f"Train/{HELD[0]}", f"test/{DRAWN[0]}", f"dev/{DRAWN[1]}"]
    tasks = {name: (f"Make {name}.", "a") for name in names}
    assert harbor_splits(tmp_path, tasks) == ["train", "test", "dev"]


def test_a_listed_id_may_hold_a_comma(tmp_path):
    write(tmp_path / "train.txt", "a, b\nc,d")
    tasks = {name: Task(name) for name in ("a", "b", "a, b", "c", "d")}
    assert list(split_lists.as_listed(tasks, tmp_path)) == ["a, b", "c", "d"]


def test_a_python_file_is_loaded_whatever_the_case_of_its_suffix(tmp_path):
    write(file := tmp_path / "Shouted.PY", "answer = 42")
    assert load_module(str(file)).answer == 42
