"""The tau2 environment."""

from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from pydantic import NonNegativeFloat, PositiveInt

from envrig import Action, Outcome, SetupError, Task, Tool, Verdict
from envrig_adapters.shared.needs import Need, require
from envrig_adapters.tau2 import package
from envrig_adapters.tau2.customer import Customer
from envrig_adapters.tau2.domain import DONE, SEND_MESSAGE, DomainName, load_domain
from envrig_adapters.tau2.evaluation import evaluate
from envrig_adapters.tau2.model import EndpointModel
from envrig_adapters.tau2.simulation import Simulation
from envrig_server import Environment

_CUSTOMER_FIX = "--option customer_model=NAME --option customer_url=http://HOST:PORT/v1"


class Tau2(Environment):
    """A domain of tau2-bench, in solo mode unless a model plays the customer.

    The agent's instructions are tau2's own, and not this docstring.
    """

    environment_variables = ("TAU2_DATA_DIR",)

    def __init__(
        self,
        domain: DomainName = "telecom",
        full: bool = False,
        max_steps: PositiveInt = 100,
        customer_model: str = "",
        customer_url: str = "",
        customer_key_variable: str = "OPENAI_API_KEY",
        customer_temperature: NonNegativeFloat = 0.0,
        judge_model: str = "",
    ) -> None:
        """Takes the options of an episode.

        Args:
            domain: Retail and airline need a customer, while telecom also has a solo mode.
            full: Adds the rest of telecom's 2,285 tasks to `train`.
            max_steps: The limit on the agent's steps. In solo mode the default equals tau2's limit
                of 200 messages.
            customer_model: The model that plays the customer.
            customer_url: The base URL of that model's OpenAI-compatible endpoint.
            customer_key_variable: The environment variable that holds the endpoint's key.
            customer_temperature: The temperature of the customer and of the judge.
            judge_model: The model, at the same endpoint, that judges a task's assertions in words.
                By default it is the customer's; tau2 itself uses GPT-4.1.
        """
        self._domain = load_domain(domain, not customer_model)
        self._full = full
        self.max_steps = max_steps
        self.instructions = self._domain.instructions
        self.replay = "exact" if self._domain.solo else "never"
        self._customer: Customer | None = None
        self._customer_model: EndpointModel | None = None
        self._judge: EndpointModel | None = None
        if customer_model:
            shared = customer_url, customer_key_variable, customer_temperature
            self._customer_model = EndpointModel("customer", customer_model, *shared)
            self._judge = EndpointModel("judge", judge_model or customer_model, *shared)

    @classmethod
    def needs(
        cls,
        data: Path | None = None,
        domain: DomainName = "telecom",
        customer_model: str = "",
        customer_url: str = "",
    ) -> list[Need]:
        solo = domain == "telecom" and not (customer_model or customer_url)
        has_customer = bool(customer_model and customer_url)
        customer = Need("a model as the customer", has_customer, _CUSTOMER_FIX)
        return package.needs(data) + ([] if solo else [customer])

    @classmethod
    def setup(
        cls,
        data: Path | None = None,
        domain: DomainName = "telecom",
        customer_model: str = "",
        customer_url: str = "",
    ) -> None:
        """Loads the package and the domain.

        The option `data` is the clone's `data` folder, which is needed if tau2 was installed
        without `-e`. By default it is `TAU2_DATA_DIR`, or else the package's own. The other options
        are as in `__init__`.
        """
        require(cls.needs(data, domain, customer_model, customer_url))
        if customer_url and urlsplit(customer_url).scheme not in ("http", "https"):
            raise SetupError("the option customer_url must be a URL such as http://HOST:PORT/v1")
        package.load(data)
        load_domain(domain, not customer_model)

    def tasks(self) -> list[Task]:
        return self._domain.tasks(self._full)

    def tools(self) -> list[Tool]:
        return self._domain.tools

    def reset(self, task: Task, seed: int) -> str:
        self._begin(task.data)
        if self._customer:
            return self._customer.open()
        return f"<ticket>\n{task.data.ticket}\n</ticket>"

    def call(self, action: Action) -> Outcome:
        if action.tool == DONE.name:
            self._simulation.stop()
            text = "Done."
        elif self._customer and action.tool == SEND_MESSAGE.name:
            text = self._customer.answer(action.args["text"])
        elif action.tool == "calculate" and "**" in action.args["expression"]:
            # The tool calls `eval`, and a tower of powers would freeze the whole server.
            return Outcome("Error: powers are not supported.", invalid=True)
        else:
            text = self._simulation.call("assistant", action.tool, action.args)
        ending = self._simulation.ending
        cut_off = ending == "too_many_errors"
        return Outcome(text, terminated=ending is not None and not cut_off, truncated=cut_off)

    def verify(self) -> Verdict:
        return evaluate(self._simulation, self._judge)

    def solution(self) -> list[Action] | None:
        criteria = self._simulation.task.evaluation_criteria
        if criteria is None:
            return None
        reference = criteria.actions or []
        actions = [Action(action.name, action.arguments) for action in reference]
        if self._domain.solo:
            return [*actions, Action(DONE.name)]
        if any(action.requestor == "user" for action in reference):
            return None
        closing = "\n".join([*(criteria.communicate_info or ()), "That is all that I can do."])
        return [*actions, Action(SEND_MESSAGE.name, {"text": closing})]

    def snapshot(self) -> Any:
        chat = self._customer.chat if self._customer else []
        return self._simulation.messages, self._simulation.ending, chat

    def restore(self, snapshot: Any) -> None:
        messages, ending, chat = snapshot
        self._begin(self._simulation.task)
        self._simulation.replay(messages)
        self._simulation.ending = ending
        if self._customer:
            self._customer.chat = chat

    def _begin(self, task: Any) -> None:
        self._simulation = Simulation(self._domain, task)
        if self._customer_model:
            self._customer = Customer(self._customer_model, self._simulation)
