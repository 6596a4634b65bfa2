"""The live rigger, against scripted trainers whose skill the tests set."""

import asyncio
import json
import os
import signal
import statistics
import subprocess

import pytest

import envrig
from envrig.protocol.replay import CHECK_GROUP
from envrig.transport.credentials import Credentials
from envrig.v1 import admin_pb2 as admin
from envrig_common.curriculum_notes import EntryNotes
from envrig_common.rigger_output import read_rigger_output
from envrig_rigger import Designer
from envrig_rigger.live.rigger import CurriculumBounds
from envrig_rigger.live.service import LiveJob, rig_live
from envrig_rigger.options import RigOptions, SolutionOptions
from envrig_rigger.solutions.bank import SolutionBank
from envrig_rigger.solutions.sources import Sources
from in_memory import proxy, server
from rigger_support import (
    FAR,
    ONLY_FAR,
    in_process,
    pupil,
    restart_groups,
    rig_vault,
    rigger_of,
    rounds,
    train,
)
from support import (
    ENVRIG,
    FREE_PORTS,
    alive,
    command,
    contract,
    eventually,
    mortal_proxy,
    serving,
    site,
    vault,
)
from vault import Dawdler, Robot


class Idler(Robot):
    async def act(self, observation):
        return envrig.Action("give_up")


class Masher(Robot):
    async def act(self, observation):
        return self.chance.choice(observation.choices)


@pytest.fixture(autouse=True)
def _same_groups_in_every_test():
    restart_groups()


@pytest.fixture(scope="module")
async def backend():
    async with server(vault("Sound")) as running:
        yield running


@pytest.fixture
async def front(backend):
    async with proxy(backend) as running:
        yield running


async def notes_of(running):
    return [EntryNotes.of(entry) for entry in (await running.admin.curriculum()).entries]


def mixed_share(played):
    return sum(0 < wins < 8 for _, wins in played) / len(played)


@pytest.mark.integration
async def test_scaffolds_bring_mixed_groups_and_fade_as_the_agent_improves(front):
    rigger = await rigger_of(front, allow=["stage"])
    assert mixed_share(await train(front, pupil(2))) == 0

    def leaves():
        return [
            entry.variant.candidate.strength
            for entry in rigger.pool.entries.values()
            if entry.scaffold
        ]

    played, notes = [], []
    for _ in range(12):
        played += await rounds(front, rigger, pupil(2), 1)
        # After each round, since a retuned scaffold is on trial again.
        notes += await notes_of(front)
    assert mixed_share([group for group in played if group[0].harness]) > 0.5
    assert any(note.state == "promoted" and note.scaffold for note in notes)
    assert rigger.pool.weaknesses[0].name == "stops-early"
    weak = leaves()
    await rounds(front, rigger, pupil(7), 8)
    assert statistics.fmean(leaves()) > max(weak)
    await rounds(front, rigger, pupil(20), 8)
    assert leaves() == []


@pytest.mark.integration
async def test_the_curriculum_does_not_depend_on_which_review_is_quickest(backend):
    async def curriculum(pause):
        async def slow_review(entry):
            await asyncio.sleep(pause(FAR.index(entry.record.task)))
            await review(entry)

        restart_groups()
        async with proxy(backend) as front:
            rigger = await rigger_of(front, allow=["stage"])
            review, rigger.pool.review = rigger.pool.review, slow_review
            await rounds(front, rigger, pupil(2), 4)
            return rigger.curriculum

    assert await curriculum(lambda n: n / 50) == await curriculum(lambda n: (4 - n) / 50)


@pytest.mark.integration
async def test_tasks_that_nobody_has_played_get_head_starts_and_most_draws():
    async with server(vault("Vault")) as backend, proxy(backend) as front:
        rigger = await rigger_of(front, CurriculumBounds(skipped_tasks=["1", "2", "3", "4"]))
        played = {draw.task for draw, _ in await rounds(front, rigger, pupil(0), 1)}
        entries = (await front.admin.curriculum()).entries
    scouts = [entry for entry in entries if entry.task not in played]
    assert {entry.task for entry in scouts} == set(map(str, range(5, 15))) - played
    assert all(EntryNotes.of(entry).scaffold for entry in scouts if int(entry.task) > 9)
    assert sum(entry.weight for entry in scouts) > sum(entry.weight for entry in entries) / 2


@pytest.mark.integration
async def test_with_no_expert_a_search_finds_the_scouts_their_head_starts():
    async with server("Shrunk") as backend, proxy(backend) as front:
        bounds = CurriculumBounds(skipped_tasks=["1", "2", "3", "4"])
        rigger = await rigger_of(front, bounds, expert=False, allow=["stage"])
        pool = rigger.pool
        pool.solutions = SolutionBank(pool.runner, None, sources=Sources(SolutionOptions()))
        played = {draw.task for draw, _ in await train(front, Idler, groups=2)}
        await rigger.round()
    scouts = [entry for entry in rigger.pool.entries.values() if entry.record.task not in played]
    assert {entry.record.solution.source for entry in scouts} == {"search"}


