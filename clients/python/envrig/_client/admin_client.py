"""The client for a proxy's admin address."""

from collections.abc import Iterator
from typing import Any, TypeVar

from google.protobuf.message import Message

from envrig._client.sync_client import Client, threaded
from envrig.curriculum import Curriculum, CurriculumEntry
from envrig.errors import RequestError, from_extra
from envrig.harness.value import Harness
from envrig.protocol import json_fields, wire
from envrig.trajectories import as_plain
from envrig.transport import addresses
from envrig.transport.connection import CONNECT_TIMEOUT, RECONNECT_TIMEOUT
from envrig.transport.credentials import TLS, Credentials
from envrig.v1 import admin_pb2 as admin
from envrig.values import Action

M = TypeVar("M", bound=Message)


def connect_admin(
    address: str = addresses.ADMIN,
    *,
    token: str | None = None,
    tls: TLS | None = None,
    connect_timeout: float = CONNECT_TIMEOUT,
    reconnect_timeout: float = RECONNECT_TIMEOUT,
) -> "AdminClient":
    """Makes a client with the operator's rights. Keep it from agents.

    Args:
        address: The proxy's `--admin` address, as HOST:PORT.
        token: The admin token, if the proxy was given one. On this machine, the default one
            is found by itself.
        tls: As for `connect`.
        connect_timeout: As for `connect`. The methods that `AdminClient` adds do not wait.
        reconnect_timeout: Likewise.

    Returns:
        The client. Close it, or use it in a `with` block.

    Raises:
        SetupError: The address, the token or a TLS file is malformed.
    """
    credentials = Credentials(token, tls)
    return AdminClient(threaded(address, credentials, connect_timeout, reconnect_timeout))


