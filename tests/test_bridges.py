"""Other interfaces' environments behind the proxy, and the proxy as a Gymnasium environment."""

import asyncio
import collections
import contextlib
import json
import socket
import subprocess
import sys

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env

import envrig
import envrig.integrations.gymnasium
import junk_sweep
from envrig.protocol.arguments import argument_problem
from envrig_adapters.bridges import reasoning_gym as reasoning_gym_bridge
from envrig_adapters.bridges import textarena as textarena_bridge
from envrig_adapters.bridges.spaces import member, schema_of, to_json
from envrig_common.conformance import suite
from envrig_server.host.loading import find_environment
from support import (
    ENVRIG,
    ROOT,
    contract,
    eventually,
    output_of,
    proxy,
    python_of,
    server,
    stage,
)

EXAMPLES = ROOT / "examples" / "bridges"


async def played_under_a_harness(env, options, staged, action, task="0"):
    """Checks the environment; then stages one action, has another blocked once, and repeats it."""
    async with server(env, options=options) as backend, proxy(backend) as front:
        results = [rule async for rule in suite.check(backend.listen, None, 300)]
        assert [rule for rule in results if rule.result == "failed"] == []
        layers = stage(staged), contract({"times": 1, "block": "Stuck."})
        async with await front.under(*layers, env=None, task=task) as episode:
            first = episode.observation.text
            assert (await episode.step(envrig.Action(**action))).observation.text == "Stuck."
            step = await episode.step(envrig.Action(**action))
            return first, step, await episode.verify()


def act(**args):
    return {"tool": "act", "args": args}


@pytest.mark.integration
async def test_gymnasium():
    kwargs = {"desc": ["SFG"], "is_slippery": False, "render_mode": "ansi"}
    options = {"success": "return>=1", "kwargs": json.dumps(kwargs)}
    right = act(action=2)
    first, step, verdict = await played_under_a_harness(
        "gymnasium:FrozenLake-v1", options, right, right
    )
    assert first.startswith("You are in FrozenLake-v1.")
    assert first.endswith("\n1")
    assert (step.terminated, verdict.success, verdict.score) == (True, True, 1)


@pytest.mark.integration
async def test_gymnasium_needs_to_be_told_what_success_is_and_counts_no_staged_step():
    with pytest.raises(envrig.SetupError, match=r"no verdict.*return>=475"):
        async with server("gymnasium:CartPole-v1"):
            pass
    options = {"success": "return>-1", "max_steps": "2"}
    async with server("gymnasium:Pendulum-v1", options=options) as backend, proxy(backend) as front:
        episode = await front.under(stage(*[act(action=[0])] * 210), env=None)
        assert (await episode.step("act", {"action": [2.5]})).invalid
        assert (await episode.step("act", {"action": [2]})).truncated


def test_each_number_of_a_space_has_its_own_bounds():
    schema = schema_of(spaces.Dict(c=spaces.MultiDiscrete([2, 5])))
    assert argument_problem(schema, {"c": [1, 4]}) is None
    assert argument_problem(schema, {"c": [2, 0]})


def test_a_picture_leaves_the_json_as_a_png():
    assert to_json(np.zeros((40, 32, 3), np.uint8), pictures := []) == "picture 1"
    assert pictures[0].startswith(b"\x89PNG")


def test_a_number_that_overflows_is_no_action_and_a_custom_space_judges_for_itself():
    class Even(spaces.Space):
        def contains(self, x):
            return x % 2 == 0

    assert member(spaces.Box(-np.inf, np.inf, (1,)), [1e300]) is None
    assert argument_problem(schema_of(spaces.Dict(n=Even())), {"n": 2}) is None
    assert [member(Even(), value) for value in (2, 3, [])] == [2, None, None]


@pytest.mark.integration
async def test_envharness():
    climb, env = {"tool": "climb", "args": {}}, f"envharness:{EXAMPLES}/stairs.py:Stairs"
    first, step, verdict = await played_under_a_harness(env, {"replay": "exact"}, climb, climb)
    assert first.endswith("1 stairs to go.")
    assert (step.terminated, verdict.success, verdict.details) == (True, True, {"left": 0})


@pytest.mark.integration
@pytest.mark.slow
async def test_an_mcp_server():
    turn = {"tool": "turn", "args": {"by": 4}}
    _, step, verdict = await played_under_a_harness(f"{EXAMPLES}/lamp.py:Lamp", {}, turn, turn, "3")
    assert (step.observation.text, verdict.success) == ("Turned.", True)


