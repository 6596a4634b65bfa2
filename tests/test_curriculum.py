"""Resets with no task: what they draw, and what an update does and does not change."""

import asyncio
import json
from collections import Counter

import pytest

import envrig
from drawing import draw, draws, update
from envrig.protocol.limits import Limits
from envrig.v1 import admin_pb2 as admin
from rigger_support import rig_vault
from support import (
    FREE_PORTS,
    add,
    chain,
    command,
    contract,
    mortal_proxy,
    proxy,
    server,
    serving,
    stage,
    vault,
)

TRAIN = {str(n) for n in range(1, 10)}


@pytest.fixture
async def front(tally):
    async with proxy(tally) as running:
        yield running


def entry(task="9", harness="", weight=1, seed=0):
    return admin.CurriculumEntry(task=task, harness=harness, weight=weight, seed=seed)


@pytest.mark.integration
async def test_with_no_curriculum_draws_are_bare_uniform_and_never_held_out(front):
    drawn = await draws(front, 450)
    counts = Counter(one.task for one in drawn)
    assert counts.keys() == TRAIN
    assert all(25 < count < 75 for count in counts.values())
    assert {(one.harness, one.curriculum_version) for one in drawn} == {(None, 0)}
    assert len({one.seed for one in drawn}) == 450


async def test_an_environment_server_draws_as_a_proxy_with_no_curriculum(tally, front):
    assert await draws(tally, 20) == await draws(front, 20)
    with pytest.raises(envrig.RequestError, match="has no curriculum"):
        await draw(tally, curriculum_version=1)


@pytest.mark.integration
async def test_draws_follow_the_weights_and_a_share_stays_bare(front):
    digest = await front.put(stage(add(3)), name="ahead")
    entries = entry("9", "ahead", 3, seed=5), entry("8", digest, 1), entry("7", digest, 0)
    assert await update(front, *entries, bare_share=0.2) == 1
    drawn = await draws(front, 500)
    harnessed = Counter((one.task, one.seed) for one in drawn if one.harness)
    assert harnessed.keys() == {("9", 5), ("8", 0)}
    assert 260 < harnessed["9", 5] < 340
    assert 70 < harnessed["8", 0] < 130
    assert 70 < sum(not one.harness for one in drawn) < 130
    assert {one.harness_digest for one in drawn} == {digest, None}


async def test_the_drawn_harness_is_applied_and_recorded_but_never_shows(front):
    await update(front, entry("9", await front.put(stage(add(3)), name="ahead"), seed=5))
    async with await front.client.reset(group="g") as episode:
        named = await front.client.reset(task="9", seed=5, harness=episode.draw.harness_digest)
        assert episode.observation == named.observation
        assert episode.observation.data == {"total": 3, "seed": 5}
        assert (await episode.fork()).draw == episode.draw
    record = await front.admin.trajectory(episode.id)
    assert (record.task.id, record.seed, record.harness) == ("9", 5, "ahead")
    assert (record.group, record.curriculum_version) == ("g", 1)
    assert not (await front.admin.trajectory(named.id)).HasField("curriculum_version")


async def test_a_named_task_is_bare_whatever_the_curriculum(front):
    await update(front, entry("9", await front.put(stage(add(3)))))
    await draw(front, "g")
    async with await front.client.reset(task="9", group="g") as episode:
        assert (episode.draw, episode.observation.data["total"]) == (None, 0)


@pytest.mark.parametrize(
    "half", [{"seed": 3}, {"harness": "test"}, {"task": "9", "curriculum_version": 0}]
)
async def test_a_half_named_episode_is_refused(front, half):
    with pytest.raises(envrig.RequestError, match="`task`") as refusal:
        await front.client.reset(**half)
    assert refusal.value.code == "INVALID_ARGUMENT"


async def test_a_group_keeps_its_draw_while_updates_race_with_it(front):
    async def churn():
        for n in range(20):
            await update(front, entry(str(n % 9 + 1), seed=n))

    async def group(name):
        drawn = []
        for _ in range(3):
            drawn += await asyncio.gather(*(draw(front, name) for _ in range(4)))
        return drawn

    updating = asyncio.create_task(churn())
    groups = []
    while not updating.done():
        groups.append(await group(f"g{len(groups)}"))
    assert all(len(set(drawn)) == 1 for drawn in groups)
    assert len({drawn[0].curriculum_version for drawn in groups}) > 1


