"""The dashboard and the rigger's report, as an operator meets them in real Chromium."""

import asyncio
import importlib.util
import re
import shutil
import sqlite3
import sys
from urllib.parse import urlsplit

import pytest

from dashboard_story import dashboard_proxy, plateau_story, story, train_on_chance
from envrig.harness.load import load_text
from envrig.transport.addresses import ANY_PORT
from envrig_server.dashboard import rigger
from envrig_server.dashboard.view import viewing
from rigger_support import rig_vault
from support import need, output_of

pytestmark = pytest.mark.outside
# Whatever sticks out of the screen, and each word that a line could hold and yet is split.
LAYOUT_FAULTS = """() => {
  document.querySelectorAll("details").forEach((fold) => (fold.open = true));
  const faults = [], width = document.documentElement.clientWidth;
  for (const each of document.querySelectorAll("html, main *:not(svg *)")) {
    const box = each.getBoundingClientRect();
    const clips = getComputedStyle(each).overflowX !== "visible";
    const isCut = clips && each.scrollWidth > each.clientWidth + 1;
    if (box.right > width + 1 || box.left < -1 || isCut) faults.push(each.outerHTML.slice(0, 120));
  }
  const texts = document.createTreeWalker(document.querySelector("main"), NodeFilter.SHOW_TEXT);
  while (texts.nextNode()) {
    const range = document.createRange(), node = texts.currentNode;
    for (const word of node.data.matchAll(/[A-Za-z]{2,24}/g)) {
      range.setStart(node, word.index);
      range.setEnd(node, word.index + word[0].length);
      const lines = [...range.getClientRects()];
      if (lines.length > 1 || lines.some((line) => line.right > width)) faults.push(word[0]);
    }
  }
  return faults;
}"""


@pytest.fixture(scope="module")
async def browser():
    chromium = need(shutil.which("chromium"), "apt-get install chromium")
    need(importlib.util.find_spec("playwright"), "pip install playwright")
    from playwright.async_api import async_playwright

    async with async_playwright() as driver:
        yield await driver.chromium.launch(executable_path=chromium)


@pytest.fixture
async def page(browser):
    async with await browser.new_context(viewport={"width": 1280, "height": 720}) as context:
        yield await context.new_page()


@pytest.fixture(scope="module")
async def told(browser, tmp_path_factory):
    async with story(folder := tmp_path_factory.mktemp("story")) as front:
        front.folder = folder
        yield front


@pytest.fixture(scope="module")
async def climbed(browser, tmp_path_factory):
    async with plateau_story(tmp_path_factory.mktemp("ladders")) as front:
        yield front


async def text(page, selector="main"):
    return await page.locator(selector).first.inner_text()


async def follow(page, name, within="main"):
    await page.locator(within).get_by_role("link", name=name).first.click()


async def test_the_first_screen_says_whether_it_learns_and_what_the_rigger_does(
    page, told, monkeypatch
):
    monkeypatch.setattr(rigger, "SILENT_SECONDS", 3600)
    for size in ({"width": 1280, "height": 720}, {"width": 390, "height": 700}):
        await page.set_viewport_size(size)
        await page.goto(told.dashboard)
        for answer in ("#progress b", "#rigger b"):
            box = await page.locator(answer).first.bounding_box()
            assert box["y"] + box["height"] < size["height"]
    assert re.search(r"now level\s+Success is \d+% \(\d+ to \d+\)", await text(page, "#progress"))
    assert "It is running" in await text(page, "#rigger")
    assert re.search(
        r"succeeds in \d+ of \d+|has not played|on other tasks", await text(page, ".decisions")
    )
    assert await page.locator(".pill", has_text="has fallen").count()
    assert "ticket-29" in await text(page, "p:has-text('bans the tasks')")
    monkeypatch.setattr(rigger, "SILENT_SECONDS", 0)
    await page.locator("#rigger", has_text="It is stopped").wait_for()


@pytest.mark.slow
async def test_only_an_agent_that_learns_shows_a_trend(page, tally, tmp_path):
    async def answer(name, chance_at):
        async with dashboard_proxy(tmp_path / f"{name}.db", tally) as front:
            await train_on_chance(front, name, chance_at)
            await page.goto(front.dashboard)
            return await text(page, "#progress b")

    unchanging = [await answer(f"run-{seed}", lambda _: 0) for seed in range(20)]
    assert unchanging.count("No clear change") >= 19
    assert await answer("learner", lambda progress: progress) == "Yes, it is improving"


async def test_a_pause_takes_no_room_in_the_curve(page, told, tmp_path):
    async def dots(store):
        async with viewing(store, ANY_PORT, None) as url:
            await page.goto(url)
            return await page.locator(".chart circle").evaluate_all(
                "all => all.map(d => d.cx.baseVal.value)"
            )

    with (
        sqlite3.connect(told.folder / "store.db") as live,
        sqlite3.connect(tmp_path / "s.db") as copy,
    ):
        live.backup(copy)
        before = await dots(tmp_path / "s.db")
        copy.execute("UPDATE episodes SET opened_at = opened_at + 43200 WHERE number > 600")
    assert await dots(tmp_path / "s.db") == before
    assert len(before) > 3
    assert "The proxy is stopped" in await text(page)


