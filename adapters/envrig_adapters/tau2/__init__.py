"""tau2-bench: customer service with tools, by Sierra Research.

Retail and airline keep tau2's task ids. Telecom's ids list the planted problems, so envrig serves
the first 12 hexadecimal digits of their SHA-256 instead.

As in tau2, an episode fails if it is verified before the agent calls `done` or the customer leaves,
and the tenth tool error ends it in failure. Staged errors count too. It is a fault if the
customer's or the judge's model is dead or does not play its part.

Scores may differ from those of `tau2 run` for these reasons:

- The ticket is the first observation, and not the end of the system prompt. The agent speaks
  through a tool, and the customer's own tool calls do not count as steps.
- A call of an unknown tool, or one that breaks its schema, is refused before tau2 sees it, so it is
  not among the ten errors.
- A bill that telecom creates gets a serial number for its id, since tau2's random id would spoil
  replays.
- `calculate` refuses `**`. It runs `eval`, so a tower of powers would freeze the server.
- The customer's model gets no seed, and its reasoning is dropped.

A task's solution is tau2's reference actions, which may skip the lookups by which an agent would
learn their arguments. A task in which the customer must act has no solution.
"""

from envrig_adapters.tau2.environment import Tau2

__all__ = ["Tau2"]
