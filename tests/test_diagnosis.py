"""Symptoms in single trajectories, and their clustering into weaknesses."""

import pytest

from envrig import Action
from envrig_rigger.diagnose import symptoms
from envrig_rigger.diagnose.weaknesses import diagnose
from envrig_rigger.observe.routes import Route
from envrig_rigger.observe.traces import Trace, TracedObservation, TracedTurn
from envrig_rigger.records import TaskRecord, Variant


def trace(story, success=False, terminated=False):
    """Each word is `command>what is seen`, and `!` is seen after an invalid one."""
    turns = [
        TracedTurn(
            Action("act", {"command": command}), TracedObservation(seen, seen), invalid=seen == "!"
        )
        for command, seen in (word.split(">") for word in story.split())
    ]
    ended = success or terminated
    first = TracedObservation("start", "start")
    ending = {"terminated": ended, "truncated": not ended}
    return Trace(success=success, first=first, turns=turns, has_choices=True, **ending)


def record(task, *traces):
    return TaskRecord(task, 0, bare=Variant(traces=list(traces)))


@pytest.mark.parametrize(
    ("story", "terminated", "weakness"),
    [
        ("go>a" + " push>a" * 8, False, "repeats-failed-action"),
        ("go>a" + " fly>!" * 8, False, "repeats-failed-action"),
        ("fly>! go>a swim>! go>b dig>! hop>! go>c", False, "invalid-actions"),
        ("go>a" + " left>b right>a" * 5, False, "loops"),
        ("go>a go>b go>c go>d go>e go>f", False, "runs-out-of-steps"),
        ("go>a left>b right>a go>c go>d left>e right>d", False, "runs-out-of-steps"),
        ("go>a fly>! swim>! go>b go>c quit>bye", True, "stops-early"),
        ("push>start " * 9 + "quit>bye", True, "repeats-failed-action"),
    ],
)
def test_a_failure_is_blamed_on_what_took_its_steps(story, terminated, weakness):
    assert symptoms.blame(trace(story, terminated=terminated))[0] == weakness


def test_every_task_weighs_the_same_and_faults_weigh_nothing():
    looping, quitting = trace("left>b right>a " * 6), trace("quit>bye", terminated=True)
    won, fault = trace("go>end", success=True), Trace(fault_kind="environment", fault="Crashed.")
    records = [
        record("a", *[looping] * 6, *[won] * 6),
        record("b", quitting, fault),
        record("c", fault),
    ]
    first, second = diagnose(records)
    assert (first.name, first.verb, first.cost, first.tasks) == ("stops-early", "quit", 0.5, ["b"])
    assert (second.name, second.cost, second.rollouts) == ("loops", pytest.approx(0.25), 6)
    assert [turn.observation.text for turn in second.examples[0].turns] in (
        list("abab"),
        list("baba"),
    )


def test_failures_that_part_from_successes_at_one_verb_are_a_wrong_turn():
    won = trace("go>hall go>door go>end", success=True)
    lost = trace("go>hall jump>pit go>p1 go>p2 go>p3 go>p4")
    (weakness,) = diagnose([record(task, won, lost) for task in "abc"])
    assert (weakness.name, weakness.verb) == ("wrong-turn", "jump")
    assert symptoms.divergence(lost, [won]) == 1


@pytest.mark.parametrize(
    ("action", "verb"),
    [
        (Action("act", {"command": "take mug 1 from desk 1"}), "take"),
        (Action("shell", {"timeout": 5, "line": "pytest -x"}), "pytest"),
        (Action("shell", {"line": "./run"}), "./run"),
        (Action("add", {"n": 2}), "add"),
    ],
)
def test_the_route_of_a_choice(action, verb):
    assert str(Route.of_choice(action)) == verb