@pytest.mark.integration
async def test_among_many_choices_a_head_start_has_half_steps_that_offer_few():
    async with server(vault("Keypad")) as backend, proxy(backend) as front:
        rigger = await rigger_of(front, CurriculumBounds())
        await train(front, Masher)
        await rigger.round()
        record, pool = next(iter(rigger.pool.observed.values())), rigger.pool
        (ladder,) = pool.fitter.ladders_for(pool.brief(record))
        assert [candidate.strength for candidate in ladder.rungs] == [1, 1.5, 2, 2.5]
        for half_step in ladder.rungs[1::2]:
            digest = await pool.runner.install(half_step)
            async with await front.client.reset(task=record.task, harness=digest) as episode:
                first, *rest = half_step.solution
                assert (len(episode.observation.choices), first in episode.observation.choices) == (
                    3,
                    True,
                )
                assert len((await episode.step(first)).observation.choices) == 30
                for action in rest:
                    await episode.step(action)
                assert (await episode.verify()).success


@pytest.mark.integration
async def test_mastered_tasks_get_harder(front):
    rigger = await rigger_of(
        front, CurriculumBounds(skipped_tasks=[*FAR, "broken", "1", "2", "8", "9"])
    )
    played = await rounds(front, rigger, Dawdler, 12)
    assert mixed_share([group for group in played if not group[0].harness]) < 0.3
    assert mixed_share([group for group in played[-24:] if group[0].harness]) > 0.6
    assert not any(notes.scaffold for notes in await notes_of(front))
    # It often rests before it acts, which is no check.
    assert not any("requires-check" in (draw.harness or "") for draw, _ in played)


@pytest.mark.integration
async def test_it_asks_for_no_rollout_and_learns_nothing_from_its_own_checks(front):
    rigger = await rigger_of(front)
    await rounds(front, rigger, pupil(2), 3)
    await rigger.round()
    ended = (await front.admin.follow("", "0", 0)).trajectories
    assert sum(header.group != CHECK_GROUP for header in ended) == rigger.feed.episodes == 3 * 4 * 8
    assert any(header.group == CHECK_GROUP and header.verdict.success for header in ended)


async def test_held_out_episodes_and_forks_teach_it_nothing(front):
    rigger = await rigger_of(front, CurriculumBounds())
    await train(front, pupil(0), task="secret")
    async with await front.client.reset(task="12") as episode:
        for _ in range(8):
            await (await episode.fork()).verify()
    await rigger.round()
    assert (rigger.feed.episodes, rigger.pool.entries, rigger.pool.weaknesses) == (0, {}, [])


async def test_a_group_counts_only_once_all_of_it_has_ended(front):
    rigger = await rigger_of(front)
    straggler = await front.client.reset(task="12", group="g0")
    await train(front, pupil(20), groups=1, task="12")
    await rigger.round()
    assert rigger.feed.episodes == 0
    await straggler.close()
    await rigger.round()
    assert rigger.feed.episodes == 8


async def test_rollouts_with_no_group_are_pooled_by_task(front):
    rigger = await rigger_of(front)
    for seed in range(4):
        assert not rigger.pool.entries
        await (await front.client.reset(task="12", seed=seed)).verify()
        await rigger.round()
    assert [(entry.record.task, entry.scaffold) for entry in rigger.pool.entries.values()] == [
        ("12", True)
    ]


@pytest.mark.integration
async def test_faults_are_no_failures():
    async with server(vault("Flaky")) as flaky, proxy(flaky) as front:
        rigger = await rigger_of(front)
        await rounds(front, rigger, Robot, 1)
        assert rigger.pool.observed
        assert all(record.bare.finding == "too-easy" for record in rigger.pool.observed.values())


async def test_without_the_expert_no_stage_needs_it(front):
    rigger = await rigger_of(front, expert=False, allow=["stage"])
    await rounds(front, rigger, pupil(0), 3)
    assert not rigger.pool.entries
    assert (await front.admin.curriculum()).bare_share == 1


@pytest.mark.integration
async def test_a_new_rigger_takes_over_and_retires_a_harness_that_faults(front):
    await rounds(front, await rigger_of(front), pupil(2), 3)
    left = await front.admin.curriculum()
    code = "def on_observation(observation, context):\n    return 1 / 0"
    broken = await front.put(contract(code=code))
    others = [entry for entry in left.entries if entry.task != "14"]
    del left.entries[:]
    left.entries.extend(
        [*others, admin.CurriculumEntry(task="14", seed=1, harness=broken, weight=1)]
    )
    left.version = 0
    await front.admin.put_curriculum(left)
    rigger = await rigger_of(front, CurriculumBounds())
    taken = await front.admin.curriculum()
    assert sorted(e.harness for e in taken.entries) == sorted(e.harness for e in left.entries)
    assert taken.skipped_tasks == left.skipped_tasks
    with pytest.raises(envrig.Fault, match="division"):
        await front.client.reset(task="14", seed=1, harness=broken, group="g")
    await rigger.round()
    assert broken not in [entry.harness for entry in (await front.admin.curriculum()).entries]


