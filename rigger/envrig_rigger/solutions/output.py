"""The file that `envrig solve` writes, and the examples that `export --chat` takes from it."""

import base64
import fcntl
import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any, Self

from pydantic import Base64Bytes, BaseModel, Field

from envrig import SetupError, Tool
from envrig.protocol import json_fields, wire
from envrig.v1 import admin_pb2 as admin
from envrig.v1 import environment_pb2 as rpc
from envrig.v1 import values_pb2 as pb
from envrig_common.files import append_whole, replace_file, writing_errors
from envrig_common.json_lines import parse_line
from envrig_rigger.solutions.files import VERSION, ActionFields, LineHead, versioned_lines

_LINE_STARTS = [
    json.dumps({"version": version, "effort": ""}).encode()[:-2]
    for version in range(1, VERSION + 1)
]
LineKey = tuple[str | None, str, int | None]
"""The environment, the task and the seed."""


class _Found(BaseModel):
    """A solution, with what was learned as it was found."""

    actions: list[ActionFields]
    source: str | None = None
    needed: list[int] = []


class SolvedLine(LineHead):
    """A task's line, without its example. `actions` is None if the task was not solved."""

    effort: str
    """A hash of the environment and the sources, so that a run with others tries again."""
    actions: list[ActionFields] | None
    source: str | None = None
    needed: list[int] = Field(default_factory=list)
    grounded: bool = False
    weak_verifier: str | None = None
    set_aside: _Found | None = None
    """An earlier solution that cannot be used with the environment as it is now."""

    @property
    def key(self) -> LineKey:
        return self.env, self.task, self.seed

    @property
    def found(self) -> _Found | None:
        if not self.actions:
            return self.set_aside
        return _Found(actions=self.actions, source=self.source, needed=self.needed)


class _Part(BaseModel):
    """A picture or other binary content."""

    media_type: str
    base64: Base64Bytes


class _Seen(BaseModel):
    """An observation, with what else its step gave. `tools` is there if they changed."""

    text: str
    data: dict[str, Any] = {}
    parts: list[_Part] = []
    choices: list[ActionFields] = []
    invalid: bool = False
    tools: list[Tool] | None = None


class _Example(BaseModel):
    """All that an agent would have seen: the opening, and then each action's result."""

    instructions: str
    tools: list[Tool]
    observations: list[_Seen]


class OutputFile:
    """Takes a line for each task as it ends, and is put in order when the run is over."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.lines: dict[LineKey, SolvedLine] = {}
        with writing_errors(path):
            self._file = path.open("a+b", buffering=0)
        try:
            self._load()
        except BaseException:
            self._file.close()
            raise

    def add(self, key: LineKey, effort: str, found: dict[str, Any]) -> None:
        """The new line takes the place of any earlier one with this key."""
        env, task, seed = key
        fields = {"version": VERSION, "effort": effort, "env": env, "task": task, "seed": seed}
        append_whole(self._file, json.dumps(fields | found).encode() + b"\n")
        self.lines[key] = SolvedLine.model_validate(fields | found)

    def sort(self) -> None:
        """Keeps each task's latest line, in an order that does not depend on timing."""
        latest = {(f["env"], f["task"], f["seed"]): f for _, f in versioned_lines(self._path)}
        replace_file(self._path, "".join(json.dumps(latest[key]) + "\n" for key in sorted(latest)))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._file.close()

    def _load(self) -> None:
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise SetupError(f"another run is writing to {self._path}") from None
        self._file.seek(0)
        content = self._file.read()
        last = content.rpartition(b"\n")[2]
        # A line that begins as ours do, and is not whole, was cut short by a kill.
        if any(s.startswith(last[: len(s)]) for s in _LINE_STARTS) and not _is_json(last):
            self._file.truncate(len(content) - len(last))
            last = b""
        for number, fields in versioned_lines(self._path):
            if not {"effort", "env", "seed"} <= fields.keys():
                problem = "was not written by `envrig solve`; choose another --out"
                raise SetupError(f"{self._path}:{number} {problem}")
            line = parse_line(SolvedLine, fields, f"{self._path}:{number}")
            self.lines[line.key] = line
        if not json.detect_encoding(content).startswith("utf-8"):
            raise SetupError(
                f"{self._path} is no longer UTF-8; save it so, or choose another --out"
            )
        if last:  # An editor has dropped the last line break.
            append_whole(self._file, b"\n")


