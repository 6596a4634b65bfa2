"""Validates harness files as a proxy would, without serving them."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from envrig.harness.document import HarnessError
from envrig.harness.fields import Problem
from envrig.harness.legs import lay_out
from envrig.harness.load import LoadedHarness, harness_files, load_paths
from envrig.harness.schema import Contract
from envrig.protocol.limits import Limits
from envrig_common.config import ProxyConfig
from envrig_server.harness.sandbox import CodeError, HookSandbox
from envrig_server.proxy.backends.backend import Backends, connect_backends
from envrig_server.proxy.harness_fit import HarnessFit


@dataclass(frozen=True)
class HarnessCheck:
    """What `envrig check` found in one harness file."""

    file: str
    name: str | None
    digest: str | None
    problems: list[str]


async def check_files(
    paths: Sequence[str], against: ProxyConfig | None, limits: Limits
) -> list[HarnessCheck]:
    """Checks each file. With `against`, a harness must also fit that proxy's backends."""
    async with contextlib.AsyncExitStack() as resources:
        sandbox = resources.enter_context(contextlib.closing(HookSandbox(limits)))
        backends = None
        if against:
            backends = await resources.enter_async_context(connect_backends(against))
        files = harness_files(paths)
        checks = [await _check_file(file, backends, sandbox, limits) for file in files]
    if len(files) > 1 and not any(check.problems for check in checks):
        load_paths(files, limits)  # for names that clash
    return checks


async def _check_file(
    file: Path, backends: Backends | None, sandbox: HookSandbox, limits: Limits
) -> HarnessCheck:
    try:
        (harness,) = load_paths([file], limits)
        mistakes = _code_mistakes(harness, sandbox)
        if backends:
            mistakes += await HarnessFit(backends).misfits_anywhere(harness.spec)
        harness.reject(mistakes)
    except HarnessError as error:
        return HarnessCheck(str(file), None, None, str(error).split("\n"))
    return HarnessCheck(str(file), harness.name, harness.digest, [])


def _code_mistakes(harness: LoadedHarness, sandbox: HookSandbox) -> list[Problem]:
    layers = {layer.location: layer.spec for leg in lay_out(harness.spec) for layer in leg.layers}
    mistakes = []
    for location, spec in layers.items():
        if isinstance(spec, Contract) and spec.code:
            try:
                sandbox.load(spec.code)
            except CodeError as error:
                message = f"the sandbox cannot run this: {error}"
                mistakes.append(Problem(message, *location, "code", offset=error.line))
    return mistakes
