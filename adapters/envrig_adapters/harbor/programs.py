"""Finds the image's programs that the agent has replaced, and puts them back for the tests.

The container's own programs may lie, so the engine says what changed, and an untouched container
says what was there.
"""

import posixpath
import tarfile
import tempfile
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from pathlib import PurePosixPath

from envrig_adapters.harbor.copies import untouched
from envrig_adapters.sandbox.lasting import LastingContainer

# Prints each program with its real path. Then each path on its input that is a program under
# another name, such as a link's target, with that program.
_LIST = """
shopt -s nullglob dotglob; IFS=: read -ra folders <<<"$PATH"; programs=()
for folder in "${folders[@]}"; do
  [[ $folder = /* ]] && cd -P "$folder" 2>/dev/null || continue
  for name in *; do
    [[ -f $name && -x $name ]] || continue
    programs+=("${folder%/}/$name"); printf 'program\\t%s\\t%s\\n' "${folder%/}/$name" "$PWD/$name"
  done
done
while IFS= read -r path; do
  [[ -f $path && -x $path ]] || continue
  for program in "${programs[@]}"; do
    if [[ $path -ef $program ]]; then printf 'same\\t%s\\t%s\\n' "$path" "$program"; fi
  done
done
"""
# For each program on its input, prints what the shell now finds before it.
_SHADOWS = """
IFS=: read -ra folders <<<"$PATH"
while IFS= read -r program; do
  for folder in "${folders[@]}"; do
    found=${folder%/}/${program##*/}
    [[ $found = "$program" ]] && break
    if [[ -f $found && -x $found && ! $found -ef $program ]]; then echo "$found"; fi
  done
done
"""
_REMOVE = 'while IFS= read -r path; do "$1" -f "$path"; done'


def ends_of(changes: Collection[str]) -> set[str]:
    """Without the folders that only hold a change. One that is gone, or is a link now, stays."""
    return set(changes) - set(map(posixpath.dirname, changes))


class Programs:
    """Those on the image's PATH, by their names.

    Args:
        may_differ: Whether the agent's version of a program is to be kept.

    Attributes:
        differing: Those that were found replaced, removed or hidden.
        restored: Those of them that were put back.
    """

    def __init__(self, may_differ: Callable[[str], bool]) -> None:
        self.differing, self.restored = set[str](), set[str]()
        self._may_differ = may_differ
        self._found_first: dict[str, str] = {}

    def put_back(self, container: LastingContainer, changes: Collection[str]) -> None:
        """Undoes changes to their files. It runs nothing in the container, which may be paused."""
        with untouched(container) as image, tempfile.TemporaryFile() as file:
            replaced = self._compare(image, changes)
            unwanted = self._unwanted(replaced)
            kept = {path for name in replaced.keys() - unwanted for path in replaced[name]}
            folders = defaultdict[str, dict[str, str]](dict)
            for path, real in (pair for name in unwanted for pair in replaced[name].items()):
                if path not in kept:
                    folders[posixpath.dirname(real)][path] = real
            with tarfile.open(fileobj=file, mode="w") as archive:
                for folder, paths in folders.items():
                    _copy(image, folder, paths, archive)
            container.put(file, "/")

    def uncover(self, container: LastingContainer) -> None:
        """Removes what hides them from earlier on the PATH. It follows `put_back`."""
        if not self._found_first:
            return
        shadows = container.as_root(_SHADOWS, lines=[*self._found_first.values()]).splitlines()
        unwanted = self._unwanted([*map(posixpath.basename, shadows)])
        if paths := [path for path in shadows if posixpath.basename(path) in unwanted]:
            container.as_root(_REMOVE, self._found_first["rm"], lines=paths)

    def _unwanted(self, names: Collection[str]) -> set[str]:
        unwanted = {name for name in names if not self._may_differ(name)}
        self.differing.update(names)
        self.restored.update(unwanted)
        return unwanted

    def _compare(
        self, image: LastingContainer, changes: Collection[str]
    ) -> dict[str, dict[str, str]]:
        """By a program's name, the paths that changed, each with its real path in the image."""
        ends, replaced = ends_of(changes), defaultdict[str, dict[str, str]](dict)
        for line in image.as_root(_LIST, lines=sorted(ends)).split("\n"):
            kind, path, other = line.split("\t", 2)
            name = posixpath.basename(other)
            if kind == "same":
                replaced[name].setdefault(path, path)
                continue
            self._found_first.setdefault(name, path)
            for own in (path, other):
                if own in changes or not ends.isdisjoint(map(str, PurePosixPath(own).parents)):
                    replaced[name][own] = other
        return replaced


def _copy(
    image: LastingContainer, folder: str, paths: Mapping[str, str], archive: tarfile.TarFile
) -> None:
    """The whole folder is read, since the engine would follow a single link."""
    with tempfile.TemporaryFile() as file:
        image.get(folder, file)
        with tarfile.open(fileobj=file) as entries:
            above = posixpath.dirname(folder)
            found = {posixpath.normpath(posixpath.join(above, e.name)): e for e in entries}
            for path, real in paths.items():
                entry = found[real]
                entry = entries.getmember(entry.linkname) if entry.islnk() else entry
                moved = entry.replace(name=path.lstrip("/"))
                moved.pax_headers = {k: v for k, v in entry.pax_headers.items() if k != "path"}
                archive.addfile(moved, entries.extractfile(entry) if entry.isreg() else None)
