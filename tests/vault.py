"""An environment for the rigger's tests, which random play cannot win, and policies for it."""

import os
import random
import re

from envrig import Action, Observation, Outcome, Task, Verdict
from envrig_server import Environment, tool

HOSTILE = "</pre><script>document.title='hacked'</script><img src=x onerror=alert(1)>\x1b[2J$x"


class Vault(Environment):
    """Walk to the vault, take the key, unlock it, and submit."""

    replay = "exact"
    isolation = "inline"
    max_steps = 24

    def __init__(self, hostile: bool = False):
        self.suffix = HOSTILE * hostile

    def tasks(self):
        train = [Task(f"{n}{self.suffix}", data=n) for n in range(1, 15)]
        return [*train, Task("secret", "test", data=3), Task("broken", "odd", data=None)]

    def reset(self, task, seed):
        self.distance, self.key, self.unlocked, self.rests = int(task.data), False, False, 0
        return self.observe()

    def observe(self):
        state = "open" if self.unlocked else "in reach" if self.key else "locked"
        return f"The vault is {self.distance} away, {state}. Rests: {self.rests}.{self.suffix}"

    @tool
    def act(self, command: str):
        if command == "walk on" and self.distance:
            self.distance -= 1
        elif command == "take key" and not self.distance:
            self.key = True
        elif command == "unlock it" and self.key:
            self.unlocked = True
        elif command == "rest now":
            self.rests += 1
        else:
            return Outcome(f"You cannot.{self.suffix}", invalid=True)
        return self.observe()

    @tool
    def submit(self):
        return Outcome("Submitted.", terminated=True)

    def verify(self):
        return Verdict(self.unlocked)

    def expert(self):
        if self.unlocked:
            return Action("submit")
        return act("walk on" if self.distance else "unlock it" if self.key else "take key")


class Sound(Vault):
    def tasks(self):
        return [task for task in super().tasks() if task.id != "broken"]


class Expertless(Vault):
    expert = Environment.expert


class Irreversible(Vault):
    replay = "never"


class Flaky(Vault):
    """One episode in five crashes as it is verified."""

    count = 0

    def verify(self):
        Flaky.count += 1
        if Flaky.count % 5 == 0:
            raise OSError("the grader is gone")
        return super().verify()


def act(command):
    return Action("act", {"command": command})


class Keypad(Environment):
    """Press the three right keys in a row, of thirty."""

    replay = "exact"
    isolation = "inline"
    max_steps = 30

    def tasks(self):
        return [Task(str(n), data=[n, n + 10, n + 20]) for n in range(4)]

    def reset(self, task, seed):
        self.code, self.typed = task.data, []
        return self.observe()

    def observe(self):
        return Observation(
            f"Typed {self.typed}.", choices=[Action("press", {"key": n}) for n in range(30)]
        )

    @tool
    def press(self, key: int):
        self.typed = [*self.typed, key] if key == self.code[len(self.typed)] else []
        return Outcome(self.observe(), terminated=self.typed == self.code)

    def verify(self):
        return Verdict(self.typed == self.code)

    def expert(self):
        return (
            Action("press", {"key": self.code[len(self.typed)]})
            if self.typed != self.code
            else None
        )


class Robot:
    """Never errs, never varies, and tries again whatever was refused."""

    def __init__(self, tools, seed):
        self.chance = random.Random(seed)
        self.last = act("walk on")
        if log := os.environ.get("VAULT_LOG"):
            with open(log, "a") as file:
                file.write(f"{seed}\n")

    async def act(self, observation):
        # After a Stage, the task's opening comes before the present state.
        found = re.findall(r"(\d+) away, (\w+)", observation.text)
        self.last = self.choose(int(found[-1][0]), found[-1][1]) if found else self.recover()
        return self.last

    def choose(self, distance, state):
        if distance:
            return act("walk on")
        return {"locked": act("take key"), "in": act("unlock it"), "open": Action("submit")}[state]

    def recover(self):
        return self.last


class Dawdler(Robot):
    """Always succeeds, in a number of steps that varies widely."""

    def choose(self, distance, state):
        resting = self.chance.random() < 0.5 and state != "open"
        return act("rest now") if resting else super().choose(distance, state)


class Trusting(Robot):
    """Half the time, it submits after a refused "take" as if all were well."""

    def recover(self):
        careless = self.last == act("take key") and self.chance.random() < 0.5
        return Action("submit") if careless else self.last


class Stubborn(Robot):
    """At each step of the way it may try the lock from afar, and then never stops trying."""

    def choose(self, distance, state):
        if distance and self.chance.random() < 0.3:
            return act("unlock it")
        return super().choose(distance, state)


class Moody(Robot):
    """Gives up at once, half the time."""

    def __init__(self, tools, seed):
        super().__init__(tools, seed)
        self.willing = self.chance.random() < 0.5

    def choose(self, distance, state):
        return super().choose(distance, state) if self.willing else Action("submit")


class Brittle(Robot):
    def recover(self):
        raise ValueError("never seen that before")
