"""What the rigger accepts and rejects, and why. The designer hands over what it is given."""

import contextlib
import random

import pytest

from envrig import SetupError
from envrig_rigger.loop import TaskLoop
from envrig_rigger.observe.band import Band, Tally
from envrig_rigger.observe.runner import EpisodeRunner
from envrig_rigger.offline import pricing
from envrig_rigger.offline.budget import RolloutBudget
from envrig_rigger.offline.rigger import OfflineRigger
from envrig_rigger.options import RigOptions
from envrig_rigger.policies.plugin import PluginPolicy
from envrig_rigger.records import Candidate, TaskRecord
from envrig_rigger.support.journal import Journal
from envrig_rigger.validate import beliefs
from envrig_rigger.validate.sequential import BandTest
from envrig_rigger.write.base import CandidateDesigner
from support import contract, described, stage, vault

TAKE = {"tool": "act", "args": {"command": "^take "}}
STICKY_TAKE = contract({"when": TAKE, "times": 1, "block": "Nothing happens."})


def act(command):
    return {"tool": "act", "args": {"command": command}}


SOLUTION = [act("walk on"), act("walk on"), act("take key"), act("unlock it")]


class Given(CandidateDesigner):
    def __init__(self, harnesses, weakness):
        self.candidates = iter(
            Candidate(
                remedy="given", layers=layers, description="", weakness=weakness, difficulty=n
            )
            for n, layers in enumerate(harnesses)
        )

    async def propose(self, brief):
        return next(self.candidates, None)


@pytest.fixture
def validate(vaults, tmp_path):
    async def validate(*harnesses, policy="Trusting", env="vault", task="2", seed=0, aim=None):
        info, record = await described(vaults, env), TaskRecord(task, seed)
        runner = EpisodeRunner(vaults.client, vaults.admin, info, 16)
        async with contextlib.aclosing(PluginPolicy.load(vault(policy), 1)) as player:
            with Journal(tmp_path / f"{seed}.jsonl", {}) as journal:
                designer = Given(harnesses, aim or "assumes-success")
                loop = TaskLoop(runner, RigOptions(weakness=aim), designer, journal)
                budget = RolloutBudget(runner, player, journal, 200)
                await OfflineRigger([record], loop, budget, print).run()
        return record

    return validate


async def test_sticky_take_is_accepted_though_it_breaks_every_old_trajectory(validate):
    record = await validate([STICKY_TAKE], env="expertless")
    (variant,) = record.variants
    assert (record.bare.finding, variant.finding, record.kept) == ("too-easy", "in-band", variant)
    assert not variant.proven_solvable
    assert variant.tally.mixed
    assert variant.tally.rate in Band()


async def test_a_harness_that_nothing_has_solved_is_unsolvable(validate):
    record = await validate([contract({"when": TAKE, "block": "Nothing happens."})])
    assert (record.variants[0].finding, record.kept) == ("unsolvable", None)
    assert record.dropped


async def test_one_that_only_the_expert_solves_is_too_hard(validate):
    record = await validate([contract({"when": TAKE, "times": 12, "block": "Nothing happens."})])
    assert record.variants[0].finding == "too-hard"


@pytest.mark.parametrize(
    ("layer", "finding", "reason"),
    [
        (stage(*SOLUTION), "gift", "no action at all"),
        (
            contract(
                {"when": {"tool": "submit"}, "rewrite": act("rest now")}, {"follow_with": SOLUTION}
            ),
            "gift",
            "only ends the episode",
        ),
        (
            contract({"when": {"args": {"command": "^dance"}}, "block": "No."}),
            "never-fires",
            "changes nothing",
        ),
        (contract(max_steps=30), "never-fires", "changes nothing"),
        (stage(act("fly")), "fault", "is invalid"),
        (
            {"contract": {"code": "def on_action(action, context):\n    return 1 / 0"}},
            "fault",
            "ZeroDivisionError",
        ),
        (contract({"when": {"tool": "akt"}, "block": "No."}), "invalid", "did you mean 'act'"),
    ],
)
async def test_the_free_checks_reject_without_a_rollout(validate, layer, finding, reason):
    (variant,) = (await validate([layer])).variants
    assert (variant.finding, variant.traces) == (finding, [])
    assert reason in variant.reason


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("policy", ["Robot", "Dawdler"])
async def test_a_coin_toss_is_rejected_as_luck_whichever_way_it_falls(validate, seed, policy):
    toss = {"when": {"until_step": 1}, "probability": 0.5, "follow_with": [{"tool": "submit"}]}
    record = await validate([contract(toss)], seed=seed, policy=policy)
    assert (record.variants[0].finding, record.kept) == ("luck", None)


