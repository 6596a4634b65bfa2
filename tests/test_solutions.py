"""The bank takes solutions from every source, checks them by replay, and keeps the best."""

import json

import pytest

from envrig import Action, SetupError
from envrig.trajectories import as_plain
from envrig_rigger.options import SolutionOptions
from envrig_rigger.play.runner import EpisodeRunner
from envrig_rigger.policies.builtin import ScriptedPolicy
from envrig_rigger.records import Candidate, HarnessedVariant, TaskRecord
from envrig_rigger.solutions.bank import SolutionBank
from envrig_rigger.solutions.files import SolutionFile
from envrig_rigger.solutions.sources import open_sources
from envrig_rigger.support.journal import Journal
from in_memory import proxy, server
from shop import FINISH, POLICY, careful, find_user, go, orders, refund
from support import ROOT, contract, described
from vault import act


def shop(name):
    return f"{ROOT}/tests/shop.py:{name}"


@pytest.fixture(scope="module")
async def shops():
    async with (
        server(shop("Shop")) as aided,
        server(shop("Unaided")) as unaided,
        server(shop("Maze")) as maze,
        server(shop("Inspectable")) as inspectable,
        proxy(aided, unaided, maze, inspectable) as running,
    ):
        yield running


class CountingRunner(EpisodeRunner):
    plays = 0

    async def play(self, *args):
        self.plays += 1
        return await super().play(*args)


async def runner_of(running, env):
    return CountingRunner(running.client, running.admin, await described(running, env), 8)


async def played(runner, task, *rollouts, under=None):
    """A record with these rollouts of the agent, bare or under these layers."""
    record = TaskRecord(task, 0)
    candidate = under and Candidate(remedy="test", layers=under, description="", weakness="")
    if candidate:
        record.variants.append(HarnessedVariant(candidate))
    for actions in rollouts:
        rollout = await runner.play(ScriptedPolicy(actions), task, 0, candidate)
        (record.variants[0] if under else record.bare).traces.append(await runner.trace(rollout))
    return record


def specs(*actions):
    return [{"tool": action.tool, "args": action.args} for action in actions]


async def test_waste_is_dropped_and_lookups_and_checks_are_kept(shops):
    runner = await runner_of(shops, "unaided")
    guesses = [Action("fly"), orders("ann@example.com"), refund("ord_1234")]
    lookups = [find_user("ann"), orders(), orders(), POLICY]
    record = await played(runner, "ann", [*guesses, *lookups, refund(), FINISH])
    solution = await SolutionBank(runner, None).solve(record, dear=False)
    assert solution is record.solution
    assert solution.actions == careful("ann")
    assert (solution.source, solution.grounded, solution.needed) == ("agent", True, {3})


async def test_a_call_that_failed_and_was_rightly_tried_again_is_kept(shops):
    runner = await runner_of(shops, "unaided")
    actions = [find_user("busy"), orders(), POLICY, POLICY, refund(), FINISH]
    solution = await SolutionBank(runner, None).solve(await played(runner, "busy", actions))
    assert solution.actions == actions


async def test_grounded_beats_careful_which_beats_short_and_nothing_new_costs_nothing(shops):
    runner = await runner_of(shops, "unaided")
    bank, hasty = SolutionBank(runner, None), [find_user("secret"), refund(), FINISH]
    assert not (await bank.solve(await played(runner, "secret", hasty))).grounded
    record = await played(runner, "ann", [find_user("ann"), orders(), refund(), FINISH])
    assert (await bank.solve(record)).actions == record.bare.traces[0].actions
    (fork,) = (await played(runner, "ann", careful("ann"))).bare.traces
    assert (await bank.add(record, fork)).actions == careful("ann")
    plays = runner.plays
    assert (await bank.solve(record)).actions == careful("ann")
    assert (await bank.solve(TaskRecord("ann", 0))).actions == careful("ann")
    assert runner.plays == plays


@pytest.mark.parametrize("shown", [True, False])
async def test_a_success_under_a_harness_counts_with_what_the_harness_played(shops, shown):
    runner = await runner_of(shops, "unaided")
    stage = {"stage": {"actions": specs(find_user("ann"), orders()), "shown": shown}}
    drill = contract({"when": {"tool": "policy"}, "follow_with": specs(refund(), FINISH)})
    record = await played(runner, "ann", [POLICY], under=[stage, drill])
    assert (await SolutionBank(runner, None).solve(record)).actions == careful("ann")


