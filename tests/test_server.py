"""The environment server, under each isolation."""

import asyncio
import gc
import os

import grpc
import pytest

import envrig
from envrig.protocol import statuses
from envrig.protocol.limits import Limits
from envrig.transport.channel import aio_channel
from envrig.v1 import environment_pb2 as rpc
from envrig.v1 import values_pb2 as pb
from envrig_common.conformance.probe import stub, unary
from support import alive, eventually, server


@pytest.fixture(scope="module", params=["inline", "thread", "process"])
async def unruly(request):
    async with server("Unruly", isolation=request.param) as running:
        yield running


async def test_an_episode_runs_to_its_verdict(unruly):
    async with await unruly.client.reset(task="3", seed=5) as episode:
        assert episode.observation.text == "Reach 3."
        assert episode.observation.data == {"total": 0, "seed": 5}
        first = await episode.step("add", {"n": 2})
        last = await episode.step(episode.observation.choices[0])
        assert (first.reward, first.terminated, last.terminated) == (0.5, False, True)
        details = {"trail": [2, 1], "big": 2**60 + 1}
        assert await episode.verify() == envrig.Verdict(True, 1.0, details)


async def test_describe_gives_what_the_class_declares(tally):
    (info,) = await tally.client.describe()
    assert (info.name, info.replay, info.max_steps, info.has_expert) == ("tally", "exact", 12, True)
    assert info.instructions == "Add numbers until the total equals the goal."
    assert [(s.name, s.held_out, s.task_count) for s in info.splits] == [
        ("train", False, 9),
        ("test", True, 2),
    ]
    assert [tool.name for tool in info.tools] == ["add", "say", "give_up"]
    assert info.tools[0].parameters == {
        "type": "object",
        "properties": {"n": {"type": "integer"}},
        "required": ["n"],
        "additionalProperties": False,
    }
    assert info.state_schema["properties"] == {"total": {"type": "integer"}}


async def test_a_tasks_data_never_leaves_the_server(tally):
    assert await tally.client.tasks(split="test") == [
        envrig.Task("20", "test"),
        envrig.Task("crash", "test"),
    ]


@pytest.mark.parametrize(
    ("tool", "args", "hint"),
    [
        ("subtract", {}, "The tools are: add, say"),
        ("add", {}, "n: Field required"),
        ("add", {"n": "2"}, "valid integer"),
        ("add", {"n": 1, "m": 2}, "m: Extra inputs"),
        ("say", {"text": "\ud800"}, "not JSON"),
        ("add", {"n": eval("[" * 70 + "]" * 70)}, "json_depth (64)"),
    ],
)
async def test_a_mistake_is_an_observation_and_the_episode_goes_on(unruly, tool, args, hint):
    async with await unruly.client.reset(task="1") as episode:
        choices = episode.observation.choices
        step = await episode.step(tool, args)
        assert step.invalid
        assert hint in step.observation.text
        assert step.observation.choices == choices
        assert (await episode.step("add", {"n": 1})).terminated


@pytest.mark.parametrize(("tool", "cause"), [("crash", "broken on purpose"), ("quit", "3")])
async def test_a_crash_is_a_fault_and_never_a_score(unruly, tool, cause):
    async with await unruly.client.reset(task="1") as episode:
        for call in (episode.step(tool), episode.step("add", {"n": 1}), episode.verify()):
            with pytest.raises(envrig.Fault, match=cause) as raised:
                await call
            assert (raised.value.kind, raised.value.retryable) == ("environment", False)
    async with await unruly.client.reset(task="1") as episode:
        assert (await episode.step("add", {"n": 1})).terminated


@pytest.mark.parametrize("how", ["raises", "forgets", "nan", "unsure"])
async def test_a_broken_verifier_is_a_verifier_fault(unruly, how):
    async with await unruly.client.reset(task="1") as episode:
        await episode.step("spoil_verifier", {"how": how})
        with pytest.raises(envrig.Fault) as raised:
            await episode.verify()
        assert raised.value.kind == "verifier"


async def test_an_11_mb_picture_arrives(unruly):
    async with await unruly.client.reset(task="1") as episode:
        step = await episode.step("picture", {"size": 11_000_000})
        assert step.observation.parts == [envrig.Part("image/png", b"\x89" * 11_000_000)]


