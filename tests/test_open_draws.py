"""Entries that leave their task open, and Resets that name a task and draw only its harness."""

import asyncio
import json
from collections import Counter
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

import envrig
from drawing import draw, draws, update
from envrig import Task
from envrig.integrations.gymnasium import GymnasiumEnv
from envrig.v1 import admin_pb2 as admin
from envrig_server.proxy.curriculum.tasks import TrainingTasks
from envrig_server.service.draws import is_uniform
from fakes import Tally
from in_memory import proxy, server
from support import add, chain, command, contract, mortal_proxy, stage

TRAIN = {str(n) for n in range(1, 10)}
EVEN = {"2", "4", "6", "8"}


class Tagged(Tally):
    def tasks(self):
        def tags(task):
            return ["even"] if task.id in EVEN | {"20"} else ["rare"] * (task.id == "crash")

        return [Task(t.id, t.split, data=t.data, tags=tags(t)) for t in super().tasks()]


@pytest.fixture(scope="module")
async def tagged():
    async with server("test_open_draws:Tagged") as running:
        yield running


@pytest.fixture
async def front(tagged):
    async with proxy(tagged) as running:
        for n, name in enumerate("abc"):
            await running.put(contract({"append": str(n)}), name=name)
        yield running


def entry(harness="", weight=1, **more):
    return admin.CurriculumEntry(harness=harness, weight=weight, **more)


async def steer(front, **steering):
    own = admin.EnvironmentSteering(env="tagged", **steering)
    request = admin.PutSteeringRequest(steering=admin.Steering(environments=[own]))
    assert not (await front.admin.call(request, admin.PutSteeringResponse)).problems


async def harnesses(front, count, task, seed=0, **more):
    drawn = await draws(front, count, f"{task}/{seed}/", task=task, seed=seed, rigged=True, **more)
    assert {(one.task, one.seed) for one in drawn} == {(task, seed)}
    return Counter(one.harness for one in drawn)


async def test_an_open_entry_takes_the_tasks_and_seeds_that_bare_draws_would(front):
    bare = await draws(front, 60)
    await update(front, entry("a"))
    drawn = await draws(front, 60, curriculum_version=1)
    assert [(d.task, d.seed) for d in drawn] == [(d.task, d.seed) for d in bare]
    assert sum(one.harness == "a" for one in drawn) > 55


async def test_an_open_entry_keeps_to_its_tag_and_to_all_that_is_skipped_or_banned(front):
    await steer(front, banned_tasks=["1", "2"])
    entries = entry("a", tag="even"), entry("b", skipped_tasks=["3", "9", "unknown"])
    await update(front, *entries, skipped_tasks=["4"])
    drawn = await draws(front, 150)
    assert {d.task for d in drawn if d.harness == "a"} == {"6", "8"}
    assert {d.task for d in drawn if d.harness == "b"} == {"5", "6", "7", "8"}


async def test_an_entry_with_no_task_left_or_no_weight_is_not_drawn_but_can_be_named(front):
    text = json.dumps({"name": "idle", "layers": [stage(add(3))]})
    idle = (await front.admin.put_harness(text, "idle.json", unlisted=True)).digest
    entries = entry("a", 50, tag="rare"), entry("b", 50, skipped_tasks=TRAIN)
    await update(front, *entries, entry(idle, 0), entry("c"))
    assert Counter(one.harness for one in await draws(front, 40))["c"] > 35
    async with await front.client.reset(task="9", harness="idle") as episode:
        assert episode.observation.data["total"] == 3


async def test_an_open_entry_whose_chain_reaches_a_banned_task_is_not_drawn(front):
    await update(front, entry(await front.put(chain({"task": "2"}))))
    await steer(front, banned_tasks=["2"])
    assert {one.harness for one in await draws(front, 20)} == {None}


async def test_an_open_entry_with_no_harness_is_not_taken_for_a_uniform_draw(front):
    await update(front, entry(tag="even"), bare_share=0.5)
    drawn = await draws(front, 100)
    assert {d.task for n, d in enumerate(drawn) if not is_uniform(f"g{n}", d.seed)} == EVEN
    assert 35 < sum(is_uniform(f"g{n}", d.seed) for n, d in enumerate(drawn)) < 65


