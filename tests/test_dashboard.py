"""The dashboard, over HTTP. `test_dashboard_browser.py` has it in a real browser."""

import html
import re
import sqlite3

import httpx2
import pytest

from dashboard_story import story
from support import serving

pytestmark = pytest.mark.integration


@pytest.fixture(scope="module")
async def store(tmp_path_factory):
    """Of a proxy that has stopped."""
    async with story(folder := tmp_path_factory.mktemp("dashboard")):
        return folder / "store.db"


@pytest.fixture(scope="module")
def view(store):
    with (
        serving("view", store, forked=True) as process,
        httpx2.Client(base_url=process.http, trust_env=False) as http,
    ):
        yield http


def words(response):
    body = response.text.partition("<main>")[2].partition("</main>")[0]
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", body.replace("<wbr>", ""))).split())


def test_the_overview_answers_first_and_tells_whose_each_failure_is(view):
    desk = words(view.get("/"))
    answers = "The proxy is stopped", "Improved, and now level", "It is stopped", "has fallen"
    for answer in answers:
        assert answer in desk
    unruly = words(view.get("/?env=unruly"))
    assert "Too early to tell" in unruly
    for row in ["7 episodes, 0 open", "failure 2", "infrastructure fault 1", "verifier fault 1"]:
        assert row in unruly


def test_a_weakness_shows_a_repair_that_the_riggers_replays_have_proven(view):
    pages = [
        view.get(html.unescape(href))
        for href in re.findall(r'href="(weakness\?[^"#]*&amp;id=\w+)"', view.get("/").text)
    ]
    assert all("goes wrong here" in words(page) for page in pages[:3])
    assert any("the repaired play passes" in words(page) and "<ins>" in page.text for page in pages)


def test_every_count_is_that_of_the_list_behind_it(view):
    page = view.get("/").text
    counts = re.findall(r'<a href="(episodes\?[^"]*)">(\d+ of \d+)</a>', page)
    assert len(counts) > 10
    for href, text in counts:
        assert f": {text} succeeded" in words(view.get(html.unescape(href)))


def test_episodes_are_searched_and_filtered_with_totals(view):
    def found(**query):
        return words(view.get("/episodes", params={"env": "unruly", **query}))

    assert (
        "7 episodes: 2 of 4 succeeded (50%); infrastructure fault: 1; verifier fault: 1; fork: 1"
        in found()
    )
    assert "1 episode: verifier fault: 1." in found(outcome="verifier")
    assert "2 episodes: 1 of 1 succeeded" in found(kind="harnessed")
    assert "2 episodes: 0 of 2 succeeded" in found(text="Total: 6")
    assert "No episode matches" in found(task="' OR 1 --", text="%")
    assert view.get("/episodes?env=unruly&group=g&before=5").text.count("episode?number") == 2


@pytest.mark.parametrize(
    ("address", "status", "message"),
    [
        ("/episodes?outcom=success", 400, "no filter 'outcom'; did you mean 'outcome'"),
        ("/episodes?outcome=succes", 400, "no outcome 'succes'; did you mean 'success'"),
        ("/episode?number=x", 400, "whole number"),
        ("/task", 400, "needs"),
        ("/episode?number=99999", 404, "no such episode"),
        ("/?env=dsk", 404, "did you mean 'desk'"),
        ("/harness?digest=x", 404, "no such harness"),
        ("/group?name=x", 404, "no such group"),
        ("/weakness?id=x", 400, "needs a name"),
        ("/ladder?name=x", 404, "such a ladder"),
    ],
)
def test_a_bad_request_is_explained(view, address, status, message):
    response = view.get(address)
    assert (response.status_code, message in words(response)) == (status, True)


def test_it_changes_nothing(view, store):
    with sqlite3.connect(store) as before:
        version = before.execute("PRAGMA data_version").fetchone()
        view.get("/").raise_for_status()
        assert before.execute("PRAGMA data_version").fetchone() == version
