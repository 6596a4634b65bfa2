"""The dashboard on a scripted store: ladders, bans, rigged resets and mixed groups."""

import asyncio
import contextlib
import html
import re
import sqlite3
from urllib.parse import urlencode

import httpx2
import pytest

from dashboard_story import dashboard_proxy
from envrig.transport.addresses import ANY_PORT
from envrig.v1 import admin_pb2 as admin
from envrig_common.curriculum_notes import EntryNotes
from envrig_common.steering.bans import Bans
from envrig_server.dashboard import diagnoses
from envrig_server.dashboard.mixed import is_mixed
from envrig_server.dashboard.parts import MOST_ROWS
from envrig_server.dashboard.view import viewing
from envrig_server.store.stats import Rollout
from in_memory import server
from ladder_story import GIVES_UP, MARKUP, ladder_story, train
from support import contract

pytestmark = pytest.mark.integration


@pytest.fixture(scope="module")
async def told(tmp_path_factory):
    async with ladder_story(folder := tmp_path_factory.mktemp("ladders")) as front:
        front.store = folder / "store.db"
        yield front


async def source(site, page="", **query):
    """`site` is a proxy, or the address of a dashboard."""
    address = f"{getattr(site, 'dashboard', site)}/{page}{f'?{urlencode(query)}' * bool(query)}"
    async with httpx2.AsyncClient(trust_env=False, timeout=60) as http:
        text = (await http.get(address)).raise_for_status().text
    return text.partition("<main>")[2].partition("</main>")[0]


async def words(site, page="", **query):
    text = re.sub("</?(wbr|a)( [^>]*)?>", "", await source(site, page, **query))
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", text)).split())


def links(text, page=""):
    return [html.unescape(href) for href in re.findall(f'href="({page}[^"#]*)', text)]


@contextlib.contextmanager
def copy_of(store, path):
    with (
        contextlib.closing(sqlite3.connect(store)) as live,
        contextlib.closing(sqlite3.connect(path, isolation_level=None)) as copy,
    ):
        live.backup(copy)
        yield copy


async def test_the_overview_gives_each_ladder_its_share_strength_and_history(told):
    said = await words(told)
    assert re.search(r"outage 37.5% of draws, at strength 1\. Success is \d+% .* \d+% bare", said)
    assert "my-own-v1 The steering bans it." in said
    assert "pages It has no rung that passed" in said
    assert "40% of draws are uniform; 52% go to the ladders and 8% go to the entries below" in said
    assert "any task hint-00000009 3.8%" in said
    assert "Ladders aimed at it: outage" in said
    strengths = re.findall(r">mean strength ([\d.]+)", await source(told, "ladder", name="outage"))
    assert strengths == sorted(strengths)
    assert (strengths[0], strengths[-1]) == ("0.5", "1")


async def test_a_ladder_lists_every_rung_with_its_file_and_its_results(told):
    said, page = [await read(told, "ladder", name="outage") for read in (words, source)]
    assert "1 outage-00000001 Two calls fail. 37.5%" in said
    assert "0.25 outage-00000004 Only a hint. none - not played yet" in said
    assert said.count("layers:") == 4
    counts = re.findall(r'<a href="(episodes\?[^"]*)">(\d+ of \d+)</a>', page)
    assert len(counts) == 3
    for href, text in counts:
        assert f": {text} succeeded" in await words(told, html.unescape(href))
    rung = await words(told, "harness", digest=told.digests["outage-00000002"])
    assert "the rung of strength 0.75 on the ladder outage" in rung
    assert "It is not drawn now." in rung


async def test_a_ladder_outlasts_its_entries(told, tmp_path):
    with copy_of(told.store, tmp_path / "db") as copy:
        copy.execute("DELETE FROM curricula")
    async with viewing(tmp_path / "db", ANY_PORT, None) as url:
        page = await source(url, "ladder", name="outage")
    assert "It is retired." in page
    assert "mean strength 0.5<" in page


