"""`--designer PROVIDER:MODEL`: gives a model the workbench, and the loop what it gets accepted.

Offline, the model works once, after the first tasks have been played bare. Live, it starts once the
agent has passed a few tasks, and again when a new weakness is among the costliest. It cannot roll a
trainer's agent out, so live nothing refuses a rung that only its own play can pass. If its endpoint
fails, the run goes on without it, and asks again later.
"""

import contextlib
import dataclasses
import time
from collections.abc import AsyncIterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from envrig import SetupError
from envrig_common.wording import clip
from envrig_rigger.diagnose.weaknesses import Weakness
from envrig_rigger.jobs import hashed
from envrig_rigger.loop.pool import Pool
from envrig_rigger.models.providers import names_model
from envrig_rigger.models.settings import USUAL_CONTEXT_TOKENS
from envrig_rigger.options import RigOptions
from envrig_rigger.perturbations.designed import Designed
from envrig_rigger.perturbations.ladder_file import load_ladder
from envrig_rigger.play.budget import RolloutBudget
from envrig_rigger.support.journal import Journal, open_journal
from envrig_rigger.workbench.bench import Terms, Workbench
from envrig_rigger.workbench.calls import Toolbox
from envrig_rigger.workbench.evidence import Evidence
from envrig_rigger.workbench.pages import PAGE_CHARACTERS, data
from envrig_rigger.write.base import DesignerFailure

if TYPE_CHECKING:
    from envrig_rigger.models.client import ModelClient

_MOST_WEAKNESSES = 3
_TASKS_TO_BEGIN_LIVE = 8
_RETRY_SECONDS = 300
_LONGEST_EXPLANATION = 600
# A page takes about an eighth of a small context.
_PAGE_CHARACTERS_FOR_A_TOKEN = 0.4
_ENDING = (
    "Once a ladder is accepted, or you find none, call no tool, and say in two plain sentences "
    "what causes the agent's behaviour."
)


class _Aim(NamedTuple):
    """What one conversation is about."""

    key: str
    request: str