async def test_a_slow_async_step_delays_no_other_episode(unruly, tmp_path):
    async with (
        await unruly.client.reset(task="5") as slow,
        await unruly.client.reset(task="1") as fast,
    ):
        waiting = asyncio.create_task(slow.step("wait_for", {"path": str(tmp_path / "go")}))
        assert (await fast.step("add", {"n": 1})).terminated
        assert not waiting.done()
        (tmp_path / "go").touch()
        assert (await waiting).observation.text == "Total: 1."


@pytest.mark.integration
@pytest.mark.parametrize(("isolation", "timeout"), [("thread", 1), ("process", 1)])
async def test_a_blocking_step_stalls_nothing_and_times_out(isolation, timeout, tmp_path):
    async with server("Unruly", isolation=isolation, timeout=timeout, max_episodes=2) as site:
        stuck, other = [await site.client.reset(task="1") for _ in range(2)]
        place = (await stuck.step("where")).observation.text
        assert (await stuck.step("where")).observation.text == place
        assert (await other.step("where")).observation.text != place
        hanging = asyncio.create_task(stuck.step("block_for", {"path": str(tmp_path / "never")}))
        assert (await other.step("add", {"n": 1})).terminated
        with pytest.raises(envrig.Fault, match=f"timeout of {timeout} s"):
            await hanging
        assert isolation == "thread" or not alive(int(place.split()[0]))
        await site.client.reset(task="1", timeout=0)
        (tmp_path / "never").touch()


async def test_workers_are_kept_warm_and_their_death_harms_one_episode():
    async def pid_of(episode):
        return int((await episode.step("where")).observation.text.split()[0])

    async with server("Unruly", isolation="process") as site:
        async with await site.client.reset(task="1") as first:
            warm = await pid_of(first)
        victim, bystander = [await site.client.reset(task="1") for _ in range(2)]
        assert await pid_of(victim) == warm != os.getpid()
        grandchild = int((await victim.step("spawn")).observation.text)
        with pytest.raises(envrig.Fault, match=r"died \(status 9\)"):
            await victim.step("die")
        await eventually(lambda: not alive(grandchild))
        last = await pid_of(bystander)
    assert not alive(last)


@pytest.mark.integration
async def test_a_full_environment_makes_calls_wait_and_then_gives_a_capacity_fault():
    async with server("Tally", max_episodes=1) as site:
        with pytest.raises(envrig.Fault, match="reset failed"):
            await site.client.reset(task="crash")
        holder = await site.client.reset(task="1", timeout=0)
        for call in (site.client.reset(task="1", timeout=0.05), holder.fork(timeout=0)):
            with pytest.raises(envrig.Fault, match=r"max_episodes \(1\)") as raised:
                await call
            assert (raised.value.kind, raised.value.retryable) == ("capacity", True)
        async with aio_channel(site.listen) as channel:
            with pytest.raises(envrig.Fault, match="max_episodes"):
                await unary(stub(channel), "Reset", rpc.ResetRequest(task="1"), timeout=2)
        waiting = asyncio.create_task(site.client.reset(task="2"))
        await holder.verify()
        assert (await waiting).observation.text == "Reach 2."


async def test_a_reset_that_its_caller_gave_up_on_holds_no_place():
    async with server("Tally", max_episodes=1) as site:
        holder = await site.client.reset(task="1")
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(site.client.reset(task="1"), 0.1)
        await holder.close()
        assert (await site.client.reset(task="2", timeout=20)).task.id == "2"


@pytest.mark.integration
async def test_a_held_episode_outlives_its_lease_and_a_dropped_one_is_closed(tmp_path):
    log = tmp_path / "log"
    async with server("Tally", lease=1.5, options={"log": str(log)}) as site:
        log.unlink()
        held = await site.client.reset(task="1")
        dropped = (await site.client.reset(task="1")).id
        gc.collect()
        await eventually(log.exists)
        await asyncio.sleep(1)
        assert log.read_text() == "closed\n"
        assert (await held.step("add", {"n": 1})).terminated
        async with aio_channel(site.listen) as channel:
            with pytest.raises(envrig.RequestError, match="lease"):
                await unary(stub(channel), "Verify", rpc.VerifyRequest(episode_id=dropped), 10)


async def test_the_same_reset_twice_at_once_opens_one_episode():
    async with server("Tally", max_episodes=1) as site:
        resets = [site.client.reset(task="1", episode_id="mine", timeout=0) for _ in range(2)]
        assert [episode.id for episode in await asyncio.gather(*resets)] == ["mine", "mine"]


