"""What the rigger accepts and rejects, and why. The designer hands over what it is given."""

import contextlib

import pytest

from envrig import SetupError
from envrig_rigger.loop.pool import Pool
from envrig_rigger.observe.band import Band, Tally
from envrig_rigger.offline.player import Player
from envrig_rigger.options import RigOptions
from envrig_rigger.play.budget import RolloutBudget
from envrig_rigger.play.runner import EpisodeRunner
from envrig_rigger.policies.plugin import PluginPolicy
from envrig_rigger.records import Candidate
from envrig_rigger.support.journal import Journal
from envrig_rigger.write.base import CandidateDesigner
from support import contract, described, stage, vault

TAKE = {"tool": "act", "args": {"command": "^take "}}
STICKY_TAKE = contract({"when": TAKE, "times": 1, "block": "Nothing happens."})


def act(command):
    return {"tool": "act", "args": {"command": command}}


SOLUTION = [act("walk on"), act("walk on"), act("take key"), act("unlock it")]


class Given(CandidateDesigner):
    def __init__(self, harnesses):
        self.candidates = (
            Candidate(remedy="given", layers=layers, description="", weakness="assumes-success")
            for layers in harnesses
        )

    async def propose(self, brief):
        return next(self.candidates, None)


@pytest.fixture
def validate(vaults, tmp_path):
    async def validate(*harnesses, policy="Trusting", env="vault", task="2", seed=0):
        runner = EpisodeRunner(vaults.client, vaults.admin, await described(vaults, env), 16)
        async with contextlib.aclosing(PluginPolicy.load(vault(policy), 1)) as agent:
            with Journal(tmp_path / f"{seed}.jsonl", {}) as journal:
                pool = Pool(runner, RigOptions(), print, Given(harnesses), journal=journal)
                player = Player(pool, RolloutBudget(runner, agent, journal, 200), [task], seed)
                await player.run()
        return player.records[task]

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
async def test_a_coin_toss_is_rejected_whichever_way_it_falls(validate, seed):
    toss = {"when": {"until_step": 1}, "probability": 0.5, "follow_with": [{"tool": "submit"}]}
    record = await validate([contract(toss)], seed=seed, policy="Dawdler")
    (variant,) = record.variants
    assert record.kept is None
    assert variant.finding in ("unsolvable", "unsound", "never-fires"), variant.reason


async def test_a_harness_that_crashes_the_policy_is_rejected_and_the_crash_not_scored(validate):
    (variant,) = (await validate([STICKY_TAKE], policy="Brittle")).variants
    assert (variant.finding, variant.tally) == ("fault", Tally(0, 0))
    assert "never seen that before" in variant.reason


@pytest.mark.integration
async def test_a_task_in_the_band_is_kept_bare_and_the_designer_is_not_asked(validate):
    records = [await validate([STICKY_TAKE], policy="Moody", seed=seed) for seed in range(20)]
    assert sum(record.kept is record.bare and not record.variants for record in records) >= 14


@pytest.mark.parametrize("text", ["0.5", "a:b", "0.8:0.2", "20:80", "nan:1", "0.51:0.52", ""])
def test_a_bad_band_is_refused(text):
    with pytest.raises(SetupError, match="--band"):
        Band.parse(text)
