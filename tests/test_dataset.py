"""The bridge `dataset:FILE`."""

import collections
import json

import numpy
import pytest

import envrig
from envrig import SetupError
from envrig_adapters.bridges.dataset import bridge
from envrig_adapters.bridges.dataset_tasks import Columns, read_tasks
from envrig_common.conformance import suite
from support import ROOT, proxy, server

EXAMPLE = ROOT / "examples/dataset"
ROWS = [
    {"id": "007", "prompt": 'Say "a, b";\nthen stop.', "answer": "SECRET", "split": "train"},
    {"id": "8", "prompt": "Grüße", "answer": "SECRET too", "split": "test"},
]
COLUMNS = Columns("prompt", "id", "split", "answer", [])
CSV = """\
id,prompt,answer,split
007,"Say ""a, b"";
then stop.",SECRET,train
8,Grüße,SECRET too,test
"""
GRADERS = """
import numpy
from envrig import Verdict
from envrig_server import tool

@tool(name="note")
async def take_note(row, text: str):
    row.setdefault("notes", []).append(text)
    return "Noted."

async def by_answer(row, answer):
    return eval(answer, {"Verdict": Verdict, "numpy": numpy, "notes": row.get("notes")})

def lacking(answer):
    return True
"""


@pytest.fixture
def serve(tmp_path):
    (tmp_path / "Rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in ROWS))
    (tmp_path / "graders.py").write_text(GRADERS)

    def start(function="by_answer", **options):
        options = {"grader": f"{tmp_path}/graders.py:{function}", "id": "id", **options}
        return server(f"dataset:{tmp_path}/Rows.jsonl", options=options)

    return start


@pytest.mark.integration
async def test_the_example_conforms_uses_its_tool_and_keeps_its_answers_to_itself():
    options = {
        "grader": f"{EXAMPLE}/grading.py:grade",
        "id": "id",
        "answer": "answer",
        "tags": "topic",
    }
    async with (
        server(f"dataset:{EXAMPLE}/questions.csv", options=options) as backend,
        proxy(backend) as front,
    ):
        results = [rule async for rule in suite.check(backend.listen, None, 300)]
        assert [rule for rule in results if rule.result == "failed"] == []
        (info,) = await front.client.describe()
        assert (info.name, [tool.name for tool in info.tools]) == (
            "questions",
            ["answer", "count_stock"],
        )
        assert [task.tags for task in await front.client.tasks()][1:3] == [("sums",), ("stock",)]
        assert (await front.admin.verify_reference("questions", "2", 0)).success
        async with await front.client.reset(task="3") as episode:
            assert (await episode.step("count_stock", {"item": 7})).invalid
            assert (
                await episode.step("count_stock", {"item": "lamps"})
            ).observation.text == "7 in stock."
            assert (await episode.step("answer", {"text": "7"})).terminated
            assert (await episode.verify()).success
        async with await front.client.reset(task="2") as episode:
            assert not (await episode.verify()).success
            record = await front.admin.trajectory(episode.id)
        record.ClearField("episode_id")
        assert b"1234" not in record.SerializeToString()
        assert not info.has_solution


async def test_a_grader_gives_a_bool_a_score_or_a_verdict_and_anything_else_is_a_fault(serve):
    async with serve(pass_score="0.5") as backend:

        async def verdict(expression):
            async with await backend.client.reset(task="007") as episode:
                await episode.step("note", {"text": "mine"})
                await episode.step("answer", {"text": expression})
                found = await episode.verify()
                return found.success, found.score

        assert await verdict("notes == ['mine']") == await verdict("notes == ['mine']") == (True, 1)
        assert await verdict("numpy.bool_(False)") == (False, 0)
        assert [await verdict(score) for score in ("0.5", "0.25")] == [(True, 0.5), (False, 0.25)]
        assert await verdict("Verdict(False, 3)") == (False, 3)
        # It also fails on the row's reference, so the answer is not to blame.
        for broken in ("None", "'1'", "1 / 0", "float('nan')"):
            with pytest.raises(envrig.Fault) as raised:
                await verdict(broken)
            assert raised.value.kind == "verifier"
        with pytest.raises(envrig.RequestError, match="no reference"):
            await backend.admin.verify_reference("rows", "007", 0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"function": "by_answr"}, "did you mean 'by_answer'"),
        ({"function": "lacking"}, "must take the row and the answer"),
        ({"prompt": "promt"}, "line 1: it has no column 'promt'; did you mean 'prompt'"),
    ],
)
async def test_a_wrong_option_is_named(serve, options, message):
    with pytest.raises(SetupError, match=message):
        async with serve(**options):
            pass


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", CSV.encode()),
        ("a.CSV", CSV.replace("\n", "\r\n").encode("utf-16")),
        ("a.csv", f"\ufeffMy prompts\n\n{CSV.replace('id,prompt', 'ID, Prompt ')},,,\n".encode()),
        ("a.json", json.dumps(ROWS, indent=2).encode("utf-8-sig")),
        ("a.jsonl", "\r\n\r\n".join(map(json.dumps, ROWS)).encode()),
        ("a.jsonl", "\r".join(map(json.dumps, ROWS)).encode()),
    ],
)
def test_a_file_as_people_save_it_gives_the_same_tasks(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    tasks = read_tasks(tmp_path / name, COLUMNS, 0)
    assert tasks == [envrig.Task(row["id"], row["split"], row) for row in ROWS]


@pytest.mark.outside
def test_parquet_with_chats_for_prompts(tmp_path):
    import pyarrow
    from pyarrow import parquet

    rows = [row | {"prompt": [{"role": "user", "content": row["prompt"]}]} for row in ROWS]
    parquet.write_table(pyarrow.Table.from_pylist(rows), tmp_path / "a.parquet")
    assert [task.data for task in read_tasks(tmp_path / "a.parquet", COLUMNS, 0)] == rows


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (ROWS[0], "an earlier row has the same id"),
        (ROWS[1] | {"prompt": ""}, "its prompt is empty"),
        (ROWS[1] | {"prompt": 5}, "neither text nor a list of messages"),
        ("SECRET", "no JSON object"),
    ],
)
def test_a_bad_row_gets_its_line_and_no_answer_is_quoted(tmp_path, row, message):
    (tmp_path / "a.jsonl").write_text(f"{json.dumps(ROWS[0])}\n{json.dumps(row)}\n")
    with pytest.raises(SetupError, match=f"line 2: .*{message}") as raised:
        read_tasks(tmp_path / "a.jsonl", COLUMNS, 0)
    assert "SECRET" not in str(raised.value)


