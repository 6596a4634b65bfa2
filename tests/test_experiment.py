"""`envrig experiment`: its file, its statistics, and the learners that come with it."""

import json
import os
import subprocess
import time

import pytest

from envrig import SetupError
from envrig_rigger.experiment.config import ExperimentConfig, load_config
from envrig_rigger.experiment.folder import EvaluationPoint, Run
from envrig_rigger.experiment.results import summarize
from envrig_rigger.experiment.run import run_experiment
from rigger_support import in_process
from scripted_model import calling
from support import ENVRIG, ROOT, command, fake, need

SMALL = {
    "env": fake("Shrunk"),
    "rollouts": 64,
    "group": 4,
    "evaluations": 2,
    "seeds": 1,
    "learner": {"gradient": {}},
}
EXAMPLES = sorted((ROOT / "examples" / "experiments").glob("*.yaml"))


def written(folder, **changes):
    file = folder / "experiment.yaml"
    file.write_text(json.dumps(SMALL | changes, indent=1))
    return file


def episodes_of(store, *flags):
    return list(map(json.loads, in_process("export", "--store", store, *flags).splitlines()))


@pytest.mark.integration
def test_the_arms_spend_the_same_and_train_on_no_held_out_task(tmp_path):
    # The rigger writes its first harness only once a task is mastered.
    file = written(tmp_path, rollouts=128)
    result = command("experiment", file, "--out", tmp_path, "--keep-stores", "--json")
    results = json.loads(result.stdout)
    assert results == json.loads((tmp_path / "results.json").read_text())
    assert list(results["arms"]) == ["untrained", "static", "untargeted", "rigged"]
    assert [point["rollouts"] for point in results["arms"]["rigged"]["curve"]] == [64, 128]
    assert "<polyline" in (tmp_path / "report.html").read_text()
    for arm in ("static", "untargeted", "rigged"):
        episodes = episodes_of(tmp_path / "runs" / f"{arm}-0.db")
        drawn = [e for e in episodes if e["curriculum_version"] is not None]
        assert len(drawn) == 128
        assert not any(episode["held_out"] for episode in drawn)
        assert any(episode["harness"] for episode in drawn) == (arm != "static")
        assert [e["harness"] for e in episodes if e["held_out"]] == [None, None]


@pytest.mark.integration
async def test_the_gradient_learner_learns(tmp_path):
    options = {"levels": "GoToRedBallNoDists", "max_steps": 16, "test": 40}
    changes = {"env": "babyai", "options": options, "rollouts": 384, "evaluations": 1, "group": 8}
    learner = {"gradient": {"features": "grid"}}
    config = ExperimentConfig(**SMALL | changes | {"learner": learner, "arms": ["static"]})
    arms = (await run_experiment(config, tmp_path)).arms
    assert arms["static"].success.mean > arms["untrained"].success.mean + 0.3


@pytest.mark.integration
async def test_the_tool_learner_copies_new_ids_into_calls_after_a_warm_start(tmp_path):
    changes = {"env": "envrig_adapters.desk:Desk", "arms": ["imitated"], "rollouts": 32}
    changes |= {"learner": {"gradient": {"features": "tools"}}, "warm_start": {"epochs": 5}}
    arms = (await run_experiment(ExperimentConfig(**SMALL | changes), tmp_path)).arms
    assert arms["untrained"].success.mean < 0.1
    # The held-out tickets have other users and orders. The last arm has restored what it knew.
    assert min(arms[name].success.mean for name in ("warm-start", "imitated")) > 0.4


@pytest.mark.integration
async def test_a_model_designs_for_the_rigged_arm_alone(tmp_path, model, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", model.url)
    model.script = [calling("list_weaknesses", "{}"), "I see no habit."]
    changes = {"arms": ["untargeted", "rigged"], "rigger": {"designer": "openai:m"}}
    await run_experiment(ExperimentConfig(**SMALL | changes), tmp_path)
    assert "The routes that it leans on" in model.requests[1]["messages"][-1]["content"]
    assert [path.name for path in tmp_path.glob("runs/*.designs")] == ["rigged-0.designs"]


@pytest.mark.integration
@pytest.mark.slow
def test_a_killed_experiment_resumes_to_the_same_result(tmp_path):
    flags = ["experiment", written(tmp_path, arms=["rigged"], rollouts=640), "--json", "--out"]
    saved = tmp_path / "killed" / "runs" / "rigged-0.json"
    with subprocess.Popen([*ENVRIG, *flags, tmp_path / "killed"]) as process:
        while not saved.exists():
            assert process.poll() is None
            time.sleep(0.01)
        process.kill()
    assert not json.loads(saved.read_text())["finished"]
    while "another proxy" in (resumed := command(*flags, tmp_path / "killed")).stderr:
        time.sleep(0.1)
    assert json.loads(resumed.stdout) == json.loads(command(*flags, tmp_path / "whole").stdout)
    refused = command(*flags, tmp_path / "killed", "--set", "group=8")
    assert "differs in: group" in refused.stderr


def test_intervals_are_over_seeds_and_differences_are_paired():
    def runs(arm, *successes):
        points = (
            EvaluationPoint(rollouts=64, successes=n, scored=100, faults=5) for n in successes
        )
        return [Run(arm=arm, seed=n, points=[p], finished=True) for n, p in enumerate(points)]

    results = summarize(
        ExperimentConfig(**SMALL), runs("static", 10, 50, 90) + runs("rigged", 19, 60, 100)
    )
    static, (gain,) = results.arms["static"], results.differences
    assert (static.success.mean, static.faults) == (0.5, 15)
    assert static.success.interval == pytest.approx((-0.4937, 1.4937), abs=1e-3)
    assert (gain.arm, gain.minus) == ("rigged", "static")
    assert gain.success.interval == pytest.approx((0.0823, 0.1110), abs=1e-3)


@pytest.mark.parametrize("file", EXAMPLES, ids=lambda file: file.stem)
def test_each_example_is_valid(file):
    assert load_config(file, {"rigger.expert": "false"}).rigger.expert is False


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"rolouts": 64}, "did you mean 'rollouts'"),
        ({"rollouts": 50}, "multiple of group times batch times evaluations, 32"),
        ({"learner": {}}, "give one of `gradient`, `skills`, `trl` and `custom`"),
        ({"arms": ["static", "static"]}, "names an arm twice"),
        ({"arms": ["imitated+riged"]}, "did you mean 'imitated.rigged'"),
        ({"steps": 100}, "one of `rollouts` and `steps`"),
        ({"env": "envrig_adapters.desk:Desk"}, "use `features: tools`"),
        ({"version": 2}, "upgrade"),
        ({"train": "test"}, "the split 'test' is held out"),
        ({"test": "train"}, "the split 'train' is not held out"),
        ({"learner": {"gradient": {"features": "grid"}}}, "reads BabyAI's data"),
    ],
)
async def test_a_mistake_is_named(tmp_path, changes, complaint):
    with pytest.raises(SetupError, match=complaint):
        await run_experiment(load_config(written(tmp_path, **changes), {}), tmp_path / "out")


