"""Anthropic and Gemini through their own SDKs, at an endpoint that speaks each one's format."""

import base64
import json
import socket
import subprocess
import sys
from types import SimpleNamespace

import pytest

from envrig_rigger.models.client import ModelClient
from envrig_rigger.models.settings import ChatSettings, ModelSettings
from scripted_model import claude, gemini, refusing
from support import chain, contract
from test_chat import HEAD_START, run_policy

THINKING = {"type": "thinking", "thinking": "Hm.", "signature": "s"}
THOUGHT = {"text": "Hm.", "thought": True}
SIGNATURE = base64.urlsafe_b64encode(bytes(range(200, 256))).decode()
ASKING = [{"role": "user", "content": "Write."}]
TOOLS = [{"function": {"name": "add", "description": "", "parameters": {"type": "object"}}}]


def use(name, **arguments):
    return {"type": "tool_use", "id": name, "name": name, "input": arguments}


def call(name, **arguments):
    function = {"id": name, "name": name, "args": arguments}
    return {"functionCall": function, "thoughtSignature": SIGNATURE}


ANTHROPIC = SimpleNamespace(
    spec="anthropic:m",
    calling=lambda name, **arguments: claude(THINKING, use(name, **arguments)),
    saying=lambda text, **more: claude(THINKING, {"type": "text", "text": text}, **more),
    cut_off="max_tokens",
    filtered="refusal",
    overflow="prompt is too long: 210000 tokens > 200000 maximum",
    turns="messages",
)
GEMINI = SimpleNamespace(
    spec="gemini:m",
    calling=lambda name, **arguments: gemini(THOUGHT, call(name, **arguments)),
    saying=lambda text, **more: gemini(THOUGHT, {"text": text}, **more),
    cut_off="MAX_TOKENS",
    filtered="SAFETY",
    overflow="The input token count (9) exceeds the maximum number of tokens allowed (8).",
    turns="contents",
)


@pytest.fixture(params=[ANTHROPIC, GEMINI], ids=["anthropic", "gemini"])
def provider(request):
    return request.param


async def ask(model, spec, sampling, **fields):
    client = ModelClient.named(spec, model.settings(sampling=sampling).model)
    try:
        return await client.answer(ASKING, **fields)
    finally:
        await client.close()


async def test_anthropic_gets_a_stage_its_own_blocks_a_picture_and_a_hint(rig, model):
    first = [THINKING, use("picture", size=3)]
    model.script = [claude(*first, use("give_up")), claude(use("add", n=2))]
    hint = contract({"when": {"tool": "picture"}, "hint": "Add."})
    result = await run_policy(rig, "anthropic:m", model.settings(), HEAD_START, hint, env="unruly")
    assert (result.successes, result.tokens, model.heads[-1][0]) == (1, 14, "/v1/messages")
    last = model.requests[-1]
    assert (last["cache_control"], last["max_tokens"]) == ({"type": "ephemeral"}, 16_000)
    assert last["tool_choice"] == {"type": "auto", "disable_parallel_tool_use": True}
    assert last["tools"][0].keys() == {"name", "description", "input_schema"}
    kinds = [block["type"] for message in last["messages"] for block in message["content"]]
    staged, own = ["tool_use", "tool_result"], ["thinking", "tool_use", "tool_result"]
    assert kinds == ["text", *staged, *own, "image", "text"]
    assert last["messages"][3]["content"] == first


