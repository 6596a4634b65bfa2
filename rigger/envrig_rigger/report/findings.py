"""The rule by which tasks are kept, and each finding in words that agree with its numbers."""

from envrig_rigger.observe.band import GROUP, Band
from envrig_rigger.records import Variant

_MEANINGS = {
    "in-band": "within the band",
    "too-easy": "too easy",
    "too-hard": "too hard",
    "invalid": "not usable",
    "fault": "ends in faults",
    "gift": "passes with no skill",
    "unsolvable": "never passed",
    "never-fires": "changes nothing",
    "unprovoked": "does not bring out its weakness",
    "luck": "decided by luck",
    "unsound": "rewards the wrong thing",
    "unfinished": "not measured to the end",
}


def rule(band: Band) -> str:
    return (
        f"A task teaches most if {band.low:.0%} to {band.high:.0%} of its rollouts, the agent's "
        "attempts, succeed. That range is the band. A task is kept, under a harness or bare with "
        f"none, only once {GROUP} fresh rollouts would likely land in the band too. So a rate just "
        "inside the band, or one from few rollouts, is not enough."
    )


def finding_in_words(variant: Variant, band: Band) -> str:
    if variant.is_in_band_but_unsure(band):
        return "not surely within the band"
    return _MEANINGS[variant.finding]