def example_fields(instructions: str, trajectory: admin.Trajectory) -> dict[str, Any]:
    """A line's `example`, from the solution's replay."""
    seen = [_seen_fields(step.result) for step in trajectory.steps]
    return {"instructions": instructions, "tools": seen[0].pop("tools", []), "observations": seen}


def examples(
    path: Path, env: str, task: str, left_out: Counter[str]
) -> Iterator[tuple[str, list[admin.TrajectoryStep]]]:
    """The instructions and steps of each solution that may be trained on.

    It counts the other lines in `left_out`, by reason. An empty filter matches all.
    """
    # A run that was stopped leaves the lines that it replaced.
    latest: dict[LineKey, tuple[str, SolvedLine, Any]] = {}
    for number, fields in versioned_lines(path):
        place = f"{path}:{number}"
        if "effort" not in fields:
            advice = f"run `envrig solve ENV --solutions {path} --out FILE`, and export that"
            raise SetupError(f"{place} has not been checked by replay; {advice}")
        line = parse_line(SolvedLine, fields, place)
        if env in ("", line.env) and task in ("", line.task):
            latest[line.key] = place, line, fields.get("example")
    for place, line, seen in latest.values():
        if reason := _why_not_trained_on(line):
            left_out[reason] += 1
        elif line.actions:
            example = parse_line(_Example, seen or {}, f"{place}: example")
            if len(example.observations) != len(line.actions) + 1:
                raise SetupError(f"{place}: the actions have changed since they were checked")
            steps = list(map(_step, example.observations))
            steps[0].result.tools.tools.extend(wire.encode_tools(example.tools))
            for step, listed in zip(steps[1:], line.actions, strict=True):
                step.action.CopyFrom(wire.encode_action(listed.action))
            yield example.instructions, steps


def _why_not_trained_on(line: SolvedLine) -> str | None:
    if line.held_out:
        return "held out"
    if not line.actions:
        return "set aside since the environment changed" if line.set_aside else "unsolved"
    return None if line.grounded else "ungrounded"


def _seen_fields(result: rpc.StepResponse) -> dict[str, Any]:
    seen = wire.decode_observation(result.observation)
    parts = [
        {"media_type": part.media_type, "base64": base64.b64encode(part.data).decode()}
        for part in seen.parts
    ]
    fields: dict[str, Any] = {"text": seen.text, "data": seen.data, "parts": parts}
    fields |= {"choices": list(map(asdict, seen.choices)), "invalid": result.invalid}
    if result.HasField("tools"):
        fields["tools"] = list(map(asdict, wire.decode_tools(result.tools.tools)))
    return fields


def _step(seen: _Seen) -> admin.TrajectoryStep:
    step = admin.TrajectoryStep()
    observation = step.result.observation
    observation.text = wire.encode_text(seen.text)
    observation.data_json = json_fields.dump(seen.data) if seen.data else ""
    observation.parts.extend(pb.Part(media_type=p.media_type, data=p.base64) for p in seen.parts)
    observation.choices.extend(wire.encode_action(choice.action) for choice in seen.choices)
    step.result.invalid = seen.invalid
    if seen.tools is not None:
        step.result.tools.SetInParent()
        step.result.tools.tools.extend(wire.encode_tools(seen.tools))
    return step


def _is_json(text: bytes) -> bool:
    try:
        json.loads(text)
    except ValueError:
        return False
    return True
