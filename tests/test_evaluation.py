"""`envrig run`'s breakdown and labels, `envrig compare`, and what `export` can select."""

import itertools
import json
import random
import time

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from envrig import SetupError
from envrig.v1 import admin_pb2 as admin
from envrig_rigger.diagnose.breakdown import pass_rates
from envrig_rigger.observe.band import Tally
from envrig_rigger.observe.comparison import compare
from envrig_rigger.play.evaluation import RolloutResult, success_of
from hypothesis_profiles import examples
from rigger_support import in_process
from support import command

DESK = "envrig_adapters.desk"


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """A flawed clerk, a careful one, and the flawed one under a harness, in the default store."""
    folder = tmp_path_factory.mktemp("runs")
    (folder / "brief.yaml").write_text("layers: [{contract: {max_steps: 9}}]")

    def run(policy, label, *more):
        flags = ["--split", "train", "--tasks", 12, "--seeds", 2, "--rollouts", 2, "--label", label]
        done = command(
            "run", f"{DESK}:Desk", "--policy", f"{DESK}:{policy}", *flags, *more, cwd=folder
        )
        assert done.returncode == 0, done.stderr
        return done

    before = json.loads(run("Clerk", "before", "--json").stdout)
    between = time.time()
    after = json.loads(run("CarefulClerk", "after", "--json").stdout)
    text = run("Clerk", "brief", "--harness", "brief.yaml").stdout
    return folder / "envrig.db", before, after, text, between


def test_a_run_gives_pass_rates_tags_and_weaknesses(runs):
    _, before, after, text, _ = runs
    assert {(result["seed"]) for result in before["results"]} == {0, 1}
    assert list(before["pass_at_k"]) == list(before["pass_all_k"]) == ["1", "2", "4"]
    assert before["pass_all_k"]["4"] < before["success_rate"] < before["pass_at_k"]["4"]
    assert before["tags"].keys() == {"address", "credit", "refund", "cancel"}
    rates = [tag["success_rate"] for tag in before["tags"].values()]
    assert rates == sorted(rates)
    assert "gives-up-after-error" in [weakness["name"] for weakness in before["weaknesses"]]
    assert after["success_rate"] > 0.9
    for part in ["pass@k", "pass^k", "Tag ", "Top weaknesses"]:
        assert part in text


def test_pass_rates_are_those_of_every_choice_of_k_rollouts():
    tasks = [[1, 0, 0, 0, 0], [1, 1, 1, 0, 1], [0, 1, 1]]
    rates = pass_rates([Tally(sum(own), own.count(0)) for own in tasks])
    assert [rate.k for rate in rates] == [1, 2, 3]
    for k, *found in rates:
        choices = [list(itertools.combinations(own, k)) for own in tasks]
        means = [[sum(map(test, own)) / len(own) for own in choices] for test in (any, all)]
        assert found == pytest.approx([sum(each) / len(each) for each in means])


@examples(50)
@given(st.lists(st.builds(Tally, st.integers(0, 8), st.integers(1, 8)), min_size=1, max_size=4))
def test_every_k_is_over_the_same_tasks_whatever_has_faulted(tallies):
    assume(any(tally.total > 1 for tally in tallies))
    ks, at_least_one, every = map(list, zip(*pass_rates(tallies), strict=True))
    assert ks[-1] == min(tally.total for tally in tallies)
    assert (at_least_one, every) == (sorted(at_least_one), sorted(every, reverse=True))


def test_a_task_with_more_rollouts_weighs_no_more():
    assert pass_rates([Tally(4, 0), Tally(0, 3)]) == [(k, 0.5, 0.5) for k in (1, 2, 3)]


# How tasks' true rates are drawn, and their mean.
BENCHMARKS = [
    (lambda dice: dice.betavariate(0.5, 0.5), 0.5),
    (lambda dice: dice.betavariate(0.3, 1.2), 0.2),
    (lambda dice: float(dice.random() < 0.055), 0.055),
    (lambda dice: 0.9 * (dice.random() < 0.75), 0.675),
    (lambda dice: 1 if dice.random() < 0.1 else 0.1, 0.19),
    (lambda dice: 0.5, 0.5),
]


def coverage(tasks, rollouts, draw_rate, mean, runs):
    dice, covered = random.Random(0), 0
    for _ in range(runs):
        rates = {str(task): draw_rate(dice) for task in range(tasks)}
        low, high = success_of(
            [
                RolloutResult(task, 0, None, 1, dice.random() < rate, 0, None)
                for task, rate in rates.items()
                for _ in range(rollouts)
            ]
        ).interval()
        covered += low <= mean <= high
    return covered / runs


