"""A release's harnesses, audit, rigger folder and experiment mean today what they meant then."""

import pytest

import envrig
from release import driving
from release.comparing import losses
from release.driving import ENV, PORTS, read, result_of, serving, through

pytestmark = pytest.mark.integration


@pytest.fixture(scope="module")
def proxy(release, tmp_path_factory):
    folder = driving.lay_out(tmp_path_factory.mktemp("files"), release)
    with serving(folder, "up", ENV, "--harness", "harnesses", *PORTS) as process:
        yield process


def test_harness_files_keep_their_digests(folder):
    then = read(folder / "harnesses.json")
    now = result_of(folder, "check", *(report["file"] for report in then))["harnesses"]
    assert losses(then, now) == []


def test_the_same_harness_task_seed_and_actions_give_the_same_episode_and_metrics(proxy, release):
    with envrig.connect(proxy.listen) as client:
        for play in read(release / "plays.json"):
            played = driving.play(client, play["actions"], **play["reset"])
            assert played == play["played"], play["reset"]
    assert losses(read(release / "metrics.json"), driving.metrics(proxy)) == []


def test_the_doors_are_where_they_were(proxy, release):
    assert losses(read(release / "doors.json"), driving.doors(proxy)) == []


def test_a_rigger_folder_loads_as_a_curriculum(proxy, folder):
    loaded = result_of(folder, "curriculum", "rigged", "--admin", proxy.admin)
    then = read(folder / "rigged-curriculum.json")
    for entry, now in zip(then["entries"], loaded["entries"], strict=True):
        assert entry["notes"].pop("version") <= now["notes"]["version"]
    assert losses(then, loaded) == []


def test_rig_reads_the_audit_and_resumes_without_buying_a_rollout_again(proxy, folder):
    """What the rigger proposes may change, so only what it had paid for is compared."""
    then, bought = read(folder / "rigged" / "summary.json"), (folder / "rollouts.txt").read_text()
    now = result_of(folder, *driving.RIG, "--budget", str(then["budget"]), *through(proxy))
    assert (folder / "rollouts.txt").read_text() == bought
    assert now["rollouts"] == then["rollouts"]
    assert now["flagged"] == then["flagged"] != []
    assert now.keys() >= then.keys()

    def played(summary):
        return {task["task"] for task in summary["tasks"] if task["bare"]["trials"]}

    assert played(now) == played(then) != set()


def test_an_experiment_keeps_what_it_had_measured_and_goes_on(folder):
    """The learner and the rigger may change, so the rest of the stopped run is not compared."""
    runs = folder / "experiment" / "runs"
    then, stopped = read(folder / "experiment-results.json"), read(runs / "static-0.json")
    now = result_of(folder, *driving.EXPERIMENT)
    for arm in ("untrained", "rigged"):
        assert losses(then["arms"][arm], now["arms"][arm], arm) == []
    resumed = read(runs / "static-0.json")
    assert resumed["finished"]
    assert losses(stopped["points"], resumed["points"][: len(stopped["points"])]) == []
    assert now.keys() >= then.keys()
    assert now["arms"]["static"]["success"]["mean"] is not None