@contextlib.asynccontextmanager
async def openenv_echo(folder):
    """The environment that OpenEnv's own `init` writes."""
    python = python_of("openenv")
    await output_of(python.with_name("openenv"), "init", "echo", cwd=folder)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        serve = [python, "-m", "uvicorn", "echo.server.app:app", "--fd", str(listener.fileno())]
        with subprocess.Popen(serve, cwd=folder, pass_fds=[listener.fileno()]) as process:  # noqa: ASYNC220
            try:
                url = f"http://127.0.0.1:{listener.getsockname()[1]}"
                await output_of("curl", "-sS", f"{url}/health")
                yield url, process
            finally:
                process.kill()


@pytest.mark.outside
async def test_openenv(tmp_path):
    async with openenv_echo(tmp_path) as (url, process):
        options, hello = {"success": "return>=1"}, act(message="hello")
        _, step, verdict = await played_under_a_harness(f"openenv:{url}", options, hello, hello)
        assert step.observation.data == {"echoed_message": "hello", "message_length": 5}
        assert (verdict.success, verdict.score) == (True, 1)
        await output_of(*ENVRIG, "check", f"openenv:{url}", "--option=success=return>=1")
        assert "faults      none" in await output_of(EXAMPLES / "openenv.sh", url)
        async with server(f"openenv:{url}", options=options) as backend:
            episode = await backend.client.reset(task="0")
            process.kill()
            await eventually(lambda: process.poll() is not None)
            with pytest.raises(envrig.Fault):
                await episode.step(envrig.Action(**hello))


@pytest.mark.integration
async def test_an_openenv_server_with_tools(tally):
    options = {"success": "reward>=1", "kwargs": '{"task": "3"}'}
    async with (
        proxy(tally, http="127.0.0.1:0") as door,
        server(f"openenv:{door.http}", options=options) as backend,
    ):
        episode = await backend.client.reset(task="0")
        assert (await episode.step("add", {"n": 3})).terminated
        assert (await episode.verify()).success


@pytest.mark.integration
async def test_the_examples_run(tally):
    assert "faults      none" in await output_of(EXAMPLES / "frozen-lake.sh")
    async with server("babyai") as babyai, proxy(babyai, http="127.0.0.1:0") as front:
        example = ROOT / "examples" / "trainers" / "gymnasium_env.py"
        assert "Verdict(" in await output_of(
            sys.executable, example, env={"ENVRIG_PROXY": front.listen}
        )
        said = await output_of(ROOT / "examples" / "doors" / "curl.sh", front.http)
        assert json.loads(said.splitlines()[-1])["verdict"]["success"]


@pytest.mark.filterwarnings("error")
async def test_the_proxy_passes_gymnasiums_checker_and_raises_faults(rig):
    def play():
        with gymnasium.make("envrig/Proxy-v0", address=rig.listen, env="unruly") as env:
            check_env(env.unwrapped)
            env.reset(options={"task": "3"})
            assert env.step("add 2")[1:3] == (0, False)
            assert env.step("give_up")[1:3] == (0.5, True)
            env.reset()
            with pytest.raises(envrig.Fault):
                env.step("crash")

    await asyncio.to_thread(play)


VECTOR = """
import sys, gymnasium, envrig, envrig.integrations.gymnasium
where = {"address": sys.argv[1], "env": "unruly", "task": "3"}
envs = gymnasium.make_vec("envrig/Proxy-v0", 2, "async", **where)
first = envs.reset(seed=1)[0]
seen, scores, ended, _, info = envs.step(("add 3", "say " + "é" * 9))
assert first == ("Reach 3.",) * 2, first
assert (seen[0], list(scores), list(ended)) == ("Total: 3.", [1, 0], [True, False]), seen
assert seen[1] == info["observation"][1].text and info["verdict"][0].success
assert envs.step(("add 1", "add 1"))[0] == ("Reach 3.", "Total: 1.")
try:
    envs.step(("crash", "add 1"))
    sys.exit("no fault")
except envrig.Fault as fault:
    assert fault.kind == "environment"
envs.close(terminate=True)
"""


@pytest.mark.integration
async def test_the_proxy_in_an_async_vector(rig):
    await output_of(sys.executable, "-c", VECTOR, rig.listen)


async def test_the_seeds_that_it_invents_fit_any_generator(rig):
    def play():
        with gymnasium.make("envrig/Proxy-v0", address=rig.listen, env="tally", task="3") as env:
            env.reset(seed=0)
            env.reset()
            return env.unwrapped._episode.id

    recorded = await rig.admin.trajectory(await asyncio.to_thread(play))
    assert 0 < recorded.seed < 2**31


