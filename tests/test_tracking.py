"""How the live rigger sets the difficulty of head starts, and how many scouts it keeps out."""

from types import SimpleNamespace

import pytest

from envrig import Action
from envrig.v1 import admin_pb2 as admin
from envrig_rigger.live.bare_share import BareShare
from envrig_rigger.live.feed import GroupResult
from envrig_rigger.live.scouts import Scouts
from envrig_rigger.observe.band import Band
from envrig_rigger.observe.traces import Trace, TracedObservation, TracedTurn
from envrig_rigger.options import RigOptions
from envrig_rigger.records import HarnessedVariant, TaskRecord, Variant
from envrig_rigger.solutions.solution import Solution
from envrig_rigger.write.base import Evidence, FullBrief
from envrig_rigger.write.search.designer import SearchDesigner
from envrig_rigger.write.search.tracking import Tracking, training_families

WALK = Solution(
    trace=Trace(success=True, turns=[TracedTurn(Action("walk"), TracedObservation())] * 16),
    source="expert",
    needed=frozenset(range(16)),
    grounded=True,
)


def brief(task, finished=()):
    return FullBrief(
        info=SimpleNamespace(replay="exact", tools=[]),
        options=RigOptions(),
        record=TaskRecord(task, 0, Variant(finding="too-hard"), solution=WALK),
        evidence=Evidence(finished=finished),
    )


def group(candidate, wins, task="played"):
    traces = [Trace(success=n < wins) for n in range(8)]
    return TaskRecord(task, 0, Variant(finding="too-hard"), [HarnessedVariant(candidate, traces)])


async def test_a_first_difficulty_that_is_far_too_hard_is_left_within_a_batch():
    designer = SearchDesigner(Tracking())
    first = [await designer.propose(brief(task)) for task in "abcd"]
    for task, candidate in zip("abcd", first, strict=True):
        played = group(candidate, 0, task)
        designer.record_group(played, played.variants[0], Band())
    assert first[0].difficulty == 8
    assert (await designer.propose(brief("e"))).difficulty <= 4


async def test_a_remedy_rests_for_its_latest_failures_and_not_for_a_weaker_agents():
    candidates = {
        candidate.difficulty: candidate
        for candidate in training_families(brief("any"))[0].candidates
    }
    failed, mixed = [group(candidates[3], 0)] * 16, [group(candidates[5], 4)] * 16
    assert await SearchDesigner(Tracking()).propose(brief("new", failed)) is None
    assert (await SearchDesigner(Tracking()).propose(brief("new", failed + mixed))).difficulty == 8


def ended_group(task, **header):
    return GroupResult(task, "", [admin.Trajectory(**header)])


@pytest.mark.parametrize("in_flight", [4, 40])
@pytest.mark.parametrize("in_batches", [True, False])
def test_scouts_are_twice_the_groups_in_flight(in_flight, in_batches):
    scouts, out = Scouts(map(str, range(1000))), set()
    for version in range(100, 200):
        if in_batches:
            ended = [ended_group("old", curriculum_version=version)] * in_flight
        else:
            ended = [ended_group("old", curriculum_version=version + 1 - in_flight)]
        scouts.record_groups(ended, version)
        out |= {record.task for record in scouts.choose(64, out)}
    assert len(out) == 2 * in_flight


def test_a_trainer_that_names_its_tasks_gets_no_scouts():
    scouts = Scouts("abc")
    scouts.record_groups([ended_group("a")], 1)
    assert scouts.choose(64, ()) == []


@pytest.mark.parametrize(
    ("uniform", "of_entries", "listed", "share"),
    [(0, 12, 10, 0.2), (12, 12, 10, 0.72), (6, 12, 10, 0.42), (6, 12, 100, 0.2), (6, 3, 100, 0.8)],
)
def test_uniform_draws_gain_as_they_near_the_entries_in_mixed_groups(
    uniform, of_entries, listed, share
):
    bare_share = BareShare(None, task_count=100)
    for number in range(16):
        bare_share.record_group(number < uniform, was_uniform=True)
        bare_share.record_group(number < of_entries, was_uniform=False)
    assert bare_share.beside(50, listed, has_scouts=False) == pytest.approx(share, abs=0.01)
