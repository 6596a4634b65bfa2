"""Tells an MCP request that is sent again from a new one that reads the same."""

import hashlib
import json
import secrets

from cachetools import LRUCache

_REMEMBERED = 256


class McpRequests:
    """Gives one episode's MCP requests their idempotency keys.

    An agent may well take one action twice, and each client counts its ids from the start. So an id
    marks a request only within one client, and only if that client gives each request its own.
    """

    def __init__(self) -> None:
        self._keys: LRUCache[str, str] = LRUCache(_REMEMBERED)
        self._reuses_ids: LRUCache[str, bool] = LRUCache(_REMEMBERED)
        # For each version of MCP, the name of its only client, or nothing once there are several.
        self._lone_clients: LRUCache[str, str] = LRUCache(_REMEMBERED)

    def note_discovery(self, version: str) -> None:
        """Newer versions have no sessions, but a client begins with `server/discover`."""
        self._lone_clients[version] = "" if version in self._lone_clients else secrets.token_hex()

    def lone_client(self, version: str) -> str:
        return self._lone_clients.get(version, "")

    def key(self, client: str, request_id: object, content: object) -> str:
        """Equal for a request and its repeat. It is empty where a repeat cannot be told."""
        if not client or request_id is None:
            return ""
        client, key = digest(client), digest(client, request_id, content)
        if self._keys.setdefault(digest(client, request_id), key) != key:
            self._reuses_ids[client] = True
        return "" if self._reuses_ids.get(client) else key


def digest(*values: object) -> str:
    return hashlib.blake2b(json.dumps(values, sort_keys=True).encode(), digest_size=16).hexdigest()