async def test_only_trouble_that_costs_success_is_a_weakness_and_its_gain_shows(tally, tmp_path):
    async def play(group, fails):
        async with await front.client.reset(group=group) as episode:
            if not (episode.draw.harness or "").startswith(fails):
                await episode.step("add", {"n": int(episode.task.id)})
            await episode.verify()

    async def entry(name):
        notes = EntryNotes(ladder=name, weakness=f"{name}-habit", scaffold=name == "help")
        digest = await front.put(contract({"hint": name}), name=name)
        return admin.CurriculumEntry(harness=digest, weight=1, notes_json=notes.model_dump_json())

    async with dashboard_proxy(tmp_path / "db", tally) as front:
        entries = [await entry(name) for name in ("costly", "harmless", "help")]
        await front.admin.put_curriculum(admin.Curriculum(entries=entries, bare_share=0.25))
        for fails in ("costly", "help"), ("help",):
            await asyncio.gather(*(play(f"{fails} {n}", fails) for n in range(48)))
        said = await words(front)
        assert re.search(r"It has improved under costly \(\d+% to \d+%\)\.", said)
        assert re.findall(r"(\w+)-habit \w+ \d+% to", said) == ["costly"]
        assert "against 100% bare" in await words(front, "weakness", name="costly-habit")
        assert "no ladder has clearly" in await words(front, "weakness", name="harmless-habit")


async def test_a_retuned_decision_shows_before_and_after(told):
    said = await words(told, "decisions")
    assert "retuned outage from strength 0.75 to 1" in said
    assert "Before: outage-00000002. One call fails. After: outage-00000001. Two calls" in said
    assert "Before: hint-00000009. After: hint-00000008." in said
    assert "Before: hint-00000009" in await words(
        told, "harness", digest=told.digests["hint-00000009"]
    )


async def test_every_link_has_a_target_and_names_stay_text(told):
    waiting, seen = ["./"], {}
    while waiting:
        href = waiting.pop()
        kind = href.partition("?")[0]
        most = 12 if kind in ("ladder", "harness") else 3
        if href not in seen.setdefault(kind, []) and len(seen[kind]) < most:
            seen[kind].append(href)
            page = await source(told, href)
            assert not re.search("<img|<script", page), href
            assert all("id=" in task for task in links(page, "task")), href
            waiting += links(page)
    assert len(seen["ladder"]) == 4
    assert f"Ladder {MARKUP}" in await words(told, "ladder", name=MARKUP)


async def test_what_is_banned_or_has_no_weight_is_not_shown_as_drawn(told):
    said = await words(told, "weakness", name=GIVES_UP)
    assert "hint-00000008 ticket-3 yes" in said
    assert "hint-00000007 ticket-1 no, banned" in said
    assert re.search("hint-00000009 ticket-4 no(?!,)", said)
    assert "my-own-v1 The steering bans it." in said
    for name in "hint-00000007", "my-own-v1-00000006":
        assert "The steering bans it." in await words(told, "harness", digest=told.digests[name])
    assert "No episode matches" in await words(told, "episodes", harness="my-own-v1-00000006")


async def test_only_a_ban_that_matches_nothing_is_flagged(told):
    flagged = re.findall(r"The ban of (\S+) matches no harness so far; (.*?\?)", await words(told))
    assert flagged == [("outgae", "did you mean 'outage'?")]


@pytest.mark.parametrize(
    ("given", "name", "is_banned"),
    [
        ("mine", "mine-0123abcd", True),
        ("mine", "tight-mine-0123abcd", True),
        ("tight-rope", "tight-rope-0123abcd", True),
        ("no.spin:é", "no-spin---0123abcd", True),
        ("x" * 70, f"{'x' * 60}-0123abcd", True),
        ("mine", "mine-too-0123abcd", False),
        ("mine", "mine-0123", False),
        ("hint-0123abcd", "hint-0123abce", False),
    ],
)
def test_a_candidate_is_banned_by_the_name_that_its_author_gave_it(given, name, is_banned):
    bans = Bans(harnesses=frozenset([given]))
    assert bans.forbids(name, "") == is_banned
    assert bans.unmatched([(name, "")]) == [given] * (not is_banned)


async def test_a_task_says_why_it_is_not_drawn(told, tally, tmp_path):
    assert "The steering bans it, so" in await words(told, "task", id="ticket-29")
    assert "bans its entry's harness" in await words(told, "task", id="ticket-1")
    assert "under harnesses that fit any task" in await words(told, "task", id="ticket-4")
    async with dashboard_proxy(tmp_path / "db", tally) as front:
        await front.admin.put_curriculum(admin.Curriculum(skipped_tasks=["2"]))
        assert "It is held out" in await words(front, "task", id="20")
        assert "leaves it out of uniform draws" in await words(front, "task", id="2")
        assert "only a uniform draw" in await words(front, "task", id="3")


