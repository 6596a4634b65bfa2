"""Runs a step's tests out of the agent's reach, and reads the rewards that they write.

A `separate` verifier runs in a new container, with the task's artifacts, less any links that lead
out of them. A `shared` one needs the agent's files and processes, so it is protected in steps:

- `/logs/verifier` is emptied, and so is `/tests` unless the image has one.
- The programs on the image's PATH are put back, if the agent has replaced, removed or hidden them.
  New programs are left, as are those that the task's solution changes too. The verdict's details
  list the others as `restored`.
- If processes are running, the tests get a copy of the container. It shares the agent's network,
  process list and data, but has its own `/tests`, `/logs`, `/etc`, programs and libraries.

That copy has limits. The tests do not see what a process writes to `/etc` or straight into `/`, and
`rename` fails between top folders, since each is a mount. Under Docker's containerd image store,
they see all files as they were when the tests began. A process of the agent's can still reach tests
that run as a user other than root.
"""

import contextlib
import dataclasses
import re
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import PurePosixPath

from pydantic import FiniteFloat, TypeAdapter, ValidationError

from envrig_adapters.harbor import copies
from envrig_adapters.harbor.containers import ContainerGroup, Host
from envrig_adapters.harbor.programs import Programs, ends_of
from envrig_adapters.harbor.tasks import HarborTask, TaskStep
from envrig_adapters.harbor.transfers import hand_over, upload, write_files
from envrig_adapters.sandbox.lasting import LastingContainer

Rewards = dict[str, float]
_REWARDS = TypeAdapter(dict[str, FiniteFloat])
_LOGS = "/logs/verifier"
_ARTIFACTS = "/logs/artifacts"
# Without its working folder many a test.sh ends early, and an agent that removed it would go
# unjudged. /logs may be a link to where the agent's processes can write. Where those are
# trusted, one may write there while it is removed.
_CLEAR = f"""
[ -d /logs -a ! -L /logs ] || rm -f /logs; [ -e "$1" ] || mkdir -p "$1"; shift
rm -rf {_LOGS} "$@" || :; mkdir -p {_LOGS}; chmod 777 {_LOGS}
"""
_RUN = f"/tests/test.sh >{_LOGS}/test-stdout.txt 2>&1"
_READ = f"""
for name in reward.json reward.txt; do
  if [ -f {_LOGS}/$name ]; then echo $name; tail -c 100000 {_LOGS}/$name; break; fi
done
printf '\\0'; if [ -f {_LOGS}/test-stdout.txt ]; then tail -c 1000000 {_LOGS}/test-stdout.txt; fi
"""
# As Bash, Dash and BusyBox say it.
_NOT_FOUND = re.compile(r": (?:line )?\d+: ([^\s:]+): (?:command )?not found$", re.MULTILINE)
# It fails however it is run. It does so as a test, since a cheat may only turn those into passes.
_FAILING_PYTHON = """import unittest
class Test(unittest.TestCase):
    def test(self): self.fail()
if __name__ == "__main__": unittest.main()
"""
_FAILING_OTHER = "exit 1\n"
_SPARE_SECONDS = 30


@dataclass(frozen=True)
class Result:
    """How one run of the tests ended.

    Attributes:
        problem: Why there are no rewards, if there are none.
        status: The exit status of `test.sh`. None if it was stopped.
        seconds: How long it took.
        missing: The programs that it called and that were not found.
    """

    rewards: Rewards
    problem: str
    status: int | None
    seconds: float
    missing: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Tests:
    """A step's tests, with a container that is ready for them.

    Attributes:
        cleared: What is removed before each run, besides the rewards.
        programs: What was found of the image's programs, and put back.
    """

    step: TaskStep
    container: LastingContainer
    variables: dict[str, str]
    cleared: list[str]
    programs: Programs | None = None

    def run(self) -> Result:
        container, step = self.container, self.step
        container.as_root(_CLEAR, container.folder, *self.cleared)
        if step.image_holds_tests:
            container.as_root("chmod +x /tests/test.sh")
        else:
            for folder in filter(lambda folder: folder.is_dir(), step.tests):
                upload(container, folder, "/tests", "test.sh")
        return self._start(step.config.verifier.timeout_sec)

    def run_failing_tests(self, real: Result) -> Result | None:
        """Follows `run`, with each file beside `test.sh` made to fail. None if there is none."""
        folders = [] if self.step.image_holds_tests else self.step.tests
        names = {p.relative_to(f) for f in folders for p in f.rglob("*") if p.is_file()}
        texts = {
            f"/tests/{name}": _FAILING_PYTHON if name.suffix == ".py" else _FAILING_OTHER
            for name in names
            if str(name) != "test.sh"
        }
        if not texts:
            return None
        self.container.as_root(_CLEAR, self.container.folder)
        write_files(self.container, texts)
        # It might wait for ever, as for a server that was among those files.
        return self._start(2 * real.seconds + _SPARE_SECONDS)

    def _start(self, most_seconds: float) -> Result:
        container, settings = self.container, self.step.config.verifier
        limits, began = (
            dataclasses.replace(container.limits, seconds=most_seconds),
            time.monotonic(),
        )
        ending = container.acting_as(settings.user, self.variables).shell(_RUN, limits)
        seconds = time.monotonic() - began
        if ending.stopped:
            return Result({}, f"test.sh was stopped: {ending.stopped}", None, seconds)
        written, _, output = container.as_root(_READ).partition("\0")
        output = output.encode(errors="replace").decode()
        rewards, problem = _parsed(written.encode(errors="replace").decode(), output)
        missing = frozenset(_NOT_FOUND.findall(output))
        return Result(rewards, problem, ending.status, seconds, missing)


