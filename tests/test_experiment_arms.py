"""What each arm of an experiment plays and is charged, and that stopping it changes nothing."""

import json
from collections import Counter

import pytest

from envrig import Action, Fault, SetupError
from envrig_rigger import Learner
from envrig_rigger.experiment.arms.prefix import PrefixArm
from envrig_rigger.experiment.arms.sampled import SampledArm
from envrig_rigger.experiment.config import ExperimentConfig, load_config
from envrig_rigger.experiment.history import PlayedEpisode, PlayedGroup, PlayedTurn
from envrig_rigger.experiment.run import run_experiment
from support import ROOT, command, fake, slow
from test_experiment import SMALL, episodes_of, written

BANDIT = f"{ROOT}/examples/learner.py:Bandit"


def group(task, wins, turns=10, invalid=()):
    def episode(success):
        played = [
            PlayedTurn(action=Action("won" if success else "lost", {"n": n}), invalid=n in invalid)
            for n in range(turns)
        ]
        return PlayedEpisode(turns=played, success=success, score=success)

    rollouts = [episode(member < wins) for member in range(8)]
    return PlayedGroup(task=task, seed=7, harness="", max_steps=30, rollouts=rollouts)


def staged(plan):
    return [(a["tool"], a["args"]["n"]) for a in plan.harness.layers[0]["stage"]["actions"]]


async def test_sampled_comes_to_play_the_tasks_that_are_solved_half_the_time():
    wins = {f"never {n}": 0 for n in range(9)} | {f"always {n}": 8 for n in range(9)}
    wins |= {"half 1": 4, "half 2": 4}
    arm, played = SampledArm(2, list(wins), seed=0), []
    for _ in range(40):
        tasks = [plan.task for plan in arm.plan()]
        await arm.review([group(task, wins[task]) for task in tasks])
        played += tasks
    assert Counter(task.split()[0] for task in played[40:])["half"] >= 36


async def test_prefix_starts_within_the_rare_outcome_of_a_lopsided_group_alone():
    arm = PrefixArm(6)
    await arm.review([group(str(wins), wins, invalid=[1]) for wins in (0, 2, 3, 5, 7, 8)])
    hard, easy, *fresh = arm.plan()
    assert (hard.task, hard.seed, easy.task) == ("2", 7, "7")
    assert staged(hard) == [("won", n) for n in (0, 2, 3, 4)]
    assert staged(easy) == [("lost", n) for n in (0, 2, 3, 4)]
    assert hard.harness.layers[0]["stage"]["shown"]
    assert hard.harness.layers[1] == {"contract": {"max_steps": 25}}
    assert [plan.task for plan in fresh] == [""] * 4


@pytest.mark.parametrize(
    ("bare", "under_prefix", "length"), [(1, 0, 6), (1, 8, 4), (1, 4, 5), (7, 8, 6), (7, 0, 4)]
)
async def test_prefix_steers_its_length_toward_even_odds(bare, under_prefix, length):
    arm = PrefixArm(2)
    await arm.review([group("a", bare), group("b", 4)])
    await arm.review([group("a", under_prefix), group("b", bare)])
    again, fresh = arm.plan()
    assert (again.task, len(staged(again)), fresh.task) == ("b", length, "")


async def test_prefix_never_plays_a_whole_rollout():
    arm = PrefixArm(2)
    await arm.review([group("a", 1, turns=1), group("b", 1, turns=2)])
    again, fresh = arm.plan()
    assert (again.task, staged(again), fresh.task) == ("b", [("won", 0)], "")


