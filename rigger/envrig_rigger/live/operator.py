"""The live rigger's link to the operator: it takes the steering, and reports its decisions."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Sequence

from envrig import Fault, RequestError, SetupError
from envrig.transport.admin import AdminConnection
from envrig.v1 import admin_pb2 as admin
from envrig_common.steering.file import LoadedSteering, SteeringFile
from envrig_common.steering.messages import of_environment
from envrig_rigger.live.proxies import FollowedProxy
from envrig_rigger.live.rigger import LiveRigger
from envrig_rigger.loop.decisions import Decision
from envrig_rigger.loop.steering import LoopSteering, send
from envrig_rigger.support.concurrency import together

_REPORT_SECONDS = 2.0
_RESEND_SECONDS = 2.0
_ANSWER_SECONDS = 30.0


class OperatorLink:
    """Keeps one rigger and its proxies in touch."""

    def __init__(self, rigger: LiveRigger) -> None:
        self._rigger = rigger
        self._steering: admin.EnvironmentSteering | None = None
        self._reported_at = -_REPORT_SECONDS

    async def take_steering(self) -> None:
        """That of the proxy on which the free checks run."""
        pool = self._rigger.pool

        async def ask(proxy: FollowedProxy) -> admin.Steering | None:
            if proxy.admin.address == pool.runner.admin.address:
                return (await proxy.admin.steering()).steering
            return None

        # Through `proxies`, which must notice if that proxy is away, so that another takes over.
        for _, steering in await self._rigger.proxies.ask_all(ask):
            if steering is None:
                continue
            if (own := of_environment(steering, pool.runner.info.name)) != self._steering:
                pool.steering = await LoopSteering.of(own, pool.runner.admin)
                self._steering = own

    async def report(self) -> None:
        if time.monotonic() - self._reported_at < _REPORT_SECONDS:
            return
        self._reported_at, proxies = time.monotonic(), self._rigger.proxies
        decisions = [await self._as_message(each) for each in self._rigger.pool.decisions.take()]
        request = admin.ReportRiggerRequest(env=proxies.env, decisions=decisions)
        await proxies.ask_all(lambda proxy: proxy.admin.call(request, admin.ReportRiggerResponse))

    async def _as_message(self, decision: Decision) -> admin.RiggerDecision:
        decided_at, kind, task, reason, harness, replaced = decision
        message = admin.RiggerDecision(decided_at=decided_at, task=task, kind=kind, reason=reason)
        install = self._rigger.pool.runner.install
        # A harness that was rejected may be one that no proxy takes.
        with contextlib.suppress(RequestError):
            if harness:
                message.harness, message.weakness = harness.name, harness.weakness
                if not task:
                    message.ladder, message.strength = harness.ladder, harness.strength
                message.harness_digest = await install(harness)
            if replaced:
                message.replaced, message.replaced_digest = replaced.name, await install(replaced)
        return message


async def keep_steered(
    file: SteeringFile,
    proxies: Callable[[], Sequence[AdminConnection]],
    warn: Callable[[str], None],
) -> None:
    """Keeps the file's last good content in force at every proxy, also at one that is new."""

    async def update(proxy: AdminConnection) -> None:
        try:
            async with asyncio.timeout(_ANSWER_SECONDS):
                if (await proxy.steering()).steering != file.loaded.steering:
                    await send(file.loaded, proxy)
        except (SetupError, RequestError) as error:
            warn(f"{proxy.address} does not follow {file.path}: {error}")
        except (Fault, TimeoutError):  # The rigger's rounds tell of a proxy that is away.
            pass

    async def check(loaded: LoadedSteering) -> None:
        for proxy in proxies():
            with contextlib.suppress(Fault, TimeoutError):
                async with asyncio.timeout(_ANSWER_SECONDS):
                    return await send(loaded, proxy, check_only=True)
        raise Fault("transport", "no proxy answers", retryable=True)

    async def complain(problem: str) -> None:
        warn(f"the last good steering stays in force:\n{problem}")

    async def resend() -> None:
        while True:
            await together(map(update, proxies()))
            await asyncio.sleep(_RESEND_SECONDS)

    await together([file.follow(check, complain), resend()])
