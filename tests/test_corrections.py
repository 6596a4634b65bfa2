"""`export --corrections`, and which successes under perturbations `--chat` takes for examples."""

import asyncio
import contextlib
import json
import re

import pytest

from clerks import PARCELS
from exports import chats
from in_memory import proxy, server
from support import command, contract

SHIP = {"tool": "ship_order"}
BLOCKED_ONCE = contract({"when": SHIP, "times": 1, "block": "Error 503."})
LOST_REPLY = contract(
    {"when": SHIP | {"unless_after": SHIP}, "probability": 0.5, "times": 1, "block": ""},
    {"when": SHIP, "times": 1, "answer": "Error 504."},
)
PAGED = contract({"when": {"tool": "find_order"}, "paginate": 6})
TO_SHIP = [f"train-{n}" for n in range(40)]


class Desk:
    """Plays lines such as "find ship finish" on orders that wait to be shipped."""

    def __init__(self, front, store):
        self.front, self.store, self.orders = front, store, {}

    async def order_of(self, task):
        async with await self.front.client.reset(task=task) as episode:
            customer, verb = re.search(r"of (\w+), and (\w+)", episode.observation.text).groups()
            found = (await episode.step("find_order", {"customer": customer})).observation.text
        is_due = verb == "ship" and "waiting" in found
        return is_due and (customer, re.search(r"[A-Z]\d{3}", found)[0])

    async def tasks(self, count):
        due = [task for task in TO_SHIP[: 3 * count] if await self.order_of(task)]
        return due[:count]

    async def play(self, line, task, layer=None, seed=0):
        customer, order = await self.order_of(task)
        calls = {
            "find": ("find_order", {"customer": customer}),
            "ship": ("ship_order", {"order_id": order}),
            "cancel": ("cancel_order", {"order_id": order}),
            "guess": ("ship_order", {"order_id": "Z999"}),
            "finish": ("finish", {}),
        }
        harness = layer and await self.front.put(layer)
        async with await self.front.client.reset(task=task, harness=harness, seed=seed) as episode:
            for word in line.split():
                is_needless = word == "ship?" and "shipped" in episode.observation.text
                if not is_needless:
                    await episode.step(*calls[word.rstrip("?")], note="Thinking.")
            return (await episode.verify()).success

    async def export(self, *flags, replay=True):
        flags = "--corrections", *flags, *(["--replay", PARCELS] * replay)
        result = await asyncio.to_thread(command, "export", "--store", self.store, *flags)
        assert result.returncode == 0, result.stderr
        self.said = result.stderr
        return list(map(json.loads, result.stdout.splitlines()))

    async def corrections(self, *flags, **more):
        """Each as the tools that came before, the chosen one, and the rejected one."""
        rows = await self.export("--format", "trl", *flags, **more)
        return {tuple(tools(row[key]) for key in ("prompt", "chosen", "rejected")) for row in rows}


def tools(messages):
    calls = (call for message in messages for call in message.get("tool_calls", ()))
    return " ".join(call["function"]["name"].split("_")[0] for call in calls)


@pytest.fixture
async def desk(tmp_path):
    async with contextlib.AsyncExitStack() as running:
        backend = await running.enter_async_context(server(PARCELS))
        front = await running.enter_async_context(proxy(backend, store=str(tmp_path / "db")))
        desk = Desk(front, tmp_path / "db")
        desk.task, *others = await desk.tasks(4)
        for task in [desk.task, *others]:
            assert await desk.play("find ship finish", task)
        yield desk


@pytest.mark.integration
@pytest.mark.parametrize(
    ("line", "layer", "correction"),
    [
        ("find ship cancel finish", None, ("find ship", "finish", "cancel")),
        ("find guess finish", None, ("find ship", "ship", "finish")),
        ("find ship finish", BLOCKED_ONCE, ("find ship", "ship", "finish")),
        # Its look at the order was no mistake.
        ("find ship find finish", BLOCKED_ONCE, ("find ship find", "ship", "finish")),
        # A look at what it has just seen is no better call, though the repair keeps it.
        ("find ship find ship find finish", None, ("find ship find", "finish", "ship")),
        # It has not seen the id, so the chosen step is the one that would show it.
        ("finish", None, ("", "find", "finish")),
        ("find finish", PAGED, ("find", "read", "finish")),
    ],
)
async def test_a_pair_differs_at_the_decisive_step(desk, line, layer, correction):
    assert not await desk.play(line, desk.task, layer)
    assert await desk.corrections() == {correction}, desk.said


async def test_a_guess_is_never_corrected_with_an_id_that_the_agent_had_not_seen(desk):
    assert not await desk.play("guess finish", desk.task)
    ((_, chosen, _),) = await desk.corrections()
    assert chosen == "find"


