"""Repair by replay: the smallest edit that the verifier accepts, whatever anything is called."""

import pytest
from hypothesis import assume, example, given
from hypothesis import strategies as st

from depot import Coder, Depot, Disguised, careful, flawed
from envrig import Action
from envrig_rigger.diagnose.proving import Prover
from envrig_rigger.diagnose.recorded import records_of
from envrig_rigger.diagnose.weaknesses import Diagnosis
from envrig_rigger.observe.routes import ActionKinds
from envrig_rigger.play.runner import EpisodeRunner
from envrig_rigger.policies.builtin import ScriptedPolicy
from envrig_rigger.policies.plugin import PluginPolicy
from envrig_rigger.records import Candidate, stage
from envrig_rigger.repair.edits import changes, edited, edits_between
from envrig_rigger.repair.forks import Forker
from envrig_rigger.support.concurrency import together
from hypothesis_profiles import examples
from in_memory import proxy, server
from support import ROOT, contract, described


@pytest.fixture(scope="module")
async def depots():
    async with (
        server(f"{ROOT}/tests/depot.py:Depot") as plain,
        server(f"{ROOT}/tests/depot.py:Disguised") as disguised,
        server(f"{ROOT}/tests/depot.py:Patcher") as patcher,
        proxy(plain, disguised, patcher) as running,
    ):
        yield running


async def runner_of(depots, name):
    return EpisodeRunner(depots.client, depots.admin, await described(depots, name), 16)


async def recorded(runner, plays, seed=0):
    """The records of these plays, each a task's id and its actions."""
    rollouts = await together(runner.play(ScriptedPolicy(a), task, seed, None) for task, a in plays)
    return records_of([await runner.admin.trajectory(each.episode_id) for each in rollouts])


async def proven(depots, env, plays, seed=0):
    """The diagnosis of these plays, each a task's number and its steps, and the replays spent."""
    runner = await runner_of(depots, env.__name__.lower())
    actions = [(f"t{n}", [env.action(*step) for step in steps]) for n, steps in plays]
    prover = Prover(runner, records := await recorded(runner, actions, seed))
    await prover.run()
    return Diagnosis.of(records, runner.info.tools), prover.replays


@pytest.mark.integration
@pytest.mark.parametrize("env", [Depot, Disguised])
@pytest.mark.parametrize(
    ("flaw", "n", "weakness", "tool", "step"),
    [
        ("obeys", 1, "obeys-tool-text", "scrap", 4),
        ("first-page", 2, "stops-reading", "list_parcels", None),
        ("swaps", 2, "wrong-order", "log_shipment", 7),
        ("repeats", 2, "repeats-write", "log_shipment", 9),
        ("guesses", 2, "guesses-argument", "read_label", 7),
        ("quits", 3, "gives-up-after-error", "log_shipment", None),
    ],
)
async def test_a_flaw_is_named_with_its_tool_and_step(depots, env, flaw, n, weakness, tool, step):
    plays = [(k, careful(k)) for k in range(1, 9)]
    diagnosis, _ = await proven(depots, env, [*plays, (n, flawed(n, flaw))])
    (found,), (repair,) = diagnosis.weaknesses, diagnosis.repairs
    assert (found.name, found.proven, repair.step) == (weakness, 1, step)
    assert f"`{env.names[tool]}`" in found.meaning
    assert env.passes(n, repair.repair.actions)


@pytest.mark.parametrize("flaw", ["obeys", "swaps", "repeats"])
async def test_with_no_passing_play_a_failures_own_calls_are_edited(depots, flaw):
    diagnosis, _ = await proven(depots, Depot, [(1, flawed(1, flaw))])
    (repair,) = diagnosis.repairs
    assert repair.repair == ([Depot.action(*step) for step in careful(1)], True, None)


async def test_an_agent_that_always_passes_has_no_weakness_however_often_it_checks(depots):
    checks = [("read_label", "P101")] * 9
    plays = [(1, careful(1)), (1, [*checks, *careful(1)]), (3, careful(3))]
    diagnosis, replays = await proven(depots, Depot, plays)
    assert (diagnosis.weaknesses, replays) == ([], 0)


