"""OfficeQA, on a small corpus of invented figures in the official layout."""

import asyncio
import json
import os
from pathlib import Path

import pytest

import envrig
import images
from envrig_adapters.officeqa import OfficeQA
from envrig_adapters.officeqa.builtin_grader import score_answer
from envrig_adapters.officeqa.questions import read_questions
from envrig_common.conformance import suite
from support import ROOT, command, need, proxy, server

QUESTIONS = """uid,question,answer,source_docs,source_files,difficulty
UID0001,"What did lighthouses cost in 1941, in millions?","2,602",,"a.txt
b.txt",easy
UID0002,In which month did the café open?,March 1977,,b.txt,hard
"""
BULLETIN = """Expenditures (in millions of dollars)
| Purpose | 1940 | 1941 |
| Lighthouses | 1,580 | 2,602 |
"""


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("officeqa")
    corpus = folder / "treasury_bulletins_parsed/transformed"
    corpus.mkdir(parents=True)
    (corpus / "treasury_bulletin_1941_01.txt").write_text(BULLETIN)
    (corpus / "treasury_bulletin_1977_03.txt").write_text("Lighthouses again.\n" * 300)
    (folder / "officeqa_full.csv").write_text(QUESTIONS)
    missing = [want.fix for want in OfficeQA.needs(folder) if not want.met]
    need(not missing, f"run: {'; '.join(missing)}")
    return folder


@pytest.fixture(scope="module")
async def office(data):
    harness = str(ROOT / "examples/harnesses/read-the-table.yaml")
    async with (
        server("officeqa", options={"data": str(data)}) as backend,
        proxy(backend, harnesses=[harness]) as front,
    ):
        yield front


async def said(episode, tool, **args):
    return (await episode.step(tool, args)).observation.text


async def test_an_agent_lists_searches_reads_calculates_and_answers(office, data):
    episode = await office.client.reset(task="UID0001")
    name = await said(episode, "list", name="1941")
    found = await said(episode, "search", pattern="lighthouses")
    assert found.startswith(f"{name}:3:| Lighthouses | 1,580 | 2,602 |\n")
    assert found.count("again") == 5
    page = await said(episode, "read", name=name, start=1, lines=1)
    assert page == "1: Expenditures (in millions of dollars)\n[It goes on at line 2.]"
    code = f"print(len(open('/corpus/{name}').read())); open('{data}/officeqa_full.csv')"
    ran = await said(episode, "python", code=code)
    assert ran.startswith(f"{len(BULLETIN)}\n")
    assert "FileNotFoundError" in ran
    assert (await episode.step("answer", {"text": "$2602 million"})).terminated
    verdict = await episode.verify()
    assert (verdict.success, verdict.details["version"]) == (True, "2")


@pytest.mark.parametrize(
    ("tool", "args", "advice"),
    [
        ("read", {"name": "../../officeqa_full.csv"}, "no document"),
        ("list", {"name": "2099"}, "They look like treasury"),
        ("search", {"pattern": "("}, "no regular expression"),
        ("search", {"pattern": r"a\nb"}, "no regular expression"),
        ("search", {"pattern": r"(\w{999}){999}"}, "no regular expression"),
        ("search", {"pattern": "a\0"}, "one line"),
    ],
)
async def test_a_mistake_is_an_observation(office, tool, args, advice):
    episode = await office.client.reset(task="UID0001")
    step = await episode.step(tool, args)
    assert step.invalid
    assert advice in step.observation.text
    assert await said(episode, "search", pattern="--files") == "No match."
    assert not (await episode.verify()).success


async def test_the_example_harness_makes_the_agent_read_the_table(office):
    episode = await office.client.reset(task="UID0001", harness="read-the-table")
    found = await said(episode, "search", pattern="lighthouses", name="1941")
    assert "01.txt:3:| Lighthouses" in found
    assert "2,602" not in found
    assert "2,602" in await said(episode, "read", name="treasury_bulletin_1941_01.txt")


@pytest.mark.integration
async def test_it_passes_check_and_its_audit(office):
    where = ["--proxy", office.listen, "--admin", office.admin.address]
    results = [rule async for rule in suite.check(office.admin.address, None, 300)]
    assert [rule for rule in results if rule.result == "failed"] == []
    audited = await asyncio.to_thread(command, "audit", *where, "--json")
    tasks = json.loads(audited.stdout)["tasks"]
    assert [(task["findings"], task["faults"]) for task in tasks] == [([], [])] * 2


