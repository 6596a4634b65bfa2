"""The steering file, at a proxy and through the rigger."""

import asyncio
import contextlib
import json
import re
from collections import Counter
from pathlib import Path

import jsonschema
import pytest

import envrig
from envrig import SetupError
from envrig.harness.fields import plain
from envrig.transport.connection import Connection
from envrig.transport.streams import AioTransport
from envrig.v1 import admin_pb2 as admin
from envrig.v1 import environment_pb2 as rpc
from envrig_common.rigger_output import read_rigger_output
from envrig_common.steering import file as steering_file
from envrig_common.steering.bans import Bans
from envrig_common.steering.schema import REMEDIES
from envrig_rigger.live.service import LiveJob, rig_live
from envrig_rigger.options import RigOptions
from envrig_rigger.perturbations.catalog import BUILT_IN
from envrig_rigger.perturbations.requires_check import RequiresCheck
from envrig_server.store.notes import NoteReader
from envrig_server.store.reader import open_reader
from in_memory import proxy, server
from rigger_support import FAR, in_process, pupil, rig_vault, train
from support import ROOT, add, chain, command, eventually, mortal_proxy, stage, vault

SAYS = "layers: [{contract: {rules: [{when: {until_step: 0}, append: Mine.}]}}]"


@pytest.fixture(autouse=True)
def _quick_to_notice(monkeypatch):
    monkeypatch.setattr(steering_file, "POLL_SECONDS", 0.02)


@pytest.fixture(scope="module")
async def sound():
    async with server(vault("Sound")) as running:
        yield running


@pytest.fixture
def steer(tmp_path):
    """Writes the steering of these environments, and gives its path."""
    (tmp_path / "mine.yaml").write_text(SAYS)

    def write(text="", **environments):
        # It is swapped in whole, since a proxy may look at any moment.
        (tmp_path / "next").write_text(text or json.dumps({"environments": environments}))
        return str((tmp_path / "next").replace(tmp_path / "steer.yaml"))

    return write


async def draws(front, count, prefix="g", **reset):
    async def draw(number):
        async with await front.client.reset(group=f"{prefix}{number}", **reset) as episode:
            return episode.env, episode.draw

    return await asyncio.gather(*map(draw, range(count)))


async def in_force(front, holds):
    async def check():
        return holds(await front.admin.steering())

    await eventually(check)


@pytest.mark.integration
async def test_pins_get_their_share_and_bans_hold_whatever_the_curriculum_says(tally, steer):
    pins = [
        {"task": "3", "harness": "mine.yaml", "share": 0.3},
        {"task": "4", "seed": 7, "share": 0.1},
    ]
    bans = {"tasks": ["1", "2"], "remedies": ["head-start"], "harnesses": ["named"]}
    async with proxy(tally, steering=steer(tally={"pins": pins, "bans": bans})) as front:
        harnesses = {
            "head-start-0123abcd": [stage(add(1))],
            "named": [stage(add(2))],
            "reaches-a-banned-task": [chain({"task": "2"})],
            "allowed": [stage(add(3))],
        }
        digests = [await front.put(*layers, name=name) for name, layers in harnesses.items()]
        entries = [admin.CurriculumEntry(task="9", harness=d, weight=1) for d in digests]
        entries.append(admin.CurriculumEntry(task="1", weight=100))
        await front.admin.put_curriculum(admin.Curriculum(entries=entries, bare_share=0.5))
        drawn = [draw for _, draw in await draws(front, 400)]
        asking = "curriculum", "--json", "--admin", front.admin.address
        listed = json.loads((await asyncio.to_thread(command, *asking)).stdout)
    by_harness = Counter(draw.harness for draw in drawn)
    assert by_harness.keys() == {"mine", "allowed", None}
    assert not {draw.task for draw in drawn} & {"1", "2"}
    assert (by_harness["mine"], by_harness["allowed"]) == pytest.approx((120, 120), abs=25)
    assert sum((d.task, d.seed) == ("4", 7) for d in drawn) == pytest.approx(40, abs=15)
    assert len({draw.seed for draw in drawn if draw.harness == "mine"}) == by_harness["mine"]
    shares = [each["share"] for each in listed["pins"] + listed["entries"]]
    assert [listed["bare_share"], *shares] == pytest.approx([0.3, 0.3, 0.1, 0.3])


