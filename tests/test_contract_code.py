import asyncio
import json
import textwrap

import pytest

import envrig
from envrig_server.harness import sandbox
from support import contract


def code(text, *rules):
    return contract(*rules, code=textwrap.dedent(text).lstrip())


async def test_on_action_may_block_or_replace_and_has_memory(rig):
    episode = await rig.under(
        code("""
        def on_action(action, context):
            context["memory"]["calls"] = calls = context["memory"].get("calls", 0) + 1
            if calls == 1:
                return {"block": "Not yet."}
            if calls == 2:
                return {"tool": "add", "args": {"n": action["args"]["n"] * 3}}
            action["args"]["n"] = 100
        """)
    )
    steps = [await episode.step("add", {"n": 1}) for _ in range(3)]
    assert [step.observation.text for step in steps] == ["Not yet.", "Total: 3.", "Total: 4."]
    assert [step.blocked for step in steps] == [True, False, False]


async def test_on_transition_may_follow_up_or_truncate_and_sees_the_new_state(rig):
    episode = await rig.under(
        code("""
        def on_transition(action, observation, context):
            if context["state"]["total"] == 1:
                return {"follow_with": [{"tool": "add", "args": {"n": 3}}]}
            return {"truncate": True}
        """)
    )
    first, second = [await episode.step("add", {"n": 1}) for _ in range(2)]
    assert (first.observation.text, first.reward, first.truncated) == ("Total: 4.", 0.25, False)
    assert second.truncated


async def test_on_observation_runs_after_the_rules(rig):
    hook = """
    def on_observation(observation, context):
        text = f"{context['step']}: {observation['text']}"
        return {"text": text, "choices": observation["choices"][:1]}
    """
    episode = await rig.under(code(hook, {"append": "!"}))
    assert episode.observation.text == "0: Reach 9.\n!"
    seen = (await episode.step("add", {"n": 2})).observation
    assert (seen.text, seen.data["total"], len(seen.choices)) == ("1: Total: 2.\n!", 2, 1)


async def test_luck_the_clock_and_random_repeat_and_globals_do_not_last(rig):
    layer = code("""
    import json, random, time
    calls = []
    def on_observation(observation, context):
        time.sleep(1000)
        print("unheard")
        calls.append(1)
        return {"text": json.dumps([context["luck"], random.random(), time.time(), len(calls)])}
    """)

    async def draws(seed):
        episode = await rig.under(layer, seed=seed)
        first = episode.observation.text
        return json.loads(first), json.loads((await episode.step("add", {"n": 1})).observation.text)

    first, second = await draws(1)
    assert await draws(1) == (first, second) != await draws(2)
    assert first[0] != second[0]
    assert first[1] != second[1]
    assert first[2:] == second[2:]


PROBES = {
    "globals and defaults": "seen.append(1); default.append(1); found = [seen, default]",
    "the global statement": "global count; count += 1; found = count",
    "a function's name": "found = error_of(lambda: is_defined())",
    "a global of its own": "global fresh; fresh = 1; found = fresh",
    "random": "import random; found = [random.random(), random.randrange(99)]; random.seed(1)",
    "an unseeded generator": "import random; found = random.Random().random()",
    "sys": "import sys; sys.argv.append('x'); found = sys.argv",
    "decimal": "import decimal; c = decimal.getcontext(); c.prec += 1; found = c.prec",
    "addresses": "found = id([])",
    "the batch's own names": "found = is_defined(lambda: seed) or is_defined(lambda: text)",
    "more time than a batch has": "found = sum(i * i for i in range(50_000))",
}


