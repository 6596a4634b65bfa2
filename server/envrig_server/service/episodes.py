"""The table of episodes: ids, leases, and calls that are safe to repeat."""

import asyncio
import functools
import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterable

from google.protobuf.message import Message

from envrig import Fault, RequestError
from envrig.protocol.limits import Limits
from envrig.transport.remote_episode import new_episode_id
from envrig.v1 import admin_pb2 as admin
from envrig.v1 import environment_pb2 as rpc
from envrig_server.service import draws, logs
from envrig_server.service.episode import ServedEpisode, too_large, unknown_episode
from envrig_server.service.mcp_urls import McpUrls
from envrig_server.service.source import (
    AboutTask,
    EndedEpisode,
    InterruptedEpisode,
    Origin,
    Session,
    SessionSource,
    resolve_env,
)

_MAX_ID_LENGTH = 128
_DRAIN_POLL_SECONDS = 0.25
# A closed episode is remembered for a lease, but a fast trainer closes millions in that time.
_MOST_CLOSED = 10_000


class Episodes:
    """Answers EnvironmentService and InspectionService, whichever way a call arrives.

    A coroutine with a request and a deadline is the call of that name. It must not be cancelled.
    """

    def __init__(
        self, source: SessionSource, lease: float, limits: Limits, mcp_urls: McpUrls | None = None
    ) -> None:
        self._source = source
        self._lease = lease
        self._limits = limits
        self._mcp_urls = mcp_urls
        self._by_id: dict[str, ServedEpisode] = {}
        self._closed: deque[tuple[str, ServedEpisode]] = deque()
        self.draining = False

    async def describe(self, request: rpc.DescribeRequest, deadline: float) -> rpc.DescribeResponse:
        return rpc.DescribeResponse(environments=self._source.environments.values())

    async def list_tasks(
        self, request: rpc.ListTasksRequest, deadline: float
    ) -> rpc.ListTasksResponse:
        request.env = resolve_env(request.env, self._source.environments)
        return await self._source.list_tasks(request)

    async def reset(self, request: rpc.ResetRequest, deadline: float) -> bytes:
        request.episode_id = request.episode_id or new_episode_id()
        wanted = request.env or self._env_of_repeat(request) or self._source.draw_env(request)
        request.env = resolve_env(wanted, self._source.environments)
        draws.check(request)

        async def begin(episode: ServedEpisode) -> None:
            session, opening = await self._source.open(request, deadline)
            if (size := opening.ByteSize()) > self._limits.message_bytes:
                fault = too_large(size, self._limits.message_bytes)
                await session.close(admin.ENDING_FAULTED, fault)
                raise fault
            self._begin(request.episode_id, episode, session, opening)

        return await self._open_once(request.episode_id, request, begin)

    def step(self, request: rpc.StepRequest, deadline: float) -> Awaitable[bytes]:
        return self._episode(request.episode_id).step(request, deadline)

    async def play(self, request: rpc.PlayRequest, deadline: float) -> bytes:
        async with self._episode(request.episode_id) as episode:
            return await episode.play(request, deadline)

    async def observe(self, request: rpc.ObserveRequest, deadline: float) -> rpc.ObserveResponse:
        async with self._episode(request.episode_id) as episode:
            latest = episode.observe()
        if self._mcp_urls:
            latest.mcp_connected = request.episode_id in self._mcp_urls.connected
        return latest

    async def verify(self, request: rpc.VerifyRequest, deadline: float) -> bytes:
        async with self._episode(request.episode_id) as episode:
            return await episode.verify()

    async def fork(self, request: rpc.ForkRequest, deadline: float) -> bytes:
        fork_id = request.fork_id = request.fork_id or new_episode_id()

        async def begin(forked: ServedEpisode) -> None:
            async with self._episode(request.episode_id) as parent:
                forked.continue_from(parent, await parent.session.fork(fork_id, deadline))
                forked.open_as_fork(fork_id, self._lease, self._mcp_url(fork_id))

        # This is checked before the fork's id is taken, so that no fork can wait on itself.
        if not (self._find(fork_id) or self._find(request.episode_id)):
            raise unknown_episode()
        return await self._open_once(fork_id, request, begin)

    async def renew(self, request: rpc.RenewRequest, deadline: float) -> rpc.RenewResponse:
        if (episode := self._find(request.episode_id)) is None:
            raise unknown_episode()
        episode.check_usable()
        episode.used_at = time.monotonic()
        return rpc.RenewResponse(lease_seconds=self._lease)

    async def close(self, request: rpc.CloseRequest, deadline: float) -> rpc.CloseResponse:
        logs.episode_id.set(request.episode_id)
        if episode := self._find(request.episode_id):
            async with episode:
                if not episode.closed:
                    self._closed.append((request.episode_id, episode))
                await episode.close(admin.ENDING_CLOSED)
            if len(self._closed) > _MOST_CLOSED:
                self._forget(*self._closed.popleft())
        return rpc.CloseResponse()

    async def get_expert_action(
        self, request: admin.GetExpertActionRequest, deadline: float
    ) -> admin.GetExpertActionResponse:
        async with self._episode(request.episode_id) as episode:
            return admin.GetExpertActionResponse(action=await episode.session.inspect("expert"))

    async def get_state(
        self, request: admin.GetStateRequest, deadline: float
    ) -> admin.GetStateResponse:
        async with self._episode(request.episode_id) as episode:
            return admin.GetStateResponse(state_json=await episode.session.inspect("state"))

    async def get_view(
        self, request: admin.GetViewRequest, deadline: float
    ) -> admin.GetViewResponse:
        async with self._episode(request.episode_id) as episode:
            return admin.GetViewResponse(observation=await episode.session.inspect("view"))

    async def verify_reference(self, request: AboutTask, deadline: float) -> Message:
        request.env = resolve_env(request.env, self._source.environments)
        return await self._source.ask(request, deadline)

    get_solution = verify_reference

    async def opening_of(self, episode_id: str) -> rpc.ResetResponse:
        async with self._episode(episode_id) as episode:
            return episode.first()

    async def expire_forever(self) -> None:
        """Closes and forgets the episodes whose lease has run out."""
        async with asyncio.TaskGroup() as closing:
            while True:
                await asyncio.sleep(min(self._lease / 4, 15))
                too_old = time.monotonic() - self._lease
                for episode_id, episode in list(self._by_id.items()):
                    if episode.used_at < too_old and not episode.callers:
                        self._forget(episode_id, episode)
                        if not episode.closed:
                            logs.episode_id.set(episode_id)
                            closing.create_task(episode.close(admin.ENDING_EXPIRED))

    async def drain(self) -> None:
        """Refuses new episodes from now on, and waits for the open ones to end."""
        self.draining = True
        live = list(self._by_id.values())
        while live:
            live = [episode for episode in live if episode.is_live]
            # This also waits once after the last has ended, so that its verdict reaches the client.
            await asyncio.sleep(_DRAIN_POLL_SECONDS)

    async def interrupt_all(self) -> None:
        """Closes every episode, as the server stops."""
        episodes, self._by_id = self._by_id.values(), {}
        await asyncio.gather(*(e.close(admin.ENDING_INTERRUPTED) for e in episodes if not e.closed))

    async def resume_all(self, episode_ids: Iterable[str]) -> None:
        """Takes up what an earlier process left open, where no call has done so already."""
        for episode_id in episode_ids:
            if episode := self._find(episode_id):
                async with episode:
                    await asyncio.sleep(0)

    def _env_of_repeat(self, request: rpc.ResetRequest) -> str:
        """What this Reset drew the first time, since the weights may have changed meanwhile."""
        earlier = len(self._source.environments) > 1 and self._find(request.episode_id)
        return earlier.env if earlier else ""

    async def _open_once(
        self, episode_id: str, origin: Origin, begin: Callable[[ServedEpisode], Awaitable[None]]
    ) -> bytes:
        """The opening of the episode with this id, which is opened unless it has been."""
        if len(episode_id) > _MAX_ID_LENGTH:
            message = f"an episode id has at most {_MAX_ID_LENGTH} characters"
            raise RequestError("INVALID_ARGUMENT", message)
        logs.episode_id.set(episode_id)
        while episode := self._find(episode_id):
            if not episode.came_from(origin):
                message = "another request opened an episode with this id"
                raise RequestError("ALREADY_EXISTS", message)
            async with episode:
                # If the first attempt failed meanwhile, this one starts afresh.
                if self._by_id.get(episode_id) is episode:
                    episode.check_usable()
                    return episode.opening
        if self.draining:
            raise Fault("transport", "the server is stopping, and opens no episode", retryable=True)
        async with ServedEpisode.opened_by(origin, self._limits) as episode:
            self._by_id[episode_id] = episode
            try:
                await begin(episode)
            except BaseException:
                self._by_id.pop(episode_id, None)
                episode.never_opened = True
                raise
            return episode.opening

    def _episode(self, episode_id: str) -> ServedEpisode:
        logs.episode_id.set(episode_id)
        if (episode := self._by_id.get(episode_id) or self._find(episode_id)) is None:
            raise unknown_episode()
        # Waiting calls are capped, since all could get large replies before back-pressure acts.
        if episode.callers >= self._limits.episode_calls:
            message = f"the episode is at its limit episode_calls ({self._limits.episode_calls})"
            raise Fault("capacity", message, retryable=True)
        return episode

    def _find(self, episode_id: str) -> ServedEpisode | None:
        if episode := self._by_id.get(episode_id):
            return episode
        if (earlier := self._source.recall(episode_id)) is None:
            return None
        episode = ServedEpisode.opened_by(earlier.origin, self._limits)
        if not isinstance(earlier, EndedEpisode):
            episode.resume = functools.partial(self._resume, episode_id, episode, earlier)
        elif earlier.ended_at + self._lease > time.time():
            episode.end_as(earlier.verdict, earlier.fault)
        else:
            return None
        self._by_id[episode_id] = episode
        return episode

    def _forget(self, episode_id: str, episode: ServedEpisode) -> None:
        if self._by_id.get(episode_id) is episode:
            del self._by_id[episode_id]
            if self._mcp_urls:
                self._mcp_urls.revoke(episode_id)

    async def _resume(
        self, episode_id: str, episode: ServedEpisode, interrupted: InterruptedEpisode
    ) -> None:
        """Resumes an episode that a restart interrupted. A failure becomes its fault."""
        try:
            session, opening, taken = await interrupted.resume()
            self._begin(episode_id, episode, session, opening)
            for step in taken[: interrupted.forked_at]:
                episode.count(*step)
            if isinstance(interrupted.origin, rpc.ForkRequest):
                episode.open_as_fork(episode_id, self._lease, self._mcp_url(episode_id))
            for step in taken[interrupted.forked_at :]:
                episode.count(*step)
        except Exception as error:  # noqa: BLE001
            await episode.fail(error)

    def _begin(
        self, episode_id: str, episode: ServedEpisode, session: Session, opening: rpc.ResetResponse
    ) -> None:
        opening.episode_id, opening.lease_seconds = episode_id, self._lease
        opening.mcp_url = self._mcp_url(episode_id)
        episode.begin(session, opening)

    def _mcp_url(self, episode_id: str) -> str:
        return self._mcp_urls.issue(episode_id) if self._mcp_urls else ""
