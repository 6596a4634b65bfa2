"""Plays many short episodes under `envrig up --rig`, and fails if a process's memory keeps growing.

Every group is new, and so are most harnesses. It needs Linux's /proc.

python benchmarks/soak.py
"""

import argparse
import asyncio
import contextlib
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import uvloop

import envrig
from envrig.protocol.limits import MIB
from envrig.transport.addresses import ANY_PORT
from envrig.transport.admin import AdminConnection
from envrig_common.process import GRPC_SETTINGS, collect_garbage_seldom
from soak_env import TASKS

_GROUP = 8
_GROUPS_AT_ONCE = 64
# One group in this many gets a new harness from the trainer, and one of those in eight has a hook.
_OWN_HARNESS_EVERY = 16
_HOOK_EVERY = 8 * _OWN_HARNESS_EVERY
# The store fills early, so that dropping is part of the load.
_STORE_BYTES = 64 * MIB
_SAMPLES = 200
# Memory at a point is the lowest of this many samples before it. A leak raises that. The rigger's
# batches, which take up to a third more for a few seconds, do not.
_WINDOW = 20
_MOST_GROWTH = 0.05
# A hook's worker has about 1 MiB in all, so that a dozen pages are 5% of it.
_IGNORED_GROWTH_MIB = 1
_ROLES = {"envrig_cli": "proxy", "envrig_server": "server", "envrig_cli.live": "rigger"}


class Processes:
    """Samples the memory and the CPU time of a process and all its descendants.

    Pages of files are left out, since the kernel may drop them at any time, and so hide a leak.
    """

    def __init__(self, root: int) -> None:
        self._root = root
        self.roles: dict[int, str] = {}
        self.samples: list[dict[int, int]] = []
        self.cpu_seconds: dict[int, float] = {}

    def sample(self) -> None:
        stats: dict[int, list[str]] = {}
        for file in Path("/proc").glob("[0-9]*/stat"):
            with contextlib.suppress(OSError):
                stats[int(file.parent.name)] = file.read_text().rpartition(")")[2].split()
        ours, resident = [self._root], {}
        for pid in ours:
            ours += [child for child, fields in stats.items() if int(fields[1]) == pid]
            with contextlib.suppress(OSError):
                argv = Path(f"/proc/{pid}/cmdline").read_text().split("\0")
                self.roles[pid] = next((_ROLES[a] for a in argv if a in _ROLES), "worker")
                _, pages, of_files, *_ = map(int, Path(f"/proc/{pid}/statm").read_text().split())
                resident[pid] = (pages - of_files) * os.sysconf("SC_PAGE_SIZE")
                ticks = int(stats[pid][11]) + int(stats[pid][12])
                self.cpu_seconds[pid] = ticks / os.sysconf("SC_CLK_TCK")
        self.samples.append(resident)

    def mebibytes(self, pid: int, share: float) -> float | None:
        """Its memory once this share of the run was over, or None if it did not run then."""
        window = self.samples[: round(share * len(self.samples))][-_WINDOW:]
        sizes = [sample[pid] for sample in window if pid in sample]
        return min(sizes) / MIB if sizes else None

    def peak_mebibytes(self, pid: int) -> float:
        return max(sample.get(pid, 0) for sample in self.samples) / MIB


class Trainer:
    """Plays groups, most of them drawn from the curriculum."""

    def __init__(self, client: envrig.AsyncClient, admin: AdminConnection) -> None:
        self._client = client
        self._admin = admin
        self._chance = random.Random(0)
        self.own_harnesses = 0
        self.drawn_harnesses: set[str] = set()

    async def play_group(self, number: int) -> None:
        where: dict[str, Any] = {"group": f"group {number}"}
        if number % _OWN_HARNESS_EVERY == 0:
            harness = await self._admin.put_harness(_harness(number), unlisted=True)
            where |= {"task": str(number % TASKS), "seed": number, "harness": harness.digest}
            self.own_harnesses += 1
        # Groups all fail, are mixed, or all succeed, so that the rigger eases, keeps and hardens.
        skill = self._chance.choice([0, 0, 0.5, 1])
        await asyncio.gather(*(self._play(where, skill) for _ in range(_GROUP)))

    async def _play(self, where: dict[str, Any], skill: float) -> None:
        async with await self._client.reset(**where) as episode:
            if episode.draw and episode.draw.harness_digest:
                self.drawn_harnesses.add(episode.draw.harness_digest)
            if self._chance.random() < skill and "code is" in (text := episode.observation.text):
                await episode.step("unlock", {"code": text.partition("code is ")[2][:8]})
            await episode.step("enter")
            await episode.verify()


