"""How hard Hypothesis tries. `pytest --hypothesis-profile=thorough` tries ten times as hard."""

from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers

settings.register_profile(
    "default",
    max_examples=100,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.register_profile("thorough", settings.get_profile("default"), max_examples=1000)
settings.load_profile("default")

# Hypothesis also draws the constants of whichever of our modules are loaded, and has no setting
# against that. A test's examples would then depend on the tests that ran before it.
assert hasattr(providers, "_get_local_constants")
providers._get_local_constants = providers.Constants


def examples(count):
    """For a test that needs another number of examples than 100. The profile scales it."""
    return settings(max_examples=count * settings.default.max_examples // 100)
