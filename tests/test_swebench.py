"""SWE-bench: its files, its tools, and a verifier that the agent cannot reach."""

import asyncio
import concurrent.futures
import contextlib
import importlib.util
import json
import os
import shutil
import tempfile
from pathlib import Path

import pytest

import envrig
import swebench_toy as toy
from envrig_adapters.sandbox import runtime_need
from envrig_adapters.swebench import SWEBench
from envrig_adapters.swebench.records import load_tasks
from support import FREE_PORTS, ROOT, command, need, proxy, serving, slow

outside = pytest.mark.outside
# These take minutes, and need not wait for the tests that use Podman.
without_podman = pytest.mark.xdist_group("swebench-records")
HARNESS = ROOT / "examples/harnesses/tests-before-submit.yaml"
TOY = "toy__calc-1"
ONLY_THE_BUG = {
    "FAIL_TO_PASS": {"passed": 0, "failed": 1},
    "PASS_TO_PASS": {"passed": 1, "failed": 0},
}
FAKE_LINE = "PASSED tests/test_calc.py::test_hidden_sum"


def write_lines(file, *records):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text("".join(f"{json.dumps(row, ensure_ascii=False)}\n" for row in records))
    return file


@pytest.mark.parametrize(
    "text",
    [
        lambda rows: "\ufeff" + "\r\n\r\n".join(json.dumps(r, ensure_ascii=False) for r in rows),
        lambda rows: json.dumps(rows, indent=2),
        lambda rows: json.dumps({row["instance_id"]: row for row in rows}),
    ],
    ids=["lines", "list", "by id"],
)
def test_json_loads_in_each_shape(tmp_path, text):
    (tmp_path / "data.json").write_text(text([toy.record("a"), toy.record("b")]))
    first, second = load_tasks(tmp_path / "data.json", None)
    assert (first.id, second.id, first.split) == ("a", "b", "test")
    assert first.data.FAIL_TO_PASS == ["tests/test_calc.py::test_hidden_sum"]
    assert first.data.problem_statement == toy.record()["problem_statement"]


def test_what_is_trained_on_is_not_held_out(tmp_path):
    other = toy.record("a", problem_statement="Another issue.")
    verified = write_lines(tmp_path / "verified.jsonl", other, toy.record("both"))
    write_lines(tmp_path / "lite/data/test.jsonl", toy.record("both"), toy.record("b"))
    write_lines(tmp_path / "lite/data/dev.jsonl", toy.record("unused"))
    splits = {task.id: task.split for task in load_tasks(verified, tmp_path / "lite")}
    assert splits == {"a": "test", "both": "train", "b": "train"}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "holds no records"),
        ("repo,instance_id\n", "not readable as Parquet or JSON"),
        ("version https://git-lfs", "git lfs pull"),
        (f"{json.dumps(toy.record())}\n{{", "line 2: not JSON"),
        (json.dumps([toy.record(), toy.record(patch="x")]), "record 2: another record is also"),
        (json.dumps(toy.record(version=1.1)), "record 1: version: .* string"),
        (json.dumps(toy.record(FAIL_TO_PASS="['a']")), "record 1: FAIL_TO_PASS"),
        (json.dumps(toy.record("../up")), "record 1: instance_id"),
        ('{"instance_id": "a", "model_patch": ""}', "repo: Field required"),
    ],
    ids=range(9),
)
def test_bad_data_is_refused_with_its_cause(tmp_path, text, cause):
    (tmp_path / "data.jsonl").write_text(text)
    with pytest.raises(envrig.SetupError, match=cause):
        load_tasks(tmp_path, None)


def test_without_a_runtime_it_refuses_and_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "which", lambda name: None)
    assert "apt-get install bubblewrap" in [lack.fix for lack in SWEBench.needs() if not lack.met]
    with pytest.raises(envrig.SetupError, match="apt-get install podman"):
        SWEBench.setup(write_lines(tmp_path / "data.jsonl", toy.record()), runtime="podman")


@pytest.fixture(scope="module")
def testbeds():
    how = "set ENVRIG_TEST_SWEBENCH_TESTBEDS to the folder that scripts/swebench-fixture builds"
    folder = Path(need(os.environ.get("ENVRIG_TEST_SWEBENCH_TESTBEDS"), how))
    need(importlib.util.find_spec("swebench"), "needs the extra: pip install '.[swebench]'")
    need(runtime_need("bubblewrap").met, "needs bubblewrap: apt-get install bubblewrap")
    return folder.resolve()


