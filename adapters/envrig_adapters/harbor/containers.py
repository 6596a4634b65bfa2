"""Builds or pulls a task's image, and starts a container of it."""

import hashlib
import os
import threading
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from envrig_adapters.harbor.config import Healthcheck, Phase
from envrig_adapters.harbor.permissions import Permissions
from envrig_adapters.harbor.tasks import ContainerSpec
from envrig_adapters.harbor.transfers import upload
from envrig_adapters.sandbox import CommandLimits, SandboxError
from envrig_adapters.sandbox.lasting import LastingContainer, run_engine

Engine = Literal["podman", "docker"]
_PROCESSES = 4096
_MAKE_LOGS = "mkdir -p /logs/{agent,verifier,artifacts}; chmod 777 /logs/{agent,verifier,artifacts}"


class Images:
    """Makes each image once, however many episodes ask for it at a time."""

    def __init__(self, engine: Engine, prefer_dockerfile: bool) -> None:
        self.engine = engine
        self._prefer_dockerfile = prefer_dockerfile
        self._locks: dict[Path, threading.Lock] = {}
        self._ready: dict[Path, str] = {}

    def of(self, spec: ContainerSpec) -> str:
        with self._locks.setdefault(spec.folder, threading.Lock()):
            if spec.folder not in self._ready:
                self._ready[spec.folder] = self._make(spec)
        return self._ready[spec.folder]

    def _make(self, spec: ContainerSpec) -> str:
        if (name := spec.settings.docker_image) and not (
            self._prefer_dockerfile and spec.has_dockerfile
        ):
            command = ["pull", "--", name]
        else:
            name = f"localhost/envrig-harbor:{folder_digest(spec.folder)}"
            command = ["build", "--force-rm", f"--tag={name}", str(spec.folder)]
        try:
            run_engine(self.engine, "image", "inspect", "--", name)
        except SandboxError:
            run_engine(self.engine, *command, seconds=spec.settings.build_timeout_sec)
        return name


@dataclass(frozen=True)
class Containers:
    """`memory_mib` is for a task that gives none."""

    images: Images
    permissions: Permissions
    memory_mib: int

    def start(self, spec: ContainerSpec, phase: Phase, with_files: bool) -> LastingContainer:
        """An image that is not built from the folder gets the folder's files, if `with_files`."""
        settings = spec.settings
        container = LastingContainer(
            self.images.engine,
            self.images.of(spec),
            CommandLimits(memory_mib=settings.memory_mb or self.memory_mib, processes=_PROCESSES),
            folder=settings.workdir,
            # Docker refuses to give more cores than there are.
            cpus=settings.cpus and min(settings.cpus, os.cpu_count() or 1),
            network=self.permissions.has_network(settings, phase),
            variables=self.permissions.resolve(settings.env),
        )
        try:
            container.as_root(_MAKE_LOGS)
            if with_files and spec.folder.is_dir() and not spec.has_dockerfile:
                upload(container, spec.folder, container.folder)
            if settings.healthcheck:
                _await_health(container, settings.healthcheck)
        except BaseException:
            container.close()
            raise
        return container


def _await_health(container: LastingContainer, check: Healthcheck) -> None:
    limits = replace(container.limits, seconds=check.timeout_sec)
    start_ends, failures = time.monotonic() + check.start_period_sec, 0
    while True:
        is_starting = time.monotonic() < start_ends
        if (result := container.shell(check.command, limits)).ok:
            return
        failures += not is_starting
        if failures >= check.retries:
            raise SandboxError(f"the task's health check keeps failing: {result.text[-500:]}")
        time.sleep(check.start_interval_sec if is_starting else check.interval_sec)


def folder_digest(folder: Path) -> str:
    """Changes with anything that a build can see, so that an edited task is built anew."""
    digest = hashlib.sha256()
    for path in sorted(folder.rglob("*")):
        link = path.readlink() if path.is_symlink() else ""
        digest.update(os.fsencode(f"{path.relative_to(folder)}\0{path.lstat().st_mode}\0{link}\0"))
        if path.is_file() and not link:
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:32]
