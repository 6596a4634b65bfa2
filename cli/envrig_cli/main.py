"""The entry point: lists the commands, and turns errors into one line."""

import gc
import importlib
import keyword
import os
import sys
from typing import Annotated

import typer

from envrig import Error
from envrig_cli import flags, output
from envrig_common.process import GRPC_SETTINGS, collect_garbage_seldom
from envrig_common.terminal import make_reports_printable

# Each command, in the order of the help, and the module that has the function of its name.
_COMMANDS = {
    "demo": "demo",
    "stress": "stress",
    "lessons": "lessons",
    "serve": "serve",
    "proxy": "serve",
    "up": "serve",
    "play": "play",
    "mcp": "mcp",
    "run": "run",
    "compare": "compare",
    "diagnose": "diagnose",
    "rig": "rig",
    "workbench": "workbench",
    "solve": "solve",
    "curriculum": "curriculum",
    "import": "importing",
    "experiment": "experiment",
    "audit": "audit",
    "check": "check",
    "view": "view",
    "export": "export",
    "doctor": "doctor",
}


def main() -> None:
    # gRPC reads these when it is first used.
    os.environ.update({**GRPC_SETTINGS, **os.environ})
    collect_garbage_seldom()
    make_reports_printable()
    # Loading every command takes a good part of a short run, so only the one named is loaded.
    app = _app([name for name in sys.argv[1:2] if name in _COMMANDS] or list(_COMMANDS))
    # Modules are never garbage, so the collector need not scan them again, also at exit.
    gc.freeze()
    try:
        app(prog_name="envrig")
    except Error as error:
        output.complain(str(error))
        sys.exit(1)


def _app(commands: list[str]) -> typer.Typer:
    app = typer.Typer(
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )
    app.callback()(_root)
    for name in commands:
        module = importlib.import_module(f"envrig_cli.{_COMMANDS[name]}")
        function = getattr(module, f"{name}_" if keyword.iskeyword(name) else name)
        app.command(name)(flags.with_groups(function))
    return app


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib import metadata

        print(f"envrig {metadata.version('envrig')}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Reshape agent benchmarks into training environments, and leave their verifiers alone.

    Start with `envrig demo`. Every flag can come from a variable: --max-episodes from
    ENVRIG_MAX_EPISODES, and so on.
    """
