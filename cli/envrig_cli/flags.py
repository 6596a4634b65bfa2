"""The flags that several commands share, and how their values are read."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Annotated, Any

import typer

from envrig import SetupError
from envrig.errors import suggest
from envrig.protocol.limits import DEFAULT_LIMITS, Limits
from envrig_common import private_paths
from envrig_common.files import require_replaceable


def flag(name: str, help_text: str, metavar: str | None = None, **settings: Any) -> Any:
    """An option that can also come from its ENVRIG_* variable."""
    variable = "ENVRIG_" + name.upper().replace("-", "_")
    return typer.Option(
        f"--{name}", help=help_text, metavar=metavar, envvar=variable, show_envvar=False, **settings
    )


class Group:
    """A dataclass of flags. A command takes them all through one parameter of that type."""


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """The command as typer should see it, with each group's flags in the group's place."""
    groups: dict[str, type] = {}
    parameters: list[inspect.Parameter] = []
    for parameter in inspect.signature(command).parameters.values():
        if isinstance(group := parameter.annotation, type) and issubclass(group, Group):
            groups[parameter.name] = group
            parameters += inspect.signature(group).parameters.values()
        else:
            parameters.append(parameter)

    @functools.wraps(command)
    def gathering(**values: Any) -> None:
        for name, group in groups.items():
            values[name] = group(*map(values.pop, inspect.signature(group).parameters))
        command(**values)

    signature = inspect.Signature([p.replace(kind=p.KEYWORD_ONLY) for p in parameters])
    gathering.__signature__ = signature  # type: ignore[attr-defined]
    gathering.__annotations__ = {p.name: p.annotation for p in parameters}
    return gathering


ENV_HELP = "A name such as payables, module:Class, file.py:Class, or a bridge such as gem:ID."

Json = Annotated[bool, flag("json", "Print JSON.")]
Data = Annotated[str | None, flag("data", "The benchmark's data folder.", "DIR")]
Options = Annotated[
    list[str] | None,
    flag("option", "An option of the environment; ENV.KEY=VALUE is for that one.", "KEY=VALUE"),
]
LimitFlags = Annotated[
    list[str] | None, flag("limit", f"Change one of: {', '.join(vars(DEFAULT_LIMITS))}.", "NAME=N")
]
Store = Annotated[str, flag("store", "The SQLite file that holds the episodes.", "FILE")]
Perturbations = Annotated[
    list[str] | None,
    flag(
        "perturbation",
        "A name, all, file.py:Class, or a ladder's file or folder; repeatable. [default: all]",
        "NAME",
    ),
]
Steer = Annotated[
    str | None, flag("steer", "Pins, bans and weights; read again when it changes.", "FILE")
]

# For the commands that play.
Envs = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[ENV]...",
        help=f"What to start and play. {ENV_HELP} Further ones are for a Chain's legs.",
        show_default=False,
    ),
]
ProxyAddress = Annotated[
    str | None, flag("proxy", "Use this running proxy or server. [default: 127.0.0.1:7070]", "ADDR")
]
AdminAddress = Annotated[
    list[str] | None, flag("admin", "Its admin address, for the expert and harness files.", "ADDR")
]
EnvName = Annotated[str | None, flag("env", "Which of the environments served.", "NAME")]
HarnessChoice = Annotated[
    str | None, flag("harness", "A harness file, or the name of one that the proxy has.", "HARNESS")
]
Seed = Annotated[int, flag("seed", "Seeds the episodes and the harness's luck.", "N")]
OwnStore = Annotated[str | None, flag("store", "With ENV, keep the episodes in this file.", "FILE")]


def pairs(name: str, values: Iterable[str] | None) -> dict[str, str]:
    found = {}
    for text in values or []:
        key, equals, value = text.partition("=")
        if not (key and equals):
            raise SetupError(f"--{name} takes KEY=VALUE, not {text!r}")
        found[key] = value
    return found


def require_writable(out: Path | None) -> None:
    """Before the work, and not after it."""
    if out:
        require_replaceable(out)
        # Solutions and episodes hold answers.
        private_paths.remember([out])


def limits(values: Iterable[str] | None) -> Limits:
    changes = {}
    for key, value in pairs("limit", values).items():
        if key not in vars(DEFAULT_LIMITS):
            raise SetupError(f"there is no limit {key!r}; {suggest(key, vars(DEFAULT_LIMITS))}")
        bits = 63 if key == "store_bytes" else 31
        if not (
            value.isascii() and value.isdigit() and len(value) < 20 and 0 < int(value) < 2**bits
        ):
            raise SetupError(f"the limit {key} takes a whole number below 2**{bits}, not {value!r}")
        changes[key] = int(value)
    return dataclasses.replace(DEFAULT_LIMITS, **changes)


def environment_options(
    envs: list[str], data: str | None, options: Iterable[str] | None
) -> list[dict[str, str]]:
    """Each environment's options. One without a prefix goes to all that take it."""
    from envrig_server.host.loading import options_for_each

    given = ({"data": data} if data else {}) | pairs("option", options) if envs else {}
    return options_for_each(envs, given)