async def test_steering_leaves_the_other_draws_as_they_were(tally, steer):
    pinned = steer(tally={"pins": [{"task": "3", "harness": "mine.yaml", "share": 0.5}]})
    async with proxy(tally) as plain, proxy(tally, steering=pinned) as steered:
        pairs = zip(await draws(plain, 40), await draws(steered, 40), strict=True)
    assert {before == after for before, after in pairs if not after[1].harness} == {True}


async def test_a_reset_with_no_environment_draws_one_by_weight_and_a_group_keeps_it(
    tally, sound, steer
):
    async with proxy(
        tally, sound, steering=steer(tally={"weight": 3}, sound={"weight": 1})
    ) as front:
        first = await draws(front, 120)
        assert Counter(env for env, _ in first)["tally"] == pytest.approx(90, abs=15)
        steer(sound={"weight": 1})
        await in_force(front, lambda state: len(state.steering.environments) == 1)
        assert await draws(front, 120) == first
        assert {env for env, _ in await draws(front, 20, "new")} == {"sound"}
        with pytest.raises(envrig.RequestError, match="name an `env`"):
            await front.client.reset(task="3")


async def test_a_repeated_reset_keeps_its_environment_when_the_weights_change(tally, sound, steer):
    async with proxy(tally, sound, steering=steer(tally={"weight": 1})) as front:
        connection = Connection(AioTransport(front.listen))
        request = rpc.ResetRequest(episode_id="repeated")
        first = (await connection.call(reset=request)).reset
        assert first.env == "tally"
        for weights in ({"sound": {"weight": 1}}, {}):
            before = (await front.admin.steering()).steering
            steer(**weights)
            await in_force(front, lambda state, before=before: state.steering != before)
            assert (await connection.call(reset=request)).reset == first
        await connection.close()


MISTAKES = {
    "tally:\n    pin: []": "3: .*unknown key 'pin'; did you mean 'pins'",
    "taly: {weight: 1}": "2: .*no environment 'taly' is served; did you mean 'tally'",
    "tally:\n    bans:\n      tasks:\n        - 1\n        - crush": "6: .*did you mean 'crash'",
    "tally:\n    bans: {remedies: [headstart]}": "3: .*did you mean 'head-start'",
    "tally:\n    pins:\n      - {task: 20, share: 0.1}": "4: .*held-out split 'test'",
    "tally:\n    pins:\n      - {task: 3, share: 30}": "4: .*than or equal to 1",
    "tally:\n    pins:\n      - {task: 3, share: 0.6}\n      - {task: 4, share: 0.6}": "5: .*1.2",
    "tally:\n    pins: [{task: 3, share: 0.1}]\n    bans: {tasks: [3]}": "3: .*also banned",
    "tally:\n    pins:\n      - {task: 3, share: 0.1, harness: gone.yaml}": "4: .*cannot read",
    "tally:\n    bans: {tasks: [1, 2, 3, 4, 5, 6, 7, 8, 9]}": "2: .*every task is banned",
    "tally:\n\tweight: 1": "3: .*plain spaces",
}