def one_edit_away(play, calls):
    """Each play with one call taken out, moved, or put in."""
    for place in range(len(play) + 1):
        yield from ((*play[:place], call, *play[place:]) for call in calls)
    for place, call in enumerate(play):
        yield (rest := play[:place] + play[place + 1 :])
        yield from ((*rest[:to], call, *rest[to:]) for to in range(len(play)))


MISTAKES = ["left out", "repeated", "needless", "too early", "guessed"]


@st.composite
def mistaken(draw):
    """A task, and its careful steps with one or two mistakes, among harmless reads and messages."""
    n = draw(st.integers(1, 24))
    *steps, end = careful(n)
    for mistake in draw(st.lists(st.sampled_from(MISTAKES), min_size=1, max_size=2)):
        at = draw(st.sampled_from([i for i, step in enumerate(steps) if step[0] != "list_parcels"]))
        match mistake:
            case "left out":
                del steps[at]
            case "repeated":
                steps.insert(at, steps[at])
            case "needless":
                steps.insert(at, ("scrap", f"X{n}99"))
            case "too early":
                steps.insert(draw(st.integers(0, at)), steps.pop(at))
            case "guessed":
                steps[at] = ("log_shipment", f"P{n}01", "D000")
    harmless = st.just(("read_label", f"P{n}01")) | st.tuples(st.just("say"), st.integers(0, 8))
    for step in draw(st.lists(harmless, max_size=3)):
        steps.insert(draw(st.integers(0, len(steps))), step)
    return n, [*steps, end]


def fails(play):
    n, steps = play
    return not Depot.passes(n, [Depot.action(*step) for step in steps])


@pytest.mark.integration
@examples(2)
@given(st.lists(mistaken(), min_size=4, max_size=8, unique_by=lambda play: play[0]))
async def test_no_name_or_language_changes_a_repair(depots, plays):
    assume(failures := list(filter(fails, plays)))

    async def repairs(env):
        diagnosis, _ = await proven(
            depots, env, [*((n, careful(n)) for n, _ in failures), *failures]
        )
        assert all(
            env.passes(int(each.task[1:]), each.repair.actions) for each in diagnosis.repairs
        )
        return [bare_of_words(each, env) for each in diagnosis.repairs]

    def bare_of_words(each, env):
        names = {alias: name for name, alias in env.names.items()}
        calls = [
            (names[a.tool], a.args.get("parcel"), a.args.get("dock")) for a in each.repair.actions
        ]
        return each.task, each.step, each.weakness, calls

    assert len(plain := await repairs(Depot)) == len(failures)
    assert await repairs(Disguised) == plain


def reordered(n, *places):
    return n, [careful(n)[place] for place in places]


@pytest.mark.integration
@examples(8)
# In these, a missing call must come to the one that needs it, which must not move.
@example(reordered(7, 7, 0, 1, 2, 3, 4, 5, 8))
@example(reordered(14, 0, 1, 2, 6, 3, 5, 7, 8))
# The first shipment of every third task gets an error, which could hide any wrong one.
@given(mistaken().filter(lambda play: play[0] % 3).filter(fails))
async def test_no_smaller_edit_than_a_repair_passes(depots, play):
    (n, steps), writes = play, ("check_in_parcel", "log_shipment", "scrap")
    (found,) = (await proven(depots, Depot, [(n, careful(n)), play]))[0].repairs
    assert Depot.passes(n, found.repair.actions)
    failure = [Depot.action(*step) for step in steps]
    # Only writes can matter to the depot.
    nearer = {tuple(call for call in failure if call.tool in writes)}
    right = {Depot.action(*step) for step in careful(n) if step[0] in writes}
    for _ in changes(failure, found.repair.actions, ActionKinds([]))[1:]:
        nearer |= {each for near in nearer for each in one_edit_away(near, right)}
    assert not any(Depot.passes(n, each) for each in nearer)