async def test_no_page_lists_every_task(told, tmp_path):
    digest = told.digests["outage-00000001"]
    with copy_of(told.store, tmp_path / "db") as copy:
        copy.execute(
            "UPDATE episodes SET task = number, label = number, harness_digest = ?", [digest]
        )
    async with viewing(tmp_path / "db", ANY_PORT, None) as url:
        page = await source(url, "harness", digest=digest)
        assert len(links(page, "task")) == MOST_ROWS
        for text in page, await source(url):
            assert f"Only the first {MOST_ROWS} are listed" in text


async def test_a_trainer_that_names_its_tasks_gets_trends_and_a_weakness_keeps_its_address(
    tmp_path, monkeypatch
):
    def named(dice):
        return {"task": f"ticket-{dice.randrange(24)}", "seed": 7, "rigged": True}

    monkeypatch.setattr(diagnoses, "_KEPT_FOR", 0)
    async with (
        server("envrig_adapters.desk:Desk") as desk,
        dashboard_proxy(tmp_path / "db", desk) as front,
    ):
        hint = admin.CurriculumEntry(harness=await front.put(contract({"hint": "Go."})), weight=1)
        await front.admin.put_curriculum(admin.Curriculum(entries=[hint], bare_share=0.8))
        await train(front, 0, [f"early {n}" for n in range(40)], named)
        addresses = set(links(await source(front), "weakness"))
        await train(front, 1, [f"late {n}" for n in range(40)], named)
        said = await words(front)
        assert re.search(r"(improving|now level) Success is .* of \d+ uniform draws", said)
        assert re.search(r"\d+% to \d% has fallen (proven|likely) repair", said)
        # The careful clerk takes more steps than the careless one, on the same tasks.
        assert "wastes-steps" not in said

        monkeypatch.setattr(diagnoses, "_sample", lambda draws: [_numbers(draws[-1])] * 20)
        assert "None was found" in await words(front)
        assert addresses
        for address in addresses:
            assert re.search("no longer diagnosed.* Proof", await words(front, address))
    async with viewing(tmp_path / "db", ANY_PORT, None) as url:
        assert "does not show it" in await words(url, address)


def _numbers(draw):
    return [int(number) for number in draw.numbers.split(",")]


@pytest.mark.parametrize(
    ("rollouts", "expected"),
    [
        ([(True, 1, 2), (False, 0, 9)], True),
        ([(False, 0.3, 2), (False, 0.1 + 0.2, 9)], False),
        ([(False, -2, 2), (False, -3, 3), (False, -9, 9)], False),
        ([(True, 0.9, 2), (True, 0.5, 9)], False),
        ([(False, 0.5, 9), (False, 0, 2)], True),
        ([(False, 0.5, 2), (False, 0, 2)], True),
        ([(False, 0.5, 2), (False, 0.5, 9), (False, 0, 5)], True),
    ],
)
def test_a_group_whose_winners_merely_ended_sooner_is_not_mixed(rollouts, expected):
    """Each rollout is its success, its score and its steps."""
    group = [Rollout(0, *rollout) for rollout in rollouts]
    assert is_mixed(group, lambda rollout: rollout.last_row) == expected


async def test_every_page_agrees_on_which_groups_are_mixed(tally, tmp_path):
    plays = {
        "sooner": [[2], [1, 0]],
        "nearer": [[1, 1], [1]],
        "won": [[3], [1]],
        "same": [[1], [1]],
    }
    async with dashboard_proxy(tmp_path / "db", tally) as front:
        for group, rollouts in plays.items():
            digest = await front.put(contract({"hint": group}), name=group)
            for numbers in rollouts:
                async with await front.client.reset(task="3", harness=digest, group=group) as play:
                    for n in numbers:
                        await play.step("add", {"n": n})
                    await play.verify()
            mixed = group in ("nearer", "won")
            assert ("They part" in await words(front, "group", name=group)) == mixed
            assert ("See a winner" in await words(front, "harness", digest=digest)) == mixed
            failures = await words(front, "episodes", task="3", group=group, outcome="failure")
            assert ("its group mixed" in failures) == mixed
        assert "50% mixed, of the latest 4 groups" in await words(front)
        assert "only ended sooner" in await words(front, "group", name="sooner")