@pytest.mark.parametrize("probe", PROBES.values(), ids=PROBES)
async def test_a_hook_gives_the_same_alone_and_among_other_episodes(rig, probe, monkeypatch):
    layer = code(f"""
    import json
    seen, count = [], 0
    def error_of(call):
        try:
            call()
        except TypeError as error:
            return str(error)
    def is_defined(read):
        try:
            return [read()]
        except NameError:
            return False
    def on_observation(observation, context, default=[]):
        {probe}
        context["memory"]["steps"] = context["memory"].get("steps", 0) + 1
        return {{"text": json.dumps([observation["text"], found, context["memory"]])}}
    """)

    async def opened(name):
        harness = await rig.put(layer, name=name)
        return [await rig.client.reset("tally", "9", seed=s, harness=harness) for s in range(12)]

    async def said(episode):
        async with episode:
            return (await episode.step("say", {"text": f"é {episode.seed}"})).observation.text

    together = await asyncio.gather(*map(said, await opened("together")))
    monkeypatch.setattr(sandbox, "batch_program", lambda code, hook: None)
    alone = [await said(episode) for episode in await opened("alone")]
    assert together == alone
    assert json.loads(alone[3])[::2] == ["é 3", {"steps": 2}]


@pytest.mark.parametrize("body", ["1 / 0", "while True: pass"])
async def test_a_call_that_fails_in_a_batch_faults_its_own_episode_alone(rig, body):
    layer = code(f"def on_action(action, context):\n  if action['args']['n'] == 3:\n    {body}")
    episodes = [await rig.under(layer) for _ in range(6)]
    steps = (episode.step("add", {"n": n}) for n, episode in enumerate(episodes))
    results = await asyncio.gather(*steps, return_exceptions=True)
    assert "on_action" in results.pop(3).message
    assert [step.observation.data["total"] for step in results] == [0, 1, 2, 4, 5]


async def test_a_fork_has_a_memory_of_its_own(rig):
    episode = await rig.under(
        code("""
        def on_observation(observation, context):
            context["memory"].setdefault("seen", []).append(observation["text"])
            return {"text": "|".join(context["memory"]["seen"])}
        """)
    )
    twin = await episode.fork()
    assert (await twin.step("say", {"text": "a"})).observation.text == "Reach 9.|a"
    assert (await episode.step("say", {"text": "b"})).observation.text == "Reach 9.|b"


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("while True: pass", r"hook_milliseconds \(100\)"),
        ("x = ['a' * 10**7 + str(i) for i in range(10**6)]", "hook_(bytes|milliseconds)"),
        ("return 'a' * 10**10", "hook_bytes"),
        ("raise ValueError('on purpose')", "on_action, line 3: ValueError: on purpose"),
        ("return {'block': open(PATH).read()}", "PermissionError"),
        ("import socket", "socket"),
        ("import os; return {'block': str(os.environ)}", "environ"),
        ("return on_action(action, context)", "RecursionError"),
        ("return 7", "must be a dict or None"),
        ("return {'block': 'x', 'reward': 1}", "reward: Extra inputs"),
        ("context['memory']['f'] = {1, 2}", "JSON"),
        ("context['memory']['f'] = float('nan')", "JSON"),
    ],
)
async def test_bad_code_faults_its_own_episode_and_no_other(rig, body, cause):
    body = body.replace("PATH", repr(__file__))
    layer = code(f"def on_action(action, context):\n  if action['tool'] == 'say':\n    {body}")
    victim, bystander = await rig.under(layer), await rig.under(layer)
    fault, step = await asyncio.gather(
        victim.step("say", {"text": "hi"}), bystander.step("add", {"n": 4}), return_exceptions=True
    )
    with pytest.raises(envrig.Fault, match=cause):
        raise fault
    assert (fault.kind, step.observation.text) == ("harness", "Total: 4.")
    with pytest.raises(envrig.Fault, match="harness fault"):
        await victim.verify()
    assert (await bystander.step("add", {"n": 5})).terminated
    assert (await bystander.verify()).success


async def test_code_too_deep_to_share_an_interpreter_gets_the_sandboxes_own_refusal(rig):
    episode = await rig.under(code(f"def on_action(action, context): {'+'.join('1' * 400)}"))
    with pytest.raises(envrig.Fault, match="too deeply nested"):
        await episode.step("add", {"n": 1})


async def test_a_hook_that_trips_over_the_agents_mistake_leaves_it_a_mistake(rig):
    episode = await rig.under(code("def on_action(action, context):\n  action['args']['n']"))
    assert (await episode.step("add", {"m": 1})).invalid
    assert (await episode.step("unknown")).invalid
