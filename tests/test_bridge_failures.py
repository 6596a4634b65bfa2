"""In every bridge an agent's mistake is its failure, and giving up pays no better than trying."""

import contextlib
import http
import json
import random
from types import SimpleNamespace as Record

import gymnasium
import pytest
from websockets.asyncio.server import serve

from envrig import Action, Task
from envrig_adapters.bridges import envharness, openenv
from envrig_adapters.bridges import gymnasium as gymnasium_bridge
from envrig_adapters.bridges.seeds import Seeds
from envrig_adapters.shared.blame import is_agents_failure_sync

TASK = Task("0", "train", 0)


@pytest.mark.parametrize(
    ("fails", "is_agents"),
    [
        (lambda text, call: text == "junk", True),
        (lambda text, call: text in ("junk", "also junk"), True),
        (lambda text, call: True, False),
        (lambda text, call: False, False),
        (lambda text, call: call % 3 == 0, False),
        (lambda text, call: call > 1, False),
    ],
)
def test_it_is_the_agents_failure_only_if_its_input_alone_keeps_failing(fails, is_agents):
    calls = []

    def run(text):
        calls.append(text)
        if fails(text, len(calls)):
            raise ValueError

    assert is_agents_failure_sync(run, "junk", ["also junk", "fine"]) == is_agents


class Corridor(gymnasium.Env):
    """Each step costs 1. Move 1 leads to the goal, and move 2 is forbidden."""

    action_space = gymnasium.spaces.Discrete(3)
    observation_space = gymnasium.spaces.Discrete(9)

    def __init__(self, breaks_at=None):
        self.breaks_at, self.resets = breaks_at, 0

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.resets = 0, self.resets + 1
        return self.place, {}

    def step(self, action):
        if action == 2 or self.place == self.breaks_at:
            raise ValueError("it cannot")
        self.place += int(action)
        return self.place, -1.0, self.place == 3, False, {}


gymnasium.register("Corridor-v0", Corridor, max_episode_steps=10)


def corridor(*moves, **options):
    env = gymnasium_bridge.bridge("Corridor-v0")(success="return>=-3", **options)
    env.reset(TASK, 0)
    return env, [env.call(Action("act", {"action": move})) for move in moves]


def test_in_gymnasium_neither_stopping_nor_a_forbidden_move_escapes_the_cost_of_steps():
    slow_win = corridor(0, 0, 1, 1, 1)[0].verify()
    assert (slow_win.success, slow_win.score) == (False, -5)
    assert corridor(1, 1, 1)[0].verify().success
    forbidden, (_, step) = corridor(1, 2)
    assert (step.invalid, step.terminated) == (True, True)
    for env in (forbidden, corridor()[0], corridor(1)[0]):
        verdict = env.verify()
        assert not verdict.success
        assert verdict.score <= slow_win.score


def test_a_gymnasium_environment_that_fails_on_every_move_is_a_fault():
    with pytest.raises(ValueError, match="it cannot"):
        corridor(1, 1, kwargs={"breaks_at": 1})


def test_what_must_not_be_replayed_is_not_replayed_to_find_who_is_to_blame():
    env, _ = corridor(1, replay="never")
    with pytest.raises(ValueError, match="it cannot"):
        env.call(Action("act", {"action": 2}))
    assert env.verify().score == -2
    assert env._env.unwrapped.resets == 1


PICK = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}


class Shelf:
    def __init__(self, items=20):
        self.items = items

    @classmethod
    def tool_schemas(cls):
        return [{"name": "pick", "parameters": PICK}]

    def reset(self, seed, options):
        self.picks = 0
        return Record(observation=self.observe())

    def step(self, action):
        self.picks += 1
        range(self.items)[action.kwargs["n"]]
        return Record(observation=self.observe(), reward=0, terminated=False, truncated=False)

    def observe(self):
        return Record(text="A shelf.", data={})

    def evaluate(self):
        return Record(success=False, score=self.picks, metrics={})

    def get_env_state(self):
        return {}


def test_an_envharness_class_that_raises_on_one_action_or_on_all():
    sound, broken = (envharness.bridge(f"{__name__}:Shelf")(kwargs={"items": n}) for n in (20, 0))
    for env in (sound, broken):
        env.reset(TASK, 0)
    sound.call(Action("pick", {"n": 1}))
    step = sound.call(Action("pick", {"n": 99}))
    assert (step.invalid, step.terminated, sound.verify().score) == (True, True, 1)
    with pytest.raises(IndexError):
        broken.call(Action("pick", {"n": 99}))


@contextlib.asynccontextmanager
async def openenv_shelf(items):
    """It speaks OpenEnv's protocol. Picking 0 wins, and picking 1 loses 5."""

    def schema(connection, request):
        body = json.dumps({"action": PICK})
        return connection.respond(http.HTTPStatus.OK, body) if request.path == "/schema" else None

    async def session(socket):
        async for frame in socket:
            n = json.loads(frame).get("data", {}).get("n")
            reply = {"observation": {}, "reward": {0: 1, 1: -5}.get(n), "done": n in (0, 1)}
            error = {"type": "error", "data": {"code": "EXECUTION_ERROR", "message": "no item"}}
            fails = n is not None and n >= items
            await socket.send(json.dumps(error if fails else {"type": "result", "data": reply}))

    async with serve(session, "127.0.0.1", 0, process_request=schema) as listener:
        cls = openenv.bridge(f"http://127.0.0.1:{listener.sockets[0].getsockname()[1]}")
        await cls.setup()

        async def play(*picks):
            env = cls(success="reward>=1")
            try:
                await env.reset(TASK, 0)
                for n in picks:
                    await env.call(Action("act", {"n": n}))
                return env.verify().score
            finally:
                await env.close()

        yield play


async def test_in_openenv_stopping_and_a_refused_action_score_as_the_worst_loss():
    async with openenv_shelf(items=20) as play:
        assert [await play(*picks) for picks in ([], [0], [1], [2], [99])] == [-1, 1, -5, -5, -5]
    async with openenv_shelf(items=0) as play:
        with pytest.raises(Exception, match="no item"):
            await play(99)


def test_no_problem_is_both_held_out_and_trained_on():
    def problem(seed):
        return random.Random(seed).randrange(31)

    tasks = Seeds(200, 50).tasks_sync(problem)
    problems = {"train": set(), "test": set(), "overlap": set()}
    for task in tasks:
        problems[task.split].add(problem(task.data))
    assert len(problems["train"]) > len(problems["test"]) > 0
    assert problems["train"].isdisjoint(problems["test"] | problems["overlap"])
    assert [task.data for task in tasks[:200]] == list(range(200))
    assert Seeds(200, 50).tasks_sync(str) == Seeds(200, 50, compare=False).tasks_sync(bool)


def test_nothing_is_held_out_where_seeds_do_not_tell_problems_apart():
    chance = iter(range(1000))
    assert {task.split for task in Seeds(5, 5).tasks_sync(lambda _: next(chance))} == {"train"}
    for env_id, splits in [("FrozenLake-v1", {"train"}), ("CartPole-v1", {"train", "test"})]:
        tasks = gymnasium_bridge.bridge(env_id)(success="terminated").tasks()
        assert {task.split for task in tasks} == splits
