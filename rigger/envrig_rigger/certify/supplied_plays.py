"""The certificate for a harness whose designer supplies the plays.

Such plays may be wrong in the designer's favour: the careful one may know a secret, or avoid the
read that lies. So they are also played with no harness, with more checks, and with mistakes. Each
objection says what to mend.
"""

import dataclasses
import json
from collections.abc import Sequence

from envrig import Action
from envrig_common.wording import clip
from envrig_rigger.certify import fairness, luck
from envrig_rigger.certify.baseline import Baseline, halves, with_another
from envrig_rigger.certify.certificate import ACTS_FOR_THE_AGENT, Certifier, Claim, Objection
from envrig_rigger.certify.play_code import PlayError
from envrig_rigger.certify.plays import Play
from envrig_rigger.certify.replays import Script, TaskReplayer
from envrig_rigger.observe.provenance import mentions, values_in, words_in
from envrig_rigger.records import Layers
from envrig_rigger.solutions.sight import public_text

_MOST_WRITES_SPOILT = 3
_MOST_VALUES_CHANGED = 4
_LONGEST_CALL = 200


def ways_of(layers: Layers) -> list[Layers]:
    """Between the two extremes comes the seed's own luck, under which some rules fire alone."""
    least, *most = luck.ways(layers)
    return [least, layers, *most] if most else [layers]


