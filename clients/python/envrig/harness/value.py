"""`envrig.Harness`. The loader is imported on first use, since it is slow to import."""

import json
import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Self

from envrig.errors import SetupError, from_extra
from envrig.values import Action

if TYPE_CHECKING:
    from envrig.harness.load import LoadedHarness


class Harness:
    """A valid harness: layers of Stage, Contract and Chain that reshape an environment.

    It cannot be changed, and two with the same meaning are equal. Whether it fits an environment's
    tools and tasks is checked when a proxy gets it.

    Args:
        content: What a harness file would hold, as in `{"layers": [{"stage": {...}}]}`. An
            `Action` may stand wherever an action does. Without a `name`, it is called "unnamed".

    Raises:
        SetupError: The content is no valid harness. Each line names a key and its likely fix.
    """

    def __init__(self, content: Mapping[str, Any]) -> None:
        with from_extra("harness", "./clients/python"):
            from envrig.harness.load import load_json

        if not isinstance(content, Mapping):
            fix = "to read a file, use Harness.load(path)"
            raise SetupError(f"a harness is built from a dict, not {type(content).__name__}; {fix}")
        try:
            text = json.dumps({"name": "unnamed", **content}, allow_nan=False, default=_as_json)
        except (TypeError, ValueError) as error:
            raise SetupError(f"a harness holds only what JSON can: {error}") from None
        self._loaded = load_json(text)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Reads a harness file.

        Args:
            path: A YAML or JSON file. Its name, without the ending, is the default `name`.

        Returns:
            The harness.

        Raises:
            SetupError: The file cannot be read or is invalid. Each problem comes with its line.
        """
        with from_extra("harness", "./clients/python"):
            from envrig.harness.load import load_file

        return cls._of(load_file(path))

    @property
    def name(self) -> str:
        """What `reset` and the records call it."""
        return self._loaded.name

    @property
    def digest(self) -> str:
        """A hash of its content, as "sha256:...", by which a proxy and its store know it."""
        return self._loaded.digest

    def to_dict(self) -> dict[str, Any]:
        """A new dict of its content, without the defaults. `Harness` takes it back."""
        content: dict[str, Any] = json.loads(self._loaded.spec.canonical())
        return content

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Harness) and self.digest == other.digest

    def __hash__(self) -> int:
        return hash(self.digest)

    def __repr__(self) -> str:
        return f"Harness({self.to_dict()!r})"

    @classmethod
    def _of(cls, loaded: "LoadedHarness") -> Self:
        harness = cls.__new__(cls)
        harness._loaded = loaded
        return harness


def _as_json(value: object) -> object:
    if isinstance(value, Action):
        return {"tool": value.tool, "args": value.args}
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"it has a value of type {type(value).__name__}")
