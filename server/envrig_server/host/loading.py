"""Finds an environment's class, and converts its options."""

import difflib
import inspect
import json
import typing
from collections.abc import Callable, Mapping, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

from pydantic import PydanticUserError, TypeAdapter, ValidationError

from envrig import SetupError
from envrig.errors import suggest
from envrig_common.plugins import is_python_file, load_class
from envrig_server import Environment

ENTRY_POINTS = "envrig.environments"
# Each is a function that makes a class from what follows "NAME:".
BRIDGES = "envrig.bridges"


def registered() -> dict[str, str]:
    """The `module:Class` of each name that an installed package registers."""
    return {point.name: point.value for point in metadata.entry_points(group=ENTRY_POINTS)}


def is_bridged(spec: str) -> bool:
    name, colon, _ = spec.partition(":")
    # A file is never a bridge, which spares reading the metadata of every installed package.
    if not colon or is_python_file(name):
        return False
    return name in metadata.entry_points(group=BRIDGES).names


def find_environment(spec: str) -> type[Environment]:
    """The class that a registered name, a bridge, `module:Class` or `file.py:Class` stands for."""
    if is_bridged(spec):
        bridge, _, target = spec.partition(":")
        cls: type = metadata.entry_points(group=BRIDGES)[bridge].load()(target)
    elif ":" in spec or is_python_file(spec):
        cls = _class_or_misspelt_bridge(spec)
    elif path := registered().get(spec):
        cls = load_class(path)
    else:
        fix = suggest(spec, sorted(registered()))
        raise SetupError(f"no environment is registered as {spec!r}; {fix}")
    if not issubclass(cls, Environment):
        raise SetupError(f"{spec} must be a subclass of envrig_server.Environment")
    if missing := sorted(cls.__abstractmethods__):
        raise SetupError(f"{spec} must define {' and '.join(f'{name}()' for name in missing)}")
    if defines(cls, "snapshot") != defines(cls, "restore"):
        raise SetupError(f"{spec} must define both snapshot() and restore(), or neither")
    for name, values in [
        ("replay", ("exact", "outcome", "never")),
        ("isolation", ("thread", "inline", "process")),
    ]:
        if (value := getattr(cls, name)) not in values:
            raise SetupError(f"{spec} has {name} = {value!r}; {suggest(str(value), values)}")
    return cls


def _class_or_misspelt_bridge(spec: str) -> type:
    try:
        return load_class(spec)
    except SetupError as error:
        name, cause = spec.partition(":")[0], error.__cause__
        missing = cause.name or "" if isinstance(cause, ModuleNotFoundError) else ""
        # A module that is there may itself import one that is not.
        if missing.partition(":")[0] != name:
            raise
    bridges = sorted(metadata.entry_points(group=BRIDGES).names)
    guess = "".join(f"; did you mean {x!r}?" for x in difflib.get_close_matches(name, bridges, 1))
    problem = f"{name!r} is neither a bridge nor a module that can be imported"
    raise SetupError(f"{problem}; the bridges are {', '.join(bridges)}{guess}")


def environment_name(spec: str) -> str:
    """A registered name as it is, a URL's bridge, and otherwise the last part in lower case."""
    if spec.startswith("dataset:"):
        return Path(spec.partition(":")[2]).stem.lower()
    if spec.startswith("harbor:"):
        return Path(spec.partition(":")[2]).expanduser().resolve().name.lower()
    if "://" in spec:
        return spec.partition(":")[0]
    return spec.rpartition(":")[2].lower() if ":" in spec else spec


def defines(cls: type[Environment], method: str) -> bool:
    """Whether the class has its own version of an optional method."""
    return inspect.getattr_static(cls, method) is not inspect.getattr_static(Environment, method)


def options_for_each(
    envs: Sequence[str | type], options: Mapping[str, str]
) -> list[dict[str, str]]:
    """Each environment's options. One without a prefix goes to all that take it."""
    names = [environment_name(e if isinstance(e, str) else f":{e.__name__}") for e in envs]
    each: list[dict[str, str]] = [{} for _ in envs]
    for prefixed, value in options.items():
        prefix, _, key = prefixed.rpartition(".")
        if prefix and prefix not in names:
            raise SetupError(f"--option {prefixed} names no ENV given; {suggest(prefix, names)}")
        if prefix:
            each[names.index(prefix)][key] = value
            continue
        classes = (find_environment(e) if isinstance(e, str) else e for e in envs if envs[1:])
        takers = [index for index, cls in enumerate(classes) if takes_option(cls, key)]
        # If none takes it, the first says so, with the options that it does take.
        for index in takers or [0]:
            each[index].setdefault(key, value)
    return each


def takes_option(cls: type[Environment], key: str) -> bool:
    return any(accepted(taker, {key: ""}) for taker in _takers(cls))


def accepted(taker: Callable[..., Any], options: Mapping[str, Any]) -> dict[str, Any]:
    """Those of the options that a constructor or `setup` takes."""
    parameters = inspect.signature(taker).parameters
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    return {key: value for key, value in options.items() if takes_any or key in parameters}


def convert_options(cls: type[Environment], options: Mapping[str, str]) -> dict[str, Any]:
    """The options, each as the type that its parameter's annotation or default asks for."""
    hints: dict[str, Any] = {}
    for taker in _takers(cls):
        annotations = _annotations(cls.__init__ if taker is cls else taker)
        for name, parameter in inspect.signature(taker).parameters.items():
            if parameter.kind in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL):
                continue
            default = parameter.default
            if default is parameter.empty and name not in options:
                flag = "--data DIR" if name == "data" else f"--option {name}=VALUE"
                raise SetupError(f"{cls.__name__} needs {flag}")
            fallback = str if default is parameter.empty or default is None else type(default)
            hints[name] = annotations.get(name, hints.get(name, fallback))
    for key in options:
        if not takes_option(cls, key):
            raise SetupError(f"{cls.__name__} has no option {key!r}; {suggest(key, hints)}")
    return {key: _convert(key, text, hints.get(key, str)) for key, text in options.items()}


def _takers(cls: type[Environment]) -> list[Callable[..., Any]]:
    return [cls.setup, cls] if defines(cls, "setup") else [cls]


def _annotations(function: Callable[..., Any]) -> dict[str, Any]:
    try:
        return typing.get_type_hints(function, include_extras=True)
    except NameError:  # a type that is imported only for type checkers
        return {}


def _convert(key: str, text: str, hint: Any) -> Any:
    try:
        adapter = TypeAdapter(hint)
    except PydanticUserError:
        return text
    try:
        return adapter.validate_python(text)
    except ValidationError as error:
        problem = error.errors()[0]["msg"]
    for parse in (json.loads, lambda text: [item.strip() for item in text.split(",")]):
        try:
            return adapter.validate_python(parse(text))
        except ValueError:
            continue
    raise SetupError(f"the option {key}={text} is not valid: {problem}")