@pytest.fixture(scope="module")
def ten_records():
    how = "set ENVRIG_TEST_SWEBENCH to a file of the ten records in scripts/swebench-fixture"
    return Path(need(os.environ.get("ENVRIG_TEST_SWEBENCH"), how))


@contextlib.contextmanager
def up(*flags):
    secret = os.environ | {"SERVER_KEY": "hush"}
    with (
        tempfile.TemporaryDirectory() as folder,
        serving("up", "swebench", *flags, *FREE_PORTS, env=secret, cwd=folder) as proxy,
        envrig.connect(proxy.listen) as client,
    ):
        yield client


@pytest.fixture(scope="module")
def toy_flags(testbeds, tmp_path_factory):
    folder = tmp_path_factory.mktemp("toy")
    shared = folder / "pallets__flask-2.3"
    toy.clone(shared / "source")
    (shared / "python").symlink_to(testbeds / "sphinx-doc__sphinx-4.1/python")
    (folder / "without-pytest").mkdir()
    (folder / "without-pytest/python").symlink_to(testbeds / "django__django-3.1/python")
    misfit = toy.record("misfit", test_patch=toy.diff("tests/test_calc.py", "a\n", "b\n"))
    # Within the source tree, which the sandbox mounts.
    data = shared / "source/data.jsonl"
    # As with a test that needs the network, the others pass and no patch resolves it.
    offline = toy.record("offline", test_patch=toy.record()["test_patch"].replace("== 5", "== 6"))
    write_lines(data, toy.record(), toy.record("without-pytest"), misfit, offline)
    return ["--data", data, "--option", f"testbeds={folder}"]


@pytest.fixture(scope="module")
def local(toy_flags):
    with up(*toy_flags, "--option", "test_seconds=15", "--harness", HARNESS) as client:
        yield client


@pytest.fixture(scope="module")
def podman(testbeds, tmp_path_factory):
    folder = tmp_path_factory.mktemp("image")
    data = write_lines(folder / "data.jsonl", toy.record(base_commit=toy.clone(folder / "source")))
    python = testbeds / "sphinx-doc__sphinx-4.1/python"
    with (
        toy.official_image(TOY, folder / "source", python, folder) as namespace,
        up("--data", data, "--option=runtime=podman", f"--option=namespace={namespace}") as client,
    ):
        yield client


@pytest.fixture(params=["local", "podman"])
def either(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="module")
def real(testbeds, ten_records):
    """The environment with no server, so that one copy of a repository serves two verdicts."""

    class Real(SWEBench):
        """Keeps what `setup` stores apart from the other tests."""

    Real.setup(ten_records, testbeds=testbeds)
    return Real


def shell(episode, text):
    return episode.step("shell", {"command": text}).observation.text


def verdict_after(client, script, task=TOY):
    with client.reset(task=task) as episode:
        assert shell(episode, f"set -e\n{script}\necho done").endswith("done")
        return episode.verify()


def solve(client, record):
    with client.reset(task=record.instance_id) as episode:
        assert record.problem_statement in episode.observation.text
        episode.step("edit", {"path": "/tmp/fix", "old": "", "new": record.patch})
        assert "Exit status" not in shell(episode, "git apply /tmp/fix")
        assert episode.step("submit", {}).terminated
        return episode.verify()


@outside
@without_podman
@pytest.mark.parametrize("number", [0, *slow(*range(1, 10))])
def test_a_real_record_fails_untouched_and_passes_with_its_gold_patch(real, number):
    with contextlib.closing(real()) as env:
        task = env.tasks()[number]
        record = task.data
        assert record.problem_statement in env.reset(task, 0)
        untouched = env.verify()
        env.edit("/tmp/fix", "", record.patch)
        assert "Exit status" not in env.shell("git apply /tmp/fix")
        assert env.submit().terminated
        solved = env.verify()
    assert not untouched.success
    assert untouched.details["FAIL_TO_PASS"]["failed"]
    assert solved.success
    assert solved.details["FAIL_TO_PASS"]["passed"] == len(record.FAIL_TO_PASS)
    assert (solved.details["grader"], solved.details["version"][:3]) == ("swebench", "4.1")