async def test_a_bad_open_entry_is_refused(front):
    sneaky = await front.put(chain({"task": "20"}))
    for bad, complaint in [
        (entry(tag="evn"), "did you mean 'even'"),
        (entry(seed=3), "the seed is drawn too"),
        (entry(task="1", tag="even"), "for an entry with no `task`"),
        (entry(sneaky), "held-out split"),
    ]:
        with pytest.raises(envrig.RequestError, match=complaint):
            await update(front, bad)


IDS = [str(n) for n in range(12)]
SOME_IDS = st.lists(st.sampled_from(IDS), unique=True)


@given(st.lists(st.tuples(SOME_IDS, SOME_IDS), min_size=1, max_size=3))
def test_task_lists_are_read_once_and_their_views_match_plain_lists(selections):
    backend = SimpleNamespace(tasks=dict.fromkeys(IDS, "train"), held_out=set())
    tasks = TrainingTasks(backend)
    for skipped, own in selections:
        view = tasks.select(frozenset(), "", frozenset(skipped)).without(own)
        backend.tasks = None
        plain = [task for task in IDS if task not in skipped + own]
        assert [view[n] for n in range(len(view))] == plain
        assert list(map(view.find, IDS)) == [plain.index(t) if t in plain else None for t in IDS]


async def test_the_command_and_the_admin_client_show_open_entries(front):
    entries = [
        envrig.CurriculumEntry(None, harness="a", weight=3),
        envrig.CurriculumEntry(None, harness="b", tag="even", skipped_tasks=["2"]),
        envrig.CurriculumEntry(None, harness="c", weight=0),
    ]

    def put_and_show():
        with envrig.connect_admin(front.admin.address) as client:
            with pytest.raises(envrig.RequestError, match="for any task, pass None"):
                client.put_curriculum(envrig.Curriculum([envrig.CurriculumEntry("")]))
            client.put_curriculum(envrig.Curriculum(entries))
            second = client.curriculum().entries[1]
        assert (second.task, second.tag, second.skipped_tasks) == (None, "even", ("2",))
        asking = "curriculum", "--admin", front.admin.address
        return command(*asking).stdout, json.loads(command(*asking, "--json").stdout)

    shown, listed = await asyncio.to_thread(put_and_show)
    assert (shown.count("any task"), shown.count("any task tagged even")) == (2, 1)
    assert [(e["task"], e["seed"], e["tag"], round(e["share"], 2)) for e in listed["entries"]] == [
        (None, None, None, 0.6),
        (None, None, "even", 0.2),
    ]


async def test_a_rigged_task_gets_each_harness_as_often_as_its_draws_would(front):
    # Of all draws, task 2 has 1/27 bare, 1/27 under "a", and 2/27 under "b". Seed 5 adds "c".
    entries = entry("a", 9), entry("b", 8, tag="even"), entry("c", task="2", seed=5)
    await update(front, *entries, bare_share=1 / 3)
    expected = {None: 80, "a": 80, "b": 160, "c": 80}
    assert await harnesses(front, 400, "2", 5) == pytest.approx(expected, abs=25)
    assert (await harnesses(front, 50, "2")).keys() == {None, "a", "b"}
    assert (await harnesses(front, 50, "3", 5)).keys() == {None, "a"}


async def test_a_rigged_task_gets_the_pins_that_match_it(front):
    a, b = [(await front.admin.harness(name)).digest for name in "ab"]
    pins = [
        admin.Pin(task="2", harness=a, share=0.05),
        admin.Pin(task="2", seed=5, harness=b, share=0.5),
    ]
    await steer(front, pins=pins)
    assert await harnesses(front, 200, "2") == pytest.approx({None: 100, "a": 100}, abs=22)
    assert (await harnesses(front, 50, "2", 5))["b"] > 33
    assert (await harnesses(front, 20, "3")).keys() == {None}


async def test_a_task_that_is_never_drawn_is_played_bare(front):
    await steer(front, banned_tasks=["1"])
    await update(front, entry("a", skipped_tasks=["3"]), skipped_tasks=["2"])
    for task in ("1", "2", "3", "20") * 2:
        assert await harnesses(front, 5, task) == {None: 5}


