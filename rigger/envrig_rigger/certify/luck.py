"""Takes the chance out of a harness, so that each way in which it can go is played once."""

import copy
from collections.abc import Iterator
from typing import Any

from envrig_rigger.records import Layers

_LEAST_AND_MOST_LUCK = (0.0, 0.999999)


def draws_luck(layers: Layers) -> bool:
    """Whether any rule or code may act by chance."""
    return any(
        any("probability" in rule for rule in contract.get("rules", ()))
        or any(word in contract.get("code", "") for word in ("luck", "random"))
        for contract in _contracts(layers)
    )


def ways(layers: Layers) -> list[Layers]:
    """The layers with every rule firing that may, and with none; or as they are, without chance."""
    if not draws_luck(layers):
        return [layers]
    found = []
    for luck in _LEAST_AND_MOST_LUCK:
        found.append(fixed := copy.deepcopy(layers))
        for contract in _contracts(fixed):
            contract.setdefault("fixed_luck", luck)
    return found


def _contracts(layers: Layers) -> Iterator[dict[str, Any]]:
    for layer in layers:
        if "contract" in layer:
            yield layer["contract"]
        for leg in layer.get("chain", {}).get("then", ()):
            yield from _contracts(leg.get("layers", []))