async def test_a_pinned_draw_is_the_same_on_any_proxy(tally, front):
    entries = [entry(task, seed=7) for task in sorted(TRAIN)]
    await update(front, *entries)
    first = await draws(front, 30)
    await update(front, entry("1"))
    async with proxy(tally) as other:
        await update(other, *entries)
        await update(other, entry("2"))
        assert await draws(other, 30, curriculum_version=1) == first
        assert await draws(other, 30) == first
        assert {one.task for one in await draws(other, 30, curriculum_version=2)} == {"2"}


async def test_a_version_to_come_says_to_retry_and_one_that_is_gone_does_not(tally):
    limits = Limits(curriculum_versions=2)
    async with proxy(tally, limits=limits) as front:
        await update(front, entry("1"))
        early = await draw(front, "early")
        with pytest.raises(envrig.Fault, match="yet to get version 2") as fault:
            await draw(front, "g", curriculum_version=2)
        assert fault.value.retryable
        for _ in range(12):
            await update(front, entry("2"))
        with pytest.raises(envrig.RequestError, match="curriculum_versions"):
            await draw(front, "g", curriculum_version=1)
        assert (
            await draw(front, "early") == await draw(front, "early", curriculum_version=1) == early
        )


@pytest.fixture
async def mixed(rig):
    """A proxy of several environments, so that the shared one is left with no curriculum."""
    async with proxy(rig) as running:
        yield running


async def test_fixed_tools_rule_out_hidden_tools_and_other_environments(mixed):
    hiding = await mixed.put(contract({"hide_tool": "say"}), name="hiding")
    abroad = await mixed.put(chain({"env": "unruly", "task": "1"}), name="abroad")
    at_home = await mixed.put(chain({"task": "1"}), name="at-home")
    await update(mixed, *(entry("9", h) for h in (hiding, abroad, at_home)), env="tally")
    free = await draws(mixed, 40, "free", env="tally")
    fixed = await draws(mixed, 40, "fixed", env="tally", fixed_tools=True)
    assert {one.harness for one in free} >= {"hiding", "abroad", "at-home"}
    assert {one.harness for one in fixed} - {None} == {"at-home"}
    group = next(f"free{n}" for n, one in enumerate(free) if one.harness == "hiding")
    with pytest.raises(envrig.RequestError, match="changes the tools"):
        await draw(mixed, group, env="tally", fixed_tools=True)


async def test_a_bad_curriculum_is_refused_whole(front):
    await update(front, entry("1"))
    sneaky = await front.put(chain({"task": "20"}), name="sneaky")
    for entries, more, complaint in [
        ([entry("20")], {}, r"entries\[1\].*held-out split 'test'"),
        ([entry("9", sneaky)], {}, "task '20' is in the held-out split"),
        ([entry("nine")], {}, "does not exist"),
        ([entry("9", "absent")], {}, "no harness 'absent'"),
        ([entry(weight=-1)], {}, "a weight must be"),
        ([entry(weight=float("nan"))], {}, "a weight must be"),
        ([], {"bare_share": 0.001}, "bare_share must be"),
        ([], {"bare_share": float("nan")}, "bare_share must be"),
        ([], {"splits": ["test"]}, "is held out"),
        ([], {"splits": ["trian"]}, "did you mean 'train'"),
        ([], {"skipped_tasks": sorted(TRAIN)}, "no task for bare draws"),
        ([], {"version": 2**64 - 1}, "a version is at most"),
    ]:
        with pytest.raises(envrig.RequestError, match=complaint):
            await update(front, entry("2"), *entries, **more)
    in_force = await front.admin.curriculum()
    assert (in_force.version, [e.task for e in in_force.entries]) == (1, ["1"])


async def test_a_numbered_update_is_safe_to_repeat_and_undoes_no_other(front):
    assert await update(front, entry("1"), version=5) == 5
    assert await update(front, entry("1"), version=5) == 5
    with pytest.raises(envrig.RequestError, match="version 5 is in force") as refusal:
        await update(front, entry("2"), version=5)
    assert refusal.value.code == "ABORTED"


async def test_skipped_tasks_are_not_drawn(front):
    await update(front, skipped_tasks=sorted(TRAIN - {"4", "5"}))
    assert {one.task for one in await draws(front, 40)} == {"4", "5"}


