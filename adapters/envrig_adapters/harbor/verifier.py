"""Runs a step's tests out of the agent's reach, and reads the rewards that they write."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import PurePosixPath

from pydantic import FiniteFloat, TypeAdapter, ValidationError

from envrig_adapters.harbor import copies
from envrig_adapters.harbor.containers import ContainerGroup, Host
from envrig_adapters.harbor.programs import Programs, ends_of
from envrig_adapters.harbor.tasks import HarborTask, TaskStep
from envrig_adapters.harbor.transfers import hand_over, upload
from envrig_adapters.sandbox.lasting import LastingContainer

Rewards = dict[str, float]
_REWARDS = TypeAdapter(dict[str, FiniteFloat])
_LOGS = "/logs/verifier"
_ARTIFACTS = "/logs/artifacts"
_MISSING = "/logs/.missing"
# Without its working folder many a test.sh ends early, and an agent that removed it would go
# unjudged. /logs may be a link to where the agent's processes can write.
_CLEAR = f"""
[ ! -L /logs ] || rm /logs; [ -e "$1" ] || mkdir -p "$1"; shift
rm -rf {_LOGS} {_MISSING} "$@"; mkdir -p /logs; mkdir -m 777 {_LOGS}
: >{_MISSING}; chmod 666 {_MISSING}
"""
# Bash calls this function for a program that it cannot find.
_RUN = f"""
command_not_found_handle() {{
  echo "$0: line $BASH_LINENO: $1: command not found" >&2; echo "$1" >>{_MISSING}; return 127
}}
export -f command_not_found_handle; /tests/test.sh >{_LOGS}/test-stdout.txt 2>&1
"""
_READ = f"""
missing=$(tail -c 2000 {_MISSING} 2>/dev/null || :); set -f; echo missing $missing
for name in reward.json reward.txt test-stdout.txt; do
  if [ -f {_LOGS}/$name ]; then echo $name; tail -c 100000 {_LOGS}/$name; break; fi
done
"""
_EMPTY_FOLDER = 'shopt -s dotglob; rm -rf "$1"/*'


@dataclass(frozen=True)
class TestRun:
    """How one run of the tests ended.

    Attributes:
        problem: Why there are no rewards, if there are none.
        status: The exit status of `test.sh`. None if it was stopped.
        missing: The programs that it called and that were not found.
        differing: The image's programs that had been replaced, removed or hidden.
        restored: Those of them that were put back for it.
        reaches_outside: Something had changed besides the working folder, /tmp and /logs.
    """

    __test__ = False

    rewards: Rewards
    problem: str
    status: int | None
    missing: frozenset[str]
    differing: frozenset[str] = frozenset()
    restored: frozenset[str] = frozenset()
    reaches_outside: bool = False

    @property
    def total(self) -> float:
        return sum(self.rewards.values())


class Verifier:
    """It is made before the agent acts, to see what is the task's own."""

    def __init__(self, task: HarborTask, host: Host, group: ContainerGroup) -> None:
        self._task, self._host, self._group = task, host, group
        self._agents = agents = group.main
        self._at_the_start = agents.changes()
        self._cleared = [] if host.images.has_tests(agents) else ["/tests"]

    def run(self, step: TaskStep, may_differ: Callable[[str], bool] | None) -> TestRun:
        """`may_differ` is as for `Programs`. Without it the tests trust the agent's container."""
        if step.verifier_container:
            return self._run_separately(step)
        agents = self._agents
        self._group.enter(step.config.verifier)
        if may_differ is None:
            return self._run(step, agents)
        programs, is_idle = Programs(may_differ), agents.is_idle()
        with contextlib.ExitStack() as stack:
            with contextlib.nullcontext() if is_idle else agents.paused():
                changes = agents.changes()
                if reaches_outside := any(self._outside(changes)):
                    programs.put_back(agents, changes)
                container = agents if is_idle else stack.enter_context(copies.beside(agents))
            programs.uncover(container)
            return dataclasses.replace(
                self._run(step, container),
                differing=frozenset(programs.differing),
                restored=frozenset(programs.restored),
                reaches_outside=reaches_outside,
            )

    def run_without_the_work(self, step: TaskStep) -> TestRun:
        """On a copy whose working folder is empty. It follows `run`."""
        network = self._host.permissions.has_network(
            self._task.config.environment, step.config.verifier
        )
        with copies.apart(self._agents, network) as container:
            container.as_root(_EMPTY_FOLDER, container.folder)
            return self._run(step, container)

    def hide_tests(self) -> None:
        """From an agent that has a further step."""
        self._agents.as_root(_CLEAR, self._agents.folder, *self._cleared)

    def _outside(self, changes: set[str]) -> Iterator[str]:
        agents = self._agents
        inside = {agents.folder, "/tmp", "/logs"} - {"/"}
        searched = agents.variables.get("PATH", "").split(":")
        for path in ends_of(changes) - self._at_the_start:
            above = {path, *map(str, PurePosixPath(path).parents)}
            is_searched = any(f in above or f.startswith(f"{path}/") for f in searched)
            if is_searched or above.isdisjoint(inside):
                yield path

    def _run_separately(self, step: TaskStep) -> TestRun:
        assert step.verifier_container
        phase, holds_tests = step.config.verifier, step.image_holds_tests
        with ContainerGroup(self._host, step.verifier_container, [phase], not holds_tests) as own:
            own.enter(phase)
            for path in (_ARTIFACTS, *(artifact.source for artifact in step.config.artifacts)):
                hand_over(self._agents, own.main, path)
            return self._run(step, own.main)

    def _run(self, step: TaskStep, container: LastingContainer) -> TestRun:
        settings = step.config.verifier
        container.as_root(_CLEAR, container.folder, *self._cleared * (not step.verifier_container))
        if step.image_holds_tests:
            container.as_root("chmod +x /tests/test.sh")
        else:
            for folder in filter(lambda folder: folder.is_dir(), step.tests):
                upload(container, folder, "/tests", "test.sh")
        variables = self._host.permissions.resolve(settings.env)
        limits = dataclasses.replace(container.limits, seconds=settings.timeout_sec)
        result = container.acting_as(settings.user, variables).shell(_RUN, limits)
        if result.stopped:
            return TestRun({}, f"test.sh was stopped: {result.stopped}", None, frozenset())
        first, name, content = f"{container.as_root(_READ)}\n\n".split("\n", 2)
        rewards, problem = _parsed(name, content.strip())
        return TestRun(rewards, problem, result.status, frozenset(first.split()[1:]))


def _parsed(name: str, content: str) -> tuple[Rewards, str]:
    """The rewards in a file of this name, or else what is wrong."""
    try:
        if name == "reward.txt":
            return _REWARDS.validate_python({"reward": content}), ""
        if name == "reward.json" and (rewards := _REWARDS.validate_json(content)):
            return rewards, ""
    except ValidationError as error:
        return {}, f"test.sh wrote a bad {name}: {error.errors()[0]['msg']}"
    return {}, f"test.sh wrote no reward. Its output ends: {content[-500:]}"
