"""How the bridge `dataset:FILE` runs a user's grader, and whose failure an exception is."""

import asyncio
import json

import pytest

import envrig
from envrig_adapters.bridges.dataset import bridge
from support import command, server

GRADERS = r"""
import asyncio, itertools, os, re, signal, sys

def alarmed(row, answer):
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    print("Grading...", sys.stdin.read())
    if answer == "die":
        os._exit(1)
    if answer == "hang":
        signal.pause()
    return answer == row["gold"]

GATE = asyncio.Semaphore(1)

async def gated(row, answer):
    async with GATE:
        await asyncio.sleep(0.01)
    return answer == row["gold"]

def number(row, answer):
    return 1 if int(answer) == int(row["gold"]) else -1

def boxed(row, answer):
    return re.search(r"\\boxed{(.*?)}", answer)[1] == row["gold"]

def worked(row, answer):
    return int(answer) == int(row["gold"].split("####")[1])

def judge_is_down(row, answer):
    if answer == row["gold"] or not answer.isdigit():
        return answer == row["gold"]
    raise ConnectionError("no judge")

CALLS = itertools.count()

def judge_fails_once(row, answer):
    if next(CALLS) == 0:
        raise ConnectionError("no judge")
    return answer == row["gold"]

def penalising(row, answer):
    return 1 if answer == row["gold"] else -2

def listed(row, answer):
    return answer in row["gold"]

def whole_list(row, answer):
    return answer == str(row["gold"]).replace("'", '"')
"""


def files(folder, function, golds=("4", "6"), source=GRADERS):
    rows = (json.dumps({"n": n, "prompt": f"Q{n}", "gold": gold}) for n, gold in enumerate(golds))
    (folder / "rows.jsonl").write_text("\n".join(rows))
    (folder / "graders.py").write_text(source)
    return folder / "rows.jsonl", f"{folder}/graders.py:{function}"


async def started(file, grader, **options):
    cls = bridge(str(file))
    await cls.setup(grader, grader_processes=0)
    env = cls(**options)
    env.reset(env.tasks()[0], 0)
    return env


async def verdict_on(backend, answer, task="0"):
    async with await backend.client.reset(task=task) as episode:
        await episode.step("answer", {"text": answer})
        return await episode.verify()


@pytest.mark.integration
async def test_a_grader_may_use_signals_and_an_answer_that_kills_it_is_wrong(tmp_path):
    file, grader = files(tmp_path, "alarmed")
    async with server(f"dataset:{file}", options={"grader": grader, "id": "n"}) as backend:
        assert (await verdict_on(backend, "4")).success
        assert (await verdict_on(backend, "die")).details == {"gradable": False}
        assert (await verdict_on(backend, "4")).success


@pytest.mark.integration
async def test_an_answer_that_hangs_the_grader_is_wrong(tmp_path):
    file, grader = files(tmp_path, "alarmed")
    cls = bridge(str(file))
    await cls.setup(grader, grader_seconds=0.5)
    env = cls()
    env.reset(env.tasks()[0], 0)
    env.answer("hang")
    assert await asyncio.to_thread(env.verify) == envrig.Verdict(False, 0, {"gradable": False})


async def test_an_async_grader_has_one_loop_for_all_episodes(tmp_path):
    file, grader = files(tmp_path, "gated")
    async with server(f"dataset:{file}", options={"grader": grader, "id": "n"}) as backend:
        verdicts = await asyncio.gather(*(verdict_on(backend, text) for text in "44454"))
    assert [verdict.success for verdict in verdicts] == [True, True, True, False, True]


@pytest.mark.parametrize(
    ("function", "golds", "score"),
    [
        ("number", [4, 6], -1),
        ("number", [4.0], 0),
        ("boxed", ["4", "6"], 0),
        ("worked", ["2 + 2 = 4\n#### 4", "3 + 3 = 6\n#### 6"], 0),
    ],
)
async def test_an_answer_that_makes_the_grader_raise_is_wrong(tmp_path, function, golds, score):
    env = await started(*files(tmp_path, function, golds), id="n")
    env.answer("I think it is four.")
    assert env.verify() == envrig.Verdict(False, score, {"gradable": False})


@pytest.mark.parametrize("function", ["judge_is_down", "judge_fails_once"])
async def test_a_grader_that_is_broken_is_a_fault(tmp_path, function):
    env = await started(*files(tmp_path, function))
    env.answer("5")
    with pytest.raises(ConnectionError):
        env.verify()


@pytest.mark.parametrize(("function", "score"), [("penalising", -2), ("number", -1), ("boxed", 0)])
async def test_no_answer_scores_no_better_than_a_wrong_one(tmp_path, function, score):
    env = await started(*files(tmp_path, function), id="n")
    assert env.verify() == envrig.Verdict(False, score, {"answered": False})


@pytest.mark.parametrize(
    ("function", "gold"),
    [("listed", ["sofa", "couch"]), ("whole_list", ["a", "b"]), ("number", 7.0)],
)
async def test_the_reference_is_played_in_the_form_that_the_grader_takes(tmp_path, function, gold):
    env = await started(*files(tmp_path, function, [gold]), answer="gold")
    assert env.apply_reference()
    assert env.verify().success


@pytest.mark.integration
def test_an_audit_passes_a_list_of_answers_and_still_flags_a_grader_that_fails_them(tmp_path):
    source = "def grade(row, answer): return answer in row['gold'] and row['n'] == 0"
    file, grader = files(tmp_path, "grade", [["sofa", "couch"], ["lamp", "light"]], source)
    options = f"--option=grader={grader}", "--option=answer=gold", "--option=id=n"
    tasks = json.loads(command("audit", f"dataset:{file}", *options, "--json").stdout)["tasks"]
    found = {task["id"]: [f["kind"] for f in task["findings"]] + task["faults"] for task in tasks}
    assert found == {"0": [], "1": ["false_negative"]}


MATH_VERIFY = """
from math_verify import parse, verify

def grade(row, answer):
    return verify(parse(row["gold"]), parse(answer))
"""


@pytest.mark.outside
async def test_math_verify_grades_a_file_at_its_defaults(tmp_path):
    file, grader = files(tmp_path, "grade", [r"$\frac{1}{2}$", r"$\{1, 3\}$"], MATH_VERIFY)
    options = {"grader": grader, "id": "n", "answer": "gold"}
    answers = [
        (r"So it is $\boxed{0.5}$.", "0", True),
        (r"\boxed{\{3, 1\}}", "1", True),
        (r"\boxed{\frac{1}{3}}", "0", False),
        ("I am not sure.", "1", False),
    ]
    async with server(f"dataset:{file}", options=options) as backend:
        assert (await backend.admin.verify_reference("rows", "0", 0)).success
        found = await asyncio.gather(*(verdict_on(backend, a, task) for a, task, _ in answers))
        # Only math-verify's own alarm ends this one in time to give a verdict of its own.
        endless = await verdict_on(backend, r"\boxed{9^{9^{9^{9}}}}")
    assert [verdict.success for verdict in found] == [right for *_, right in answers]
    assert (endless.success, endless.details) == (False, {})
