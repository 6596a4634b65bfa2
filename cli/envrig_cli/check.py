"""`check`: tests a server against the protocol, or validates harness files."""

import dataclasses
import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from envrig import SetupError
from envrig.protocol.limits import Limits
from envrig.transport.credentials import NONE
from envrig_cli import flags, output
from envrig_cli.access import Calling
from envrig_cli.flags import flag
from envrig_cli.running import run_async
from envrig_cli.target import TargetFlags, is_harness_file
from envrig_common.config import ProxyConfig
from envrig_common.launching import launch_children

if TYPE_CHECKING:
    from envrig_common.conformance.suite import RuleResult

_CONNECT_SECONDS = 2.0
_STYLES = {"passed": "green", "failed": "red", "skipped": "yellow"}


def check(
    *,
    targets: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="TARGET...",
            help="A server's address, an ENV to start, or harness files and folders.",
            show_default=False,
        ),
    ] = None,
    env: flags.EnvName = None,
    data: flags.Data = None,
    option: flags.Options = None,
    timeout: Annotated[
        float, flag("timeout", "How long one call may take.", "SECONDS", min=0.1)
    ] = 300,
    limit: flags.LimitFlags = None,
    access: Calling,
    schema: Annotated[bool, flag("schema", "Print the JSON Schema of harness files.")] = False,
    steering_schema: Annotated[
        bool, flag("steering-schema", "Print the JSON Schema of steering files.")
    ] = False,
    as_json: flags.Json = False,
) -> None:
    """Test a server against the protocol, or validate harness files.

    Given both, it checks that the harnesses fit the server's tools and tasks. The exit status is 1
    if anything fails.
    """
    if schema or steering_schema:
        from envrig.harness.published import json_schema
        from envrig_common.steering.schema import SteeringSpec

        published = json_schema() if schema else json_schema(SteeringSpec, "envrig steering")
        print(json.dumps(published, indent=2))
        return
    if not targets:
        raise SetupError("name what to check: an address, an ENV, or a harness file")
    files = [target for target in targets if _holds_harnesses(target)]
    addresses = [
        target for target in targets if target not in files and _looks_like_address(target)
    ]
    envs = [target for target in targets if target not in files + addresses]
    own = TargetFlags(envs=envs, data=data, options=option, access=access)
    if files:
        passed = run_async(_check_harnesses(files, addresses, own, flags.limits(limit), as_json))
    else:
        passed = run_async(_check_servers(addresses, own, env, timeout, as_json))
    if not passed:
        raise typer.Exit(1)


def _looks_like_address(target: str) -> bool:
    return target.rpartition(":")[2].isdigit() and "://" not in target


def _holds_harnesses(target: str) -> bool:
    from envrig_server.host.loading import registered

    # A folder that happens to be called babyai is not what `check babyai` means.
    return target not in registered() and (is_harness_file(target) or Path(target).is_dir())


async def _check_servers(
    addresses: list[str], own: TargetFlags, env: str | None, timeout: float, as_json: bool
) -> bool:
    from envrig_common.conformance import suite

    findings: list[RuleResult] = []
    theirs = dict.fromkeys(addresses, own.access.credentials()[0])
    async with launch_children(own.servers()) as children:
        for address, credentials in (theirs | {child.listen: NONE for child in children}).items():
            async for finding in suite.check(address, env, timeout, credentials):
                findings.append(finding)
                if not as_json:
                    detail = f": {finding.detail}" * bool(finding.detail)
                    line = f"{finding.result:8}{finding.env}  {finding.rule}{detail}"
                    output.say(line, _STYLES[finding.result])
    tally = {result: sum(f.result == result for f in findings) for result in _STYLES}
    if as_json:
        rules = [dataclasses.asdict(finding) for finding in findings]
        output.print_json({"ok": not tally["failed"], "rules": rules})
    else:
        output.say("Rules: " + "; ".join(f"{n} {result}" for result, n in tally.items()), "bold")
    return not tally["failed"]


async def _check_harnesses(
    paths: list[str], addresses: list[str], own: TargetFlags, limits: Limits, as_json: bool
) -> bool:
    from envrig_server.proxy.harness_check import check_files

    credentials, _ = own.access.credentials()
    async with launch_children(own.servers()) as children:
        against = ProxyConfig(
            backends=addresses,
            backend_credentials=credentials,
            own_backends={child.listen: NONE for child in children},
            connect_timeout=_CONNECT_SECONDS,
        )
        reports = await check_files(paths, against if addresses or children else None, limits)
    passed = not any(report.problems for report in reports)
    if as_json:
        output.print_json({"ok": passed, "harnesses": list(map(dataclasses.asdict, reports))})
        return passed
    for report in reports:
        if report.problems:
            output.complain("\n".join(report.problems))
        else:
            output.say(f"{report.file}: {report.name} is valid, {report.digest}")
    if passed and not (addresses or children):
        output.remark("To check its tools and tasks too, add an ENV or a server's address.")
    return passed
