"""Follows a page of the manual as a reader would, in a folder that has a copy of `examples/`.

- A block whose first line is a comment with a file's name, as `# agent.py`, is saved as that file.
- Any other `python` block is run, and so is each `sh` block.
- A block that starts a server holds nothing else. It serves until another needs its address.
- A `text` block must be part of what the block before it printed.
- Any other block must be part of a file in the folder.

Pages run side by side, so each gets a loopback address of its own in place of 127.0.0.1.
"""

import contextlib
import json
import os
import random
import re
import shutil
import subprocess
import tempfile

from envrig.transport import addresses
from support import ROOT

_FILE = re.compile(r"# ([\w./-]+\.\w+)\n")
_SERVER = re.compile(r"envrig (up|proxy|serve|view|rig --live)\b")
_PROXY_ADDRESSES = {"LISTEN": addresses.PROXY, "ADMIN": addresses.ADMIN, "HTTP": addresses.HTTP}
_DEFAULT_ADDRESSES = {
    "up": _PROXY_ADDRESSES,
    "proxy": _PROXY_ADDRESSES,
    "serve": {"LISTEN": addresses.SERVER},
}


def blocks(page):
    """The language and the text of each."""
    return re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


class Reader(contextlib.ExitStack):
    def __init__(self, programs, folder, **variables):
        super().__init__()
        shutil.copytree(ROOT / "examples", folder / "examples", dirs_exist_ok=True)
        self.printed = ""
        self._folder = folder
        self._host = "127." + ".".join(str(random.SystemRandom().randint(1, 254)) for _ in "bcd")
        self._variables = os.environ | {"PATH": f"{programs}:{os.environ['PATH']}"} | variables
        self._servers = {}

    def follow(self, language, block):
        moved = block.replace("127.0.0.1", self._host)
        if name := _FILE.match(block):
            (self._folder / name[1]).write_text(moved)
        elif language == "sh" and (server := _SERVER.match(block)):
            self._serve(moved, _DEFAULT_ADDRESSES.get(server[1], {}))
        elif language == "sh":
            self._run("sh", "-ec", moved)
        elif language == "python":
            self._run("python", "-c", moved)
        elif language == "text":
            assert block in self.printed, f"{block}\nis not part of\n{self.printed}"
        else:
            files = (file for file in self._folder.rglob("*") if file.is_file())
            assert any(block.encode() in file.read_bytes() for file in files), block

    def _run(self, *argv):
        # Not a pipe, which a command's children may keep open.
        with tempfile.TemporaryFile("w+") as output:
            streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
            status = subprocess.call(argv, cwd=self._folder, env=self._variables, **streams)
            output.seek(0)
            self.printed = output.read()
        assert status == 0, f"{argv[-1]}\n{self.printed}"

    def _serve(self, command, defaults):
        moved = {f"ENVRIG_{k}": v.replace("127.0.0.1", self._host) for k, v in defaults.items()}
        listen = re.search(r"--listen (\S+)", command)
        address = listen[1] if listen else moved.get("ENVRIG_LISTEN", command)
        if earlier := self._servers.get(address):
            earlier.close()
        running = self._servers[address] = self.enter_context(contextlib.ExitStack())
        server = subprocess.Popen(
            ["sh", "-c", f"exec {command.rstrip()} --json"],
            cwd=self._folder,
            env=self._variables | moved | {"ENVRIG_GRACE": "0"},
            stdout=subprocess.PIPE,
        )
        running.enter_context(server)
        running.callback(server.terminate)
        assert json.loads(server.stdout.readline() or "null"), f"{command} did not start"
