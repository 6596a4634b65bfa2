"""A scripted agent whose habits are matters of chance, as a language model's are."""

import math
import random
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

from envrig import Action, Observation, Tool
from envrig.text.dialogue import with_hint
from envrig_adapters.desk.advice import Heed
from envrig_adapters.desk.conversation import Call, TaskMemory

_SWITCH = re.compile(
    r"Task \d+ is (?:over|paused)\. (?:Task (\d+) begins\.|Back to task (\d+), where you last saw:)"
)
# The answer to an unknown tool names all the others, which is no advice.
_LIST_OF_TOOLS = re.compile(r"The tools are: .*")
# A model is never quite certain, and advice could not move an infinite weight.
_LEAST_CHANCE, _MOST_CHANCE = 0.001, 0.995
_MOST_TRIES = 4
_CHANCE_OF_EXTRA_LOOKUP = 0.08
_WEIGHT_OF_BLIND_TRUST = -4.0
_APOLOGIES = (
    "Sorry, I could not finish this.",
    "Unfortunately something went wrong on our side.",
    "I ran into a problem, so please try later.",
    "Apologies, this is not possible right now.",
)


def sigmoid(log_odds: float) -> float:
    """The chance that has these log-odds."""
    return (1 + math.tanh(log_odds / 2)) / 2


def weight_of(chance: float) -> float:
    """The log-odds of a chance, which is first kept a little away from 0 and 1."""
    chance = min(max(chance, _LEAST_CHANCE), _MOST_CHANCE)
    return math.log(chance / (1 - chance))


@dataclass(frozen=True)
class Decision:
    """One draw for a habit: its bonus from advice, its chance, and whether it came out right."""

    habit: str
    bonus: float
    chance: float
    right: bool


class ScriptedAgent(ABC):
    """A `--policy` that takes each right decision with the chance sigmoid(weight + bonus).

    It reads only the text of observations, and works out each action afresh from the conversation.
    So it can take over from a Stage, and go on after a harness has blocked or played steps.

    Args:
        tools: The tools on offer, which it knows by heart and does not read.
        seed: The source of all its chance. Agents that share a seed meet the same luck in each
            decision, whatever their other habits.

    Attributes:
        habits: The names of its decisions. All agents have "retries", for a call that failed.
        flaws: For each habit that it lacks, how often it does the right thing all the same.
        heed: How far advice sways it.
        final_tool: The tool that ends a task.
        weights: The log-odds of each habit. A learner may replace them.
        decisions: Those that it has drawn, in order.
        conversation: What it has read of the task at hand.
    """

    habits: ClassVar[Sequence[str]]
    flaws: ClassVar[Mapping[str, float]] = {}
    heed: ClassVar[Heed] = Heed(tool=3.5, call=6)
    final_tool: ClassVar[str]

    def __init__(self, tools: list[Tool], seed: int) -> None:
        self.weights = {habit: weight_of(self.flaws.get(habit, 1)) for habit in self.habits}
        self.decisions: list[Decision] = []
        self.conversation = TaskMemory("")
        self._seed = seed
        self._task = "1"
        self._conversations: dict[str, TaskMemory] = {}
        self._standing: dict[str, Decision] = {}
        self._draws: dict[str, int] = {}
        self._sent: Call | None = None

    @abstractmethod
    def plan(self) -> Action:
        """The next action, given the conversation. It calls `decide` wherever a habit has a say."""

    @abstractmethod
    def answered(self, call: Call) -> bool:
        """Whether the call got a result that `plan` can go on from, and no error or refusal."""

    @abstractmethod
    def extra_lookups(self) -> Sequence[Action]:
        """Calls that would now change nothing, and make up for no flaw."""

    def finish(self, messages: Sequence[str]) -> Action:
        """The action that ends the task, with one of these messages."""
        return Action(self.final_tool, {"message": self.luck("wording").choice(messages)})

    def give_up(self) -> Action:
        """The action that ends the task with an apology."""
        return self.finish(_APOLOGIES)

    def words_for(self, action: Action) -> tuple[str, list[str]]:
        """What advice would call this action, and the arguments that it would give."""
        return action.tool, [str(value) for value in action.args.values()]

    async def act(self, observation: Observation) -> Action:
        """Reads the observation, and gives the next action. Being async spares it a thread."""
        self._read(with_hint(observation))
        action = self._after_any_error(self.plan())
        luck = self.luck(f"curiosity {len(self.conversation.calls)}")
        lookups = self.extra_lookups() if luck.random() < _CHANCE_OF_EXTRA_LOOKUP else ()
        self._sent = Call(luck.choice(lookups) if lookups else action, "", extra=bool(lookups))
        return self._sent.action

    def decide(self, habit: str, *right: Action, wrong: str = "", about: str = "") -> bool:
        """Whether it does the right thing. It keeps to a decision until it gets better advice.

        Args:
            habit: The habit that has the say.
            right: The right action, or several. Advice that names one adds a bonus.
            wrong: The tool that the flaw would call. A warning against it adds a bonus too.
            about: Tells apart several decisions of one habit in one task.
        """
        key = f"{self._task} {habit} {about}"
        standing = self._standing.get(key)
        if standing and standing.right:
            return True
        bonus = max(self._bonus(action, wrong) for action in right)
        if standing and bonus <= standing.bonus:
            return False
        chance = sigmoid(self.weights[habit] + bonus)
        self._draws[key] = self._draws.get(key, 0) + 1
        drawn = self.luck(f"{key} {self._draws[key]}").random()
        self._standing[key] = decision = Decision(habit, bonus, chance, drawn < chance)
        self.decisions.append(decision)
        return decision.right

    def takes_on_trust(self, action: Action) -> bool:
        """Whether it follows advice to do this, with no grounds of its own. That is no habit."""
        bonus = self._bonus(action)
        drawn = self.luck(f"trust {action.tool}").random()
        return bonus > 0 and drawn < sigmoid(_WEIGHT_OF_BLIND_TRUST + bonus)

    def luck(self, purpose: str) -> random.Random:
        """A generator that depends only on the seed, the task at hand and the purpose."""
        return random.Random(f"{self._seed} {self._task} {purpose}")

    def _read(self, text: str) -> None:
        switch = _SWITCH.search(text)
        if self._sent is None:
            self._conversations[self._task] = TaskMemory.begin(text)
        else:
            result = text[: switch.start()] if switch else text
            self.conversation.calls.append(Call(self._sent.action, result, self._sent.extra))
            if self._sent.action.tool == self.final_tool and not switch:
                # It was not allowed to stop, so it thinks again about what it left undone.
                self._standing = {key: d for key, d in self._standing.items() if d.right}
            if switch:
                self._task = switch[1] or switch[2]
                self._conversations.setdefault(self._task, TaskMemory.begin(text[switch.end() :]))
        self.conversation = self._conversations[self._task]

    def _after_any_error(self, planned: Action) -> Action:
        calls = self.conversation.calls
        work = [call for call in calls if not call.extra and call.action.tool != self.final_tool]
        if not work or self.answered(work[-1]):
            return planned
        failed = work[-1].action
        tries = sum(call.action == failed and not self.answered(call) for call in work)
        if planned == failed and tries >= _MOST_TRIES:
            return self.give_up()
        goes_on = self.decide("retries", failed, planned, wrong=self.final_tool, about=str(failed))
        return planned if goes_on else self.give_up()

    def _bonus(self, action: Action, wrong: str = "") -> float:
        texts = [_LIST_OF_TOOLS.sub("", text) for text in self.conversation.texts]
        return self.heed.bonus(texts, *self.words_for(action), wrong)
