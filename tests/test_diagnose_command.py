"""`envrig diagnose`, on a real proxy's episodes and on the rigger's folder."""

import asyncio
import json
import re
import shutil
import types

import pytest

import envrig
from envrig import Action
from envrig.protocol.replay import CHECK_GROUP
from envrig_adapters.desk import Clerk
from envrig_adapters.desk.tickets import make_ticket
from envrig_rigger.play.runner import EpisodeRunner
from envrig_rigger.policies.plugin import PluginPolicy
from in_memory import proxy, server
from rigger_support import in_process, rig_vault
from support import command, contract, described

FLAWS = {"gives-up-after-error", "skips-call", "leaves-work-undone"}


@pytest.fixture(scope="module")
async def desk(tmp_path_factory):
    """A proxy whose store has a flawed clerk's episodes, a check, and a held-out episode."""
    store = tmp_path_factory.mktemp("diagnose") / "store.db"
    async with (
        server("envrig_adapters.desk:Desk") as backend,
        proxy(backend, store=str(store)) as running,
    ):
        runner = EpisodeRunner(running.client, running.admin, await described(running, "desk"), 16)
        clerk = PluginPolicy.load(f"envrig_adapters.desk:{Clerk.__name__}", 16)
        plays = [(f"ticket-{n}", attempt, None) for n in range(30) for attempt in range(3)]
        plays += [("ticket-0", 9, CHECK_GROUP), ("ticket-40", 0, None)]
        await asyncio.gather(*(runner.play(clerk, t, 0, None, n, group) for t, n, group in plays))
        await clerk.aclose()
        blocked = contract({"when": {"tool": "find_user"}, "block": "Error: closed today."})
        episode = await running.under(blocked, env="desk", task="ticket-1")
        email = re.search(r"(\S+@\S+):", episode.observation.text)[1]
        await episode.step(Action("find_user", {"email": email}))
        await episode.verify()
        yield types.SimpleNamespace(store=store, admin=running.admin.address)


async def diagnosed(*args):
    return json.loads(await asyncio.to_thread(in_process, "diagnose", "--json", *args))


@pytest.mark.integration
async def test_a_store_and_its_proxy_give_the_same_diagnosis(desk):
    stored = await diagnosed("--store", desk.store)
    assert {weakness["name"] for weakness in stored["weaknesses"][:3]} == FLAWS
    assert (stored["episodes"], stored["held_out"]) == (90, 0)
    assert "closed today" not in json.dumps(stored)
    flags = "diagnose", "--json", "--admin", desk.admin, "--no-replay"
    assert json.loads((await asyncio.to_thread(command, *flags)).stdout) == stored
    text = await asyncio.to_thread(in_process, "diagnose", "--store", desk.store)
    assert "Does not call `get_order` first" in text
    assert all(mark in text for mark in ("  >- ", "   + escalate_order(", "not replayed"))


async def test_held_out_episodes_are_read_only_when_asked_for_and_checks_never(desk):
    with pytest.raises(envrig.SetupError, match="1 held-out episode; --allow-held-out"):
        await diagnosed("--store", desk.store, "--task", "ticket-40")
    assert (await diagnosed("--store", desk.store, "--allow-held-out"))["held_out"] == 1
    with pytest.raises(envrig.SetupError, match="no such episode"):
        await diagnosed("--store", desk.store, "--group", CHECK_GROUP)


async def test_a_named_harness_is_diagnosed_alone(desk):
    (weakness,) = (await diagnosed("--store", desk.store, "--harness", "test"))["weaknesses"]
    assert weakness["meaning"] == "Gives up after `find_user` answers `Error: closed today.`"


async def test_a_file_of_solutions_stands_in_for_successes(desk, tmp_path):
    ticket = next(n for n in range(30) if len(make_ticket(n).writes) == 2)
    actions = [{"tool": write.tool, "args": write.args} for write in make_ticket(ticket).writes]
    file = tmp_path / "solutions.jsonl"
    file.write_text(json.dumps({"task": f"ticket-{ticket}", "actions": actions}))
    flags = ["--store", desk.store, "--task", f"ticket-{ticket}", "--solutions", file]
    meanings = [weakness["meaning"] for weakness in (await diagnosed(*flags))["weaknesses"]]
    assert any(f"a call of `{actions[1]['tool']}` is missing" in text for text in meanings)
    file.write_text("{")
    with pytest.raises(envrig.SetupError, match=r"solutions\.jsonl:1"):
        await diagnosed(*flags)


@pytest.mark.integration
async def test_a_riggers_folder_gives_its_diagnosis_finished_or_not(vaults, tmp_path):
    results = await rig_vault(vaults, "Trusting", tmp_path / "out", task_ids=["2"])
    assert (await diagnosed(tmp_path / "out"))["weaknesses"] == results.summary()["weaknesses"]
    shutil.copy(tmp_path / "out" / "journal.jsonl", tmp_path)
    assert (await diagnosed(tmp_path))["episodes"] == results.records[0].bare.tally.total
    with pytest.raises(envrig.SetupError, match="name the --out folder"):
        await diagnosed(tmp_path / "elsewhere")


@pytest.mark.integration
def test_a_run_proves_its_repairs_and_its_store_keeps_the_proofs_apart(tmp_path):
    store, clerk = tmp_path / "store.db", "envrig_adapters.desk:Clerk"
    playing = "--policy", clerk, "--split", "train", "--tasks", "10", "--rollouts", "4"
    run = command("run", "envrig_adapters.desk:Desk", *playing, "--store", store, "--json")
    top = json.loads(run.stdout)["weaknesses"][0]
    assert top["proven"] == top["rollouts"] > 0
    assert any(row["failing"] != row["repaired"] for row in top["examples"][0]["proof"])
    stored = json.loads(in_process("diagnose", "--json", "--store", store))
    assert (stored["episodes"], stored["replays"]) == (40, 0)
    assert stored["weaknesses"][0]["proven"] == top["proven"]
    assert len(in_process("export", "--store", store).splitlines()) == 40
    assert in_process("export", "--store", store, "--group", CHECK_GROUP)


@pytest.mark.integration
async def test_a_running_proxy_replays_the_failures_also_under_their_harness(desk):
    async def asked(*flags):
        done = await asyncio.to_thread(command, "diagnose", "--json", "--admin", desk.admin, *flags)
        return json.loads(done.stdout)

    report = await asked()
    assert len(report["repairs"]) == report["episodes"] - report["successes"]
    assert {weakness["name"] for weakness in report["weaknesses"][:3]} == FLAWS
    async with envrig.connect_async(desk.admin) as client:
        for repair in report["repairs"][::8]:
            async with await client.reset(task=repair["task"], group=CHECK_GROUP) as episode:
                for action in repair["actions"]:
                    await episode.step(Action(**action))
                assert (await episode.verify()).success
    (repair,) = (await asked("--harness", "test"))["repairs"]
    assert repair["proven"]
