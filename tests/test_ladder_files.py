"""A ladder's file, as `--perturbation` takes it."""

import asyncio
import json

import pytest

import envrig
from envrig_common.steering.bans import Bans
from envrig_rigger.perturbations.catalog import load_perturbations
from envrig_rigger.perturbations.ladder_file import parse_ladder
from refunds import BY_TRANSFER, DECLINED, FAIR, TWO_FACED, Cashier, ladder
from rigger_support import rig_vault
from support import command, eventually, serving
from workbench_support import REFUNDS, TASKS

HINTED = ladder([DECLINED, {"hint": "If a card is declined, pay another way."}], [DECLINED])


def saved(folder, text, name="ladder.yaml"):
    folder.mkdir(exist_ok=True)
    (file := folder / name).write_text(parse_ladder(text, "").text())
    return str(file)


async def rig(refunds, folder, text, policy="Cashier", **settings):
    settings |= {"perturbations": [saved(folder, text)], "task_ids": TASKS}
    return await rig_vault(refunds, f"{REFUNDS}:{policy}", folder / "out", "refunds", **settings)


@pytest.mark.integration
async def test_stress_measures_its_hardest_rung_or_that_of_a_strength(refunds, tmp_path):
    where = "--proxy", refunds.listen, "--admin", refunds.admin.address, "--env", "refunds"
    flags = "--policy", f"{REFUNDS}:Stubborn", "--tasks", 3, "--json", "--out", tmp_path / "out"
    saved(tmp_path / "ladders", HINTED)
    rates = []
    for strength in (1, 0.5):
        own = "--perturbation", tmp_path, "--strength", strength
        result = await asyncio.to_thread(command, "stress", *where, *flags, *own)
        (row,) = json.loads(result.stdout)["perturbations"]
        assert (row["name"], row["tasks"]) == ("designed-declined", 3)
        rates.append(row["success"])
    assert 0 == rates[0] < rates[1] < 1


@pytest.mark.integration
async def test_the_loop_descends_to_the_rung_that_suits_the_agent(refunds, tmp_path):
    results = await rig(refunds, tmp_path, HINTED, "Stubborn")
    assert {record.kept.candidate.strength for record in results.records} == {0.5}
    assert [rung["strength"] for rung in results.summary()["ladders"][0]["rungs"]] == [1, 0.5]


@pytest.mark.integration
async def test_a_stage_that_suits_every_task_is_drawn_on_any(refunds, tmp_path):
    staged = json.loads(FAIR)
    staged["rungs"][0]["layers"].insert(0, {"stage": {"actions": [{"tool": "get_policy"}]}})
    results = await rig(refunds, tmp_path, json.dumps(staged))
    assert results.warnings == []
    (result,) = results.ladders
    assert result.weights


@pytest.mark.integration
@pytest.mark.parametrize(
    ("text", "settings", "why"),
    [
        (ladder([DECLINED | {"block": "Paid."}]), {}, "which is untrue"),
        (ladder([DECLINED], env="other"), {}, "it is for other"),
        (FAIR, {"allow": ["stage"]}, "--allow"),
    ],
    ids=["unsound", "for another environment", "not allowed"],
)
async def test_a_file_is_certified_anew_wherever_it_is_used(refunds, tmp_path, text, settings, why):
    results = await rig(refunds, tmp_path, text, **settings)
    assert results.ladders == []
    assert any(why in warning for warning in results.warnings)


@pytest.mark.integration
async def test_the_loop_retires_one_that_is_unfair_to_the_agent_alone(refunds, tmp_path):
    results = await rig(refunds, tmp_path, TWO_FACED, "Doubtful")
    assert "designed-declined is retired: list_refunds answers" in results.warnings[0]
    assert results.drawn == {}


@pytest.mark.integration
async def test_up_trains_on_it(tmp_path):
    flags = "--listen=127.0.0.1:0", "--admin=127.0.0.1:0", "--http=off", "--store", tmp_path / "db"
    own = "--rig", "--perturbation", saved(tmp_path, FAIR)
    groups = iter(range(10_000))

    async def draws_it():
        group = f"g{next(groups)}"
        for member in range(4):
            async with await client.reset(group=group) as episode:
                agent = Cashier(episode.tools, member)
                while not episode.done:
                    await episode.step(agent.act(episode.observation))
                await episode.verify()
        return "designed-declined" in str(episode.draw.harness)

    with serving("up", f"{REFUNDS}:Refunds", *flags, *own, forked=True) as up:
        async with envrig.connect_async(up.listen) as client:
            await eventually(draws_it, patience=90)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_as_windows_saves_it_is_the_same_ladder(tmp_path, encoding):
    clean = parse_ladder(HINTED, "")
    (file := tmp_path / "A.YML").write_text(clean.text(), encoding, newline="\r\n")
    assert [kind.ladder for kind in load_perturbations([str(file)])] == [clean]


def test_text_that_yaml_cannot_hold_is_saved_exactly():
    odd = parse_ladder(ladder([DECLINED], plays=f"{BY_TRANSFER}# \x85 \u2028 \n\n"), "")
    assert parse_ladder(odd.text(), "") == odd


@pytest.mark.parametrize(
    ("content", "told"),
    [
        (None, "cannot read the ladder"),
        ("version: 2\nrungs: 7", "x.yaml:1: version: this envrig reads version 1, not 2"),
        ("layers: []", "a ladder has its layers in `rungs`"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, content, told):
    if content:
        (tmp_path / "x.yaml").write_text(content)
    with pytest.raises(envrig.SetupError, match=told):
        load_perturbations([str(tmp_path / "x.yaml")])


def test_the_steering_bans_all_designed_ladders_or_one():
    name = "designed-declined-0123abcd"
    assert Bans(remedies=frozenset(["designed"])).forbids(name, "")
    assert Bans(harnesses=frozenset(["designed-declined"])).forbids(name, "")
    assert not Bans(remedies=frozenset(["tight-budget"])).forbids(name, "")
