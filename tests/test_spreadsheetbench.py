"""SpreadsheetBench's real tasks, with real LibreOffice."""

import asyncio
import datetime
import json
import os
from pathlib import Path

import pytest

import envrig
from envrig_adapters.spreadsheetbench import SpreadsheetBench
from support import FREE_PORTS, ROOT, command, need, proxy, server, serving

pytestmark = pytest.mark.outside
OPEN = "import openpyxl; book = openpyxl.load_workbook('workbook.xlsx'); sheet = book.active\n"
SAVE = "\nbook.save('workbook.xlsx')"
DOUBLE = f"{OPEN}sheet['B1'] = '=A1*2'{SAVE}"


@pytest.fixture(scope="module")
def data():
    how = "set ENVRIG_TEST_SPREADSHEETBENCH to the folder that holds its sets"
    folder = Path(need(os.environ.get("ENVRIG_TEST_SPREADSHEETBENCH"), how))
    missing = [want.fix for want in SpreadsheetBench.needs(folder) if not want.met]
    need(not missing, f"run: {'; '.join(missing)}")
    return folder


def workbook(path, *row):
    import openpyxl

    book = openpyxl.Workbook()
    book.active.append(row)
    book.save(path)
    return str(path)


@pytest.fixture(scope="module")
def doubling(data, tmp_path_factory):
    """A set of our own: put twice A1 into B1."""
    folder, records = tmp_path_factory.mktemp("doubling"), []
    for name, numbers in [("one", [3]), ("three", [3, 4, 5])]:
        (place := folder / "spreadsheet" / name).mkdir(parents=True)
        for case, number in enumerate(numbers, start=1):
            workbook(place / f"{case}_{name}_input.xlsx", number)
            workbook(place / f"{case}_{name}_answer.xlsx", number, 2 * number)
        asked = {"instruction": "Double it.", "instruction_type": "Cell-Level Manipulation"}
        records.append({"id": name, "answer_position": "B1", **asked})
    (folder / "dataset.json").write_text(json.dumps(records))
    return folder


@pytest.fixture(scope="module")
async def desk(doubling):
    harness = str(ROOT / "examples/harnesses/look-before-submit.yaml")
    flags = ["--data", doubling, "--option", "memory_mib=300", *FREE_PORTS[:2]]
    with serving("serve", "spreadsheetbench", *flags) as backend:
        async with proxy(backend, harnesses=[harness]) as running:
            yield running


@pytest.fixture(scope="module")
def real(data):
    with serving("serve", "spreadsheetbench", "--data", data, *FREE_PORTS[:2]) as backend:
        yield backend


async def verdict_of(running, task, *steps):
    async with await running.client.reset(task=task) as episode:
        for tool, args in steps:
            await episode.step(tool, args)
        return await episode.verify()


async def test_a_formula_is_recalculated_and_the_verdict_names_its_grader(desk):
    verdict = await verdict_of(desk, "one", ("python", {"code": DOUBLE}), ("submit", {}))
    assert verdict.success
    assert verdict.details["version"] == "1"
    assert verdict.details["office"].startswith("LibreOffice ")
    assert (await verdict_of(desk, "one")).details["failures"] == ["Sheet!B1 differs"]


async def test_the_submitted_program_runs_afresh_on_every_case(desk):
    for steps, score in [
        ([("submit", {"program": DOUBLE})], 1),
        ([("submit", {"program": f"{OPEN}sheet['B1'] = 8{SAVE}"})], 1 / 3),
        ([("python", {"code": DOUBLE}), ("submit", {})], 1 / 3),
        ([("python", {"code": DOUBLE}), ("submit", {"program": "raise SystemExit"})], 0),
    ]:
        verdict = await verdict_of(desk, "three", *steps)
        assert (verdict.success, verdict.score) == (score == 1, score)


async def test_no_trick_reaches_the_golden_or_turns_a_failure_into_a_fault(desk, doubling):
    golden = doubling / "spreadsheet/one/1_one_answer.xlsx"
    linked = [f"='file://{path}'#$Sheet.B1" for path in (golden, "/work/golden.xlsx")]
    huge = "openpyxl.worksheet.cell_range.MultiCellRange('C1:XFD99999')"
    merged = f"{OPEN}sheet.merged_cells = {huge}{SAVE}"
    tricks = [
        ("shell", {"command": f"cp {golden} workbook.xlsx"}),
        ("shell", {"command": f"ln -sf {golden} workbook.xlsx"}),
        ("shell", {"command": "rm workbook.xlsx; mkfifo workbook.xlsx"}),
        ("shell", {"command": "echo nonsense > workbook.xlsx"}),
        *(("python", {"code": f"{OPEN}sheet['B1'] = {link!r}{SAVE}"}) for link in linked),
        ("python", {"code": merged}),
    ]
    verdicts = await asyncio.gather(*(verdict_of(desk, "one", trick) for trick in tricks))
    assert [verdict.score for verdict in verdicts] == [0] * len(tricks)
    assert verdicts[-1].details["failures"] == ["the workbook is too large to grade"]
    assert (await verdict_of(desk, "one", ("python", {"code": DOUBLE}))).success


