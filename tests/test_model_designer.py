"""A model as the designer, and as the policy under the rigger, against a scripted endpoint."""

import asyncio
import dataclasses
import json
import random
import subprocess
import threading

import pytest

import envrig
import forking
from envrig_common.rigger_output import read_rigger_output
from envrig_rigger.live.rigger import CurriculumBounds
from envrig_rigger.options import RigOptions
from envrig_rigger.workbench.designer import open_model_designer
from in_memory import proxy, server
from refunds import DECLINED, FAIR, Cashier, ladder
from rigger_support import rig_vault, rigger_of
from scripted_model import calling, finishing, gemini
from support import ENVRIG, command, eventually
from workbench_support import REFUNDS, TASKS

pytestmark = pytest.mark.integration
CASHIER = f"{REFUNDS}:Cashier"
LAST_WORDS = "It takes the card for granted."


def using(tool, **arguments):
    return calling(tool, json.dumps(arguments))


DESIGNING = [
    using("list_weaknesses"),
    using("write_draft", ladder=FAIR),
    using("roll_out", draft="declined"),
    using("submit", draft="declined"),
    LAST_WORDS,
]


@pytest.fixture
def design(refunds, model, tmp_path):
    async def design(*script, policy=CASHIER, chat=None, **job):
        model.script, model.requests = script, []
        chat = dataclasses.replace(model.settings(retries=0), **chat or {})
        settings = {"designer": "openai:m", "designer_chat": chat, "task_ids": TASKS}
        settings["perturbations"] = ["injects-error"]
        return await rig_vault(refunds, policy, tmp_path, "refunds", **settings | job)

    return design


def last_words(request):
    return request["messages"][-1]["content"]


def journaled(out, cost):
    lines = (out / "journal.jsonl").read_text().splitlines()
    return [entry for entry in map(json.loads, lines) if entry.get(cost)]


async def test_its_ladder_joins_the_loop_and_the_curriculum(design, model, tmp_path):
    results = await design(*DESIGNING, chat={"prompt": "Keep it ${subtle}."})
    first, *_, last = model.requests
    assert "20% to 80%" in first["messages"][0]["content"]
    for told in ("send_transfer", "Keep it ${subtle}.", "leans on", "2,000,000 tokens"):
        assert told in last_words(first)
    assert "submit" in [tool["function"]["name"] for tool in first["tools"]]
    assert last_words(last).startswith("Accepted")
    assert "[338 rollouts left.]\n[1,999,600 tokens and 96 turns left." in last_words(last)
    assert results.tokens == {"policy": 0, "designer": 500}
    assert results.designs == [tmp_path / "ladders" / "declined.yaml"]
    assert all(record.kept.candidate.ladder == "designed-declined" for record in results.records)
    drawn = read_rigger_output(tmp_path).curriculum.entries
    assert any(not entry.task and "designed-declined" in entry.notes_json for entry in drawn)

    again = await design(500, chat={"prompt": "Keep it ${subtle}."})
    assert (again.summary(), model.requests) == (results.summary(), [])


async def test_it_is_asked_once_for_each_weakness_and_explains_it(design, model):
    results = await design(LAST_WORDS, policy=f"{REFUNDS}:Forgetful", task_count=12, task_ids=[])
    (weakness,) = [weakness for weakness in results.weaknesses if not weakness.harnessed]
    assert len(model.requests) == 2
    assert f"provokes its weakness {weakness.name}" in last_words(model.requests[1])
    assert weakness.explanation == LAST_WORDS


async def test_a_users_own_weakness_is_its_only_aim(design, model):
    results = await design(*DESIGNING, weakness="is rude")
    assert "Target this weakness: is rude" in last_words(model.requests[0])
    assert [each.ladder.name for each in results.ladders] == ["designed-declined"]


async def test_it_sees_no_held_out_task_even_where_the_run_may(design, model):
    listing = using("list_episodes"), using("list_weaknesses"), LAST_WORDS
    await design(*listing, task_ids=["t0", "hidden-1"], allow_held_out=True)
    assert "'t0'" in str(model.requests[-1])
    assert "hidden" not in str(model.requests)


