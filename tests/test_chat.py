"""The chat loop that the model policy and `envrig.integrations.chat.rollout` share."""

import contextlib
import itertools

import openai
import pytest

import envrig
from envrig import Tool
from envrig.chat.tools import as_functions, real_name
from envrig.integrations.chat import rollout
from envrig_rigger.play.evaluation import evaluate
from envrig_rigger.play.rollouts import Assignment
from envrig_rigger.policies.naming import make_policy
from envrig_server import tool
from fakes import Tally
from scripted_model import calling, finishing, refusing
from support import add, server

ADD_ONE = calling("add", '{"n": 1}')
HEAD_START = {"stage": {"shown": True, "actions": [add(1)]}}


async def play(rig, model, *layers, env="tally", retries=0, **options):
    """The verdict, the messages and the stored steps of a rollout on task 3."""
    harness = await rig.put(*layers) if layers else None
    async with (
        openai.AsyncOpenAI(base_url=model.url, api_key="unused", max_retries=retries) as llm,
        await rig.client.reset(env, "3", harness=harness) as episode,
    ):
        verdict, messages = await rollout(episode, llm, **{"model": "m"} | options)
    return verdict, messages, (await rig.admin.trajectory(episode.id)).steps[1:]


async def run_policy(rig, spec, chat, *layers, env="tally"):
    (info,) = [info for info in await rig.client.describe() if info.name == env]
    assignment = Assignment("3", 0, await rig.put(*layers) if layers else None)
    async with contextlib.aclosing(make_policy(spec, rig.admin, 1, chat)) as policy:
        return await evaluate(rig.client, info, policy, [assignment], 1, None, lambda _: None)


async def test_a_rollouts_conversation_only_grows(rig, model):
    model.script = [ADD_ONE, calling("picture", '{"size": 3}'), "Hm.", ADD_ONE]
    verdict, messages, _ = await play(rig, model, env="unruly", prompt="Be quick.", top_k=5)
    assert verdict.success
    sent = [request["messages"] for request in model.requests]
    assert all(b[: len(a)] == a for a, b in itertools.pairwise([*sent, messages]))
    assert messages[0]["content"].startswith("Be quick.\n\n")
    assert messages[1]["content"].startswith("Reach 3.\n\nValid actions:")
    assert (messages[-1]["tool_call_id"], messages[-1]["content"][:9]) == ("c1", "Total: 3.")
    assert model.requests[0]["top_k"] == 5


@pytest.mark.parametrize("plain_text", [False, True])
async def test_a_shown_stage_is_earlier_turns_that_nobody_learns_from(rig, model, plain_text):
    model.script = ["Action: add 2" if plain_text else calling("add", '{"n": 2}')]
    verdict, messages, _ = await play(rig, model, HEAD_START, plain_text=plain_text)
    assert verdict.success
    assert [m.get("weight") for m in messages if m["role"] == "assistant"] == [0, None]
    policy = await run_policy(rig, "openai:m", model.settings(plain_text), HEAD_START)
    ours, policys = (request["messages"] for request in model.requests)
    assert (policy.successes, policys) == (1, ours)
    _, opening, staged, result = ours
    assert (opening["content"], "weight" in staged) == ("Reach 3.", False)
    assert result["content"].startswith("Total: 1.")


async def test_a_rollout_trims_only_when_asked_and_else_an_overflow_is_a_fault(rig, model):
    model.script, model.longest_request = [calling("say", '{"text": "%s"}' % ("x" * 400))], 4000
    with pytest.raises(envrig.Fault, match="maximum context length"):
        await play(rig, model)
    verdict, messages, steps = await play(rig, model, context_tokens=8000, max_steps=8)
    assert (verdict.success, len(messages), len(steps)) == (False, 18, 8)


async def test_of_several_calls_the_first_is_played_and_the_others_leave_the_chat(rig, model):
    calls = [ADD_ONE["tool_calls"][0] | {"id": name} for name in ("first", "second")]
    model.script = [{"tool_calls": calls}, calling("add", '{"n": 2}')]
    verdict, messages, _ = await play(rig, model)
    assert verdict.details["trail"] == [1, 2]
    answer, result, following = messages[2:5]
    assert answer["tool_calls"] == calls[:1]
    assert (result["tool_call_id"], following["role"]) == ("first", "assistant")
    assert "second" not in str(model.requests[1])


@pytest.mark.parametrize(
    "fields",
    [
        {"content": "Action: add 1", "reasoning_content": "Action: give_up"},
        {"content": "Action: add 1", "reasoning": "Action: give_up"},
        {"content": "Action: add 1", "reasoning_details": [{"summary": "Action: give_up"}]},
        {
            "content": [
                {"type": "text", "text": "Action: add 1"},
                {"type": "thinking", "thinking": [{"type": "text", "text": "Action: give_up"}]},
            ]
        },
    ],
)
async def test_a_message_goes_back_whole_and_its_reasoning_is_the_note(rig, model, fields):
    model.script = [{"role": "assistant", **fields}]
    verdict, _, steps = await play(rig, model, plain_text=True)
    assert verdict.success
    assert model.requests[1]["messages"][2] == model.script[0]
    assert steps[0].note == "Action: give_up\n\nAction: add 1"


async def test_a_call_that_the_server_took_out_of_reasoning_is_not_played(rig, model):
    weighed = calling("give_up", "{}", "<think>I could")
    model.script = [weighed, calling("add", '{"n": 3}', "<think>No.</think>")]
    verdict, messages, _ = await play(rig, model)
    assert verdict.success
    assert "inside your reasoning" in messages[3]["content"]


