"""The tables and the plot that the learning benchmark makes from its kept runs."""

import sys
from pathlib import Path

import pytest

from envrig_rigger.experiment.folder import EvaluationPoint, Run

sys.path.append(str(Path(__file__).parents[1] / "benchmarks"))

from learning.experiments import EXPERIMENTS, FOLDER, LEVELS, results_so_far
from learning.tables import BABYAI_MEAN, all_tables, markdown

# Each arm's successes of 100, by seed. `prefix` wins one seed, and `sampled` the mean.
SUCCESSES = {
    "untrained": (0, 0, 0, 0, 0),
    "static": (5, 5, 5, 5, 5),
    "filtered": (6, 6, 6, 6, 6),
    "sampled": (20, 22, 21, 21, 21),
    "prefix": (30, 2, 2, 2, 2),
    "rigged": (50, 54, 52, 52, 52),
}


def keep(folder, name, successes):
    for arm, by_seed in successes.items():
        # Runs are kept as they finish, in any order.
        for seed, wins in reversed(list(enumerate(by_seed))):
            rollouts = 0 if arm == "untrained" else 64
            point = EvaluationPoint(rollouts=rollouts, successes=wins, scored=100)
            EXPERIMENTS[name].keep(Run(arm=arm, seed=seed, points=[point], finished=True), folder)


def leads_over_the_best(folder):
    _, (_, *rows), *_ = all_tables(results_so_far(folder))
    return {row[0]: row[-1] for row in rows}


def test_rigged_is_paired_with_the_alternative_whose_mean_is_best(tmp_path):
    for level in LEVELS[1:]:
        keep(tmp_path, level, SUCCESSES)
    keep(tmp_path, LEVELS[0], SUCCESSES | {"static": (80, 82, 81, 81, 81)})
    leads = leads_over_the_best(tmp_path)
    assert leads[LEVELS[0]] == "-29.0 (-29.9 to -28.1)"
    assert leads[LEVELS[1]] == "+31.0 (+30.1 to +31.9)"
    assert leads[BABYAI_MEAN] == "+21.0 (+20.1 to +21.9)"


@pytest.mark.parametrize("lacking", [{"rigged": (50,)}, {"sampled": (20,)}, {"sampled": ()}])
def test_a_level_that_lacks_a_run_has_no_lead_and_there_is_no_mean(tmp_path, lacking):
    for level in LEVELS:
        keep(tmp_path, level, SUCCESSES | (lacking if level == LEVELS[0] else {}))
    leads = leads_over_the_best(tmp_path)
    assert [name for name, lead in leads.items() if lead] == list(LEVELS[1:])


def test_the_results_page_has_the_success_tables_of_the_kept_runs():
    page = (FOLDER.parent / "results" / "training.md").read_text()
    *of_success, _mixed_groups, _steps, _replays = all_tables(results_so_far(FOLDER / "results"))
    for table in of_success:
        assert f"\n\n{markdown(table)}\n\n" in page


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
    assert curves["rigged"] == [[0, 0], [64, pytest.approx(0.52)]]
    assert "untrained" not in curves