def _harness(number: int) -> str:
    when = {"tool": "unlock", "args": {"code": f"^{number}x+$"}}
    contract: dict[str, Any] = {"rules": [{"when": when, "block": "Jammed."}, {"append": "Hurry."}]}
    if number % _HOOK_EVERY == 0:
        contract["code"] = f"def on_action(action, context):\n    context['memory']['n'] = {number}"
    return json.dumps({"name": f"soak-{number}", "layers": [{"contract": contract}]})


@contextlib.contextmanager
def _up() -> Iterator[tuple[int, dict[str, str]]]:
    """Gives the command's process id, and its addresses."""
    env = f"{Path(__file__).resolve().with_name('soak_env.py')}:Doors"
    argv = [sys.executable, "-m", "envrig_cli", "up", env, "--rig", "--json", "--grace", "0"]
    argv += ["--listen", ANY_PORT, "--admin", ANY_PORT, "--http", ANY_PORT]
    argv += ["--limit", f"store_bytes={_STORE_BYTES}"]
    with (
        tempfile.TemporaryDirectory(prefix="envrig-bench-") as folder,
        subprocess.Popen([*argv, "--store", f"{folder}/store.db"], stdout=subprocess.PIPE) as up,
    ):
        try:
            assert up.stdout is not None
            yield up.pid, json.loads(up.stdout.readline())
        finally:
            up.send_signal(signal.SIGINT)


def _report(processes: Processes) -> list[str]:
    """Prints each process's memory, and returns what is wrong."""
    problems = []
    print("MiB at      25%    50%    75%   100%   peak  growth  CPU s")
    for pid, role in processes.roles.items():
        sizes = [processes.mebibytes(pid, share) for share in (0.25, 0.5, 0.75, 1)]
        if (half := sizes[1]) and (end := sizes[3]):
            peak = processes.peak_mebibytes(pid)
            cells = "".join(f"{size or 0:7.1f}" for size in [*sizes, peak])
            print(f"{role:8}{cells}{end / half - 1:+8.1%}{processes.cpu_seconds[pid]:7.0f}")
            if end - half > max(half * _MOST_GROWTH, _IGNORED_GROWTH_MIB):
                problems.append(f"the {role} grew by {end / half - 1:.1%} over the second half")
    for role in _ROLES.values():
        if (started := list(processes.roles.values()).count(role)) != 1:
            problems.append(f"the {role} started {started} times")
    return problems


async def main(episodes: int) -> list[str]:
    groups, began = episodes // _GROUP, time.monotonic()
    numbers = iter(range(groups))

    async def play_on() -> None:
        for number in numbers:
            await trainer.play_group(number)
            if number % max(1, groups // _SAMPLES) == 0:
                processes.sample()

    with _up() as (pid, addresses):
        processes = Processes(pid)
        async with (
            envrig.connect_async(addresses["listen"]) as client,
            AdminConnection(addresses["admin"]) as admin,
        ):
            trainer = Trainer(client, admin)
            await asyncio.gather(*(play_on() for _ in range(_GROUPS_AT_ONCE)))
        processes.sample()
    problems, played = _report(processes), groups * _GROUP
    cpu_seconds = sum(processes.cpu_seconds.values()) + time.process_time()
    print(
        f"{played:,} episodes in {time.monotonic() - began:.0f} s, "
        f"{played / cpu_seconds:.0f} for each second of CPU, under {trainer.own_harnesses:,} "
        f"harnesses of the trainer's and {len(trainer.drawn_harnesses):,} of the rigger's"
    )
    return problems + ["no harness of the rigger's was drawn"] * (not trainer.drawn_harnesses)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, default=500_000)
    os.environ.update(GRPC_SETTINGS)
    collect_garbage_seldom()
    sys.exit("\n".join(uvloop.run(main(parser.parse_args().episodes))) or 0)
