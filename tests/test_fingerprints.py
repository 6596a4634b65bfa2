"""An environment's fingerprint changes with its code, options and tasks, and with nothing else."""

import importlib.util
from pathlib import Path

import pytest

from envrig import Task
from envrig_common import fingerprints
from envrig_server.host.fingerprint import fingerprint


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in {
        "marking.py": "from marks.rules import PASS\ndef grade(): return PASS\n",
        "Marking.PY": "import marks.rules\n",
        "marks/__init__.py": "",
        "marks/rules.py": "PASS = 1\n",
        "marks/grading.py": "from . import rules\n",
        "data/rows.jsonl": '{"prompt": "One?"}\n',
        "cache/entry": "",
    }.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)
    importlib.invalidate_caches()


def of(options=None, tasks=(("a", "train", 1),), spec="env.py:Env"):
    listed = {id_: Task(id_, split, data=data) for id_, split, data in tasks}
    return fingerprint(spec, object, options or {}, listed)


@pytest.mark.parametrize(
    "named",
    ["marking.py:grade", "Marking.PY:grade", "marks.grading:grade", "python 'marking.py' --fast"],
)
def test_code_counts_with_all_that_it_imports_but_for_comments(named):
    before = of({"grader": named})
    Path("marks/rules.py").write_text("# The mark.\nPASS = 1\n")
    assert of({"grader": named}) == before
    Path("marks/rules.py").write_text("PASS = 2\n")
    assert of({"grader": named}) != before


def test_a_module_counts_the_same_whether_it_is_loaded_or_not():
    assert fingerprints.of_named_code("pytest:main") == fingerprints.of_module("pytest") != ""
    assert fingerprints.of_named_code("envrig_adapters.desk:Clerk") == ""
    assert fingerprints.of_named_code("no.such:thing") == ""


@pytest.mark.parametrize(
    "given",
    [
        {"options": {"data": "data"}},
        {"options": {"key": "data/rows.jsonl"}},
        {"spec": "dataset:data"},
    ],
)
def test_data_that_is_named_counts_by_its_content(given):
    before = of(**given)
    Path("data/rows.jsonl").write_text('{"prompt": "Two?"}\n')
    assert of(**given) != before


def test_options_and_tasks_count_and_splits_caches_and_addresses_do_not():
    changed = [of(), of({"n": "1"}), of({"n": "2"}), of(tasks=[("a", "train", 2)])]
    assert len(set(changed)) == len(changed)
    assert of(tasks=[("a", "test", 1)]) == of()
    alive = object(), object()
    assert len({of(tasks=[("a", "train", {"it": each})]) for each in alive}) == 1
    before = of({"cache": "cache"})
    Path("cache/entry").write_text("filled")
    assert of({"cache": "cache"}) == before
