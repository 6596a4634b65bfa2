"""Follows docs/tutorial.md as a reader would, except that the proxy takes free ports."""

import contextlib
import json
import os
import re
import shlex
import subprocess

from support import ROOT

ADDRESS = "127.0.0.1:7070"
FREE_PORTS = [f"--{flag}=127.0.0.1:0" for flag in ("listen", "admin", "http")]


def blocks(text):
    return re.findall(r"^```(\w+)\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def follow(programs, folder):
    """Each block of output must be what the commands before it gave."""
    variables = os.environ | {"PATH": f"{programs}:{os.environ['PATH']}", "PYTHONPATH": ""}
    where, address, said = {"cwd": folder, "env": variables, "text": True}, ADDRESS, ""
    tutorial = (ROOT / "docs/tutorial.md").read_text()
    with contextlib.ExitStack() as running:
        for kind, block in blocks(tutorial):
            if kind == "python":
                (folder / block.split()[1]).write_text(block.replace(ADDRESS, address))
            elif block.startswith("envrig up"):
                argv = [*shlex.split(block), *FREE_PORTS, "--json"]
                up = running.enter_context(subprocess.Popen(argv, stdout=subprocess.PIPE, **where))
                running.callback(up.terminate)
                address = json.loads(up.stdout.readline())["listen"]
            elif kind == "sh":
                said = subprocess.check_output(["sh", "-ec", block], **where)
                running.close()
            elif kind == "yaml":
                assert any(block in file.read_text() for file in folder.glob("stressed/*/*.yaml"))
            else:
                assert block in said, said
    assert "after is better" in said