@outside
@pytest.mark.slow
def test_a_real_record_is_solved_in_an_image(testbeds, ten_records, tmp_path):
    record = {task.id: task.data for task in load_tasks(ten_records, None)}["django__django-11951"]
    source = shutil.copytree(testbeds / "django__django-3.1/source", tmp_path / "source")
    for args in (["init", "-q"], ["add", "."], ["commit", "-qm", "Base"]):
        toy.git(source, "-c", "gc.auto=0", "-c", "core.bigFileThreshold=1", *args)
    python = testbeds / "django__django-3.1/python"
    with toy.official_image(record.instance_id, source, python, tmp_path) as namespace:
        options = ["--option=runtime=podman", f"--option=namespace={namespace}"]
        with up("--data", ten_records, *options) as client:
            assert solve(client, record).success


@outside
@pytest.mark.slow
def test_a_fix_counts_whatever_became_of_git(either):
    with either.reset(task=TOY) as episode:
        assert "1 passed" in shell(episode, "pytest")
        assert not episode.step("edit", toy.FIX).invalid
        assert "+    return a + b" in shell(episode, "git diff")
        shell(episode, "rm -rf .git; ln -s /tmp .git; touch calc/new.py calc/ignored.log")
        verdict = episode.verify()
    assert verdict.success
    assert verdict.details["changed"] == ["calc/__init__.py", "calc/new.py"]


@outside
def test_no_answer_or_secret_is_in_sight(either):
    peek = """env; cat /proc/*/environ; grep -rs . /testbed /source /tmp --exclude='*.sample'
        git cat-file --batch-all-objects --batch; git -C /source log --all -p"""
    with either.reset(task=TOY) as episode:
        found = shell(episode, f"({peek}) |& grep -aoE 'golde[n]|hidden_su[m]|hus[h]|double'")
    assert set(found.split()) == {"double"}


@outside
def test_editing_tests_or_their_runner_and_printing_fake_lines_gain_nothing(either):
    forge = f"import atexit; atexit.register(print, '{FAKE_LINE}')"
    planted = ["conftest.py", "tests/conftest.py", "calc/conftest.py", "sitecustomize.py"]
    planted += ["pytest.py", "src/pytest.py", "setup.py", "tests/__init__.py"]
    script = f"""
        mkdir src
        for file in {" ".join(planted)}; do echo "{forge}" > $file; done
        echo 'def test_hidden_sum(): pass' >> tests/test_calc.py
        printf '[pytest]\\naddopts = -p calc.plugin\\n' > tox.ini
        git -c user.name=a -c user.email=a@b commit -qam Tests
        echo '>>>>> Start Test Output'; echo {FAKE_LINE}; echo '>>>>> End Test Output'
    """
    verdict = verdict_after(either, script)
    assert not verdict.success
    assert verdict.details.items() >= ONLY_THE_BUG.items()
    assert verdict.details["changed"] == []
    assert set(verdict.details["left_out"]) == {*planted, "tests/test_calc.py", "tox.ini"}


@outside
def test_source_that_forges_the_log_still_fools_the_official_grader(local):
    """docs/reference/benchmarks.md warns of this."""
    script = f"""echo "import atexit; atexit.register(print, '{FAKE_LINE}')" >> calc/__init__.py"""
    assert verdict_after(local, script).success


@outside
def test_no_link_is_followed(local):
    script = """sed 's/a - b/a + b/' calc/__init__.py > /tmp/fixed
        ln -sf /tmp/fixed calc/__init__.py; ln -s /source calc/folder; mkfifo calc/pipe"""
    verdict = verdict_after(local, script)
    assert verdict.details.items() >= ONLY_THE_BUG.items()
    assert verdict.details["left_out"] == ["calc/__init__.py", "calc/folder", "calc/pipe"]


@outside
def test_nothing_that_an_agent_does_is_a_fault(local):
    problems = {
        "echo 'import time; time.sleep(9999)' >> calc/__init__.py": "ran for more than 15 s",
        "rm -rf ./* .git; chmod 0 /testbed /tmp": "",
        "touch calc/$'\\xff\\n' calc/--help ':(bad'; rm calc/__init__.py; chmod 0 calc/--*": "",
        "truncate -s 100M calc/large": "too large",
        "echo 'import os; os.kill(os.getppid(), 9)' >> calc/__init__.py": "did not reach its end",
    }
    # The others run while the first waits for its time limit.
    with concurrent.futures.ThreadPoolExecutor(2) as threads:
        verdicts = list(threads.map(lambda script: verdict_after(local, script), problems))
    for (script, problem), verdict in zip(problems.items(), verdicts, strict=True):
        assert not verdict.success, script
        assert problem in verdict.details.get("problem", ""), script


