"""The models that benchmarks call themselves: tau2's customer, and WebArena's judge."""

import pytest

from envrig_adapters.shared.model_clients import model_client
from envrig_adapters.tau2.model import EndpointModel, ModelFailure
from envrig_adapters.webarena.judge import Judge
from scripted_model import finishing

CHAT = [{"role": "user", "content": "How can I help?"}]
OPENAIS = {"OpenAI-Organization": "our-org", "OpenAI-Project": "our-project", "X-Gate": "our-pass"}


@pytest.fixture(autouse=True)
def _openais_variables(monkeypatch):
    monkeypatch.setenv("OPENAI_ORG_ID", "our-org")
    monkeypatch.setenv("OPENAI_PROJECT_ID", "our-project")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Gate: our-pass")
    monkeypatch.setenv("OPENAI_API_KEY", "usual-key")
    monkeypatch.setenv("OTHER_KEY", "other-key")
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)


def ask_customer(url, key_variable="OTHER_KEY"):
    return EndpointModel("customer", "small", url, key_variable, 0).reply(CHAT)


def ask_judge(url, key_variable):
    return Judge(url, "small", key_variable)(CHAT, temperature=0, max_tokens=9, top_p=1)


@pytest.mark.parametrize("ask", [ask_customer, ask_judge])
@pytest.mark.parametrize(
    ("variable", "key"), [("OTHER_KEY", "other-key"), ("OPENAI_API_KEY", "usual-key")]
)
def test_another_provider_gets_its_key_and_none_of_openais_headers(model, ask, variable, key):
    model.script = ["Hello."]
    ask(model.url, variable)
    ((_, headers),) = model.heads
    assert headers["Authorization"] == f"Bearer {key}"
    assert not [value for value in headers.values() if value.startswith("our-")]


def test_openai_and_the_users_gateway_to_it_get_them(model, monkeypatch):
    # This client is only made, and sends nothing.
    made = model_client("https://api.openai.com/v1", "OPENAI_API_KEY", 1)
    assert OPENAIS.items() <= made.default_headers.items()
    monkeypatch.setenv("OPENAI_BASE_URL", f"{model.url}/")
    model.script = ["Hello."]
    ask_judge(model.url, "OPENAI_API_KEY")
    assert {name: model.heads[0][1][name] for name in OPENAIS} == OPENAIS


@pytest.mark.parametrize(
    "message",
    [
        "<think>My secret.</think>Hello.",
        "My secret.</think>Hello.",
        "<thinking>My secret.</thinking>Hello.",
        "[THINK]My secret.[/THINK]Hello.",
        "<|channel|>analysis<|message|>My secret.<|end|><|channel|>final<|message|>Hello.",
        "Hello.\n<think>My secret",
        {"content": "Hello.", "reasoning_content": "My secret."},
        {"content": [{"type": "thinking", "thinking": "My secret."}, {"text": "Hello."}]},
    ],
)
def test_the_customers_reasoning_is_no_part_of_its_reply(model, message):
    model.script = [message]
    assert ask_customer(model.url) == {"role": "assistant", "content": "Hello."}


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        ("<think>My secret", "is empty"),
        (finishing("length", content="My secret"), "cut off"),
        (finishing("abort", content="My secret"), "cut off"),
        (finishing("stop", refusal="I will not play out my secret."), "refuses"),
    ],
)
def test_a_customer_that_gives_no_reply_is_a_fault_that_tells_nothing(model, answer, cause):
    model.script = [answer]
    with pytest.raises(ModelFailure, match=cause) as caught:
        ask_customer(model.url)
    assert "secret" not in str(caught.value)
