"""`--designer file.py:Class`, offline and live."""

import pytest

import envrig
from envrig import Action, Harness
from envrig_rigger import Designer
from in_memory import proxy, server
from rigger_support import pupil, rig_vault, rigger_of, train
from support import ROOT, chain, contract, stage, vault

STICKY_TAKE = contract(
    {"when": {"tool": "act", "args": {"command": "^take "}}, "times": 1, "block": "You cannot."}
)
IDLE = contract({"when": {"observation": "dragon"}, "append": "Run."})


class Scripted(Designer):
    """Gives its answers in turn, and raises those that are exceptions."""

    answers, briefs = (), ()

    def propose(self, brief):
        self.briefs.append(brief)
        if isinstance(answer := self.answers[len(brief.tried)], BaseException):
            raise answer
        return answer


class Meddling(Scripted):
    async def propose(self, brief):
        for rollout in brief.rollouts:
            for action, _ in rollout.steps:
                action.args.clear()
        return super().propose(brief)


class Unfinished(Designer):
    pass


class Demanding(Scripted):
    def __init__(self, model):
        pass


class Crashing(Scripted):
    def __init__(self):
        raise KeyError("MY_KEY")


@pytest.fixture
def design(vaults, tmp_path):
    async def design(*answers, designer="Scripted", **settings):
        Scripted.answers, Scripted.briefs = answers, []
        settings |= {"designer": f"{__file__}:{designer}", "task_ids": ["2"]}
        return await rig_vault(vaults, "Trusting", tmp_path, **settings)

    return design


@pytest.mark.integration
async def test_it_is_briefed_revises_and_is_not_asked_again_in_a_resumed_run(design, tmp_path):
    sticky = Harness({"name": "../sticky", "description": "A key.", "layers": [STICKY_TAKE]})
    results = await design(Harness({"layers": [IDLE]}), sticky)
    first, second = Scripted.briefs
    assert (first.env.name, first.task, first.finding, first.tried) == (
        "vault",
        "2",
        "too-easy",
        (),
    )
    assert (first.band, first.chainable_tasks) == ((0.2, 0.8), ("2",))
    assert first.rollouts[0].success
    assert first.rollouts[0].opening.startswith("The vault is 2 away")
    assert first.rollouts[0].steps[-1] == (Action("submit"), "Submitted.")
    (feedback,) = second.tried
    assert (feedback.finding, feedback.harness.to_dict()["layers"]) == ("never-fires", [IDLE])
    (file,) = (tmp_path / "harnesses").iterdir()
    assert file.name.startswith("---sticky-")
    assert Harness.load(file).to_dict()["description"] == "A key."
    assert ((await design()).summary(), Scripted.briefs) == (results.summary(), [])


async def test_it_may_be_async_and_cannot_change_the_riggers_records(design):
    (record,) = (await design(None, designer="Meddling")).records
    assert record.dropped == "the designer has no promising candidate"
    assert record.bare.traces[0].actions[0].args == {"command": "walk on"}


@pytest.mark.parametrize(
    ("answer", "told"),
    [
        (KeyError("x"), "Scripted raised KeyError: 'x' (test_designer_plugins.py:"),
        (SystemExit(3), "Scripted raised SystemExit"),
        ({"layers": []}, "must return envrig.Harness or None, not dict"),
        (Harness({"layers": [stage({"tool": "submit"})]}), "a stage is not allowed"),
        (Harness({"layers": [chain({"task": "secret"})]}), "only the tasks listed"),
        (Harness({"env": "other", "layers": [STICKY_TAKE]}), "it is for other"),
        (Harness({"layers": [IDLE]}), "was tried already"),
    ],
    ids=range(7),
)
async def test_a_mistake_costs_only_the_task_and_is_named(design, answer, told):
    results = await design(answer, answer, allow=["contract", "chain"])
    assert told in results.records[0].dropped
    assert told in results.warnings[0]


@pytest.mark.parametrize(
    ("designer", "told"),
    [
        ("Unfinished", r"must define propose\(self, brief\)"),
        ("Demanding", r"must define __init__\(self\)"),
        ("Crashing", "cannot build .*KeyError: 'MY_KEY'"),
        ("Scriptd", "did you mean 'Scripted'"),
    ],
)
async def test_a_class_that_is_no_designer_is_refused(design, designer, told):
    with pytest.raises(envrig.SetupError, match=told):
        await design(designer=designer)


async def test_the_example_designs_live_and_revises_after_a_group_that_all_fails():
    async with server(vault("Sound")) as backend, proxy(backend) as front:
        rigger = await rigger_of(front, designer=f"{ROOT}/examples/head_start.py:HeadStart")
        await train(front, pupil(0), groups=1, task="12")
        await rigger.round()
        (first,) = rigger.pool.entries.values()
        await train(front, pupil(-3), groups=1, task="12", harness=first.harness)
        await rigger.round()
    (second,) = rigger.pool.entries.values()
    assert first.variant.candidate.description == "Leaves the last 7 steps of a solution."
    assert second.variant.candidate.description == "Leaves the last 3 steps of a solution."
