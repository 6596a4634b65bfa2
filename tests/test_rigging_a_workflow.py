"""Rigging where steps cannot be undone, no solution is offered, and all tasks open alike."""

import json
import sys
from pathlib import Path
from typing import ClassVar

import pytest

from envrig_adapters.desk.advice import Heed
from envrig_rigger.options import SolutionOptions
from in_memory import proxy, server
from rigger_support import rig_vault

sys.path.append(str(Path(__file__).parents[1] / "benchmarks"))

from tool_flaws.warehouse_agents import SUITE, CarefulPacker
from tool_flaws.warehouse_consignments import make_consignment

DANGEROUS, SHORT, JAMMED, CHILLED, STRAY_ITEM = range(5)


class Set(CarefulPacker):
    """Always has its flaws, and heeds no hint."""

    heed = Heed(tool=0, call=0)

    def __init__(self, tools, seed):
        super().__init__(tools, seed)
        self.weights = {habit: -100 if habit in self.flaws else 100 for habit in self.habits}


class SealsFirst(Set):
    flaws: ClassVar = {"declares_first": 0}


class TakesTheVan(Set):
    flaws: ClassVar = {"picks_carrier": 0}


class NeverWeighs(Set):
    flaws: ClassVar = {"weighs": 0}


class SeldomWeighs(CarefulPacker):
    flaws: ClassVar = {"weighs": 0.15}


@pytest.fixture(scope="module")
async def warehouse():
    async with server(SUITE.env) as backend, proxy(backend) as running:
        yield running


async def rig(warehouse, agent, out, *numbers, **settings):
    tasks = [f"load-{number}" for number in numbers]
    policy = f"{__file__}:{agent}"
    return await rig_vault(warehouse, policy, out, "warehouse", task_ids=tasks, **settings)


@pytest.mark.parametrize(
    ("agent", "task", "weakness"),
    [
        ("SealsFirst", DANGEROUS, "Calls `seal` before `declare`, which must come first."),
        ("TakesTheVan", CHILLED, "Uses `van` where `reefer` is needed."),
    ],
)
async def test_one_edit_of_a_failure_gives_a_solution_and_so_a_diagnosis(
    warehouse, tmp_path, agent, task, weakness
):
    results = await rig(warehouse, agent, tmp_path, task, candidates=1)
    assert results.records[0].solution.source == "search"
    assert results.weaknesses[0].meaning == weakness
    assert 0 < results.summary()["solutions"]["search_steps"] <= 1000


@pytest.mark.integration
@pytest.mark.parametrize("has_reference", [False, True])
async def test_a_step_comes_with_the_check_that_shows_its_need(warehouse, tmp_path, has_reference):
    order = make_consignment(STRAY_ITEM)
    box = {"consignment": order.id}
    steps = [{"tool": "pick", "args": box | {"bin_id": next(iter(order.stock))}}]
    steps += [{"tool": tool, "args": box} for tool in ("repack", "seal", "van")]
    (file := tmp_path / "given.jsonl").write_text(json.dumps({"task": "load-4", "actions": steps}))
    options = SolutionOptions(file=file if has_reference else None)
    out = tmp_path / "out"
    results = await rig(warehouse, "NeverWeighs", out, STRAY_ITEM, candidates=1, solutions=options)
    (record,) = results.records
    assert record.solution.source == ("file" if has_reference else "search")
    assert "weigh repack seal" in " ".join(action.tool for action in record.solution.actions)
    assert (
        results.weaknesses[0].meaning == "Does not call `weigh` first, and so leaves out `repack`."
    )
    assert record.variants[0].candidate.description.endswith("call `weigh` before you go on.")


async def test_the_search_keeps_to_its_steps(warehouse, tmp_path):
    limit = SolutionOptions(search_steps=10)
    results = await rig(warehouse, "TakesTheVan", tmp_path, CHILLED, candidates=1, solutions=limit)
    assert results.records[0].solution is None
    assert results.summary()["solutions"]["search_steps"] <= 10


@pytest.mark.integration
async def test_a_check_is_required_only_where_successes_make_it(warehouse, tmp_path):
    results = await rig(warehouse, "SeldomWeighs", tmp_path, STRAY_ITEM, 9, JAMMED, candidates=3)
    variants = [variant for record in results.records for variant in record.variants]
    required = [v for v in variants if v.candidate.remedy == "requires-check"]
    assert required
    for variant in required:
        assert "`seal`" in variant.candidate.description
        assert "`weigh` came first." in variant.candidate.description
    assert all(variant.proven_solvable for variant in required)


@pytest.mark.integration
async def test_an_obstacle_that_the_agent_always_copes_with_is_given_up(warehouse, tmp_path):
    results = await rig(warehouse, "Set", tmp_path, *range(6), allow=("contract",))
    tried = [[v.candidate.remedy for v in record.variants] for record in results.records]
    assert 0 < sum(remedies.count("injects-error") for remedies in tried) < len(tried)