class Witness(Learner):
    """Adds 1 or 2 at random, and writes down what it is given."""

    def __init__(self, env, seed, log):
        super().__init__(env, seed)
        self.log, self.imitated = log, []

    def policy(self, tools, seed):
        return Guesser(seed)

    def learn(self, groups):
        for rollout in (rollout for own in groups for rollout in own):
            assert [step.action for step in rollout.steps] == rollout.policy.actions
            assert rollout.history[0].observation.text == f"Reach {rollout.task}."
            assert "add" in [tool.name for tool in rollout.steps[0].tools]
        told = [
            {"task": own[0].task, "scores": [r.verdict.score for r in own]}
            | {"shown": len(own[0].history) - 1, "imitated": self.imitated}
            for own in groups
        ]
        with open(self.log, "a") as log:
            print(json.dumps(told), file=log)

    def imitate(self, examples):
        assert all(example.verdict.success and example.policy is None for example in examples)
        self.imitated += [example.task for example in examples]

    def save(self, folder):
        (folder / "imitated").write_text(json.dumps(self.imitated))

    def load(self, folder):
        self.imitated = json.loads((folder / "imitated").read_text())


class Guesser:
    def __init__(self, seed):
        self.seed, self.actions = seed, []

    def act(self, observation):
        self.actions.append(Action("add", {"n": 1 + (self.seed >> len(self.actions)) % 2}))
        return self.actions[-1]


async def witnessed(folder, arm, **changes):
    """The arm's results, and each update's groups."""
    custom = {"class": f"{__file__}:Witness", "options": {"log": f"{folder}/log"}}
    config = ExperimentConfig(**SMALL | {"learner": {"custom": custom}, "arms": [arm]} | changes)
    results = await run_experiment(config, folder, keep_stores=True)
    return results.arms, list(map(json.loads, (folder / "log").read_text().splitlines()))


@pytest.mark.integration
async def test_filtered_learns_from_full_batches_of_mixed_groups_and_pays_for_all(tmp_path):
    arms, updates = await witnessed(tmp_path, "filtered", rollouts=96, evaluations=1)
    groups = [own for update in updates for own in update]
    assert all(len(set(own["scores"])) > 1 for own in groups)
    assert all(len(update) >= 4 for update in updates[:-1])
    assert len(groups) == round(24 * arms["filtered"].mixed_share.mean) < 24
    assert arms["filtered"].rollouts.mean == 96


@pytest.mark.integration
async def test_a_prefix_is_shown_to_the_learner_and_costs_no_policy_step(tmp_path):
    arms, updates = await witnessed(tmp_path, "prefix", rollouts=128)
    assert any(own["shown"] for update in updates for own in update)
    trained = [e for e in episodes_of(tmp_path / "runs" / "prefix-0.db") if not e["held_out"]]
    assert len(trained) == 128
    assert arms["prefix"].steps.mean == sum(len(episode["steps"]) for episode in trained)


@pytest.mark.integration
async def test_the_warm_start_imitates_and_trains_on_no_task_that_is_measured(tmp_path):
    changes = {"validation": 3, "warm_start": {"epochs": 2}, "rigger": {"expert": False}}
    arms, updates = await witnessed(tmp_path, "imitated+sampled", **changes)
    measured = {episode["task"] for episode in episodes_of(tmp_path / "runs" / "untrained-0.db")}
    others = {str(task) for task in range(1, 9)} - measured
    assert len(measured) == 3
    assert Counter(updates[0][0]["imitated"]) == dict.fromkeys(others, 2)
    assert {own["task"] for update in updates for own in update} == others
    assert arms["warm-start"].check_steps.mean > 0 == arms["imitated+sampled"].check_steps.mean


@pytest.mark.integration
async def test_a_budget_of_steps_is_passed_by_less_than_a_batch(tmp_path):
    changes = {"rollouts": None, "steps": 600, "arms": ["rigged"]}
    results = await run_experiment(ExperimentConfig(**SMALL | changes), tmp_path, keep_stores=True)
    rigged, most = results.arms["rigged"], 4 * 4 * 12
    first, second = (point.steps for point in rigged.curve)
    assert 300 <= first < 300 + most
    assert 600 <= second < 600 + most
    episodes = episodes_of(tmp_path / "runs" / "rigged-0.db")
    drawn = [episode for episode in episodes if episode["curriculum_version"] is not None]
    assert (len(drawn), sum(len(e["steps"]) for e in drawn)) == (rigged.rollouts.mean, second)
    assert rigged.check_steps.mean > 0
    assert "policy steps in training" in (tmp_path / "report.html").read_text()


