"""Builds or pulls a task's images."""

import hashlib
import os
import threading
from pathlib import Path
from typing import Literal

from envrig_adapters.harbor.tasks import ContainerSpec
from envrig_adapters.sandbox import SandboxError
from envrig_adapters.sandbox.engine import run_engine
from envrig_adapters.sandbox.lasting import LastingContainer

Engine = Literal["podman", "docker"]
_Source = tuple[str | None, Path, str]


class Images:
    """Makes each image once, however many episodes ask for it at a time."""

    def __init__(self, engine: Engine, prefer_dockerfile: bool) -> None:
        self.engine = engine
        self._prefer_dockerfile = prefer_dockerfile
        self._locks: dict[_Source, threading.Lock] = {}
        self._ready: dict[_Source, str] = {}
        self._has_tests: dict[str, bool] = {}

    def of(self, spec: ContainerSpec) -> str:
        source = spec.settings.docker_image, spec.folder, spec.dockerfile
        with self._locks.setdefault(source, threading.Lock()):
            if source not in self._ready:
                self._ready[source] = self._make(spec)
        return self._ready[source]

    def has_tests(self, new: LastingContainer) -> bool:
        """Whether the image of a container that no agent has touched has a /tests of its own."""
        if new.image not in self._has_tests:
            self._has_tests[new.image] = bool(new.as_root("if [ -e /tests ]; then echo yes; fi"))
        return self._has_tests[new.image]

    def _make(self, spec: ContainerSpec) -> str:
        if (name := spec.settings.docker_image) and not (
            self._prefer_dockerfile and spec.has_dockerfile
        ):
            command = ["pull", "--", name]
        else:
            name = f"localhost/envrig-harbor:{folder_digest(spec.folder, spec.dockerfile)}"
            file = f"--file={spec.folder / spec.dockerfile}"
            command = ["build", "--force-rm", f"--tag={name}", file, str(spec.folder)]
        try:
            run_engine(self.engine, "image", "inspect", "--", name)
        except SandboxError:
            run_engine(self.engine, *command, seconds=spec.settings.build_timeout_sec)
        return name


def folder_digest(folder: Path, dockerfile: str) -> str:
    """Changes with anything that a build can see, so that an edited task is built anew."""
    digest = hashlib.sha256(os.fsencode(dockerfile))
    for path in sorted(folder.rglob("*")):
        link = path.readlink() if path.is_symlink() else ""
        digest.update(os.fsencode(f"{path.relative_to(folder)}\0{path.lstat().st_mode}\0{link}\0"))
        if path.is_file() and not link:
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:32]
