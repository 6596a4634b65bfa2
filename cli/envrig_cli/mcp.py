"""`mcp`: an episode's tools over standard input and output."""

import dataclasses
import json
from pathlib import Path
from typing import Annotated

from envrig import Verdict
from envrig.errors import from_extra
from envrig_cli import flags, output, transcript
from envrig_cli.access import Calling
from envrig_cli.flags import flag
from envrig_cli.running import run_async
from envrig_cli.target import Reaching, reach
from envrig_common.files import replace_file


def mcp(
    *,
    envs: flags.Envs = None,
    task: Annotated[str | None, flag("task", "The task. [default: a draw]", "ID")] = None,
    seed: flags.Seed = 0,
    harness: flags.HarnessChoice = None,
    out: Annotated[Path | None, flag("out", "Write the verdict here, as JSON.", "FILE")] = None,
    url: Annotated[
        str | None, flag("mcp-url", "Open no episode, and pass on to this one's URL.", "URL")
    ] = None,
    store: flags.OwnStore = None,
    reaching: Reaching,
    access: Calling,
) -> None:
    """Offer an episode's tools to an MCP client, over standard input and output.

    The episode is verified once it ends, or once the client leaves after taking a step.
    """
    with from_extra("mcp"):
        from envrig_server.gateway import mcp_stdio

    if url and not (envs or task):
        run_async(mcp_stdio.relay(url), stopping_is_success=True)
        return
    flags.require_writable(out)
    wanted = reaching.target(envs, access, harness=harness, store=store)

    def report(verdict: Verdict) -> None:
        if out:
            replace_file(out, json.dumps(dataclasses.asdict(verdict)) + "\n")
        output.remark("\n".join(transcript.verdict_lines(verdict)))

    async def work() -> None:
        # Or an earlier verdict would pass for this episode's, if this one gets none.
        if out:
            out.unlink(missing_ok=True)
        async with reach(wanted) as target:
            opening = target.client.reset(target.info.name, task, seed=seed, harness=target.harness)
            async with await opening as episode:
                await mcp_stdio.serve_episode(episode, target.info.instructions, report)

    run_async(work(), stopping_is_success=True)
