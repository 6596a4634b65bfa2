"""`envrig solve` fills a file, and `export --chat` turns its grounded solutions into examples."""

import asyncio
import json

import pytest

from envrig import Fault, SetupError
from envrig_rigger.options import SolutionOptions
from envrig_rigger.play.runner import EpisodeRunner
from envrig_rigger.records import TaskRecord
from envrig_rigger.solutions.bank import SolutionBank
from envrig_rigger.solutions.job import SolveJob, solve
from envrig_rigger.solutions.sources import open_sources
from in_memory import proxy, server
from rigger_support import in_process, rig_vault
from scripted_model import calling
from support import ROOT, command, described

SHOP = f"{ROOT}/tests/shop.py"


@pytest.fixture(scope="module")
async def shop():
    async with server(f"{SHOP}:Shop") as backend, proxy(backend) as running:
        yield running


async def run(shop, out, task_ids=(), concurrency=16, **options):
    chosen = SolutionOptions(**options)
    job = SolveJob(out=out, options=chosen, task_ids=task_ids, concurrency=concurrency)
    return (await solve(shop.client, shop.admin, await described(shop, "shop"), job)).summary()


def exported(file, *more):
    text = in_process("export", "--chat", "--solutions", file, *more)
    return list(map(json.loads, text.splitlines()))


async def test_only_grounded_solutions_of_training_tasks_become_examples(shop, tmp_path):
    out, where = tmp_path / "bank.jsonl", ["--proxy", shop.listen, "--admin", shop.admin.address]
    done = await asyncio.to_thread(command, "solve", "--out", out, *where)
    assert "Solved 4 of 6 tasks: 4 from the environment." in done.stdout
    assert "never exported: secret\nUnsolved: unlisted, wrong" in done.stdout
    assert "held" not in out.read_text()
    assert len(exported(out)) == 3
    (chat,) = exported(out, "--task", "bob")
    system, user, *turns = chat["messages"]
    assert "Refund the customer's order" in system["content"]
    assert "bob@example.com" in user["content"]
    calls = [turn["tool_calls"][0]["function"]["name"] for turn in turns[::2]]
    assert calls == ["find_user", "orders", "refund", "finish"]
    results = [turn["content"] for turn in turns[1::2]]
    assert results == ["user_id: usr_901", "order_id: ord_4711", "Refunded."]
    assert len(chat["tools"]) == 7
    again = await run(shop, tmp_path / "again.jsonl", ["bob"], file=out)
    assert (again["solved"], again["failed_lines"]) == (1, [])


@pytest.mark.integration
async def test_a_run_resumes_and_the_teacher_gets_only_the_tasks_that_need_it(shop, tmp_path):
    whole, cut = tmp_path / "whole.jsonl", tmp_path / "cut.jsonl"
    await run(shop, whole)
    cut.write_bytes(whole.read_bytes()[:2000])
    await run(shop, cut, concurrency=1)
    assert cut.read_text() == whole.read_text()
    idle = {"teacher": f"{SHOP}:Idler", "teacher_rollouts": 2}
    assert (await run(shop, cut, **idle))["teacher_rollouts"] == 3 * 2
    assert (await run(shop, cut, **idle))["teacher_rollouts"] == 0
    taught = await run(shop, cut, ["ann", "unlisted", "wrong"], teacher=f"{SHOP}:Clerk")
    assert (taught["sources"], taught["teacher_rollouts"]) == ({"environment": 1, "teacher": 2}, 2)
    assert len(cut.read_text().splitlines()) == 6


async def test_a_model_teacher_has_its_own_endpoint_and_its_outage_is_not_remembered(
    shop, tmp_path, model
):
    chat = model.settings(retries=0)
    teacher = {"teacher": "openai:big", "teacher_chat": chat, "teacher_rollouts": 1}
    model.script = [503]
    with pytest.raises(Fault, match="The same command resumes"):
        await run(shop, tmp_path / "bank.jsonl", ["unlisted"], **teacher)
    runner = EpisodeRunner(shop.client, shop.admin, await described(shop, "shop"), 1)
    async with open_sources(SolutionOptions(**teacher), shop.admin, 1, is_live=True) as sources:
        bank = SolutionBank(runner, None, sources=sources)
        assert await bank.solve(TaskRecord("unlisted", 0)) is None
        assert "the teacher was cut short on 1 task" in bank.report.warnings()[0]
        refund = calling("refund", '{"order_id": "ord_4711"}')
        model.requests, model.script = [], [refund, calling("finish", '{"message": "It is done."}')]
        assert (await bank.solve(TaskRecord("unlisted", 0))).source == "teacher"
        assert bank.report.spent["teacher_tokens"] == 200


async def test_a_users_own_file_is_never_overwritten_or_exported_unchecked(shop, tmp_path):
    (own := tmp_path / "own.jsonl").write_text(text := '{"task": "ann", "actions": []}')
    with pytest.raises(SetupError, match=r"own\.jsonl:1 was not written by"):
        await run(shop, own)
    with pytest.raises(SetupError, match=r"own\.jsonl:1 has not been checked by replay"):
        exported(own)
    assert own.read_text() == text
    with pytest.raises(SetupError, match="'held' is held out"):
        await run(shop, tmp_path / "bank.jsonl", ["held"])


async def test_a_searchs_example_keeps_its_pictures_and_a_trivial_win_is_none(tmp_path):
    options = SolutionOptions(search_steps=2000)
    job = SolveJob(out=tmp_path / "bank.jsonl", options=options, task_ids=["deep", "idle"])
    async with server(f"{SHOP}:Maze") as backend, proxy(backend) as maze:
        info = await described(maze, "maze")
        await solve(maze.client, maze.admin, info, job)
        resumed = (await solve(maze.client, maze.admin, info, job)).summary()
    assert ([task["id"] for task in resumed["weak_verifiers"]], resumed["search_steps"]) == (
        ["idle"],
        0,
    )
    (chat,) = exported(job.out)
    assert chat["messages"][1]["content"][1]["image_url"]["url"] == "data:image/png;base64,iVBORw=="


async def test_rig_warns_of_lines_that_it_cannot_use(shop, tmp_path):
    (file := tmp_path / "own.jsonl").write_text('{"task": "held", "actions": []}')
    settings = {"solutions": SolutionOptions(file=file), "task_ids": ["ann"], "budget": 2}
    results = await rig_vault(shop, f"{SHOP}:Idler", tmp_path / "out", "shop", **settings)
    assert f"{file} names 1 task that shop lacks or holds out, such as 'held'" in results.warnings