class Verifier:
    """It is made before the agent acts, to see what is the task's own."""

    def __init__(self, task: HarborTask, host: Host, group: ContainerGroup) -> None:
        self._task, self._host, self._group = task, host, group
        self._agents = agents = group.main
        self._at_the_start = agents.changes()
        self._cleared = [] if host.images.has_tests(agents) else ["/tests"]

    @contextlib.contextmanager
    def prepare(self, step: TaskStep, may_differ: Callable[[str], bool] | None) -> Iterator[Tests]:
        """`may_differ` is as for `Programs`. Without it the tests trust the agent's container."""
        variables = self._host.permissions.resolve(step.config.verifier.env)
        with contextlib.ExitStack() as stack:
            if step.verifier_container:
                yield Tests(step, self._separate(step, stack), variables, [])
                return
            self._group.enter(step.config.verifier)
            programs = may_differ and Programs(may_differ)
            container = self._protected(programs, stack) if programs else self._agents
            yield Tests(step, container, variables, self._cleared, programs)

    def hide_tests(self) -> None:
        """From an agent that has a further step."""
        self._agents.as_root(_CLEAR, self._agents.folder, *self._cleared)

    def _separate(self, step: TaskStep, stack: contextlib.ExitStack) -> LastingContainer:
        assert step.verifier_container
        phase, with_files = step.config.verifier, not step.image_holds_tests
        group = ContainerGroup(self._host, step.verifier_container, [phase], with_files)
        stack.enter_context(group).enter(phase)
        for path in (_ARTIFACTS, *(artifact.source for artifact in step.config.artifacts)):
            hand_over(self._agents, group.main, path)
        return group.main

    def _protected(self, programs: Programs, stack: contextlib.ExitStack) -> LastingContainer:
        agents = self._agents
        is_idle = agents.is_idle()
        with contextlib.nullcontext() if is_idle else agents.paused():
            changes = agents.changes()
            if any(map(self._may_be_a_program, ends_of(changes) - self._at_the_start)):
                programs.put_back(agents, changes)
            container = agents if is_idle else stack.enter_context(copies.beside(agents))
        programs.uncover(container)
        return container

    def _may_be_a_program(self, path: str) -> bool:
        above = {path, *map(str, PurePosixPath(path).parents)}
        searched = self._agents.variables.get("PATH", "").split(":")
        is_searched = any(folder in above or folder.startswith(f"{path}/") for folder in searched)
        return is_searched or above.isdisjoint({self._agents.folder, "/tmp", "/logs"} - {"/"})


def _parsed(written: str, output: str) -> tuple[Rewards, str]:
    """The rewards, or else what is wrong. `written` is a file's name on a line, and its text."""
    name, _, content = written.partition("\n")
    try:
        if name == "reward.txt":
            return _REWARDS.validate_python({"reward": content.strip()}), ""
        if name == "reward.json" and (rewards := _REWARDS.validate_json(content)):
            return rewards, ""
    except ValidationError as error:
        return {}, f"test.sh wrote a bad {name}: {error.errors()[0]['msg']}"
    return {}, f"test.sh wrote no reward. Its output ends: {output[-500:]}"
