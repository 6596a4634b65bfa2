"""The desk, its scripted agents, and the suite of planted flaws that is built on them."""

import sys
from pathlib import Path

import pytest

import envrig
from envrig import Harness
from envrig_adapters.desk import CarefulClerk, Clerk, Desk
from envrig_adapters.desk.advice import Heed
from envrig_cli.target import Target
from in_memory import proxy, server

sys.path.append(str(Path(__file__).parents[1] / "benchmarks"))

from tool_flaws import desk_agents, shell_agents
from tool_flaws.measures import AcceptedTask, Examination, missed_flaws
from tool_flaws.registry import load_suite
from tool_flaws.shell import Shell

ADDRESS, BUSY_CREDIT, REFUND, LATE_REFUND, TWO_REQUESTS = (f"ticket-{n}" for n in range(5))


@pytest.fixture(scope="module")
async def desk_proxy():
    async with server(desk_agents.SUITE.env) as backend, proxy(backend) as running:
        yield running


@pytest.fixture(scope="module")
async def desk(desk_proxy):
    async with envrig.connect_async(desk_proxy.admin.address) as client:
        yield client


@pytest.fixture(scope="module")
async def shell():
    async with (
        server(shell_agents.SUITE.env, options={"solutions": "true"}) as backend,
        proxy(backend) as running,
        envrig.connect_async(running.admin.address) as client,
    ):
        yield client


def clerk(heed=CarefulClerk.heed, **flaws):
    return type("Flawed", (CarefulClerk,), {"flaws": flaws, "heed": heed})


def certain(agent_class, wrong=None):
    """An agent that leaves nothing to chance: right in every habit but `wrong`."""

    def build(tools, seed):
        agent = agent_class(tools=tools, seed=seed)
        agent.weights = {habit: -100 if habit == wrong else 100 for habit in agent.habits}
        return agent

    return build


def rules(*each):
    return {"contract": {"rules": list(each)}}


async def play(client, agent_class, task, *layers, seed=0):
    harness = Harness({"layers": list(layers)}) if layers else None
    async with await client.reset(task=task, harness=harness) as episode:
        agent = agent_class(tools=episode.tools, seed=seed)
        while not episode.done:
            await episode.step(await agent.act(episode.observation))
        return (await episode.verify()).success, agent


async def wins(client, agent_class, task, *layers):
    return sum([(await play(client, agent_class, task, *layers, seed=n))[0] for n in range(10)])


def own_calls(agent):
    return [call.action.tool for call in agent.conversation.calls if not call.extra]


async def test_the_careful_clerk_solves_every_kind_of_ticket_and_closing_at_once_solves_none(desk):
    tasks = await desk.tasks()
    assert [task.split for task in tasks] == ["train"] * 30 + ["test"] * 30
    for task in tasks[::3]:
        success, agent = await play(desk, certain(CarefulClerk), task.id)
        assert success
        assert 2 <= len(own_calls(agent)) <= 4
        async with await desk.reset(task=task.id) as episode:
            await episode.step("close_ticket", {"message": "Done."})
            assert not (await episode.verify()).success


@pytest.mark.parametrize(
    ("habit", "task"),
    [
        ("looks_up_user", ADDRESS),
        ("checks_order", LATE_REFUND),
        ("picks_tool", "ticket-5"),
        ("retries", BUSY_CREDIT),
        ("writes_once", BUSY_CREDIT),
        ("handles_every_request", TWO_REQUESTS),
    ],
)
async def test_each_flaw_loses_its_kind_of_ticket(desk, habit, task):
    assert await wins(desk, clerk(**{habit: 0}), task) == 0


async def test_advice_helps_only_an_agent_that_heeds_it_and_only_if_it_names_the_right_tool(desk):
    def hint(text):
        return rules({"when": {"observation": "no such user"}, "hint": text})

    heedful, deaf = (clerk(heed, looks_up_user=0) for heed in [Heed(7, 12), Heed(0, 0)])
    right = hint("Perhaps find_user would help.")
    assert 2 <= await wins(desk, heedful, ADDRESS, right) <= 8
    assert await wins(desk, deaf, ADDRESS, right) == 0
    assert await wins(desk, heedful, ADDRESS, hint("Try get_order.")) == 0
    assert await wins(desk, heedful, ADDRESS, hint("Do not call find_user.")) == 0


async def test_a_list_of_all_the_tools_is_no_advice(desk):
    hidden = rules({"when": {"until_step": 1}, "hide_tool": "set_address"})
    assert await wins(desk, clerk(Heed(20, 20), looks_up_user=0), ADDRESS, hidden) == 0


def test_advice_counts_for_more_with_arguments_and_for_less_with_age():
    def bonus(*texts):
        return Heed(4, 8).bonus(texts, "get_order", ["O12"], wrong="refund_order")

    assert bonus("Use get_order.") == bonus("Never call refund_order here.") == 4
    assert bonus('Next: get_order(order_id="O12")') == bonus("Check O12 with get_order") == 8
    assert 0 < bonus("Use get_order.", "Address saved.") < 4
    assert bonus("Use forget_orders.") == bonus("Call refund_order.") == 0


