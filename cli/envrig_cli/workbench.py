"""`workbench`: a designer's tools over MCP, for the user's own coding agent."""

import asyncio
import contextlib
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from envrig import Error, SetupError
from envrig.errors import from_extra
from envrig_cli import flags, model_flags, output
from envrig_cli.access import Calling, Confining
from envrig_cli.flags import flag
from envrig_cli.rig import Allow, BandFlag, layer_kinds
from envrig_cli.running import run_async
from envrig_cli.target import Reaching, TargetFlags, reach
from envrig_rigger.observe.band import Band

if TYPE_CHECKING:
    from envrig_rigger.workbench.job import WorkbenchJob

_INSTRUCTIONS = (
    "These tools let you design harnesses that train an AI agent. Call `read_guide`, and then "
    "`overview`. A call that times out goes on: make it again, and nothing is paid for twice."
)
_OUTAGE = (
    "The agent or the environment failed, which is not your doing. Nothing is lost. Make the call "
    "again, or ask the user to read the workbench's log."
)


def workbench(
    *,
    playing: model_flags.Playing,
    confining: Confining,
    out: Annotated[Path, flag("out", "Where accepted ladders go, or the work to resume.", "DIR")],
    envs: flags.Envs = None,
    split: Annotated[
        str | None, flag("split", "Only this split's tasks. [default: all not held out]", "NAME")
    ] = None,
    tasks: Annotated[
        int | None, flag("tasks", "Draw this many tasks, by --seed. [default: 12]", "N", min=1)
    ] = None,
    task: Annotated[list[str] | None, flag("task", "Use this task; repeatable.", "ID")] = None,
    budget: Annotated[
        int | None, flag("budget", "The most rollouts to spend. [default: 500]", "ROLLOUTS", min=1)
    ] = None,
    band: BandFlag = "0.2:0.8",
    allow: Allow = "stage,contract",
    solutions: Annotated[
        Path | None, flag("solutions", "JSON Lines of solutions, or of exported episodes.", "FILE")
    ] = None,
    seed: flags.Seed = 0,
    concurrency: model_flags.Concurrency = 16,
    max_steps: model_flags.MaxSteps = None,
    store: flags.OwnStore = None,
    reaching: Reaching,
    access: Calling,
    model: model_flags.PolicyModel,
) -> None:
    """Offer a harness designer's tools to an MCP client, over standard input and output.

    With the same --out, it goes on with the drafts and the rollouts that it had.
    """
    from envrig_rigger.workbench.job import WorkbenchJob

    if not (policy := playing.spec(max_steps)):
        raise SetupError("pass --policy POLICY, or --agent COMMAND")
    job = WorkbenchJob(
        policy=policy,
        out=out,
        band=Band.parse(band),
        allow=tuple(layer_kinds(allow)),
        split=split,
        solutions=solutions,
        task_ids=task or (),
        task_count=tasks,
        seed=seed,
        budget=budget,
        concurrency=concurrency,
        max_steps=max_steps,
        agent_timeout=playing.agent_timeout,
        confinement=confining.confinement(out, solutions),
        env_options=reaching.option or (),
        policy_chat=model.settings(),
    )
    for_agent = {"mcp": bool(playing.agent), "unconfined": confining.unconfined}
    wanted = reaching.target(envs, access, store=store, **for_agent)
    run_async(_serve(wanted, job), stopping_is_success=True)


async def _serve(wanted: TargetFlags, job: "WorkbenchJob") -> None:
    from envrig_rigger.workbench.job import open_toolbox

    with from_extra("mcp"):
        from envrig_server.gateway.mcp_stdio import serve_tools

    turn, running = asyncio.Lock(), set[asyncio.Task[tuple[str, bool]]]()

    async def answer(name: str, arguments: Mapping[str, Any]) -> tuple[str, bool]:
        async with turn:
            try:
                return await toolbox.call(name, arguments)
            except Error as error:
                # A fault's message may quote the verifier or the host, so only the user gets it.
                output.complain(str(error))
                return f"Tell the user: {error}" if isinstance(error, SetupError) else _OUTAGE, True

    async def call(name: str, arguments: Mapping[str, Any]) -> tuple[str, bool]:
        # Rollouts can outlast a client's patience, and those in flight would be lost.
        running.add(work := asyncio.create_task(answer(name, arguments)))
        work.add_done_callback(running.discard)
        return await asyncio.shield(work)

    async with reach(wanted) as target, contextlib.AsyncExitStack() as resources:
        # A policy may print as it is imported, before the protocol has claimed standard output.
        with contextlib.redirect_stdout(sys.stderr):
            opening = open_toolbox(target.client, target.admin, target.info, job)
            toolbox = await resources.enter_async_context(opening)
        try:
            await serve_tools(_INSTRUCTIONS, toolbox.tools, call)
        finally:
            for work in running:
                work.cancel()
            await asyncio.gather(*running, return_exceptions=True)
