"""Counts what the faults have left behind, in the store, on the servers and among processes."""

import asyncio
import collections
import contextlib
import dataclasses
import sqlite3
import subprocess
import time
from collections.abc import Collection, Iterable
from pathlib import Path

import envrig
from chaos.cluster import PLACES, PROXY_LEASE, Member
from chaos.trainer import GROUP_PREFIX, Played
from envrig.trajectories import as_plain
from envrig.v1 import admin_pb2 as admin
from envrig_server.store.reader import open_reader


async def open_in_store(store: Path) -> int:
    """Those that stay open, once the leases of any that a killed rigger had have run out."""
    give_up_at = time.monotonic() + 2 * PROXY_LEASE
    query = """SELECT (SELECT count(*) FROM episodes WHERE ending = 0)
        + (SELECT count(*) FROM backend_episodes)"""
    with contextlib.closing(sqlite3.connect(store)) as db:
        while True:
            count: int = db.execute(query).fetchone()[0]
            if not count or time.monotonic() > give_up_at:
                return count
            await asyncio.sleep(0.5)


async def open_on_servers(servers: Iterable[Member]) -> int:
    """Each server must have all of its places free."""
    left = 0
    for server in servers:
        async with envrig.connect_async(server.child.listen) as client:
            resets = (client.reset(task="6", timeout=2) for _ in range(PLACES))
            opened = await asyncio.gather(*resets, return_exceptions=True)
            left += sum(isinstance(episode, BaseException) for episode in opened)
    return left


def compare_store(store: Path, played: Collection[Played]) -> dict[str, int]:
    with contextlib.closing(sqlite3.connect(store)) as db:
        (integrity,) = db.execute("PRAGMA integrity_check").fetchone()
    ids = {one.episode_id for one in played}
    given = collections.Counter(
        (one.episode_id, one.steps, repr(dataclasses.asdict(one.verdict))) for one in played
    )
    with open_reader(store) as reader:
        records = (
            as_plain(head, reader.steps(number))
            for number, head in reader.episodes(admin.ListTrajectoriesRequest())
            if head.HasField("verdict")
            and (head.episode_id in ids or head.group.startswith(GROUP_PREFIX))
        )
        stored = collections.Counter(
            (record["episode_id"], len(record["steps"]), repr(record["verdict"]))
            for record in records
        )
    return {
        "missing from the store": (given - stored).total(),
        "stored but not given": (stored - given).total(),
        "flaws in the store": int(integrity != "ok"),
    }


def still_running(pids: Collection[int]) -> int:
    listing = subprocess.run(["ps", "-A", "-o", "pid=,args="], capture_output=True, text=True)
    processes = (line.split(maxsplit=1) for line in listing.stdout.splitlines())
    # The command is looked at too, since the system may have given an id to another process.
    ours = (command for pid, command in processes if int(pid) in pids and "defunct" not in command)
    return sum("envrig_server" in command or "monty" in command for command in ours)
