"""ALFWorld's real games, through a real server and proxy."""

import asyncio
import importlib.util
import json
import os
from pathlib import Path

import pytest

from envrig.protocol import wire
from envrig_adapters.alfworld import planner
from envrig_adapters.alfworld.engine import Engines
from envrig_adapters.alfworld.games import games_folder
from envrig_adapters.alfworld.pruning import pruned
from envrig_rigger.importing import ImportedCorpus
from support import FREE_PORTS, ROOT, chain, command, need, proxy, server, serving, stage

pytestmark = pytest.mark.outside
AT_ONCE = 2


def act(text):
    return {"tool": "act", "args": {"command": text}}


@pytest.fixture(scope="module")
def data():
    need(importlib.util.find_spec("alfworld"), "needs the extra: pip install '.[alfworld]'")
    how = "set ENVRIG_TEST_ALFWORLD to the folder that `alfworld-download` filled"
    return need(os.environ.get("ENVRIG_TEST_ALFWORLD"), how)


@pytest.fixture(scope="module")
def walkthroughs(data):
    how = "set ENVRIG_TEST_WALKTHROUGHS to a file of winning commands; see CONTRIBUTING.md"
    listed = json.loads(Path(need(os.environ.get("ENVRIG_TEST_WALKTHROUGHS"), how)).read_text())
    return {"/".join(game.split("/")[1:-1]): commands for game, commands in listed.items()}


@pytest.fixture(scope="module")
def backend(data):
    with serving("serve", "alfworld", "--data", data, *FREE_PORTS[:2]) as running:
        yield running


@pytest.fixture(scope="module")
async def house(backend):
    harness = str(ROOT / "examples/harnesses/sticky-take.yaml")
    async with server("babyai") as babyai, proxy(backend, babyai, harnesses=[harness]) as running:
        yield running


async def play(episode, commands):
    steps = [await episode.step("act", {"command": text}) for text in commands]
    assert not any(step.invalid for step in steps)
    return steps


async def wins_whole(house, task, commands):
    async with await house.client.reset("alfworld", task) as episode:
        assert "Your task is to:" in episode.observation.text
        *_, last = await play(episode, commands)
        assert (last.terminated, last.reward) == (True, 1)
        return (await episode.verify()).success


async def wins_with_half_as_a_stage(house, task, commands):
    half = len(commands) // 2
    staged = stage(*map(act, commands[:half]))
    async with await house.under(staged, env="alfworld", task=task) as episode:
        assert "Your task is to:" in episode.observation.text
        assert "carrying" in episode.observation.text
        await play(episode, commands[half:])
        return (await episode.verify()).success


async def wins_cut_short(house, task, commands):
    async with await house.client.reset("alfworld", task) as episode:
        await play(episode, commands[:-1])
        return (await episode.verify()).success


async def test_an_imported_entry_starts_the_game_where_its_actions_end(
    house, walkthroughs, tmp_path
):
    task, commands = next(iter(walkthroughs.items()))
    actions = [{"name": "do", "kwargs": {"text": text}} for text in commands[:-1]]
    entry = {"game_file": f"json_2.1.1/{task}/game.tw-pddl", "in_env_actions": actions}
    (file := tmp_path / "corpus.jsonl").write_text(json.dumps(entry))
    corpus = ImportedCorpus.read(file, "alfworld")
    ((found, name),) = corpus.entries
    await house.admin.put_harness(corpus.harnesses[name], name)
    async with await house.client.reset("alfworld", found, harness=name) as episode:
        await play(episode, commands[-1:])
        assert (await episode.verify()).success


async def test_every_walkthrough_wins_whole_or_half_staged_and_fails_cut_short(house, walkthroughs):
    """A game's three plays follow each other, so that its opening is still in the cache."""
    places = asyncio.Semaphore(AT_ONCE)
    ways = wins_whole, wins_with_half_as_a_stage, wins_cut_short

    async def results(task, commands):
        async with places:
            return task, [await wins(house, task, commands) for wins in ways]

    won = dict(await asyncio.gather(*(results(*game) for game in walkthroughs.items())))
    assert walkthroughs
    assert won == {task: [True, True, False] for task in walkthroughs}


@pytest.mark.parametrize("win_babyai", [True, False])
@pytest.mark.parametrize("win_alfworld", [True, False])
async def test_a_chain_to_babyai_succeeds_only_when_both_legs_do(
    house, walkthroughs, win_alfworld, win_babyai
):
    task, commands = next(iter(walkthroughs.items()))
    layers = (
        {"contract": {"max_steps": len(commands)}},
        chain({"env": "babyai", "task": "PickupLoc/3"}),
    )
    async with await house.under(*layers, env="alfworld", task=task) as episode:
        await play(episode, commands if win_alfworld else [*commands[:-1], "look"])
        assert "Mission: pick up" in episode.observation.text
        while not episode.done:
            advice = (
                wire.decode_action(await house.admin.expert(episode.id)) if win_babyai else None
            )
            await (
                episode.step(advice) if advice else episode.step("act", {"command": "turn left"})
            )
        verdict = await episode.verify()
    assert [leg.verdict.success for leg in verdict.legs] == [win_alfworld, win_babyai]
    assert [leg.verdict.details["grader"] for leg in verdict.legs] == ["alfworld", "minigrid"]
    assert (verdict.success, verdict.score) == (
        win_alfworld and win_babyai,
        (win_alfworld + win_babyai) / 2,
    )


