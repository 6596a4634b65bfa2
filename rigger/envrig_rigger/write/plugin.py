"""Adapts a user's `Designer` to the loop."""

import copy
import functools
import hashlib
import inspect
from pathlib import Path
from typing import Any

from envrig import Harness, SetupError
from envrig.errors import summarize
from envrig.harness.schema import HarnessSpec
from envrig_common.plugins import origin
from envrig_rigger.plugins import Brief, Feedback, PlayedRollout
from envrig_rigger.records import Candidate, Variant
from envrig_rigger.support.journal import Journal, remember
from envrig_rigger.support.user_code import call_plugin, load_plugin
from envrig_rigger.write.authored import UnusableHarness, authored_candidate
from envrig_rigger.write.base import CandidateDesigner, DesignerFailure, FullBrief


class PluginDesigner(CandidateDesigner):
    """Asks a user's class. Its answers are journaled, until the file that defines it changes."""

    def __init__(self, spec: str, journal: Journal | None) -> None:
        cls = load_plugin(spec, "propose", "brief")
        try:
            self._designer = cls()
        except (Exception, SystemExit) as error:
            raise SetupError(f"cannot build {spec}: {summarize(error)}{origin(error)}") from error
        self._name = cls.__name__
        self._journal = journal
        self._version = hashlib.sha256(Path(inspect.getfile(cls)).read_bytes()).hexdigest()[:16]

    async def propose(self, brief: FullBrief) -> Candidate | None:
        key = f"proposal {self._version} {len(brief.record.variants)} {brief.record.task}"
        if (content := await remember(self._journal, key, lambda: self._ask(brief))) is None:
            return None
        try:
            return authored_candidate(HarnessSpec.model_validate(content), brief)
        except UnusableHarness as error:
            raise DesignerFailure(f"{self._name}'s harness cannot be used: {error}") from None

    async def _ask(self, brief: FullBrief) -> dict[str, Any] | None:
        call = functools.partial(self._designer.propose, _public_brief(brief))
        try:
            harness = await call_plugin(call)
        except (Exception, SystemExit) as error:
            message = f"{self._name} raised {summarize(error)}{origin(error)}"
            raise DesignerFailure(message) from error
        if harness is not None and not isinstance(harness, Harness):
            problem = f"must return envrig.Harness or None, not {type(harness).__name__}"
            raise DesignerFailure(f"{self._name}.propose() {problem}")
        return harness.to_dict() if harness else None


def _public_brief(brief: FullBrief) -> Brief:
    """A deep copy, so that nothing that a plug-in does to it reaches the rigger's records."""
    record, options = brief.record, brief.options
    tried = tuple(
        Feedback(
            harness=Harness(variant.candidate.harness(brief.info.name)),
            finding=variant.finding,
            reason=variant.reason,
            rollouts=_rollouts(variant),
        )
        for variant in record.variants
    )
    return Brief(
        env=copy.deepcopy(brief.info),
        task=record.task,
        seed=record.seed,
        finding=record.bare.finding,
        rollouts=_rollouts(record.bare),
        tried=tried,
        solution=copy.deepcopy(tuple(brief.solution)),
        weaknesses=tuple(weakness.name for weakness in brief.weaknesses),
        target=options.weakness,
        band=(options.band.low, options.band.high),
        allow=tuple(options.allow),
        chainable_tasks=tuple(other.task for other in brief.observed),
    )


def _rollouts(variant: Variant) -> tuple[PlayedRollout, ...]:
    return tuple(
        PlayedRollout(
            success=bool(trace.success),
            opening=trace.first.text,
            steps=tuple((copy.deepcopy(t.action), t.observation.text) for t in trace.turns),
        )
        for trace in variant.scored
    )
