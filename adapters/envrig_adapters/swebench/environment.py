"""The SWE-bench environment."""

import logging
from pathlib import Path
from typing import Annotated, ClassVar

from pydantic import Field, PositiveInt

from envrig import Outcome, SetupError, Task, Verdict
from envrig_adapters.sandbox import CommandLimits, Runtime, Sandbox, runtime_need
from envrig_adapters.shared.errors import outcome_of
from envrig_adapters.shared.needs import Need, extra, program, require
from envrig_adapters.swebench import files
from envrig_adapters.swebench.changes import list_files
from envrig_adapters.swebench.grader import OfficialGrader
from envrig_adapters.swebench.records import Record, load_tasks
from envrig_adapters.swebench.testbeds import FOLDER, ImageTestbed, LocalTestbed, folder_names
from envrig_adapters.swebench.verifier import Verifier
from envrig_server import Environment, tool

_log = logging.getLogger(__name__)
_MOST_SECONDS = 1800
_PROCESSES = 512
_LOG_BYTES = 32 << 20
Seconds = Annotated[float, Field(gt=0, le=_MOST_SECONDS)]


class SWEBench(Environment):
    """Resolve an issue in the repository at /testbed, by changing its source. Then submit.

    Hidden tests judge your change, on a fresh copy of the repository. Changes to tests and to the
    settings of test runners and installers are left out, as are links and new top-level Python
    modules. There is no network. Each command starts in /testbed, and only that folder and /tmp
    last from one to the next.
    """

    replay = "outcome"
    max_episodes = 16
    # Verify may run the tests three times. With a shorter timeout, an endless loop in the agent's
    # code would be a fault and not a failure.
    timeout = 4.0 * _MOST_SECONDS

    _tasks: ClassVar[list[Task]]
    _grader: ClassVar[OfficialGrader]
    _resolvable: ClassVar[set[str]]
    _runtime: ClassVar[Runtime]
    _local: ClassVar[dict[str, LocalTestbed]]

    def __init__(
        self,
        namespace: str = "swebench",
        max_steps: PositiveInt = 250,
        command_seconds: Seconds = 300,
        test_seconds: Seconds = _MOST_SECONDS,
        memory_mib: PositiveInt = 4096,
    ) -> None:
        """Takes the options of an episode.

        Args:
            namespace: What comes before `/sweb.eval.x86_64.ID` in an image's name. Podman needs the
                registry in front, unless it is set to search one.
            max_steps: The step limit of an episode.
            command_seconds: The time limit of each of the agent's commands, at most 1,800.
            test_seconds: The time limit of the hidden tests, at most 1,800.
            memory_mib: The memory limit of each command, and of the hidden tests.
        """
        self.max_steps = max_steps
        self._namespace = namespace
        self._command_limits = CommandLimits(command_seconds, memory_mib, _PROCESSES)
        self._test_limits = CommandLimits(test_seconds, memory_mib, _PROCESSES, _LOG_BYTES)
        self._sandbox: Sandbox | None = None

    @classmethod
    def needs(
        cls,
        data: Path | None = None,
        train: Path | None = None,
        runtime: Runtime = "bubblewrap",
        testbeds: Path | None = None,
    ) -> list[Need]:
        given = [path for path in (data, train) if path]
        has_records = bool(given) and all(path.exists() for path in given)
        download = "hf download --repo-type dataset --local-dir DIR SWE-bench/SWE-bench_Verified"
        needs = [
            extra("swebench", "swebench"),
            Need("its records", has_records, f"{download}, then pass --data DIR"),
            runtime_need(runtime),
        ]
        if runtime == "bubblewrap":
            fix = "pass --option runtime=docker or runtime=podman, or else --option testbeds=DIR"
            has_testbeds = testbeds is not None and testbeds.is_dir()
            needs += [program("git", "git"), Need("images or local testbeds", has_testbeds, fix)]
        return needs

    @classmethod
    def setup(
        cls,
        data: Path | None = None,
        train: Path | None = None,
        runtime: Runtime = "bubblewrap",
        testbeds: Path | None = None,
    ) -> None:
        """Takes the options that all episodes share.

        Args:
            data: The records of the split `test`: JSON Lines, JSON, Parquet, or a downloaded
                folder. Of a folder with several splits, only the `test` files are read.
            train: The records of the split `train`, in the same forms. Of a download, the `train`
                files are read if it has any. A record in both sets is not held out.
            runtime: Docker and Podman run the official x86-64 images, each pulled at its first
                reset. Bubblewrap needs `testbeds`.
            testbeds: A folder that stands in for the images. A task needs `NAME/source`, the tree
                at its base commit with any extensions built, and `NAME/python`, a virtual or conda
                environment with its dependencies but no later release of the project. For each,
                NAME is the task's id, or else its repository and version, as in
                `django__django-3.1`. Tasks that lack one are not served. The official script's
                installation steps are skipped. If the server runs as root, both folders must be
                readable by everyone.
        """
        tasks = load_tasks(data, train)
        require(cls.needs(data, train, runtime, testbeds))
        cls._runtime, cls._local, cls._resolvable = runtime, {}, set()
        if testbeds is not None:
            if runtime != "bubblewrap":
                raise SetupError(f"--option testbeds=DIR does not go with runtime={runtime}")
            cls._local = _find_testbeds(testbeds, tasks, [path for path in (data, train) if path])
            tasks = [task for task in tasks if task.id in cls._local]
        cls._grader = OfficialGrader()
        cls._grader.require_known(task.data for task in tasks)
        cls._tasks = tasks

    def tasks(self) -> list[Task]:
        return self._tasks

    def reset(self, task: Task, seed: int) -> str:
        record: Record = task.data
        plan = self._grader.plan(record, self._namespace)
        self._testbed = self._local.get(task.id) or ImageTestbed(self._runtime, plan.image)
        self._verifier = Verifier(
            record, plan, self._testbed, self._grader, self._test_limits, self._resolvable
        )
        self._sandbox = self._testbed.for_agent(self._command_limits)
        self._files_at_start = list_files(self._sandbox)
        return f"{record.repo} is in {FOLDER}. Resolve this issue.\n\n{record.problem_statement}"

    @tool
    def shell(self, command: str) -> str:
        """Run a Bash command in /testbed, where `python` has the project's dependencies."""
        return self._agent_sandbox.shell(self._testbed.activate + command).text

    @tool(read_only=True)
    def view(self, path: str, first_line: PositiveInt = 1, lines: PositiveInt = 200) -> Outcome:
        """Show lines of a file, with their numbers."""
        return outcome_of(files.view, self._agent_sandbox, path, first_line, lines)

    @tool
    def edit(self, path: str, old: str, new: str) -> Outcome:
        """Replace `old`, which must occur once in the file, by `new`. An empty `old` creates it."""
        return outcome_of(files.edit, self._agent_sandbox, path, old, new)

    @tool
    def submit(self) -> Outcome:
        """Hand in the repository as it is now. This ends the episode."""
        return Outcome("Submitted.", terminated=True)

    def verify(self) -> Verdict:
        return self._verifier.verdict(self._agent_sandbox, self._files_at_start)

    def apply_reference(self) -> None:
        self._verifier.apply_gold_patch(self._agent_sandbox)

    def close(self) -> None:
        if self._sandbox is not None:
            self._sandbox.close()

    @property
    def _agent_sandbox(self) -> Sandbox:
        assert self._sandbox is not None
        return self._sandbox


def _find_testbeds(folder: Path, tasks: list[Task], hidden: list[Path]) -> dict[str, LocalTestbed]:
    found = {
        task.id: local for task in tasks if (local := LocalTestbed.find(folder, task.data, hidden))
    }
    if lacking := [task for task in tasks if task.id not in found]:
        where = " or ".join(str(folder / name) for name in folder_names(lacking[0].data))
        advice = f"{lacking[0].id} needs the folders source and python, in {where}"
        if not found:
            raise SetupError(f"no task has a testbed; {advice}")
        _log.warning("%d tasks have no testbed, and are not served; %s", len(lacking), advice)
    return found
