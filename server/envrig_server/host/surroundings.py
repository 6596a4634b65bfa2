"""Carries what a server needs of this process's surroundings to another machine."""

import contextlib
import dataclasses
import inspect
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from envrig import SetupError
from envrig_common.config import ServerConfig
from envrig_common.plugins import is_python_file
from envrig_server.host.loading import find_environment

_ALWAYS = ("ENVRIG_LOG_FORMAT", "ENVRIG_LOG_LEVEL", "ENVRIG_OTLP_ENDPOINT", "PYTHONHASHSEED")


@dataclass(frozen=True)
class Surroundings:
    """The working folder, the variables that the environment reads, and where its paths lead.

    Other variables stay behind, since they may be secrets or describe only this machine.
    """

    folder: str
    python_path: list[str]
    variables: dict[str, str] = field(repr=False)
    resolved: dict[str, str] = field(repr=False)
    """The real path of each setting's text that names a file or a folder here."""

    @classmethod
    def of(cls, config: ServerConfig) -> Self:
        variables = {name: os.environ[name] for name in _names(config) if name in os.environ}
        texts = [*config.env.split(":"), *config.options.values(), *variables.values()]
        resolved = {text: os.path.realpath(text) for text in texts if os.path.exists(text)}
        entries = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
        return cls(os.getcwd(), list(map(os.path.abspath, entries)), variables, resolved)

    def enter(self, config: ServerConfig) -> ServerConfig:
        """Makes them this process's own, and gives the settings as they must read here."""
        # This serves every relative path, also one inside a list or a JSON value.
        with contextlib.suppress(OSError):
            os.chdir(self.folder)
        os.environ.update({name: self._here(value) for name, value in self.variables.items()})
        if entries := [*filter(None, [os.environ.get("PYTHONPATH")]), *self.python_path]:
            os.environ["PYTHONPATH"] = os.pathsep.join(entries)
        env = ":".join(self._here(p) if is_python_file(p) else p for p in config.env.split(":"))
        options = {key: self._here(value) for key, value in config.options.items()}
        return dataclasses.replace(config, env=env, options=options)

    def _here(self, text: str) -> str:
        """Without that folder, a path such as `../data` or a link may still lead somewhere."""
        real = self.resolved.get(text)
        return real if real and Path(real).exists() and not Path(text).exists() else text


def _names(config: ServerConfig) -> set[str]:
    options = dict(config.options)
    names = set(_ALWAYS)
    # The environment's packages may be installed only where it is to run.
    with contextlib.suppress(SetupError, ImportError):
        cls = find_environment(config.env)
        declared = cls.environment_variables
        names.update([declared] if isinstance(declared, str) else declared)
        for taker in (cls, cls.setup):
            for name, parameter in inspect.signature(taker).parameters.items():
                if isinstance(parameter.default, str):
                    options.setdefault(name, parameter.default)
    return names | {value for key, value in options.items() if key.endswith("_variable")}