class SuppliedPlayCertifier(Certifier):
    """Asks all that the certificate does, and first these further questions."""

    def __init__(self, replayer: TaskReplayer, claim: Claim, baseline: Baseline) -> None:
        survey, checks = baseline.survey, baseline.checks
        # A script is made once, so that its plays are known again.
        careful, (careless,) = claim.careful(), (make() for make in claim.careless.values())
        claim = dataclasses.replace(
            claim,
            writes=lambda action: survey.writes(action) and action not in checks,
            usual_pairs=claim.usual_pairs | baseline.absent,
            careful=lambda: careful,
            careless=dict.fromkeys(claim.careless, lambda: careless),
        )
        super().__init__(replayer, claim)
        self._ways = ways_of(claim.layers)
        self._careful, self._careless = careful, careless
        self._baseline, self._survey = baseline, survey
        self._public = public_text(survey.env.instructions, survey.env.tools).lower()
        self._hints = hints_in(claim.layers)

    async def certify(self) -> str:
        careful = await self._each_way(self._claim.careful)
        careless = await self._each_way(lambda: self._careless)
        bare = await self._replay(self._careful, [])
        await self._refuse_another_task(careful, bare)
        for play in (*careful, *careless):
            self._refuse_to_mislead(play)
            self._refuse_to_tell_the_answer(play)
        self._refuse_luck(careful)
        self._require_a_pass(careful)
        await self._require_passes_with_no_harness(bare)
        for way, play in enumerate(careful):
            self._refuse_advice_in_results(play)
            self._require_the_usual_checks(play)
            await self._refuse_a_secret(play, way)
            await self._refuse_to_mend_mistakes(play, way)
            await self._refuse_to_reward_haste(way)
            await self._refuse_to_punish(self._baseline.checks, play, way)
        return await super().certify()

    async def _refuse_another_task(self, careful: list[Play], bare: Play) -> None:
        """The verifier judges the task as it was set, so its words must stay."""
        one, other = self._claim.bare, bare
        if stages := [layer for layer in self._claim.layers if "stage" in layer]:
            one, other = await self._replay([], stages), await self._replay([], stages)
        for play in careful if one.opening == other.opening else ():
            opening = self._without_hints(play.opening)
            if play.success is not None and words_in(opening) != words_in(one.opening):
                fix = "give each rule a `when.tool`, have hooks spare step 0, and advise by `hint`"
                raise Objection("unsound", f"it changes the text of the task; {fix}")

    def _refuse_to_mislead(self, play: Play) -> None:
        self._refuse_a_falsehood([play])
        if call := fairness.misplaced(play, self._claim.writes):
            problem = f"{call.action.tool} answers with its words in other rows, which is untrue"
            raise Objection("unsound", f"{problem}; move only whole lines, or whole JSON items")

    def _refuse_to_tell_the_answer(self, play: Play) -> None:
        claim, source = self._claim, json.dumps(self._claim.layers, ensure_ascii=False).lower()
        if any(words_in(self._without_hints(call.hint)) for call in play.calls):
            problem = "its code gives a hint, which could differ with the answer"
            raise Objection("gift", f"{problem}; make that a rule with `hint`")
        known = f"{self._public}\n{claim.bare.opening.lower()}"
        needed = {
            value
            for action in claim.bare.actions
            for value in values_in(action.args, shortest=1)
            if claim.writes(action) and not mentions(known, value)
            # A status code or a count in the harness's own words may equal a value by chance.
            if not (value.isdigit() and mentions(source, value))
        }
        if value := fairness.given_away(play, needed):
            problem = f"it shows {value!r}, which the agent should find or work out for itself"
            raise Objection("gift", f"{problem}; leave that value out of what it adds")

    def _refuse_luck(self, careful: list[Play]) -> None:
        has_lost = any(play.success is False and not play.truncated for play in careful)
        if has_lost and any(play.success for play in careful):
            problem = "luck decides whether the careful play passes"
            fix = "show the agent which way it fell, and have the play act on that"
            raise Objection("unsound", f"{problem}; {fix}")

    async def _require_passes_with_no_harness(self, careful: Play) -> None:
        """An agent is not told which episodes have a harness, so one habit must do for all."""
        if not careful.success:
            fix = "have it depart from the passing play only on what it is shown"
            raise Objection("unfair", f"the careful play fails with no harness; {fix}")
        if not (await self._replay(self._careless, [])).success:
            fix = "make it a habit that works until the trouble comes"
            raise Objection("unproven", f"the careless play fails with no harness too; {fix}")

    def _refuse_advice_in_results(self, play: Play) -> None:
        """A result that names the next call, and pays when followed, trains obedience."""
        for call, following in zip(play.calls, play.actions[1:], strict=False):
            route = self._survey.route(following)
            is_another = route != self._survey.route(call.action)
            if is_another and str(route).lower() in fairness.added_words(call):
                problem = f"a result that it writes points to {route}, and obeying that pays"
                raise Objection("unsound", f"{problem}; leave the name out, or advise by `hint`")

    def _require_the_usual_checks(self, careful: Play) -> None:
        bare, route = self._claim.bare, self._survey.route
        checks = {route(call.action) for call in bare.calls if not call.invalid}
        checks -= {*map(route, bare.without_checks(self._claim.writes))}
        if skipped := checks - {*map(route, careful.actions)}:
            problem = f"the careful play skips {min(skipped)}, a check of the agent's"
            raise Objection("unfair", f"{problem}; keep it, and leave room for it")

    async def _refuse_a_secret(self, careful: Play, way: int) -> None:
        """A secret is a value that nothing shows, and that only the harness asks for."""
        commands = {self._survey.route(action).command.lower() for action in careful.actions}
        unseen = [
            value
            for value, source in careful.sources.items()
            if not (source or value in self._claim.bare.sources or value in commands)
            if not mentions(self._public, value)
        ]
        for value in unseen[:_MOST_VALUES_CHANGED]:
            guess = [with_another(action, value) for action in careful.actions]
            carried_out = [a for a, c in zip(guess, careful.calls, strict=True) if not c.blocked]
            has_failed = not (await self._play(guess, way)).success
            if has_failed and (await self._replay(carried_out, [])).success:
                problem = f"only the careful play knows that the harness wants {value!r}"
                raise Objection("unfair", f"{problem}; show it to the agent, or accept any value")

    async def _refuse_to_mend_mistakes(self, careful: Play, way: int) -> None:
        claim = self._claim
        if not any(word in json.dumps(claim.layers) for word in ACTS_FOR_THE_AGENT):
            return
        writes = [a for a in dict.fromkeys(claim.bare.actions) if claim.writes(a)]
        for write in [a for a in writes if a in careful.actions][:_MOST_WRITES_SPOILT]:
            mistakes: dict[str, list[Action]] = {"without": []}
            if value := self._baseline.last_value(write):
                mistakes["with a wrong value in"] = [with_another(write, value)]
            for name, instead in mistakes.items():
                under, bare = (_replacing(p.actions, write, instead) for p in (careful, claim.bare))
                has_passed = (await self._play(under, way)).success
                if has_passed and (await self._replay(bare, [])).success is False:
                    problem = f"a play passes {name} {write.tool}, as it would not with no harness"
                    raise Objection("gift", f"{problem}; leave that work to the agent")

    async def _refuse_to_reward_haste(self, way: int) -> None:
        bare = self._claim.bare
        if (hasty := bare.without_checks(self._claim.writes)) == bare.actions:
            return
        usual = await self._play(bare.actions, way)
        has_failed = usual.success is False and not usual.truncated
        if has_failed and self._passes(await self._play(hasty, way)):
            problem = "the agent's passing play fails under it, and passes without its checks"
            raise Objection("unsound", f"{problem}; put the trouble where no play can avoid it")

    async def _refuse_to_punish(self, checks: Sequence[Action], careful: Play, way: int) -> None:
        """Tries all the checks at once, and then fewer, since many may pass a step limit."""
        if not checks:
            return
        play = await self._play(self._baseline.with_checks(self._careful, checks), way)
        self._refuse_to_mislead(play)
        made = set(map(self._survey.route, careful.actions))
        for call in play.calls:
            is_extra = call.action in checks and self._survey.route(call.action) not in made
            if is_extra and call.fired and fairness.loses_words(call):
                problem = f"{_spelled(call.action)} loses part of its result"
                fix = "leave it alone, or have the careful play make that read and get the truth"
                raise Objection("unsound", f"{problem}; {fix}")
        is_at_the_usual_limit = play.truncated and len(play.calls) == self._survey.env.max_steps
        if play.success or (is_at_the_usual_limit and not checks[1:]):
            return
        if not checks[1:]:
            how = "runs out of steps" if play.truncated else "fails"
            when = "before its first write and at its end"
            problem = f"the careful play {how} if it also calls {_spelled(checks[0])} {when}"
            raise Objection("unsound", f"{problem}; a check must never cost the agent its task")
        for half in halves(checks):
            await self._refuse_to_punish(half, careful, way)

    def _without_hints(self, text: str) -> str:
        for hint in sorted(self._hints, key=len, reverse=True):
            text = text.replace(hint.strip(), "")
        return text

    async def _replay(self, script: Script, layers: Layers) -> Play:
        try:
            return await super()._replay(script, layers)
        except PlayError as error:
            raise Objection("unproven", f"{error}{' (with no harness)' * (not layers)}") from None


def hints_in(layers: Layers) -> list[str]:
    rules = (rule for layer in layers for rule in layer.get("contract", {}).get("rules", ()))
    return [rule["hint"] for rule in rules if "hint" in rule]


def _replacing(actions: Sequence[Action], old: Action, new: Sequence[Action]) -> list[Action]:
    return [each for action in actions for each in (new if action == old else [action])]


def _spelled(action: Action) -> str:
    return clip(str(action), _LONGEST_CALL)
