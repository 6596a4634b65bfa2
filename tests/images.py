"""Builds container images from this machine's own programs, since tests reach no registry."""

import contextlib
import os
import re
import secrets
import shutil
import subprocess
import tarfile
from pathlib import Path

from support import need

BASICS = """sh bash cat chmod cp cut dd dirname env find grep head id ln ls mkdir mkfifo mv
    realpath rm sed seq sleep sort tail tar touch tr true wc yes"""


def podman():
    how = "needs Podman: apt-get install podman; then run `make test-all`"
    return need(shutil.which("podman"), how)


@contextlib.contextmanager
def image(programs=BASICS, trees=None, name=None):
    """`trees` maps paths in the image to files or folders of this machine. Gives its name."""
    name = name or f"localhost/envrig-test-{secrets.token_hex(4)}"
    paths = [shutil.which(program, path="/usr/bin:/bin") for program in programs.split()]
    linked = subprocess.run(["ldd", *paths], capture_output=True, text=True).stdout
    libraries = set(re.findall(r"(/\S+) \(0x", linked))
    # What is built from it has its label too, and goes with it.
    label = f"envrig-test={secrets.token_hex(4)}"
    importing = [podman(), "import", "--quiet", f"--change=LABEL {label}", "-", name]
    with (
        subprocess.Popen(importing, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL) as process,
        tarfile.open(fileobj=process.stdin, mode="w|") as archive,
    ):
        for path in [*paths, *libraries]:
            archive.add(os.path.realpath(path), f"bin/{Path(path).name}" if path in paths else path)
        for inside, outside in (trees or {}).items():
            archive.add(outside, inside)
    assert process.returncode == 0
    try:
        yield name
    finally:
        made = subprocess.check_output(["podman", "images", "--quiet", f"--filter=label={label}"])
        subprocess.run(["podman", "rmi", "--force", *made.split()], capture_output=True)


def with_python():
    library = f"/usr/lib/{Path(os.readlink('/usr/bin/python3')).name}"
    return image(f"{BASICS} chown python3", {library: library})