async def test_gemini_gets_a_stage_its_own_parts_a_picture_and_a_hint(rig, model):
    first = [THOUGHT, call("picture", size=3)]
    model.script = [gemini(*first, call("give_up")), gemini(call("add", n=2))]
    hint = contract({"when": {"tool": "picture"}, "hint": "Add."})
    result = await run_policy(rig, "gemini:m", model.settings(), HEAD_START, hint, env="unruly")
    assert (result.successes, result.tokens) == (1, 14)
    assert model.heads[-1][0] == "/v1/models/m:generateContent"
    last = model.requests[-1]
    assert "exactly one tool" in last["systemInstruction"]["parts"][0]["text"]
    _, staged, told, own, shown, picture, hinted = (turn["parts"] for turn in last["contents"])
    signature = {"thoughtSignature": "skip_thought_signature_validator"}
    assert staged == [{"functionCall": {"name": "add", "args": {"n": 1}}} | signature]
    assert told[0]["functionResponse"]["response"]["output"].startswith("Total: 1.")
    assert (own, shown[0]["functionResponse"]["id"]) == (first, "picture")
    assert (picture[0]["inlineData"]["data"], hinted) == ("iYmJ", [{"text": "Add."}])


async def test_googles_sdk_leaves_arguments_and_schemas_as_they_are(model):
    parts = [call("add"), call("add", snake_case=None, rows=[{"a_b": []}], empty={})]
    model.script = [gemini(*parts)]
    client = ModelClient.named("gemini:m", model.settings().model)
    tools = [{"function": TOOLS[0]["function"] | {"parameters": SCHEMA}}]
    reply = await client.answer(ASKING, tools=tools)
    await client.answer([*ASKING, reply.message], tools=tools)
    await client.close()
    played = [each["function"]["arguments"] for each in reply.message["tool_calls"]]
    assert played == [part["functionCall"]["args"] for part in parts]
    assert model.requests[1]["contents"][1]["parts"] == parts
    assert SCHEMA in model.requests[1]["tools"][0]["functionDeclarations"][0].values()


async def test_reasoning_is_the_note_and_is_never_played(rig, model, provider):
    model.script = [provider.saying("Action: add 3")]
    result = await run_policy(rig, provider.spec, model.settings(plain_text=True))
    record = await rig.admin.trajectory(result.results[0].episode_id)
    assert (result.successes, record.steps[1].note) == (1, "Hm.\n\nAction: add 3")
    assert "tools" not in model.requests[0]


async def test_a_reply_that_is_cut_off_or_blank_is_the_agents_mistake(rig, model, provider):
    cut = provider.saying("Action: give_up", reason=provider.cut_off)
    model.script = [cut, provider.saying("\n"), provider.saying("Action: add 3")]
    result = await run_policy(rig, provider.spec, model.settings(plain_text=True))
    assert (result.successes, result.mean_steps, result.cut_off) == (1, 3, 1)
    assert '"text": "..."' in json.dumps(model.requests[-1][provider.turns][3])


@pytest.mark.parametrize(
    ("provider", "botched"),
    [
        (ANTHROPIC, claude(use("give_up"), reason="max_tokens")),
        (GEMINI, gemini(reason="MALFORMED_FUNCTION_CALL")),
        (GEMINI, gemini(call("give_up"), reason="UNEXPECTED_TOOL_CALL")),
        (GEMINI, gemini(call("no_such_tool"))),
    ],
)
async def test_a_botched_call_costs_a_step(rig, model, provider, botched):
    model.script = [botched, provider.calling("add", n=3)]
    result = await run_policy(rig, provider.spec, model.settings())
    assert (result.successes, result.mean_steps, result.faults) == (1, 2, {})


async def fault_of(rig, spec, chat):
    result = await run_policy(rig, spec, chat)
    assert (result.scored, result.faults) == (0, {"policy": 1})
    return result.results[0].fault["message"]


@pytest.mark.integration
async def test_a_filter_an_error_or_a_foreign_reply_is_a_fault(rig, model, provider):
    for answer, words in [
        (provider.saying("Action: add 3", reason=provider.filtered), provider.filtered),
        (provider.saying("Action: add 3", reason="OTHER"), "'OTHER'"),
        (refusing("Bad key.", 401), "401: Bad key."),
        (refusing("Unknown field.", 400), "400: Unknown field."),
        (refusing("Overloaded.", 529), "529: Overloaded."),
        (refusing("Spent for the day; daily limit.", 429), "429: Spent"),
        (refusing("The upstream is down.", 200), model.url.removesuffix("/v1")),
        ("A chat completion.", "did not answer with"),
        ((200, None), model.url.removesuffix("/v1")),
    ]:
        model.script, model.requests = [answer], []
        assert words in await fault_of(rig, provider.spec, model.settings(True, retries=0))
        assert len(model.requests) == 1


