"""Nothing is ever learned from a held-out task, whatever becomes of the servers."""

import asyncio
import contextlib
import json
import re
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import envrig
import fakes
from envrig.v1 import admin_pb2 as admin
from envrig_rigger.options import SolutionOptions
from envrig_rigger.solutions.job import SolveJob, solve
from exports import chats
from hypothesis_profiles import examples
from support import chain, described, eventually, proxy, server

SPLITS = ["train", "extra", "valid", "test"]
LEAVE_ONE = {"stage": {"expert": {"leave": 1}}}


class Dealt(fakes.Tally):
    """Tally, whose tasks 1, 2, ... are in the given splits."""

    def __init__(self, splits: list[str], held: list[str] | None = None):
        super().__init__()
        self.splits = splits
        if held:
            self.held_out = held

    def tasks(self):
        return [envrig.Task(str(n), split, data=n) for n, split in enumerate(self.splits, start=1)]


def dealt(splits, held="", **settings):
    options = {"splits": splits} | ({"held": held} if held else {})
    return server(f"{__file__}:Dealt", options=options, **settings)


async def win(episode):
    async with episode:
        while not episode.done:
            await episode.step("add", {"n": 1})
        return await episode.verify()


@pytest.mark.integration
@pytest.mark.parametrize(
    ("splits", "held", "difference"),
    [
        ("train,test,test", "test", "differs in its splits"),
        ("train,test,extra", "test", "task '2' in the split 'test'"),
        ("train,extra,test", "extra,test", "differs in its splits"),
    ],
)
async def test_a_server_that_returns_with_other_splits_is_refused(splits, held, difference):
    async with contextlib.AsyncExitStack() as resources:
        async with dealt("train,extra,test", "test") as first:
            front = await resources.enter_async_context(proxy(first, recovery_timeout=0.3))
        async with dealt(splits, held, listen=first.listen):
            for call in front.admin.verify_reference("dealt", "2", 0), front.client.reset():
                with pytest.raises(envrig.Fault, match=difference):
                    await call


@pytest.mark.integration
async def test_a_wrong_replica_that_comes_up_late_is_not_used_until_it_is_put_right(caplog):
    async with dealt("train,test") as gone:
        pass
    async with (
        dealt("train,test") as right,
        proxy(f"{gone.listen},{right.listen}", connect_timeout=0.3) as front,
    ):
        async with dealt("test,train", listen=gone.listen):
            await eventually(lambda: "is refused" in caplog.text)
            episodes = [await front.client.reset() for _ in range(4)]
            assert {episode.task.split for episode in episodes} == {"train"}
            with pytest.raises(envrig.SetupError, match="are no replicas"):
                async with proxy(f"{gone.listen},{right.listen}"):
                    pass
        async with dealt("train,test", listen=gone.listen):
            await eventually(lambda: f"{gone.listen} is back in use" in caplog.text)


async def test_an_open_episode_whose_task_is_held_out_after_a_restart_is_marked(tmp_path):
    store = str(tmp_path / "db")
    async with dealt("test,train") as backend, proxy(backend, store=store) as front:
        for name, task in ("drawn", None), ("named", "2"):
            front.client._open.discard(await front.client.reset(task=task, episode_id=name))
    async with dealt("train,test") as backend, proxy(backend, store=store) as front:
        with pytest.raises(envrig.Fault, match="now held out"):
            await front.client.reset(episode_id="drawn")
        assert (await win(await front.client.reset(task="2", episode_id="named"))).success
        assert [(await front.admin.trajectory(n)).held_out for n in ("drawn", "named")] == [1, 1]


@pytest.mark.integration
async def test_episodes_of_tasks_since_held_out_are_not_exported_until_that_is_undone(tmp_path):
    async def goals_under(splits):
        async with dealt(splits) as backend, proxy(backend, store=str(store)):
            return sorted("".join(sorted(goals)) for goals in exported_goals(store))

    store = tmp_path / "db"
    async with dealt("train,train,test") as backend, proxy(backend, store=str(store)) as front:
        for task in "123":
            await win(await front.client.reset(task=task))
        await win(await front.under(chain({"task": "2"}), env="dealt", task="1"))
    assert await goals_under("train,test,train") == ["1"]
    assert await goals_under("train") == ["1"]
    assert await goals_under("train,train,train") == ["1", "12", "2"]


@pytest.mark.parametrize(
    ("splits", "held", "for_training"),
    [
        ("train,validation,dev,eval,holdout,test_ood,Test", "", {"train"}),
        ("Train,test", "", {"Train"}),
        ("easy,hard,Dev", "dev", {"easy", "hard"}),
        ("train,dev", "dev,test", {"train"}),
    ],
)
async def test_only_train_is_drawn_unless_the_held_out_splits_are_named(splits, held, for_training):
    async with dealt(splits, held, isolation="inline") as backend:
        (info,) = await backend.client.describe()
        drawn = [await backend.client.reset(group=str(n)) for n in range(20)]
    assert {split.name for split in info.splits if not split.held_out} == for_training
    assert {episode.task.split for episode in drawn} == for_training


