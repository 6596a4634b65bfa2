"""The envrig client. The names in `__all__` and the stubs in `envrig.v1` are its public surface."""

from envrig._client.admin_client import AdminClient, connect_admin
from envrig._client.async_client import AsyncClient, connect_async
from envrig._client.async_episode import AsyncEpisode
from envrig._client.launch import LaunchedClient, launch
from envrig._client.sync_client import Client, Episode, connect
from envrig.curriculum import Curriculum, CurriculumEntry
from envrig.errors import Error, Fault, RequestError, SetupError
from envrig.harness.value import Harness
from envrig.transport.credentials import TLS
from envrig.values import (
    READ_MORE,
    Action,
    Draw,
    EnvironmentInfo,
    Leg,
    ModelReply,
    Observation,
    Outcome,
    Part,
    Split,
    Step,
    Task,
    Tool,
    Turn,
    Verdict,
)

__all__ = [
    "READ_MORE",
    "TLS",
    "Action",
    "AdminClient",
    "AsyncClient",
    "AsyncEpisode",
    "Client",
    "Curriculum",
    "CurriculumEntry",
    "Draw",
    "EnvironmentInfo",
    "Episode",
    "Error",
    "Fault",
    "Harness",
    "LaunchedClient",
    "Leg",
    "ModelReply",
    "Observation",
    "Outcome",
    "Part",
    "RequestError",
    "SetupError",
    "Split",
    "Step",
    "Task",
    "Tool",
    "Turn",
    "Verdict",
    "connect",
    "connect_admin",
    "connect_async",
    "launch",
]