@pytest.mark.outside
async def test_reasoning_gym_is_judged_by_its_own_grader():
    import reasoning_gym

    entry = reasoning_gym.create_dataset("leg_counting", seed=3, size=1)[0]
    async with server("reasoning-gym:leg_counting") as backend:
        results = [rule async for rule in suite.check(backend.listen, None, 300)]
        assert [rule for rule in results if rule.result == "failed"] == []
        assert (await backend.admin.verify_reference("leg_counting", "3", 0)).success
        for text in (entry["answer"], f"It is {entry['answer']}", "none"):
            async with await backend.client.reset(task="3") as episode:
                assert episode.observation.text == entry["question"]
                await episode.step("answer", {"text": text})
                verdict = await episode.verify()
            score = reasoning_gym.get_score_answer_fn("leg_counting")(text, entry)
            assert (verdict.success, verdict.score) == (text == entry["answer"], score)


@pytest.mark.outside
@pytest.mark.slow
async def test_a_textarena_game_shows_only_what_is_new_and_is_won_by_playing_well():
    async with server("textarena:GuessTheNumber-v0") as backend:
        results = [rule async for rule in suite.check(backend.listen, None, 300)]
        assert [rule for rule in results if rule.result == "failed"] == []
        async with await backend.client.reset(task="0") as episode:
            assert "Guess The Number" in episode.observation.text
            assert (await episode.step("act", {"text": "no number"})).invalid
            low, high = 1, 20
            while not episode.done:
                step = await episode.step("act", {"text": f"[{(guess := (low + high) // 2)}]"})
                assert not step.invalid
                assert "Guess The Number" not in step.observation.text
                low, high = (
                    (guess + 1, high) if "higher" in step.observation.text else (low, guess - 1)
                )
            assert (await episode.verify()).success
    with pytest.raises(envrig.SetupError, match="no game for one player"):
        async with server("textarena:TicTacToe-v0"):
            pass


@pytest.mark.outside
@pytest.mark.parametrize(
    ("kind", "names"),
    [
        ("reasoning-gym", ["binary_matrix", "countdown", "prime_factorization", "n_queens"]),
        (
            "textarena",
            ["Countdown-v0-raw", "Sudoku-v0", "Slitherlink-v0", "ThreeCardMonte-v0"],
        ),
    ],
)
def test_junk_is_no_fault_and_does_not_run_on_the_server(tmp_path, kind, names):
    found = junk_sweep.sweep(kind, names, junk_sweep.junk(tmp_path / "marker"))
    assert (found.started, found.faults, found.wins) == (names, [], [])
    assert not (tmp_path / "marker").exists()


@pytest.mark.outside
def test_without_its_sandbox_reasoning_gym_would_run_the_answer(tmp_path):
    cls = reasoning_gym_bridge.bridge("countdown")
    cls.setup(sandbox=False)
    (env := cls()).reset(envrig.Task("0", data=0), 0)
    env.answer(f"open({str(tmp_path / 'marker')!r}, 'w').close()")
    assert not env.verify().success
    assert (tmp_path / "marker").exists()


@pytest.mark.outside
def test_a_generators_held_out_questions_are_not_trained_on():
    env, asked = reasoning_gym_bridge.bridge("coin_flip")(), collections.defaultdict(set)
    for task in env.tasks():
        asked[task.split].add(env.reset(task, 0))
    assert asked["test"]
    assert asked["train"].isdisjoint(asked["test"] | asked["overlap"])


@pytest.mark.outside
def test_a_games_held_out_secrets_are_not_trained_on():
    env, secrets = textarena_bridge.bridge("GuessTheNumber-v0")(), collections.defaultdict(set)
    for task in env.tasks():
        env.reset(task, 0)
        secrets[task.split].add(env._game.state.game_state["game_number"])
    assert secrets["test"]
    assert secrets["train"].isdisjoint(secrets["test"] | secrets["overlap"])


@pytest.mark.outside
@pytest.mark.parametrize(
    ("game", "moves"),
    [
        ("Secretary-v0", ["Hm.", "Hm."]),
        ("Secretary-v0", []),
        ("Secretary-v0", ["[continue]"]),
        ("Countdown-v0", ["Hm.", "Hm."]),
        ("Countdown-v0", ["[0 1 +]"]),
    ],
)
def test_a_game_that_is_left_unfinished_or_broken_scores_as_a_loss(game, moves):
    env = textarena_bridge.bridge(game)()
    env.reset(envrig.Task("0", data=0), 0)
    for move in moves:
        env.act(move)
    verdict = env.verify()
    assert (verdict.success, verdict.score) == (False, -1)


@pytest.mark.parametrize(
    "spec", ["gymnasum:FrozenLake-v1", "gymnasum:module:Class", "gymnasum:a/b.c"]
)
def test_an_unknown_bridge_lists_the_bridges(spec):
    with pytest.raises(
        envrig.SetupError, match=r"bridges are dataset, .*did you mean 'gymnasium'"
    ) as raised:
        find_environment(spec)
    assert "install" not in str(raised.value)
