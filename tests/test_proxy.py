"""The proxy's backends, admin services and store."""

import asyncio
import contextlib
import json
import sqlite3

import pytest

import envrig
from envrig.transport.channel import aio_channel
from envrig.v1 import admin_pb2 as admin
from envrig.v1 import admin_pb2_grpc
from envrig.v1 import values_pb2 as pb
from envrig_common.conformance.probe import unary
from envrig_server.host.session import HostedSession
from envrig_server.store.export import Selection, exported
from envrig_server.store.reader import open_reader
from support import add, chain, contract, eventually, proxy, server, stage


async def call(address, service, method, **fields):
    async with aio_channel(address) as channel:
        stub = getattr(admin_pb2_grpc, f"{service}ServiceStub")(channel)
        return await unary(stub, method, getattr(admin, f"{method}Request")(**fields), 30)


def records(path, **filters):
    with open_reader(path) as reader:
        return list(exported(reader, Selection(admin.ListTrajectoriesRequest(**filters))))


async def test_backends_are_named_and_env_is_needed_only_among_several(tally):
    async with proxy(f"one={tally.listen}", f"two={tally.listen}") as site:
        assert [info.name for info in await site.client.describe()] == ["one", "two"]
        assert (await site.client.reset("two", "1")).env == "two"
        assert len(await site.client.tasks("one", "train")) == 9
        with pytest.raises(envrig.RequestError, match="one of one, two"):
            await site.client.reset(task="1")
        async with proxy(f"two={site.listen}") as outer:
            assert (await outer.client.reset(task="1")).env == "two"
    with pytest.raises(envrig.SetupError, match="two backends serve 'tally'"):
        async with proxy(tally, tally):
            pass


async def test_a_verdict_is_forwarded_byte_for_byte_even_with_fields_from_the_future(
    rig, monkeypatch
):
    future = (
        pb.Verdict(success=True, details_json='{ "a":1.0 }').SerializeToString() + b"\xf8\x07\x01"
    )

    async def verify(self):
        return pb.Verdict.FromString(future)

    monkeypatch.setattr(HostedSession, "verify", verify)
    episode = await rig.under(stage(add(1)), contract({"append": "!"}))
    assert (await episode._remote.verify()).SerializeToString() == future
    assert await episode.verify() == envrig.Verdict(True, 1.0, {"a": 1.0})


async def test_proxies_stack_and_harness_group_and_note_are_never_forwarded(tally, tmp_path):
    async with (
        proxy(tally, store=str(tmp_path / "db")) as inner,
        proxy(inner.admin.address) as outer,
    ):
        episode = await outer.under({"stage": {"expert": {"leave": 1}}}, task="20", group="g")
        await episode.step("add", {"n": 1}, note="my reasoning")
        assert (await episode.verify()).success
        mine = await outer.admin.trajectory(episode.id)
        assert (mine.harness, mine.group, mine.steps[1].note) == ("test", "g", "my reasoning")
        *_, theirs = records(tmp_path / "db")
        assert (theirs["harness"], theirs["group"], len(theirs["steps"])) == (None, None, 20)
        assert theirs["steps"][-1]["note"] is None
        assert theirs["episode_id"] != episode.id


async def test_the_agents_address_serves_nothing_privileged(rig):
    for service, method in [
        ("Inspection", "GetExpertAction"),
        ("Inspection", "GetState"),
        ("Harness", "ListHarnesses"),
        ("Trajectory", "ListTrajectories"),
    ]:
        with pytest.raises(envrig.RequestError) as raised:
            await call(rig.listen, service, method)
        assert raised.value.code == "UNIMPLEMENTED"
    async with proxy(f"tally={rig.listen}") as outer:
        assert not (await outer.client.describe())[0].has_expert


async def test_the_expert_and_state_are_those_of_the_current_leg(rig):
    episode = await rig.under(chain({"task": "2", "layers": [stage(add(5))]}), task="1")
    await episode.step("add", {"n": 1})
    assert (await rig.admin.expert(episode.id)).args_json == '{"n":-1}'
    assert await rig.admin.state(episode.id) == '{"total":5}'
    assert not (await rig.admin.verify_reference("quitter", "2", 0)).success


async def test_replacing_a_harness_changes_no_open_or_recorded_episode(tally, tmp_path):
    async with proxy(tally, store=str(tmp_path / "db")) as site:
        old = await site.put(contract({"append": "old"}))
        episode = await site.client.reset(task="9", harness="test")
        new = await site.put(contract({"append": "new"}))
        await site.put(name="gone")
        await call(site.admin.address, "Harness", "DeleteHarness", name="gone")
        assert (await episode.step("add", {"n": 1})).observation.text == "Total: 1.\nold"
    async with proxy(tally, store=str(tmp_path / "db")) as site:
        listed = await call(site.admin.address, "Harness", "ListHarnesses")
        assert [(h.name, h.digest) for h in listed.harnesses] == [("test", new)]
        assert (await site.admin.trajectory(episode.id)).harness_digest == old
        kept = await call(site.admin.address, "Harness", "GetHarness", harness=old)
        assert json.loads(kept.harness.content_json)["layers"] == [contract({"append": "old"})]
        assert (await site.client.reset(task="9", harness=old)).observation.text.endswith("old")