@pytest.mark.integration
async def test_a_scaffold_from_an_offline_run_fades_too(front, tmp_path):
    await rig_vault(front, "Stubborn", tmp_path, env="sound", task_ids=["14"])
    rigged = read_rigger_output(tmp_path)
    for loaded in rigged.harnesses:
        await front.admin.put_harness(loaded.document.text, unlisted=True)
    await front.admin.put_curriculum(rigged.curriculum)
    (notes,) = await notes_of(front)
    assert (notes.state, notes.scaffold, bool(notes.description)) == ("promoted", True, True)
    rigger = await rigger_of(front)
    await rounds(front, rigger, Robot, 2)
    assert rigger.pool.decisions.counts["faded"] == 1


async def harnessed(running, policy):
    return any(draw.harness for draw, _ in await train(running, policy))


@pytest.mark.integration
async def test_the_service_outlives_its_proxy_and_another_writer(backend, tmp_path):
    async with mortal_proxy(tmp_path, backend) as front:
        await front.admin.put_curriculum(admin.Curriculum(skipped_tasks=ONLY_FAR.skipped_tasks))
        warnings = []
        job = LiveJob(admins=[front.config.admin])
        service = asyncio.create_task(rig_live(job, lambda _: None, warnings.append))
        try:
            await eventually(lambda: harnessed(front, pupil(0)))
            await front.admin.put_curriculum(admin.Curriculum(version=10**6))
            await eventually(lambda: harnessed(front, pupil(0)))
            await front.kill()
            await front.start(store=f"{tmp_path}/new.db")
            await eventually(lambda: harnessed(front, pupil(0)), patience=60)
            assert any("starting again" in warning for warning in warnings)
        finally:
            service.cancel()
            await asyncio.wait([service])


def riggers_of(process):
    found = ["pgrep", "-P", str(process.pid), "-f", "envrig_cli.live"]
    return [int(pid) for pid in subprocess.run(found, capture_output=True).stdout.split()]


@pytest.mark.integration
async def test_up_rigs_beside_a_guarded_proxy_and_training_outlives_the_rigger(tmp_path):
    flags = ["up", vault("Sound"), "--rig", *FREE_PORTS, "--store", tmp_path / "store.db"]
    with serving(*flags, env=os.environ | {"ENVRIG_ADMIN_TOKEN": "secret"}) as up:
        async with site(up.listen, up.admin, admins=Credentials("secret")) as front:
            await eventually(lambda: harnessed(front, pupil(0)))
            (first,) = riggers_of(up)
            version = (await front.admin.curriculum()).version
            os.kill(first, signal.SIGKILL)
            played = await train(front, pupil(0))
            assert min(draw.curriculum_version for draw, _ in played) >= version > 1
        await eventually(lambda: riggers_of(up) not in ([], [first]))
        (second,) = riggers_of(up)
    await eventually(lambda: not alive(second))


@pytest.mark.integration
async def test_the_command_reports_and_stops_at_ctrl_c(front):
    await train(front, pupil(0), task="12")
    flags = ["rig", "--live", "--admin", front.admin.address, "--json"]
    process = await asyncio.create_subprocess_exec(*ENVRIG, *flags, stdout=subprocess.PIPE)
    try:
        status = json.loads(await process.stdout.readline())
    finally:
        process.send_signal(signal.SIGINT)
    assert await process.wait() == 0
    assert (status["env"], status["episodes"]) == ("sound", 32)


async def test_the_command_says_what_is_wrong(front):
    live = ["rig", "--live", "--admin", front.admin.address]
    assert "is held out" in (await asyncio.to_thread(command, *live, "--split", "test")).stderr
    with pytest.raises(envrig.SetupError, match="or else --live"):
        in_process("rig")
    with pytest.raises(envrig.SetupError, match="takes no --policy"):
        in_process(*live, "--policy", "random")
    with pytest.raises(envrig.SetupError, match="needs a proxy's admin address"):
        await rig_live(LiveJob(admins=[front.listen]), print, print)


class Logging(Designer):
    """Proposes nothing, and writes down which instance was asked about which environment."""

    def propose(self, brief):
        with open(os.environ["DESIGNER_LOG"], "a") as log:
            print(id(self), brief.env.name, file=log)


async def test_each_environment_has_a_designer_of_its_own(backend, tmp_path, monkeypatch):
    (log := tmp_path / "log").touch()
    monkeypatch.setenv("DESIGNER_LOG", str(log))

    async def asked():
        return len({line.split()[1] for line in log.read_text().splitlines()}) == 2

    async with proxy(backend, f"other={backend.listen}") as front:
        for info in await front.client.describe():
            await train(front, pupil(0), groups=1, env=info.name, task="12")
        options = RigOptions(designer=f"{__file__}:Logging")
        job = LiveJob(admins=[front.admin.address], options=options)
        service = asyncio.create_task(rig_live(job, lambda _: None, print))
        try:
            await eventually(asked)
        finally:
            service.cancel()
            await asyncio.wait([service])
    assert len({line.split()[0] for line in log.read_text().splitlines()}) == 2
