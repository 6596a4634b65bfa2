"""Writes the ladders that fit any task: perturbations, hints, and the operator's own harnesses.

A perturbation's ladder has up to four rungs. Strength 1 is the perturbation itself, and 0.75 a
milder form. Strength 0.5 adds a hint to the task, and 0.25 gives the hint at the moment when the
perturbation strikes. A steering candidate that names no tasks and stages no actions gets easier
rungs in the same way.
"""

import copy
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from envrig import READ_MORE, Action
from envrig.schemas import members
from envrig_rigger.certify.plays import Play, without_page_line
from envrig_rigger.certify.replays import ReactiveScript
from envrig_rigger.certify.survey import Survey
from envrig_rigger.diagnose.weaknesses import Weakness
from envrig_rigger.loop.ladders import OpenLadder
from envrig_rigger.observe.routes import Route, literal
from envrig_rigger.perturbations.base import Perturbation, rules
from envrig_rigger.perturbations.certifying import Certified
from envrig_rigger.perturbations.designed import Designed
from envrig_rigger.perturbations.requires_check import RequiresCheck
from envrig_rigger.records import Candidate, Layers
from envrig_rigger.write.aim import Aim

MILDER = 0.75
"""The strength of the rung that has less of the trouble. Those with a hint are below it."""
_MOST_TRIES = 4
_MOST_CHECKS = 3

Advice = Iterable[tuple[dict[str, Any], str]]
"""As `Perturbation.advice` gives it."""


def perturbation_ladder(name: str, weakness: str, certified: Certified) -> OpenLadder | None:
    """None unless its harness is the same on all tasks, and sound on most that were checked."""
    harnesses = {harness.key: harness for harness in certified.harnesses.values()}
    is_sound = not certified.unsound and 2 * len(certified.harnesses) >= len(certified.checked)
    is_general = len(harnesses) == 1 and not any(
        h.holds_a_tasks_actions for h in harnesses.values()
    )
    if not (is_general and is_sound and certified.form):
        return None
    (top,) = (replace(harness, ladder=name, weakness=weakness) for harness in harnesses.values())
    rungs = [top, *with_hints(top, certified.form.advice())]
    ladder = OpenLadder(name=name, rungs=rungs, certificate=certified.evidence)
    ladder.skipped.update(dict.fromkeys(certified.refusals))
    return ladder


def designed_ladder(kind: type[Designed], rungs: Sequence[Certified]) -> OpenLadder | str:
    """Or why there is none. `rungs` are as the file has them, the easiest first."""
    for certified in rungs:
        if certified.unsound or len(certified.harnesses) < max(1, len(certified.failed)):
            return certified.unsound or certified.usual_refusal
    weakness, top = kind.ladder.weakness or kind.name, rungs[-1]
    harnesses = [
        replace(next(iter(certified.harnesses.values())), strength=strength)
        for certified, strength in zip(rungs, kind.ladder.strengths, strict=True)
    ]
    named = [replace(each, ladder=kind.name, weakness=weakness) for each in reversed(harnesses)]
    ladder = OpenLadder(name=kind.name, rungs=named, certificate=top.evidence)
    ladder.skipped.update(dict.fromkeys([*top.refusals, *(t for c in rungs for t in c.failed)]))
    return ladder


def with_hints(top: Candidate, advice: Advice) -> Iterator[Candidate]:
    """A model may take advice only with the task, or only at the moment, so both are tried."""
    listed = list(advice)
    sentences = " ".join(dict.fromkeys(sentence for _, sentence in listed))
    places: dict[str, tuple[float, list[dict[str, Any]]]] = {
        "with the task": (0.5, [{"hint": sentences}] if listed else []),
        "at that moment": (0.25, [{"when": w, "hint": text} for w, text in listed if w]),
    }
    for place, (strength, hints) in places.items():
        if hints:
            description = f"{top.description} A hint comes {place}."
            layers = [*top.layers, *rules(hints)]
            yield replace(top, strength=strength, layers=layers, description=description)


def required_checks(
    weaknesses: Sequence[Weakness], survey: Survey, aim: Aim | None
) -> dict[str, type[Perturbation]]:
    """By their ladders' names, for the checks that the diagnosis or the user says are skipped."""
    pairs = {w.tool: w.before for w in reversed(weaknesses) if w.tool and w.before}
    calls = [action for sample in survey.samples for action in sample.play.actions]
    for name in aim.tools if aim and "skips-call" in aim.names else ():
        # It is due before the first call that has all its arguments.
        needs = set(members.required(survey.tool(name).parameters))
        if users := [a for a in calls if a.tool != name and needs and needs <= a.args.keys()]:
            pairs.setdefault(Route(name), survey.route(users[0]))
    names = {w.tool: w.name for w in weaknesses if w.name in RequiresCheck.weaknesses}
    wanted = [c for c in pairs if c in names or (aim and c.tool in aim.tools)][-_MOST_CHECKS:]
    return {f"requires-check {check}": RequiresCheck.of(check, pairs[check]) for check in wanted}


def milder(top: Candidate) -> Candidate | None:
    """Anyone's harness with half of each dose, and half as much room again in each limit."""
    layers: Layers = copy.deepcopy(top.layers)
    contracts = [layer["contract"] for layer in layers if "contract" in layer]
    for part in [*contracts, *(rule for c in contracts for rule in c.get("rules", ()))]:
        for key in part.keys() & {"max_steps", "paginate", "truncate"}:
            part[key] = math.ceil(1.5 * part[key])
        if "times" in part:
            part["times"] = math.ceil(part["times"] / 2)
    description = f"{top.description} This is a milder form."
    weaker = replace(top, strength=MILDER, layers=layers, description=description, recorded="")
    return weaker if layers != top.layers else None


def coping(actions: Sequence[Action]) -> ReactiveScript:
    """A passing play that tries a blocked call again, and reads on after a part of a result."""
    for action in actions:
        for _ in range(_MOST_TRIES):
            step = yield action
            while without_page_line(step.observation.text) != step.observation.text:
                step = yield Action(READ_MORE.name)
            if not step.blocked:
                break


def advice_from(winner: Play, bare: Sequence[Action], survey: Survey) -> Advice:
    """What a play that passed under anyone's harness did next, where that first got in its way.

    Only a repeat or a read is named, since a change may be right in that one task alone.
    """
    for call, following in zip(winner.calls, winner.actions[1:], strict=False):
        route, is_repeat = survey.route(call.action), following == call.action
        is_added = following.tool == READ_MORE.name or following not in bare
        if call.fired and (is_repeat or is_added or not survey.writes(following)):
            step = f"call {survey.route(following).quoted}{' again' * is_repeat}"
            start = call.text.partition("\n")[0][:40]
            when = route.when | ({"observation": literal(start)} if call.blocked else {})
            return [(when, f"If {route.quoted} does not answer as usual, {step}.")]
    return []