async def test_the_environments_reference_counts_only_if_it_has_one_that_passes(shops):
    bank = SolutionBank(await runner_of(shops, "shop"), None)
    solution = await bank.solve(TaskRecord("secret", 0), dear=False)
    assert (solution.source, solution.actions) == ("environment", [refund(), FINISH])
    assert not solution.grounded
    assert await bank.solve(TaskRecord("unlisted", 0)) is None
    assert await bank.solve(TaskRecord("wrong", 0)) is None


async def test_a_held_out_task_has_no_solution_but_the_agents_own_where_that_is_allowed(shops):
    runner = await runner_of(shops, "shop")
    record = await played(runner, "held", careful("held"))
    assert await SolutionBank(runner, None).solve(record) is None
    lenient = SolutionBank(runner, None, allow_held_out=True)
    assert await lenient.solve(TaskRecord("held", 0)) is None
    assert (await lenient.solve(record)).source == "agent"


async def test_among_choices_whatever_can_be_cut_is(shops):
    runner = await runner_of(shops, "maze")
    record = await played(runner, "deep", list(map(go, "cabbaaabcabcba")))
    solution = await SolutionBank(runner, None).solve(record, dear=False)
    assert solution.actions == list(map(go, "abcabcba"))


async def test_the_expert_is_asked_only_if_dear_and_nothing_is_replayed_that_must_not_be(vaults):
    bank = SolutionBank(await runner_of(vaults, "vault"), None)
    record = TaskRecord("2", 0)
    assert await bank.solve(record, dear=False) is None
    solution = await bank.solve(record)
    assert (solution.source, solution.actions) == ("expert", await bank.find(record))
    assert solution.needed == {0, 1, 2, 3}
    runner = await runner_of(vaults, "irreversible")
    record = await played(runner, "2", solution.actions)
    assert await SolutionBank(runner, None).solve(record) is None
    assert runner.plays == 1


async def bank_with(running, env, journal=None, **options):
    """A runner, and a bank with these sources."""
    runner = await runner_of(running, env)
    async with open_sources(SolutionOptions(**options), running.admin, 4) as sources:
        return runner, SolutionBank(runner, journal, sources=sources)


async def test_a_reference_is_grounded_by_lookups_that_leave_the_verdict_alone(shops):
    bank = SolutionBank(await runner_of(shops, "shop"), None)
    solution = await bank.solve(TaskRecord("bob", 0), dear=False)
    assert solution.actions == [find_user("bob"), orders(), refund(), FINISH]
    assert (solution.source, solution.grounded, solution.needed) == ("environment", True, {2})


async def test_a_reference_looks_at_what_it_changes_and_so_beats_a_hasty_success(shops):
    runner = await runner_of(shops, "inspectable")
    hasty = await played(runner, "bob", [find_user("bob"), orders(), refund(), FINISH])
    solution = await SolutionBank(runner, None).solve(hasty)
    look = Action("get_order", {"order_id": "ord_4711"})
    assert solution.actions == [find_user("bob"), orders(), look, refund(), FINISH]
    assert (solution.grounded, solution.needed) == (True, {3})


async def test_an_error_that_decides_what_to_do_is_kept(shops):
    runner = await runner_of(shops, "inspectable")
    checks = [Action("verify_by", {"channel": channel}) for channel in ("phone", "mail")]
    record = await played(runner, "unlisted", actions := [*checks, *careful("unlisted")])
    assert (await SolutionBank(runner, None).solve(record)).actions == actions


async def test_a_reference_is_grounded_later_by_a_lookup_that_only_the_agent_could_word(shops):
    runner = await runner_of(shops, "shop")
    bank, ask = SolutionBank(runner, None), Action("ask", {"question": "Which order is it?"})
    assert not (await bank.solve(TaskRecord("secret", 0))).grounded
    solution = await bank.solve(await played(runner, "secret", [POLICY, ask, FINISH]))
    assert (solution.grounded, solution.actions) == (True, [ask, refund(), FINISH])


async def test_replays_are_bounded_and_an_untested_step_counts_as_needed(shops):
    runner, bank = await bank_with(shops, "unaided", replays=2)
    record = await played(runner, "ann", careful("ann"))
    assert (await bank.solve(record)).needed == {2, 3, 4}
    assert runner.plays == 1 + 1 + 2


async def test_the_search_solves_within_its_budget_and_reports_a_trivial_win(shops):
    _, bank = await bank_with(shops, "maze", search_steps=2000)
    assert await bank.solve(TaskRecord("deep", 0), dear=False) is None
    solution = await bank.solve(TaskRecord("deep", 0))
    assert (solution.source, solution.actions) == ("search", list(map(go, "abcabcba")))
    assert 8 < bank.report.spent["search_steps"] <= 2000
    for task in ("idle", "lax", "exit", "held"):
        assert await bank.solve(TaskRecord(task, 0)) is None
    assert bank.report.weak_verifiers == {
        "idle": "doing nothing passes",
        "exit": 'calling go(door="c") at once passes',
        "lax": "all of 6 random rollouts of up to 8 steps pass",
    }
    _, poor = await bank_with(shops, "maze", search_steps=7)
    assert await poor.solve(TaskRecord("deep", 0)) is None
    assert poor.report.spent["search_steps"] == 7


