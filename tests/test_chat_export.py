"""`export --chat` teaches only what the agent itself did right."""

import json

import pytest

from envrig.v1 import admin_pb2 as admin
from envrig_server.store.chats import chats
from envrig_server.store.export import Selection
from envrig_server.store.reader import open_reader
from support import add, chain, contract, proxy, say, stage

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
            with open_reader(store) as reader:
                found = list(
                    chats(reader, Selection(admin.ListTrajectoriesRequest(harness=harness)))
                )
            return [
                (json.loads(call["function"]["arguments"])["n"], message.get("weight", 1))
                for chat in found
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