class Stopped(Exception):
    pass


@pytest.mark.integration
@pytest.mark.parametrize(
    "arm", ["imitated+rigged", "prefix", *slow("static", "filtered", "sampled", "untargeted")]
)
async def test_a_run_that_is_stopped_twice_ends_as_an_unbroken_one(tmp_path, arm):
    config = ExperimentConfig(**SMALL | {"arms": [arm], "rollouts": 128})
    for stop_at in (32, 80):

        def stop(done, total, run, stop_at=stop_at):
            if done >= stop_at:
                raise Stopped

        with pytest.raises(Stopped):
            await run_experiment(config, tmp_path / "stopped", on_progress=stop, warn=pytest.fail)
    await run_experiment(config, tmp_path / "stopped", warn=pytest.fail)
    await run_experiment(config, tmp_path / "whole")
    stopped, whole = (
        {file.name: file.read_text() for file in (tmp_path / name / "runs").iterdir()}
        for name in ("stopped", "whole")
    )
    assert stopped == whole


@pytest.mark.integration
async def test_a_rigger_whose_episodes_no_longer_repeat_says_so_and_goes_on(tmp_path):
    def stop(done, total, run):
        if done:
            raise Stopped

    config, warnings = ExperimentConfig(**SMALL | {"arms": ["rigged"]}), []
    with pytest.raises(Stopped):
        await run_experiment(config, tmp_path, on_progress=stop)
    batch = tmp_path / "runs" / "rigged-0" / "batches" / "0.json"
    batch.write_text(batch.read_text().replace('"n":1', '"n":2'))
    results = await run_experiment(config, tmp_path, warn=warnings.append)
    assert results.arms["rigged"].rollouts.mean == 64
    assert ["differ from an unbroken run's" in warning for warning in warnings] == [True]


@pytest.mark.integration
def test_jobs_give_the_same_figures_and_a_learner_keeps_its_last_files(tmp_path):
    file = written(tmp_path, learner=BANDIT, arms=["imitated"], seeds=2)
    alone, together = (
        json.loads(command("experiment", file, "--out", tmp_path / n, "--jobs", n, "--json").stdout)
        for n in "12"
    )
    assert alone == together
    assert (together["learner"], together["examples"]) == (BANDIT, 8)
    (scores,) = (tmp_path / "2" / "runs" / "imitated-1").glob("*/scores.json")
    assert "add" in scores.read_text()


class Forgetful(Witness):
    def __init__(self, env, seed):
        super().__init__(env, seed, "")

    imitate = Learner.imitate

    def learn(self, groups):
        print("A line on standard output is no event.")
        raise MemoryError("the GPU is full")


@pytest.mark.integration
@pytest.mark.parametrize("jobs", [1, 2])
async def test_an_update_that_fails_stops_the_experiment_and_says_where(tmp_path, jobs):
    file = written(tmp_path, learner=f"{__file__}:Forgetful", arms=["static"], seeds=2)
    with pytest.raises(Fault, match=r"(?s)Forgetful.learn failed: .*GPU is full.*resumes"):
        await run_experiment(load_config(file, {}), tmp_path, jobs=jobs)


@pytest.mark.parametrize(
    ("learner", "complaint"),
    [
        (f"{__file__}:Forgetful", r"for a warm start, .* must define imitate\(self, examples\)"),
        (f"{__file__}:Guesser", r"must define policy\(self, tools, seed\)"),
        ({"custom": {"class": BANDIT, "options": {"rat": 1}}}, r"__init__\(self, env, seed, rat\)"),
    ],
)
async def test_a_class_that_will_not_do_is_refused_before_any_work(tmp_path, learner, complaint):
    file = written(tmp_path, env=fake("Missing"), learner=learner, arms=["imitated"])
    with pytest.raises(SetupError, match=complaint):
        await run_experiment(load_config(file, {}), tmp_path)