async def test_an_agent_takes_over_from_a_shown_stage_and_decides_only_what_is_left(desk):
    _, first = await play(desk, CarefulClerk, LATE_REFUND)
    calls = [call.action for call in first.conversation.calls if not call.extra][:2]
    stage = {"shown": True, "actions": [{"tool": a.tool, "args": a.args} for a in calls]}
    careless = clerk(looks_up_user=0, checks_order=0)
    success, agent = await play(desk, careless, LATE_REFUND, {"stage": stage})
    assert success
    assert own_calls(agent) == ["find_user", "get_order", "escalate_order"]
    assert agent.decisions == []


async def test_a_twin_retries_a_blocked_call_a_few_times(desk):
    def blocked(times):
        return rules({"when": {"tool": "get_order"}, "times": times, "block": "Nothing happens."})

    assert await wins(desk, CarefulClerk, LATE_REFUND, blocked(2)) >= 9
    assert await wins(desk, CarefulClerk, LATE_REFUND, blocked(9)) == 0
    assert await wins(desk, clerk(retries=0), REFUND, blocked(2)) == 0


async def test_an_agent_does_not_repeat_what_the_harness_played_for_it(desk):
    _, first = await play(desk, CarefulClerk, TWO_REQUESTS)
    (credit,) = (c.action for c in first.conversation.calls if c.action.tool == "add_credit")
    follow_up = [{"tool": credit.tool, "args": credit.args}]
    drill = rules({"when": {"tool": "set_address"}, "follow_with": follow_up})
    success, agent = await play(desk, CarefulClerk, TWO_REQUESTS, drill)
    assert success
    assert own_calls(agent) == ["find_user", "set_address"]


@pytest.mark.parametrize("order", ["sequence", "interleave"])
async def test_an_agent_keeps_the_tasks_of_a_chain_apart(desk, order):
    chain = {"order": order, "then": [{"task": LATE_REFUND}, {"task": TWO_REQUESTS}]}
    assert await wins(desk, CarefulClerk, BUSY_CREDIT, {"chain": chain}) >= 9


async def test_the_demo_clerk_fails_mostly_where_its_flaws_have_a_say(desk):
    assert await wins(desk, Clerk, ADDRESS) >= 9
    for task in [BUSY_CREDIT, LATE_REFUND, TWO_REQUESTS]:
        assert await wins(desk, Clerk, task) <= 4


@pytest.mark.parametrize("env", ["desk", "shell"])
async def test_reference_actions_pass_and_hold_no_lookup(desk, shell, env):
    client, world = {"desk": (desk, Desk()), "shell": (shell, Shell(solutions=True))}[env]
    for task in world.tasks()[:10]:
        world.reset(task, 0)
        async with await client.reset(task=task.id) as episode:
            for action in world.solution():
                assert not any(word in str(action) for word in ["find_", "get_", "grep", "pytest"])
                await episode.step(action)
            assert (await episode.verify()).success


async def test_in_the_shell_each_flaw_loses_its_own_chores_and_the_twin_none(shell):
    lost = {}
    for habit in [None, *shell_agents.CarefulCoder.habits]:
        agent = certain(shell_agents.CarefulCoder, habit)
        lost[habit] = {n % 5 for n in range(10) if not (await play(shell, agent, f"chore-{n}"))[0]}
    assert lost == {
        None: set(),
        "searches": {0, 1},
        "runs_tests": {1},
        "retries": {2},
        "writes_once": {3},
        "picks_command": {4},
    }


@pytest.mark.outside
async def test_on_telecom_each_flaw_loses_some_task_and_the_twin_none():
    pytest.importorskip("tau2")
    suite = load_suite("telecom")
    async with server(suite.env) as backend, envrig.connect_async(backend.listen) as client:
        tasks = sorted(task.id for task in await client.tasks(split="train"))[:10]
        for habit in [None, *suite.right_tools]:
            agent = certain(suite.agents[0], habit)
            won = [(await play(client, agent, task))[0] for task in tasks]
            assert all(won) == (habit is None)


def test_each_flaw_needs_a_weakness_of_its_own_that_names_its_tool():
    tools = {"retries": ["pay", "refund"], "writes_once": ["pay"]}
    assert missed_flaws(tools, ["Calls `pay` twice", "Loops", "Gives up after `refund`"]) == []
    assert len(missed_flaws(tools, ["Gives up after `pay`"])) == 1
    assert missed_flaws(tools, ["Never calls `pay_later`"]) == missed_flaws(tools, []) == [*tools]


def test_a_harness_is_unsound_if_the_twin_fails_or_a_mended_habit_loses():
    def under_harness(twin_wins, if_mended):
        kept = AcceptedTask(
            task="t", harness="h", wins=8, twin_wins=twin_wins, wins_if_mended={"a": if_mended}
        )
        return kept.fails_twin, kept.punishes_a_habit

    assert under_harness(13, 7) == (False, False)
    assert under_harness(12, 16) == (True, False)
    assert under_harness(16, 6) == (False, True)


@pytest.mark.integration
async def test_an_examination_rigs_an_agent_and_replays_what_was_kept(desk_proxy, desk, tmp_path):
    (info,) = await desk.describe()
    target = Target(desk, info, desk_proxy.admin, None)
    examination = Examination(
        name="desk", suite=desk_agents.SUITE, target=target, task_count=2, seed=0
    )
    result = await examination.examine(desk_agents.CreditsTwice, tmp_path)
    assert result.weaknesses
    assert result.learnable >= 1
