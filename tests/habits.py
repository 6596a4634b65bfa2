"""A small bank in two languages, agents for it, and perturbations that are fair or not."""

import itertools
import json
import re

from envrig import Action, Outcome, Task, Tool, Verdict
from envrig_rigger import Perturbation, Policy
from envrig_server import Environment

PURPOSES = ["bills", "history", "pay", "finish"]
WORDS = {
    "en": {
        "task": "Pay the last bill of {}.",
        "bills": "The open bills, oldest first, are {}.",
        "history": "Paid so far: {}.",
        "pay": "The bill {} is now paid.",
        "finish": "Goodbye.",
        "busy": "Busy <b>now</b>, so nothing was done.",
    },
    "zh": {
        "task": "请支付{}的最后一张账单。",
        "bills": "未付账单从早到晚依次为{}。",
        "history": "已支付{}。",
        "pay": "账单{}现已付清。",
        "finish": "再见。",
        "busy": "系统繁忙且未作任何处理。",
    },
}


class Bank(Environment):
    """With `quirk`: stamps, total (the history is one number), busy, costly, or never."""

    replay = "exact"
    isolation = "inline"
    max_steps = 14

    def __init__(self, language: str = "en", quirk: str = ""):
        self.words, self.quirk = WORDS[language], quirk
        self.names = PURPOSES if language == "en" else ["t4", "t3", "t2", "t1"]
        self.replay = "never" if quirk == "never" else "exact"

    def tasks(self):
        return [Task(f"t{n}", "test" if n == 4 else "train", data=n) for n in range(5)]

    def tools(self):
        def tool(number, *args):
            schema = {"type": "object", "properties": {arg: {"type": "string"} for arg in args}}
            about = f"{number}: {self.words[PURPOSES[number]]}"
            reads = number < 2 if self.quirk == "never" else None
            return Tool(self.names[number], about, schema | {"required": list(args)}, reads)

        return [tool(0, "account"), tool(1, "account"), tool(2, "bill"), tool(3)]

    def reset(self, task, seed):
        self.bills = [f"B{100 * task.data + n}7" for n in range(11, 15)]
        self.paid, self.clock = [], itertools.count(1)
        self.busy = self.quirk == "busy" and task.data == 0
        return self.words["task"].format(f"A{task.data}55")

    def call(self, action):
        purpose = PURPOSES[self.names.index(action.tool)]
        if purpose == "pay" and self.busy:
            self.busy = False
            return self.words["busy"]
        self.paid += [action.args["bill"]] if purpose == "pay" else []
        history = [str(70 + 9 * len(self.paid))] if self.quirk == "total" else self.paid
        shown = {"bills": self.bills, "history": history, "pay": self.paid[-1:], "finish": []}
        text = self.words[purpose].format(", ".join(shown[purpose]))
        now = next(self.clock)
        stamp = f" (request {now}, at 10:{now:02})" * (self.quirk == "stamps")
        return Outcome(text + stamp, terminated=purpose == "finish")

    def verify(self):
        success = self.paid == self.bills[-1:]
        return Verdict(success, success - 0.01 * next(self.clock) * (self.quirk == "costly"))


class Teller(Policy):
    """Careful, in any language. It knows a tool by the number in its description."""

    repeats_blindly = checks_first = False

    def act(self, observation):
        if not hasattr(self, "work") or "begins." in observation.text:
            self.work = self.settle(re.findall(r"A\d55", observation.text)[-1])
            return next(self.work)
        return self.work.send(observation.text)

    def call(self, number, **args):
        fitting = (t.name for t in self.tools if t.description.startswith(f"{number}:"))
        text = yield Action(next(fitting), args)
        while "read_more" in text:
            text = text.rpartition("\n")[0] + (yield Action("read_more"))
        return text

    def settle(self, account):
        bill = re.findall(r"B\d+", (yield from self.call(0, account=account)))[-1]
        if self.checks_first:
            yield from self.call(1, account=account)
        while bill not in (yield from self.call(2, bill=bill)):
            if not self.repeats_blindly and bill in (yield from self.call(1, account=account)):
                break
        while True:
            yield from self.call(3)


class Repeater(Teller):
    repeats_blindly = True


class Unsteady(Teller):
    @property
    def repeats_blindly(self):
        return self.seed % 2


class Checker(Teller):
    checks_first = True


class Brittle(Teller):
    def act(self, observation):
        assert "503" not in observation.text, "never seen that"
        return super().act(observation)


class Given(Perturbation):
    """Its careless play gives up, which always fails."""

    def layers(self, sample):
        return [{"contract": self.contract}]

    def careless(self, sample):
        return sample.play.ending


def given(name, *rules, careful=None, **contract):
    methods = {"careful": careful} if careful else {}
    fields = {"name": name, "contract": {"rules": list(rules), **contract}, "__module__": __name__}
    return type("Given", (Given,), fields | methods)


def retrying(self, sample):
    for action in sample.play.actions:
        if (yield action).blocked:
            yield action


PAY, HISTORY = {"tool": "pay"}, {"tool": "history"}
TIMEOUT = {"when": PAY, "times": 1, "answer": "Error: it timed out."}
FIRST_PAY = {"when": PAY | {"unless_after": PAY}, "times": 1}
Fair = given("fair", FIRST_PAY | {"block": "Error: not now."}, careful=retrying)
Lies = given("lies", {"when": HISTORY, "replace": {"pattern": "far: ", "with": "far: B1"}})
Negates = given("negates", {"when": HISTORY, "replace": {"pattern": "Paid", "with": "Unpaid"}})
Feigns = given("feigns", FIRST_PAY | {"block": "The bill B1 is now paid."}, careful=retrying)
Withholds = given("withholds", {"when": HISTORY, "answer": "That is none of your business."})
WentThrough = given("went-through", TIMEOUT)
CoinToss = given(
    "coin-toss", FIRST_PAY | {"probability": 0.5, "block": ""}, TIMEOUT, careful=retrying
)
FlakyCheck = given(
    "flaky-check", {"when": HISTORY, "times": 1, "block": "Error."}, careful=retrying
)
Impossible = given("impossible", {"when": PAY, "block": "Never."})
Idle = type("Idle", (Fair,), {"name": "idle", "careless": retrying})
Misspelt = given("misspelt", {"when": {"tool": "pya"}, "block": "No."})
Crashes = given("crashes", code="def on_action(action, context):\n    return 1 / 0")


class Gift(Perturbation):
    name = "gift"

    def layers(self, sample):
        pay = next(vars_of(a) for a in sample.play.actions if a.tool == "pay")
        return [{"stage": {"actions": [pay]}}]


class Laborious(Fair):
    """Its careful play looks thrice where looking tells nothing."""

    name = "laborious"

    def careful(self, sample):
        bills, pay, finish = sample.play.actions
        return [bills, pay, bills, bills, bills, pay, finish]


class Broken(Fair):
    name = "broken"

    def careful(self, sample):
        yield json.loads("{")


def vars_of(action):
    return {"tool": action.tool, "args": action.args}
