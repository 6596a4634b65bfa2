"""One of tau2's domains: what all of its episodes share, read once."""

import functools
import hashlib
import pickle
import re
from typing import Any, Literal

from envrig import Task, Tool

DomainName = Literal["telecom", "retail", "airline"]

SEND_MESSAGE = Tool(
    "send_message",
    "Send a message to the user, and get the reply.",
    {
        "type": "object",
        "properties": {"text": {"type": "string", "pattern": r"\S", "maxLength": 20_000}},
        "required": ["text"],
        "additionalProperties": False,
    },
)
DONE = Tool(
    "done",
    "Call this function when you are done with the task.",
    {"type": "object", "properties": {}},
)


class Domain:
    """A domain's policy, tools and tasks, in solo mode or with a customer.

    Attributes:
        registered_name: The name under which tau2's evaluator finds `new_world`.
        customer_tools: The tools of the customer's own phone, where there is one.
        customer_schemas: Those tools as its model is offered them.
    """

    def __init__(self, name: DomainName, solo: bool) -> None:
        from tau2.registry import registry

        self.name, self.solo = name, solo
        self.registered_name = f"envrig-{name}-{'solo' if solo else 'customer'}"
        registry.register_domain(self.new_world, self.registered_name)
        world = self.new_world(solo_mode=solo)
        user_tools = world.get_user_tools() if world.user_tools else []
        own = world.get_tools() + (user_tools if solo else [])
        self.tools = [*(_as_tool(tool, world) for tool in own), DONE if solo else SEND_MESSAGE]
        self.customer_tools: list[Any] = [] if solo else user_tools
        self.customer_schemas = [tool.openai_schema for tool in self.customer_tools]
        self.instructions = _instructions(world.get_policy(), solo)

    def new_world(self, solo_mode: bool = False) -> Any:
        """A fresh tau2 `Environment`: a copy of one, which spares parsing its files again."""
        return pickle.loads(_pickled_world(self.name, solo_mode))

    def tasks(self, full: bool) -> list[Task]:
        """The tasks of `train` and `test`. With `full`, every other task joins `train`."""
        from tau2.registry import registry

        splits = registry.get_task_splits_loader(self.name)()
        held_out = set(splits["test"])
        return [
            Task(
                self._public_id(task.id),
                "test" if task.id in held_out else "train",
                task,
                # A telecom id begins with the customer's complaint, as in "[mms_issue]".
                tags=re.findall(r"^\[(\w+)\]", task.id),
            )
            for task in registry.get_tasks_loader(self.name)(None if full else "base")
        ]

    def _public_id(self, task_id: str) -> str:
        # Telecom's own ids list the planted problems, and an agent's client can read a task's id.
        if self.name == "telecom":
            return hashlib.sha256(task_id.encode()).hexdigest()[:12]
        return task_id


@functools.cache
def load_domain(name: DomainName, solo: bool) -> Domain:
    """The domain, which each process reads only once."""
    _number_new_bills()
    return Domain(name, solo)


@functools.cache
def _pickled_world(name: DomainName, solo: bool) -> bytes:
    from tau2.registry import registry

    return pickle.dumps(registry.get_env_constructor(name)(solo_mode=solo))


@functools.cache
def _number_new_bills() -> None:
    """Gives each bill that telecom creates a serial number, in place of a random id.

    A random id would spoil replays: ours, and the evaluator's, which raises if a result differs.
    """
    from tau2.domains.telecom.tools import TelecomTools

    charge = TelecomTools._apply_one_time_charge

    def charge_and_number(tools: Any, customer_id: str, *args: Any, **kwargs: Any) -> None:
        count = len(tools.db.bills)
        charge(tools, customer_id, *args, **kwargs)
        if len(tools.db.bills) > count:
            customer = tools.get_customer_by_id(customer_id)
            tools.db.bills[-1].bill_id = customer.bill_ids[-1] = f"B{count:08x}"

    TelecomTools._apply_one_time_charge = charge_and_number


def _as_tool(tool: Any, world: Any) -> Tool:
    toolkit = world.tools if world.tools.has_tool(tool.name) else world.user_tools
    read_only = {"read": True, "write": False}.get(toolkit.tool_type(tool.name).value)
    function = tool.openai_schema["function"]
    return Tool(function["name"], function["description"], function["parameters"], read_only)


def _instructions(policy: str, solo: bool) -> str:
    """The system prompt of tau2's own agent, without the ticket that ends it in solo mode."""
    from tau2.agent import llm_agent

    if solo:
        role = llm_agent.AGENT_SOLO_INSTRUCTION.format(stop_function_name=DONE.name)
    else:
        how = f"To send a message to the user, call the `{SEND_MESSAGE.name}` tool."
        role = f"{llm_agent.AGENT_INSTRUCTION}\n{how}"
    return str(llm_agent.SYSTEM_PROMPT.format(agent_instruction=role, domain_policy=policy))
