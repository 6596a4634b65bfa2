"""Plays episodes under faults, and then again without.

Scripted agents play a small environment through a proxy with three replicas. Half of the groups
draw from a curriculum, which a live rigger and an operator keep updating. The others are bare,
staged, chained, or under rules or code hooks. One episode in five is forked.

It exits with 1 if an episode was lost or differs from its second play, if a call took longer than
the time-outs allow, if a group got two draws or a held-out task, if the store lacks a verdict, or
if an episode or a process is left over.
"""

import argparse
import asyncio
import contextlib
import json
import os
import signal
import sys
import tempfile
import time
from pathlib import Path

import uvloop

import envrig
from chaos import audit
from chaos.cluster import Cluster, children_of
from chaos.faults import LONGEST_CALL_SECONDS, Faults
from chaos.trainer import Trainer, count_wrong_draws
from envrig.transport.admin import AdminConnection
from envrig_common.process import GRPC_SETTINGS


async def run(count: int, seed: int, folder: Path) -> bool:
    """Prints the report, and says whether all was well."""
    began, cluster = time.monotonic(), Cluster(folder)
    # Only a cancellation lets the frozen processes thaw, and then end.
    if task := asyncio.current_task():
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, task.cancel)
    async with contextlib.AsyncExitStack() as resources:
        await cluster.start(resources)
        enter, proxy = resources.enter_async_context, cluster.proxy
        operator = await enter(AdminConnection(proxy.child.admin))
        trainer = Trainer(await enter(envrig.connect_async(proxy.link.listen)), operator)
        await trainer.prepare()
        faults = Faults(cluster, seed)
        await cluster.wait_for_rigger()
        async with asyncio.TaskGroup() as group:
            group.create_task(trainer.train())
            group.create_task(trainer.update_curriculum())
            await faults.inflict(count)
            trainer.stop()
        await cluster.stop_rigger()
        calls, played = list(trainer.call_seconds), trainer.played.values()
        report = {
            "faults": dict(faults.done.most_common()),
            "episodes": len(played),
            "steps": sum(one.steps for one in played),
            "successes": sum(one.verdict.success for one in played),
            "curriculum updates by the operator": trainer.updates,
            "curriculum updates in all": (await operator.curriculum()).version,
            "seconds with faults": round(time.monotonic() - began),
            "longest call in seconds": round(max(calls), 1),
        }
        wrong = {
            "episodes lost": trainer.lost,
            "episodes that differ": await trainer.count_changed(),
            "calls past the limit": sum(seconds > LONGEST_CALL_SECONDS for seconds in calls),
            "wrong draws": count_wrong_draws([trainer]),
            "open in the store": await audit.open_in_store(cluster.store),
            "open on the servers": await audit.open_on_servers(cluster.servers),
        }
        for member in *cluster.servers, proxy:
            faults.pids.update(await children_of(member.child.process.pid))
        # So that the store holds only what it held when the verdicts were given.
        await proxy.child.process.kill()
    wrong |= audit.compare_store(cluster.store, played)
    wrong["processes left"] = audit.still_running(faults.pids)
    print(json.dumps(report | {"seconds": round(time.monotonic() - began)} | wrong, indent=2))
    return not any(wrong.values())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0, help="chooses their order and victims")
    arguments = parser.parse_args()
    os.environ.update(GRPC_SETTINGS)
    # The servers would warn of every fault.
    os.environ.setdefault("ENVRIG_LOG_LEVEL", "error")
    with tempfile.TemporaryDirectory(prefix="envrig-chaos-") as scratch:
        sys.exit(not uvloop.run(run(arguments.faults, arguments.seed, Path(scratch))))