async def test_a_weakness_leads_to_the_step_at_fault_and_to_its_harnesses(page, told):
    await page.goto(told.dashboard)
    await follow(page, "gives-up-after-error")
    await follow(page, re.compile(r"^[\d,]+$"), "table")
    assert "Error 429" in await text(page, ".at-fault")
    assert await page.locator(".at-fault").evaluate("step => step.matches(':target')")
    await page.go_back()
    await follow(page, re.compile("^hint-"), "h2:has-text('Harnesses aimed') + *")
    content = await text(page, "pre.file")
    assert "\n  - contract:" in content
    assert load_text(content, "").digest == page.url.partition("digest=")[2].replace("%3A", ":")
    assert "aimed at the weakness gives-up-after-error" in await text(page)
    await follow(page, re.compile("^ticket-"), "table")
    assert (await text(page, "h1")).startswith("Task ticket-")


async def test_a_harness_says_what_its_winners_did_and_shows_where_they_part(page, told):
    await page.goto(told.dashboard)
    await follow(page, "outage")
    assert re.search(r"Its (winners|losers) ", await text(page))
    await follow(page, "See a winner beside a loser")
    assert await page.locator(".parting > div > h3 .pill").all_inner_texts() == [
        "success",
        "failure",
    ]
    await page.goto(f"{told.dashboard}/group?env=unruly&name=g")
    assert await text(page, "h2") == "They part at step 3"
    winner, loser = await page.locator(".parting > div").all()
    assert (await winner.bounding_box())["y"] == (await loser.bounding_box())["y"]
    assert [await text(side, ".said") for side in (winner, loser)] == ["Total: 3.", "Total: 6."]


async def test_an_episode_shows_what_the_harness_changed_and_the_rest_once(page, told):
    requested = []
    page.on("request", lambda request: requested.append(request.url))
    await page.goto(told.dashboard)
    await follow(page, "unruly", "nav")
    await follow(page, "Episodes", "nav")
    await page.get_by_label("Search").fill("<script>")
    await page.get_by_label("Outcome").select_option("success")
    await page.get_by_role("button", name="Show").click()
    assert await text(page, "#totals") == "1 episode: 1 of 1 succeeded (100%)."
    await page.get_by_role("link", name="1", exact=True).click()
    start, hostile, picture, last = await page.locator(".step").all()
    assert "The harness played add" in await start.inner_text()
    assert ["<script>" in said for said in await hostile.locator(".said").all_inner_texts()] == [
        True
    ]
    assert await page.locator("main script, img[onerror]").count() == 0
    assert await picture.locator("img").evaluate("image => image.naturalWidth") == 8
    assert [await text(last, mark) for mark in ("del", "ins")] == ["Total", "Sum"]
    assert '"with": "Sum"' in await text(last, ".fired")
    assert all(url.startswith((told.dashboard, "data:")) for url in requested)
    await page.goto(f"{told.dashboard}/episodes?outcom=success")
    assert "did you mean 'outcome'" in await text(page)


