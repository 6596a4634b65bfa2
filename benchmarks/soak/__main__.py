"""Plays many short episodes under `envrig up --rig`, and fails if a process leaks memory.

Every group is new, and the rigger writes harnesses throughout. The store and the caches are shrunk
so that they fill early. After the first third of the run, each process's allocated bytes are
sampled. Its growth is the lower of the slopes in the two halves of those samples, since a leak
shows in both and a table that doubles in only one. The run fails if that passes 16 bytes an
episode, if a process restarts, or on any fault.

It needs Linux and glibc.

PYTHONPATH=benchmarks python -m soak
"""

import argparse
import asyncio
import contextlib
import json
import os
import secrets
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import uvloop

import envrig
from envrig.protocol.limits import MIB
from envrig.transport.addresses import ANY_PORT
from envrig.transport.admin import AdminConnection
from envrig.transport.credentials import Credentials
from envrig_common.process import GRPC_SETTINGS, collect_garbage_seldom
from soak.memory import Processes, growth, probed
from soak.trainer import GROUP, Trainer

# The store fills early, so that dropping is part of the load.
_STORE_BYTES = 8 * MIB
_ROUNDS = 30
# The caches fill during these, so they are not measured.
_FIRST_ROUNDS = 10


@contextlib.contextmanager
def _up(token: str) -> Iterator[tuple[Processes, dict[str, str]]]:
    """Gives the command's processes, and its addresses."""
    env = f"{Path(__file__).resolve().with_name('environment.py')}:Doors"
    argv = [sys.executable, "-m", "envrig_cli", "up", env, "--rig", "--json", "--grace", "0"]
    argv += ["--listen", ANY_PORT, "--admin", ANY_PORT, "--http", ANY_PORT]
    argv += ["--limit", f"store_bytes={_STORE_BYTES}"]
    with tempfile.TemporaryDirectory(prefix="envrig-bench-") as folder:
        argv += ["--store", f"{folder}/store.db"]
        variables = probed(Path(folder)) | {"ENVRIG_ADMIN_TOKEN": token}
        with subprocess.Popen(argv, stdout=subprocess.PIPE, env=variables) as up:
            try:
                assert up.stdout is not None
                yield Processes(up.pid, Path(folder)), json.loads(up.stdout.readline())
            finally:
                up.send_signal(signal.SIGINT)


def _print_sizes(processes: Processes) -> None:
    print("         first MiB  last MiB  bytes an episode")
    for pid, sizes in processes.sizes.items():
        if len(sizes) > 2:
            first, *_, last = (size / MIB for size in sizes.values())
            print(f"{processes.roles[pid]:8}{first:10.2f}{last:10.2f}{growth(sizes):+18.1f}")


async def main(episodes: int) -> list[str]:
    groups, began, token = episodes // GROUP // _ROUNDS, time.monotonic(), secrets.token_hex()
    with _up(token) as (processes, addresses):
        async with (
            envrig.connect_async(addresses["listen"]) as client,
            AdminConnection(addresses["admin"], Credentials(token)) as admin,
        ):
            trainer = Trainer(client, admin)
            for done in range(1, _ROUNDS + 1):
                await trainer.play(range((done - 1) * groups, done * groups))
                if done >= _FIRST_ROUNDS:
                    await asyncio.to_thread(processes.wait_until_idle)
                    await asyncio.to_thread(processes.sample, done * groups * GROUP)
    _print_sizes(processes)
    print(
        f"{_ROUNDS * groups * GROUP:,} episodes in {time.monotonic() - began:.0f} s, under "
        f"{trainer.own_harnesses:,} harnesses of the trainer's and "
        f"{len(trainer.drawn_harnesses):,} of the rigger's"
    )
    unrigged = [] if trainer.drawn_harnesses else ["no harness of the rigger's was drawn"]
    return [*processes.leaks(), *processes.restarts(), *unrigged]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, default=60_000)
    os.environ.update(GRPC_SETTINGS)
    collect_garbage_seldom()
    sys.exit("\n".join(uvloop.run(main(parser.parse_args().episodes))) or 0)
