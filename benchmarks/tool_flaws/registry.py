"""The benchmark's environments. To add one, write a module with a `SUITE`, and name it here."""

import importlib

from tool_flaws.suite import Suite

# These measure the rigger on what it has not seen. Never change it to suit their results.
UNTUNED = {
    "releases": "tool_flaws.releases_agents",
    "clinic": "tool_flaws.clinic_agents",
    "library": "tool_flaws.library_agents",
    "fleet": "tool_flaws.fleet_agents",
}
MODULES = {
    "desk": "tool_flaws.desk_agents",
    "shell": "tool_flaws.shell_agents",
    "warehouse": "tool_flaws.warehouse_agents",
    "mailroom": "tool_flaws.mailroom_agents",
    "telecom": "tool_flaws.telecom_agents",
    **UNTUNED,
}


def load_suite(name: str) -> Suite:
    """The suite of one of the names in `MODULES`."""
    suite: Suite = importlib.import_module(MODULES[name]).SUITE
    return suite
