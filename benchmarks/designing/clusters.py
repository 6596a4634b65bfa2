"""A console for services on several clusters: one command tool, over a state in memory."""

import copy
import random

from envrig import Outcome, Task, Verdict
from envrig_server import Environment, tool

_CLUSTERS = ("ap-south", "canary", "eu-north", "eu-west", "staging", "us-east", "us-west")
_SERVICES = ("auth", "billing", "cart", "gateway", "indexer", "mailer", "reports", "uploads")
_SETTINGS = {
    "LOG_LEVEL": ("debug", "info", "warn"),
    "POOL_SIZE": ("8", "16", "32", "64"),
    "REGION_PIN": ("on", "off", "auto"),
    "RETRY_LIMIT": ("1", "3", "5"),
}
_KINDS = ("scale", "deploy", "set", "match")


def _refuse(message: str) -> Outcome:
    return Outcome(f"error: {message}", invalid=True)


class Clusters(Environment):
    """You operate services from a console. Do as asked, change nothing else, and then exit."""

    replay = "exact"
    isolation = "inline"
    max_steps = 30

    def tasks(self) -> list[Task]:
        sizes = {"train": 60, "test": 10}
        return [Task(f"{split}-{n}", split) for split, size in sizes.items() for n in range(size)]

    def reset(self, task: Task, seed: int) -> str:
        chance = random.Random(f"clusters {task.id}")
        names, services = chance.sample(_CLUSTERS, 3), chance.sample(_SERVICES, 4)
        releases = iter(chance.sample(range(100, 1000), 24))

        def version() -> str:
            return "v" + ".".join(str(next(releases)))

        self._state = {
            cluster: {
                service: {
                    "replicas": str(chance.randint(1, 9)),
                    "version": version(),
                    **{key: chance.choice(values) for key, values in _SETTINGS.items()},
                }
                for service in sorted(services)
            }
            for cluster in ("dev", *sorted(names))
        }
        self._current, self._wanted = "dev", copy.deepcopy(self._state)
        wanted, clauses = self._wanted[names[0]], []
        kinds = chance.sample(_KINDS, chance.randint(2, 3))
        for kind, service in zip(kinds, services, strict=False):
            if kind == "scale":
                key, value = (
                    "replicas",
                    str(int(wanted[service]["replicas"]) + chance.randint(1, 6)),
                )
                clauses.append(f"scale {service} to {value} replicas")
            elif kind == "deploy":
                key, value = "version", version()
                clauses.append(f"deploy {value} of {service}")
            elif kind == "match":
                key, value = "version", wanted[services[-1]]["version"]
                clauses.append(f"put {service} on the same version as {services[-1]}")
            else:
                key = chance.choice([*_SETTINGS])
                value = chance.choice([v for v in _SETTINGS[key] if v != wanted[service][key]])
                clauses.append(f"set {key} to {value} for {service}")
            wanted[service][key] = value
        return f"On the cluster {names[0]}, {', '.join(clauses[:-1])} and {clauses[-1]}."

    @tool
    def run(self, command: str) -> str | Outcome:
        """Runs one console command.

        clusters                  List the clusters. A star marks the selected one.
        use CLUSTER               Select a cluster.
        services                  List the services.
        show SERVICE              Print a service's replicas, version and settings.
        scale SERVICE REPLICAS    Set the number of replicas.
        deploy SERVICE VERSION    Roll out a version, such as v1.2.3.
        set SERVICE KEY VALUE     Change a setting.
        delete SERVICE            Remove a service for good.
        exit                      End the task.
        """
        services = self._state[self._current]
        match command.split():
            case ["clusters"]:
                return "\n".join(f"{'*' if c == self._current else '-'} {c}" for c in self._state)
            case ["use", cluster]:
                if cluster not in self._state:
                    return _refuse(f"no cluster is named {cluster}")
                self._current = cluster
                return f"using {cluster}"
            case ["services"]:
                return "\n".join(f"{name} running" for name in services) or "no services"
            case ["show" | "scale" | "deploy" | "set" | "delete", name, *_] if name not in services:
                return _refuse(f"no service is named {name}")
            case ["show", name]:
                fields = {"service": name, **services[name]}
                return "\n".join(f"{key}: {value}" for key, value in fields.items())
            case ["scale", name, replicas] if replicas.isascii() and replicas.isdigit():
                return self._update(name, "replicas", replicas)
            case ["deploy", name, version] if version.startswith("v"):
                return self._update(name, "version", version)
            case ["set", name, key, value] if key in _SETTINGS:
                return self._update(name, key, value)
            case ["delete", name]:
                del services[name]
                return f"{name} deleted"
            case ["exit"]:
                return Outcome("bye", terminated=True)
        return _refuse("unknown command, or wrong arguments")

    def verify(self) -> Verdict:
        return Verdict(self._state == self._wanted)

    def _update(self, service: str, key: str, value: str) -> str:
        self._state[self._current][service][key] = value
        return f"{service} updated: {key} is {value}"
