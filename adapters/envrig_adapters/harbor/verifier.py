"""Runs a task's own tests, and reads the rewards that they write."""

import dataclasses
import secrets

from pydantic import FiniteFloat, TypeAdapter, ValidationError

from envrig import Error
from envrig_adapters.harbor.containers import Containers
from envrig_adapters.harbor.tasks import HarborTask
from envrig_adapters.harbor.transfers import hand_over, upload
from envrig_adapters.sandbox.lasting import LastingContainer

Rewards = dict[str, float]
_REWARDS = TypeAdapter(dict[str, FiniteFloat])
_LOGS = "/logs/verifier"
_ARTIFACTS = "/logs/artifacts"
_READ = """
cd "$1"; for name in reward.json reward.txt test-stdout.txt; do
  if [ -f $name ]; then echo $name; tail -c 100000 $name; break; fi
done
"""
# What was there is moved and not removed, since a process may be writing in it.
_MAKE_WAY = """
mkdir -m 711 "$1"; shift
for path; do if [ -e "$path" ] || [ -L "$path" ]; then mv "$path" "$path.$RANDOM$RANDOM"; fi; done
"""
_PLAIN_LOGS = f"mkdir -p /logs; mkdir -m 777 {_LOGS}"
# Only processes that descend from the tests have this descriptor, so for any that the agent left
# running, the usual path leads nowhere.
_DESCRIPTOR = 97
_PRIVATE_LOGS = f'mkdir -p /logs; mkdir -m 777 "$1"; ln -sT /proc/self/fd/{_DESCRIPTOR} {_LOGS}'


class NoRewardError(Error):
    """The tests did not judge the episode."""


class Verifier:
    """It is made before the agent acts, to see whether the image has a /tests of its own."""

    def __init__(self, task: HarborTask, containers: Containers, agents: LastingContainer) -> None:
        self._task = task
        self._containers = containers
        self._agents = agents
        self._image_has_tests = bool(agents.as_root("if [ -e /tests ]; then echo yes; fi"))

    def rewards(self) -> Rewards:
        task, spec = self._task, self._task.verifier_container
        if spec is None:
            logs = self._clear_for_tests()
            upload(self._agents, task.tests, "/tests", "test.sh")
            return self._run(self._agents, logs)
        has_tests = spec.folder == task.tests
        with self._containers.start(spec, task.config.verifier, with_files=not has_tests) as own:
            for path in (_ARTIFACTS, *(artifact.source for artifact in task.config.artifacts)):
                hand_over(self._agents, own, path)
            own.as_root(f"rm -rf {_LOGS}; {_PLAIN_LOGS}")
            if not has_tests:
                upload(own, task.tests, "/tests", "test.sh")
            own.as_root("chmod +x /tests/test.sh")
            return self._run(own, _LOGS)

    def _clear_for_tests(self) -> str:
        """Puts aside what the agent planted. Returns the folder that the rewards will be in."""
        hidden = f"/.{secrets.token_hex(8)}"
        self._agents.as_root(_MAKE_WAY, hidden, _LOGS, *["/tests"] * (not self._image_has_tests))
        # Without it many a test.sh ends early, and an agent that removed it would go unjudged.
        self._agents.as_root('[ -e "$1" ] || mkdir -p "$1"', self._agents.folder)
        if self._agents.is_idle():
            self._agents.as_root(_PLAIN_LOGS)
            return _LOGS
        self._agents.as_root(_PRIVATE_LOGS, logs := f"{hidden}/{secrets.token_hex(8)}")
        return logs

    def _run(self, container: LastingContainer, logs: str) -> Rewards:
        settings = self._task.config.verifier
        variables = self._containers.permissions.resolve(settings.env)
        limits = dataclasses.replace(container.limits, seconds=settings.timeout_sec)
        command = f"/tests/test.sh {_DESCRIPTOR}<{logs} >{logs}/test-stdout.txt 2>&1"
        result = container.acting_as(settings.user, variables).shell(command, limits)
        if result.stopped:
            raise NoRewardError(f"test.sh was stopped: {result.stopped}")
        name, _, content = container.as_root(_READ, logs).partition("\n")
        try:
            if name == "reward.json":
                return _REWARDS.validate_json(content)
            if name == "reward.txt":
                return _REWARDS.validate_python({"reward": content})
        except ValidationError as error:
            raise NoRewardError(f"test.sh wrote a bad {name}: {error.errors()[0]['msg']}") from None
        raise NoRewardError(f"test.sh wrote no reward. Its output ends: {content[-500:]}")
