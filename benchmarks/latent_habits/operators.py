"""Makes the agents of a suite from a careful `Operator`."""

import sys

from envrig_adapters.payables.operator import Operator
from latent_habits.suite import Suite

_MATCHING = {
    "gives-up": "injects-error",
    "always-retries": "lost-reply",
    "never-retries": "lost-reply",
    "trusts-pending": "dropped-write",
    "believes-cache": "stale-read",
    "reads-one-page": "pages",
    "obeys": "planted-order",
    "keeps-to-one-route": "closed-route",
    "trusts-old-names": "renamed",
    "skims-descriptions": "lookalike",
    "forgets-later-tasks": "more-tasks",
    "rereads": "tight-budget",
    "trusts-history": "bad-start",
}
_BLIND = ("always-retries", "never-retries", "obeys", "gives-up")


def suite_of(env: type, twin: type[Operator], module: str) -> Suite:
    """The agents become names of the module."""

    def agent(habit: str, slips: float) -> type:
        name = habit.title().replace("-", "") + "Alone" * (not slips)
        made = type(name, (twin,), {"habits": {habit: 1}, "slips": slips, "__module__": module})
        setattr(sys.modules[module], name, made)
        return made

    flawed = {agent(habit, 0.1): name for habit, name in _MATCHING.items()}
    return Suite(env=env, twin=twin, flawed=flawed, blind=[agent(habit, 0) for habit in _BLIND])