@pytest.mark.parametrize(("tasks", "rollouts"), [(2, 16), (3, 1), (3, 4), (3, 16), (5, 8)])
def test_the_interval_covers_the_benchmarks_rate_with_few_tasks(tasks, rollouts):
    assert min(coverage(tasks, rollouts, *benchmark, 300) for benchmark in BENCHMARKS) >= 0.95


def test_a_lone_tasks_interval_is_over_its_seeds():
    def width(seeds):
        results = [RolloutResult("a", n % seeds, None, 1, n % 2 == 0, 0, None) for n in range(100)]
        low, high = success_of(results).interval()
        return high - low

    assert width(1) == width(100) < 0.25 < width(4)


def test_compare_gives_the_paired_difference_and_the_tasks_that_changed(runs):
    store, before, after, *_ = runs
    found = json.loads(in_process("compare", "before", "after", "--store", store, "--json"))
    assert found["difference"] == pytest.approx(after["success_rate"] - before["success_rate"])
    assert 0 < found["interval"][0] < found["difference"] < found["interval"][1]
    assert sum(b - a for a, b in (t["successes"] for t in found["changed"])) == round(
        48 * found["difference"]
    )
    assert "12 tasks: after is better" in in_process("compare", "before", "after", "--store", store)
    assert "no clear difference" in in_process("compare", "before", "before", "--store", store)
    with pytest.raises(SetupError, match="no episode has the label 'aftr'; did you mean 'after'"):
        in_process("compare", "before", "aftr", "--store", store)


def heads(outcomes):
    """Each is a task, a seed and a success, or None for a fault."""
    return [
        admin.Trajectory(
            task={"id": task},
            seed=seed,
            **({"fault": {}} if won is None else {"verdict": {"success": won}}),
        )
        for task, seed, won in outcomes
    ]


def test_a_fault_takes_its_pair_out_and_is_never_a_failure():
    first = heads([("a", 0, True), ("a", 1, False), ("b", 0, True)])
    found = compare(first, heads([("a", 0, True), ("a", 1, None), ("b", 0, None)]))
    assert (found.difference, found.unpaired, found.faults) == (0, 1, (0, 2))
    with pytest.raises(SetupError, match="same task and seed"):
        compare(first, heads([("a", 7, True)]))


OUTCOMES = st.lists(st.sampled_from([True, False, None]), max_size=16)


@examples(30)
@given(st.lists(st.tuples(OUTCOMES, OUTCOMES), min_size=1, max_size=8))
def test_the_two_orders_of_a_comparison_are_mirror_images(tasks):
    """Each task has the outcomes of its rollouts in the two runs."""
    assume(any(all(set(own) - {None} for own in task) for task in tasks))
    first, second = (
        heads((str(number), 0, won) for number, own in enumerate(run) for won in own)
        for run in zip(*tasks, strict=True)
    )
    forth, back = compare(first, second), compare(second, first)
    assert forth.difference == pytest.approx(-back.difference)
    assert forth.interval == pytest.approx((-back.interval[1], -back.interval[0]))


@pytest.mark.parametrize(("tasks", "rollouts"), [(4, 1), (30, 1), (10, 4)])
def test_equal_agents_seldom_differ(tasks, rollouts):
    def differs(seed):
        chance = random.Random(seed)
        rates = [chance.betavariate(0.5, 0.5) for _ in range(tasks)]

        def run():
            return heads(
                (str(n), 0, chance.random() < r)
                for n, r in enumerate(rates)
                for _ in range(rollouts)
            )

        low, high = compare(run(), run()).interval
        return low * high > 0

    assert sum(map(differs, range(200))) <= 12


@pytest.mark.integration
def test_export_selects_by_label_time_and_harness_and_drops_duplicate_chats(runs):
    store, _, after, _, between = runs

    def export(*flags):
        return list(map(json.loads, in_process("export", "--store", store, *flags).splitlines()))

    def labels(*flags):
        return {line["label"] for line in export(*flags)}

    moment = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(between)) + f"{between % 1:.3f}"[1:]
    assert (labels("--until", moment), labels("--since", moment)) == (
        {"before"},
        {"after", "brief"},
    )
    assert (labels("--harnessed"), labels("--bare", "--since", "2h")) == (
        {"brief"},
        {"before", "after"},
    )
    every, distinct = (
        export("--chat", "--label", "before", *more) for more in ([], ["--distinct"])
    )
    assert list(map(json.dumps, distinct)) == list(dict.fromkeys(map(json.dumps, every)))
    assert len(distinct) < len(every)
    assert len(export("--chat", "--label", "after")) == after["successes"]
    with pytest.raises(SetupError, match="--since takes a time such as"):
        export("--since", "yesterday")
