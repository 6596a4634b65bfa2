"""Policies, and the summing up of their rollouts."""

import contextlib
import json
import socket
import textwrap

import pytest

import envrig
from envrig.text.actions import parse_action, spell_action
from envrig_common.intervals import wilson_interval
from envrig_rigger import Policy
from envrig_rigger.models.settings import ChatSettings, ModelSettings
from envrig_rigger.play.evaluation import RolloutResult, evaluate, success_of
from envrig_rigger.play.rollouts import Assignment
from envrig_rigger.policies.naming import make_policy
from scripted_model import calling
from support import add, chain, contract


async def run(rig, spec, tasks=("3",), env="tally", harness=None, chat=None, concurrency=1):
    (info,) = [info for info in await rig.client.describe() if info.name == env]
    assignments = [Assignment(task, 0, harness, attempt) for attempt, task in enumerate(tasks)]
    policy = make_policy(spec, rig.admin, concurrency, chat or ChatSettings())
    async with contextlib.aclosing(policy):
        return await evaluate(
            rig.client, info, policy, assignments, concurrency, None, lambda _: None
        )


async def test_faults_are_counted_apart_from_the_rate_and_the_mean_steps(rig):
    result = await run(rig, "expert", ["2", "crash", "4", "20"], concurrency=3)
    assert (result.rollouts, result.scored, result.successes) == (4, 3, 2)
    assert (result.success_rate, result.mean_steps) == (2 / 3, (2 + 4 + 12) / 3)
    assert result.faults == {"environment": 1}
    assert (result.results[1].success, result.results[1].score) == (None, None)


def test_the_interval_is_wilsons_and_does_not_narrow_for_repeats_that_all_agree():
    assert wilson_interval(81, 263) == pytest.approx((0.2535, 0.3682), abs=1e-4)
    assert wilson_interval(0, 20) == pytest.approx((0, 0.2005), abs=1e-4)
    results = [RolloutResult(str(n % 4), 0, None, 1, n % 4 == 0, 0, None) for n in range(400)]
    assert success_of(results).interval() == pytest.approx(wilson_interval(1, 4))


@pytest.mark.integration
async def test_the_random_policy_is_seeded_for_each_rollout_and_can_do_without_choices(rig):
    first, again = [await run(rig, "random", ["5"] * 20, concurrency=n) for n in (1, 7)]
    assert [r.steps for r in first.results] == [r.steps for r in again.results]
    assert 0 < first.successes < 20
    result = await run(rig, "random", ["only"], env="doors")
    record = await rig.admin.trajectory(result.results[0].episode_id)
    assert result.successes == 1
    assert not any(step.result.invalid for step in record.steps)


@pytest.mark.parametrize(
    ("act", "fault"),
    [
        ("def act(self, seen): return seen.choices[0]", None),
        ("async def act(self, seen): return seen.choices[0]", None),
        ("def act(self, seen): return 1 / 0", "ZeroDivisionError: division by zero (mine.py:4)"),
        ("def act(self, seen): return next(iter([]))", "StopIteration"),
        ("def act(self, seen): pass", "must return envrig.Action, not NoneType"),
    ],
)
async def test_a_users_class_plays_and_its_crash_is_a_policy_fault(rig, tmp_path, act, fault):
    source = f"""\
    class Mine:
        def __init__(self, tools, seed):
            assert tools[0].name == "add" and seed >= 0
        {act}
    """
    (tmp_path / "mine.py").write_text(textwrap.dedent(source))
    result = await run(rig, f"{tmp_path}/mine.py:Mine")
    assert (result.successes, result.faults) == ((0, {"policy": 1}) if fault else (1, {}))
    assert not fault or fault in result.results[0].fault["message"]


@pytest.mark.parametrize(
    ("line", "action"),
    [
        ("add 2", envrig.Action("add", {"n": 2})),
        ("say 2", envrig.Action("say", {"text": "2"})),
        ("say go to desk 1", envrig.Action("say", {"text": "go to desk 1"})),
        ('say {"text": "a\\nb"}', envrig.Action("say", {"text": "a\nb"})),
        ("give_up", envrig.Action("give_up")),
    ],
)
async def test_typed_actions_read_back_as_they_are_spelled(tally, line, action):
    (info,) = await tally.client.describe()
    assert parse_action(line, info.tools) == action
    assert spell_action(action, info.tools) == line


ADD_ONE = calling("add", '{"n": 1}')
OPENING = "Reach 3.\n\nValid actions:\nadd 1\nadd 2\nsay hi"


async def test_a_model_plays_by_tool_calls_through_rate_limits_and_server_errors(rig, model):
    model.script = [429, calling("add", '{"n": 2}', "Two first."), 500, 503, ADD_ONE]
    result = await run(rig, "openai:m:1", chat=model.settings(sampling={"temperature": 0.5}))
    assert (result.successes, result.mean_steps, result.tokens) == (1, 2, 200)
    request = model.requests[-1]
    assert (request["model"], request["temperature"], request["parallel_tool_calls"]) == (
        "m:1",
        0.5,
        False,
    )
    assert [tool["function"]["name"] for tool in request["tools"]] == ["add", "say", "give_up"]
    system, first, answer, reply = request["messages"]
    assert system["content"].startswith("Add numbers until")
    assert (first["content"], answer) == (OPENING, model.script[1])
    assert (reply["role"], reply["tool_call_id"]) == ("tool", "c1")
    assert reply["content"] == "Total: 2.\n\nValid actions:\nadd 1\nadd 2\nsay hi"
    assert (await rig.admin.trajectory(result.results[0].episode_id)).steps[1].note == "Two first."


