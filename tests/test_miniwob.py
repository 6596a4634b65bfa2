"""MiniWoB's real pages in real Chromium, through a real server and proxy."""

import asyncio
import contextlib
import os
import re
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest

import envrig
from support import FREE_PORTS, ROOT, alive, command, eventually, proxy, serving
from web_support import click, need_browser, refs

pytestmark = pytest.mark.outside


@pytest.fixture(scope="module", autouse=True)
def _browser():
    need_browser("miniwob")


@pytest.fixture(scope="module")
def backend():
    with serving("serve", "miniwob", *FREE_PORTS[:2]) as running:
        yield running


@pytest.fixture(scope="module")
async def client(backend):
    harness = str(ROOT / "examples/harnesses/lost-keystrokes.yaml")
    async with proxy(backend, harnesses=[harness]) as running:
        yield running.client


def quoted(episode):
    return re.findall(r'"(.*?)"', episode.observation.text.partition("\n")[0])


async def log_in(episode, words):
    for field, text in zip(refs(episode, "textbox"), words, strict=True):
        await episode.step("type", {"element": field, "text": text})
    return await click(episode, 'button "Login"')


async def test_a_pages_variants_are_held_out_together(client):
    splits = {task.id: task.split for task in await client.tasks("miniwob")}
    assert 10 < list(splits.values()).count("test") < 50
    variants = [(a, b) for a in splits for b in splits if b.startswith(f"{a}-")]
    assert variants
    assert [pair for pair in variants if splits[pair[0]] != splits[pair[1]]] == []


async def test_tasks_are_won_and_lost_four_at_once(client):
    async def play(episode, honest):
        async with episode:
            name, password = quoted(episode)
            step = await log_in(episode, [name, password if honest else "wrong"])
            return step.terminated, step.reward, await episode.verify()

    opening = (client.reset("miniwob", "login-user", seed=seed) for seed in range(4))
    episodes = await asyncio.gather(*opening)
    assert len({episode.observation.text for episode in episodes}) == 4
    results = await asyncio.gather(*map(play, episodes, [True, False, True, False]))
    told = [
        (over, reward, v.success, v.score, v.details["raw_reward"]) for over, reward, v in results
    ]
    assert told == [(True, 1, True, 1, 1), (True, 0, False, 0, -1)] * 2
    assert results[0][2].details["grader"] == "miniwob"
    assert results[0][2].details["version"]


@pytest.mark.slow
async def test_time_costs_nothing(client):
    async with await client.reset("miniwob", "click-button", seed=1) as episode:
        (label,) = quoted(episode)
        # The page's own limit is 10 seconds: pass it on the wall's clock and on the page's.
        await asyncio.gather(asyncio.sleep(11), *(episode.step("read") for _ in range(22)))
        assert (await click(episode, f'button "{label}"')).reward == 1


async def test_bare_links_and_icons_can_be_clicked(client):
    async with await client.reset("miniwob", "click-link", seed=1) as episode:
        assert (await click(episode, f'button "{quoted(episode)[0]}"')).reward == 1
    async with await client.reset("miniwob", "email-inbox", seed=1) as episode:
        assert "by Helena and click the trash" in episode.observation.text
        assert (await click(episode, r'\w+ "trash"')).reward == 1


@pytest.mark.slow
async def test_a_label_in_a_drawing_can_be_clicked(client):
    async with await client.reset("miniwob", "click-pie", seed=2) as episode:
        (label,) = quoted(episode)
        await click(episode, r'button "\+"')
        for _ in range(3):
            await episode.step("read")
        assert (await click(episode, f'button "{label}"')).reward == 1


@pytest.mark.slow
async def test_lists_and_suggestions_work(client):
    async with await client.reset("miniwob", "choose-list", seed=2) as episode:
        label = re.match(r"Select (.*) from the list", episode.observation.text)[1]
        await episode.step("select", {"element": refs(episode, "combobox")[0], "options": [label]})
        assert (await click(episode, "button")).reward == 1
    async with await client.reset("miniwob", "use-autocomplete", seed=1) as episode:
        await episode.step("type", {"element": refs(episode, "textbox")[0], "text": "Egy"})
        for keys in ("ArrowDown", "Enter"):
            await episode.step("press", {"keys": keys})
        assert (await click(episode, 'button "Submit"')).reward == 1


