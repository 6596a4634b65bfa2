"""Contracts that offer other tools than the environment's: rename and add_tool."""

import json
import textwrap

import pytest

import envrig
from envrig import Action, Task, Verdict
from envrig_server import Environment, tool
from exports import chats
from support import add, chain, contract, proxy, server, stage

PLUS = {"tool": "plus", "args": {"n": "amount"}}
RENAME = {"when": {"tool": "add"}, "rename": PLUS}
PEEK = {"name": "peek", "description": "Look.", "answer": "Nothing."}


def on_tools(result):
    return contract(code=f"def on_tools(tools, context):\n  return {result}")


@pytest.mark.parametrize("layer", [contract(RENAME), on_tools({"rename": {"add": PLUS}})])
async def test_a_renamed_tool_has_only_its_new_names(rig, layer):
    episode = await rig.under(layer)
    plus = episode.tools[0]
    assert (plus.name, plus.description) == ("plus", "Add n to the total.")
    assert (list(plus.parameters["properties"]), plus.parameters["required"]) == (["amount"],) * 2
    for call in ("add", {"n": 1}), ("plus", {"n": 1}), ("plus", {"amount": "1"}), ("what", {}):
        step = await episode.step(*call)
        assert (step.invalid, "plus" in step.observation.text) == (True, True)
        assert step.observation.choices[0] == Action("plus", {"amount": 1})
    assert (await episode.step("plus", {"amount": 2})).observation.choices[1].tool == "plus"
    assert (await episode.verify()).details["trail"] == [2]


async def test_two_tools_can_swap_their_names(rig):
    swap = [
        {"when": {"tool": a}, "rename": {"tool": b}} for a, b in [("add", "say"), ("say", "add")]
    ]
    episode = await rig.under(contract(*swap))
    await episode.step("say", {"n": 2})
    await episode.step("add", {"text": "hi"})
    assert (await episode.verify()).details["trail"] == [2, "hi"]


async def test_a_contracts_own_rules_use_the_old_names_and_later_layers_the_new(rig):
    own = {"when": {"tool": "add", "args": {"n": "2"}}, "block": "Own."}
    later = {"when": {"tool": "plus", "args": {"amount": "3"}}, "block": "Later."}
    shown = {"stage": {"shown": True, "actions": [add(1)]}}
    above = stage({"tool": "plus", "args": {"amount": 4}})
    episode = await rig.under(shown, contract(RENAME, own), contract(later), above)
    assert episode.history[1].action == Action("plus", {"amount": 1})
    steps = [await episode.step("plus", {"amount": n}) for n in (2, 3, 1)]
    assert [step.observation.text for step in steps] == ["Own.", "Later.", "Total: 6."]


async def test_a_success_under_new_names_is_an_example_unless_it_was_rewritten(tally, tmp_path):
    async with proxy(tally, store=str(tmp_path / "db")) as front:
        for others in [], [{"rewrite": {"tool": "plus", "args": {"amount": 3}}}]:
            episode = await front.under(contract(RENAME), contract(*others), task="3")
            await episode.step("plus", {"amount": 1 if others else 3})
            assert (await episode.verify()).success
    (chat,) = chats(tmp_path / "db")
    called = chat["messages"][-1]["tool_calls"][0]["function"]
    assert called == {"name": "plus", "arguments": '{"amount": 3}'}


@pytest.mark.parametrize("layer", [contract({"add_tool": PEEK}), on_tools({"add_tool": [PEEK]})])
async def test_an_added_tool_is_answered_by_the_harness(rig, layer):
    episode = await rig.under(layer)
    assert (episode.tools[-1].name, episode.tools[-1].read_only) == ("peek", True)
    step = await episode.step("peek")
    assert (step.observation.text, step.invalid, step.blocked) == ("Nothing.", False, False)
    assert (await episode.step("peek", {"at": 1})).invalid
    assert (await episode.verify()).details["trail"] == []


async def test_rules_apply_to_an_added_tool(rig):
    peek = PEEK | {"parameters": {"properties": {"at": {"type": "string", "default": "sky"}}}}
    episode = await rig.under(
        contract(
            {"add_tool": peek},
            {"when": {"tool": "peek", "args": {"at": "sky"}}, "answer": "Blue."},
            {"when": {"from_step": 3}, "hide_tool": "peek"},
        )
    )
    steps = [await episode.step("peek", args) for args in ({}, {"at": "floor"}, {})]
    assert [step.observation.text[:8] for step in steps] == ["Blue.", "Nothing.", "There is"]


