"""TrajectoryService. It reads on threads, so that a long query never holds up a step."""

import asyncio
import itertools
from collections.abc import Awaitable, Callable
from typing import Any

from envrig import Fault, RequestError, SetupError
from envrig.v1 import admin_pb2 as admin
from envrig_server.service.source import page_start
from envrig_server.store.reader import open_reader
from envrig_server.store.writer import StoreWriter

_MAX_PAGE_SIZE = 1000


def _on_a_thread(read: Callable[[Any, Any], object]) -> Callable[..., Awaitable[object]]:
    """Turns a method that reads the store into a handler, which also takes a deadline."""

    async def handler(self: object, request: object, deadline: float) -> object:
        try:
            return await asyncio.to_thread(read, self, request)
        except SetupError as error:
            raise Fault("capacity", str(error)) from None

    return handler


class Trajectories:
    """Answers TrajectoryService from the proxy's store."""

    def __init__(self, store: StoreWriter) -> None:
        self._store = store
        self._path = store.path

    async def put_notes(
        self, request: admin.PutNotesRequest, deadline: float
    ) -> admin.PutNotesResponse:
        await self._store.put_notes(request.episode_id, request.notes)
        return admin.PutNotesResponse()

    @_on_a_thread
    def follow_trajectories(
        self, request: admin.FollowTrajectoriesRequest
    ) -> admin.FollowTrajectoriesResponse:
        with open_reader(self._path) as reader, reader.snapshot():
            last, after = reader.last_ending(), page_start(request.cursor)
            # A cursor past the end is from a store that this one has replaced.
            if not request.cursor or after > last:
                after = max(0, last - request.backlog)
            rows = reader.ended(request.env, after, _MAX_PAGE_SIZE)
            cursor = rows[-1][0] if len(rows) == _MAX_PAGE_SIZE else last
            groups = {head.group for _, head in rows if head.group}
            return admin.FollowTrajectoriesResponse(
                trajectories=[head for _, head in rows],
                cursor=str(cursor),
                more=cursor < last,
                unfinished_groups=sorted(reader.unfinished(groups, cursor)),
            )

    @_on_a_thread
    def list_trajectories(
        self, request: admin.ListTrajectoriesRequest
    ) -> admin.ListTrajectoriesResponse:
        size = min(request.page_size or _MAX_PAGE_SIZE, _MAX_PAGE_SIZE)
        with open_reader(self._path) as reader:
            matching = reader.episodes(request, after=page_start(request.page_token))
            rows = list(itertools.islice(matching, size + 1))
        return admin.ListTrajectoriesResponse(
            trajectories=[head for _, head in rows[:size]],
            next_page_token=str(rows[size - 1][0]) if len(rows) > size else "",
        )

    @_on_a_thread
    def get_trajectory(self, request: admin.GetTrajectoryRequest) -> admin.GetTrajectoryResponse:
        with open_reader(self._path) as reader:
            trajectory = reader.trajectory(request.episode_id)
        if trajectory is None:
            raise RequestError("NOT_FOUND", "the store has no episode with this id")
        return admin.GetTrajectoryResponse(trajectory=trajectory)
