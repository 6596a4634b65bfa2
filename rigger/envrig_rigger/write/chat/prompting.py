"""Fills the model designer's prompts, which are text files, to fit a given size."""

import json
from collections.abc import Sequence
from importlib import resources
from string import Template

from envrig import EnvironmentInfo
from envrig_common.wording import clip
from envrig_rigger.diagnose.weaknesses import Weakness, WeaknessExample
from envrig_rigger.observe.traces import Trace, TracedObservation, TracedTurn
from envrig_rigger.records import HarnessedVariant
from envrig_rigger.write.base import FullBrief

_SHORTEST_SECTION = 60
_MOST_LISTED = 4
_TURN_TEXT = 240


def fill(prompt: str, **values: str) -> str:
    text = (resources.files(__package__) / "prompts" / f"{prompt}.txt").read_text("utf-8")
    return Template(text).substitute(values).strip()


def proposal_request(brief: FullBrief, guidance: str, characters: int) -> str:
    info, record = brief.info, brief.record
    accepted = (other.kept for other in reversed(brief.observed))
    precedents = [_variant(v) for v in accepted if isinstance(v, HarnessedVariant)]
    costliest = brief.weaknesses[:_MOST_LISTED]
    sections = {
        "instructions": info.instructions,
        "tools": "\n".join(f"{t.name}: {t.description} {_json(t.parameters)}" for t in info.tools),
        "state": _json(info.state_schema) if info.state_schema else "there is none",
        "weaknesses": "\n".join(_weakness(weakness, record.task) for weakness in costliest),
        "episodes": _episodes(brief),
        "solution": _solution(brief),
        "history": "\n\n".join(_variant(variant, with_episode=True) for variant in record.variants),
        "precedents": "\n".join(precedents[:_MOST_LISTED]),
        "guidance": guidance,
    }
    return fill(
        "propose",
        **_share_out(sections, characters),
        tally=str(record.bare.tally),
        direction="harder" if record.bare.finding == "too-easy" else "easier",
        aim=f"Target this weakness: {brief.options.weakness}" if brief.options.weakness else "",
        allow=", ".join(brief.options.allow),
        limits=_limits(brief),
    )


def explanation_request(weakness: Weakness, info: EnvironmentInfo, characters: int) -> str:
    examples = "\n\n".join(map(_example, weakness.examples))
    sections = _share_out({"instructions": info.instructions, "examples": examples}, characters)
    return fill("explain", **sections, name=weakness.name, meaning=weakness.description)


def _share_out(sections: dict[str, str], characters: int) -> dict[str, str]:
    """Fits the sections into `characters`. Short ones stay whole, and long ones share the rest."""
    fitted = {}
    for left, name in enumerate(sorted(sections, key=lambda name: len(sections[name]))):
        share = max(_SHORTEST_SECTION, characters // (len(sections) - left))
        fitted[name] = clip(sections[name], share) or "(none)"
        characters -= len(fitted[name])
    return fitted


def _limits(brief: FullBrief) -> str:
    others = [other.task for other in brief.other_tasks[:_MOST_LISTED]]
    no_expert = not brief.info.has_expert or brief.info.replay == "never"
    limits = ["There is no expert."] * no_expert
    if "chain" in brief.options.allow and others:
        limits.append(f"A Chain may use these tasks: {_json(others)}.")
    return " ".join(limits)


def _weakness(weakness: Weakness, task: str) -> str:
    text = f"{weakness.name} ({weakness.extent}): {weakness.description}"
    if weakness.result:
        text += f" In full, the answer was {_json(clip(weakness.result, _TURN_TEXT))}."
    return text + " It shows on this task." * (task in weakness.tasks)


def _example(example: WeaknessExample) -> str:
    lines = [clip(example.opening, _TURN_TEXT), _turns(example.turns, example.first_step)]
    if example.marked_step:
        lines.append(f"It went wrong at step {example.marked_step}.")
    if example.success:
        lines.append("What passes this task: " + "; ".join(map(str, example.success)))
    return "\n".join(filter(None, lines))


def _episodes(brief: FullBrief) -> str:
    by_outcome = {trace.success: trace for trace in brief.record.bare.scored}
    return "\n\n".join(map(_episode, by_outcome.values()))


def _solution(brief: FullBrief) -> str:
    if not (solution := brief.record.solution):
        return "; ".join(map(str, brief.solution))
    lines = [
        _turns([turn], index + 1) + " (needed)" * (index in solution.needed)
        for index, turn in enumerate(solution.trace.turns)
    ]
    lines.append("Without a needed step the verifier fails it. The rest are lookups and checks.")
    if not solution.grounded:
        lines.append("It uses values that nothing in it gives. An agent must look those up.")
    return "\n".join(lines)


def _variant(variant: HarnessedVariant, with_episode: bool = False) -> str:
    text = f"{_json(variant.candidate.layers)}\nResult: {variant.finding}: {variant.reason}"
    return f"{text}\n{_episode(variant.scored[0])}" if with_episode and variant.scored else text


def _episode(trace: Trace) -> str:
    outcome = "A success" if trace.success else "A failure"
    staged = f"Staged:\n{_turns(trace.staged, 1)}\nThe agent:\n" * bool(trace.staged)
    details = f"\nThe verdict's details: {clip(_json(trace.details), _TURN_TEXT)}"
    failed_checks = details if trace.details and not trace.success else ""
    task = trace.first.text + _hint(trace.first)
    return f"{outcome}:\n{task}\n{staged}{_turns(trace.turns, 1)}{failed_checks}"


def _hint(seen: TracedObservation) -> str:
    return f" (hint: {_json(seen.hint)})" if seen.hint else ""


def _turns(turns: Sequence[TracedTurn], first_step: int) -> str:
    return "\n".join(
        f"{step}. {turn.action} -> {_json(clip(turn.observation.text, _TURN_TEXT))}"
        + " (invalid)" * turn.invalid
        + " (blocked)" * turn.blocked
        + _hint(turn.observation)
        for step, turn in enumerate(turns, start=first_step)
    )


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))
