"""Starts a task's container with its services, and switches their network on and off."""

import contextlib
import os
import secrets
import shlex
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

from envrig_adapters.harbor import compose
from envrig_adapters.harbor.config import Healthcheck, Phase
from envrig_adapters.harbor.images import Images
from envrig_adapters.harbor.permissions import Permissions
from envrig_adapters.harbor.tasks import ContainerSpec
from envrig_adapters.harbor.transfers import upload
from envrig_adapters.sandbox import CommandLimits, SandboxError
from envrig_adapters.sandbox.container import variable_flags
from envrig_adapters.sandbox.engine import run_engine
from envrig_adapters.sandbox.lasting import LastingContainer
from envrig_adapters.shared.janitor import removed_at_exit

_PROCESSES = 4096
_MAKE_LOGS = "mkdir -p /logs/{agent,verifier,artifacts}; chmod 777 /logs/{agent,verifier,artifacts}"


class NotReadyError(SandboxError):
    """A task's own health check or setup has failed."""


@dataclass(frozen=True)
class Host:
    """What a server's containers are made with. `memory_mib` is for a task that gives none."""

    images: Images
    permissions: Permissions
    memory_mib: int


class ContainerGroup:
    """A container that runs commands, `main`, and any services on a network of their own.

    Args:
        phases: Those that it will go through. It is connected only if one may have the network.
        with_files: An image that is not built from the folder gets the folder's files.
    """

    main: LastingContainer

    def __init__(
        self, host: Host, spec: ContainerSpec, phases: Sequence[Phase], with_files: bool = True
    ) -> None:
        self._host, self._spec, self._engine = host, spec, host.images.engine
        self._stack = contextlib.ExitStack()
        self._containers: dict[str, LastingContainer] = {}
        self._connected = set[str]()
        self._inner_network, self._known_names = "", list[str]()
        # A container that began with no network can never be connected.
        may_connect = (host.permissions.has_network(spec.settings, p) for p in [Phase(), *phases])
        self._may_connect = any(may_connect)
        try:
            services = compose.read_services(spec.folder, host.permissions.fill_in)
            if len(services) > 1:
                self._inner_network = name = f"envrig-{secrets.token_hex(8)}"
                self._stack.enter_context(removed_at_exit(self._engine, "network", "rm", name))
                run_engine(self._engine, "network", "create", "--internal", name)
            for name, service in services.items():
                if name == compose.MAIN:
                    self._start_main(service, with_files)
                else:
                    self._start_service(name, service)
            for name in services.keys() - {compose.MAIN}:
                if code := self._containers[name].exit_code():
                    raise SandboxError(f"the service {name} ended with the status {code}")
        except BaseException:
            self.close()
            raise

    def enter(self, phase: Phase) -> None:
        """Gives the network, or takes it away. Processes, and their own sockets, go on."""
        wanted = self._host.permissions.has_network(self._spec.settings, phase)
        for name, container in self._containers.items():
            networks = container.details["NetworkSettings"].get("Networks") or {}
            if wanted != (name in self._connected):
                self._connected ^= {name}
                for outer in networks.keys() - {self._inner_network}:
                    verb = "connect" if wanted else "disconnect"
                    run_engine(self._engine, "network", verb, outer, container.name)

    def close(self) -> None:
        self._stack.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def _start_main(self, service: compose.Service, with_files: bool) -> None:
        host, spec, settings = self._host, self._spec, self._spec.settings
        limits = CommandLimits(
            memory_mib=settings.memory_mb or host.memory_mib, processes=_PROCESSES
        )
        flags = [
            *("--hostname=sandbox", "--ipc=shareable", *self._network_flags()),
            # Docker refuses to give more cores than there are.
            *([f"--cpus={min(settings.cpus, os.cpu_count() or 1)}"] if settings.cpus else []),
            *variable_flags(service.environment | host.permissions.resolve(settings.env)),
        ]
        self.main = LastingContainer(self._engine, host.images.of(spec), limits, flags)
        self._add(compose.MAIN, self.main)
        self.main.prepare(settings.workdir, _MAKE_LOGS)
        if with_files and spec.folder.is_dir() and not spec.has_dockerfile:
            upload(self.main, spec.folder, self.main.folder)
        await_health(self.main, settings.healthcheck)

    def _start_service(self, name: str, service: compose.Service) -> None:
        image = self._host.images.of(service.spec(self._spec.folder))
        program, *arguments = service.entrypoint or [""]
        flags = [
            *(f"--hostname={name}", *self._network_flags(), *variable_flags(service.environment)),
            *[f"--entrypoint={program}"] * (service.entrypoint is not None),
            *[f"--workdir={service.working_dir}"] * bool(service.working_dir),
            *[f"--user={service.user}"] * bool(service.user),
        ]
        limits = CommandLimits(memory_mib=self._host.memory_mib, processes=_PROCESSES)
        words = [*arguments, *service.command]
        self._add(name, container := LastingContainer(self._engine, image, limits, flags, words))
        if check := service.health:
            # A service's image may have no shell.
            command = container.command_line(*shlex.split(check.command))
            _repeat(check, f"the service {name}", lambda: _problem(command, check.timeout_sec))

    def _network_flags(self) -> list[str]:
        networks = filter(None, ["bridge" * self._may_connect, self._inner_network])
        return [*(f"--network={name}" for name in [*networks] or ["none"]), *self._known_names]

    def _add(self, name: str, container: LastingContainer) -> None:
        """Those that start later know it by name. Not every engine's network has a name server."""
        self._containers[name] = self._stack.enter_context(container)
        self._connected.update([name] * self._may_connect)
        self.enter(Phase())
        if own := container.details["NetworkSettings"].get("Networks", {}).get(self._inner_network):
            # One that has ended has no address.
            self._known_names += [f"--add-host={name}:{own['IPAddress']}"] * bool(own["IPAddress"])


def await_health(container: LastingContainer, check: Healthcheck | None) -> None:
    if check:
        limits = replace(container.limits, seconds=check.timeout_sec)

        def problem() -> str:
            return "" if (result := container.shell(check.command, limits)).ok else result.text

        _repeat(check, "the task", problem)


def _problem(command: Sequence[str], seconds: float) -> str:
    try:
        run_engine(*command, seconds=seconds)
    except SandboxError as error:
        return str(error)
    return ""


def _repeat(check: Healthcheck, whose: str, find_problem: Callable[[], str]) -> None:
    start_ends, failures = time.monotonic() + check.start_period_sec, 0
    while True:
        is_starting = time.monotonic() < start_ends
        if not (problem := find_problem()):
            return
        failures += not is_starting
        if failures >= check.retries:
            raise NotReadyError(f"the health check of {whose} keeps failing: {problem[-500:]}")
        time.sleep(check.start_interval_sec if is_starting else check.interval_sec)
