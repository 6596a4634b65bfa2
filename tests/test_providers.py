"""The rules of OpenAI-compatible providers, as a scripted endpoint enforces them."""

import itertools

import httpx2
import openai
import pytest

import envrig
from envrig.chat.refusals import is_overflow, quota_wait
from envrig.integrations.chat import rollout
from envrig_adapters.webarena.judge import Judge
from envrig_rigger.models.providers import names_model, url_and_key
from envrig_rigger.models.settings import ModelSettings
from scripted_model import calling, finishing, refusing
from test_chat import ADD_ONE, HEAD_START, play, run_policy

PICTURE = calling("picture", '{"size": 3}')
NEEDS_RESPONSES = "To use function tools, use /v1/responses or set reasoning_effort to 'none'."


def answers(request):
    return [message for message in request["messages"] if message["role"] == "assistant"]


def user_after_tool(request):
    return ("tool", "user") in itertools.pairwise(m["role"] for m in request["messages"])


RULES = {
    "Function call is missing a thought_signature.": lambda request: any(
        "extra_content" not in answer["tool_calls"][0] for answer in answers(request)
    ),
    "The `reasoning_content` must be passed back to the API.": lambda request: (
        not all(answer.get("reasoning_content") for answer in answers(request))
    ),
    "property 'reasoning_content' is unsupported": lambda request: any(
        "reasoning_content" in answer for answer in answers(request)
    ),
    "Invalid `signature` in `thinking` block": lambda request: any(
        "reasoning_content" in answer for answer in answers(request)
    ),
    "Unsupported parameter: 'parallel_tool_calls'.": lambda r: "parallel_tool_calls" in r,
    "'max_tokens' is not supported. Use 'max_completion_tokens'.": lambda r: "max_tokens" in r,
    NEEDS_RESPONSES: lambda request: request.get("reasoning_effort") != "none",
    "Unexpected role 'user' after role 'tool'": user_after_tool,
}


@pytest.mark.parametrize("words", RULES)
async def test_a_providers_rule_is_learned_from_one_refusal(rig, model, words):
    moves = iter([PICTURE | {"reasoning_content": "Look."}, ADD_ONE, ADD_ONE])
    model.script = [lambda request: refusing(words) if RULES[words](request) else next(moves)]
    result = await run_policy(
        rig, "openai:m", model.settings(sampling={"max_tokens": 9}), HEAD_START, env="unruly"
    )
    assert (result.successes, result.faults, len(model.requests)) == (1, {}, 4)


async def test_gemini_at_a_compatible_endpoint_gets_its_own_signature_back(rig, model):
    signed = ADD_ONE["tool_calls"][0] | {"extra_content": {"google": {"thought_signature": "own"}}}
    status, error = refusing("missing a thought_signature")
    model.script = [(status, [error]), {"tool_calls": [signed]}]
    assert (await run_policy(rig, "openai:m", model.settings(), HEAD_START)).successes == 1
    staged, own = (answer["tool_calls"][0] for answer in answers(model.requests[-1]))
    assert own == signed
    assert staged["extra_content"]["google"]["thought_signature"].startswith("skip_")


@pytest.mark.parametrize(
    "words",
    [
        "Input tokens exceed the configured limit of 272000 tokens.",
        "Your input exceeds the context window of this model.",
        "The input token count (218152) exceeds the maximum number of tokens allowed (65536).",
        "Input length (9000 tokens) exceeds the maximum allowed length (8186 tokens).",
        "This model's maximum prompt length is 131072 but the request contains 537812 tokens.",
        "This model's maximum context length is 4096 tokens.",
        "The decoder prompt (length 5000) is longer than the maximum model length of 4096.",
        "prompt is too long: 210000 tokens > 200000 maximum",
        "the request exceeds the available context size, try increasing it",
        "Your request exceeded model token limit: 8192",
        "Range of input length should be [1, 30720]",
        "`inputs` tokens + `max_new_tokens` must be <= 4096.",
    ],
)
def test_providers_words_for_an_overflow_are_known(words):
    assert is_overflow(words)


@pytest.mark.parametrize(
    ("words", "headers", "seconds"),
    [
        ("Quota exceeded. Please retry in 58.5s.", {}, 58.5),
        ("{'retryDelay': '41s'}", {}, 41),
        ("Please try again in 1m2s.", {"retry-after": "1"}, 62),
        ("Slow down.", {"retry-after": "90"}, 90),
        ("Slow down.", {"retry-after-ms": "250", "retry-after": "1"}, 0.25),
        ("Slow down.", {"retry-after": "Wed, 21 Oct 2015 07:28:00 GMT"}, 0),
        ("Slow down.", {"retry-after": "soon"}, 30),
        ("Resource exhausted.", {}, 30),
        ("Slow down.", {"retry-after": "3600"}, None),
        ("Please try again in 14m2s.", {}, None),
        ("GenerateRequestsPerDayPerProject. Please retry in 5s.", {}, None),
        ("{'code': 'insufficient_quota'}", {}, None),
    ],
)
def test_only_a_quota_that_soon_passes_is_waited_for(words, headers, seconds):
    assert quota_wait(words, headers) == seconds