async def test_an_unusable_answer_is_the_agents_mistake(rig, model):
    refusal = {"role": "assistant", "content": None, "refusal": "I will not."}
    model.script = ["Let me see.", calling("add", "{n: 1"), calling("sub", "{}"), refusal, ""]
    result = await run(rig, "openai:m", chat=model.settings())
    assert (result.scored, result.successes, result.mean_steps, result.faults) == (1, 0, 12, {})
    record = await rig.admin.trajectory(result.results[0].episode_id)
    assert all(step.result.invalid for step in record.steps[1:])
    assert "arguments of your call were not JSON" in model.requests[2]["messages"][-1]["content"]


@pytest.mark.parametrize(("script", "calls"), [([500], 3), ([429], 3 * 3), ([401], 1), ([None], 1)])
async def test_an_endpoint_that_keeps_failing_is_a_fault(rig, model, script, calls):
    model.script = script
    result = await run(rig, "openai:m", chat=model.settings(retries=2))
    assert (result.scored, result.success_rate, result.faults) == (0, None, {"policy": 1})
    assert len(model.requests) == calls


async def test_a_dead_endpoint_is_a_fault_that_names_it_without_its_password(rig):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        where = f"127.0.0.1:{unused.getsockname()[1]}"
        settings = ModelSettings(base_url=f"http://me:secret@{where}/v1", retries=0)
        (result,) = (await run(rig, "openai:m", chat=ChatSettings(model=settings))).results
    assert result.fault["message"].startswith(f"http://{where}/v1/ cannot be reached")


async def test_the_token_budget_stops_the_run_and_scores_no_unfinished_rollout(rig, model):
    model.script = [ADD_ONE]
    result = await run(rig, "openai:m", ["3"] * 4, chat=model.settings(token_budget=500))
    assert (result.successes, result.scored, result.faults) == (1, 1, {"policy": 1})
    assert (result.tokens, result.not_started) == (500, 2)


@pytest.mark.parametrize("told", [True, False])
async def test_the_history_is_trimmed_to_fit_whether_or_not_the_size_was_given(rig, model, told):
    model.script = [calling("say", json.dumps({"text": f"{n} " * 200})) for n in range(12)]
    model.longest_request = 4000
    harness = await rig.put(contract({"when": {"from_step": 11}, "append": "long " * 5000}))
    chat = model.settings(context_tokens=1000 if told else None)
    result = await run(rig, "openai:m", harness=harness, chat=chat)
    assert (result.scored, result.mean_steps) == (1, 12)
    for request in model.requests[-2:]:
        _, first, *turns = request["messages"]
        assert first["content"] == OPENING
        assert [message["role"] for message in turns] == ["assistant", "tool"] * (len(turns) // 2)
    assert turns[-1]["content"].startswith("10 10 ")
    assert "[...]" in turns[-1]["content"]


async def test_one_refused_request_leaves_the_other_rollouts_whole(rig, model):
    def answer(request):
        return ADD_ONE if "Reach 3." in str(request) else calling("add", '{"n": 2}')

    model.script, model.longest_request = [answer], 20_000
    huge = await rig.put(contract({"when": {"until_step": 0}, "append": "long " * 5000}))
    wordy = await rig.put(contract({"append": "word " * 500}))
    (info,) = [info for info in await rig.client.describe() if info.name == "tally"]
    assignments = [Assignment("2", 0, huge), Assignment("3", 0, wordy)]
    async with contextlib.aclosing(make_policy("openai:m", rig.admin, 1, model.settings())) as chat:
        result = await evaluate(rig.client, info, chat, assignments, 1, None, lambda _: None)
    assert (result.successes, result.faults) == (1, {"policy": 1})
    assert str(model.requests[-1]).count("word ") == 3 * 500


@pytest.mark.parametrize("context_tokens", [None, 1000])
async def test_a_long_task_is_sent_whole(rig, model, context_tokens):
    task = " ".join(map(str, range(40_000)))
    harness = await rig.put(contract({"when": {"until_step": 0}, "append": task}))
    model.script = [ADD_ONE]
    await run(rig, "openai:m", harness=harness, chat=model.settings(context_tokens=context_tokens))
    assert [task in request["messages"][1]["content"] for request in model.requests] == [True] * 3


async def test_plain_text_mode_sends_no_tools_and_follows_a_change_of_them(rig, model):
    model.script = [
        "Hmm.",
        'So.\n**Action:** `add {"n": 1}`',
        "add 2",
        "Action: open a",
        "action: leave",
    ]
    harness = await rig.put(chain({"env": "doors", "task": "only"}))
    result = await run(rig, "openai:m", harness=harness, chat=model.settings(plain_text=True))
    assert (result.successes, result.mean_steps) == (1, 5)
    assert all("tools" not in request for request in model.requests)
    assert "- add: Add n to the total." in model.requests[0]["messages"][0]["content"]
    assert "The tools are now:\n- open" in model.requests[3]["messages"][-1]["content"]


async def test_the_latest_picture_goes_to_the_model(rig, model):
    model.script = [calling("picture", '{"size": 3}'), calling("add", json.dumps(add(3)["args"]))]
    await run(rig, "openai:m", env="unruly", chat=model.settings())
    (image,) = model.requests[1]["messages"][-1]["content"]
    assert image["image_url"]["url"] == "data:image/png;base64,iYmJ"


class Adding(Policy):
    def act(self, observation):
        assert self.seed >= 0
        return envrig.Action(self.tools[0].name, {"n": 3})


class Idle(Policy):
    pass


async def test_a_subclass_of_policy_needs_only_act(rig):
    assert (await run(rig, f"{__file__}:Adding")).successes == 1
    with pytest.raises(envrig.SetupError, match=r"must define act\(self, observation\)"):
        await run(rig, f"{__file__}:Idle")
