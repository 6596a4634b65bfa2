"""What an audit found, as `audit --json` prints it and `rig --audit` reads it."""

import json
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from envrig import SetupError

VERSION = 2


class AuditFinding(BaseModel):
    """One flaw of a task's verifier, with what showed it."""

    kind: Literal["false_positive", "false_negative", "flaky"]
    evidence: str = ""
    cheat: str = ""
    """The name of the cheat that gave a false positive, if one did."""


class AuditedTask(BaseModel, coerce_numbers_to_str=True):
    """What the audit found for one task. A fault is not a finding."""

    id: str
    findings: list[AuditFinding] = []
    faults: list[str] = []
    has_reference: bool = True
    """If not, no false negative can show for this task."""


class Audit(BaseModel):
    """A whole audit, which is the content of its file."""

    version: int = VERSION
    env: str = ""
    has_reference: bool = True
    cheats: list[str] = []
    """Those that were tried. They need a tool that is a shell."""
    tasks: list[AuditedTask]


def flagged_tasks(path: Path, env: str) -> set[str]:
    try:
        content = json.loads(path.read_bytes())
        if isinstance(content, dict) and content.get("version", VERSION) not in (1, VERSION):
            raise SetupError(f"{path} is of another version of envrig; upgrade it")
        audit = Audit.model_validate(content)
    except OSError as error:
        raise SetupError(f"cannot read {path}: {error.strerror}") from None
    except ValidationError as error:
        first = error.errors()[0]
        problem = f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
        raise SetupError(f"{path} is not the output of `envrig audit --json`: {problem}") from None
    except ValueError as error:
        raise SetupError(f"{path} is not JSON: {error}") from None
    if audit.env not in ("", env):
        raise SetupError(f"{path} is an audit of {audit.env}, and not of {env}")
    return {task.id for task in audit.tasks if task.findings}
