"""The effects that decide how a result reaches the agent: answer, paginate, hint and mark."""

import json
import re

import httpx2
import openai
import pytest

import envrig
from envrig import Observation
from envrig.integrations.chat import rollout
from exports import chats
from scripted_model import calling
from support import add, chain, command, contract, proxy, say, serving, stage

ADD = {"tool": "add"}
LONG = "The quick brown fox\njumps over 懒狗."


def hook(signature, result):
    return contract(code=f"def {signature}:\n  if context['step']:\n    return {result}")


async def record(rig, episode):
    return await rig.admin.trajectory(episode.id)


async def test_a_list_of_tools_matches_any_of_them(rig):
    either = {"tool": ["add", "give_up"]}
    episode = await rig.under(contract({"when": either, "block": "No."}))
    steps = [await episode.step(*call) for call in [("add",), ("say", {"text": "a"}), ("give_up",)]]
    assert [step.blocked for step in steps] == [True, False, True]
    episode = await rig.under(contract({"when": either, "hide_tool": True}))
    assert [tool.name for tool in episode.tools] == ["say"]


ANSWERS = [
    contract({"answer": "Timed out."}),
    hook("on_action(action, context)", {"answer": "Timed out."}),
    hook("on_observation(seen, context)", {"answer": "Timed out."}),
]


@pytest.mark.parametrize("layer", ANSWERS)
async def test_an_answer_hides_all_of_a_call_that_was_carried_out(rig, layer):
    episode = await rig.under(layer)
    assert episode.observation.text == "Reach 9."
    assert (await episode.step("add", {"n": 4})).observation == Observation("Timed out.")
    mistake = await episode.step("add", {"n": "four"})
    assert (mistake.invalid, "Bad arguments" in mistake.observation.text) == (True, True)
    assert (await episode.verify()).details["trail"] == [4]


async def test_a_lost_reply_looks_the_same_whether_or_not_the_call_went_through(rig):
    rules = {"when": ADD, "probability": 0.5, "block": "x"}, {"when": ADD, "answer": "Timed out."}
    trails = set()
    for seed in range(8):
        episode = await rig.under(contract(*rules), seed=seed)
        assert (await episode.step("add", {"n": 4})).observation == Observation("Timed out.")
        trails.add(tuple((await episode.verify()).details["trail"]))
    assert trails == {(), (4,)}


async def read_on(episode, step):
    """Each part without its last line, if that names read_more."""
    parts = []
    while "read_more" in (text := step.observation.text).rpartition("\n")[2]:
        assert step.observation.data == {}
        assert envrig.Action("read_more") in step.observation.choices
        parts.append(text.rpartition("\n")[0])
        step = await episode.step("read_more")
        assert (step.invalid, step.blocked) == (False, False)
    assert step.observation.data["seed"] == 0
    assert envrig.Action("read_more") not in step.observation.choices
    return [*parts, text]


@pytest.mark.parametrize("size", [4, 10, len(LONG) - 1, len(LONG)])
@pytest.mark.parametrize("by_code", [False, True])
async def test_the_parts_join_to_the_result(rig, size, by_code):
    paging = {"paginate": size}
    episode = await rig.under(
        hook("on_transition(a, o, context)", paging) if by_code else contract(paging)
    )
    assert (episode.observation.text, episode.tools[-1]) == ("Reach 9.", envrig.READ_MORE)
    parts = await read_on(episode, await episode.step("say", {"text": LONG}))
    assert ("".join(parts), max(map(len, parts))) == (LONG, size)
    assert (await episode.step("read_more")).invalid
    assert bool((await record(rig, episode)).steps[1].fired) == (size < len(LONG))
    assert (await episode.verify()).details["trail"] == [LONG]


async def test_a_result_is_edited_once_and_whole_before_it_is_cut(rig):
    edits = {"append": "End."}, {"replace": {"pattern": "quick brown", "with": "slow"}}
    episode = await rig.under(contract({"paginate": 7}, *edits))
    parts = await read_on(episode, await episode.step("say", {"text": LONG}))
    assert "".join(parts) == f"{LONG.replace('quick brown', 'slow')}\nEnd."


async def test_a_mistake_loses_no_part_and_a_fork_reads_on_by_itself(rig):
    episode = await rig.under(contract({"when": {"tool": "say"}, "paginate": 20}))
    await episode.step("say", {"text": LONG})
    assert (await episode.step("more")).observation.text.endswith("give_up, read_more.")
    async with await episode.fork() as fork:
        assert (await fork.step("read_more")).observation.text == LONG[20:]
    assert (await episode.step("read_more")).observation.text == LONG[20:]


async def test_the_last_result_is_not_cut(rig):
    episode = await rig.under(contract({"paginate": 3}))
    assert (await episode.step("add", {"n": 9})).observation.text == "Total: 9."


async def test_a_later_contract_can_tell_whether_the_agent_read_on(rig):
    careless = {"when": ADD | {"unless_after": {"tool": "read_more"}}, "mark": "stopped"}
    episode = await rig.under(contract({"paginate": 20}), contract(careless))
    for call in ("say", {"text": LONG}), ("add", {"n": 1}), ("read_more",), ("add", {"n": 1}):
        await episode.step(*call)
    marks = [list(step.marks) for step in (await record(rig, episode)).steps]
    assert marks == [[], [], ["stopped"], [], []]


