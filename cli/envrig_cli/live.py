"""`rig --live`, and the process that `up --rig` runs it in."""

import asyncio
import contextlib
import dataclasses
import json
import logging
import os
import sys
import time
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING

from envrig import Error
from envrig.transport.credentials import Credentials
from envrig_cli import output
from envrig_cli.running import run_async
from envrig_common.process import Process, cancel_when_stdin_closes

if TYPE_CHECKING:
    from envrig_rigger.live.service import LiveJob
    from envrig_rigger.live.status import LiveStatus

_STATUS_SECONDS = 10.0
_RESTART_SECONDS = 5.0
log = logging.getLogger(__name__)


async def follow(job: "LiveJob", as_json: bool = False) -> None:
    """Prints each environment's status now and then, if it has changed."""
    from envrig_rigger.live.service import rig_live

    shown: dict[str, tuple[float, LiveStatus]] = {}

    def show(status: "LiveStatus") -> None:
        when, earlier = shown.get(status.env, (-_STATUS_SECONDS, None))
        if status != earlier and time.monotonic() - when >= _STATUS_SECONDS:
            shown[status.env] = time.monotonic(), status
            if as_json:
                output.print_json(dataclasses.asdict(status))
            else:
                output.say(str(status))

    await rig_live(job, show, output.warn_once())


@contextlib.asynccontextmanager
async def beside(admin: str, token: str, perturbations: list[str]) -> AsyncIterator[None]:
    """Keeps a rigger running in a process of its own, where it cannot hold up the proxy."""

    async def keep() -> None:
        while True:
            process = Process(__name__)
            try:
                process.stdin.write(json.dumps([admin, token, perturbations]).encode() + b"\n")
                status = await process.wait()
            finally:
                await process.kill()
            log.warning("the rigger exited with status %d; restarting", status)
            await asyncio.sleep(_RESTART_SECONDS)

    keeper = asyncio.create_task(keep())
    try:
        yield
    finally:
        keeper.cancel()
        await asyncio.wait([keeper])


async def _run_for_parent() -> None:
    from envrig_rigger.live.service import LiveJob
    from envrig_rigger.options import RigOptions

    # The rigger's work can wait, and the trainer's steps cannot.
    os.nice(5)
    admin, token, perturbations = json.loads(sys.stdin.readline())
    task = asyncio.current_task()
    assert task is not None
    cancel_when_stdin_closes(task)
    with contextlib.suppress(asyncio.CancelledError):
        options = RigOptions(perturbations=perturbations)
        await follow(LiveJob(admins=[admin], credentials=Credentials(token), options=options))


if __name__ == "__main__":
    try:
        run_async(_run_for_parent())
    except Error as error:
        output.complain(str(error))
        sys.exit(1)
