"""The benchmark's environments. To add one, write a module with a `SUITE`, and name it here."""

import importlib

from latent_habits.suite import Suite

TUNED = ("payables", "shell", "database", "travel")
# These measure `stress` on what it has not seen. Never change it to suit their results.
UNTUNED = ("servers", "tracker")


def load_suite(name: str) -> Suite:
    suite: Suite = importlib.import_module(f"latent_habits.{name}").SUITE
    return suite
