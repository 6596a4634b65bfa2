"""Gathers the families of candidates that suit a task. A new module of remedies is listed here."""

from collections.abc import Iterator
from dataclasses import replace

from envrig_rigger.diagnose.symptoms import FINDERS
from envrig_rigger.write.aim import Aim
from envrig_rigger.write.base import FullBrief
from envrig_rigger.write.remedies import easing, hardening, step_limits
from envrig_rigger.write.remedies.family import SCAFFOLDED, Family


def families(brief: FullBrief) -> Iterator[Family]:
    """Each has only the candidates that are permitted, and that bear on `--weakness`."""
    suited = hardening if brief.record.bare.finding == "too-easy" else easing
    for family in [*suited.families(brief), *step_limits.families(brief)]:
        candidates = [
            candidate
            for candidate in family.candidates
            if all(kind in brief.options.allow for layer in candidate.layers for kind in layer)
            and (candidate.remedy == "hint" or not _has_one_step(brief))
            and not brief.steering.forbids(candidate)
        ]
        if candidates and brief.aim:
            name = _aimed_at(brief.aim, replace(family, candidates=candidates), brief)
            candidates = [replace(candidate, weakness=name) for candidate in candidates if name]
        if candidates:
            yield replace(family, candidates=candidates)


def _has_one_step(brief: FullBrief) -> bool:
    """Nothing can be staged, drilled or put in the way of such a task."""
    played = brief.record.bare.scored
    return bool(played) and len(brief.solution) <= 1 and all(len(t.turns) == 1 for t in played)


def _aimed_at(aim: Aim, family: Family, brief: FullBrief) -> str:
    """Which of the weaknesses that the user means this family trains, if any."""
    if aim.tools and family.concerns and family.concerns.tool not in aim.tools:
        return ""
    trained = {family.candidates[0].weakness, *family.provokes}
    if family.provokes == SCAFFOLDED:
        # A scaffold trains whatever the task's failures do. A symptom is checked in its rollouts.
        trained = {*FINDERS, "wrong-turn"} | {
            weakness.name
            for weakness in brief.evidence.weaknesses
            if brief.record.task in weakness.tasks
            and (not aim.tools or any(tool in weakness.meaning for tool in aim.tools))
        }
    return next((name for name in aim.names if name in trained), "")
