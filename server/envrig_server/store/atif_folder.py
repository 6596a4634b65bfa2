"""A folder with a file for each trajectory, which is how Harbor's tools read ATIF."""

import hashlib
import json
import re
from pathlib import Path

from envrig import Part, SetupError
from envrig.v1 import admin_pb2 as admin
from envrig_common.files import writing_errors
from envrig_server.store.atif import as_atif


class AtifFolder:
    """A new or empty folder, which is made when the first episode is added.

    Attributes:
        written: How many episodes it has.
    """

    def __init__(self, path: Path) -> None:
        with writing_errors(path):
            # An earlier export's files would pass for episodes that this one selected.
            if path.exists() and (not path.is_dir() or any(path.iterdir())):
                raise SetupError(f"{path} is not an empty folder; name a new one")
        self._path = path
        self.written = 0

    def add(self, episode: admin.Trajectory, instructions: str) -> None:
        trajectory = as_atif(episode, instructions, self._add_picture)
        # A client chooses the id, so it may recur, or be no name for a file.
        name = re.sub(r"[^A-Za-z0-9_-]", "_", episode.episode_id)[:64]
        self._write(f"{self.written + 1:06}-{name}.json", f"{json.dumps(trajectory)}\n".encode())
        self.written += 1

    def _add_picture(self, picture: Part) -> str:
        ending = picture.media_type.removeprefix("image/")
        name = f"images/{hashlib.sha256(picture.data).hexdigest()}.{ending}"
        if not (self._path / name).exists():
            self._write(name, picture.data)
        return name

    def _write(self, name: str, data: bytes) -> None:
        """A file gets its name only once it is whole."""
        file = self._path / name
        draft = file.with_name(f".{file.name}.partial")
        with writing_errors(file):
            file.parent.mkdir(parents=True, exist_ok=True)
            try:
                draft.write_bytes(data)
                draft.replace(file)
            finally:
                draft.unlink(missing_ok=True)