async def test_a_prompt_that_gemini_blocks_is_a_fault(rig, model):
    model.script = [(200, {"promptFeedback": {"blockReason": "PROHIBITED_CONTENT"}})]
    assert "PROHIBITED_CONTENT" in await fault_of(rig, "gemini:m", model.settings())


@pytest.mark.integration
async def test_a_dead_endpoint_is_named_without_its_password(rig, provider):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        where = f"127.0.0.1:{unused.getsockname()[1]}"
        chat = ChatSettings(model=ModelSettings(base_url=f"http://me:secret@{where}", retries=0))
        fault = await fault_of(rig, provider.spec, chat)
    assert fault.startswith(f"http://{where} cannot be reached")


@pytest.mark.integration
@pytest.mark.parametrize("trouble", [[520], [ConnectionError], [429, 429]])
async def test_trouble_is_retried_and_a_quota_is_waited_out(rig, model, provider, trouble):
    model.script = [*trouble, provider.calling("add", n=3)]
    result = await run_policy(rig, provider.spec, model.settings(retries=1))
    assert (result.successes, result.mean_steps, result.tokens) == (1, 1, 7)


async def test_the_token_budget_stops_a_rollout(rig, model, provider):
    model.script = [provider.calling("add", n=1)]
    assert "budget" in await fault_of(rig, provider.spec, model.settings(token_budget=14))
    assert len(model.requests) == 2


async def test_an_overflow_shortens_the_chat(rig, model, provider):
    say, add = provider.calling("say", text="hi"), provider.calling("add", n=3)
    model.script = [say, say, refusing(provider.overflow), add]
    assert (await run_policy(rig, provider.spec, model.settings())).successes == 1
    assert [len(request[provider.turns]) for request in model.requests] == [1, 3, 5, 3]


def thinking_in(request):
    return [THINKING in m["content"] for m in request["messages"] if m["role"] == "assistant"]


async def test_anthropic_gets_reasoning_back_only_after_what_it_was_signed_for(rig, model):
    say, add = ANTHROPIC.calling("say", text="hi"), ANTHROPIC.calling("add", n=3)
    model.script = [say, say, refusing(ANTHROPIC.overflow), say, say, add]
    await run_policy(rig, "anthropic:m", model.settings())
    assert list(map(thinking_in, model.requests[2:5])) == [[True, True], [False], [False, True]]
    # The tools change with the leg, and again once a door is open.
    opening, leaving = ANTHROPIC.calling("open", door="a"), ANTHROPIC.calling("leave")
    model.script, model.requests = [add, opening, opening, leaving], []
    await run_policy(rig, "anthropic:m", model.settings(), chain({"env": "doors", "task": "only"}))
    assert thinking_in(model.requests[3]) == [False, False, True]


SAMPLING = {"temperature": 0.5, "max_tokens": 100_000, "stop": "END", "reasoning_effort": "high"}
SCHEMA = {"type": "object", "properties": {"snake_case": {"const": None}}}
FORM = {"type": "json_schema", "json_schema": {"schema": SCHEMA}}


async def test_sampling_and_a_schema_reach_anthropic(model):
    model.script = [ANTHROPIC.saying("{}")]
    assert (await ask(model, "anthropic:m", SAMPLING, response_format=FORM)).content == "{}"
    (sent,) = model.requests
    assert (sent["temperature"], sent["max_tokens"]) == (0.5, 100_000)
    form = {"type": "json_schema", "schema": SCHEMA}
    assert sent["output_config"] == {"effort": "high", "format": form}
    assert (sent["stop_sequences"], sent.get("stream")) == (["END"], None)