async def test_a_resumed_bank_plays_nothing_again_and_reads_a_releases_key(shops, vaults, tmp_path):
    results = []
    for _ in range(2):
        with Journal(tmp_path / "journal.jsonl", {}) as journal:
            journal.put(None, scored=1)
            runner, bank = await bank_with(shops, "maze", journal, search_steps=2000)
            solutions = [await bank.solve(TaskRecord(task, 0)) for task in ("deep", "idle")]
            results.append((solutions, bank.report.summary()))
    assert (results[1], runner.plays) == (results[0], 0)
    with Journal(tmp_path / "old.jsonl", {}) as journal:
        actions = [act("rest now"), act("walk on"), act("take key"), act("unlock it")]
        journal.put("solution 0 1", specs(*actions))
        bank = SolutionBank(await runner_of(vaults, "vault"), journal)
        assert (await bank.solve(TaskRecord("1", 0))).actions == actions


async def test_a_files_lines_are_checked_and_those_that_fail_are_counted(shops, tmp_path):
    lines = [
        {"task": "ann", "actions": specs(FINISH)},
        {"task": "ann", "seed": 7, "actions": specs(*careful("ann"))},
        {"task": "held", "actions": specs(*careful("held"))},
    ]
    file = tmp_path / "solutions.jsonl"
    file.write_text("\n\n".join(map(json.dumps, lines)), encoding="utf-16", newline="\r\n")
    _, bank = await bank_with(shops, "unaided", file=file)
    solution = await bank.solve(TaskRecord("ann", 0), dear=False)
    assert (solution.source, solution.actions) == ("file", careful("ann"))
    assert await bank.solve(TaskRecord("held", 0)) is None
    assert bank.report.warnings() == [f"1 line of {file} failed in replay: 1"]


@pytest.mark.parametrize(
    ("line", "error"),
    [
        ('{"task": "ann",', "each line must be one whole JSON object"),
        ("[]", "each line must be one whole JSON object"),
        ('{"actions": []}', "task: Field required"),
        ('{"task": 1}', "actions: Field required"),
        ('{"task": 1, "actions": [{"tool": "a", "arguments": {}}]}', "actions.0.arguments"),
        ('{"task": 1, "actions": [{"tool": "a", "args": {"n": NaN}}]}', "not JSON compliant"),
        ('{"version": 3}', "has version 3"),
        ('{"task": 1, "verdict": {"success": true}, "reset": {"calls": [{"action": {}}]}, '
         '"steps": []}', "action.tool: Field required"),
    ],
)  # fmt: skip
def test_a_bad_line_is_named(tmp_path, line, error):
    (file := tmp_path / "bad.jsonl").write_text(f'{{"task": 1, "actions": []}}\n{line}\n')
    with pytest.raises(SetupError, match=f"bad.jsonl:2.*{error}"):
        SolutionFile(file)


async def test_an_exports_episode_counts_with_what_its_harness_played(shops, tmp_path):
    runner = await runner_of(shops, "unaided")
    layers = [{"stage": {"actions": specs(find_user("bob"), orders())}}]
    staged = Candidate(remedy="test", layers=layers, description="", weakness="")
    with (file := tmp_path / "episodes.jsonl").open("w") as stream:
        for actions in ([FINISH], [POLICY, refund(), FINISH]):
            rollout = await runner.play(ScriptedPolicy(actions), "bob", 0, staged)
            trajectory = await shops.admin.trajectory(rollout.episode_id)
            print(json.dumps(as_plain(trajectory, trajectory.steps)), file=stream)
    _, bank = await bank_with(shops, "unaided", file=file)
    assert (await bank.solve(TaskRecord("bob", 0))).actions == careful("bob")
    assert not bank.report.failed_lines


async def test_an_id_between_chinese_characters_grounds_a_solution():
    plays = [Action("t4", {"account": "A055"}), Action("t2", {"bill": "B147"}), Action("t1")]
    chinese = server(f"{ROOT}/tests/habits.py:Bank", options={"language": "zh"})
    async with chinese as bank, proxy(bank) as front:
        runner = await runner_of(front, "bank")
        record = await played(runner, "t0", plays)
        solution = await SolutionBank(runner, None).solve(record, dear=False)
    assert (solution.actions[:2], solution.grounded) == (plays[:2], True)
