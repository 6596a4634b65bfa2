import json

import httpx2
import mcp
import pytest
import websockets

import envrig
from envrig import Action, Task
from envrig.v1 import admin_pb2 as admin
from envrig_server.store.export import Selection, exported
from envrig_server.store.reader import open_reader
from exports import chats
from fakes import Tally
from support import add, chain, contract, proxy, say, server, stage

TRANSCRIPT = """Reach 9.

Your steps so far:

Action: add {"n": 2}
Total: 2.

Action: say {"text": "hi"}
hi"""
TURNS = [(None, "Reach 9."), (add(2), "Total: 2."), (say("hi"), "hi")]


class Referenced(Tally):
    def solution(self):
        return [Action("add", {"n": self.goal})] if self.goal < 9 else None

    def tasks(self):
        return [Task(str(n), data=n) for n in (4, 9)]

    def expert(self):
        return Action("give_up")


def shown(*actions):
    return {"stage": {"shown": True, "actions": list(actions)}}


def turns(episode):
    return [
        (t.action and {"tool": t.action.tool, "args": t.action.args}, t.observation.text)
        for t in episode.history
    ]


async def test_the_history_holds_each_staged_action_and_the_text_is_its_transcript(rig):
    async with await rig.under(shown(add(2), say("hi"))) as episode:
        assert turns(episode) == TURNS
        assert (episode.observation.text, episode.statement) == (TRANSCRIPT, "Reach 9.")
        assert episode.observation.data["total"] == 2
        assert (await episode.observe(), episode.steps) == (episode.observation, 0)
        async with await episode.fork() as forked:
            assert forked.history == episode.history
        assert (await episode.step("add", {"n": 7})).observation.text == "Total: 9."
        assert (await episode.verify()).details["trail"] == [2, "hi", 7]


async def test_only_a_shown_stage_that_plays_something_gives_a_history(rig):
    assert await rig.put(stage(add(2))) == await rig.put(
        {"stage": {**stage(add(2))["stage"], "shown": False}}
    )
    for layers in [], [stage(add(2))], [{"stage": {"shown": True, "expert": {"leave": 9}}}]:
        async with await rig.under(*layers) as episode:
            assert episode.history == []
    async with await rig.under({"stage": {"shown": True, "expert": {"leave": 7}}}) as episode:
        assert turns(episode)[1:] == [(add(1), "Total: 1."), (add(1), "Total: 2.")]


@pytest.mark.parametrize("above", [False, True])
async def test_nothing_that_a_contract_hides_shows_in_the_history(rig, above):
    masking = contract(
        {"replace": {"pattern": r"Total: \d", "with": "?"}}, {"drop_data": ["total"]}
    )
    layers = [masking, shown(add(2), add(3))]
    async with await rig.under(*(reversed(layers) if above else layers)) as episode:
        assert [text for _, text in turns(episode)] == ["Reach 9.", "?.", "?."]
        assert not any("total" in turn.observation.data for turn in episode.history)
        assert "Total" not in episode.observation.text


async def test_a_contract_above_counts_shown_actions_as_the_agents(rig):
    guard = contract({"when": {"tool": "add", "unless_after": {"tool": "say"}}, "block": "Ask."})
    for staging, blocked in (shown, False), (stage, True):
        async with await rig.under(staging(say("hi")), guard) as episode:
            assert (await episode.step("add", {"n": 1})).blocked == blocked


async def test_shown_and_hidden_stages_stack_and_the_hidden_actions_stay_hidden(rig):
    async with await rig.under(stage(add(1)), shown(add(2)), shown(say("hi"))) as episode:
        assert turns(episode) == [(None, "Reach 9.\n\nTotal: 1."), (add(2), "Total: 3."), TURNS[2]]
    async with await rig.under(shown(add(2)), stage(add(4))) as episode:
        assert turns(episode) == [TURNS[0], (add(2), "Total: 2.\n\nReach 9.\n\nTotal: 6.")]


async def test_a_later_leg_begins_with_its_transcript(rig):
    later = {"task": "9", "layers": [shown(add(2), say("hi"))]}
    async with await rig.under(chain(later), task="1") as episode:
        assert episode.history == []
        assert (await episode.step("add", {"n": 1})).observation.text.endswith(TRANSCRIPT)


async def test_the_http_doors_give_the_same_history(rig):
    reset = {"env": "tally", "task": "9", "harness": await rig.put(shown(add(2), say("hi")))}
    async with httpx2.AsyncClient(trust_env=False) as http:
        reply = await http.post(f"{rig.http}/envrig.v1.EnvironmentService/Reset", json=reset)
    opening = reply.json()
    assert [turn["observation"]["text"] for turn in opening["history"]] == [t for _, t in TURNS]
    assert json.loads(opening["history"][1]["action"]["argsJson"]) == {"n": 2}
    async with mcp.Client(opening["mcpUrl"]) as agent:
        assert TRANSCRIPT in agent.instructions
    async with websockets.connect(f"{rig.http.replace('http', 'ws')}/ws", proxy=None) as socket:
        await socket.send(json.dumps({"type": "reset", "data": reset}))
        data = json.loads(await socket.recv())["data"]
    assert [(t["action"], t["observation"]["text"]) for t in data["metadata"]["history"]] == TURNS
    assert data["observation"]["text"] == TRANSCRIPT


async def test_the_record_keeps_the_history_and_a_chat_learns_nothing_from_it(tally, tmp_path):
    store, everything = tmp_path / "db", admin.ListTrajectoriesRequest()
    async with proxy(tally, store=str(store), http="127.0.0.1:0") as front:
        episode = await front.under(shown(add(2), say("hi")))
        await episode.step("add", {"n": 7})
        await episode.verify()
        async with httpx2.AsyncClient(trust_env=False) as http:
            page = await http.get(f"{front.dashboard}/episode", params={"number": 1})
    assert page.text.count("showed as the agent&#x27;s own") == 2
    with open_reader(store) as reader:
        (line,) = exported(reader, Selection(everything))
    (chat,) = chats(store)
    assert [(t["action"], t["observation"]["text"]) for t in line["reset"]["history"]] == TURNS
    messages = [(m["role"], m["content"], m.get("weight")) for m in chat["messages"][1:]]
    assert messages == [
        ("user", "Reach 9.", None),
        *[("assistant", "", 0), ("tool", "Total: 2.", None)],
        *[("assistant", "", 0), ("tool", "hi\n\nValid actions:\nadd 1\nadd 2\nsay hi", None)],
        ("assistant", "", None),
    ]


async def test_reference_actions_reach_the_admin_alone_and_the_audit_plays_them(rig):
    async with server(f"{__file__}:Referenced") as backend, proxy(backend) as front:
        (info,) = await front.client.describe()
        assert info.has_solution
        assert (await front.admin.verify_reference("", "4", 0)).details_json.count("[4]")
        assert not (await front.admin.verify_reference("", "9", 0)).success
        assert next(iter((await front.admin.solution("", "4", 0)).actions)).args_json == '{"n":4}'
        assert not (await front.admin.solution("", "9", 0)).found
    with pytest.raises(envrig.RequestError, match="has no solution"):
        await rig.admin.solution("tally", "4", 0)
