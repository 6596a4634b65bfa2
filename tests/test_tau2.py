"""The tau2 adapter, against the real package. Only the customer's model is scripted."""

import asyncio
import json
import socket
import subprocess
import sys

import pytest

import envrig
from envrig import Action
from envrig_adapters.tau2 import Tau2, package
from envrig_adapters.tau2.model import ModelFailure
from scripted_model import calling
from support import command, need, proxy, server

outside = pytest.mark.outside
STOP = "Thanks. ###STOP###"


@pytest.fixture(scope="module")
def installed():
    need(all(each.met for each in package.needs(None)), "make .venv/.benchmarks")
    package.load(None)


@pytest.fixture(scope="module")
async def telecom(installed):
    async with server("tau2") as backend, proxy(backend) as running:
        yield running


@pytest.fixture(scope="module")
def tasks(installed):
    return Tau2().tasks()


@pytest.fixture(scope="module")
def retail_task(installed):
    """An exchange, which is judged by the database alone."""
    return Tau2("retail", customer_model="any").tasks()[0]


def begun(task, **options):
    env = Tau2(**options)
    env.reset(task, 0)
    return env


def with_customer(model, *script):
    model.script = script
    return {"customer_model": "scripted", "customer_url": model.url}


async def verdict_of(episode, actions):
    async with episode:
        for action in actions:
            assert not (await episode.step(action)).invalid
        return await episode.verify()


@outside
@pytest.mark.slow
async def test_every_task_passes_with_its_reference_and_none_with_no_action(telecom, tasks):
    listed = await telecom.client.tasks("tau2")
    assert sorted(task.split for task in listed) == ["test"] * 40 + ["train"] * 74
    read_only = {tool.name: tool.read_only for tool in (await telecom.client.describe())[0].tools}
    assert (read_only["get_customer_by_id"], read_only["refuel_data"]) == (True, False)
    for task in tasks:
        *work, done = reference = begun(task).solution()
        for actions, passes in [(reference, True), ([], False), ([done], False), (work, False)]:
            verdict = await verdict_of(await telecom.client.reset("tau2", task.id), actions)
            assert verdict.success == passes, (task.data.id, actions)


@outside
async def test_every_task_passes_after_a_shown_stage_of_half_its_reference(telecom, tasks):
    for task in tasks:
        reference = begun(task).solution()
        half = len(reference) // 2
        staged = [{"tool": action.tool, "args": action.args} for action in reference[:half]]
        stage = {"stage": {"shown": True, "actions": staged}}
        episode = await telecom.under(stage, env="tau2", task=task.id)
        assert [turn.action for turn in episode.history[1:]] == reference[:half]
        assert (await verdict_of(episode, reference[half:])).success, task.data.id


@outside
@pytest.mark.slow
async def test_check_and_audit_pass(telecom):
    checked = await asyncio.to_thread(command, "check", telecom.listen)
    assert checked.returncode == 0, checked.stdout + checked.stderr
    audited = await asyncio.to_thread(command, "audit", "tau2", "--tasks", 8, "--json")
    assert (audited.returncode, audited.stderr) == (0, "")
    report = json.loads(audited.stdout)
    assert report["has_reference"]
    assert [(task["findings"], task["faults"]) for task in report["tasks"]] == [([], [])] * 8


@outside
def test_results_and_verdicts_are_those_of_tau2s_own_orchestrator(tasks, monkeypatch):
    from tau2.agent import llm_agent
    from tau2.data_model.message import AssistantMessage, ToolCall
    from tau2.evaluator.evaluator import EvaluationType, evaluate_simulation
    from tau2.orchestrator.orchestrator import Orchestrator
    from tau2.registry import registry
    from tau2.user.user_simulator import DummyUser

    def run_by_tau2(task, actions):
        calls = (ToolCall(id="1", name=each.tool, arguments=each.args) for each in actions)
        replies = (AssistantMessage(role="assistant", tool_calls=[call]) for call in calls)
        monkeypatch.setattr(llm_agent, "generate", lambda **_: next(replies))
        world = registry.get_env_constructor("telecom")(solo_mode=True)
        tools = world.get_tools() + world.get_user_tools()
        agent = llm_agent.LLMSoloAgent(tools, world.get_policy(), task, llm="any")
        run = Orchestrator("telecom", agent, DummyUser(), world, task, solo_mode=True).run()
        return agent, run, evaluate_simulation(run, task, EvaluationType.ALL, True, "telecom")

    mistake = Action("get_customer_by_id", {"customer_id": "nobody"})
    rewards = []
    for task in tasks[::40]:
        reference = begun(task).solution()
        for actions in reference[1:], [mistake] * 9 + reference, [*reference[:-1], *[mistake] * 10]:
            agent, run, expected = run_by_tau2(task.data, actions)
            env = Tau2()
            assert f"{env.instructions}\n{env.reset(task, 0)}" == agent.system_prompt
            assert [tool.name for tool in env.tools()] == [tool.name for tool in agent.tools]
            outcomes = [env.call(action) for action in actions]
            results = [message.content for message in run.messages if message.role == "tool"]
            assert [outcome.observation for outcome in outcomes[: len(results)]] == results
            ends = [outcome.terminated or outcome.truncated for outcome in outcomes]
            assert ends.index(True) == len(actions) - 1
            assert outcomes[-1].truncated == (run.termination_reason == "too_many_errors")
            verdict = env.verify()
            assert verdict.score == expected.reward
            assert verdict.details["ending"] == run.termination_reason
            rewards.append(verdict.score)
    assert set(rewards) == {0, 1}


