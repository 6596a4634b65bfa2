"""`export --chat` gives the chat that the agent saw, and teaches only what it did right."""

import json

import openai
import pytest

from envrig import SetupError
from envrig.integrations.chat import rollout
from envrig_cli.export import export
from envrig_server.store import chats as store_chats
from exports import chats
from scripted_model import calling
from support import add, chain, contract, proxy, say, server, stage

WRONG = {"args": {"n": "-1"}}


@pytest.fixture(scope="module")
async def taught(tally, tmp_path_factory):
    """Wins task 3 by adding these numbers, and gives each chat's numbers with their weights."""
    store = tmp_path_factory.mktemp("chats") / "db"
    async with proxy(tally, store=str(store)) as front:

        async def taught(layers, numbers):
            harness = await front.put(*layers)
            episode = await front.client.reset(task="3", harness=harness)
            for n in numbers:
                await episode.step("add", {"n": n})
            assert (await episode.verify()).success
            return [
                (json.loads(call["function"]["arguments"])["n"], message.get("weight", 1))
                for chat in chats(store, harness=harness)
                for message in chat["messages"]
                for call in message.get("tool_calls", [])
            ]

        yield taught


def hook(signature, result):
    return contract(code=f"def {signature}:\n  if context['step'] == 1:\n    return {result}")


@pytest.mark.parametrize(
    ("layer", "numbers"),
    [
        (contract({"rewrite": add(3)}), [-1]),
        (contract({"when": WRONG, "rewrite": add(2)}), [-1, 1]),
        (contract({"follow_with": [add(4)]}), [-1]),
        (contract({"when": WRONG, "follow_with": [add(3)]}), [-1, 1]),
        (hook("on_action(action, context)", add(2)), [-1, 1]),
        (hook("on_transition(a, o, context)", {"follow_with": [add(2)], "truncate": True}), [1]),
        (chain({"task": "2", "layers": [contract({"rewrite": add(2)})]}), [3, -1]),
    ],
)
async def test_a_success_in_which_the_harness_acted_is_no_example(taught, layer, numbers):
    assert await taught([layer], numbers) == []


@pytest.mark.parametrize(
    ("layers", "numbers"),
    [
        ([contract({"append": "Hint: add 3."})], [3]),
        ([contract({"rewrite": add(3)})], [3]),
        ([contract({"when": WRONG, "follow_with": [add(4)]})], [1, 2]),
        ([contract({"follow_with": [say("nonsense")]})], [1, 2]),
        ([stage(add(1))], [2]),
        ([chain({"task": "5", "layers": [stage(add(4))]})], [3, 1]),
    ],
)
async def test_one_that_the_agent_played_alone_is(taught, layers, numbers):
    assert await taught(layers, numbers) == [(n, 1) for n in numbers]


async def test_a_blocked_or_invalid_action_is_shown_and_not_learned(taught):
    guard = contract({"when": WRONG, "block": "No."})
    assert await taught([guard], [-1, "three", 3]) == [(-1, 0), ("three", 0), (3, 1)]


@pytest.fixture(scope="module")
async def dotted(tmp_path_factory):
    """A proxy with a store, in front of a tool whose name providers refuse."""
    store = tmp_path_factory.mktemp("dotted") / "db"
    async with (
        server("test_chat:Dotted") as backend,
        proxy(backend, store=str(store)) as front,
    ):
        yield front, store


async def chatted(dotted, model, group, **options):
    front, store = dotted
    harness = await front.put({"stage": {"shown": True, "actions": [say("hi")]}})
    async with (
        openai.AsyncOpenAI(base_url=model.url, api_key="unused") as llm,
        await front.client.reset(task="3", harness=harness, group=group) as episode,
    ):
        verdict, _ = await rollout(episode, llm, model="m", prompt="Be quick.", **options)
    assert verdict.success
    return chats(store, group=group), chats(store, "trl", group=group)


def as_seen(messages):
    """Without what a provider makes up or leaves open: ids, reasoning and the form of JSON."""
    return [
        (
            message["role"],
            (message["content"] or "").rpartition("</think>")[2],
            [
                (call["function"]["name"], json.loads(call["function"]["arguments"]))
                for call in message.get("tool_calls", [])
            ],
        )
        for message in messages
    ]


