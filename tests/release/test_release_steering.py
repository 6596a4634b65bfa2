"""A release's steering, labelled runs and solutions mean today what they meant then."""

import pytest

from release import driving
from release.comparing import calls_in, losses
from release.driving import ENV, PORTS, call, lines, read, result_of, run, serving

pytestmark = pytest.mark.integration


@pytest.fixture(
    params=[folder for folder in driving.RELEASES if (folder / "steered.json").exists()],
    ids=lambda folder: folder.name,
)
def release(request):
    """The first release had none of these."""
    return request.param


def test_a_store_with_labels_and_shown_stages_exports_and_compares_as_it_did(folder):
    exported = run(folder, "export", "--store", "steered.db")
    assert driving.episodes(exported) == driving.episodes((folder / "steered.jsonl").read_text())
    then = read(folder / "steered.json")["comparison"]
    # How the interval is worked out may improve.
    del then["interval"]
    assert losses(then, result_of(folder, *driving.COMPARE)) == []


def test_its_steering_still_pins_and_bans(folder):
    start = *driving.STEER, "--store", "steered.db"
    with serving(folder, "up", ENV, *start, *PORTS) as proxy:
        draws = [call(proxy, "Reset", group=f"new-{number}")["draw"] for number in range(40)]
    then = read(folder / "steered.json")["draws"].values()
    pinned = next(draw for draw in then if draw.get("harness") == "shown")
    assert any(losses(pinned, draw) == [] for draw in draws)
    assert not {draw["task"] for draw in draws} & {"0", "6"}


def test_its_solutions_export_and_are_kept_by_another_solve(folder):
    then = list(map(calls_in, lines((folder / "solution-chats.jsonl").read_text())))
    for _ in range(2):
        now = lines(run(folder, "export", "--chat", "--solutions", "solutions.jsonl"))
        assert list(map(calls_in, now)) == then != []
        run(folder, *driving.SOLVE)