async def test_sampling_and_a_schema_reach_gemini(model):
    model.script = [GEMINI.saying("{}")]
    assert (await ask(model, "gemini:m", SAMPLING, response_format=FORM)).content == "{}"
    sent = model.requests[0]["generationConfig"]
    assert list(sent.pop("thinkingConfig").values()) == ["HIGH"]
    assert sent == {
        "temperature": 0.5,
        "maxOutputTokens": 100_000,
        "stopSequences": ["END"],
        "responseMimeType": "application/json",
        "responseJsonSchema": SCHEMA,
    }
    for name, effort, budget in [("gemini-2.5-pro", "high", 24576), ("m", "none", 0)]:
        await ask(model, f"gemini:{name}", {"reasoning_effort": effort})
        assert list(model.requests[-1]["generationConfig"]["thinkingConfig"].values()) == [budget]


async def test_a_field_that_gemini_does_not_have_is_a_fault_that_names_it(rig, model):
    assert "min_p" in await fault_of(rig, "gemini:m", model.settings(sampling={"min_p": 0.1}))


@pytest.mark.parametrize(
    ("chosen", "anthropics", "geminis"),
    [
        ("required", {"type": "any"}, {"mode": "ANY"}),
        ("none", {"type": "none"}, {"mode": "NONE"}),
        (
            {"type": "function", "function": {"name": "add"}},
            {"type": "tool", "name": "add"},
            {"mode": "ANY", "allowedFunctionNames": ["add"]},
        ),
    ],
)
async def test_tool_choice_is_translated(model, chosen, anthropics, geminis):
    model.script = [ANTHROPIC.saying("."), GEMINI.saying(".")]
    for spec in ("anthropic:m", "gemini:m"):
        await ask(model, spec, {"tool_choice": chosen}, tools=TOOLS)
    assert model.requests[0]["tool_choice"] == anthropics
    assert model.requests[1]["toolConfig"] == {"functionCallingConfig": geminis}


@pytest.mark.parametrize(
    ("spec", "settings", "sent"),
    [
        ("anthropic:m", {}, {"ANTHROPIC_API_KEY", "ANTHROPIC_CUSTOM_HEADERS"}),
        ("anthropic:m", {"api_key_variable": "OTHER_KEY"}, {"OTHER_KEY"}),
        ("gemini:m", {}, {"GOOGLE_API_KEY"}),
        ("gemini:m", {"api_key_variable": "OTHER_KEY"}, {"OTHER_KEY"}),
        ("openai:m", {}, {"OPENAI_API_KEY"}),
    ],
)
async def test_an_endpoint_gets_only_its_own_secrets(rig, model, monkeypatch, spec, settings, sent):
    keys = [f"{name}_API_KEY" for name in ("OPENAI", "ANTHROPIC", "GOOGLE", "GEMINI")]
    secrets = [*keys, "OTHER_KEY", "ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_CUSTOM_HEADERS"]
    for name in secrets:
        monkeypatch.setenv(name, f"X-Secret:{name}")
    model.script = [400]
    await run_policy(rig, spec, model.settings(**settings))
    ((_, headers),) = model.heads
    assert {name for name in secrets if name in str(headers)} == sent
    assert ("x-api-key" in headers) == (spec == "anthropic:m")


@pytest.mark.parametrize("variable", ["GOOGLE_GENAI_USE_VERTEXAI", "GOOGLE_GENAI_USE_ENTERPRISE"])
async def test_no_variable_turns_gemini_into_vertex(model, monkeypatch, variable):
    monkeypatch.setenv(variable, "true")
    model.script, model.url = [GEMINI.saying(".")], model.url.removesuffix("/v1")
    await ask(model, "gemini:m", {})
    assert model.heads[0][0] == "/v1beta/models/m:generateContent"


@pytest.mark.integration
def test_no_sdk_is_imported_until_its_provider_is_named():
    program = """
import sys, envrig_rigger.models.client
print([name for name in ("openai", "anthropic", "google.genai") if name in sys.modules])
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n"
