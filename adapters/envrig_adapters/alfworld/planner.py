"""Runs the planner in a process of its own, since it takes long and can only be killed."""

import asyncio
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from envrig_adapters.alfworld.engine import Engines
from envrig_adapters.alfworld.pruning import pruned
from envrig_adapters.shared.disk_cache import DiskEntry

_AT_ONCE = asyncio.Semaphore(os.cpu_count() or 1)


async def plan(game_file: str, commands: list[str], cache: bool) -> list[str]:
    """The commands that win the game, after these."""
    if not cache:
        return await _run_planner(game_file, commands, cache)
    question = "plan", await asyncio.to_thread(Path(game_file).read_bytes), commands
    entry = DiskEntry("alfworld", "fast-downward-textworld", question)
    if (found := entry.read()) is None:
        entry.write(found := await _run_planner(game_file, commands, cache))
    return list(found)


async def _run_planner(game_file: str, commands: list[str], cache: bool) -> list[str]:
    async with _AT_ONCE:
        # The native library prints, so the question and the answer go through a file.
        with tempfile.NamedTemporaryFile("w+") as file:
            print(json.dumps([game_file, commands, cache]), file=file, flush=True)
            with _start(file.name) as planner:
                try:
                    status = await asyncio.to_thread(planner.wait)
                finally:
                    planner.kill()
            if status:
                raise RuntimeError(f"the planner died (status {status})")
            file.seek(0)
            return list(json.load(file))


def _start(file: str) -> "subprocess.Popen[bytes]":
    """It stays in its worker's process group, and so ends with that."""
    argv = [sys.executable, "-P", "-c", f"from {__name__} import main; main()", file]
    return subprocess.Popen(argv, stdin=subprocess.DEVNULL)


def main() -> None:
    file = Path(sys.argv[1])
    game_file, commands, cache = json.loads(file.read_text())
    game = json.loads(Path(game_file).read_bytes())
    file.write_text(json.dumps(game | {"pddl_problem": pruned(game["pddl_problem"], commands)}))
    engine = Engines(cache).take()
    engine.start(str(file))
    for command in commands:
        engine.play(command)
    file.write_text(json.dumps(engine.plan()))