THOUGHT = {"type": "reasoning", "id": "r", "encrypted_content": "x", "summary": [{"text": "Hm."}]}


def responding(name, arguments):
    call = {"type": "function_call", "call_id": "c", "name": name, "arguments": arguments}
    return 200, {"status": "completed", "output": [THOUGHT, call], "usage": {"total_tokens": 7}}


async def test_openai_itself_gets_tools_with_reasoning_through_responses(rig):
    sent, (_, body) = [], responding("add", '{"n": 3}')

    def answer(request):
        sent.append(request)
        return httpx2.Response(200, json=body)

    in_process = httpx2.AsyncClient(transport=httpx2.MockTransport(answer))
    url = "https://api.openai.com/v1"
    async with (
        openai.AsyncOpenAI(base_url=url, api_key="unused", http_client=in_process) as llm,
        await rig.client.reset("tally", "3") as episode,
    ):
        assert (await rollout(episode, llm, model="gpt-5.6")).verdict.success
    assert [request.url.path for request in sent] == ["/v1/responses"]
    assert b"effort" not in sent[0].content


async def test_reasoning_that_is_asked_for_goes_there_and_back_through_responses(rig, model):
    moves = [responding("picture", '{"size": 3}'), responding("add", '{"n": 2}')]
    model.script = [refusing(NEEDS_RESPONSES), *moves]
    options = {"env": "unruly", "reasoning_effort": "high", "max_tokens": 99}
    verdict, _, steps = await play(rig, model, HEAD_START, **options)
    assert (verdict.success, steps[-1].note, model.heads[-1][0]) == (True, "Hm.", "/v1/responses")
    last = model.requests[-1]
    assert (last["reasoning"], last["max_output_tokens"]) == ({"effort": "high"}, 99)
    assert last["tools"][0].keys() == {"type", "strict", "name", "description", "parameters"}
    _, _, staged, result, thought, _, _, picture = last["input"]
    assert (staged["type"], result["call_id"]) == ("function_call", staged["call_id"])
    assert (thought, picture["content"][0]["type"]) == (THOUGHT, "input_image")


def test_a_provider_takes_only_its_own_variables(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "other")
    monkeypatch.setenv("OPENAI_BASE_URL", "http://127.0.0.1/v1")
    for variable in ("GOOGLE_API_KEY", "GEMINI_API_KEY", "GOOGLE_GEMINI_BASE_URL"):
        monkeypatch.delenv(variable, raising=False)
    with pytest.raises(envrig.SetupError, match="set GEMINI_API_KEY"):
        url_and_key("gemini", "m", ModelSettings())
    monkeypatch.setenv("GEMINI_API_KEY", "own")
    url, key = url_and_key("gemini", "m", ModelSettings())
    assert (httpx2.URL(url).host, key) == ("generativelanguage.googleapis.com", "own")
    assert names_model("gemini:gemini-3-pro")
    assert not names_model("gemini:Player")


def test_webarenas_judge_leaves_out_what_is_refused_and_rules_by_its_answer(model):
    def reasoner(request):
        refused = [key for key in ("max_tokens", "temperature", "top_p") if key in request]
        ruling = "<think>Is it incorrect?</think>Correct."
        return refusing(f"Unsupported parameter: '{refused[0]}'") if refused else ruling

    def ask():
        return judge([{"role": "user", "content": "?"}], temperature=0, max_tokens=768, top_p=1)

    judge, model.script = Judge(model.url, "m", "NO_SUCH_KEY"), [reasoner]
    assert (ask(), ask(), len(model.requests)) == ("Correct.", "Correct.", 5)
    model.script = [finishing("error", content="")]
    with pytest.raises(ConnectionError, match="'error'"):
        ask()


@pytest.mark.parametrize(
    ("spec", "settings", "is_openai"),
    [
        ("openai:m", {}, True),
        ("openai:m", {"api_key_variable": "OTHER_KEY"}, False),
        ("gemini:m", {}, False),
        ("anthropic:m", {}, False),
    ],
)
async def test_openais_settings_go_only_where_its_key_goes(
    rig, model, monkeypatch, spec, settings, is_openai
):
    secrets = {"ORG_ID": "secret-1", "PROJECT_ID": "secret-2", "CUSTOM_HEADERS": "X-Key: secret-3"}
    for name, value in (secrets | {"API_KEY": "secret-4"}).items():
        monkeypatch.setenv(f"OPENAI_{name}", value)
    monkeypatch.setenv("OTHER_KEY", "other")
    model.script = [400]
    await run_policy(rig, spec, model.settings(**settings))
    ((_, headers),) = model.heads
    assert str(headers).count("secret-") == (4 if is_openai else 0)
