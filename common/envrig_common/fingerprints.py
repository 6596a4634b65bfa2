"""Hashes a user's code and data, so that results which came from other ones can be told apart."""

import ast
import hashlib
import importlib.machinery
import importlib.util
import itertools
import json
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from envrig.text.python_code import parse_module
from envrig_common.plugins import is_python_file

# A server hashes its data as it starts, so in a large folder most files count by name and size.
_MOST_FILES = 20_000
_MOST_BYTES = 32 << 20
_LEAST_COST_OF_A_FILE = 16 << 10


def digest(value: object) -> str:
    """Of a JSON value. Only hashes are stored, since options and addresses may hold secrets."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def of_named_code(text: str) -> str:
    """Of the code that `file.py:name`, `module:name` or a command line names, if any."""
    where, words = text.rpartition(":")[0], re.findall(r"""[^\s'":]+""", text)
    if not is_python_file(where) and (file := _find_module(where)):
        return _of_module_at(file, where)
    sources = [Path(word) for word in {where, *words} if is_python_file(word)]
    found = [_of_source(file, file.parent) for file in sources if os.path.isfile(file)]
    return digest(sorted(found)) if found else ""


def of_module(name: str) -> str:
    """Of a loaded module. It is empty for envrig's own and Python's, so an upgrade changes none."""
    file = getattr(sys.modules.get(name), "__file__", None)
    is_source = file and is_python_file(file) and os.path.isfile(file)
    return _of_module_at(Path(file), name) if file and is_source and not _is_ours(name) else ""


def of_data(path: Path) -> str:
    """Of a file, or of the files in a folder, wherever it lies."""
    return _of_files(_files_in(path), path)


def _find_module(name: str) -> Path | None:
    """Its source, without importing it. As `plugins` does, it also looks in the working folder."""
    top, *rest = name.split(".")
    if not all(map(str.isidentifier, [top, *rest])) or _is_ours(name) or top == "__main__":
        return None
    spec = importlib.util.find_spec(top) or importlib.machinery.PathFinder.find_spec(top, ["."])
    if spec is None:
        return None
    places = [Path(folder, *rest) for folder in spec.submodule_search_locations or ()]
    files = [f"{place}{ending}" for place in places for ending in ("/__init__.py", ".py")]
    sources = filter(is_python_file, files or [spec.origin or ""])
    return next(map(Path, filter(os.path.isfile, sources)), None)


def _of_module_at(file: Path, name: str) -> str:
    file = file.resolve()
    depth = name.count(".") + (file.name == "__init__.py")
    root = file.parents[min(depth, len(file.parents) - 1)]
    if not root.name.endswith("-packages"):
        return _of_source(file, root)
    # An installed package may be too large to parse, and those that it imports are libraries.
    package = root / file.relative_to(root).parts[0]
    return _of_files((each for each in _files_in(package) if each.suffix == ".py"), package)


def _of_files(files: Iterator[Path], root: Path) -> str:
    found, left = [], _MOST_BYTES
    for file in itertools.islice(files, _MOST_FILES):
        size, content = file.stat().st_size, b""
        if (cost := max(size, _LEAST_COST_OF_A_FILE)) <= left and os.access(file, os.R_OK):
            left, content = left - cost, file.read_bytes()
        found.append([str(file.relative_to(root)), size, hashlib.sha256(content).hexdigest()])
    return digest(found)


def _files_in(path: Path) -> Iterator[Path]:
    if os.path.isfile(path):
        yield path
    for folder, folders, names in os.walk(path):
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__")))
        files = (Path(folder, name) for name in sorted(names) if not name.startswith("."))
        yield from filter(os.path.isfile, files)


def _of_source(file: Path, root: Path) -> str:
    """Of a file and all that it imports from `root` or the working folder, but for comments."""
    roots, codes, waiting = [root.resolve(), Path.cwd()], dict[Path, str](), [file.resolve()]
    while waiting:
        if (path := waiting.pop()) in codes:
            continue
        try:
            codes[path] = ast.unparse(tree := parse_module(path.read_bytes()))
        except (OSError, SyntaxError, ValueError, RecursionError):
            # An import that never runs may name a broken file.
            codes[path] = of_data(path)
        else:
            waiting += _imported(tree, path, roots)
    return digest(sorted(codes.values()))


def _imported(tree: ast.AST, file: Path, roots: list[Path]) -> Iterator[Path]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names, folders = [alias.name for alias in node.names], roots
        elif isinstance(node, ast.ImportFrom):
            names = [f"{node.module or ''}.{alias.name}" for alias in node.names]
            folders = list(file.parents[node.level - 1 : node.level]) if node.level else roots
        else:
            continue
        for folder, name in itertools.product(folders, itertools.filterfalse(_is_ours, names)):
            parts = name.strip(".").split(".")
            for path in (folder.joinpath(*parts[: end + 1]) for end in range(len(parts))):
                yield from filter(os.path.isfile, [Path(f"{path}.py"), path / "__init__.py"])


def _is_ours(module: str) -> bool:
    package = module.partition(".")[0]
    ours = re.fullmatch("envrig(_(adapters|cli|common|rigger|server))?", package)
    return bool(ours) or package in sys.stdlib_module_names
