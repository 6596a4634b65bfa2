"""`EnvironmentInfo.fingerprint`: a hash of an environment's code, options and tasks.

It covers the class's code and the user's files that it imports, the content of any file or `--data`
folder that an option names, and each task's id and data. It cannot cover what the code finds for
itself, such as a file that `verify` opens, so `solve` and `rig` also replay what they had saved.
"""

import dataclasses
import hashlib
import json
import os
from collections.abc import Mapping
from pathlib import Path, PurePath

from pydantic import BaseModel

from envrig import Task
from envrig_common import fingerprints
from envrig_server.host import loading

_DATA = "data"


def fingerprint(spec: str, cls: type, options: Mapping[str, str], tasks: Mapping[str, Task]) -> str:
    """The splits are left out, since a task is the same problem in any of them."""
    code = set(map(fingerprints.of_module, {base.__module__ for base in cls.__mro__})) - {""}
    bridged = _named(spec.partition(":")[2], is_data=True) if loading.is_bridged(spec) else ""
    given = {key: _named(value, is_data=key == _DATA) for key, value in options.items()}
    content = hashlib.sha256()
    for task_id in sorted(tasks):
        content.update(_as_json([task_id, tasks[task_id].data]).encode())
    return fingerprints.digest([sorted(code), bridged, given, content.hexdigest()])


def _named(text: str, *, is_data: bool) -> str:
    """The content of the file or the data folder that the text names, or else it with its code."""
    path = Path(os.path.expanduser(text))
    # Any other folder may be a cache, and the working folder gets the store and the results.
    is_data_folder = (
        is_data and os.path.isdir(path) and not Path.cwd().is_relative_to(path.resolve())
    )
    if is_data_folder or os.path.isfile(path):
        return fingerprints.of_data(path) + fingerprints.of_named_code(text)
    return text + fingerprints.of_named_code(text)


def _as_json(data: object) -> str:
    try:
        return json.dumps(data, default=_plain, skipkeys=True)
    except (ValueError, RecursionError):  # It refers to itself.
        return ""


def _plain(value: object) -> object:
    """The same in every process. An object that may have an address in its text gives its type."""
    if isinstance(value, set | frozenset):
        return sorted(map(_as_json, value))
    if isinstance(value, Mapping | BaseModel):
        return dict(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return [getattr(value, field.name, None) for field in dataclasses.fields(value)]
    if isinstance(value, bytes):
        return hashlib.sha256(value).hexdigest()
    return value.name if isinstance(value, PurePath) else type(value).__name__
