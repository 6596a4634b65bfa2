"""No command passes off results of an environment as it was for those of the one that is."""

import contextlib
import inspect
import json
import re
from collections import Counter

import pytest

import ledger
from envrig import SetupError
from envrig_rigger.experiment.config import ExperimentConfig
from envrig_rigger.experiment.run import run_experiment
from envrig_rigger.solutions.job import SolveJob, solve
from envrig_rigger.solutions.output import examples
from rigger_support import rig_vault
from support import command, described, proxy, server

ENV, READER = f"{ledger.__file__}:Ledger", f"{ledger.__file__}:Reader"
TRAIN = ["q0", "q1", "q2", "q3"]


@pytest.fixture
def change(tmp_path, monkeypatch):
    """Changes the environment in a way that no fingerprint shows."""
    monkeypatch.setenv(ledger.VARIABLE, str(file := tmp_path / "hidden.json"))
    return lambda **changes: file.write_text(json.dumps(changes))


@contextlib.asynccontextmanager
async def served(**options):
    async with server(ENV, options=options) as backend, proxy(backend) as running:
        yield running


async def solved(out, task_ids=(), **options):
    """The summary and the warnings."""
    async with served(**options) as site:
        job, warnings = SolveJob(out=out, task_ids=task_ids), []
        where = site.client, site.admin, await described(site, "ledger")
        return (await solve(*where, job, warn=warnings.append)).summary(), warnings


def exported(file):
    """The code that each task's example says, and what was left out."""
    left_out, said = Counter(), {}
    for _, (first, last) in examples(file, "", "", left_out):
        task = re.search(r"q\d", first.result.observation.text)[0]
        said[task] = json.loads(last.action.args_json)["code"]
    return said, dict(left_out)


def split_lists(folder, **splits):
    folder.mkdir()
    for split, tasks in splits.items():
        (folder / f"{split}.txt").write_text("\n".join(tasks))
    return str(folder)


@pytest.mark.integration
async def test_solve_solves_afresh_what_an_option_has_changed(tmp_path):
    await solved(out := tmp_path / "again.jsonl")
    _, warnings = await solved(out, ["q1"], shift="100")
    assert warnings == ["set aside 4 earlier solutions, since the replay no longer passes"]
    assert exported(out) == ({"q1": "code-1101"}, {"set aside since the environment changed": 3})
    await solved(out, shift="100")
    await solved(fresh := tmp_path / "fresh.jsonl", shift="100")
    assert out.read_text() == fresh.read_text()


@pytest.mark.integration
async def test_solve_notices_what_no_hash_shows_and_loses_no_solution(tmp_path, change):
    await solved(out := tmp_path / "out.jsonl")
    before = exported(out)
    change(broken=True)
    assert (await solved(out))[0]["unsolved"] == TRAIN
    assert exported(out)[0] == {}
    change(hides=True)
    assert (await solved(out))[0]["ungrounded"] == TRAIN
    assert exported(out) == ({}, {"ungrounded": 4})
    change()
    await solved(out, ["q0"])
    assert exported(out) == before


@pytest.mark.integration
async def test_solutions_of_tasks_since_held_out_are_not_exported(tmp_path):
    await solved(out := tmp_path / "out.jsonl")
    before, first_lines = exported(out), out.read_text()
    await solved(out, splits=split_lists(tmp_path / "some", train=["q0"], test=["q1", "q2"]))
    left_out = {"held out": 2, "set aside since the environment changed": 1}
    assert exported(out) == ({"q0": "code-1000"}, left_out)
    with pytest.raises(SetupError, match="all held out"):
        await solved(out, splits=split_lists(tmp_path / "all", test=TRAIN))
    assert exported(out) == ({}, {"held out": 4})
    # A run that is killed has yet to drop the lines that it replaced.
    (killed := tmp_path / "killed.jsonl").write_text(first_lines + out.read_text())
    assert exported(killed) == ({}, {"held out": 4})
    await solved(out, ["q0"])
    assert exported(out) == before


