"""The soak benchmark's check. The benchmark itself takes minutes."""

import importlib
import random
import subprocess
import sys

import pytest

from support import ROOT, need

sys.path.append(str(ROOT / "benchmarks"))
from soak.memory import MOST_BYTES_AN_EPISODE, Processes, growth, probed
from soak.probe.sitecustomize import BOUNDS

KEEPER = """
import sys
kept = []
for line in sys.stdin:
    numbers = [float(n) for n in range(int(line))]
    kept += numbers * int(sys.argv[1])
    print(flush=True)
"""


@pytest.mark.parametrize("leaks", [True, False])
def test_a_process_that_keeps_one_number_for_each_episode_leaks(tmp_path_factory, leaks):
    need(sys.platform == "linux", "it needs Linux")
    folder, argv = tmp_path_factory.mktemp("soak"), [sys.executable, "-c", KEEPER, str(int(leaks))]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(argv, env=probed(folder), **pipes) as keeper:
        processes = Processes(keeper.pid, folder)
        for episodes in range(2000, 20_000, 2000):
            print(2000, file=keeper.stdin, flush=True)
            keeper.stdout.readline()
            processes.sample(episodes)
    assert len(processes.leaks()) == leaks


@pytest.mark.parametrize("jump_at", range(22_000, 60_000, 6000))
def test_a_jump_neither_counts_as_a_leak_nor_hides_one(jump_at):
    def sizes(leak):
        noise = random.Random(jump_at)
        at = range(20_000, 60_001, 2000)
        return {n: n * leak + 2**20 * (n >= jump_at) + noise.randrange(200_000) for n in at}

    assert growth(sizes(leak=0)) < MOST_BYTES_AN_EPISODE < growth(sizes(leak=40))


def test_the_caches_that_it_shrinks_exist():
    assert all(getattr(importlib.import_module(name), bound) > 0 for name, bound in BOUNDS.items())