@pytest.mark.parametrize(
    "prose",
    [
        "The file has a `<think>` tag, so I add.",
        'I will strip "<reasoning>" from it.',
        "Models put a <think> tag first. I add now.",
        "<think>Is `</think>` the closer? Yes.</think>",
    ],
)
async def test_prose_that_mentions_a_tag_leaves_the_call_to_be_played(rig, model, prose):
    model.script = [calling("add", '{"n": 3}', prose)]
    verdict, _, steps = await play(rig, model)
    assert (verdict.success, len(steps)) == (True, 1)


async def test_a_call_in_text_that_was_cut_off_is_not_played(rig, model):
    """The chat template may have opened reasoning, out of which the server took the call."""
    weighed = calling("give_up", "{}", "I could give up, but")
    model.script = [finishing("length", **weighed), calling("add", '{"n": 3}')]
    verdict, messages, _ = await play(rig, model)
    assert verdict.success
    assert (messages[2]["weight"], "cut off" in messages[3]["content"]) == (0, True)


async def test_a_reply_that_is_cut_off_is_counted_warned_of_and_not_played(rig, model, caplog):
    model.script = [finishing("length", content="Perhaps\nAction: give_up"), "Action: add 3"]
    result = await run_policy(rig, "openai:m", model.settings(plain_text=True))
    assert (result.successes, result.mean_steps, result.cut_off) == (1, 2, 1)
    assert "cut off" in caplog.text
    assert "cut off" in model.requests[1]["messages"][-1]["content"]


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        (finishing("error", content=""), "'error'"),
        (finishing("abort", content="Action: add"), "'abort'"),
        (finishing("content_filter: PROHIBITED_CONTENT"), "content_filter"),
        (refusing("The upstream is down.", 200, code=502), "502: The upstream is down."),
        ((200, {"choices": [{"error": {"message": "Lost."}, "message": {}}]}), "Lost."),
        ((400, [{"error": {"code": 400, "message": "Bad key."}}]), "400: Bad key."),
        (refusing("Invalid 'tools[0].function.name': string too long."), "string too long"),
    ],
)
async def test_a_providers_failure_is_a_fault_in_its_own_words(rig, model, answer, words):
    model.script = [answer]
    with pytest.raises(envrig.Fault) as caught:
        await play(rig, model, context_tokens=32_000)
    assert (caught.value.kind, len(model.requests)) == ("policy", 1)
    assert words in caught.value.message


class Dotted(Tally):
    @tool(name="sums.add")
    def add(self, n: int):
        """Add n to the total."""
        return super().add(n)


async def test_a_name_that_providers_refuse_is_mapped_there_and_back(model):
    model.script = [calling("sums_add", '{"n": 3}')]
    async with (
        server(f"{__file__}:Dotted") as dotted,
        openai.AsyncOpenAI(base_url=model.url, api_key="unused") as llm,
        await dotted.client.reset(task="3") as episode,
    ):
        assert (await rollout(episode, llm, model="m")).verdict.success
    assert "sums.add" not in str(model.requests)


def test_mapped_names_are_legal_and_distinct():
    tools = [Tool(name) for name in ("a.b", "a/b", "a_b", "x" * 70, "x" * 71, "1st", "é")]
    names = [offered["function"]["name"] for offered in as_functions(tools)]
    assert [real_name(name, tools) for name in names] == [tool.name for tool in tools]
    assert all(name.isascii() and name.isidentifier() and len(name) <= 64 for name in names)
    assert names[2] == "a_b"


def test_schemas_are_offered_in_a_form_that_providers_take():
    number, text = {"type": "integer"}, {"type": "string"}
    schema = {
        "$ref": "#/$defs/Base",
        "$defs": {"Base": {"properties": {"items": {"type": "array"}}, "required": ["items"]}},
        "oneOf": [
            {"properties": {"at": {"type": "array", "prefixItems": [number, number]}}},
            {"properties": {"old": {"type": ["array", "null"], "items": [number, text]}}},
        ],
    }
    (offered,) = as_functions([Tool("t", "", schema)])
    parameters = offered["function"]["parameters"]
    assert parameters.keys() == {"$defs", "type", "properties", "required"}
    assert parameters["required"] == ["items"]
    items = {name: member["items"] for name, member in parameters["properties"].items()}
    assert items == {"items": {}, "at": number, "old": {"anyOf": [number, text]}}
    assert schema["$defs"]["Base"]["properties"]["items"] == {"type": "array"}


async def test_a_sync_client_is_refused(rig, model):
    async with await rig.client.reset("tally", "3") as episode:
        with pytest.raises(TypeError, match="AsyncOpenAI"):
            await rollout(episode, openai.OpenAI(base_url=model.url, api_key="-"), model="m")


async def test_a_quota_that_outlasts_the_clients_retries_is_waited_out(rig, model):
    quota = 429, [{"error": {"message": "Quota exceeded. Please retry in 20ms."}}]
    model.script = [quota, quota, quota, ADD_ONE]
    verdict, _, _ = await play(rig, model, retries=1)
    assert verdict.success
    model.script = [*[refusing("Slow down.", 429)] * (len(model.requests) + 3), ADD_ONE]
    assert (await play(rig, model, retries=1))[0].success, "Retry-After says how long to wait"
    model.script = [refusing("Slow down.", 429)]
    with pytest.raises(envrig.Fault, match="429: Slow down"):
        await play(rig, model, retries=1)