@outside
def test_ids_hide_the_planted_problems_and_full_trains_on_nothing_held_out(tasks):
    full = Tau2(full=True).tasks()
    assert len({task.id for task in full}) == 2285
    assert all(int(task.id, 16) for task in full)
    held_out = {task.id for task in tasks if task.split == "test"}
    assert {task.id for task in full if task.split != "train"} == held_out


@outside
def test_a_bill_that_the_agent_causes_replays_exactly(tasks):
    customer = {"customer_id": "C1001"}
    actions = [
        Action("send_payment_request", customer | {"bill_id": "B1003"}),
        Action("refuel_data", customer | {"line_id": "L1002", "gb_amount": 1}),
        Action("get_bills_for_customer", customer),
        Action("done"),
    ]
    first, second = begun(tasks[0]), begun(tasks[0])
    outcomes = [first.call(action) for action in actions]
    assert "B0000000" in outcomes[2].observation
    assert [second.call(action) for action in actions] == outcomes
    assert not first.verify().success


@outside
async def test_a_retail_episode_passes_with_a_scripted_customer_and_forks(model, retail_task):
    options = with_customer(model, "<think>My secret.</think>An exchange, please.", "Yusuf.")
    reference = begun(retail_task, domain="retail", **options).solution()
    model.requests.clear()
    async with (
        server("tau2", options=options | {"domain": "retail"}) as backend,
        proxy(backend) as running,
        await running.client.reset("tau2", retail_task.id) as episode,
    ):
        assert episode.observation.text == "An exchange, please."
        assert (await episode.step("send_message", {"text": "Name?"})).observation.text == "Yusuf."
        assert (await episode.step("calculate", {"expression": "2**3"})).invalid
        for action in reference[:-1]:
            await episode.step(action)
        forked = await episode.fork()
        model.script = [STOP]
        assert (await verdict_of(forked, reference[-1:])).success
        system, *chat = model.requests[-1]["messages"]
        assert str(retail_task.data.user_scenario) in system["content"]
        assert [message["content"] for message in chat[1:4]] == [
            "An exchange, please.",
            "Name?",
            "Yusuf.",
        ]
        model.script = [500]
        with pytest.raises(envrig.Fault, match="the customer's model does not answer"):
            await episode.step(reference[-1])


@outside
def test_a_customer_who_leaves_unserved_is_a_failure(model, retail_task):
    env = begun(retail_task, domain="retail", **with_customer(model, "Hello.", STOP))
    assert env.call(Action("send_message", {"text": "No."})).terminated
    verdict = env.verify()
    assert (verdict.success, verdict.details["ending"]) == (False, "user_stop")


@outside
def test_a_telecom_customer_uses_the_phone_unseen(model, tasks):
    task = next(t for t in tasks if {a.requestor for a in reference_of(t)} == {"user"})
    calls = [calling(action.name, json.dumps(action.arguments)) for action in reference_of(task)]
    env = begun(task, **with_customer(model, "Help.", *calls, STOP))
    assert (env.replay, env.solution()) == ("never", None)
    assert reference_of(task)[0].name not in [tool.name for tool in env.tools()]
    assert env.call(Action("send_message", {"text": "Try your settings."})).observation == STOP
    assert env.verify().success


def reference_of(task):
    return task.data.evaluation_criteria.actions


@outside
@pytest.mark.parametrize(
    ("reply", "complaint"),
    [
        (401, "does not answer"),
        ("<think>Hm.</think>", "is empty"),
        (STOP, "left before"),
        (calling("check_status_bar", "{"), "no JSON object"),
        (calling("check_status_bar", "{}"), "never answers"),
        (calling("no_such_tool", "{}"), "failed too often"),
    ],
)
def test_a_failing_customer_is_a_fault(model, tasks, reply, complaint):
    with pytest.raises(ModelFailure, match=complaint):
        begun(tasks[0], **with_customer(model, reply))


@outside
def test_a_dead_customer_is_a_fault(retail_task):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unheard.getsockname()[1]}/v1"
        with pytest.raises(ModelFailure, match="does not answer"):
            begun(retail_task, domain="retail", customer_model="any", customer_url=url)


@outside
def test_assertions_in_words_go_to_the_judge_who_must_answer_each(model, retail_task):
    from tau2.data_model.tasks import EvaluationCriteria

    criteria = EvaluationCriteria(nl_assertions=["It is polite."], reward_basis=["NL_ASSERTION"])
    data = retail_task.data.model_copy(update={"evaluation_criteria": criteria})
    options = with_customer(model, "Hello.", STOP) | {"judge_model": "strict"}
    env = begun(envrig.Task("0", data=data), domain="retail", **options)
    env.call(Action("send_message", {"text": "Good day."}))
    for met in True, False:
        result = {"expectedOutcome": "It is polite.", "reasoning": "", "metExpectation": met}
        model.script = [json.dumps({"results": [result]})]
        assert env.verify().success == met
    assert model.requests[-1]["model"] == "strict"
    model.script = ["{}"]
    with pytest.raises(ModelFailure, match="leaves out"):
        env.verify()


def test_an_unrelated_package_named_tau2_is_not_taken_for_it(tmp_path):
    (tmp_path / "tau2.py").touch()
    program = "from envrig_adapters.tau2 import Tau2; Tau2.setup(domain='retail')"
    ran = subprocess.run(
        [sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True
    )
    for advice in ("SetupError", "sierra-research/tau2-bench", "unrelated", "customer_model=NAME"):
        assert advice in ran.stderr
