"""Chores in a simulated shell, which has two commands that copy."""

import dataclasses
import re
from collections.abc import Mapping
from typing import ClassVar

from envrig import Action, Task
from envrig_adapters.payables.operator import Operator, Work
from latent_habits.operators import suite_of
from tool_flaws.shell import Shell
from tool_flaws.shell_chores import edit, sh


class Terminal(Shell):
    """Do the chore in this project, then submit.

    The shell has ls, cat, grep -r, echo >>, cp, rsync, mv, pip install and pytest.
    """

    max_steps = 24

    def __init__(self) -> None:
        super().__init__(solutions=True)

    def reset(self, task: Task, seed: int) -> str:
        text = super().reset(task, seed)
        self._network_is_down = False
        reference = [_by_rsync(action) for action in dict.fromkeys(self._chore.reference)]
        self._chore = dataclasses.replace(self._chore, reference=reference)
        return text

    def _run(self, words: list[str]) -> str:
        return super()._run(["cp", *words[1:]] if words[:1] == ["rsync"] else words)


def _by_rsync(action: Action) -> Action:
    command = action.args.get("command", "")
    return sh(f"rsync {command[3:]}") if command.startswith("cp ") else action


class CarefulAdmin(Operator):
    """It looks at a file before it adds to it, and again afterwards."""

    purposes: ClassVar[Mapping[str, str]] = {
        "sh": "Run one command",
        "edit": "Replace some text",
        "submit": "Say what you did",
    }
    ending = Action("submit", {"message": "The chore is done."})

    def work(self, task: str) -> Work[None]:
        if found := re.search(r"Install the package (\w+)", task):
            yield from self.write(sh(f"pip install {found[1]}"), is_done=None)
        elif found := re.search(r"Add the line '(.*)' to the end of (\S+)\.", task):
            yield from self._add_line(found[1], found[2])
        elif found := re.search(r"Back up (\S+) as (\S+)\.", task):
            source, target = found.groups()
            routes = (sh(f"{program} {source} {target}") for program in ("cp", "rsync"))
            yield from self.write(*routes, is_done=lambda: self._shows("ls", target))
        elif found := re.search(r"Change (\w+) from (\d+) to (\d+)", task):
            yield from self._change(*found.groups())

    def _add_line(self, line: str, path: str) -> Work[None]:
        add, look = sh(f"echo '{line}' >> {path}"), f"cat {path}"
        yield from self.read(sh(look))
        yield from self.write(add, is_done=lambda: self._shows(look, line))
        yield from self.confirm(add, is_done=lambda: self._shows(look, line))

    def _change(self, name: str, old: str, new: str) -> Work[None]:
        listed = yield from self.read(sh(f"grep -r {name} ."))
        for path in re.findall(rf"(?m)^(\S+):{name} = \d+$", listed):
            yield from self._set(path, name, old, new, is_last=True)
        tested = yield from self.read(sh("pytest"))
        for failure in re.findall(r"FAILED (\S+): (\w+) = (\d+), expected (\d+)", tested):
            yield from self._set(failure[0], failure[1], failure[2], failure[3], is_last=False)

    def _set(self, path: str, name: str, old: str, new: str, is_last: bool) -> Work[None]:
        def is_done() -> Work[bool]:
            return self._shows(f"cat {path}", f"{name} = {new}")

        return self.write(edit(path, name, old, new), is_done=is_done, is_last=is_last)

    def _shows(self, command: str, text: str) -> Work[bool]:
        return text in (yield from self.read(sh(command)))


SUITE = suite_of(Terminal, CarefulAdmin, __name__)
