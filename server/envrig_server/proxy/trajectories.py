"""TrajectoryService."""

import itertools

from envrig import RequestError
from envrig.v1 import admin_pb2 as admin
from envrig_server.service.source import page_start
from envrig_server.store.reader import StoreReader
from envrig_server.store.writer import StoreWriter

_MAX_PAGE_SIZE = 1000
_MOST_WHOLE = 64


class Trajectories:
    """Answers TrajectoryService from the proxy's store."""

    def __init__(self, store: StoreWriter) -> None:
        self._store = store

    async def put_notes(
        self, request: admin.PutNotesRequest, deadline: float
    ) -> admin.PutNotesResponse:
        await self._store.put_notes(request.episode_id, request.notes)
        return admin.PutNotesResponse()

    async def follow_trajectories(
        self, request: admin.FollowTrajectoriesRequest, deadline: float
    ) -> admin.FollowTrajectoriesResponse:
        return await self._store.read(_follow, request)

    async def list_trajectories(
        self, request: admin.ListTrajectoriesRequest, deadline: float
    ) -> admin.ListTrajectoriesResponse:
        return await self._store.read(_list, request)

    async def get_trajectory(
        self, request: admin.GetTrajectoryRequest, deadline: float
    ) -> admin.GetTrajectoryResponse:
        if not (trajectory := await self._store.read(StoreReader.trajectory, request.episode_id)):
            raise RequestError("NOT_FOUND", "the store has no episode with this id")
        return admin.GetTrajectoryResponse(trajectory=trajectory)

    async def get_trajectories(
        self, request: admin.GetTrajectoriesRequest, deadline: float
    ) -> admin.GetTrajectoriesResponse:
        if len(request.episode_ids) > _MOST_WHOLE:
            raise RequestError("INVALID_ARGUMENT", f"ask for at most {_MOST_WHOLE} episodes")
        found = await self._store.read(StoreReader.trajectories, request.episode_ids)
        return admin.GetTrajectoriesResponse(trajectories=found)


def _follow(
    reader: StoreReader, request: admin.FollowTrajectoriesRequest
) -> admin.FollowTrajectoriesResponse:
    with reader.snapshot():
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


def _list(
    reader: StoreReader, request: admin.ListTrajectoriesRequest
) -> admin.ListTrajectoriesResponse:
    size = min(request.page_size or _MAX_PAGE_SIZE, _MAX_PAGE_SIZE)
    matching = reader.episodes(request, after=page_start(request.page_token))
    rows = list(itertools.islice(matching, size + 1))
    return admin.ListTrajectoriesResponse(
        trajectories=[head for _, head in rows[:size]],
        next_page_token=str(rows[size - 1][0]) if len(rows) > size else "",
    )