async def test_the_expert_finishes_from_a_stage_a_detour_and_a_block(house, walkthroughs):
    task = next(iter(walkthroughs))
    async with await house.under(
        {"stage": {"expert": {"leave": 1}}}, env="alfworld", task=task
    ) as episode:
        advice = await house.admin.expert(episode.id)
        assert (await episode.step(wire.decode_action(advice))).terminated
    async with await house.client.reset("alfworld", task, harness="sticky-take") as episode:
        assert (await episode.step("act", {"command": "fly"})).invalid
        await episode.step(episode.observation.choices[0])
        steps, states = [], []
        while not episode.done:
            steps.append(
                await episode.step(wire.decode_action(await house.admin.expert(episode.id)))
            )
            states.append(json.loads(await house.admin.state(episode.id)))
        assert [step.observation.text for step in steps if step.blocked] == ["Nothing happens."]
        assert states[0]["facing"]
        assert (states[0]["holding"], states[-1]["holding"][-1].isdigit()) == (None, True)
        assert (await episode.verify()).success


async def test_only_the_evaluation_splits_are_held_out(house):
    (info,) = [info for info in await house.client.describe() if info.name == "alfworld"]
    held_out = {split.name for split in info.splits if split.held_out}
    assert held_out == {"valid_seen", "valid_unseen", "overlap"}
    assert len(info.splits) > 2


def transcript(engine, game, commands):
    """All that the adapter reads from the engine, along a walkthrough with detours."""

    def output():
        looks = [engine.preview(text) for text in ("look", "inventory")]
        return engine.text, engine.commands, engine.won, looks, engine.facts("holds")

    engine.start(str(game))
    outputs = [output()]
    for text in ["fly", commands[-1], "", "help", *commands[:-1], "look", "{r}", commands[-1]]:
        engine.play(text)
        outputs.append(output())
    assert engine.won
    return outputs


@pytest.mark.slow
def test_the_cache_changes_no_output(data, walkthroughs):
    one_of_each_kind = {task.split("/")[1].split("-")[0]: task for task in walkthroughs}
    folder = games_folder(Path(data))
    games = {
        folder / task / "game.tw-pddl": walkthroughs[task] for task in one_of_each_kind.values()
    }
    stock, cached = Engines(cache=False).take(), Engines(cache=True).take()
    expected = {game: transcript(stock, game, commands) for game, commands in games.items()}
    # Each game is met new, and again after others. The last is also played twice running.
    for game in [*games, *reversed(games)]:
        assert transcript(cached, game, games[game]) == expected[game]


def test_episodes_of_one_game_in_one_process_leave_each_other_alone(data, walkthroughs):
    task, commands = next(iter(walkthroughs.items()))
    game, engines = games_folder(Path(data)) / task / "game.tw-pddl", Engines(cache=True)
    paused, other = engines.take(), engines.take()
    expected = transcript(paused, game, commands)
    paused.start(str(game))
    for text in commands[:-1]:
        paused.play(text)
    assert transcript(other, game, commands) == expected
    assert not paused.won
    paused.play(commands[-1])
    assert (paused.text, paused.won) == (expected[-1][0], True)


def test_a_translation_is_kept_on_disk_and_serves_no_stock_engine(
    data, walkthroughs, monkeypatch, tmp_path
):
    import fast_downward

    translations, translate = [], fast_downward.pddl2sas

    def counted(*args, **options):
        translations.append(args)
        return translate(*args, **options)

    def translates(cache):
        translations.clear()
        game = games_folder(Path(data)) / next(iter(walkthroughs)) / "game.tw-pddl"
        Engines(cache).take().start(str(game))
        return bool(translations)

    monkeypatch.setattr(fast_downward, "pddl2sas", counted)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert [translates(True), translates(True), translates(False)] == [True, False, True]
    damaged = next(tmp_path.glob("envrig/alfworld/*/*"))
    damaged.write_bytes(damaged.read_bytes()[:-9])
    assert [translates(True), translates(True)] == [True, False]
    monkeypatch.setenv("XDG_CACHE_HOME", str(damaged))
    assert translates(True)


async def test_a_plan_ignores_other_objects_still_wins_and_is_kept(
    data, walkthroughs, monkeypatch, tmp_path
):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    game = games_folder(Path(data)) / next(iter(walkthroughs)) / "game.tw-pddl"
    problem = json.loads(game.read_text())["pddl_problem"]
    assert pruned(problem, []).count("(objectType") < problem.count("(objectType") / 3
    engine = Engines(cache=True).take()
    engine.start(str(game))
    engine.play(first := next(iter(walkthroughs.values()))[0])
    goal = problem.partition("(:goal")[2].lower()
    takes = (text for text in engine.commands if text.startswith("take "))
    engine.play(detour := next(text for text in takes if f" {text.split()[1]}type" not in goal))
    plan = await planner.plan(str(game), [first, detour], cache=True)
    for text in plan:
        engine.play(text)
    assert engine.won
    monkeypatch.setattr(planner, "_start", None)
    assert await planner.plan(str(game), [first, detour], cache=True) == plan


@pytest.mark.slow
def test_it_passes_the_conformance_suite(backend):
    result = command("check", backend.listen, "--json", timeout=800)
    assert {rule["result"] for rule in json.loads(result.stdout)["rules"]} == {"passed"}