async def test_fixed_tools_rule_out_a_rigged_harness_that_changes_them(front):
    hiding = await front.put(contract({"hide_tool": "say"}), name="hiding")
    await update(front, entry(hiding, 1000), entry("a"))
    assert (await draw(front, "g", task="9", rigged=True)).harness == "hiding"
    assert (await harnesses(front, 20, "9", fixed_tools=True))["a"] > 17
    with pytest.raises(envrig.RequestError, match="changes the tools"):
        await draw(front, "g", task="9", rigged=True, fixed_tools=True)


async def test_a_rigged_group_has_one_harness_one_task_and_one_seed(front):
    await update(front, entry("a"))
    with pytest.raises(envrig.RequestError, match="nine"):
        await draw(front, "g", task="nine", rigged=True)
    first = await draw(front, "g", task="9", rigged=True)
    await update(front, entry("b"))
    assert first.harness == "a"
    assert await draw(front, "g", task="9", rigged=True) == first
    assert await draw(front, "h", task="9", rigged=True, curriculum_version=1) == first
    for other in ({"task": "8"}, {"task": "9", "seed": 1}):
        with pytest.raises(envrig.RequestError, match="a new `group`") as refusal:
            await draw(front, "g", rigged=True, **other)
        assert refusal.value.code == "FAILED_PRECONDITION"


@pytest.mark.parametrize(
    ("wrong", "complaint"), [({}, "needs a `group`"), ({"group": "g", "harness": "a"}, "either")]
)
async def test_a_rigged_reset_needs_a_group_and_takes_no_harness(front, wrong, complaint):
    with pytest.raises(envrig.RequestError, match=complaint) as refusal:
        await front.client.reset(task="9", rigged=True, **wrong)
    assert refusal.value.code == "INVALID_ARGUMENT"


async def test_an_environment_server_gives_a_rigged_task_bare(tagged, front):
    asked = {"task": "9", "seed": 4, "rigged": True}
    assert await draw(tagged, "g", **asked) == await draw(front, "g", **asked)


async def test_a_proxy_does_not_forward_rigged(front):
    await update(front, entry("a"))
    async with proxy(front) as outer:
        episode = await outer.client.reset(task="9", group="g", rigged=True)
        assert episode.observation.text == "Reach 9."


async def test_rigged_is_recorded_and_survives_a_fork_and_a_restart(tagged, tmp_path):
    async with mortal_proxy(tmp_path, tagged) as front:
        await update(front, entry(await front.put(stage(add(3))), skipped_tasks=["3"]))
        start = await front.admin.follow("", "", 0)
        episode = await front.client.reset(task="9", seed=5, group="g", rigged=True)
        held_out = await front.client.reset(task="20", group="h", rigged=True)
        drawn = await front.client.reset(group="i", rigged=True)
        await episode.step("add", {"n": 2})
        fork = await episode.fork()
        await update(front)
        await front.kill()
        await front.start()
        assert await draw(front, "g", task="9", seed=5, rigged=True) == episode.draw
        for one in (episode, fork):
            assert (await one.step("add", {"n": 4})).terminated
            assert (await one.verify()).success
        assert (await held_out.step("add", {"n": 20})).terminated
        records = [await front.admin.trajectory(e.id) for e in (episode, fork, held_out, drawn)]
        assert [(r.rigged, r.curriculum_version) for r in records] == [(True, 1)] * 3 + [(False, 1)]
        ended = (await front.admin.follow("", start.cursor, 0)).trajectories
        assert [one.rigged for one in ended] == [True] * 3
    lines = map(json.loads, command("export", "--store", tmp_path / "store.db").stdout.splitlines())
    rigged = {line["episode_id"]: line.get("rigged") for line in lines}
    assert (rigged[episode.id], rigged[drawn.id]) == (True, None)


async def test_gymnasium_draws_a_harness_for_each_task_and_seed(front):
    def play():
        with GymnasiumEnv(front.listen, rigged=True) as env:
            return [env.reset(seed=1, options={"task": task})[0] for task in "373"]

    await update(front, entry("a"))
    first, second, again = await asyncio.to_thread(play)
    assert (first.split()[:3], second.split()[:3]) == (["Reach", "3.", "0"], ["Reach", "7.", "0"])
    assert first == again