async def test_every_link_leads_somewhere_and_every_page_fits_a_phone(page, told):
    await page.set_viewport_size({"width": 390, "height": 700})
    waiting, visited, papers = [f"{told.dashboard}/", f"{told.dashboard}/?env=unruly"], {}, set()
    while waiting:
        url = waiting.pop(0)
        kind = urlsplit(url).path, "unruly" in url
        if url in visited.setdefault(kind, []) or len(visited[kind]) >= 3:
            continue
        visited[kind].append(url)
        assert (await page.goto(url)).ok, url
        assert not re.search("No episode matches|There is none\\.", await text(page)), url
        assert await page.locator(".terms dfn").count(), url
        assert await page.evaluate(LAYOUT_FAULTS) == [], url
        hrefs = await page.locator("main a").evaluate_all("all => all.map(a => a.href)")
        waiting += [href.partition("#")[0] for href in hrefs]
    assert len({path for path, _ in visited if not path.endswith("/ladder")}) == 8
    for scheme in ("light", "dark"):
        await page.emulate_media(color_scheme=scheme)
        papers.add(await page.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert len(papers) == 2


@pytest.mark.slow
async def test_a_plateau_shows_its_ladders_and_proves_what_they_bring_out(page, climbed):
    await page.set_viewport_size({"width": 390, "height": 700})
    await page.goto(climbed.dashboard)
    card = page.locator("#ladders .card", has=page.get_by_role("link", name="pages"))
    strengths = await card.locator("g.strength title").all_text_contents()
    assert strengths[-1] < strengths[0]
    assert await card.locator("g.harnessed circle").count() == len(strengths)
    assert await page.locator("tr:has-text('against') td:first-child").all_inner_texts() == [
        "stops-reading"
    ]
    for name, shows in [
        ("stops-reading", r'(?s)reading only the first part fails.*winners \w+ "read_more"'),
        ("pages", r"Its rungs"),
        (r"pages-\w+", r"It is the rung of strength 1 "),
        ("Decisions", r"retuned pages from strength 1 to 0\.\d+"),
    ]:
        assert await page.evaluate(LAYOUT_FAULTS) == [], page.url
        await follow(page, re.compile(f"^{name}$"))
        assert re.search(shows, await text(page)), name
    assert await page.evaluate(LAYOUT_FAULTS) == []
    await page.goto(f"{climbed.dashboard}/weakness?name=stops-reading")
    winner, loser = await page.locator(".parting > div").all_inner_texts()
    assert winner.count("read_more") > loser.count("read_more")


async def test_the_refresh_keeps_a_chosen_filter_and_the_focus(page, climbed):
    async def refresh(group):
        async with await climbed.client.reset(task="bill-3", group=group) as episode:
            await episode.verify()
        await page.locator(f"a[href$='name={group}']").first.wait_for()

    async def has_focus(locator):
        return await locator.evaluate("each => each === document.activeElement")

    await page.goto(f"{climbed.dashboard}/episodes")
    outcome, task = page.get_by_label("Outcome"), page.locator("input[name=task]")
    await outcome.select_option("failure")
    await task.press_sequentially("bill")
    await refresh("first")
    await page.keyboard.type("-3")
    link = page.get_by_role("link", name="Earlier episodes")
    for place, each in enumerate([page.get_by_role("link", name="Decisions"), link]):
        await each.focus()
        await refresh(f"then{place}")
        assert await has_focus(each)
    assert (await outcome.input_value(), await task.input_value()) == ("failure", "bill-3")
    await page.get_by_role("button", name="Show").click()
    await page.wait_for_url("**task=bill-3*")
    assert set(await page.locator("td[data-heading=Task]").all_inner_texts()) == {"bill-3"}


async def test_an_empty_page_tells_how_to_begin_refreshes_itself_and_sees_its_proxy_stop(
    page, tally, tmp_path
):
    (steering := tmp_path / "steer.yaml").write_text("environments: {}")
    async with dashboard_proxy(tmp_path / "store.db", tally, steering=str(steering)) as front:
        await page.goto(front.dashboard)
        command, code = await page.locator("pre.file").all_inner_texts()
        assert front.listen in command
        await output_of("sh", "-c", command, stdin="/verify\n")
        await output_of(sys.executable, "-c", code)
        await page.locator(".figures", has_text=re.compile(r"^2episodes")).wait_for()
        steering.write_text("environments:\n  tally: {wieght: 1}")
        await page.locator(".warning", has_text="steer.yaml:2").wait_for()
    await page.locator(".warning", has_text="server is stopped").wait_for()
    assert "Not known" in await text(page, "#rigger")


@pytest.mark.slow
async def test_a_profile_fits_a_phone_and_its_chart_leads_to_the_failures(page, tmp_path):
    await page.set_viewport_size({"width": 390, "height": 700})
    await output_of("envrig", "demo", "--out", tmp_path)
    await page.goto((tmp_path / "report.html").as_uri())
    assert await page.evaluate(LAYOUT_FAULTS) == []
    await follow(page, "lost-reply")
    assert "504: gateway timeout" in await text(page, ":target .fired")


@pytest.mark.slow
async def test_the_report_agrees_with_itself_and_fits_a_phone(page, vaults, told, tmp_path):
    await page.set_viewport_size({"width": 390, "height": 700})
    runs = await asyncio.gather(
        rig_vault(vaults, "Dawdler", tmp_path / "vault", task_count=6),
        rig_vault(told, "envrig_adapters.desk:Clerk", tmp_path / "desk", env="desk", task_count=4),
    )
    for results in runs:
        await page.goto((tmp_path / results.env / "report.html").as_uri())
        assert await page.evaluate(LAYOUT_FAULTS) == []
        assert "A task is kept if it is within the band" in await text(page)
        assert "A harness changes where the agent starts" in await text(page)
        for record in results.records:
            if record.kept:
                assert record.kept.tally.rate in results.options.band
            else:
                fate = "drawn all the same" if record.task in results.rare else "Dropped"
                for row in (".plot", "tr"):
                    own = page.locator(row, has=page.get_by_text(record.task, exact=True)).last
                    if row == "tr" or record.bare.scored:
                        assert f"{fate}: {record.dropped}" in await own.inner_text()
        for wins, total, finding in re.findall(r"(\d+) of (\d+), (too \w+)", await text(page)):
            assert int(wins) / int(total) not in results.options.band, finding
        aimed = await page.locator(".weakness .aimed").all_inner_texts()
        for name, uses in results.harnesses.items():
            for record, _ in uses:
                assert any(
                    name in line and record.task in line.split(" on ")[1].split(", ")
                    for line in aimed
                )
            pills = await page.locator(f"[id='{name}'] h3 .pill").all_inner_texts()
            assert set(pills) == {variant.candidate.weakness for _, variant in uses}
        slow = re.findall(r"It took (\d+) steps, and the quickest success (\d+)", await text(page))
        assert all(int(took) >= 1.5 * int(quickest) for took, quickest in slow)
        assert bool(slow) == any(weakness.name == "wastes-steps" for weakness in results.weaknesses)