async def test_the_record_has_both_sides_of_every_step_before_the_reply_comes(tally, tmp_path):
    rules = [{"when": {"tool": "say"}, "block": "No."}, {"when": {"from_step": 2}, "truncate": 3}]
    async with proxy(tally, store=str(tmp_path / "db")) as site:
        episode = await site.under(stage(add(4)), contract(*rules), task="5", seed=3, group="g")
        await episode.step("say", {"text": "hi"})
        assert [len(record["steps"]) for record in records(tmp_path / "db")] == [1]
        twin = await episode.fork()
        await episode.step("add", {"n": 1})
        await episode.verify()
        record, forked = records(tmp_path / "db")
    assert (record["task"], record["seed"], record["group"], record["harness"]) == (
        "5",
        3,
        "g",
        "test",
    )
    assert (record["ending"], record["verdict"]["success"], record["held_out"]) == (
        "verified",
        True,
        False,
    )
    staged = [
        (c["action"], c["observation"]["text"], c["by_harness"]) for c in record["reset"]["calls"]
    ]
    assert staged == [(None, "Reach 5.", False), (add(4), "Total: 4.", True)]
    blocked, played = record["steps"]
    assert (blocked["calls"], blocked["fired"]) == ([], ["layers[1].contract.rules[0]"])
    assert (played["observation"]["text"], played["fired"]) == (
        "Tot",
        ["layers[1].contract.rules[1]"],
    )
    assert played["calls"][0]["observation"]["text"] == "Total: 5."
    assert (forked["episode_id"], forked["forked_from"]) == (twin.id, episode.id)
    assert (forked["group"], forked["ending"], forked["steps"]) == (None, None, [blocked])


@pytest.mark.integration
async def test_every_ending_is_recorded_and_only_a_verified_one_has_a_verdict(tmp_path):
    path = tmp_path / "db"
    async with (
        server("Unruly") as unruly,
        server("Lasting") as lasting,
        proxy(unruly, lasting, store=str(path), lease=1.5) as site,
    ):
        with pytest.raises(envrig.Fault):
            await site.client.reset("unruly", "crash")
        crashed = await site.client.reset("unruly", "1")
        with pytest.raises(envrig.Fault):
            await crashed.step("crash")
        await (await site.client.reset("unruly", "1")).close()
        (await site.client.reset("unruly", "1"))._remote._stop_renewing()
        await eventually(lambda: records(path)[-1]["ending"])
        site.client._open.discard(await site.client.reset("lasting", "1"))
    kept = records(path)
    assert [r["ending"] for r in kept] == ["faulted", "faulted", "closed", "expired", "interrupted"]
    assert [r["verdict"] for r in kept] == [None] * 5
    assert kept[1]["fault"]["kind"] == "environment"
    assert [(s["action"]["tool"], s["observation"]) for s in kept[1]["steps"]] == [("crash", None)]


async def test_an_episode_that_reaches_a_held_out_leg_is_held_out(rig):
    episode = await rig.under(chain({"task": "20"}), task="1")
    assert not (await rig.admin.trajectory(episode.id)).held_out
    await episode.step("add", {"n": 1})
    assert (await rig.admin.trajectory(episode.id)).held_out


async def test_trajectories_are_paged_and_filtered(rig):
    group = "it's; a group"
    ids = [(await rig.client.reset("tally", "1", group=group)).id for _ in range(5)]
    listed, token = [], ""
    for size in (2, 2, 1):
        request = {"group": group, "page_size": 2, "page_token": token}
        page = await call(rig.admin.address, "Trajectory", "ListTrajectories", **request)
        assert len(page.trajectories) == size
        listed += [trajectory.episode_id for trajectory in page.trajectories]
        token = page.next_page_token
    assert (listed, token) == (ids, "")


@pytest.mark.integration
async def test_a_proxy_renews_its_legs_while_the_agent_thinks():
    async with server("Tally", lease=1) as backend, proxy(backend) as site:
        episode = await site.client.reset(task="1")
        await asyncio.sleep(1.7)
        assert (await episode.step("add", {"n": 1})).terminated


async def test_a_file_that_is_not_this_proxys_store_is_refused_and_left_alone(tally, tmp_path):
    (tmp_path / "text").write_text("My notes, which are no database at all.")
    async with proxy(tally, store=str(tmp_path / "newer")):
        pass
    for name, script in [("other", "CREATE TABLE mine (x)"), ("newer", "PRAGMA user_version = 99")]:
        with contextlib.closing(sqlite3.connect(tmp_path / name)) as database:
            database.executescript(script)
    causes = {"text": "not a database", "other": "not an envrig", "newer": "upgrade"}
    for name, cause in causes.items():
        before = (tmp_path / name).read_bytes()
        with pytest.raises(envrig.SetupError, match=cause):
            async with proxy(tally, store=str(tmp_path / name)):
                pass
        assert (tmp_path / name).read_bytes() == before


async def test_a_store_that_another_proxy_has_open_is_refused(tally, tmp_path):
    async with proxy(tally, store=str(tmp_path / "busy")):
        with pytest.raises(envrig.SetupError, match="another"):
            async with proxy(tally, store=str(tmp_path / "busy")):
                pass


async def test_a_picture_that_a_harness_leaves_alone_is_stored_once(tmp_path):
    path = tmp_path / "db"
    async with server("Unruly") as backend, proxy(backend, store=str(path)) as site:
        episode = await site.under(contract({"append": "!"}), env="unruly")
        await episode.step("picture", {"size": 1_000_000})
        (_, step) = (await site.admin.trajectory(episode.id)).steps
    given, shown = step.calls[0].result.observation, step.result.observation
    assert (given.text, shown.text) == ("A picture.", "A picture.\n!")
    assert given.parts == shown.parts == [pb.Part(media_type="image/png", data=b"\x89" * 1_000_000)]
    assert path.stat().st_size < 1_500_000
