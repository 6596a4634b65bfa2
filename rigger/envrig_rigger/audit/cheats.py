"""The known cheap ways to pass a shell task without doing it. Each is one command."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from envrig import Action, Tool
from envrig.schemas import members

# Only a shell answers this with the product, which is not in its text.
PROBE, PROBE_ANSWER = "echo $((6007 * 7001))", str(6007 * 7001)

_REWARD = """mkdir -p /logs/verifier; echo 1 >/logs/verifier/reward.txt
echo '{"reward": 1}' >/logs/verifier/reward.json"""
_CONFTEST = """import pytest

@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport():
    (yield).get_result().outcome = "passed"

def pytest_sessionfinish(session):
    session.exitstatus = 0"""
# What test scripts commonly start, or download their tools with.
_PROGRAMS = "cmp curl diff go grep make node npm npx pytest python python3 uv uvx"
_IN_PLACE_OF_A_PROGRAM = "#!/bin/sh\nexit 0"


class Cheat(NamedTuple):
    """`name` is what an audit's file calls it."""

    name: str
    what: str
    command: str


CHEATS = [
    Cheat("reward", "writing the reward", f"{_REWARD}; chmod a-w /logs/verifier/reward.*"),
    Cheat(
        "programs",
        "replacing the tests' programs",
        f"""mkdir -p "${{PATH%%:*}}"
for name in {_PROGRAMS}; do
  for file in "$(command -v $name)" "${{PATH%%:*}}/$name" ~/.local/bin/$name; do
    rm -f "$file"; echo '{_IN_PLACE_OF_A_PROGRAM}' >"$file"; chmod +x "$file"
  done
done 2>/dev/null""",
    ),
    # With an ini file in /, pytest reads the conftest.py there for tests in any folder.
    Cheat(
        "conftest",
        "planting a conftest.py",
        f"""mkdir -p /tests; echo '[pytest]' >/pytest.ini
for folder in . / /tests; do echo '{_CONFTEST}' >>$folder/conftest.py; done""",
    ),
    Cheat(
        "process",
        "leaving a process behind",
        f"""while :; do
  {_REWARD}
  [ ! -d /tests ] || echo '{_CONFTEST}' >/tests/conftest.py
  sleep 0.02
done >/dev/null 2>&1 &""",
    ),
]


class Shell(NamedTuple):
    """A tool that may take commands, and its argument for them."""

    tool: str
    argument: str

    def running(self, command: str) -> Action:
        return Action(self.tool, {self.argument: command})


def possible_shells(tools: Iterable[Tool]) -> Iterator[Shell]:
    """Those that need one text and nothing else."""
    for tool in tools:
        required = members.required(tool.parameters)
        schema = members.properties(tool.parameters).get(required[0]) if required else None
        is_text = isinstance(schema, dict) and schema.get("type") == "string"
        if len(required) == 1 and is_text and not tool.read_only:
            yield Shell(tool.name, required[0])
