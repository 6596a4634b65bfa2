"""Opens a workbench on the refund desk, in this process."""

import contextlib

from envrig_rigger.workbench.job import WorkbenchJob, open_toolbox
from support import ROOT, described

REFUNDS = f"{ROOT}/tests/refunds.py"
TASKS = ["t0", "t1", "t2"]


@contextlib.asynccontextmanager
async def workbench(running, out, policy="Cashier", env="refunds", **settings):
    """Gives a function that calls a tool, and returns its answer."""
    spec = policy if ":" in policy else f"{REFUNDS}:{policy}"
    job = WorkbenchJob(policy=spec, out=out, **{"task_ids": TASKS} | settings)
    info = await described(running, env)
    async with open_toolbox(running.client, running.admin, info, job) as toolbox:

        async def call(tool, /, **arguments):
            return await toolbox.call(tool, arguments)

        yield call
