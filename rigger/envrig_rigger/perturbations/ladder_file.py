"""A ladder file: harnesses from easy to hard, with the plays that show them to be sound."""

import hashlib
import re
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from envrig import SetupError
from envrig.harness.document import Document
from envrig.harness.fields import Model, Name, Problem, Text, plain
from envrig.harness.load import SUFFIXES, reject, validate
from envrig.harness.schema import LegLayer
from envrig.protocol.limits import DEFAULT_LIMITS
from envrig_common.harness_yaml import readable_text
from envrig_rigger.certify.play_code import plays_in
from envrig_rigger.records import Layers

VERSION = 1
MOST_RUNGS = 4
FOLDER = "ladders"
"""Where an `--out` folder has them."""


def _file_name(name: str) -> str:
    if not re.fullmatch("[a-z0-9][a-z0-9-]{0,49}", name):
        raise Problem("use up to 50 small letters, digits and hyphens, as in `locked-files`")
    return name


def _play_code(code: str) -> str:
    plays_in(code)
    return code


class RungSpec(Model):
    """One harness. It has no Chain, since that names tasks."""

    description: Text = ""
    layers: list[LegLayer] = Field(min_length=1)

    @property
    def content(self) -> Layers:
        return [layer.model_dump(by_alias=True, exclude_defaults=True) for layer in self.layers]


class LadderSpec(Model):
    """What a designer submits. `docs/reference/perturbations.md` describes the format."""

    version: Annotated[Literal[1], BeforeValidator(plain)] = 1
    name: Annotated[Name, AfterValidator(_file_name)]
    env: Name | None = None
    weakness: Text = ""
    description: Name
    rungs: list[RungSpec] = Field(min_length=1, max_length=MOST_RUNGS)
    plays: Annotated[Text, AfterValidator(_play_code)]

    @property
    def strengths(self) -> list[float]:
        return [round(n / len(self.rungs), 2) for n in range(1, len(self.rungs) + 1)]

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.model_dump_json().encode()).hexdigest()[:16]

    def text(self) -> str:
        content = {"version": VERSION} | self.model_dump(by_alias=True, exclude_defaults=True)
        return readable_text(content, lambda text: parse_ladder(text, "") == self)

    @model_validator(mode="after")
    def _rungs_differ(self) -> Self:
        for index, rung in enumerate(self.rungs):
            if rung.layers in [earlier.layers for earlier in self.rungs[:index]]:
                raise Problem("an earlier rung has the same layers; remove one", "rungs", index)
        return self


def parse_ladder(content: str | bytes, source: str) -> LadderSpec:
    """Raises SetupError, with the line and the likely fix of each problem."""
    document = Document(content, source, DEFAULT_LIMITS)
    if isinstance(document.value, dict) and "layers" in document.value:
        reject(document, [Problem("a ladder has its layers in `rungs`, beside `plays`", "layers")])
    return validate(document, LadderSpec, VERSION)


def names_ladders(spec: str) -> bool:
    return spec.lower().endswith(SUFFIXES) or Path(spec).is_dir()


def load_ladders(path: Path) -> list[LadderSpec]:
    """From a file, a folder of them, or an `--out` folder."""
    if not path.is_dir():
        return [load_ladder(path)]
    folder = path / FOLDER if (path / FOLDER).is_dir() else path
    if not (files := ladder_files(folder)):
        raise SetupError(f"{folder} holds no ladder")
    return list(map(load_ladder, files))


def ladder_files(folder: Path) -> list[Path]:
    files = folder.glob("[!.]*")
    return sorted(file for file in files if file.suffix.lower() in SUFFIXES)


def load_ladder(file: Path) -> LadderSpec:
    try:
        with file.open("rb") as stream:
            return parse_ladder(stream.read(DEFAULT_LIMITS.harness_bytes + 1), str(file))
    except OSError as error:
        raise SetupError(f"cannot read the ladder {file}: {error.strerror}") from None
