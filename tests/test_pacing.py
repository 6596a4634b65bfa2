"""How the live rigger doses head starts, and how many scouts it keeps out."""

from types import SimpleNamespace

import pytest

from envrig import Action
from envrig.v1 import admin_pb2 as admin
from envrig_rigger.band import Band
from envrig_rigger.cases import Case, Trial
from envrig_rigger.designers.base import Brief
from envrig_rigger.designers.pacing import PacingDesigner, suited
from envrig_rigger.live.feed import Look
from envrig_rigger.live.scouts import Scouts
from envrig_rigger.traces import Trace


def brief(task, finished=()):
    return Brief(
        info=SimpleNamespace(replay="exact"),
        band=Band(),
        case=Case(task, 0, Trial(finding="too-hard")),
        solution=[Action("walk")] * 16,
        finished=finished,
    )


def group(candidate, wins, task="played"):
    traces = [Trace(success=n < wins) for n in range(8)]
    return Case(task, 0, Trial(finding="too-hard"), [Trial(candidate, traces)])


async def test_a_first_dose_that_is_far_too_hard_is_left_within_a_batch():
    designer = PacingDesigner()
    first = [await designer.propose(brief(task)) for task in "abcd"]
    for task, candidate in zip("abcd", first, strict=True):
        designer.take_note(group(candidate, 0, task), Band())
    assert first[0].dose == 8
    assert (await designer.propose(brief("e"))).dose <= 4


async def test_a_remedy_rests_for_its_latest_failures_and_not_for_a_weaker_agents():
    rungs = {rung.dose: rung for rung in suited(brief("any"))[0].rungs}
    failed, mixed = [group(rungs[3], 0)] * 16, [group(rungs[5], 4)] * 16
    assert await PacingDesigner().propose(brief("new", failed)) is None
    assert (await PacingDesigner().propose(brief("new", failed + mixed))).dose == 8


def look(task, **head):
    return Look(task, "", [admin.Trajectory(**head)])


@pytest.mark.parametrize("in_flight", [4, 40])
@pytest.mark.parametrize("in_batches", [True, False])
def test_scouts_are_twice_the_groups_in_flight(in_flight, in_batches):
    scouts, out = Scouts(map(str, range(1000))), set()
    for version in range(100, 200):
        if in_batches:
            ended = [look("old", curriculum_version=version)] * in_flight
        else:
            ended = [look("old", curriculum_version=version + 1 - in_flight)]
        scouts.note(ended, version)
        out |= {case.task for case in scouts.send(64, out)}
    assert len(out) == 2 * in_flight


def test_a_trainer_that_names_its_tasks_gets_no_scouts():
    scouts = Scouts("abc")
    scouts.note([look("a")], 1)
    assert scouts.send(64, ()) == []