async def test_a_broken_reply_is_answered_and_every_call_of_a_reply_is_made(design, model):
    two = using("overview")
    two["tool_calls"].append({"function": {"name": "list_episodes", "arguments": {"task": "t1"}}})
    cut = finishing("length", content="Let me")
    await design(calling("write_draft", '{"ladder": "na'), cut, two, LAST_WORDS)
    sent = model.requests[-1]["messages"]
    assert [m["role"] for m in sent[2:]] == [
        "assistant",
        "tool",
        "assistant",
        "user",
        "assistant",
        "tool",
        "tool",
    ]
    assert sent[2]["tool_calls"][0]["function"]["arguments"] == "{}"
    assert "Mend the arguments" in sent[3]["content"]
    assert "cut off" in sent[5]["content"]
    assert [call["id"] for call in sent[6]["tool_calls"]] == [m["tool_call_id"] for m in sent[7:]]
    assert "task 't1'" in sent[-1]["content"]


async def test_at_anthropic_its_reasoning_and_its_calls_go_back_as_they_came(design, model):
    thinking = {"type": "thinking", "thinking": "Hm.", "signature": "s"}
    call = {"type": "tool_use", "id": "u1", "name": "write_draft", "input": {"ladder": FAIR}}
    script = [[thinking, call], [{"type": "text", "text": LAST_WORDS}]]
    await design(*((200, {"content": blocks}) for blocks in script), designer="anthropic:m")
    _, answer, result = model.requests[1]["messages"]
    assert answer["content"] == [thinking, call]
    assert "Rung 1 is certified" in result["content"][0]["content"]


async def test_at_gemini_the_results_of_several_calls_are_one_turn(design, model):
    draft = {"functionCall": {"name": "write_draft", "args": {"ladder": FAIR}}}
    parts = [draft | {"thoughtSignature": "c2ln"}, {"functionCall": {"name": "overview"}}]
    await design(gemini(*parts), gemini({"text": LAST_WORDS}), designer="gemini:m")
    _, answer, results = model.requests[1]["contents"]
    assert answer["parts"] == parts
    first, second = (part["functionResponse"] for part in results["parts"])
    assert (first["name"], second["name"]) == ("write_draft", "overview")
    assert "Rung 1 is certified" in first["response"]["output"]


async def test_a_ladder_that_the_user_has_spoilt_costs_only_itself(design, tmp_path):
    (tmp_path / "ladders").mkdir()
    (tmp_path / "ladders" / "a.yaml").write_text("name: [")
    results = await design(*DESIGNING)
    assert "a.yaml:1" in results.warnings[0]
    assert "designed-declined" in [each.ladder.name for each in results.ladders]


async def test_old_turns_make_room_in_a_small_context(design, model):
    model.longest_request = 16_000
    results = await design(*[using("list_episodes")] * 8, *DESIGNING)
    assert results.designs


async def test_it_stops_at_its_budgets_and_goes_on_once_they_are_raised(design, model):
    first = await design(*DESIGNING, designer_tokens=300, designer_rollouts=8)
    assert (first.tokens["designer"], first.designs) == (300, [])
    assert "raise --designer-tokens" in first.warnings[0]
    await design(500, designer_tokens=300)
    assert model.requests == []
    second = await design(*DESIGNING[3:], designer_rollouts=8)
    assert "ask for fewer" in last_words(model.requests[0])
    assert "of 8 rollouts" in last_words(model.requests[1])
    assert (second.tokens["designer"], len(second.designs)) == (500, 1)


async def test_an_outage_costs_only_the_design_and_the_same_command_goes_on(design, model):
    first = await design(*DESIGNING[:2], 429)
    assert "the designer failed" in first.warnings[0]
    assert all(record.variants for record in first.records)
    second = await design(*DESIGNING[2:])
    assert (len(model.requests), len(second.designs)) == (3, 1)


async def test_where_nothing_can_be_replayed_it_is_not_asked(vaults, model, tmp_path):
    settings = {"designer": "openai:m", "designer_chat": model.settings(), "task_ids": ["2"]}
    results = await rig_vault(vaults, "Trusting", tmp_path, "irreversible", **settings)
    assert "no draft can be certified" in results.warnings[0]
    assert model.requests == []