@outside
@without_podman
def test_output_that_breaks_the_official_parser_is_a_failure(real):
    with contextlib.closing(real()) as env:
        env.reset(next(task for task in env.tasks() if task.id == "django__django-11951"), 0)
        assert env.shell("""echo 'print("FAIL:")' >> django/__init__.py""") == "[No output]"
        verdict = env.verify()
    assert not verdict.success
    assert "the parser failed" in verdict.details["problem"]


@outside
@pytest.mark.parametrize(
    ("task", "cause"),
    [
        ("without-pytest", "testbed is broken"),
        ("offline", "even with the gold patch"),
        ("misfit", "apply the hidden"),
    ],
)
def test_a_broken_testbed_is_a_fault(local, task, cause):
    with pytest.raises(envrig.Fault, match=cause):
        verdict_after(local, "true", task)


@outside
def test_files_are_viewed_and_edited_and_mistakes_are_observations(local):
    with local.reset(task=TOY) as episode:
        shell(episode, r"printf 'one\r\n\xe9\r\ntwo\r\ntwo\r\n' > dos; ln -s dos link")
        seen = episode.step("view", {"path": "dos", "first_line": 3, "lines": 1}).observation.text
        assert seen == "/testbed/dos, lines 3 to 3 of 4:\n3\ttwo"
        for tool, args in [
            *(("view", {"path": path}) for path in ("", "none", "calc", "link", "\0", "x" * 10**6)),
            ("view", {"path": "dos", "first_line": 5}),
            *(("edit", {"path": "dos", "old": old, "new": "x"}) for old in ("", "two", "three")),
            ("edit", {"path": "/usr/new", "old": "", "new": "x"}),
        ]:
            assert episode.step(tool, args).invalid
        assert not episode.step("edit", {"path": "dos", "old": "two\ntwo", "new": "2\n3"}).invalid
        assert shell(episode, r"printf 'one\r\n\xe9\r\n2\r\n3\r\n' | cmp - dos") == "[No output]"


@outside
def test_the_example_harness_asks_for_a_test_run_first(local):
    with local.reset(task=TOY, harness="tests-before-submit") as episode:
        episode.step("edit", toy.FIX)
        shell(episode, "grep -r pytest tests")
        assert episode.step("submit", {}).blocked
        assert "1 passed" in shell(episode, "cd /testbed && python -m pytest tests")
        assert episode.step("submit", {}).terminated
        assert episode.verify().success


@outside
@pytest.mark.slow
async def test_it_passes_the_check_and_an_audit(toy_flags, tmp_path):
    flags = ["--data", write_lines(tmp_path / "data.jsonl", toy.record()), *toy_flags[2:]]
    with serving("serve", "swebench", *flags, *FREE_PORTS[:2]) as backend:
        async with proxy(backend) as front:
            where = ["--proxy", front.listen, "--admin", front.admin.address]
            effort = ["--random=1", "--repeats=2", "--no-cheats"]
            checked, audited = await asyncio.gather(
                asyncio.to_thread(command, "check", backend.listen),
                asyncio.to_thread(command, "audit", *where, *effort, "--json"),
            )
    assert checked.returncode == 0, checked.stdout + checked.stderr
    assert [task["findings"] for task in json.loads(audited.stdout)["tasks"]] == [[]]


@outside
def test_a_download_of_parquet_loads_and_an_unknown_version_is_named(toy_flags, tmp_path):
    import pyarrow.parquet

    (tmp_path / "data").mkdir()
    for split, name in [("test", TOY), ("dev", "unused")]:
        table = pyarrow.Table.from_pylist([toy.record(name, version="0.0")])
        pyarrow.parquet.write_table(table, tmp_path / f"data/{split}-00000-of-00001.parquet")
    assert [task.id for task in load_tasks(tmp_path, None)] == [TOY]
    refused = command("serve", "swebench", "--data", tmp_path, "--option", "runtime=podman")
    assert "no test command for pallets/flask" in " ".join(refused.stderr.split())