async def test_a_restart_keeps_the_curriculum_the_groups_and_the_open_draws(tally, tmp_path):
    async with mortal_proxy(tmp_path, tally) as front:
        await update(front, entry("9", await front.put(stage(add(3))), seed=5))
        episode = await front.client.reset(group="g", episode_id="open")
        await episode.step("add", {"n": 2})
        await front.put(stage(add(1)))
        await update(front, entry("1"))
        await front.kill()
        await front.start()
        assert (await episode.step("add", {"n": 4})).terminated
        again = await front.client.reset(group="g", episode_id="open")
        assert again.draw == episode.draw == await draw(front, "g")
        assert (await episode.verify()).success
        assert (await draw(front, "new")).curriculum_version == 2


async def test_a_task_that_is_held_out_after_a_restart_is_no_longer_drawn(tally, tmp_path):
    async with proxy(tally, store=f"{tmp_path}/s.db") as front:
        await update(front, entry("9"))
        await draw(front, "g")
    async with (
        server("Shrunk") as shrunk,
        proxy(f"tally={shrunk.listen}", store=f"{tmp_path}/s.db") as front,
    ):
        assert "9" not in {one.task for one in await draws(front, 30, "new")}
        with pytest.raises(envrig.RequestError, match="held-out"):
            await draw(front, "g")


async def test_following_gives_each_ending_once_and_says_which_groups_are_unfinished(front):
    start = await front.admin.follow("", "", 0)
    slow, quick = [await front.client.reset(group="g") for _ in range(2)]
    await quick.verify()
    page = await front.admin.follow("", start.cursor, 0)
    assert ([t.episode_id for t in page.trajectories], page.unfinished_groups) == (
        [quick.id],
        ["g"],
    )
    await slow.close()
    page = await front.admin.follow("", page.cursor, 0)
    assert ([t.episode_id for t in page.trajectories], page.unfinished_groups) == ([slow.id], [])
    assert not (await front.admin.follow("", page.cursor, 0)).trajectories
    assert len((await front.admin.follow("", "999", 1)).trajectories) == 1


@pytest.mark.integration
async def test_the_output_of_rig_loads_as_a_curriculum(vaults, tmp_path):
    await rig_vault(vaults, "Dawdler", tmp_path, task_ids=["5", "6"], split="train")
    accepted = json.loads((tmp_path / "summary.json").read_text())["accepted"]
    kept = {(one["task"], one["seed"], one["harness"]) for one in accepted}
    assert any(harness for _, _, harness in kept)
    store = tmp_path / "store.db"
    flags = ["up", vault("Vault"), *FREE_PORTS, "--store", store, "--curriculum", tmp_path]
    with serving(*flags, forked=True) as up, envrig.connect(up.listen) as client:
        drawn = [client.reset(group=str(n)).draw for n in range(30)]
        assert {(d.task, d.seed, d.harness) for d in drawn if d.harness} == kept
        shown = command("curriculum", tmp_path, "--admin", up.admin, "--json")
        assert json.loads(shown.stdout)["curriculum_version"] == 2
    # The same flag undoes no update that came after it.
    with serving(*flags, forked=True) as up:
        assert "vault, version 2: 20% of draws" in command("curriculum", "--admin", up.admin).stdout
        assert "no proxy's admin address" in command("curriculum", "--admin", up.listen).stderr


@pytest.mark.parametrize(
    ("summary", "complaint"),
    [
        (None, "cannot read"),
        ({"accepted": 3}, "is no summary"),
        ({"version": 3}, "upgrade envrig"),
        ({"env": "other"}, "which is not served"),
        ({"accepted": [{"task": "20", "seed": 0, "harness": None}]}, "held-out"),
        ({"accepted": [{"task": "9", "seed": 0, "harness": "lost"}]}, "lost.yaml"),
    ],
)
async def test_a_folder_that_is_no_curriculum_stops_the_start(tally, tmp_path, summary, complaint):
    if summary:
        sound = {"version": 1, "env": "tally", "accepted": []}
        (tmp_path / "summary.json").write_text(json.dumps(sound | summary))
    with pytest.raises(envrig.SetupError, match=complaint):
        async with proxy(tally, curricula=[str(tmp_path)]):
            pass