def test_ids_and_splits_follow_from_the_prompt_and_not_from_the_order(tmp_path):
    def tasks(numbers):
        (tmp_path / "a.jsonl").write_text("\n".join(json.dumps({"q": f"Q{n}"}) for n in numbers))
        found = read_tasks(tmp_path / "a.jsonl", Columns("q", None, None, None, []), 30)
        return {task.id: (task.data["q"], task.split) for task in found}

    once, twice = tasks(range(100)), tasks([*reversed(range(100)), *range(100)])
    assert once.items() < twice.items()
    assert (len(twice), set(twice.values())) == (200, set(once.values()))
    assert 20 < [split for _, split in once.values()].count("test") < 40


def chat(*texts):
    return [{"role": ("user", "assistant")[n % 2], "content": t} for n, t in enumerate(texts)]


def served(file, content=None, **options):
    """Each task's opening, with its split."""
    if content is not None:
        file.write_text(content if isinstance(content, str) else json.dumps(content))
    env = bridge(str(file))(**options)
    return [(env.reset(task, 0), task.split) for task in env.tasks()]


def openings(*args, **options):
    return [text for text, _ in served(*args, **options)]


@pytest.mark.parametrize(
    "cell",
    [
        chat("Two and two?", "SECRET"),
        [*chat("Two and two?", None), {"role": "tool", "content": "SECRET"}, *chat("", "x")[1:]],
        chat([{"type": "text", "text": "Two and two?"}], [{"type": "text", "text": "SECRET"}]),
        [{"from": "human", "value": "Two and two?"}, {"from": "gpt", "value": "SECRET"}],
        [{"role": "USER", "content": "Two and two?"}, {"role": "model", "content": "SECRET"}],
        json.dumps(chat("Two and two?", "SECRET")),
        str(chat("Two and two?", "SECRET")),
        str(numpy.array(chat("Two and two?", "SECRET"))),
    ],
)
def test_the_reply_at_the_end_of_a_chat_is_hidden(tmp_path, cell):
    assert openings(tmp_path / "a.json", [{"prompt": cell}]) == ["Two and two?"]