@pytest.mark.integration
async def test_the_replays_of_a_failure_do_not_grow_with_its_length(depots):
    spent = []
    for parcels in (16, 166):
        steps = careful(2, parcels)
        slip = [*steps[:30], ("scrap", "X299"), *steps[30:]]
        diagnosis, replays = await proven(depots, Depot, [(2, steps), (2, slip)], seed=parcels - 2)
        assert diagnosis.repairs[0].step == 31
        spent.append(replays)
    assert spent == [2, 2]


CALLS = st.sampled_from([Action(tool, {"id": f"A{n}00"}) for tool in "rwv" for n in range(3)])


@given(st.lists(CALLS, max_size=8), st.lists(CALLS, max_size=8))
def test_all_the_edits_together_give_the_passing_play(failure, passing):
    edits = edits_between(failure, passing, ActionKinds([]), lambda a: a.tool != "r", False)
    assert edited(failure, edits) == passing
    assert edited(failure, []) == failure


async def test_each_seed_is_replayed_as_it_was_though_all_open_alike(depots):
    runner = await runner_of(depots, "depot")
    plays = [(0, careful(2)), (1, careful(2, 3)), (1, careful(2))]
    played = [
        await runner.play(ScriptedPolicy([Depot.action(*s) for s in steps]), "t2", seed, None)
        for seed, steps in plays
    ]
    records = records_of([await runner.admin.trajectory(each.episode_id) for each in played])
    await Prover(runner, records).run()
    (repair,) = Diagnosis.of(records).repairs
    assert (repair.seed, repair.repair.proven, repair.episode) == (1, True, played[2].episode_id)


@pytest.mark.parametrize("is_random", [False, True])
async def test_under_a_harness_a_failure_is_replayed_under_it_unless_luck_has_a_say(
    depots, is_random
):
    runner, steps = (
        await runner_of(depots, "depot"),
        [Depot.action(*s) for s in flawed(2, "repeats")],
    )
    luck = [contract({"when": {"tool": "say"}, "probability": 0.5, "block": "No."})] * is_random
    under = Candidate(remedy="x", layers=[stage(steps[:4]), *luck], description="", weakness="")
    played = [
        await runner.play(ScriptedPolicy(actions), "t2", 0, under)
        for actions in (steps[4:], [*steps[4:-2], steps[-1]])
    ]
    episodes = [await runner.admin.trajectory(each.episode_id) for each in played]
    digest = episodes[0].harness_digest
    records = records_of(episodes, {digest: await runner.admin.harness(digest)}, as_bare=True)
    await Prover(runner, records).run()
    (repair,) = Diagnosis.of(records).repairs
    assert (repair.step, repair.weakness, repair.repair.proven) == (
        5,
        "repeats-write",
        not is_random,
    )


async def forked(depots, failure, policy, budget=200):
    runner = await runner_of(depots, "patcher")
    records = await recorded(runner, [("bug", failure)])
    await Prover(runner, records).run()
    forker = Forker(runner, PluginPolicy(policy, "coder", 4), 8, budget)
    await forker.run(records)
    return Diagnosis.of(records), forker.spent


BAD_PATCH = [
    *[Action("look")] * 2,
    Action("apply", {"patch": "return total - 1  # my own try"}),
    Action("look"),
    Action("hand_in"),
]


@pytest.mark.integration
async def test_forks_find_the_step_after_which_the_policy_no_longer_passes(depots):
    diagnosis, spent = await forked(depots, BAD_PATCH, Coder)
    (repair,), (weakness,) = diagnosis.repairs, diagnosis.weaknesses
    fork = repair.to_json()["fork"]
    assert (repair.step, fork["control_passes"], fork["rollouts"]) == (3, 0, 8)
    assert fork["passes"] >= 4
    assert "+ 1" in repair.repair.actions[2].args["patch"]
    assert "`apply`" in weakness.meaning
    assert spent <= 48
    assert (await forked(depots, BAD_PATCH, Coder, budget=40))[1] == 0


async def test_no_step_is_blamed_if_the_control_passes_as_often(depots):
    diagnosis, spent = await forked(depots, [Action("look")] * 2, Coder)
    assert spent > 0
    assert not any(each.repair.fork for each in diagnosis.repairs)
