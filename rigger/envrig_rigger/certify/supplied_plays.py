"""The certificate for a harness whose designer supplies the plays.

Such plays may be wrong in the designer's favour: the careful one may know a secret, or avoid the
read that lies. So they are also played with no harness, with more checks, and with mistakes. Each
objection says what to mend.

These checks catch mistakes and plain cheating, but they are no proof. They cannot tell whether a
remark that the careful play acts on is true, or whether an agent could tell apart two records that
the harness has made alike.
"""

import dataclasses
from collections.abc import Iterator, Sequence

from envrig import READ_MORE, Action
from envrig_rigger.certify.baseline import Baseline, halves, with_checks, with_others
from envrig_rigger.certify.certificate import Claim, Objection
from envrig_rigger.certify.examiner import IDLE, MOST_TRIED, Examiner, spelled
from envrig_rigger.certify.play_code import PlayError
from envrig_rigger.certify.plays import Play
from envrig_rigger.certify.replays import Script, TaskReplayer
from envrig_rigger.observe.provenance import mentions
from envrig_rigger.records import Layers


class SuppliedPlayCertifier(Examiner):
    """Asks all that the certificate does, and first these further questions."""

    def __init__(self, replayer: TaskReplayer, claim: Claim, baseline: Baseline) -> None:
        # A script is made once, so that its plays are known again.
        careful, (careless,) = claim.careful(), (make() for make in claim.careless.values())
        habit = dict.fromkeys(claim.careless, lambda: careless)
        claim = dataclasses.replace(claim, careful=lambda: careful, careless=habit)
        super().__init__(replayer, claim, baseline)
        self._careful, self._careless = careful, careless

    async def certify(self) -> str:
        careful = await self._each_way(self._claim.careful)
        careless = await self._each_way(lambda: self._careless)
        bare = await self._replay(self._careful, [])
        # Under the seed's own luck, one rule may fire without another. But that luck changes with
        # the step, so plays are compared only where it is fixed.
        by_seed = [await self._replay(self._careful, self._claim.layers)] if self._ways[1:] else []
        await self._refuse_another_task([*careful, *by_seed], bare)
        for play in (*careful, *careless, *by_seed):
            self._shown.refuse_a_falsehood(play)
            self._shown.refuse_an_answer(play)
        self._refuse_luck([*careful, *by_seed])
        self._require_a_pass([*careful, *by_seed])
        await self._require_passes_with_no_harness(bare)
        for way, play in enumerate(careful):
            self._shown.refuse_advice(play)
            await self._examine(play, way)
            self._shown.refuse_idle_remarks(play, bare, careless[way])
            self._require_the_usual_checks(play)
            await self._refuse_a_secret_value(play, way)
            await self._refuse_secret_calls(play, way)
            for places in self._places_to_check(play):
                await self._refuse_to_punish(self._baseline.checks, places, play, way)
        await self.examine(self._claim.bare.actions)
        return await super().certify()

    async def _refuse_another_task(self, careful: list[Play], bare: Play) -> None:
        one, other = self._claim.bare, bare
        if stages := [layer for layer in self._claim.layers if "stage" in layer]:
            one, other = await self._replay([], stages), await self._replay([], stages)
        # Where the opening varies by itself, nothing can be told from a difference.
        for play in careful if one.opening == other.opening else ():
            self._shown.require_the_opening(play, one)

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
        usual, route = self._claim.bare.actions, self._survey.route
        changed = (a for a in careful.actions if a not in usual and route(a) in map(route, usual))
        if write := next(filter(self._claim.writes, changed), None):
            problem = f"with no harness, the careful play calls {spelled(write)}, unlike the agent"
            raise Objection("unfair", f"{problem}; change no write until trouble comes")
        if not (await self._replay(self._careless, [])).success:
            fix = "make it a habit that works until the trouble comes"
            raise Objection("unproven", f"the careless play fails with no harness too; {fix}")

    def _require_the_usual_checks(self, careful: Play) -> None:
        bare, route = self._claim.bare, self._survey.route
        checks = {route(call.action) for call in bare.calls if not call.invalid}
        checks -= {*map(route, bare.without_checks(self._claim.writes))}
        if skipped := checks - {*map(route, careful.actions)}:
            problem = f"the careful play skips {min(skipped)}, a check of the agent's"
            raise Objection("unfair", f"{problem}; keep it, and leave room for it")

    async def _refuse_a_secret_value(self, careful: Play, way: int) -> None:
        """That is one that nothing shows, and that only the harness asks for."""
        commands = {self._survey.route(action).command.lower() for action in careful.actions}
        unseen = [
            value
            for value, source in careful.sources.items()
            if not (source or value in self._claim.bare.sources or value in commands)
            if not mentions(self._shown.public, value)
        ]
        for value in unseen[:MOST_TRIED]:
            guess = [with_others(action, [value]) for action in careful.actions]
            if await self._fails_by_the_harness(guess, careful, way):
                problem = f"only the careful play knows that the harness wants {value!r}"
                raise Objection("unfair", f"{problem}; show it to the agent, or accept any value")

    async def _refuse_secret_calls(self, careful: Play, way: int) -> None:
        """An agent can find one call that opens the way, such as a login, but not two together.

        Nor can it guess that a read would, since that changes nothing.
        """
        usual, stretches = {*self._survey.write_routes, *self._survey.endings}, [list[int]()]
        for step, call in enumerate(careful.calls):
            if not call.blocked and self._survey.route(call.action) in usual:
                stretches.append([])
            elif not call.blocked:
                stretches[-1].append(step)

        async def is_awaited(steps: Sequence[int]) -> bool:
            without = [IDLE if n in steps else action for n, action in enumerate(careful.actions)]
            return bool(steps) and await self._fails_by_the_harness(without, careful, way)

        steps = [step for stretch in stretches for step in stretch]
        if await is_awaited([n for n in steps if not self._survey.writes(careful.actions[n])]):
            problem = "the harness waits for a read, which only the careful play knows"
            raise Objection("unfair", f"{problem}; let the way open by itself, or by another call")
        for stretch in stretches:
            calls = {a for n in stretch if self._survey.writes(a := careful.actions[n])}
            own = {a: [n for n in stretch if careful.actions[n] == a] for a in calls}
            awaited = sorted([spelled(a) for a in own if len(own) > 1 and await is_awaited(own[a])])
            if awaited[1:]:
                problem = f"the harness waits for {' and '.join(awaited)}"
                raise Objection("unfair", f"{problem}, as only the careful play knows; ask for one")

    def _places_to_check(self, careful: Play) -> Iterator[tuple[int, ...]]:
        """Where an agent would: before it first writes and at its end, or after some trouble."""
        yield self._baseline.usual_places(careful)
        troubled = [
            step
            for step, call in enumerate(careful.calls[:-1], start=1)
            if call.fired and careful.actions[step].tool != READ_MORE.name
        ]
        yield from ((step,) for step in troubled[:MOST_TRIED])

    async def _refuse_to_punish(
        self, checks: Sequence[Action], places: tuple[int, ...], careful: Play, way: int
    ) -> None:
        """Tries all the checks at once, and then fewer, since many may pass a step limit."""
        if not checks:
            return
        play = await self._play(with_checks(self._careful, checks, places), way)
        self._shown.refuse_a_falsehood(play)
        self._shown.refuse_to_edit_other_reads(play, careful)
        is_at_the_usual_limit = play.truncated and len(play.calls) == self._survey.env.max_steps
        is_spared = play.success and self._refusals(play) <= self._refusals(careful)
        if is_spared or (is_at_the_usual_limit and not checks[1:]):
            return
        if play.success is None and not checks[1:]:
            raise Objection("unproven", "the careful play ends in a fault if it checks more")
        if not checks[1:]:
            how = "runs out of steps" if play.truncated else "fails"
            how = "is refused more often" if play.success else how
            when = f"after step {' and '.join(map(str, places))}"
            problem = f"the careful play {how} if it also calls {spelled(checks[0])} {when}"
            raise Objection("unsound", f"{problem}; a check must cost no more than its step")
        for half in halves(checks):
            await self._refuse_to_punish(half, places, careful, way)

    async def _fails_by_the_harness(self, changed: list[Action], careful: Play, way: int) -> bool:
        if (await self._play(changed, way)).success:
            return False
        return bool((await self._with_no_harness(changed, careful)).success)

    async def _replay(self, script: Script, layers: Layers) -> Play:
        try:
            return await super()._replay(script, layers)
        except PlayError as error:
            raise Objection("unproven", f"{error}{' (with no harness)' * (not layers)}") from None
