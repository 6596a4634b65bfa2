"""The tables and the plot that the learning benchmark makes from its kept runs."""

import sys
from pathlib import Path

import pytest

from envrig_rigger.experiment.folder import EvaluationPoint, Run

sys.path.append(str(Path(__file__).parents[1] / "benchmarks"))

from learning.experiments import EXPERIMENTS, FOLDER, LEVELS, results_so_far
from learning.tables import lead_table

# Each arm's successes of 100, with seeds 0 and 1. `prefix` wins one seed, and `sampled` the mean.
SUCCESSES = {
    "untrained": (0, 0),
    "static": (5, 5),
    "filtered": (6, 6),
    "sampled": (20, 22),
    "prefix": (30, 2),
    "rigged": (50, 53),
}


def keep(folder, name, successes):
    for arm, by_seed in successes.items():
        # Runs are kept as they finish, in any order.
        for seed, wins in reversed(list(enumerate(by_seed))):
            rollouts = 0 if arm == "untrained" else 64
            point = EvaluationPoint(rollouts=rollouts, successes=wins, scored=100)
            EXPERIMENTS[name].keep(Run(arm=arm, seed=seed, points=[point], finished=True), folder)


def test_rigged_is_paired_with_the_alternative_whose_mean_is_best(tmp_path):
    for level in LEVELS[1:]:
        keep(tmp_path, level, SUCCESSES)
    keep(tmp_path, LEVELS[0], SUCCESSES | {"static": (80, 82)})
    _, first, second, *_, mean = lead_table(results_so_far(tmp_path))
    assert first[1:] == ["static", "-29.5 (-35.9 to -23.1)"]
    assert second[1:] == ["sampled", "+30.5 (+24.1 to +36.9)"]
    assert mean[2] == "+20.5 (+14.1 to +26.9)"


@pytest.mark.parametrize("lacking", [{"rigged": (50,)}, {"sampled": ()}])
def test_a_level_that_lacks_a_run_has_no_lead_and_there_is_no_mean(tmp_path, lacking):
    for level in LEVELS:
        keep(tmp_path, level, SUCCESSES | (lacking if level == LEVELS[0] else {}))
    assert [row[0] for row in lead_table(results_so_far(tmp_path))[1:]] == list(LEVELS[1:])


def test_the_kept_runs_fit_their_settings():
    results = results_so_far(FOLDER / "results")
    assert results
    for name, own in results.items():
        config = EXPERIMENTS[name].config()
        assert set(own.arms) <= set(config.rows)
        assert {own.arms[arm].rollouts.mean for arm in own.arms if arm in config.arms} == {
            own.budget
        }


@pytest.mark.outside
def test_a_curve_begins_where_the_untrained_learner_stands(tmp_path):
    pytest.importorskip("matplotlib")
    from learning.plot import plot

    keep(tmp_path, "tau2", SUCCESSES)
    (axes,) = plot(results_so_far(tmp_path)).axes
    curves = {line.get_label(): line.get_xydata().tolist() for line in axes.lines}
    assert curves["rigged"] == [[0, 0], [64, pytest.approx(0.515)]]
    assert "untrained" not in curves