class AdminClient(Client):
    """A `Client` that also manages a proxy's harnesses and curricula, and reads its records.

    Get one from `connect_admin` or `launch`. Each of its own methods raises a "transport" `Fault`
    if the proxy does not answer, and a `RequestError` if the address is no admin address.
    """

    def harnesses(self) -> dict[str, str]:
        """The digest of each harness on offer, by its name."""
        listed = self._call(admin.ListHarnessesRequest(), admin.ListHarnessesResponse)
        return {harness.name: harness.digest for harness in listed.harnesses}

    def harness(self, reference: str) -> Harness:
        """Fetches a harness.

        Args:
            reference: A name on offer, or the digest of any harness that the store has seen.

        Returns:
            The harness.

        Raises:
            RequestError: The proxy has no such harness.
        """
        with from_extra("harness", "./clients/python"):
            from envrig.harness.load import load_stored

        found = self._call(admin.GetHarnessRequest(harness=reference), admin.GetHarnessResponse)
        return Harness._of(load_stored(found.harness.content_json))

    def put_harness(self, harness: Harness) -> None:
        """Offers a harness under its name, so that any client can ask for it, also after a restart.

        Args:
            harness: It replaces any other of that name. No open or recorded episode changes.

        Raises:
            RequestError: It fits no environment that is served.
        """
        self._run(self._client._upload(harness, unlisted=False))

    def delete_harness(self, name: str) -> None:
        """Stops offering the harness of this `name`, if there is one. Its digest still works."""
        self._call(admin.DeleteHarnessRequest(name=name), admin.DeleteHarnessResponse)

    def curriculum(self, env: str | None = None) -> Curriculum:
        """Fetches what a `reset` with no task draws from.

        Args:
            env: The environment. It may be left out where one is served.

        Returns:
            The curriculum in force. Its `version` is 0 if none was ever set.

        Raises:
            RequestError: No such environment is served.
        """
        request = admin.GetCurriculumRequest(env=env)
        return _decode(self._call(request, admin.GetCurriculumResponse).curriculum)

    def put_curriculum(self, curriculum: Curriculum) -> int:
        """Replaces an environment's curriculum, as a whole or not at all.

        Args:
            curriculum: A new one, or one from `curriculum()` that you changed with
                `dataclasses.replace`. The latter never undoes an update that you have not seen.

        Returns:
            The version now in force.

        Raises:
            RequestError: A task, tag or harness is unknown, a task held out, or a harness unfit.
                Its `code` is "ABORTED" if the curriculum has changed since `curriculum.version`.
        """
        # The protocol reads an empty id as an open entry, which would hide the caller's slip.
        if any(entry.task == "" for entry in curriculum.entries):
            raise RequestError("INVALID_ARGUMENT", "a task's id is empty; for any task, pass None")
        for harness in {entry.harness for entry in curriculum.entries}:
            if isinstance(harness, Harness):
                self._run(self._client._upload(harness, unlisted=True))
        request = admin.PutCurriculumRequest(curriculum=_encode(curriculum))
        return self._call(request, admin.PutCurriculumResponse).version

    def solution(self, env: str | None = None, *, task: str, seed: int = 0) -> list[Action] | None:
        """Fetches the benchmark's reference actions for a task. They are an answer key.

        Args:
            env: The environment. It may be left out where one is served.
            task: The task's id.
            seed: The episode's seed.

        Returns:
            The actions from the task's start, or None if the benchmark has none for it.

        Raises:
            RequestError: The task is unknown, or the environment defines no `solution`.
        """
        request = admin.GetSolutionRequest(env=env, task=task, seed=seed)
        reference = self._call(request, admin.GetSolutionResponse)
        return list(map(wire.decode_action, reference.actions)) if reference.found else None

    def trajectory(self, episode_id: str) -> dict[str, Any]:
        """Fetches the record of one episode, open or ended.

        Args:
            episode_id: As in `Episode.id`.

        Returns:
            What a line of `envrig export` holds.

        Raises:
            RequestError: The store has no such episode.
        """
        request = admin.GetTrajectoryRequest(episode_id=episode_id)
        record = self._call(request, admin.GetTrajectoryResponse).trajectory
        return as_plain(record, record.steps)

    def trajectories(
        self,
        env: str | None = None,
        task: str | None = None,
        *,
        harness: str | None = None,
        group: str | None = None,
    ) -> Iterator[dict[str, Any]]:
        """Fetches the records of the episodes that match every filter given, as you iterate.

        Args:
            env: Only this environment's.
            task: Only those of the task with this id.
            harness: Only those under the harness with this name or digest.
            group: Only this group's.

        Yields:
            Each as `trajectory` gives it, the oldest first. Train on none that is `held_out`.
        """
        request = admin.ListTrajectoriesRequest(env=env, task=task, harness=harness, group=group)
        while True:
            page = self._call(request, admin.ListTrajectoriesResponse)
            yield from (self.trajectory(head.episode_id) for head in page.trajectories)
            if not page.next_page_token:
                return
            request.page_token = page.next_page_token

    def _call(self, request: Message, response: type[M]) -> M:
        return self._run(self._client._call_admin(request, response))


def _decode(message: admin.Curriculum) -> Curriculum:
    entries = [
        CurriculumEntry(
            entry.task or None,
            seed=entry.seed,
            harness=entry.harness or None,
            weight=entry.weight,
            notes=json_fields.load(entry.notes_json),
            tag=entry.tag or None,
            skipped_tasks=tuple(entry.skipped_tasks),
        )
        for entry in message.entries
    ]
    return Curriculum(
        entries,
        env=message.env,
        version=message.version,
        bare_share=message.bare_share,
        splits=list(message.splits),
        skipped_tasks=list(message.skipped_tasks),
        notes=json_fields.load(message.notes_json),
    )


def _encode(curriculum: Curriculum) -> admin.Curriculum:
    entries = [
        admin.CurriculumEntry(
            task=entry.task,
            seed=entry.seed,
            harness=entry.harness.digest if isinstance(entry.harness, Harness) else entry.harness,
            weight=entry.weight,
            notes_json=json_fields.dump(entry.notes),
            tag=entry.tag,
            skipped_tasks=entry.skipped_tasks,
        )
        for entry in curriculum.entries
    ]
    return admin.Curriculum(
        env=curriculum.env,
        # The proxy takes any version above its own, and 0 for "whichever is next".
        version=0 if curriculum.version is None else curriculum.version + 1,
        bare_share=curriculum.bare_share,
        splits=curriculum.splits,
        skipped_tasks=curriculum.skipped_tasks,
        entries=entries,
        notes_json=json_fields.dump(curriculum.notes),
    )
