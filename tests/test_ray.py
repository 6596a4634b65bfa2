"""`up --ray`, on a real cluster of two nodes on this machine."""

import asyncio
import importlib.util
import json
import os
import shutil
import signal
import subprocess
import sys

import pytest

from envrig_common.config import ServerConfig
from envrig_server.host.surroundings import Surroundings
from support import (
    FREE_PORTS,
    ROOT,
    alive,
    command,
    described,
    eventually,
    fake,
    need,
    need_namespaces,
    serving,
    site,
)

pytestmark = pytest.mark.outside
NODE = {"num_cpus": 2, "memory": 2 << 30, "object_store_memory": 100 << 20}


@pytest.fixture(scope="module")
def cluster():
    need(importlib.util.find_spec("ray"), "pip install '.[ray]'")
    from ray.cluster_utils import Cluster

    cluster = Cluster(initialize_head=True, head_node_args=NODE | {"include_dashboard": False})
    yield cluster
    cluster.shutdown()


@pytest.mark.slow
async def test_a_node_is_taken_away_and_no_episode_is_lost(cluster, tmp_path):
    async def server_pids():
        episodes = [await front.client.reset(task="3") for _ in range(2)]
        pids = {int((await e.step("where")).observation.text.split()[0]) for e in episodes}
        await asyncio.gather(*(episode.close() for episode in episodes))
        return pids

    async def play(episode):
        while not episode.done:
            await episode.step("add", {"n": 1})
            if episode.steps == 4:
                await halfway.wait()
                await node_is_gone.wait()
        return (await episode.verify()).details["trail"]

    async def has_two_servers(but_not):
        pids = await server_pids()
        return len(pids) == 2 and not pids >= but_not

    second = cluster.add_node(**NODE)
    halfway, node_is_gone = asyncio.Barrier(41), asyncio.Event()
    flags = ["--ray", cluster.address, "--replicas", 2, "--cpus", 1, "--memory-mib", 256]
    flags += ["--max-episodes", 100, "--store", tmp_path / "db", *FREE_PORTS]
    with serving("up", fake("Unruly"), *flags) as up:
        async with site(up.listen, up.admin) as front:
            assert (await described(front, "unruly")).max_episodes == 200
            before = await server_pids()
            episodes = [await front.client.reset(task="9") for _ in range(40)]
            playing = asyncio.gather(*map(play, episodes))
            await halfway.wait()
            await asyncio.to_thread(cluster.remove_node, second, allow_graceful=False)
            await eventually(lambda: sum(map(alive, before)) == 1)
            node_is_gone.set()
            assert await playing == [[1] * 9] * 40
            # Ray starts the lost one again on the node that is left, and likewise a dead server.
            await eventually(lambda: has_two_servers(before), patience=120)
            os.kill(min(moved := await server_pids()), signal.SIGKILL)
            await eventually(lambda: has_two_servers(moved), patience=120)
            last = await server_pids()
    await eventually(lambda: not any(map(alive, last)))


def test_a_server_that_cannot_start_says_why(cluster, tmp_path):
    flags = ["--option", "levels=Nowhere", "--store", tmp_path / "db", *FREE_PORTS]
    result = command("up", "babyai", "--ray", cluster.address, *flags)
    assert (result.returncode, "there is no level 'Nowhere'" in result.stderr) == (1, True)
    assert "need --ray" in command("up", "babyai", "--replicas", 2).stderr


READER = """
import os
from pathlib import Path
from fakes import Tally

class Reader(Tally):
    environment_variables = ("READER_HOME",)

    def __init__(self, corpus: Path, more: list[Path], word, judge_key_variable="JUDGE_KEY"):
        super().__init__()
        files = [path.read_text() for path in (corpus, *more, Path(os.environ["READER_HOME"]))]
        keys = [os.environ.get(name) for name in (judge_key_variable, "UNRELATED_KEY")]
        self.instructions = repr([files, word, keys])
"""


async def test_paths_and_the_environments_variables_reach_the_actor(cluster, tmp_path):
    (tmp_path / "reader.py").write_text(READER)
    for name in "abc":
        (tmp_path / name).write_text(name.upper())
    path = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(ROOT / "tests")]))
    variables = {"READER_HOME": "c", "JUDGE_KEY": "key", "UNRELATED_KEY": "x", "PYTHONPATH": path}
    flags = ["--option=corpus=a", "--option=more=a,b", "--option=word=a", "--ray", cluster.address]
    settings = {"cwd": tmp_path, "env": os.environ | variables}
    with serving("up", "reader:Reader", *flags, *FREE_PORTS, **settings) as up:
        async with site(up.listen, up.admin) as front:
            said = (await described(front, "reader")).instructions
    assert said == repr([["A", "A", "B", "C"], "a", ["key", None]])


def test_paths_still_lead_somewhere_on_a_node_without_the_working_folder(tmp_path, monkeypatch):
    (home := tmp_path / "home").mkdir()
    (tmp_path / "corpus").mkdir()
    (tmp_path / "mine.py").touch()
    (home / "airline").touch()
    monkeypatch.chdir(home)
    monkeypatch.setattr(os, "environ", dict(os.environ))
    options = {"corpus": "../corpus", "domain": "airline"}
    config = ServerConfig(env="envharness:../mine.py:Mine", options=options)
    surroundings = Surroundings.of(config)
    monkeypatch.chdir(ROOT)
    shutil.rmtree(home)
    moved = surroundings.enter(config)
    assert moved.env == f"envharness:{tmp_path.resolve()}/mine.py:Mine"
    assert moved.options == {"corpus": f"{tmp_path.resolve()}/corpus", "domain": "airline"}


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_two_proxies_and_a_rigger_lose_nothing_with_one_of_three_hosts():
    need_namespaces()
    variables = os.environ | {"PYTHONPATH": str(ROOT / "benchmarks")}
    report = json.loads(subprocess.check_output([sys.executable, "-m", "scale_out"], env=variables))
    assert min(report["servers killed"], report["episodes"]) > 0
