"""`envrig.launch`: servers and a proxy for the length of a script."""

import contextlib
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

from envrig._client.admin_client import AdminClient, connect_admin
from envrig._client.sync_client import threaded
from envrig.errors import SetupError
from envrig.harness.value import Harness
from envrig.transport.credentials import NONE


def launch(
    env: str | type | Sequence[str | type],
    *,
    options: Mapping[str, Any] | None = None,
    harnesses: Iterable[Harness | str | os.PathLike[str]] = (),
    store: str | os.PathLike[str] | None = None,
    isolation: Literal["inline", "thread", "process"] | None = None,
    max_episodes: int | None = None,
) -> "LaunchedClient":
    """Starts environment servers and a proxy on free ports of loopback, as `envrig up` does.

    They run in processes of their own, which end when the client closes or this process ends.

    Args:
        env: An `Environment` class, or what `envrig up` takes, such as "babyai"; or a list of
            those. A class from a script or a notebook is copied to the server, with the global
            variables that it uses as they are now. Make what cannot be pickled, such as a
            connection, in its `setup` or `reset`.
        options: The environments' options, such as `{"levels": "GoToLocal"}`. Each goes to each
            environment that takes it, and one named like "babyai.levels" to that one alone.
        harnesses: Harnesses, or their files, to offer by name.
        store: The SQLite file that records the episodes. By default a temporary one.
        isolation: Where episodes run, in place of each environment's own choice.
        max_episodes: How many episodes may be open at once, likewise.

    Returns:
        A client with admin rights. Close it, or use it in a `with` block.

    Raises:
        SetupError: Something cannot start, such as an environment that lacks its data.
        RequestError: One of the `harnesses` fits no environment.
    """
    # Imported here, since it is slow to import and most clients launch nothing.
    from importlib import metadata

    launchers = metadata.entry_points(group="envrig.launchers")
    if "local" not in launchers.names:
        raise SetupError("launch needs the servers, so install envrig in place of envrig-client")
    running_locally = launchers["local"].load()

    envs = [env] if isinstance(env, str | type) else list(env)
    offered = [each if isinstance(each, Harness) else Harness.load(each) for each in harnesses]
    with contextlib.ExitStack() as resources:
        settings = {"isolation": isolation, "max_episodes": max_episodes}
        running = running_locally(envs, options or {}, store, **settings)
        proxy = resources.enter_context(running)
        with connect_admin(proxy.admin) as admin:
            for harness in offered:
                admin.put_harness(harness)
        addresses = proxy.listen, proxy.admin, str(proxy.http)
        return LaunchedClient(*addresses, resources.pop_all(), str(proxy.dashboard))


class LaunchedClient(AdminClient):
    """An `AdminClient` that owns its servers. Get one from `launch`."""

    def __init__(
        self, address: str, admin: str, url: str, servers: contextlib.ExitStack, dashboard: str = ""
    ) -> None:
        super().__init__(threaded(admin, NONE))
        self.address: str = address
        """The proxy's address for agents and trainers, as `connect` takes it."""
        self.admin_address: str = admin
        """Its admin address, as `connect_admin` and `--admin` take it."""
        self.url: str = url
        """Its HTTP address, which serves JSON, MCP and OpenEnv clients."""
        self.dashboard: str = dashboard
        """A link to its dashboard, which needs no password. Keep it from agents."""
        self._servers = servers

    def close(self) -> None:
        """Closes the open episodes and the connection, and stops the servers."""
        # In a fork, the servers are still the parent's.
        if os.getpid() == self._pid:
            with self._servers:
                super().close()
