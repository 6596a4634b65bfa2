"""Reads the part of Docker Compose that starts services beside the agent's container."""

import graphlib
import re
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from envrig_adapters.harbor.config import EnvironmentSection, Healthcheck
from envrig_adapters.harbor.tasks import ContainerSpec, UnservedTask, text_of

FILE = "docker-compose.yaml"
MAIN = "main"
"""The agent's container. Harbor gives it its image and its command."""
_KEYS_OF_MAIN = {"depends_on", "environment", "expose", "ports"}
_SECONDS = {"us": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}


def _seconds(text: Any) -> float:
    parts = re.findall(r"([\d.]+)(us|ms|s|m|h)", str(text))
    if "".join(map("".join, parts)) != text:
        raise ValueError("a duration is such as 5s or 1m30s")
    return sum(float(number) * _SECONDS[unit] for number, unit in parts)


def _variables(given: Any) -> Any:
    """A name with no value asks for the server's, if it may have it."""
    if isinstance(given, list):
        given = {
            name: v if sign else None for name, sign, v in (str(x).partition("=") for x in given)
        }
    if not isinstance(given, dict):
        return given
    spelled = {name: str(v).lower() if isinstance(v, bool) else v for name, v in given.items()}
    return {name: f"${{{name}:-}}" if v is None else v for name, v in spelled.items()}


_Duration = Annotated[float, BeforeValidator(_seconds)]
_Words = Annotated[
    list[str], BeforeValidator(lambda x: shlex.split(x) if isinstance(x, str) else x)
]


class _Part(BaseModel):
    """Any other key, such as `volumes` or `privileged`, is refused by its name."""

    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)


class _Build(_Part):
    """Where a service's image is built from."""

    context: str = "."
    dockerfile: str = "Dockerfile"


class _Health(_Part):
    """A service's health check."""

    test: str | Annotated[list[str], Field(min_length=1)]
    interval: _Duration = 30
    timeout: _Duration = 30
    start_period: _Duration = 0
    start_interval: _Duration = 5
    retries: int = 3


class _Dependency(_Part):
    """Each service is waited for until it is healthy, which covers both conditions."""

    condition: Literal["service_started", "service_healthy"] = "service_started"


class Service(_Part):
    """One container. All ports are open to the task's other containers, and none to the server."""

    image: str | None = None
    build: str | _Build | None = None
    entrypoint: _Words | None = None
    command: _Words = []
    environment: Annotated[dict[str, str], BeforeValidator(_variables)] = {}
    working_dir: str | None = None
    user: str | None = None
    healthcheck: _Health | None = None
    depends_on: list[str] | dict[str, _Dependency] = []
    expose: Any = None
    ports: Any = None

    def spec(self, folder: Path) -> ContainerSpec:
        build = _Build(context=self.build) if isinstance(self.build, str) else self.build
        settings = EnvironmentSection(docker_image=None if build else self.image)
        if build is None:
            return ContainerSpec(settings, folder / FILE)
        return ContainerSpec(settings, (folder / build.context).resolve(), build.dockerfile)

    @property
    def health(self) -> Healthcheck | None:
        if not (check := self.healthcheck):
            return None
        kind, *words = ["CMD-SHELL", check.test] if isinstance(check.test, str) else check.test
        if kind == "NONE":
            return None
        return Healthcheck(
            command=shlex.join(["sh", "-c", *words] if kind == "CMD-SHELL" else words),
            interval_sec=check.interval,
            timeout_sec=check.timeout,
            start_period_sec=check.start_period,
            start_interval_sec=min(check.start_interval, check.interval),
            retries=check.retries,
        )


class _File(_Part):
    """The whole file."""

    version: Any = None
    name: Any = None
    services: dict[str, Service] = {}


def read_services(folder: Path, fill_in: Callable[[str], str]) -> dict[str, Service]:
    """In the order of their start, with `main` as late as it can be. Raises UnservedTask."""
    if not (folder / FILE).exists():
        return {MAIN: Service()}
    try:
        given = _File.model_validate(YAML(typ="safe").load(text_of(folder / FILE)) or {})
    except YAMLError as error:
        raise UnservedTask(f"{FILE} is not YAML: {' '.join(str(error).split())}") from None
    except ValidationError as error:
        errors = error.errors()
        if keys := [str(e["loc"][-1]) for e in errors if e["type"] == "extra_forbidden"]:
            raise UnservedTask(f"its {FILE} uses {', '.join(dict.fromkeys(keys))}") from None
        place = ".".join(map(str, errors[0]["loc"]))
        raise UnservedTask(f"{FILE} has a wrong {place}: {errors[0]['msg']}") from None
    services = {name: _filled_in(each, fill_in) for name, each in given.services.items()}
    services[MAIN] = services.pop(MAIN, Service())
    _require_startable(services, folder)
    needs = {name: set(service.depends_on) for name, service in services.items()}
    try:
        order = list(graphlib.TopologicalSorter(needs).static_order())
    except graphlib.CycleError:
        raise UnservedTask(f"the services of its {FILE} wait for each other") from None
    late = {MAIN}
    for name in order:
        late.update([name] if needs[name] & late else [])
    return {name: services[name] for name in sorted(order, key=late.__contains__)}


def _filled_in(part: Any, fill_in: Callable[[str], str]) -> Any:
    if isinstance(part, BaseModel):
        own = {key: _filled_in(getattr(part, key), fill_in) for key in part.model_fields_set}
        return part.model_copy(update=own)
    if isinstance(part, dict):
        return {key: _filled_in(value, fill_in) for key, value in part.items()}
    if isinstance(part, list):
        return [_filled_in(value, fill_in) for value in part]
    return fill_in(part) if isinstance(part, str) else part


def _require_startable(services: dict[str, Service], folder: Path) -> None:
    if keys := sorted(services[MAIN].model_fields_set - _KEYS_OF_MAIN):
        raise UnservedTask(f"its {FILE} sets {', '.join(keys)} of {MAIN}")
    for name, service in services.items():
        if unknown := sorted(set(service.depends_on) - services.keys()):
            raise UnservedTask(f"the service {name} depends on {unknown[0]}, which is no service")
        if name == MAIN or (spec := service.spec(folder)).settings.docker_image:
            continue
        # Else a task could have any of the server's files built into an image.
        paths = spec.folder, (spec.folder / spec.dockerfile).resolve()
        if not (spec.has_dockerfile and all(p.is_relative_to(folder.resolve()) for p in paths)):
            raise UnservedTask(f"the service {name} has no image, nor a Dockerfile in its folder")
