"""Moves files into a container, and from one to another. Nothing is unpacked on the server."""

import codecs
import io
import posixpath
import tarfile
import tempfile
from pathlib import Path, PurePosixPath

from envrig_adapters.sandbox.lasting import LastingContainer

_EXISTS = 'if [ -e "$1" ] && [ ! -L "$1" ]; then echo yes; fi'


def upload(container: LastingContainer, folder: Path, target: str, script: str = "") -> None:
    """Copies what is in the folder. Its `script` can then be run, however it was saved."""
    with tempfile.TemporaryFile() as file:
        with tarfile.open(fileobj=file, mode="w") as archive:
            for path in sorted(folder.iterdir()):
                name = posixpath.join(target, path.name).lstrip("/")
                if path.name != script:
                    archive.add(path, name, filter=_owned_by_root)
                    continue
                content = path.read_bytes().removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n")
                entry = tarfile.TarInfo(name)
                entry.size, entry.mode = len(content), 0o755
                archive.addfile(entry, io.BytesIO(content))
        container.put(file, "/")


def hand_over(source: LastingContainer, target: LastingContainer, artifact: str) -> None:
    """Copies a file or folder to the same path, in place of what is there, if it exists."""
    path = PurePosixPath(artifact)
    if not source.as_root(_EXISTS, str(path)):
        return
    with tempfile.TemporaryFile() as given, tempfile.TemporaryFile() as checked:
        source.get(str(path), given)
        with (
            tarfile.open(fileobj=given) as entries,
            tarfile.open(fileobj=checked, mode="w") as archive,
        ):
            for entry in entries:
                if _stays_within(entry, path.name):
                    entry.mode &= 0o777
                    archive.addfile(entry, entries.extractfile(entry) if entry.isreg() else None)
        target.as_root('rm -rf "$1"; mkdir -p "$2"', str(path), str(path.parent))
        target.put(checked, str(path.parent))


def _stays_within(entry: tarfile.TarInfo, top: str) -> bool:
    """A link that leads out could show the tests their own expected output as the agent's."""
    leads_to = entry.linkname if entry.islnk() else entry.name
    if entry.issym():
        # With its steps up all in front, a link leads where its text says.
        entry.linkname = posixpath.normpath(entry.linkname)
        leads_to = posixpath.join(posixpath.dirname(entry.name), entry.linkname)
    is_inside = all(
        posixpath.normpath(name).partition("/")[0] == top for name in (entry.name, leads_to)
    )
    return is_inside and not entry.isdev()


def _owned_by_root(entry: tarfile.TarInfo) -> tarfile.TarInfo:
    entry.uid, entry.gid, entry.uname, entry.gname = 0, 0, "", ""
    return entry