async def test_a_step_runs_to_its_end_and_once_when_its_caller_goes_away(unruly, tmp_path):
    async with (
        await unruly.client.reset(task="5") as episode,
        aio_channel(unruly.listen) as channel,
    ):
        action = envrig.Action("wait_for", {"path": str(tmp_path / "go")})
        encoded = envrig.protocol.wire.encode_action(action)
        call = stub(channel).Step(
            rpc.StepRequest(episode_id=episode.id, action=encoded, sequence=1)
        )
        await eventually((tmp_path / "go.waiting").exists)
        call.cancel()
        (tmp_path / "go").touch()
        assert (await episode.step(action)).observation.text == "Total: 1."
        assert (await episode.verify()).details["trail"] == [1]


async def test_a_unary_fault_has_the_standard_status_details(unruly):
    async with aio_channel(unruly.listen) as channel:
        with pytest.raises(grpc.RpcError) as raised:
            await stub(channel).Reset(rpc.ResetRequest(task="crash"))
    assert raised.value.code() == grpc.StatusCode.INTERNAL
    (detail,) = statuses.status_of(raised.value).details
    assert detail.type_url == "type.googleapis.com/envrig.v1.Fault"
    assert pb.Fault.FromString(detail.value).kind == "environment"


async def test_a_message_over_the_limit_is_refused_by_name_and_harms_no_other():
    async with server("Unruly", limits=Limits(message_bytes=100_000)) as site:
        big, small = [await site.client.reset(task="5") for _ in range(2)]
        refused, answered = await asyncio.gather(
            big.step("say", {"text": "x" * 200_000}),
            small.step("add", {"n": 1}),
            return_exceptions=True,
        )
        assert "message_bytes" in str(refused)
        assert answered.observation.text == "Total: 1."
        with pytest.raises(envrig.Fault, match=r"message_bytes \(100000\)"):
            await big.step("picture", {"size": 200_000})


@pytest.mark.parametrize("isolation", ["inline", "process"])
@pytest.mark.parametrize("env", ["Tally", "Snapshotting"])
async def test_a_fork_is_independent_and_keeps_the_step_count(env, isolation):
    async with (
        server(env, isolation=isolation) as site,
        await site.client.reset(task="9") as episode,
    ):
        for _ in range(10):
            await episode.step("say", {"text": "hi"})
        twin = await episode.fork()
        assert not (await twin.step("add", {"n": 1})).truncated
        assert (await twin.step("add", {"n": 1})).truncated
        assert (await episode.verify()).details["trail"] == ["hi"] * 10
        assert (await twin.verify()).details["trail"] == ["hi"] * 10 + [1, 1]


@pytest.mark.parametrize(
    ("env", "cause"), [("Lasting", "cannot fork"), ("NoisyText", "not replay")]
)
async def test_a_fork_that_would_be_no_copy_is_refused_and_the_original_goes_on(env, cause):
    async with server(env) as site, await site.client.reset(task="2") as episode:
        await episode.step("add", {"n": 1})
        with pytest.raises(envrig.Error, match=cause):
            await episode.fork()
        assert (await episode.step("add", {"n": 1})).terminated


@pytest.mark.parametrize("isolation", ["inline", "thread", "process"])
async def test_own_schemas_are_enforced_and_changed_tools_are_sent(isolation):
    async with server("Doors", isolation=isolation) as site:
        episode = await site.client.reset(task="only")
        assert (await episode.step("leave")).invalid
        assert "'c' is not one of" in (await episode.step("open", {"door": "c"})).observation.text
        assert (await episode.step("open", {"door": "a"})).observation.text == 'Did open(door="a").'
        assert [tool.name for tool in episode.tools] == ["open", "leave"]
        assert (await episode.step("leave")).terminated


async def test_the_privileged_calls(tally):
    async with await tally.client.reset(task="2") as episode:
        await episode.step("add", {"n": 5})
        assert await tally.admin.expert(episode.id) == pb.Action(tool="add", args_json='{"n":-1}')
        assert await tally.admin.state(episode.id) == '{"total":5}'
        with pytest.raises(envrig.RequestError, match=r"no observe\(\)"):
            await tally.admin.view(episode.id)
    # Its 20 steps are past the step limit, which is the agent's and not the reference's.
    assert (await tally.admin.verify_reference("", "20", 0)).success
