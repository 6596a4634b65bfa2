"""`view`: the dashboard of a store."""

import asyncio
from pathlib import Path
from typing import Annotated

import typer

from envrig.transport import addresses
from envrig_cli import output
from envrig_cli.access import Proxying, keep_output_private
from envrig_cli.flags import flag
from envrig_cli.running import run_async
from envrig_common import private_paths
from envrig_common.config import STORE


def view(
    store: Annotated[Path, typer.Argument(metavar="[FILE]", help="A proxy's store.")] = Path(STORE),
    *,
    http: Annotated[
        str, flag("http", "The address to listen on; port 0 picks one.", "ADDR")
    ] = addresses.ANY_PORT,
    token_file: Annotated[
        str | None,
        flag("admin-token-file", "The token to ask for; or set ENVRIG_ADMIN_TOKEN.", "FILE"),
    ] = None,
    as_json: Annotated[bool, flag("json", "Once ready, print the URL as JSON.")] = False,
) -> None:
    """Show a store in the browser, whether or not its proxy still runs."""
    from envrig_rigger.report.analyst import RiggerAnalyst
    from envrig_server.dashboard.view import viewing

    token = Proxying(admin_token_file=token_file).admin_token()
    keep_output_private()
    private_paths.remember(private_paths.store_files(store))

    async def work() -> None:
        async with viewing(store, http, RiggerAnalyst(), token) as url:
            if as_json:
                output.print_json({"http": url})
            else:
                output.say(f"Ctrl-C stops it. The dashboard is at {url}")
            await asyncio.Future()

    run_async(work(), stopping_is_success=True)