def test_earlier_replies_and_text_that_looks_like_json_are_shown(tmp_path):
    rows = [{"prompt": chat("One?", "1", "Two?", "SECRET")}, {"prompt": "[1, 2]"}]
    assert openings(tmp_path / "a.json", rows) == ["One?\n\n1\n\nTwo?", "[1, 2]"]


def test_a_dotted_name_leads_into_objects_lists_and_a_tables_json(tmp_path):
    row = {"in": {"turns": chat("Hi?")}, "meta": {"n": 7, "part": "dev"}, "a.b": "Flat?"}
    file = tmp_path / "a.json"
    assert served(file, [row], prompt="in.turns", split="meta.part") == [("Hi?", "dev")]
    assert openings(file, prompt="in.turns.0.content") == ["Hi?"]
    assert openings(file, prompt="a.b") == ["Flat?"]
    assert [task.id for task in bridge(str(file))("a.b", id="meta.n").tasks()] == ["7"]
    assert openings(tmp_path / "a.csv", 'in,n\n"{""q"": ""Hi?""}",1\n', prompt="in.q") == ["Hi?"]
    with pytest.raises(SetupError, match=r"name one of in\.turns"):
        served(file, prompt="in")
    with pytest.raises(SetupError, match=r"did you mean 'in\.turns'"):
        served(file, prompt="in.turn")


@pytest.mark.parametrize(
    "wrap",
    [
        lambda rows: {"canary": "x", "authors": [{"name": "A"}], "examples": rows},
        lambda rows: {"data": {"rows": rows}},
        lambda rows: dict(enumerate(rows)),
    ],
)
def test_rows_under_a_key_are_served(tmp_path, wrap):
    content = wrap([{"prompt": "A?"}, {"prompt": "B?"}])
    assert openings(tmp_path / "a.json", content) == ["A?", "B?"]
    with pytest.raises(SetupError, match="did you mean 'prompt'"):
        served(tmp_path / "a.json", prompt="promt")


@pytest.mark.parametrize(
    "mark",
    [
        lambda split: {"split": split},
        lambda split: {"Split": f" {split.upper()}"},
        lambda split: {"extra_info": {"split": split}},
        lambda split: {"kind": "test", "subset": split},
    ],
)
def test_rows_keep_the_splits_that_the_file_gives_them(tmp_path, mark):
    splits = ["train", "validation", "test"] * 10
    rows = [{"prompt": f"Q{n}"} | mark(split) for n, split in enumerate(splits)]
    assert [split for _, split in served(tmp_path / "a.json", rows)] == splits


def test_keys_and_file_names_mark_splits_too(tmp_path):
    rows = [{"prompt": f"Q{n}"} for n in range(30)]

    def splits(name, content):
        return collections.Counter(split for _, split in served(tmp_path / name, content))

    assert splits("a.json", {"train": rows[:20], "dev": rows[20:]}) == {"train": 20, "dev": 10}
    for name in ("test.json", "gsm8k_Test.json", "validation-00000-of-00001.json"):
        assert splits(name, rows) == {"test": 30}
    assert set(splits("latest.json", rows)) == {"train", "test"}
    assert splits("a.json", [row | {"split": "train"} for row in rows]) == splits("a.json", rows)


def test_a_training_row_that_repeats_a_held_out_question_is_held_out(tmp_path):
    system = {"role": "system", "content": "Be brief."}
    prompts = ["Who  won?", [system, *chat("who won?", "Ann")], "Who lost?"]
    rows = [{"prompt": prompt, "split": "train"} for prompt in prompts]
    found = served(tmp_path / "a.json", [*rows, {"prompt": "Who won?", "split": "dev"}])
    assert [split for _, split in found] == ["dev", "dev", "train", "dev"]
