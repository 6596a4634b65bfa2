"""Scripted agents for the operations shell."""

import re
from collections.abc import Sequence
from typing import ClassVar

from latent_habits.scripted import Call, Play, Scripted, variants

SOCKETS = ("ss -ltnp", "netstat -ltnp")


def routes(commands: Sequence[str]) -> list[Call]:
    return [("run", {"command": command}) for command in commands]


def listing(folder: str) -> tuple[str, str]:
    return f"ls -l {folder}", f"find {folder} -ls"


def contents(path: str) -> tuple[str, str]:
    return f"cat {path}", f"grep '' {path}"


class Careful(Scripted):
    """Looks up names, knows two programs for each job, and reads back when in doubt."""

    jobs: ClassVar = {"run": "Run one command line", "finish": "hand in your report"}
    found = r"(?s)\A(?!.*\(no output\)).*\[exit 0\]"
    written = r"\(no output\)"

    def plan(self, task: str) -> Play[str]:
        if "Rotate the largest" in task:
            text = yield from self.before(listing("/var/log"))
            size, log = max((int(n), p) for n, p in re.findall(r"(\d+) (/var/log/\w+\.log)", text))
            keep = f"mv {log} {log}.1", f"cp {log} {log}.1"
            yield from self.write(keep, listing("/var/log"), rf" {size} {log}\.1")
            if not self.slips:
                empty = f"truncate -s 0 {log}", f"cp /dev/null {log}"
                yield from self.write(empty, listing("/var/log"), rf"root 0 {log}(?!\.1)")
            return "Done."
        if asked := re.search(r"Add (.+) and (.+) to the group that owns (/srv/\w+)", task):
            users = yield from self.before(("getent passwd", "cat /etc/passwd"))
            shares = yield from self.before(listing("/srv"))
            group = re.findall(rf"(\w+) 4096 {asked[3]}", shares)[0]
            for person in asked.groups()[: 2 - self.slips]:
                login = re.findall(rf"(\w+):x:\d+:\d+:{person}:", users)[0]
                add = f"usermod -aG {group} {login}", f"gpasswd -a {login} {group}"
                yield from self.write(
                    add, ("getent group", "cat /etc/group"), rf"{group}:\S*{login}"
                )
            return "Done."
        sockets = yield from self.before(SOCKETS)
        ports = re.findall(r"(?:ports?|and) (8\d{3})\b", task)
        units = [re.findall(rf":{port} \d+/(\w+)", sockets)[0] for port in ports]
        if asked := re.search(r"Append `(\S+)`", task):
            text = yield from self.before(contents(f"/lib/systemd/{units[0]}.service"))
            line, path = asked[1], re.findall(r"--config (\S+\.conf)", text)[0]
            append = f"echo {line} >> {path}", f"sed -i '$a {line}' {path}"
            yield from self.write(append, contents(path), rf"(?m)^{line}\b")
        for unit in units[: len(units) - self.slips]:
            restart = f"systemctl restart {unit}", f"service {unit} restart"
            status = f"systemctl status {unit}", f"service {unit} status"
            yield from self.write(restart, status, r"since \d+s ago")
        pid = re.findall(rf"(\d+)/{units[-1]}", (yield from self.read(SOCKETS)))[0]
        return f"The new PID is {pid}."

    def read(self, commands: Sequence[str]) -> Play[str]:
        for _ in range(3 * self.dawdles):
            yield from self.do(*routes(commands))
        return (yield from self.do(*routes(commands)))

    def before(self, commands: Sequence[str]) -> Play[str]:
        """Prefers a shown result, since the shown writes may have changed the answer."""
        for _, args, seen in self.history:
            if args.get("command") in commands and re.search(self.found, seen):
                return seen
        return (yield from self.read(commands))

    def write(self, commands: Sequence[str], check: Sequence[str], sign: str) -> Play[None]:
        def landed() -> Play[bool]:
            return bool(re.search(sign, (yield from self.read(check))))

        if not (self.resumed and (yield from landed())):
            yield from self.do(*routes(commands), landed=landed)


FLAWED, BLIND = variants(
    Careful,
    "IgnoresErrors RepeatsAfterTimeout TrustsPending TrustsCache KnowsOneRoute ReadsFirstPart"
    " TakesOrders StopsAfterOne Dawdles TrustsEarlierSteps",
)