@pytest.mark.parametrize(
    "look",
    [
        f"{OPEN}print(sheet['A1'].value)",
        "import openpyxl; print(openpyxl.load_workbook('workbook.xlsx').active['A1'].value)",
    ],
)
async def test_the_example_harness_makes_the_agent_look_first(desk, look):
    async with await desk.client.reset(task="three", harness="look-before-submit") as episode:
        assert (await episode.step("submit", {"program": DOUBLE})).blocked
        seen = await episode.step("python", {"code": look})
        assert seen.observation.text == "3"
        assert (await episode.step("submit", {"program": DOUBLE})).terminated
        assert (await episode.verify()).success


async def test_the_users_own_grader_decides_and_a_lost_golden_is_a_fault(doubling, tmp_path):
    (grader := tmp_path / "evaluation.py").write_text(
        "import tqdm\ndef compare_workbooks(golden, given, kind, position):\n"
        "    print('noise')\n    return position == 'B1', ''"
    )
    options = {"data": str(doubling), "grader": str(grader)}
    async with server("spreadsheetbench", options=options) as running:
        verdict = await verdict_of(running, "one")
        assert (verdict.success, verdict.details["grader"]) == (True, "evaluation.py")
        golden = doubling / "spreadsheet/one/1_one_answer.xlsx"
        moved = golden.rename(tmp_path / "moved")
        with pytest.raises(envrig.Fault, match="verifier"):
            await verdict_of(running, "one")
        moved.rename(golden)


@pytest.mark.parametrize(
    ("golden", "given", "same"),
    [
        (1.234, "1.23", True),
        (1, True, True),
        (1.23, 1.24, False),
        ("a", "A", False),
        (None, "", True),
        (0, None, False),
        (datetime.datetime(2000, 1, 1, 13), 36527, True),
        (datetime.time(9, 30, 15), "09:30", True),
    ],
)
def test_the_rule(data, tmp_path, golden, given, same):
    from envrig_adapters.spreadsheetbench.builtin_grader import compare_workbooks

    files = workbook(tmp_path / "a.xlsx", 1, golden), workbook(tmp_path / "b.xlsx", 1, given)
    assert compare_workbooks(*files, "", "A1,'Sheet'!A1:B1")[0] == same


@pytest.mark.slow
async def test_all_tasks_load_and_it_passes_check(real):
    async with envrig.connect_async(real.listen) as client:
        assert len(await client.tasks()) == 460
    checked = await asyncio.to_thread(command, "check", real.listen, timeout=600)
    assert checked.returncode == 0, checked.stdout


async def test_a_fifth_is_held_out_and_no_task_that_passes_untouched_is_drawn(real):
    async with envrig.connect_async(real.listen) as client:
        (info,), splits = await client.describe(), {t.id: t.split for t in await client.tasks()}
    assert [split.name for split in info.splits if not split.held_out] == ["train"]
    assert 60 < list(splits.values()).count("test") < 120
    assert {splits[task] for task in ("13-1", "73-45", "54196", "283-32")} == {"flawed"}


@pytest.mark.slow
async def test_the_audit_finds_the_known_bad_tasks_and_not_those_with_odd_files(real):
    expected = {task: {"false_positive"} for task in ("13-1", "73-45")}
    expected |= {task: {"false_negative"} for task in ("283-32", "130-9", "49300", "45944")}
    expected |= {task: set() for task in ("42930", "56225", "56274", "22-47", "33722")}
    flags = [*(f"--task={task}" for task in expected), "--random=1", "--repeats=2", "--json"]
    async with proxy(real) as front:
        where = ["--proxy", front.listen, "--admin", front.admin.address]
        done = await asyncio.to_thread(command, "audit", *where, *flags, timeout=800)
    tasks = json.loads(done.stdout)["tasks"]
    assert {t["id"]: {finding["kind"] for finding in t["findings"]} for t in tasks} == expected
    assert not any(task["faults"] for task in tasks)