async def test_a_contract_that_never_fires_is_not_carried_by_the_layers_beside_it(validate):
    idle = contract({"when": {"observation": "dragon"}, "append": "Run."})
    (variant,) = (await validate([stage(act("walk on")), STICKY_TAKE, idle])).variants
    assert variant.finding == "never-fires"
    assert "layers[2].contract" in variant.reason


async def test_a_harness_in_the_band_must_provoke_the_weakness_aimed_at(validate):
    (variant,) = (await validate([STICKY_TAKE], aim="loops")).variants
    assert (variant.finding, variant.tally.mixed) == ("unprovoked", True)


async def test_a_harness_that_crashes_the_policy_is_rejected_and_the_crash_not_scored(validate):
    (variant,) = (await validate([STICKY_TAKE], policy="Brittle")).variants
    assert (variant.finding, variant.tally) == ("fault", Tally(0, 0))
    assert "never seen that before" in variant.reason


async def test_a_task_in_the_band_is_kept_bare_and_the_designer_is_not_asked(validate):
    records = [await validate([STICKY_TAKE], policy="Moody", seed=seed) for seed in range(20)]
    assert sum(record.kept is record.bare and not record.variants for record in records) >= 14


def run_test(test, rate, chance):
    tally = Tally()
    while not (decision := test.decide(tally)):
        batch = test.batch(tally)
        wins = sum(chance.random() < rate for _ in range(batch))
        tally = Tally(tally.wins + wins, tally.losses + batch - wins)
    return decision, tally


@pytest.mark.parametrize("tasks", [1, 20, 500])
@pytest.mark.parametrize("band", [Band(), Band(0.1, 0.5), Band(0.3, 0.7)])
def test_the_sequential_test_is_quick_at_the_extremes_and_right_in_between(band, tasks):
    chance = random.Random(0)
    test = BandTest(band, beliefs.learn(), pricing.worth(band, tasks, []), fewest=3)
    runs = [(n / 1000, *run_test(test, n / 1000, chance)) for n in range(1001)]
    accepted = [(rate, tally) for rate, decision, tally in runs if decision == "in-band"]
    holds = sum(band.chance_to_hold(rate) for rate, _ in accepted) / len(accepted)
    assert holds > 0.83 * band.chance_to_hold(band.centre)
    assert all(tally.mixed and tally.rate in band for _, tally in accepted)
    assert (runs[0][1], runs[-1][1]) == ("too-hard", "too-easy")
    assert runs[-1][2].total <= (6 if tasks == 1 else 3)
    at_the_centre = [run_test(test, band.centre, chance)[0] for _ in range(400)]
    assert at_the_centre.count("in-band") > 400 * (0.8 if tasks == 1 else 0.4)


def test_experience_of_like_harnesses_shortens_the_test():
    def variants_to_accept(prior):
        test = BandTest(Band(), prior, worth=40, fewest=2)
        return next(2 * n for n in range(1, 20) if test.decide(Tally(n, n)) == "in-band")

    assert variants_to_accept(beliefs.learn([Tally(4, 4)] * 20)) < variants_to_accept(beliefs.FLAT)


@pytest.mark.parametrize("text", ["0.5", "a:b", "0.8:0.2", "20:80", "nan:1", "0.51:0.52", ""])
def test_a_bad_band_is_refused(text):
    with pytest.raises(SetupError, match="--band"):
        Band.parse(text)