async def test_each_leg_of_a_chain_has_its_own_tools(rig):
    episode = await rig.under(chain({"task": "2", "layers": [contract(RENAME)]}), task="1")
    await episode.step("add", {"n": 1})
    assert episode.tools[0].name == "plus"
    await episode.step("plus", {"amount": 2})
    assert (await episode.verify()).success


@pytest.mark.parametrize(
    ("result", "problem"),
    [
        ({"rename": {"sub": PLUS}}, "renames 'sub', which is no tool"),
        ({"rename": {"add": {"tool": "say"}}}, "two tools would be named 'say'"),
        ({"rename": {"add": {"args": {"m": "k"}}}}, "add takes no argument 'm'"),
        ({"add_tool": [{"name": "add"}]}, "two tools would be named 'add'"),
        ({"add_tools": []}, "gave a bad result"),
    ],
)
async def test_code_that_asks_for_what_cannot_be_is_a_fault(rig, result, problem):
    with pytest.raises(envrig.Fault, match=problem):
        await rig.under(on_tools(result))


@pytest.mark.parametrize(
    ("rules", "line", "problem"),
    [
        ("- when:\n    tool:\n      - add\n      - sya\n  block: x", 4, "did you mean 'say'"),
        ("- when: {tool: []}\n  block: x", 1, "when.tool: "),
        ("- when: {tool: [add, {}]}\n  block: x", 1, "when.tool[1]: "),
        ("- times: 1\n  paginate: 0", 2, "paginate"),
        ("- paginate: 9\n- when: {tool: read_more}\n  mark: x", 2, "in a later Contract"),
        ("- when: {tool: add}\n  hint: ''", 2, "hint"),
        ("- rename: {tool: plus}", 1, "name the one tool to rename"),
        ("- when: {tool: add}\n  rename: {tool: say}", 2, "there is a tool 'say' already"),
        ("- when: {tool: add}\n  rename:\n    args:\n      m: k", 4, "add takes no argument 'm'"),
        ("- when: {tool: add}\n  rename: {tool: a}\n  times: 1", 3, "holds for the whole leg"),
        ("- when: {tool: add}\n  rename: {tool: a}\n" * 2, 4, "renamed twice"),
        ("- add_tool:\n    name: say", 2, "there is a tool 'say' already"),
        ("- add_tool:\n    name: a\n    parameters: {type: 3}", 3, "no JSON Schema"),
        ("- when: {from_step: 2}\n  add_tool: {name: a}", 1, "holds for the whole leg"),
    ],
)
async def test_a_wrong_rule_is_refused_with_its_line(rig, rules, line, problem):
    text = "name: wrong\nenv: tally\nlayers:\n- contract:\n    rules:\n"
    with pytest.raises(envrig.RequestError) as refusal:
        await rig.admin.put_harness(text + textwrap.indent(rules, "    "))
    assert f":{line + 5}: " in str(refusal.value)
    assert problem in str(refusal.value)


async def test_a_later_layer_may_not_use_an_old_name(rig):
    with pytest.raises(envrig.RequestError, match="there is no tool 'add'"):
        await rig.under(contract(RENAME), stage(add(1)))


async def test_with_fixed_tools_only_pages_may_be_drawn(tally):
    async with proxy(tally) as front:
        layers = {"pages": {"paginate": 5}, "renamed": RENAME, "added": {"add_tool": PEEK}}
        entries = [
            {"task": "1", "weight": 1, "harness": await front.put(contract(rule), name=name)}
            for name, rule in layers.items()
        ]
        curriculum = envrig.v1.admin_pb2.Curriculum(env="tally", entries=entries, bare_share=0)
        await front.admin.put_curriculum(curriculum)
        drawn = [await front.client.reset(group=str(n), fixed_tools=True) for n in range(12)]
    assert {episode.draw.harness for episode in drawn} - {None} == {"pages"}


class Notebook(Environment):
    isolation = "inline"

    def tasks(self):
        return [Task("one")]

    def reset(self, task, seed):
        return "Begin."

    @tool(read_only=True)
    def read(self):
        return ""

    @tool(name="write", read_only=False)
    def note(self):
        return ""

    @tool
    def shell(self):
        return ""

    def verify(self):
        return Verdict(True)


async def test_whether_a_tool_is_read_only_reaches_clients_and_survives_a_rename():
    renaming = contract({"when": {"tool": "read"}, "rename": {"tool": "look"}})
    async with server(f"{__name__}:Notebook") as backend, proxy(backend) as front:
        episode = await front.under(renaming, env="notebook", task="one")
        (info,) = await front.client.describe()
    for tools in info.tools, episode.tools:
        assert json.dumps([tool.read_only for tool in tools]) == "[true, false, null]"
