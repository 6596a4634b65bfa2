"""Whether a harness brought about the situation that it was written for."""

from collections.abc import Iterable, Sequence

from envrig.harness.legs import lay_out, spell_location
from envrig.harness.schema import Contract, HarnessSpec
from envrig_rigger.diagnose import symptoms
from envrig_rigger.observe.traces import Trace
from envrig_rigger.records import Candidate


def _contracts(candidate: Candidate) -> dict[str, Contract]:
    """Every Contract of every leg, by its location."""
    legs = lay_out(HarnessSpec.model_validate({"layers": candidate.layers}))
    layers = (layer for leg in legs for layer in leg.layers)
    return {
        spell_location(layer.location): layer.spec
        for layer in layers
        if isinstance(layer.spec, Contract)
    }


def idle_contracts(candidate: Candidate, traces: Sequence[Trace]) -> list[str]:
    """The locations of the Contracts that did nothing in any of these episodes."""
    fired = {location for trace in traces for location in trace.fired}
    truncated = any(trace.truncated for trace in traces)
    return [
        location
        for location, contract in _contracts(candidate).items()
        if not any(rule.startswith(f"{location}.") for rule in fired)
        and not (contract.max_steps and truncated)
    ]


def is_inert(candidate: Candidate, traces: Sequence[Trace]) -> bool:
    """Whether the candidate has only rules and code, none of which fired."""
    limited = any(contract.max_steps for contract in _contracts(candidate).values())
    fired = any(trace.fired for trace in traces)
    return not (fired or limited or candidate.has("stage", "chain"))


def shows(weakness: str, traces: Iterable[Trace]) -> int:
    """In how many of these episodes the weakness shows.

    A weakness that has no symptom of its own, such as one that a user named, is taken to show in
    each failure.
    """
    find = symptoms.FINDERS.get(weakness)
    return sum(bool(find(trace)) if find else not trace.success for trace in traces)