async def test_a_misspelt_held_out_split_stops_the_start():
    with pytest.raises(envrig.SetupError, match=r"'valid', which is no split.*'validation'"):
        async with dealt("train,validation,test", "valid,test"):
            pass


@st.composite
def deals(draw):
    """The options of a server with both kinds of task, and the tasks that it holds out."""
    held = ["test", *draw(st.lists(st.sampled_from(["valid", "extra"]), max_size=1))]
    others = [draw(st.sampled_from(SPLITS)) for _ in range(5 - len(held))]
    splits = draw(st.permutations(["train", *held, *others]))
    barred = {str(n) for n, split in enumerate(splits, start=1) if split in held}
    return (",".join(splits), ",".join(held)), barred


@st.composite
def harnessed_tasks(draw):
    """The tasks of an episode's legs, and its harness's layers."""
    tasks = draw(st.lists(st.sampled_from("123456"), min_size=1, max_size=3))
    layers = [LEAVE_ONE] * draw(st.booleans())
    if tasks[1:]:
        order = draw(st.sampled_from(["sequence", "interleave"]))
        layers.append(chain(*({"task": leg} for leg in tasks[1:]), order=order))
    return tasks, layers


async def offer_curricula(front, episodes, barred):
    """Each is taken if and only if it has no held-out task."""
    for tasks, layers in episodes:
        harness = await front.put(*layers) if layers else ""
        entries = [admin.CurriculumEntry(task=tasks[0], harness=harness, weight=1)]
        update = front.admin.put_curriculum(admin.Curriculum(entries=entries, bare_share=0.4))
        if barred & set(tasks):
            with pytest.raises(envrig.RequestError, match="held-out"):
                await update
        else:
            await update


async def check_draws(front, barred):
    """Groups and versions recur, so some were first met under other splits."""

    async def draw(group, version):
        with contextlib.suppress(envrig.Error):
            episode = await front.client.reset(group=group, curriculum_version=version)
            verdict = await win(episode)
            assert not barred & {episode.task.id, *(leg.task for leg in verdict.legs)}
            return True

    versions = range((await described(front, "dealt")).curriculum_version + 1)
    asked = [(f"{version} {n}", version) for version in [None, *versions] for n in range(4)]
    return sum(filter(None, await asyncio.gather(*(draw(*one) for one in asked))))


async def evaluate(front, episodes, barred):
    """Anyone may name a held-out task. Its episode, and any fork of that, is marked."""
    for tasks, layers in episodes:
        harness = await front.put(*layers) if layers else None
        episode = await front.client.reset(task=tasks[0], harness=harness)
        for played in await episode.fork(), episode:
            assert (await win(played)).success
            record = await front.admin.trajectory(played.id)
            assert record.held_out == bool(barred & set(tasks))


def exported_goals(store):
    """For each example, the tasks that it shows."""
    return [set(re.findall(r"Reach (\d)", json.dumps(chat["messages"]))) for chat in chats(store)]


async def live(folder, deal, episodes, later_deal):
    """One life of a proxy, whose server comes back with `later_deal` at the end."""
    (options, barred), store = deal, folder / "db"
    async with contextlib.AsyncExitStack() as resources:
        async with dealt(*options) as backend:
            running = proxy(backend, store=str(store), recovery_timeout=0.1)
            front = await resources.enter_async_context(running)
            drawn = await check_draws(front, barred)
            await offer_curricula(front, episodes, barred)
            await front.admin.put_curriculum(admin.Curriculum())
            assert drawn + await check_draws(front, barred) >= 4
            await evaluate(front, episodes, barred)
            (out := folder / "solutions.jsonl").unlink(missing_ok=True)
            job = SolveJob(out=out, options=SolutionOptions())
            await solve(front.client, front.admin, await described(front, "dealt"), job)
            lines = map(json.loads, out.read_text().splitlines())
            assert {line["task"] for line in lines if line.get("actions")} == set("123456") - barred
        options, barred_now = later_deal
        async with dealt(*options, listen=backend.listen):
            await check_draws(front, barred | barred_now)
    exported = exported_goals(store)
    assert exported
    assert not any(barred & goals for goals in exported)


LIVES = st.tuples(deals(), st.lists(harnessed_tasks(), min_size=4, max_size=8), deals())


@pytest.mark.integration
@examples(2)
@given(LIVES, LIVES)
async def test_no_held_out_task_is_drawn_staged_chained_solved_or_exported(first, second):
    with tempfile.TemporaryDirectory() as folder:
        await live(Path(folder), *first)
        await live(Path(folder), *second)