async def test_a_chat_of_calls_is_exported_as_the_model_saw_it(dotted, model):
    model.script = [
        "Let me see.",
        calling("sums_add", "{n: 1"),
        calling("sums_add", '{"n": 1}', "<think>Secretly.</think>One first."),
        calling("sums_add", '{"n": 2}') | {"reasoning_content": "Quietly."},
    ]
    (chat,), (first, second) = await chatted(dotted, model, "calls")
    *prompt, _ = chat["messages"]
    assert as_seen(prompt) == as_seen(model.requests[-1]["messages"])
    assert chat["tools"] == first["tools"] == model.requests[-1]["tools"]
    assert [m.get("weight") for m in chat["messages"][2::2]] == [0, 0, 0, None, None]
    assert not any(word in json.dumps(chat) for word in ("Secretly", "Quietly", '"sums.add"'))
    ((answer,), (last,)) = first["completion"], second["completion"]
    assert (answer["reasoning_content"], answer["content"]) == ("Secretly.", "One first.")
    assert last["tool_calls"][0]["function"] == {"name": "sums_add", "arguments": {"n": 2}}
    del answer["reasoning_content"]
    assert second["prompt"][: len(first["prompt"]) + 1] == [*first["prompt"], answer]


async def test_a_chat_in_plain_text_is_too_with_each_action_once(dotted, model):
    model.script = ["Hm.", "<think>Secretly.</think>One.\nAction: sums.add 1", "Action: sums.add 2"]
    (chat,), lines = await chatted(dotted, model, "words", plain_text=True)
    *prompt, last = chat["messages"]
    assert as_seen(prompt) == as_seen(model.requests[-1]["messages"])
    assert (list(chat), last) == (["messages"], {"role": "assistant", "content": model.script[2]})
    learned = [line["completion"][0]["content"] for line in lines]
    assert learned == ["One.\nAction: sums.add 1", "Action: sums.add 2"]


@pytest.fixture(scope="module")
async def mixed(tally, tmp_path_factory):
    """A store with two alike successes, and episodes that teach nothing for every reason."""
    store = tmp_path_factory.mktemp("mixed") / "envrig.db"
    async with proxy(tally, store=str(store)) as front:
        helping = await front.put(contract({"rewrite": add(3)}))
        plays = [
            ("3", None, 3),
            ("3", None, 3),
            ("3", None, 1),
            ("20", None, 20),
            ("3", helping, 1),
        ]
        for task, harness, n in plays:
            async with await front.client.reset(task=task, harness=harness) as episode:
                await episode.step("add", {"n": n})
                await episode.verify()
        await (await front.client.reset(task="3")).close()
    return store


def test_what_is_left_out_is_counted_with_reasons(mixed, tmp_path, capsys):
    export(mixed, out=tmp_path / "chats.jsonl", chat=True, distinct=True)
    said = " ".join(capsys.readouterr().err.split())
    assert "Wrote 1 episode" in said
    assert "Left out 5 episodes" in said
    for reason in "failed", "held out", "without a verdict", "with the same chat", "passed with":
        assert f"1 {reason}" in said


@pytest.mark.parametrize("name", ["envrig.db", "other.sqlite"])
def test_an_export_never_replaces_a_store(mixed, name):
    mixed.with_name("other.sqlite").write_bytes(mixed.read_bytes())
    with pytest.raises(SetupError, match=name):
        export(mixed, out=mixed.with_name(name))
    assert len(chats(mixed)) == 2


@pytest.mark.parametrize(
    "mistake", [{"env": "taly"}, {"task": "33"}, {"label": "x"}, {"form": "sft"}, {"since": "?"}]
)
def test_a_mistyped_export_leaves_the_last_one(mixed, tmp_path, mistake):
    (out := tmp_path / "chats.jsonl").write_text("old")
    with pytest.raises(SetupError):
        export(mixed, out=out, chat=True, **mistake)
    assert (out.read_text(), list(tmp_path.iterdir())) == ("old", [out])


def test_so_does_one_that_fails_halfway(mixed, tmp_path, monkeypatch):
    def interrupted(recorded):
        yield from store_chats.for_openai(recorded)
        raise KeyboardInterrupt

    (out := tmp_path / "chats.jsonl").write_text("old")
    monkeypatch.setitem(store_chats.FORMATS, "openai", interrupted)
    with pytest.raises(KeyboardInterrupt):
        export(mixed, out=out, chat=True)
    assert (out.read_text(), list(tmp_path.iterdir())) == ("old", [out])
