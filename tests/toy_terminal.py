"""Terminal tasks with the tools of `harbor:DIR`, in which no command really runs."""

import time

from envrig import Observation, Outcome, Task, Verdict
from envrig_server import Environment, tool


class Terminal(Environment):
    """Work in the toy terminal, and then submit."""

    replay = "exact"
    isolation = "thread"
    max_steps = 12
    timeout = 900

    def tasks(self):
        return [Task("one", "train", data=1), Task("two", "train", data=2)]

    def reset(self, task, seed):
        self.parts, self.done = task.data, False
        return "Make /app/done."

    @tool
    def shell(self, command: str):
        """Run a command."""
        text, status = "[No output]", 0
        match command.split():
            case ["touch", "/app/done"]:
                self.done = True
            case ["echo", *words]:
                text = "\n".join(words)
            case ["sleep", seconds]:
                time.sleep(float(seconds))
                text = "Slept."
            case ["crash"]:
                raise OSError("the container is gone")
            case _:
                text, status = "Not found.\n[Exit status 127]", 127
        return Observation(text, data={"exit_code": status})

    @tool
    def submit(self):
        """Hand in the work."""
        self.parts -= 1
        return "Now the next part." if self.parts else Outcome("Submitted.", terminated=True)

    def verify(self):
        return Verdict(success=self.done)