async def test_a_mistake_gets_its_line_and_leaves_the_last_good_file_in_force(
    tally, steer, tmp_path
):
    good = {"pins": [{"task": "5", "share": 1, "harness": "mine.yaml"}]}
    async with proxy(tally, steering=steer(tally=good)) as front:
        for number, (text, wanted) in enumerate(MISTAKES.items()):
            steer(f"environments:\n  {text}")
            await in_force(
                front, lambda state, w=wanted: re.search(f"steer.yaml:{w}", state.problem)
            )
            assert {draw.task for _, draw in await draws(front, 3, f"{number}-")} == {"5"}
        steer(tally=good)
        await in_force(front, lambda state: not state.problem)
        before = (await front.admin.steering()).steering
        (tmp_path / "mine.yaml").write_text(SAYS.replace("Mine", "Edited"))
        await in_force(front, lambda state: state.steering != before and not state.problem)
        async with await front.client.reset() as episode:
            assert episode.observation.text.endswith("Edited.")
    with pytest.raises(SetupError, match=r"steer\.yaml:2: .*'taly'"):
        async with proxy(tally, steering=steer("environments:\n  taly: {}")):
            pass


@pytest.mark.integration
async def test_a_harness_and_a_curriculum_fit_their_environment_under_another_name(
    sound, tally, tmp_path
):
    async with proxy(sound) as original:
        await rig_vault(original, "Dawdler", tmp_path / "out", env="sound", task_ids=["4", "5"])
    assert read_rigger_output(tmp_path / "out").harnesses
    backends = f"safe={sound.listen}", f"sums={tally.listen}"
    async with proxy(*backends, curricula=[str(tmp_path / "out")]) as front:
        assert any(draw.harness for _, draw in await draws(front, 20, env="safe"))
        digest = await front.put(chain({"env": "sound", "task": "2"}), env="tally")
        async with await front.client.reset("sums", "1", harness=digest) as episode:
            await episode.step("add", {"n": 1})
            assert [leg.env for leg in (await episode.verify()).legs] == ["sums", "safe"]
        with pytest.raises(envrig.Fault, match="this harness is for 'tally', not 'safe'"):
            await front.client.reset("safe", "1", harness=digest)


def test_a_weight_in_a_summary_is_not_ignored_in_silence(tmp_path, caplog):
    summary = {"version": 1, "env": "tally", "accepted": [{"task": "3", "seed": 0, "weight": 5}]}
    (tmp_path / "summary.json").write_text(json.dumps(summary))
    assert len(read_rigger_output(tmp_path).curriculum.entries) == 1
    assert "pin the task in a file for --steer" in caplog.text


@pytest.mark.integration
async def test_the_offline_rigger_tries_the_operators_harness_first_and_keeps_to_the_bans(
    sound, steer, tmp_path
):
    bans = {"tasks": ["6"], "remedies": ["injects-error", "tight-budget"]}
    candidates = [{"harness": "mine.yaml", "for": "too-easy", "tasks": ["4"]}]
    path = Path(steer(sound={"bans": bans, "candidates": candidates}, elsewhere={"weight": 1}))
    async with proxy(sound) as front:
        wanted = {"env": "sound", "task_ids": ["4", "5", "6"]}
        free = await rig_vault(front, "Dawdler", tmp_path / "free", **wanted)
        steered = await rig_vault(front, "Dawdler", tmp_path / "out", **wanted, steering=path)
        assert not (await front.admin.steering()).steering.environments

    def remedies(results):
        return {r.task: [v.candidate.remedy for v in r.variants] for r in results.records}

    assert {"injects-error", "tight-budget"} & {r for own in remedies(free).values() for r in own}
    tried = remedies(steered)
    assert (tried.keys(), tried["4"][0], "mine" in tried["5"]) == ({"4", "5"}, "mine", False)
    assert not any(re.match("injects-|tight-", remedy) for own in tried.values() for remedy in own)


@contextlib.asynccontextmanager
async def live_rigger(front, **options):
    job = LiveJob(admins=[front.admin.address], options=RigOptions(**options))
    rigging = asyncio.create_task(rig_live(job, lambda _: None, print))
    try:
        yield
    finally:
        rigging.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await rigging