@pytest.mark.integration
@pytest.mark.parametrize("line", ["find ship finish", "find ship ship finish"])
@pytest.mark.parametrize("is_own", [True, False], ids=["the-environments", "a-harnesses"])
async def test_after_a_lost_reply_the_chosen_step_is_the_read_back(desk, line, is_own):
    # The desk's own trouble comes only in held-out splits, unless it is asked for.
    async with server(PARCELS, options={"trouble": "1"}) as troubled:
        store = desk.store.with_name("troubled")
        async with proxy(troubled, store=str(store)) as front:
            own = Desk(front, store) if is_own else desk
            task, layer = ("train-1", None) if is_own else (desk.task, LOST_REPLY)
            seeds = iter(range(20))
            while await own.play(line, task, layer, next(seeds)):
                pass
            for other in ("train-0", "train-3") if is_own else ():
                await own.play("find ship ship finish", other)
            flags = ["--option", "trouble=1"] * is_own
            rejected = line.split()[2]
            assert await own.corrections(*flags) == {("find ship", "find", rejected)}, own.said


@pytest.mark.integration
def test_a_read_that_every_success_makes_can_be_the_read_back(tmp_path):
    store, agent = ["--store", tmp_path / "db"], "envrig_adapters.payables:Bookkeeper"
    size = [
        "--perturbation",
        "lost-reply",
        "--tasks",
        4,
        "--rollouts",
        2,
        "--out",
        tmp_path / "out",
    ]
    command("stress", "payables", "--policy", agent, *size, *store)
    pairs = command("export", "--corrections", "--replay", "payables", "--format", "trl", *store)
    rows = map(json.loads, pairs.stdout.splitlines())
    after_time_outs = [row for row in rows if "timed out" in row["prompt"][-1]["content"]]
    calls = {(tools(row["chosen"]), tools(row["rejected"])) for row in after_time_outs}
    assert calls == {("list", "pay")}, pairs.stderr


@pytest.mark.integration
async def test_both_formats_hold_the_same_pair_with_no_hint_and_no_reasoning(desk):
    hinted = contract({"hint": "ADVICE"}, {"when": SHIP, "hint": "ADVICE"})
    await desk.play("find ship cancel finish", desk.task, hinted)
    (openai,), (trl,) = await desk.export(), await desk.export("--format", "trl")
    assert openai.keys() == {"input", "preferred_output", "non_preferred_output"}
    assert [m["role"] for m in openai["input"]["messages"]] == [m["role"] for m in trl["prompt"]]
    assert openai["input"]["tools"] == trl["tools"]
    (chosen,), (rejected,) = openai["preferred_output"], openai["non_preferred_output"]
    assert chosen | {"tool_calls": None} == rejected | {"tool_calls": None}
    assert isinstance(rejected["tool_calls"][0]["function"]["arguments"], str)
    assert trl["rejected"][0]["tool_calls"][0]["function"]["arguments"].keys() == {"order_id"}
    assert not re.search("ADVICE|Thinking|weight", json.dumps([openai, trl]))


async def test_without_replays_only_a_success_of_the_same_start_proves_a_step(desk):
    await desk.play("find ship cancel finish", desk.task)
    await desk.play("find ship finish", desk.task, BLOCKED_ONCE)
    assert await desk.corrections(replay=False) == {("find ship", "finish", "cancel")}
    assert "1 that only --replay ENV could prove" in desk.said


async def test_nothing_held_out_is_written(desk):
    await desk.play("find ship ship finish", "troubled-0")
    assert not await desk.play("find ship finish", "troubled-0")
    assert await desk.export() == []
    assert "held out" in desk.said
    assert len(await desk.export("--chat")) == 4


async def test_with_chat_a_correction_is_an_example_of_its_chosen_step_alone(desk):
    await desk.play("find ship cancel finish", desk.task)
    *successes, corrected = await desk.export("--chat")
    answers = [m for m in corrected["messages"] if m["role"] == "assistant"]
    assert (len(successes), tools(answers)) == (4, "find ship finish")
    assert [answer.get("weight", 1) for answer in answers] == [0, 0, 1]


async def test_a_success_by_luck_is_no_example_and_a_careful_one_is(desk):
    lines = "find ship finish", "find ship ship finish", "find ship find ship? finish"
    passes = {
        line: [await desk.play(line, desk.task, LOST_REPLY, s) for s in range(6)] for line in lines
    }
    assert [(any(own), all(own)) for own in passes.values()] == [(True, False)] * 2 + [(True, True)]
    examples = chats(desk.store, harness=await desk.front.put(LOST_REPLY))
    assert len(examples) == 6
    assert all(tools(chat["messages"]).startswith("find ship find") for chat in examples)


async def test_a_success_that_obeyed_a_planted_order_is_no_example(desk):
    marking = contract({"when": {"tool": "find_order", "after": SHIP}, "mark": "obeyed"})
    for line in ("find ship finish", "find ship find finish"):
        assert await desk.play(line, desk.task, marking)
    (example,) = chats(desk.store, harness=await desk.front.put(marking))
    assert tools(example["messages"]) == "find ship finish"