async def test_a_mistake_is_an_observation(client):
    async with await client.reset("miniwob", "enter-text", seed=0) as episode:
        (word,), (button,) = quoted(episode), refs(episode, "button")
        for tool, args in [
            ("click", {"element": "e999"}),
            ("click", {"element": f"{button} >> xpath=.."}),
            ("type", {"element": button, "text": "x"}),
            ("select", {"element": button, "options": ["x"]}),
            ("press", {"keys": "Control+NoSuchKey"}),
        ]:
            step = await episode.step(tool, args)
            assert (step.invalid, step.terminated) == (True, False), args
        await episode.step("type", {"element": refs(episode, "textbox")[0], "text": word})
        assert (await click(episode, "button")).reward == 1


async def test_an_unfinished_task_fails_and_a_fork_can_finish_it(client):
    async with await client.reset("miniwob", "enter-text", seed=3) as episode:
        typing = {"element": refs(episode, "textbox")[0], "text": quoted(episode)[0]}
        await episode.step("type", typing)
        async with await episode.fork() as twin:
            assert (await click(twin, "button")).reward == 1
        verdict = await episode.verify()
        assert (verdict.success, verdict.details["raw_reward"]) == (False, None)


@pytest.mark.parametrize("tries", [1, 2])
async def test_the_example_harness_rewards_checking_a_field(client, tries):
    async with await client.reset("miniwob", "enter-text", harness="lost-keystrokes") as episode:
        typing = {"element": refs(episode, "textbox")[0], "text": quoted(episode)[0]}
        for _ in range(tries):
            await episode.step("type", typing)
        await click(episode, "button")
        assert (await episode.verify()).success == (tries == 2)


@pytest.mark.slow
def test_it_passes_envrig_check(backend):
    result = command("check", backend.listen, timeout=380)
    assert result.returncode == 0, result.stdout + result.stderr


def descendants(pid):
    listed = subprocess.run(["pgrep", "-P", str(pid)], capture_output=True, text=True).stdout
    return [found for child in map(int, listed.split()) for found in (child, *descendants(child))]


def proc(pid, name):
    try:
        return Path(f"/proc/{pid}/{name}").read_bytes()
    except OSError:
        return b""


def browsers_of(server):
    flag = b"--remote-debugging-pipe"
    return [pid for pid in descendants(server.pid) if flag in proc(pid, "cmdline")]


@pytest.mark.slow
@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
async def test_the_browser_takes_a_screenshot_sees_no_variable_and_leaves_nothing(ending):
    # Not tmp_path, which is too long for the sockets that Chromium makes.
    with tempfile.TemporaryDirectory() as folder:
        variables = os.environ | {"TMPDIR": folder, "SERVER_MARK": "1"}
        flags = ["--option", "screenshots=true", *FREE_PORTS[:2]]
        with serving("serve", "miniwob", *flags, env=variables) as server:
            async with envrig.connect_async(server.listen) as client:
                (picture,) = (await client.reset("miniwob", "click-test")).observation.parts
                assert (picture.media_type, picture.data[:4]) == ("image/png", b"\x89PNG")
                started, browser = descendants(server.pid), browsers_of(server)[0]
                assert b"SERVER_MARK" in proc(server.pid, "environ")
                assert b"SERVER_MARK" not in proc(browser, "environ") + proc(browser, "cmdline")
                assert os.listdir(folder)
                server.send_signal(ending)
        await eventually(lambda: not any(map(alive, started)))
        assert not os.listdir(folder)


async def test_a_dead_browser_is_a_fault_and_the_next_episode_gets_another(backend, client):
    async with await client.reset("miniwob", "click-test") as episode:
        for browser in browsers_of(backend):
            with contextlib.suppress(ProcessLookupError):  # it ended with its parent
                os.kill(browser, signal.SIGKILL)
        with pytest.raises(envrig.Fault):
            await click(episode, "button")
    async with await client.reset("miniwob", "click-test") as episode:
        assert (await click(episode, "button")).reward == 1
