"""A Stage goes to its server in one call, and a group shares it where there are snapshots."""

import asyncio
import collections
import time

import pytest

import envrig
from envrig import RequestError
from envrig.protocol import wire
from envrig.transport.connection import Connection
from envrig.transport.streams import AioTransport
from envrig.v1 import environment_pb2 as rpc
from envrig_server import Environment, tool
from envrig_server.service.episodes import Episodes
from relay import relay
from support import add, contract, proxy, say, server, stage

STAGED = stage(add(1), say("hi"), add(2))


class Ledger(Environment):
    """Writes each call that it gets into a file."""

    replay = "exact"
    isolation = "inline"

    def __init__(self, log: str):
        self.log = log

    def note(self, call):
        with open(self.log, "a") as log:
            print(call, file=log)

    def tasks(self):
        return [envrig.Task("9"), envrig.Task("8")]

    def reset(self, task, seed):
        self.entries = [task.id, seed]
        return "Empty."

    @tool
    def add(self, n: int):
        # Slower than any snapshot, even on a busy machine.
        time.sleep(0.05)
        self.note("add")
        self.entries.append(n)
        return str(self.entries)

    def after_stage(self):
        self.entries.append("staged")

    def snapshot(self):
        return self.entries

    def restore(self, snapshot):
        self.note("restore")
        self.entries = snapshot

    def verify(self):
        return envrig.Verdict(True, details={"entries": self.entries})


class Inexact(Ledger):
    replay = "outcome"


class Unpicklable(Ledger):
    def snapshot(self):
        return lambda: None


@pytest.fixture
def calls(monkeypatch):
    """Counts the Steps and Plays that servers and proxies in this process get."""
    counts = collections.Counter()
    for name in ("step", "play"):

        def counted(self, *args, name=name, real=getattr(Episodes, name)):  # noqa: B008
            counts[name] += 1
            return real(self, *args)

        monkeypatch.setattr(Episodes, name, counted)
    return counts


async def played(site, *layers):
    """All that the agent and the record show of a staged episode."""
    async with await site.under(*layers) as episode:
        first, verdict = episode.observation, await episode.verify()
    record = await site.admin.trajectory(episode.id)
    return first, verdict, [call.result for call in record.steps[0].calls]


async def test_a_stage_is_one_call_unless_a_contract_lies_beneath(rig, calls):
    at_once = await played(rig, STAGED, contract({"when": {"tool": "give_up"}, "block": "No."}))
    assert calls == {"play": 1}
    assert (
        await played(rig, contract({"when": {"tool": "give_up"}, "block": "No."}), STAGED)
        == at_once
    )
    assert calls == {"play": 1, "step": 3}
    assert at_once[1].details["trail"] == [1, "hi", 2]


async def test_a_stage_that_ends_with_an_added_tool_still_tells_the_environment(tmp_path):
    options = {"log": str(tmp_path / "log")}
    staged = stage({"tool": "add", "args": {"n": 1}}, {"tool": "peek"})
    async with server(f"{__file__}:Ledger", options=options) as ledger, proxy(ledger) as front:
        episode = await front.under(contract({"add_tool": {"name": "peek"}}), staged, env="ledger")
        assert (await episode.verify()).details["entries"][-2:] == [1, "staged"]


async def test_a_server_without_play_gets_steps(rig, calls, monkeypatch):
    expected = await played(rig, STAGED)

    async def unknown(*args):
        calls["refused"] += 1
        raise RequestError("UNIMPLEMENTED", "this call is not known here")

    monkeypatch.setattr(Episodes, "play", unknown)
    assert await played(rig, STAGED) == expected
    assert calls == {"play": 1, "refused": 1, "step": 3}


async def test_a_stage_that_is_too_long_for_one_call_takes_two(rig, calls):
    first, verdict, _ = await played(rig, stage(*[add(0)] * 1500, add(1)))
    assert (len(verdict.details["trail"]), first.data["total"], calls) == (1501, 1, {"play": 2})


async def test_play_stops_at_a_mistake_or_when_its_results_are_large(tally):
    connection = Connection(AioTransport(tally.listen))

    async def play(*texts):
        async with await tally.client.reset("tally", "9") as episode:
            actions = [wire.encode_action(envrig.Action("say", {"text": text})) for text in texts]
            request = rpc.PlayRequest(episode_id=episode.id, actions=actions)
            results = (await connection.call(play=request)).play.results
            assert (await episode.verify()).details["trail"] == list(texts[: len(results)])
            return len(results)

    assert await play("a", "nonsense", "b") == 2
    assert await play(*["a" * 3_000_000] * 3) == 2
    assert await play(*["a"] * 20) == 12
    with pytest.raises(RequestError, match="at least one action"):
        await play()
    await connection.close()


async def test_a_lost_reply_plays_nothing_twice():
    async with server("Lasting") as backend, relay(backend.listen) as link, proxy(link) as site:
        link.cut_at = b"Total: 3."
        episode = await site.under(STAGED, env="lasting")
        assert link.cut_at is None
        assert (await episode.verify()).details["trail"] == [1, "hi", 2]


@pytest.mark.integration
@pytest.mark.parametrize(
    ("env", "settings", "adds"),
    [
        ("Ledger", {}, 2),
        ("Ledger", {"isolation": "process"}, 2),
        ("Inexact", {}, 8),
        ("Unpicklable", {}, 8),
    ],
)
async def test_a_group_plays_its_stage_once_if_snapshots_allow(tmp_path, env, settings, adds):
    log = tmp_path / "log"
    backend = server(f"{__file__}:{env}", options={"log": str(log)}, **settings)
    async with backend as running, proxy(running) as site:
        harness = await site.put(stage(add(1), add(2)))

        async def reset(task="9", seed=0):
            return await site.client.reset(task=task, seed=seed, harness=harness)

        group = [*await asyncio.gather(reset(), reset(), reset()), await reset()]
        assert log.read_text().split().count("add") == adds
        assert len({episode.observation.text for episode in group}) == 1
        for n, episode in enumerate(group):
            await episode.step("add", {"n": n})
        entries = [(await episode.verify()).details["entries"] for episode in group]
        assert entries == [["9", 0, 1, 2, "staged", n] for n in range(4)]
        for task, seed in [("8", 0), ("9", 1)]:
            verdict = await (await reset(task, seed)).verify()
            assert verdict.details["entries"] == [task, seed, 1, 2, "staged"]
