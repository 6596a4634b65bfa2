"""Turns a corpus of google-research/envharness into a folder that `--curriculum` reads."""

import ast
import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from envrig import SetupError
from envrig.harness.load import load_text
from envrig.text.python_code import parse_module
from envrig_common.files import replace_file
from envrig_common.harness_yaml import harness_text
from envrig_common.json_lines import json_lines, parse_line
from envrig_common.rigger_output import SUMMARY_VERSION

_GAME = "game.tw-pddl"
_SOURCE = "From a corpus of google-research/envharness."
# A corpus may still have these methods of an older base class, which envharness never calls.
_DEAD_METHODS = {"setup_initial_state", "execute_in_env_mutation", "step_reward"}


class _Action(BaseModel):
    """One step of an entry's start."""

    name: str
    kwargs: dict[str, Any] | None = None


class _Command(BaseModel):
    """The arguments of ALFWorld's one action."""

    text: str


class _Entry(BaseModel):
    """One line of a corpus."""

    game_file: str
    rules_code: str | None = None
    in_env_actions: list[_Action] | None = None


@dataclass(frozen=True)
class Omission:
    """A part of an entry that is not carried over."""

    line: int
    task: str
    what: str


@dataclass
class ImportedCorpus:
    """`entries` are tasks, each with the name of its harness or None."""

    env: str
    entries: list[tuple[str, str | None]] = field(default_factory=list)
    harnesses: dict[str, str] = field(default_factory=dict)
    omissions: list[Omission] = field(default_factory=list)

    @classmethod
    def read(cls, file: Path, env: str) -> "ImportedCorpus":
        corpus = cls(env)
        for line, fields in json_lines(file):
            entry = parse_line(_Entry, fields, place := f"{file}:{line}")
            *folders, last = entry.game_file.replace("\\", "/").split("/")
            task = "/".join(folders[-3:]) if last.lower() == _GAME else entry.game_file
            actions, idle = _stage(entry, place, is_alfworld=last.lower() == _GAME)
            omitted = [*_rules(entry.rules_code or ""), *idle]
            corpus.omissions += [Omission(line, task, what) for what in omitted]
            corpus.entries.append((task, corpus._harness(actions, place)))
        if not corpus.entries:
            raise SetupError(f"{file} holds no entry")
        corpus.entries = list(dict.fromkeys(corpus.entries))
        return corpus

    def write(self, folder: Path) -> None:
        if (summary := folder / "summary.json").exists():
            raise SetupError(f"{folder} has a {summary.name} already; choose another --out")
        try:
            (folder / "harnesses").mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise SetupError(f"cannot write to {folder}: {error.strerror}") from None
        for name, text in self.harnesses.items():
            replace_file(folder / "harnesses" / f"{name}.yaml", text)
        accepted = [{"task": task, "seed": 0, "harness": name} for task, name in self.entries]
        content = {"version": SUMMARY_VERSION, "env": self.env, "accepted": accepted}
        replace_file(summary, json.dumps(content, indent=2) + "\n")

    def _harness(self, actions: list[dict[str, Any]], place: str) -> str | None:
        if not actions:
            return None
        # envharness replays every action, whatever becomes of it.
        stage = {"actions": actions, "allow_invalid": True}
        content = {"description": _SOURCE, "layers": [{"stage": stage}]}
        name = f"imported-{load_text(json.dumps(content), place).digest[-8:]}"
        self.harnesses[name] = harness_text({"version": 2, "name": name} | content)
        return name


def _stage(entry: _Entry, place: str, is_alfworld: bool) -> tuple[list[dict[str, Any]], list[str]]:
    """The actions in this envrig's terms, and words for those that are left out."""
    actions, idle = [], []
    for action in entry.in_env_actions or ():
        args = action.kwargs or {}
        if not is_alfworld:
            actions.append({"tool": action.name, "args": args})
        elif action.name == "do":
            command = parse_line(_Command, args, f"{place}: the action `do`").text
            actions.append({"tool": "act", "args": {"command": command}})
        else:
            idle.append(f"the action {action.name!r}, which does nothing in envharness either")
    return actions, idle


def _rules(code: str) -> Iterator[str]:
    """The code is parsed, and never run."""
    try:
        classes = [node for node in parse_module(code).body if isinstance(node, ast.ClassDef)]
    except (SyntaxError, ValueError):
        yield "its rules, which are no valid Python"
        return
    methods = {m.name for own in classes for m in own.body if isinstance(m, ast.FunctionDef)}
    if live := sorted(methods - _DEAD_METHODS):
        yield f"its Python rules: {', '.join(live)}"