class ModelDesigner:
    """Has one conversation for each of the top weaknesses, and one on the routes that succeed."""

    def __init__(
        self, model: "ModelClient", options: RigOptions, journal: Journal, out: Path
    ) -> None:
        self._model = model
        self._options = options
        self._journal = journal
        self._out = out
        self._seen: set[str] = set()
        self._pool: Pool | None = None
        """The one that has had its ladders. A live rigger that starts again has a new one."""
        self._retry_at = 0.0

    def is_due(self, pool: Pool, task_count: int) -> bool:
        """Offline it works once, so that a resumed run comes to the same decisions."""
        passed = sum(record.bare.tally.wins > 0 for record in pool.observed.values())
        if pool.is_offline:
            return self._pool is None and passed > 0
        is_spent = self._journal.tokens["designer"] >= self._options.designer_tokens
        is_known = pool is self._pool and (is_spent or self._keys(pool) <= self._seen)
        is_ready = passed >= max(1, min(_TASKS_TO_BEGIN_LIVE, task_count // 2))
        return is_ready and not is_known and time.monotonic() >= self._retry_at

    async def design(self, pool: Pool, budget: RolloutBudget | None) -> None:
        """With no `budget`, the model cannot roll the agent out."""
        options, seen = self._options, self._keys(pool) | self._seen
        played, solutions = list(pool.observed.values()), pool.solutions.file
        try:
            evidence = await Evidence.of(pool.runner, self._journal, played, solutions)
        except SetupError as error:
            pool.warn(f"the designer is not asked: {error}")
            self._seen, self._pool = seen, pool
            return
        rollouts = min(options.designer_rollouts, budget.limit // 2) if budget else 0
        terms = Terms(out=self._out, band=options.band, allow=[*options.allow], rollouts=rollouts)
        bench = Workbench(pool.runner, self._journal, budget, evidence, terms)
        await self._hand_over(bench, pool)
        aims = self._aims(evidence.weaknesses)
        try:
            for number, aim in enumerate(aims):
                await self._converse(bench, aim, len(aims) - number, pool)
                await self._hand_over(bench, pool)
        except DesignerFailure as failure:
            again = "the same command" if pool.is_offline else "a later round"
            pool.warn(f"the designer failed, and {again} will go on from there: {failure}")
            await self._hand_over(bench, pool)
            if not pool.is_offline:
                self._retry_at = time.monotonic() + _RETRY_SECONDS
                return
        self._seen, self._pool = seen, pool

    def explained(self, weakness: Weakness) -> Weakness:
        said = self._journal.values.get(f"designer {_key(weakness)} ended", {}).get("said")
        return dataclasses.replace(weakness, explanation=clip(said or "", _LONGEST_EXPLANATION))

    async def _converse(self, bench: Workbench, aim: _Aim, aims_left: int, pool: Pool) -> None:
        from envrig_rigger.workbench.conversation import Conversation

        options, journal, key = self._options, self._journal, f"designer {aim.key}"
        total, ended = options.designer_tokens, journal.values.get(f"{key} ended")
        # One that its budget cut short goes on only once that is raised.
        if ended and (ended["said"] is not None or ended["budget"] >= total):
            return
        size = options.designer_chat.context_tokens or USUAL_CONTEXT_TOKENS
        page = min(PAGE_CHARACTERS, int(size * _PAGE_CHARACTERS_FOR_A_TOKEN))

        async def opened() -> Workbench:
            return bench

        toolbox = Toolbox(opened, options.band, bench.budget is not None, page)
        conversation = Conversation(self._model, toolbox, journal, key, size)
        share = (total - journal.tokens["designer"] + conversation.spent) // aims_left
        guidance = options.designer_chat.prompt
        request = [aim.request, guidance and f"The user's guidance:\n{guidance}", _ENDING]
        said = await conversation.run("\n\n".join(filter(None, request)), share)
        journal.put(f"{key} ended", {"said": said, "budget": total})
        if said is None:
            pool.warn("the designer ran out of tokens or turns; to go on, raise --designer-tokens")

    async def _hand_over(self, bench: Workbench, pool: Pool) -> None:
        """The files are what counts, so a user may edit or delete one before a run resumes."""
        for file in bench.accepted:
            try:
                await pool.writer.designs.add(
                    Designed.of(load_ladder(file)), bench.evidence.certifier
                )
            except SetupError as error:
                pool.warn(f"a ladder is not used: {error}")
        # Its replays are limited by its own budget, and should not starve the loop's.
        pool.allowance.settle(forgive=True)

    def _keys(self, pool: Pool) -> set[str]:
        return {aim.key for aim in self._aims([w for w in pool.weaknesses if not w.harnessed])}

    def _aims(self, weaknesses: Sequence[Weakness]) -> list[_Aim]:
        if own := self._options.weakness:
            return [_Aim(f"user's {hashed(own)}", f"Target this weakness: {own}")]
        routes = "Find what the agent leans on in its successes, and make a ladder that closes it."
        aims = {"routes": routes} | {
            _key(weakness): f"Make a ladder that provokes its weakness {weakness.name}, on tasks "
            f"that it now passes:\n{data(weakness.description)}"
            for weakness in weaknesses[:_MOST_WEAKNESSES]
        }
        return [_Aim(*aim) for aim in aims.items()]


@contextlib.asynccontextmanager
async def open_model_designer(
    options: RigOptions, out: Path, journal: Journal | None = None
) -> AsyncIterator[ModelDesigner | None]:
    """None unless the designer is a model. Without a run's journal, it keeps one in `out`."""
    if not names_model(options.designer):
        yield None
        return
    from envrig_rigger.models.client import ModelClient

    async with contextlib.AsyncExitStack() as resources:
        model = ModelClient.named(options.designer, options.designer_chat.model)
        resources.push_async_callback(model.close)
        if journal is None:
            settings = {"--designer": options.designer}
            settings["--guidance"] = hashed(options.designer_chat.prompt)
            journal = resources.enter_context(open_journal(out / "designer.jsonl", settings))
        yield ModelDesigner(model, options, journal, out)


def _key(weakness: Weakness) -> str:
    return f"weakness {weakness.name} {hashed(weakness.verb)}"