@pytest.mark.integration
async def test_lessons_come_from_pairs_and_the_closest_reach_the_prompt(tmp_path, model):
    turns = iter(range(10**6))

    def answer(request):
        if "tools" not in request:
            return f"Lesson {next(turns)}."
        goal = int(request["messages"][1]["content"].split()[1].strip("."))
        wins = next(turns) % 2
        return calling("add", f'{{"n": {goal}}}', "Think.") if wins else calling("give_up", "{}")

    model.script = [answer]
    skills = {"model": "openai:any", "base_url": model.url, "embedder": "openai:any", "lessons": 4}
    changes = {"learner": {"skills": skills}, "rollouts": 16, "batch": 2}
    arms = (await run_experiment(ExperimentConfig(**SMALL | changes), tmp_path)).arms
    assert [arm.facts["lessons"].mean for arm in arms.values()] == [0, 8, 8, 8]
    assert arms["static"].facts["from_pairs"].mean > 0
    openings = (request["messages"][:2] for request in model.requests)
    prompts = [opening[-1]["content"] for opening in openings]
    assert any("succeeded" in p and "failed" in p and 'Reasoning: "Think."' in p for p in prompts)
    assert {prompt.count("\n- Lesson") for prompt in prompts} == {0, 4, 5}


@pytest.mark.integration
async def test_every_arm_begins_with_a_bank_of_envharness(tmp_path, model):
    skill = {"title": "Add", "description": "for goals", "content": "Add\nit.", "embedding": [1]}
    (bank := tmp_path / "bank.jsonl").write_text(json.dumps(skill | {"source": {}}) + "\n")
    model.script = [lambda request: calling("give_up", "{}") if "tools" in request else "Learnt."]
    skills = {"model": "openai:any", "base_url": model.url, "embedder": "openai:any", "lessons": 1}
    changes = {"rollouts": 16, "batch": 2, "arms": ["static"]}
    config = ExperimentConfig(
        **SMALL | changes | {"learner": {"skills": skills | {"bank": str(bank)}}}
    )
    arms = (await run_experiment(config, tmp_path / "out")).arms
    assert [arm.facts["lessons"].mean for arm in arms.values()] == [0, 2]
    prompts = [
        request["messages"][1]["content"] for request in model.requests if "tools" in request
    ]
    assert all("\n- Add (for goals): Add it." in prompt for prompt in prompts)
    assert any("\n- Learnt." in prompt for prompt in prompts)
    without = ExperimentConfig(**SMALL | changes | {"learner": {"skills": skills}})
    with pytest.raises(SetupError, match=r"differs in: learner\.skills\.bank\."):
        await run_experiment(without, tmp_path / "out")


@pytest.mark.outside
@pytest.mark.slow
def test_the_skill_bank_runs_with_a_real_model(tmp_path):
    how = "set ENVRIG_TEST_LLM to the URL of an OpenAI-compatible server, such as llama.cpp's"
    url = need(os.environ.get("ENVRIG_TEST_LLM"), how)
    # A lesson that is cut off is refused, so the model stops at the end of its first sentence.
    sampling = {"max_tokens": 64, "stop": ["."], "tool_choice": "required"}
    skills = {"model": "openai:local", "base_url": url, "sampling": sampling, "lessons": 1}
    budget = {"rollouts": 4, "group": 2, "batch": 1, "evaluations": 1, "arms": ["rigged"]}
    file = written(tmp_path, env=fake("Brief"), learner={"skills": skills}, **budget)
    result = command("experiment", file, "--out", tmp_path, "--json", timeout=800)
    rigged = json.loads(result.stdout)["arms"]["rigged"]
    assert (rigged["facts"]["lessons"]["mean"], rigged["faults"]) == (2, 0)
    assert rigged["success"]["mean"] is not None
