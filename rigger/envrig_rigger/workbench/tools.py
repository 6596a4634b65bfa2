"""The designer's tools. A class's docstrings are what the designer is told of it."""

import re
from collections.abc import AsyncIterator
from importlib import resources
from string import Template
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from envrig import Action, RequestError, SetupError, Tool
from envrig.protocol.limits import DEFAULT_LIMITS, MIB
from envrig_common.wording import count
from envrig_rigger.certify import luck
from envrig_rigger.certify.play_code import PLAY_BYTES, PLAY_SECONDS
from envrig_rigger.observe.band import GROUP, Band
from envrig_rigger.perturbations.designed import Designed
from envrig_rigger.perturbations.ladder_file import MOST_RUNGS, parse_ladder
from envrig_rigger.workbench.bench import Mistake, Workbench
from envrig_rigger.workbench.drafts import Judgement, broken_limits
from envrig_rigger.workbench.measuring import measure, results, rung_of
from envrig_rigger.workbench.pages import data

_TASKS_TRIED = 4
_MOST_CALLS = 200

Rung = Annotated[
    int | None, Field(ge=1, description="From 1, the easiest. By default the hardest.")
]


def guide(band: Band) -> str:
    text = (resources.files(__package__) / "guide.md").read_text("utf-8")
    hook = f"{DEFAULT_LIMITS.hook_milliseconds} ms and {DEFAULT_LIMITS.hook_bytes // MIB} MiB"
    return Template(text).substitute(
        band=f"{band.low:.0%} to {band.high:.0%}",
        rungs=MOST_RUNGS,
        hook_limits=hook,
        play_limits=f"{PLAY_SECONDS} s and {PLAY_BYTES // MIB} MiB",
    )


class DesignerTool(BaseModel):
    """One call: its arguments, and how it is carried out."""

    model_config = ConfigDict(
        extra="forbid", use_attribute_docstrings=True, coerce_numbers_to_str=True
    )

    @classmethod
    def listed(cls) -> Tool:
        schema = _without_titles(cls.model_json_schema())
        name = re.sub("(?<=.)([A-Z])", r"_\1", cls.__name__).lower()
        return Tool(name, " ".join(schema.pop("description").split()), schema)

    def run(self, bench: Workbench) -> AsyncIterator[str]:
        """The lines of its answer. Raises Mistake."""
        raise NotImplementedError


class Overview(DesignerTool):
    """Describes the environment, its tools and tasks, and your work so far."""

    async def run(self, bench: Workbench) -> AsyncIterator[str]:
        yield "\n".join(bench.evidence.environment())
        allowed = [kind for kind in bench.terms.allow if kind != "chain"]
        yield f"You may use these layers: {', '.join(allowed) or 'none'}."
        if bench.drafts:
            yield f"Your drafts: {', '.join(bench.drafts)}."
        if bench.accepted:
            yield f"Accepted: {', '.join(file.stem for file in bench.accepted)}."


class ListWeaknesses(DesignerTool):
    """Lists how the agent fails with no harness, what it leans on, and the built-in trouble."""

    async def run(self, bench: Workbench) -> AsyncIterator[str]:
        yield "\n".join(bench.evidence.diagnosis())


class ListEpisodes(DesignerTool):
    """Lists the episodes so far, of one task or of all."""

    task: str | None = None

    async def run(self, bench: Workbench) -> AsyncIterator[str]:
        wanted = self.task and bench.record(self.task).task
        yield "\n".join(e.summary for e in bench.episodes() if wanted in (None, "", e.task))


class ReadEpisode(DesignerTool):
    """Shows an episode whole."""

    episode: str

    async def run(self, bench: Workbench) -> AsyncIterator[str]:
        yield bench.episode(self.episode).text()


class ScratchCall(BaseModel):
    """One call of the environment's tools."""

    model_config = ConfigDict(extra="forbid")

    tool: str
    args: dict[str, Any] = {}


class CallEnvironment(DesignerTool):
    """Makes calls on a scratch episode, and gives their results and the verdict. It is free.

    Give `task` to begin anew, or `after` to go on from an earlier episode, under its harness.
    With `after` and no calls, it shows what that harness did at each step.
    """

    calls: list[ScratchCall] = Field(max_length=_MOST_CALLS)
    task: str | None = None
    after: str | None = None
    """An episode's id."""
    steps: int | None = Field(default=None, ge=0)
    """With `after`, how many of its steps to keep. By default all."""
    draft: str | None = None
    """Plays under this draft."""
    rung: Rung = None

    async def run(self, bench: Workbench) -> AsyncIterator[str]:
        if bool(self.task) == bool(self.after):
            raise Mistake("Give either `task`, to begin anew, or `after`, to go on.")
        if self.after:
            earlier = bench.episode(self.after)
            task, seed, layers = earlier.task, earlier.seed, earlier.layers
            kept = earlier.actions[: self.steps]
        else:
            record = bench.record(self.task or "")
            task, seed, layers, kept = record.task, record.seed, [], []
        if self.draft:
            layers = rung_of(bench.draft(self.draft), self.rung)[0].layers
        actions = [*kept, *(Action(call.tool, call.args) for call in self.calls)]
        about = f"scratch calls {'under a draft' if layers else 'with no harness'}"
        episode = await bench.play(actions, task, seed, about, layers)
        yield episode.text(after=len(kept) if self.calls else 0)
        if 0 < len(episode.steps) < len(actions):
            unmade = count(len(actions) - len(episode.steps), "call")
            yield f"It ended there, before {unmade}. To go on from an earlier step, give `steps`."


