"""A store that a release's proxy left when it was killed opens whole."""

import html
import json
import re
import urllib.error

import grpc
import pytest

from envrig.v1 import admin_pb2, admin_pb2_grpc
from release import driving
from release.comparing import calls_in, losses
from release.driving import ENV, PORTS, call, get, lines, read, result_of, run, serving, signed

pytestmark = pytest.mark.integration


@pytest.fixture(scope="module")
def stored(release):
    return read(release / "store.json")


@pytest.fixture(scope="module")
def proxy(release, tmp_path_factory):
    folder = driving.lay_out(tmp_path_factory.mktemp("store"), release)
    # An ended episode is remembered for one lease, and these ended when the release was recorded.
    century = str(100 * 365 * 24 * 3600)
    with serving(folder, "up", ENV, "--store", "store.db", "--lease", century, *PORTS) as process:
        process.folder = folder
        yield process


def test_it_exports_all_that_it_did(folder):
    exported = run(folder, "export", "--store", "store.db")
    assert driving.episodes(exported) == driving.episodes((folder / "export.jsonl").read_text())


def test_its_chats_hold_the_same_calls_and_teach_only_what_the_agent_did_right(folder):
    """Release 0439bc7 also wrote successes in which a harness acted, and taught refused steps."""
    episodes = lines((folder / "export.jsonl").read_text())
    wins = [e for e in episodes if e["verdict"] and e["verdict"]["success"] and not e["held_out"]]
    own = [win for win in wins if win["harness"] not in ("coded", "lucky", "ruled")]
    then = list(map(calls_in, lines((folder / "chats.jsonl").read_text())))
    command, taught = ["export", "--store", "store.db", "--chat"], []
    for win, chat in zip(own, lines(run(folder, *command)), strict=True):
        assert calls_in(chat) in then
        moves = [message for message in chat["messages"] if message["role"] == "assistant"]
        for move, step in zip(moves, win["steps"], strict=True):
            assert (move.get("weight") == 0) == (step["invalid"] or step["blocked"])
            taught += [] if "weight" in move else [step["note"]]
    answers = [line["completion"][0] for line in lines(run(folder, *command, "--format", "trl"))]
    assert [answer["reasoning_content"] for answer in answers] == taught != []


def test_view_shows_every_step_of_every_episode(folder):
    with serving(folder, "view", "store.db") as view:
        assert "stairs" in get(view, "/")
        assert "chained" in get(view, "/episodes")
        for number, episode in enumerate(lines((folder / "export.jsonl").read_text()), start=1):
            # What a harness added is marked.
            page = html.unescape(re.sub("</?ins>", "", get(view, f"/episode?number={number}")))
            for step in episode["steps"]:
                assert step["note"] in page
                if observation := step["observation"]:
                    assert observation["text"] in page
                    assert all(part["base64"] in page for part in observation["parts"])


def test_its_harnesses_and_curriculum_are_offered_again(proxy, stored):
    with grpc.insecure_channel(proxy.admin) as channel:
        service = admin_pb2_grpc.HarnessServiceStub(channel)
        listed = service.ListHarnesses(
            admin_pb2.ListHarnessesRequest(), metadata=signed()
        ).harnesses
    assert {harness.name: harness.digest for harness in listed} == stored["digests"]
    curriculum = result_of(proxy.folder, "curriculum", "--admin", proxy.admin)
    assert losses(stored["curriculum"], curriculum) == []


def test_its_groups_keep_their_draws(proxy, stored):
    draws = {group: call(proxy, "Reset", group=group)["draw"] for group in stored["draws"]}
    assert losses(stored["draws"], draws) == []


def test_a_verdict_stays_final_and_a_fault_never_becomes_one(proxy, stored):
    verdicts = {key: call(proxy, "Verify", episodeId=key) for key in stored["verified"]}
    assert losses(stored["verified"], verdicts) == []
    with pytest.raises(urllib.error.HTTPError) as refusal:
        call(proxy, "Verify", episodeId=stored["faulted"])
    assert json.load(refusal.value)["details"][0]["debug"]["kind"] == "environment"


def test_its_open_episodes_go_on_as_if_no_proxy_had_died(proxy, stored):
    for episode in stored["open"]:
        finished = driving.finish(proxy, episode["episode_id"], episode["actions"])
        assert losses(episode["finished"], finished, episode["episode_id"]) == []
