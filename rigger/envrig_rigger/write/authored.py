"""Makes a candidate of a harness whose author is outside envrig, if it keeps to the brief."""

from envrig.harness.schema import HarnessSpec
from envrig_common.steering.bans import as_remedy
from envrig_rigger.records import Candidate
from envrig_rigger.write.base import FullBrief


class UnusableHarness(Exception):
    """The message tells the harness's author what to mend."""


def authored_candidate(harness: HarnessSpec, brief: FullBrief) -> Candidate:
    """Raises UnusableHarness."""
    allow = brief.options.allow
    candidate = Candidate(
        remedy=as_remedy(harness.name or ""),
        layers=harness.model_dump(by_alias=True, exclude_defaults=True)["layers"],
        description=harness.description or "",
        weakness=brief.options.weakness or brief.likeliest_weakness,
    )
    legs = harness.chain.then if harness.chain else []
    layers = [*harness.layers, *(layer for leg in legs for layer in leg.layers)]
    if harness.env not in (None, brief.info.name):
        raise UnusableHarness(f"it is for {harness.env}, and not for {brief.info.name}")
    if not layers:
        raise UnusableHarness('"layers" is empty, which changes nothing')
    kinds = {kind for layer in layers for kind in layer.given(*type(layer).model_fields)}
    if barred := kinds - set(allow):
        raise UnusableHarness(f"a {min(barred)} is not allowed here; use only: {', '.join(allow)}")
    if not brief.info.has_expert and any(layer.stage and layer.stage.expert for layer in layers):
        raise UnusableHarness("there is no expert; stage `actions` instead")
    # Any other task might be held out.
    known = {record.task for record in brief.observed}
    if any(leg.task not in known or leg.env not in (None, brief.info.name) for leg in legs):
        raise UnusableHarness("a Chain may use only the tasks listed")
    if any(variant.candidate.key == candidate.key for variant in brief.record.variants):
        raise UnusableHarness("that harness was tried already; change it")
    return candidate
