"""An arm's name says which method it trains by, and whether it begins with the warm start."""

UNTRAINED = "untrained"
WARM_START = "warm-start"
"""The warm start alone. Like `untrained`, it is measured and has no training."""
IMITATED = "imitated"
_METHODS = ("filtered", "sampled", "prefix", "untargeted")
ARMS = (
    *("static", *_METHODS),
    *(IMITATED, *(f"{IMITATED}+{method}" for method in _METHODS)),
    *("rigged", f"{IMITATED}+rigged"),
)
DEFAULT_ARMS = ("static", "untargeted", "rigged")


def method_of(arm: str) -> str:
    return "static" if arm == IMITATED else arm.removeprefix(f"{IMITATED}+")


def starts_warm(arm: str) -> bool:
    return arm.startswith(IMITATED)
