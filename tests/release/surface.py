"""Prints the public surface of whichever envrig is installed, as JSON.

docs/architecture.md says what is public. Signatures are read from live objects, so that a default
counts by its value, whatever its constant is called and wherever the code has moved.
"""

import ast
import importlib
import inspect
import json
import pkgutil
import re
import sys
import textwrap
import typing
from importlib import metadata
from pathlib import Path
from unittest import mock

import typer

MODULES = ["envrig", "envrig_server", "envrig_rigger", "envrig_adapters.mcp"]
# Users get these from `connect` and `reset`, and never build them.
PRIVATE_CONSTRUCTORS = {"Client", "AsyncClient", "Episode", "AsyncEpisode"}
# The trainers and Harbor have venvs of their own. Only their base classes matter to a signature.
TRAINERS = {
    "accelerate.utils": {},
    "datasets": {},
    "harbor.agents.factory": {},
    "harbor.agents.installed.base": {},
    "harbor.environments.base": {"BaseEnvironment": object},
    "harbor.environments.capabilities": {},
    "harbor.environments.options": {"EnvironmentOptions": object},
    "harbor.models.task.task": {},
    "harbor.models.trial.config": {},
    "harbor.models.trial.error_policy": {},
    "harbor.models.verifier.result": {},
    "harbor.utils.import_path": {},
    "harbor.verifier.base": {"BaseVerifier": object},
    "skyrl_gym": {},
    "skyrl_gym.envs.base_text_env": {"BaseTextEnv": object},
    "verl.experimental.agent_loop.agent_loop": {"AgentLoopBase": object},
}


def python_names():
    sys.modules.update({name: mock.MagicMock(**bases) for name, bases in TRAINERS.items()})
    found = {}
    for module in map(importlib.import_module, [*MODULES, *submodules("envrig.integrations")]):
        for name in getattr(module, "__all__", []):
            path, value = f"{module.__name__}.{name}", getattr(module, name)
            if isinstance(value, type):
                found |= class_members(path, value)
            else:
                found[path] = signature(value) if callable(value) else {}
    return found | {name: {} for name in submodules("envrig.v1")}


def submodules(package):
    listed = pkgutil.iter_modules(importlib.import_module(package).__path__)
    return [f"{package}.{module.name}" for module in listed if not module.name.startswith("_")]


def class_members(path, cls):
    found = {path: {"abstract": sorted(getattr(cls, "__abstractmethods__", []))}}
    for base in cls.__mro__[1:-1]:
        if not base.__module__.startswith("envrig") or issubclass(base, Exception):
            found[f"{path} is a {base.__name__}"] = {}
    for owner in reversed([base for base in cls.__mro__ if base.__module__.startswith("envrig")]):
        for name in {*vars(owner), *inspect.get_annotations(owner), *assigned_attributes(owner)}:
            member = getattr(cls, name, None)
            if inspect.isfunction(member) or inspect.ismethod(member):
                if is_public_method(cls, name):
                    found[f"{path}.{name}"] = signature(member)
            elif not name.startswith("_"):
                found[f"{path}.{name}"] = {}
    return found


def is_public_method(cls, name):
    if name == "__init__":
        return cls.__name__ not in PRIVATE_CONSTRUCTORS
    protocols = "__call__", "__enter__", "__exit__", "__aenter__", "__aexit__"
    return name in protocols or not name.startswith("_")


def assigned_attributes(cls):
    """The attributes that a class's methods set on `self`."""
    tree = ast.parse(textwrap.dedent(inspect.getsource(cls)))
    return {
        node.attr
        for node in ast.walk(tree)
        if isinstance(node, ast.Attribute)
        and isinstance(node.ctx, ast.Store)
        and ast.unparse(node.value) == "self"
    }


def signature(function):
    parameters = {}
    for position, p in enumerate(inspect.signature(function).parameters.values()):
        if p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD):
            parameters["*" if p.kind == p.VAR_POSITIONAL else "**"] = {}
            continue
        parameters[p.name] = {"required": True} if p.default is p.empty else default(p.default)
        if p.kind != p.KEYWORD_ONLY:
            parameters[p.name]["position"] = position
    return {"async": inspect.iscoroutinefunction(function), "parameters": parameters}


def default(value):
    return {"default": value if isinstance(value, str | int | float | None) else str(value)}


def commands():
    (script,) = metadata.distribution("envrig").entry_points.select(group="console_scripts")
    with (
        mock.patch.object(typer.Typer, "__call__", autospec=True) as called,
        mock.patch.object(sys, "argv", ["envrig"]),
    ):
        script.load()()
    root = typer.main.get_command(called.call_args.args[0])
    named = {f"envrig {name}": command for name, command in root.commands.items()}
    return {name: {"parameters": flags(c)} for name, c in ({"envrig": root} | named).items()}


def flags(command):
    found = {}
    arguments = [p for p in command.params if p.param_type_name == "argument"]
    for p in command.params:
        facts = {"required": True} if p.required else default(p.default)
        if p.envvar:
            facts["variable"] = p.envvar
        if getattr(p, "multiple", False) or p.nargs == -1:
            facts["repeatable"] = True
        if getattr(p, "is_flag", False):
            facts["switch"] = True
        if choices := literals(command.callback.__annotations__[p.name]):
            facts["choices"] = dict.fromkeys(choices, True)
        names = [f"argument {arguments.index(p) + 1}"] if p in arguments else p.opts
        found |= dict.fromkeys(names, facts)
    return found


def literals(annotation):
    """The values that a `Literal` anywhere in the annotation allows."""
    if typing.get_origin(annotation) is typing.Literal:
        return list(typing.get_args(annotation))
    return [value for inner in typing.get_args(annotation) for value in literals(inner)]


def entry_points():
    """An environment's parameters are its `--option`s, which have no order."""
    found = {}
    for point in metadata.distribution("envrig").entry_points:
        found[name := f"{point.group}: {point.name}"] = {}
        if point.group == "envrig.environments":
            found[name]["parameters"] = options = signature(point.load())["parameters"]
            for facts in options.values():
                facts.pop("position", None)
    novice = importlib.import_module("envrig_adapters.babyai").Novice
    return found | {"envrig_adapters.babyai:Novice": signature(novice)}


def typescript_names(source):
    """The names that index.ts exports, and the members of its classes and interfaces."""
    found = {}
    exports = r'export (?:type )?\{(.*?)\} from "(.*?)\.js"'
    for names, file in re.findall(exports, (source / "index.ts").read_text(), re.DOTALL):
        text = (source / f"{file}.ts").read_text()
        for name in re.findall(r"(?!type\b)\b\w+", names):
            found[f"typescript: {name}"] = {}
            declaration = rf"^export (?:class|interface) {name}\b[^\n]*\{{\n(.*?)^\}}"
            body = "".join(re.findall(declaration, text, re.DOTALL | re.MULTILINE))
            member = r"^(?:  |    (?=readonly))(?:[a-z]+ )*(\w+)\??(?:[:(]| =)"
            for member_name in set(re.findall(member, body, re.MULTILINE)) - {"constructor"}:
                found[f"typescript: {name}.{member_name}"] = {}
    return found


if __name__ == "__main__":
    typescript = Path(sys.argv[1]) / "clients" / "typescript" / "src"
    json.dump(
        python_names() | commands() | entry_points() | typescript_names(typescript), sys.stdout
    )