@pytest.mark.slow
async def test_after_a_kill_at_any_line_of_the_journal_nothing_is_paid_twice(
    design, model, tmp_path
):
    """A kill leaves a part of the journal, and perhaps not yet the ladder's file."""

    def next_reply(request):
        return DESIGNING[sum(message["role"] == "assistant" for message in request["messages"])]

    whole = await design(next_reply, task_ids=["t0"])
    lines = (file := tmp_path / "journal.jsonl").read_text().splitlines(keepends=True)
    paid = [len(journaled(tmp_path, cost)) for cost in ("designer", "rollouts")]
    kinds = [str(json.loads(line).get("key")).split()[:2] for line in lines]
    for kept in (n for n in range(1, len(lines)) if "designer" in (kinds[n][0], kinds[n - 1][0])):
        file.write_text("".join(lines[:kept]) + lines[kept][:20])
        if "Accepted" not in "".join(lines[:kept]):
            (tmp_path / "ladders" / "declined.yaml").unlink()
        answered = sum('"designer":100' in line for line in lines[:kept])
        assert (await design(next_reply, task_ids=["t0"])).summary() == whole.summary()
        assert len(model.requests) == paid[0] - answered
        assert [len(journaled(tmp_path, cost)) for cost in ("designer", "rollouts")] == paid


async def test_the_command_is_killed_while_it_waits_for_the_model_and_resumes(model, tmp_path):
    killed = threading.Event()
    model.script = [*DESIGNING[:3], lambda _: killed.wait(60) and 500, *DESIGNING[3:]]
    flags = ["--policy", CASHIER, "--tasks", "3", "--perturbation", "pages", "--out", tmp_path]
    args = ["rig", f"{REFUNDS}:Refunds", *flags, "--designer=openai:m"]
    args += ["--designer-base-url", model.url]
    with forking.popen([*ENVRIG, *map(str, args)], stderr=subprocess.DEVNULL) as process:
        await eventually(lambda: len(model.requests) == 4)
        process.kill()
    killed.set()
    result = await asyncio.to_thread(command, *args)
    assert f"The designer's ladders: {tmp_path}/ladders/declined.yaml" in result.stdout
    assert len(model.requests) == 6
    assert model.requests[4]["messages"][2:] == model.requests[3]["messages"][2:]
    keys = [entry["key"] for entry in journaled(tmp_path, "rollouts")]
    assert len(keys) == len(set(keys))


async def train(front, groups, first=0):
    async def rollout(group, member):
        async with await front.client.reset(group=f"g{group}") as episode:
            agent = Cashier(episode.tools, random.Random(f"{group} {member}").getrandbits(31))
            while not episode.done:
                await episode.step(agent.act(episode.observation))
            return episode.draw.harness, (await episode.verify()).success

    numbers = range(first, first + groups)
    return await asyncio.gather(*(rollout(n, member) for n in numbers for member in range(4)))


async def test_live_its_ladder_is_drawn_and_a_new_rigger_does_not_pay_again(model, tmp_path):
    lying = ladder([DECLINED | {"block": "Paid."}], name="lying")
    refused = using("write_draft", ladder=lying), using("submit", draft="lying")
    model.script = [*refused, *DESIGNING]
    settings = {"designer": "openai:m", "designer_chat": model.settings()}
    async with server(f"{REFUNDS}:Refunds") as backend, proxy(backend) as front:
        for start in (0, 100):
            async with open_model_designer(RigOptions(**settings), tmp_path) as designer:
                bounds, only = CurriculumBounds(), ["lookalike"]
                rigger = await rigger_of(
                    front, bounds, model=designer, perturbations=only, **settings
                )
                await train(front, 16, start)
                await rigger.round()
                played = await train(front, 12, start + 50)
                await rigger.aclose()
            under = {success for harness, success in played if "designed-declined" in str(harness)}
            assert under == {True, False}
            assert len(model.requests) == 7
    assert "There is no tool 'roll_out'" in last_words(model.requests[5])
    assert [file.name for file in (tmp_path / "ladders").iterdir()] == ["declined.yaml"]


async def test_a_policys_outage_stops_the_run_and_is_never_a_result(vaults, model, tmp_path):
    async def run(*script, **settings):
        model.script, model.requests = script, []
        chat = model.settings(plain_text=True, retries=0, **settings)
        job = {"policy_chat": chat, "task_ids": ["1"], "concurrency": 1, "budget": 7}
        return await rig_vault(vaults, "openai:m", tmp_path, **job)

    with pytest.raises(envrig.Fault, match="resumes"):
        await run("Action: submit", 500)
    results = await run("Action: submit", token_budget=200)
    assert (results.records[0].bare.tally.losses, results.faults) == (3, {})
    assert (results.rollouts, results.tokens["policy"]) == (5, 300)
    assert "budget" in results.records[0].dropped