@pytest.mark.integration
async def test_the_users_own_grader_decides_and_its_crash_is_a_fault(data, tmp_path):
    grader = tmp_path / "reward.py"
    grader.write_text("def score_answer(truth, given, tolerance): return 1 / int(given)")
    options = {"data": str(data), "grader": str(grader)}
    async with server("officeqa", options=options, isolation="process") as running:
        good, bad = [await running.client.reset(task="UID0002") for _ in range(2)]
        await good.step("answer", {"text": "1"})
        await bad.step("answer", {"text": "0"})
        verdict = await good.verify()
        assert (verdict.success, verdict.details["grader"]) == (True, "reward.py")
        assert verdict.details["version"].startswith("sha256:")
        with pytest.raises(envrig.Fault, match="verifier"):
            await bad.verify()


@pytest.mark.outside
async def test_python_runs_in_an_image_under_podman(data):
    library = f"/usr/lib/{Path(os.readlink('/usr/bin/python3')).name}"
    with images.image(f"{images.BASICS} python3", {library: library}) as image:
        options = {"data": str(data), "runtime": "podman", "image": image}
        async with (
            server("officeqa", options=options, isolation="process") as running,
            await running.client.reset(task="UID0001") as episode,
        ):
            code = "import os; print(len(os.listdir('/corpus')), os.environ['container'])"
            assert await said(episode, "python", code=code) == "2 podman"


@pytest.mark.parametrize(
    ("truth", "right", "wrong"),
    [
        ("100", ["$100.0", "100 in 1999", "so\n<FINAL_ANSWER>100</final_answer>"], ["100 or 200"]),
        ("100", ["100%"], ["100\nsurely", "100" + " x" * 130, "<b>100</b>", "", "101"]),
        ("-5", ["(5)", "($5)", "\N{MINUS SIGN}5"], ["5"]),
        ("1,543 million", ["1543", "1543 M"], ["1543 billion", "1,543,000,000"]),
        ("[1.5, 200]", ["[1.5,200]", "1.5 and 200"], ["[200, 1.5]", "[1.5]"]),
        ("[100, 200]", ["[100,200]"], ["[100, 100]"]),
        ("[12.50,310.25]", ["[12.5, 310.25]"], ["[12.50310, 25]"]),
        ("[4321,8765]", ["[4321, 8765]", "[4,321,8,765]"], ["[43218765]"]),
        ("[7, 410250]", ["[7,410,250]", "Totals: [$7,$410,250]"], ["[7, 410, 250]", "7410250"]),
        ("Gold: [1, 2]", ["1, 2"], ["Gold: [2, 1]"]),
        ("[1 and 2]", ["2 and 1"], ["1, 2"]),
        ("7,410,250", ["7410250"], ["7,410,2500"]),
        ("June 9, 1961", ["June 9,1961"], ["June 9,196"]),
        ("March 1977", ["march, 1977"], ["April 1977", "1977", "March 1978"]),
        ("Old Fund (OF)", ['"old  fund"'], ["the old fund", "Old Fund 2", "unable to determine"]),
        ("0", ["0.00"], ["0.01"]),
    ],
)
def test_the_rule(truth, right, wrong):
    assert [score_answer(truth, answer) for answer in [truth, *right]] == [1] * (1 + len(right))
    assert [score_answer(truth, answer) for answer in wrong] == [0] * len(wrong)


def test_the_tolerance_is_relative():
    assert [score_answer("200", answer, 0.01) for answer in ("202", "203")] == [1, 0]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_questions_load_as_a_spreadsheet_saves_them(tmp_path, encoding):
    text = 'sep=;\nUID;Question ;Answer;\n\n7;"A; or é?";"1,5";\n;;;\n'.replace("\n", "\r\n")
    (tmp_path / "q.csv").write_bytes(text.encode(encoding))
    (question,) = read_questions(tmp_path / "q.csv")
    assert (question.uid, question.text, question.answer) == ("7", "A; or é?", "1,5")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"uid,question\n1,a\n", "no header with"),
        (b"uid,question,answer\n1,a,\n", "line 2: it has no answer"),
        (b"uid,question,answer\n1,a,2,602\n", "line 2: it has more cells"),
        (b"uid,question,answer\n1,a,b\n1,c,d\n", "line 3: the uid 1 comes twice"),
        (b"uid,question,answer\n1,caf\xe9,b\n", "save it as CSV UTF-8"),
    ],
)
def test_bad_questions_are_refused_with_the_cause(tmp_path, content, cause):
    (tmp_path / "q.csv").write_bytes(content)
    with pytest.raises(envrig.SetupError, match=cause):
        read_questions(tmp_path / "q.csv")