@pytest.mark.integration
async def test_a_live_rigger_obeys_the_proxys_file_and_says_why_it_did_what_it_did(
    sound, steer, tmp_path
):
    near = list(map(str, range(1, 10)))
    store, path = tmp_path / "store.db", steer(sound={"bans": {"tasks": near}})

    def decisions():
        with open_reader(store) as reader:
            return NoteReader(reader.connection).decisions("sound")

    def has_written():
        return any(d.harness.startswith("head-start") and d.harness_digest for d in decisions())

    async def has_none_left():
        return not any(entry.harness for entry in (await front.admin.curriculum()).entries)

    async with (
        proxy(sound, store=str(store), steering=path) as front,
        live_rigger(front, allow=["stage"]),
    ):
        # With more groups, the rigger might drop the harness by itself before it is banned.
        await train(front, pupil(2), groups=1, size=4)
        await eventually(has_written)
        steer(sound={"bans": {"tasks": near, "remedies": ["head-start"]}})
        await eventually(has_none_left)
        await eventually(lambda: any(d.reason == "The steering bans it." for d in decisions()))
        with pytest.raises(envrig.RequestError, match="follows its own steering file"):
            await front.admin.put_steering(admin.Steering())
    first = next(d for d in reversed(decisions()) if d.kind == "written")
    assert first.reason == "With no harness, the agent succeeds in 0 of 4, which is too hard."
    assert {d.task for d in decisions()} <= set(FAR)


@pytest.mark.integration
@pytest.mark.slow
@pytest.mark.parametrize("given_to", ["the proxy", "the rigger"])
async def test_pins_and_bans_hold_through_a_thousand_live_groups_and_a_restart(
    sound, steer, tmp_path, given_to
):
    pins = [{"task": "11", "harness": "mine.yaml", "share": 0.2}]
    path = steer(sound={"pins": pins, "bans": {"tasks": ["2", "12"], "remedies": ["tight-budget"]}})
    at_proxy = given_to == "the proxy"

    async def play(front, groups):
        return [
            draw for _ in range(groups // 20) for draw, _ in await train(front, pupil(4), 20, 4)
        ]

    async def play_live(front, groups):
        """The groups are played in seconds, so they pause until the rigger has acted on some."""
        earlier = (await front.admin.curriculum()).version

        async def has_acted():
            now = await front.admin.curriculum()
            return now.version > earlier and any("head-start" in e.notes_json for e in now.entries)

        first = await play(front, 100)
        await eventually(has_acted, patience=120)
        return first + await play(front, groups - 100)

    async with mortal_proxy(tmp_path, sound, steering=path if at_proxy else None) as front:
        async with live_rigger(front, steering=None if at_proxy else Path(path)):
            await in_force(front, lambda state: state.steering.environments)
            before = await play_live(front, 500)
        await front.kill()
        await front.start()
        after = await play(front, 100)
        async with live_rigger(front):
            after += await play_live(front, 400)
    for drawn in (before, after):
        names = [draw.harness or "" for draw in drawn]
        assert names.count("mine") == pytest.approx(100, abs=35)
        assert any(name.startswith("head-start") for name in names)
        assert not any(name.startswith("tight-") for name in names)
        assert not {draw.task for draw in drawn} & {"2", "12"}


def test_every_remedy_can_be_banned_by_its_name():
    source = "".join(file.read_text() for file in ROOT.glob("rigger/envrig_rigger/write/**/*.py"))
    named = re.findall(r'(?:remedy=|authored_candidate\(harness, brief, )"([\w-]+)"', source)
    assert "head-start" in named
    assert {*named, *BUILT_IN, RequiresCheck.name} <= set(REMEDIES)
    limited = "tight-bad-start-0123abcd"
    assert [
        Bans(remedies={r}).forbids(limited, "") for r in ("bad-start", "tight-budget", "hint")
    ] == [
        True,
        True,
        False,
    ]


def test_the_published_schema_is_current_and_takes_the_example():
    published = json.loads((ROOT / "docs/steering.schema.json").read_text())
    assert json.loads(in_process("check", "--steering-schema")) == published
    example = steering_file.SteeringFile(ROOT / "examples/steering.yaml").loaded
    jsonschema.validate(plain(example.document.value), published)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"environments": {"a": {"bans": {"remedies": ["x"]}}}}, published)
