"""Hosts on one machine. Each is a network namespace on a bridge that leads nowhere else."""

import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

_INSIDE = "ENVRIG_BENCH_INSIDE"
# Whatever is left in a namespace of processes is killed when its first process ends.
_OWN_PROCESSES = "--pid", "--fork", "--kill-child", "--mount-proc"
_BRIDGE = "10.9.0.1"


def isolate() -> None:
    """Starts this program again, in namespaces that end with it, and sets up the bridge."""
    if not os.environ.get(_INSIDE):
        argv = ["unshare", "--map-root-user", "--net", *_OWN_PROCESSES, *sys.orig_argv]
        os.execvpe(argv[0], argv, os.environ | {_INSIDE: "1"})
    _run(f"""mount -t tmpfs none /run; ip link set lo up; ip link add bridge type bridge
        ip addr add {_BRIDGE}/24 dev bridge; ip link set bridge up""")


class Host:
    """A host, numbered from 2, with an address of its own."""

    def __init__(self, number: int) -> None:
        self.address = f"10.9.0.{number}"
        self._name = name = f"host{number}"
        _run(f"""ip netns add {name}; ip link add {name} type veth peer name eth0 netns {name}
            ip link set {name} master bridge up; ip -n {name} addr add {self.address}/24 dev eth0
            ip -n {name} link set eth0 up; ip -n {name} link set lo up
            ip -n {name} route add default via {_BRIDGE}""")

    def command(self, argv: Sequence[str]) -> list[str]:
        return ["ip", "netns", "exec", self._name, *argv]

    def count_servers(self) -> int:
        commands = (Path(f"/proc/{pid}/cmdline").read_bytes() for pid in self._pids())
        return sum(b"envrig_server\0server" in command for command in commands)

    def kill(self) -> None:
        """As in a power cut, nobody is told: the link goes first."""
        _run(f"ip link set {self._name} down; kill -KILL {' '.join(self._pids())} || true")

    def _pids(self) -> list[str]:
        return subprocess.check_output(["ip", "netns", "pids", self._name], text=True).split()


def _run(script: str) -> None:
    subprocess.run(["sh", "-ec", script], check=True)