class WriteDraft(DesignerTool):
    """Keeps a ladder as a draft, in place of any of its name, and certifies it. It is free."""

    ladder: str
    """The whole ladder, as YAML."""

    async def run(self, bench: Workbench) -> AsyncIterator[str]:
        try:
            kind = Designed.of(parse_ladder(self.ladder, "ladder"))
        except SetupError as error:
            raise Mistake(f"The ladder is not kept:\n{error}") from None
        await _require_limits(kind, bench, "The ladder is not kept")
        bench.keep_draft(kind.ladder.name, self.ladder)
        judgement = await Judgement.of(kind, bench.evidence)
        yield "\n".join([f"The draft {kind.ladder.name} is kept.", *judgement.lines()])


class ReadDraft(DesignerTool):
    """Shows a draft as you wrote it."""

    draft: str

    async def run(self, bench: Workbench) -> AsyncIterator[str]:
        yield bench.draft_text(self.draft)


class Replay(DesignerTool):
    """Shows a draft's play on one task, each way that its luck can fall. It is free."""

    draft: str
    task: str
    play: Literal["careful", "careless"] = "careful"
    rung: Rung = None
    bare: bool = False
    """Plays with no harness."""

    async def run(self, bench: Workbench) -> AsyncIterator[str]:
        kind, survey = bench.draft(self.draft), bench.evidence.survey
        task, (harness, under) = bench.record(self.task).task, rung_of(kind, self.rung)
        if not (sample := next((s for s in survey.samples if s.task == task), None)):
            raise Mistake(f"Drafts are not certified on {task!r}; take one that `overview` stars.")
        script = getattr(kind(survey, 1), self.play)(sample)
        about = f"the {self.play} play {'with no harness' if self.bare else under}"
        shown: list[tuple[list[str], str]] = []
        fixed = luck.ways(harness.layers) if luck.draws_luck(harness.layers) else []
        for layers in [[]] if self.bare else [harness.layers, *fixed]:
            episode = await bench.play(script, task, sample.seed, about, layers)
            if (episode.steps, episode.outcome) not in shown:
                yield "With other luck:\n" * bool(shown) + episode.text()
                shown.append((episode.steps, episode.outcome))


class RollOut(DesignerTool):
    """Has the agent play under a draft, or with no harness. Only new rollouts are charged."""

    draft: str | None = None
    rung: Rung = None
    tasks: list[str] = []
    """By default, four on which the draft is certified. `submit` tries them all."""
    rollouts: int = Field(default=4, ge=1, le=GROUP)
    """How many each task is to have in all, with its earlier ones."""

    async def run(self, bench: Workbench) -> AsyncIterator[str]:
        harness, under, tasks = None, "with no harness", list(dict.fromkeys(self.tasks))
        if self.draft:
            harness, under = rung_of(kind := bench.draft(self.draft), self.rung)
            judgement = await Judgement.of(kind, bench.evidence)
            if not (tasks := tasks or judgement.certified_tasks(self.rung)[:_TASKS_TRIED]):
                raise Mistake("That rung is not certified. Mend it first, or else name `tasks`.")
        tasks = tasks or list(bench.evidence.records)[:_TASKS_TRIED]
        if (cost := len(bench.unplayed(harness, tasks, self.rollouts))) > bench.rollouts_left:
            raise Mistake(f"That takes {count(cost, 'new rollout')}; ask for fewer.")
        await bench.roll_out(harness, tasks, self.rollouts)
        yield "\n".join(results(bench, harness, tasks, under))


class Submit(DesignerTool):
    """Asks that a draft be accepted, and saved as a file.

    Where the agent can be rolled out, each rung gets 4 rollouts of each certified task, and 4 more
    where none passed. Earlier ones count. The guide says what they must show.
    """

    draft: str

    async def run(self, bench: Workbench) -> AsyncIterator[str]:
        kind = bench.draft(self.draft)
        await _require_limits(kind, bench, "Not accepted")
        judgement = await Judgement.of(kind, bench.evidence)
        if not judgement.is_sound:
            raise Mistake("\n".join(["Not accepted.", *judgement.lines()]))
        measured = await measure(kind, judgement, bench) if bench.budget else []
        file = bench.accept(kind)
        yield "\n".join(
            [f"Accepted, and saved in --out as {file.parent.name}/{file.name}.", *measured]
        )


class ReadPage(DesignerTool):
    """Gives another page of a long answer."""

    answer: str
    """The id at the end of its last page."""
    page: int = Field(ge=1)


class ReadGuide(DesignerTool):
    """Tells how to write a ladder, and what is accepted. Read it first."""


async def _require_limits(kind: type[Designed], bench: Workbench, refusal: str) -> None:
    problems = list(broken_limits(kind.ladder, bench.evidence, bench.terms.allow))
    for index in range(len(kind.ladder.rungs)):
        try:
            await bench.runner.install(kind.harness(index))
        except RequestError as error:
            # The proxy's line numbers are of a text that the designer has never seen.
            problems.append(re.sub(r"(?m)^harness:\d+: ", f"rungs[{index}].", error.message))
    if problems:
        raise Mistake(f"{refusal}:\n{data(chr(10).join(problems))}")


def _without_titles(schema: Any) -> Any:
    """They only repeat the names, and a model pays for them on every turn."""
    if isinstance(schema, dict):
        return {key: _without_titles(value) for key, value in schema.items() if key != "title"}
    return list(map(_without_titles, schema)) if isinstance(schema, list) else schema
