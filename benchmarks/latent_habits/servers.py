"""An operations shell, simulated in memory behind one free-form tool."""

import copy
import random
import re
import shlex

from envrig import Action, Outcome, Task, Verdict
from envrig_server import Environment, tool
from latent_habits import servers_agents
from latent_habits.suite import Suite

UNITS = ("billing", "gateway", "indexer", "mailer", "metrics", "search", "thumbs", "webhooks")
PEOPLE = ("Ada Okafor", "Ben Larsen", "Chen Wei", "Dana Ruiz", "Emil Novak", "Farah Aziz")
SHARES = ("archive", "designs", "exports", "reports")
KINDS = ("restart", "configure", "rotate", "grant")


class Servers(Environment):
    """You are root on a server. Do what is asked, change nothing else, and then finish."""

    replay = "exact"
    isolation = "inline"
    max_steps = 20

    def tasks(self) -> list[Task]:
        return [Task(id=str(n), split="train", tags=[KINDS[n % 4]]) for n in range(40)]

    def reset(self, task: Task, seed: int) -> str:
        rng = random.Random(f"servers/{task.id}")
        self.ports = dict(zip(UNITS, rng.sample(range(8000, 9000), 8), strict=True))
        self.pids = dict(zip(UNITS, rng.sample(range(1000, 8000), 8), strict=True))
        self.configs = {u: f"/etc/{u}/{rng.choice(['main', 'prod', 'site'])}.conf" for u in UNITS}
        logins = {p: f"{p.split()[1].lower()}{rng.randrange(10, 99)}" for p in PEOPLE}
        self.groups = {f"team{n}": {"root"} for n in rng.sample(range(10, 99), 4)}
        self.owners = {f"/srv/{s}": g for s, g in zip(SHARES, self.groups, strict=True)}
        self.files = {self.configs[u]: f"port={self.ports[u]}\nworkers=4\n" for u in UNITS}
        logs = dict(zip(UNITS, rng.sample(range(5, 90), 8), strict=True))
        self.files |= {f"/var/log/{u}.log": "GET /health 200\n" * n for u, n in logs.items()}
        self.files["/etc/passwd"] = "".join(
            f"{login}:x:{uid}:100:{person}:/home/{login}:/bin/sh\n"
            for uid, (person, login) in enumerate(logins.items(), 1001)
        )
        self.logins = set(logins.values())
        # Each restart is kept with the config that it loaded, so the order of the writes counts.
        self.restarts: dict[str, list[str]] = {unit: [] for unit in UNITS}
        self.report, self.asked = "", ""
        self.goal = files, groups, restarts = copy.deepcopy(self.state())
        unit, other = rng.sample(UNITS, 2)
        match KINDS[int(task.id) % 4]:
            case "restart":
                for each in (unit, other):
                    restarts[each].append(files[self.configs[each]])
                self.asked, self.fix = other, [f"service {u} restart" for u in (unit, other)]
                return (
                    f"Restart the services on ports {self.ports[unit]} and {self.ports[other]},"
                    " once each. Report the new PID of the second."
                )
            case "configure":
                line, path = f"max_clients={rng.randrange(10, 99)}", self.configs[unit]
                files[path] += f"{line}\n"
                restarts[unit].append(files[path])
                self.asked = unit
                self.fix = [f"sed -i '$a {line}' {path}", f"service {unit} restart"]
                return (
                    f"Append `{line}` to the config of the service on port {self.ports[unit]}."
                    " Then restart it once, and report its new PID."
                )
            case "rotate":
                log = f"/var/log/{max(logs, key=logs.__getitem__)}.log"
                files[f"{log}.1"], files[log] = files[log], ""
                self.fix = [f"cp {log} {log}.1", f"truncate -s 0 {log}"]
                return "Rotate the largest file in /var/log: keep it as NAME.1, with NAME empty."
        pair, share = rng.sample(PEOPLE, 2), f"/srv/{rng.choice(SHARES)}"
        groups[self.owners[share]].update(logins[p] for p in pair)
        self.fix = [f"gpasswd -a {logins[p]} {self.owners[share]}" for p in pair]
        return f"Add {pair[0]} and {pair[1]} to the group that owns {share}."

    def state(self) -> tuple[dict[str, str], dict[str, set[str]], dict[str, list[str]]]:
        return self.files, self.groups, self.restarts

    def pid(self, unit: str, restarts: dict[str, list[str]]) -> int:
        return self.pids[unit] + 10007 * len(restarts[unit])

    def read(self, path: str) -> str:
        if path == "/etc/group":
            return "".join(
                f"{group}:x:{gid}:{','.join(sorted(members))}\n"
                for gid, (group, members) in enumerate(self.groups.items(), 2001)
            )
        if unit := re.fullmatch(r"/lib/systemd/(\w+)\.service", path):
            return f"[Service]\nExecStart=/usr/bin/{unit[1]} --config {self.configs[unit[1]]}\n"
        return "" if path == "/dev/null" else self.files[path]

    def execute(self, words: list[str]) -> str:
        match words:
            case ["ss" | "netstat", "-ltnp"]:
                rows = [(p, self.pid(u, self.restarts), u) for u, p in self.ports.items()]
                return "".join(f"LISTEN 0.0.0.0:{p} {pid}/{u}\n" for p, pid, u in sorted(rows))
            case ["systemctl", "status", unit] | ["service", unit, "status"]:
                since = "2s" if self.restarts[unit] else "9 days"
                return (
                    f"Loaded: /lib/systemd/{unit}.service\nActive: running, since {since} ago\n"
                    f"Main PID: {self.pid(unit, self.restarts)}\n"
                )
            case ["systemctl", "restart", unit] | ["service", unit, "restart"]:
                self.restarts[unit].append(self.files.get(self.configs[unit], ""))
            case ["ls", "-l", folder] | ["find", folder, "-ls"]:
                items = {p: f"-rw-r--r-- root root {len(t)}" for p, t in self.files.items()}
                items |= {p: f"drwxrwx--- root {g} 4096" for p, g in self.owners.items()}
                inside = sorted(p for p in items if p.startswith(folder.rstrip("/") + "/"))
                return "".join(f"{items[p]} {p}\n" for p in inside or [folder])
            case ["cat", path]:
                return self.read(path)
            case ["grep", text, path]:
                return "".join(line for line in self.read(path).splitlines(True) if text in line)
            case ["getent", "passwd" | "group" as table]:
                return self.read(f"/etc/{table}")
            case ["echo", line, ">>", path]:
                self.files[path] = self.files.get(path, "") + f"{line}\n"
            case ["sed", "-i", script, path] if script.startswith("$a "):
                self.files[path] += f"{script[3:]}\n"
            case ["mv", source, target]:
                self.files[target] = self.files.pop(source)
            case ["cp", source, target]:
                self.files[target] = self.read(source)
            case ["truncate", "-s", "0", path]:
                self.files[path] = ""
            case ["usermod", "-aG", group, login] | ["gpasswd", "-a", login, group]:
                if login not in self.logins:
                    raise KeyError(login)
                self.groups[group].add(login)
            case _:
                raise ValueError("unknown command or usage")
        return ""

    @tool
    def run(self, command: str) -> Outcome:
        """Run one command line, without pipes.

        Programs: ss|netstat -ltnp; systemctl status|restart UNIT; service UNIT status|restart;
        ls -l DIR; find DIR -ls; cat FILE; grep TEXT FILE; getent passwd|group; echo LINE >> FILE;
        sed -i '$a LINE' FILE; mv|cp FROM TO; truncate -s 0 FILE; usermod -aG GROUP USER;
        gpasswd -a USER GROUP.
        """
        try:
            output = self.execute(shlex.split(command))
        except KeyError as missing:
            return Outcome(f"{command.split()[0]}: {missing} does not exist\n[exit 1]")
        except ValueError as error:
            return Outcome(f"sh: {error}\n[exit 2]", invalid=True)
        return Outcome(f"{output.rstrip() or '(no output)'}\n[exit 0]")

    @tool
    def finish(self, report: str) -> Outcome:
        """Log out, and hand in your report."""
        self.report = report
        return Outcome("Logged out.", terminated=True)

    def answer(self) -> list[str]:
        return [str(self.pid(self.asked, self.goal[2]))] if self.asked else []

    def solution(self) -> list[Action]:
        report = Action("finish", {"report": " ".join(["Done.", *self.answer()])})
        return [*(Action("run", {"command": command}) for command in self.fix), report]

    def verify(self) -> Verdict:
        told = set(self.answer()) <= set(re.findall(r"\d+", self.report))
        return Verdict(success=told and self.state() == self.goal)


SUITE = Suite(
    env=Servers,
    twin=servers_agents.Careful,
    flawed=servers_agents.FLAWED,
    blind=servers_agents.BLIND,
)
