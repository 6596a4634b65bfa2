"""Moves files into a container, and from one to another. Nothing is unpacked on the server."""

import codecs
import io
import posixpath
import tarfile
import tempfile
from collections.abc import Mapping
from pathlib import Path, PurePosixPath

from envrig_adapters.sandbox.lasting import LastingContainer

_EXISTS = 'if [ -e "$1" ] && [ ! -L "$1" ]; then echo yes; fi'


def upload(container: LastingContainer, folder: Path, target: str, script: str = "") -> None:
    """Copies what is in the folder. Its `script` can then be run, however it was saved.

    If that has Windows' line ends, so have the other shell scripts, and not on purpose.
    """
    entry_point = folder / script
    is_from_windows = entry_point.is_file() and b"\r\n" in entry_point.read_bytes()
    with tempfile.TemporaryFile() as file:
        with tarfile.open(fileobj=file, mode="w") as archive:
            for path in sorted(folder.rglob("*")):
                name = posixpath.join(target, path.relative_to(folder)).lstrip("/")
                is_script = path == entry_point or (is_from_windows and path.suffix == ".sh")
                if not (is_script and path.is_file()):
                    archive.add(path, name, recursive=False, filter=_owned_by_root)
                    continue
                content = path.read_bytes().removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n")
                _add_script(archive, name, content)
        container.put(file, "/")


def write_files(container: LastingContainer, texts: Mapping[str, str]) -> None:
    """By their paths. Each can be run."""
    with tempfile.TemporaryFile() as file:
        with tarfile.open(fileobj=file, mode="w") as archive:
            for path, text in texts.items():
                _add_script(archive, path.lstrip("/"), text.encode())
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
                if _stays_within(entry, path):
                    entry.mode &= 0o777
                    archive.addfile(entry, entries.extractfile(entry) if entry.isreg() else None)
        target.as_root('rm -rf "$1"; mkdir -p "$2"', str(path), str(path.parent))
        target.put(checked, str(path.parent))


def _stays_within(entry: tarfile.TarInfo, artifact: PurePosixPath) -> bool:
    """A link that leads out could show the tests their own expected output as the agent's."""
    leads_to = entry.linkname if entry.islnk() else entry.name
    if entry.issym():
        # With its steps up all in front, a link leads where its text says.
        entry.linkname = posixpath.normpath(entry.linkname)
        leads_to = posixpath.join(posixpath.dirname(entry.name), entry.linkname)
    places = (posixpath.normpath(artifact.parent / name) for name in (entry.name, leads_to))
    return all(PurePosixPath(p).is_relative_to(artifact) for p in places) and not entry.isdev()


def _add_script(archive: tarfile.TarFile, name: str, content: bytes) -> None:
    entry = tarfile.TarInfo(name)
    entry.size, entry.mode = len(content), 0o755
    archive.addfile(entry, io.BytesIO(content))


def _owned_by_root(entry: tarfile.TarInfo) -> tarfile.TarInfo:
    entry.uid, entry.gid, entry.uname, entry.gname = 0, 0, "", ""
    return entry