async def test_solutions_of_version_1_are_exported_and_gain_their_choices(tmp_path):
    def choices():
        steps = [steps for _, steps in examples(out, "", "", Counter())]
        return [len(first.result.observation.choices) for first, _ in steps]

    await solved(out := tmp_path / "out.jsonl", lists="true")
    now, lines = out.read_text(), list(map(json.loads, out.read_text().splitlines()))
    for seen in (seen for line in lines for seen in line["example"]["observations"]):
        del seen["choices"], seen["invalid"]
    out.write_text("".join(json.dumps(line | {"version": 1}) + "\n" for line in lines))
    assert choices() == [0] * 4
    await solved(out, lists="true")
    assert (choices(), out.read_text()) == ([2] * 4, now)


async def rigged(out, policy=READER, **options):
    async with served(**options) as site:
        return await rig_vault(site, policy, out, "ledger", task_ids=["q0"], budget=12)


async def test_rig_refuses_a_folder_of_other_options_or_other_verdicts(tmp_path, change):
    first = await rigged(out := tmp_path / "out")
    before = {file: file.read_bytes() for file in out.rglob("*.*")}
    with pytest.raises(SetupError, match="differs in: the environment's code, options or tasks"):
        await rigged(out, shift="1")
    change(broken=True)
    with pytest.raises(SetupError, match="differs in: the environment's verdict on a replay"):
        await rigged(out)
    assert before == {file: file.read_bytes() for file in out.rglob("*.*")}
    change()
    assert (await rigged(out)).summary() == first.summary()


async def test_rig_refuses_a_folder_of_a_policy_whose_imports_have_changed(tmp_path):
    (tmp_path / "reading.py").write_text("import reading_habits\nfrom ledger import Reader\n")
    (habits := tmp_path / "reading_habits.py").write_text("CARE = 1\n")
    await rigged(tmp_path / "out", policy := f"{tmp_path}/reading.py:Reader")
    habits.write_text("CARE = 2\n")
    with pytest.raises(SetupError, match="differs in: the policy's code"):
        await rigged(tmp_path / "out", policy)


async def test_a_journal_of_version_1_resumes_only_if_it_replays_and_is_then_guarded(tmp_path):
    first = await rigged(out := tmp_path / "out")
    header, *rest = (journal := out / "journal.jsonl").read_text().splitlines(keepends=True)
    settings = json.loads(header)["settings"]
    del settings["the environment's code, options or tasks"], settings["the policy's code"]
    journal.write_text(json.dumps({"version": 1, "settings": settings}) + "\n" + "".join(rest))
    with pytest.raises(SetupError, match="verdict on a replay"):
        await rigged(out, shift="1")
    assert (await rigged(out)).summary() == first.summary()
    with pytest.raises(SetupError, match="code, options or tasks"):
        await rigged(out, lists="true")


@pytest.mark.integration
async def test_a_finished_experiment_notices_other_code_and_other_splits(tmp_path):
    (env := tmp_path / "env.py").write_text(source := inspect.getsource(ledger))
    splits = split_lists(tmp_path / "splits", train=["q0", "q1"], test=["q2"])
    small = {"rollouts": 4, "group": 2, "batch": 2, "evaluations": 1, "seeds": 1}
    options = {"options": {"lists": True, "splits": splits}, "learner": {"gradient": {}}}
    config = ExperimentConfig(env=f"{env}:Ledger", arms=["static"], **small, **options)
    await run_experiment(config, tmp_path / "out")
    env.write_text(source.replace("self.said == self.code", "True"))
    (tmp_path / "splits" / "train.txt").write_text("q0\nq2")
    (tmp_path / "splits" / "test.txt").write_text("q1")
    with pytest.raises(SetupError, match=r"differs in: the environment's code.*, the splits"):
        await run_experiment(config, tmp_path / "out")


@pytest.mark.integration
def test_a_label_is_of_one_environment_and_compare_tells_of_a_change(tmp_path):
    def run(label, *more):
        return command("run", ENV, "--policy", READER, "--label", label, *more, cwd=tmp_path)

    assert run("a").returncode == 0
    refused = run("a", "--option", "shift=1")
    assert (refused.returncode, "choose another --label" in refused.stderr) == (1, True)
    assert run("b", "--option", "shift=1").returncode == 0
    warning = "code, options or tasks changed"
    assert warning in command("compare", "a", "b", cwd=tmp_path).stderr
    assert warning not in command("compare", "a", "a", cwd=tmp_path).stderr
