"""Each episode's secret MCP URL."""

import hashlib

from envrig_server.service.mcp_requests import McpRequests


class McpUrls:
    """Issues each episode's MCP URL, and finds the episode that a URL stands for.

    The URL's token is a keyed hash of the episode's id. So it survives a restart, and does not give
    away the id, with which a model could call Verify.
    """

    def __init__(self, base: str, key: bytes) -> None:
        self._base = base
        self._key = key
        self._episode_ids: dict[str, str] = {}
        self.connected: dict[str, McpRequests] = {}
        """The episodes whose URL has been used, and what was sent to it."""

    def issue(self, episode_id: str) -> str:
        token = self._token(episode_id)
        self._episode_ids[token] = episode_id
        return f"{self._base}/mcp/{token}"

    def revoke(self, episode_id: str) -> None:
        self._episode_ids.pop(self._token(episode_id), None)
        self.connected.pop(episode_id, None)

    def connect(self, token: str) -> str | None:
        """The id of the episode that a request is for."""
        episode_id = self._episode_ids.get(token)
        if episode_id is not None and episode_id not in self.connected:
            self.connected[episode_id] = McpRequests()
        return episode_id

    def _token(self, episode_id: str) -> str:
        return hashlib.blake2b(episode_id.encode(), key=self._key, digest_size=16).hexdigest()