async def test_a_hint_with_no_condition_ends_the_task_whatever_lies_above(rig):
    advice = contract({"hint": "Go slowly."})
    episode = await rig.under(advice, contract({"truncate": 5}))
    assert (episode.observation.text, episode.observation.hint) == ("Reach\n\nGo slowly.", "")
    assert "slowly" not in repr(await episode.step("add", {"n": 1}))
    assert (await record(rig, episode)).steps[0].task_hint == "Go slowly."
    assert (await rig.under(advice, stage(add(1)))).observation.text.endswith("\n\nGo slowly.")
    shown = await rig.under(advice, {"stage": {"shown": True, "actions": [add(1)]}})
    assert shown.history[0].observation.text == "Reach 9.\n\nGo slowly."


@pytest.mark.parametrize(
    "layer",
    [
        contract({"when": ADD, "hint": "Check it."}),
        hook("on_transition(action, seen, context)", {"hint": "Check it."}),
    ],
)
async def test_a_hint_with_a_condition_is_never_in_the_text(rig, layer):
    above = contract({"when": ADD, "follow_with": [say("Hm.")]}, {"answer": "Done."})
    episode = await rig.under(layer, above)
    seen = (await episode.step("add", {"n": 1})).observation
    assert (seen.text, set(seen.hint.splitlines())) == ("Done.", {"Check it."})


async def test_a_later_legs_hint_is_no_part_of_a_result(rig):
    episode = await rig.under(chain({"task": "2"}), contract({"hint": "Go slowly."}), task="1")
    seen = (await episode.step("add", {"n": 1})).observation
    assert ("Reach 2." in seen.text, "slowly" in seen.text, seen.hint) == (
        True,
        False,
        "Go slowly.",
    )


async def test_a_model_gets_hints_as_the_users_words_and_an_export_has_none(tally, model, tmp_path):
    rules = {"hint": "ADVICE first."}, {"when": ADD, "hint": "ADVICE later."}
    model.script = [calling("add", '{"n": 1}', "As ADVICE says."), calling("add", '{"n": 2}')]
    async with (
        proxy(tally, store=str(tmp_path / "db")) as front,
        openai.AsyncOpenAI(base_url=f"{model.url}/v1", api_key="none") as client,
    ):
        await rollout(await front.under(contract(*rules), task="3"), client, model="model")
    _, task, _, result, hint = model.requests[-1]["messages"]
    assert "ADVICE first." in task["content"]
    assert (result["role"], "ADVICE" in result["content"]) == ("tool", False)
    assert hint == {"role": "user", "content": "ADVICE later."}
    for form in "openai", "trl":
        written = json.dumps(chats(tmp_path / "db", form))
        assert ("Reach 3." in written, "ADVICE" in written) == (True, False)


@pytest.mark.parametrize(
    "layer",
    [contract({"mark": "acted"}), hook("on_action(action, context)", {"mark": "acted"})],
)
async def test_only_the_agents_own_steps_are_marked_and_it_sees_nothing(rig, layer):
    others = stage(add(1)), contract({"follow_with": [add(1)]})
    marked, plain = await rig.under(layer, *others), await rig.under(*others)
    assert await marked.step("add", {"n": 1}) == await plain.step("add", {"n": 1})
    async with await marked.fork() as fork:
        assert await fork.verify() == await plain.verify()
        whole = await record(rig, fork)
    assert [list(step.marks) for step in whole.steps] == [[], ["acted"]]
    assert whole.marks == ["acted"]


@pytest.mark.integration
def test_the_commands_count_marks_and_select_by_them(tmp_path):
    rule = {"when": {"observation": "^Total: 3"}, "mark": "third"}
    (tmp_path / "marks.json").write_text(json.dumps({"layers": [contract(rule)]}))

    def run(*args):
        return command(*args, cwd=tmp_path)

    playing = (
        "run",
        f"{__file__.rpartition('/')[0]}/fakes.py:Tally",
        "--split=train",
        "--policy=expert",
    )
    assert json.loads(run(*playing, "--label=bare", "--json").stdout)["marks"] == {}
    shown = run(*playing, "--label=marked", "--harness=marks.json").stdout
    assert ["third", "7", "100.0%"] in map(str.split, shown.splitlines())
    assert json.loads(run("compare", "bare", "marked", "--json").stdout)["marks"] == {
        "third": [0, 7 / 9]
    }
    lines = run("export", "--label=marked", "--without-mark=third").stdout.splitlines()
    assert sorted(json.loads(line)["task"] for line in lines) == ["1", "2"]
    first, *others = map(json.loads, run("export", "--mark=third").stdout.splitlines())
    assert (first["marks"], first["steps"][2]["marks"], len(others)) == (["third"], ["third"], 6)
    assert "did you mean 'third'" in run("export", "--without-mark=thrid").stderr
    viewing = serving("view", forked=True, cwd=tmp_path)
    with viewing as view, httpx2.Client(base_url=view.http, trust_env=False) as http:
        page = http.get("/harness", params={"digest": first["harness_digest"]})
    assert re.search(r"Its marks.*third.*>7<", page.text)
