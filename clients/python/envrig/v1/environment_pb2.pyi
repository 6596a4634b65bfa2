from envrig.v1 import values_pb2 as _values_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Replay(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    REPLAY_UNSPECIFIED: _ClassVar[Replay]
    REPLAY_NEVER: _ClassVar[Replay]
    REPLAY_OUTCOME: _ClassVar[Replay]
    REPLAY_EXACT: _ClassVar[Replay]
REPLAY_UNSPECIFIED: Replay
REPLAY_NEVER: Replay
REPLAY_OUTCOME: Replay
REPLAY_EXACT: Replay

class Split(_message.Message):
    __slots__ = ("name", "held_out", "task_count")
    NAME_FIELD_NUMBER: _ClassVar[int]
    HELD_OUT_FIELD_NUMBER: _ClassVar[int]
    TASK_COUNT_FIELD_NUMBER: _ClassVar[int]
    name: str
    held_out: bool
    task_count: int
    def __init__(self, name: _Optional[str] = ..., held_out: bool = ..., task_count: _Optional[int] = ...) -> None: ...

class EnvironmentInfo(_message.Message):
    __slots__ = ("name", "instructions", "tools", "splits", "max_steps", "replay", "can_fork", "max_episodes", "has_expert", "has_view", "state_schema_json", "answer_tool", "curriculum_version", "has_solution", "has_after_stage", "fingerprint")
    NAME_FIELD_NUMBER: _ClassVar[int]
    INSTRUCTIONS_FIELD_NUMBER: _ClassVar[int]
    TOOLS_FIELD_NUMBER: _ClassVar[int]
    SPLITS_FIELD_NUMBER: _ClassVar[int]
    MAX_STEPS_FIELD_NUMBER: _ClassVar[int]
    REPLAY_FIELD_NUMBER: _ClassVar[int]
    CAN_FORK_FIELD_NUMBER: _ClassVar[int]
    MAX_EPISODES_FIELD_NUMBER: _ClassVar[int]
    HAS_EXPERT_FIELD_NUMBER: _ClassVar[int]
    HAS_VIEW_FIELD_NUMBER: _ClassVar[int]
    STATE_SCHEMA_JSON_FIELD_NUMBER: _ClassVar[int]
    ANSWER_TOOL_FIELD_NUMBER: _ClassVar[int]
    CURRICULUM_VERSION_FIELD_NUMBER: _ClassVar[int]
    HAS_SOLUTION_FIELD_NUMBER: _ClassVar[int]
    HAS_AFTER_STAGE_FIELD_NUMBER: _ClassVar[int]
    FINGERPRINT_FIELD_NUMBER: _ClassVar[int]
    name: str
    instructions: str
    tools: _containers.RepeatedCompositeFieldContainer[_values_pb2.Tool]
    splits: _containers.RepeatedCompositeFieldContainer[Split]
    max_steps: int
    replay: Replay
    can_fork: bool
    max_episodes: int
    has_expert: bool
    has_view: bool
    state_schema_json: str
    answer_tool: str
    curriculum_version: int
    has_solution: bool
    has_after_stage: bool
    fingerprint: str
    def __init__(self, name: _Optional[str] = ..., instructions: _Optional[str] = ..., tools: _Optional[_Iterable[_Union[_values_pb2.Tool, _Mapping]]] = ..., splits: _Optional[_Iterable[_Union[Split, _Mapping]]] = ..., max_steps: _Optional[int] = ..., replay: _Optional[_Union[Replay, str]] = ..., can_fork: bool = ..., max_episodes: _Optional[int] = ..., has_expert: bool = ..., has_view: bool = ..., state_schema_json: _Optional[str] = ..., answer_tool: _Optional[str] = ..., curriculum_version: _Optional[int] = ..., has_solution: bool = ..., has_after_stage: bool = ..., fingerprint: _Optional[str] = ...) -> None: ...

class DescribeRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class DescribeResponse(_message.Message):
    __slots__ = ("environments",)
    ENVIRONMENTS_FIELD_NUMBER: _ClassVar[int]
    environments: _containers.RepeatedCompositeFieldContainer[EnvironmentInfo]
    def __init__(self, environments: _Optional[_Iterable[_Union[EnvironmentInfo, _Mapping]]] = ...) -> None: ...

class ListTasksRequest(_message.Message):
    __slots__ = ("env", "split", "page_size", "page_token", "ids")
    ENV_FIELD_NUMBER: _ClassVar[int]
    SPLIT_FIELD_NUMBER: _ClassVar[int]
    PAGE_SIZE_FIELD_NUMBER: _ClassVar[int]
    PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    IDS_FIELD_NUMBER: _ClassVar[int]
    env: str
    split: str
    page_size: int
    page_token: str
    ids: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, env: _Optional[str] = ..., split: _Optional[str] = ..., page_size: _Optional[int] = ..., page_token: _Optional[str] = ..., ids: _Optional[_Iterable[str]] = ...) -> None: ...

class ListTasksResponse(_message.Message):
    __slots__ = ("tasks", "next_page_token")
    TASKS_FIELD_NUMBER: _ClassVar[int]
    NEXT_PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    tasks: _containers.RepeatedCompositeFieldContainer[_values_pb2.Task]
    next_page_token: str
    def __init__(self, tasks: _Optional[_Iterable[_Union[_values_pb2.Task, _Mapping]]] = ..., next_page_token: _Optional[str] = ...) -> None: ...

class ResetRequest(_message.Message):
    __slots__ = ("env", "task", "seed", "harness", "group", "episode_id", "lift_step_limit", "curriculum_version", "fixed_tools", "fresh_process", "label", "rigged")
    ENV_FIELD_NUMBER: _ClassVar[int]
    TASK_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    HARNESS_FIELD_NUMBER: _ClassVar[int]
    GROUP_FIELD_NUMBER: _ClassVar[int]
    EPISODE_ID_FIELD_NUMBER: _ClassVar[int]
    LIFT_STEP_LIMIT_FIELD_NUMBER: _ClassVar[int]
    CURRICULUM_VERSION_FIELD_NUMBER: _ClassVar[int]
    FIXED_TOOLS_FIELD_NUMBER: _ClassVar[int]
    FRESH_PROCESS_FIELD_NUMBER: _ClassVar[int]
    LABEL_FIELD_NUMBER: _ClassVar[int]
    RIGGED_FIELD_NUMBER: _ClassVar[int]
    env: str
    task: str
    seed: int
    harness: str
    group: str
    episode_id: str
    lift_step_limit: bool
    curriculum_version: int
    fixed_tools: bool
    fresh_process: bool
    label: str
    rigged: bool
    def __init__(self, env: _Optional[str] = ..., task: _Optional[str] = ..., seed: _Optional[int] = ..., harness: _Optional[str] = ..., group: _Optional[str] = ..., episode_id: _Optional[str] = ..., lift_step_limit: bool = ..., curriculum_version: _Optional[int] = ..., fixed_tools: bool = ..., fresh_process: bool = ..., label: _Optional[str] = ..., rigged: bool = ...) -> None: ...

class Draw(_message.Message):
    __slots__ = ("task", "seed", "harness", "harness_digest", "curriculum_version")
    TASK_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    HARNESS_FIELD_NUMBER: _ClassVar[int]
    HARNESS_DIGEST_FIELD_NUMBER: _ClassVar[int]
    CURRICULUM_VERSION_FIELD_NUMBER: _ClassVar[int]
    task: str
    seed: int
    harness: str
    harness_digest: str
    curriculum_version: int
    def __init__(self, task: _Optional[str] = ..., seed: _Optional[int] = ..., harness: _Optional[str] = ..., harness_digest: _Optional[str] = ..., curriculum_version: _Optional[int] = ...) -> None: ...

class ResetResponse(_message.Message):
    __slots__ = ("episode_id", "observation", "tools", "env", "task", "statement", "max_steps", "lease_seconds", "draw", "mcp_url", "history")
    EPISODE_ID_FIELD_NUMBER: _ClassVar[int]
    OBSERVATION_FIELD_NUMBER: _ClassVar[int]
    TOOLS_FIELD_NUMBER: _ClassVar[int]
    ENV_FIELD_NUMBER: _ClassVar[int]
    TASK_FIELD_NUMBER: _ClassVar[int]
    STATEMENT_FIELD_NUMBER: _ClassVar[int]
    MAX_STEPS_FIELD_NUMBER: _ClassVar[int]
    LEASE_SECONDS_FIELD_NUMBER: _ClassVar[int]
    DRAW_FIELD_NUMBER: _ClassVar[int]
    MCP_URL_FIELD_NUMBER: _ClassVar[int]
    HISTORY_FIELD_NUMBER: _ClassVar[int]
    episode_id: str
    observation: _values_pb2.Observation
    tools: _containers.RepeatedCompositeFieldContainer[_values_pb2.Tool]
    env: str
    task: _values_pb2.Task
    statement: str
    max_steps: int
    lease_seconds: float
    draw: Draw
    mcp_url: str
    history: _containers.RepeatedCompositeFieldContainer[_values_pb2.Turn]
    def __init__(self, episode_id: _Optional[str] = ..., observation: _Optional[_Union[_values_pb2.Observation, _Mapping]] = ..., tools: _Optional[_Iterable[_Union[_values_pb2.Tool, _Mapping]]] = ..., env: _Optional[str] = ..., task: _Optional[_Union[_values_pb2.Task, _Mapping]] = ..., statement: _Optional[str] = ..., max_steps: _Optional[int] = ..., lease_seconds: _Optional[float] = ..., draw: _Optional[_Union[Draw, _Mapping]] = ..., mcp_url: _Optional[str] = ..., history: _Optional[_Iterable[_Union[_values_pb2.Turn, _Mapping]]] = ...) -> None: ...

class StepRequest(_message.Message):
    __slots__ = ("episode_id", "action", "sequence", "note", "reply", "idempotency_key")
    EPISODE_ID_FIELD_NUMBER: _ClassVar[int]
    ACTION_FIELD_NUMBER: _ClassVar[int]
    SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    NOTE_FIELD_NUMBER: _ClassVar[int]
    REPLY_FIELD_NUMBER: _ClassVar[int]
    IDEMPOTENCY_KEY_FIELD_NUMBER: _ClassVar[int]
    episode_id: str
    action: _values_pb2.Action
    sequence: int
    note: str
    reply: _values_pb2.ModelReply
    idempotency_key: str
    def __init__(self, episode_id: _Optional[str] = ..., action: _Optional[_Union[_values_pb2.Action, _Mapping]] = ..., sequence: _Optional[int] = ..., note: _Optional[str] = ..., reply: _Optional[_Union[_values_pb2.ModelReply, _Mapping]] = ..., idempotency_key: _Optional[str] = ...) -> None: ...

class StepResponse(_message.Message):
    __slots__ = ("observation", "reward", "terminated", "truncated", "invalid", "blocked", "tools")
    OBSERVATION_FIELD_NUMBER: _ClassVar[int]
    REWARD_FIELD_NUMBER: _ClassVar[int]
    TERMINATED_FIELD_NUMBER: _ClassVar[int]
    TRUNCATED_FIELD_NUMBER: _ClassVar[int]
    INVALID_FIELD_NUMBER: _ClassVar[int]
    BLOCKED_FIELD_NUMBER: _ClassVar[int]
    TOOLS_FIELD_NUMBER: _ClassVar[int]
    observation: _values_pb2.Observation
    reward: float
    terminated: bool
    truncated: bool
    invalid: bool
    blocked: bool
    tools: _values_pb2.ToolList
    def __init__(self, observation: _Optional[_Union[_values_pb2.Observation, _Mapping]] = ..., reward: _Optional[float] = ..., terminated: bool = ..., truncated: bool = ..., invalid: bool = ..., blocked: bool = ..., tools: _Optional[_Union[_values_pb2.ToolList, _Mapping]] = ...) -> None: ...

class PlayRequest(_message.Message):
    __slots__ = ("episode_id", "actions", "sequence")
    EPISODE_ID_FIELD_NUMBER: _ClassVar[int]
    ACTIONS_FIELD_NUMBER: _ClassVar[int]
    SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    episode_id: str
    actions: _containers.RepeatedCompositeFieldContainer[_values_pb2.Action]
    sequence: int
    def __init__(self, episode_id: _Optional[str] = ..., actions: _Optional[_Iterable[_Union[_values_pb2.Action, _Mapping]]] = ..., sequence: _Optional[int] = ...) -> None: ...

class PlayResponse(_message.Message):
    __slots__ = ("results",)
    RESULTS_FIELD_NUMBER: _ClassVar[int]
    results: _containers.RepeatedCompositeFieldContainer[StepResponse]
    def __init__(self, results: _Optional[_Iterable[_Union[StepResponse, _Mapping]]] = ...) -> None: ...

class ObserveRequest(_message.Message):
    __slots__ = ("episode_id",)
    EPISODE_ID_FIELD_NUMBER: _ClassVar[int]
    episode_id: str
    def __init__(self, episode_id: _Optional[str] = ...) -> None: ...

class ObserveResponse(_message.Message):
    __slots__ = ("observation", "steps", "tools", "done", "mcp_connected")
    OBSERVATION_FIELD_NUMBER: _ClassVar[int]
    STEPS_FIELD_NUMBER: _ClassVar[int]
    TOOLS_FIELD_NUMBER: _ClassVar[int]
    DONE_FIELD_NUMBER: _ClassVar[int]
    MCP_CONNECTED_FIELD_NUMBER: _ClassVar[int]
    observation: _values_pb2.Observation
    steps: int
    tools: _values_pb2.ToolList
    done: bool
    mcp_connected: bool
    def __init__(self, observation: _Optional[_Union[_values_pb2.Observation, _Mapping]] = ..., steps: _Optional[int] = ..., tools: _Optional[_Union[_values_pb2.ToolList, _Mapping]] = ..., done: bool = ..., mcp_connected: bool = ...) -> None: ...

class VerifyRequest(_message.Message):
    __slots__ = ("episode_id",)
    EPISODE_ID_FIELD_NUMBER: _ClassVar[int]
    episode_id: str
    def __init__(self, episode_id: _Optional[str] = ...) -> None: ...

class VerifyResponse(_message.Message):
    __slots__ = ("verdict",)
    VERDICT_FIELD_NUMBER: _ClassVar[int]
    verdict: _values_pb2.Verdict
    def __init__(self, verdict: _Optional[_Union[_values_pb2.Verdict, _Mapping]] = ...) -> None: ...

class ForkRequest(_message.Message):
    __slots__ = ("episode_id", "fork_id")
    EPISODE_ID_FIELD_NUMBER: _ClassVar[int]
    FORK_ID_FIELD_NUMBER: _ClassVar[int]
    episode_id: str
    fork_id: str
    def __init__(self, episode_id: _Optional[str] = ..., fork_id: _Optional[str] = ...) -> None: ...

class ForkResponse(_message.Message):
    __slots__ = ("episode_id", "observation", "tools", "steps", "lease_seconds", "mcp_url")
    EPISODE_ID_FIELD_NUMBER: _ClassVar[int]
    OBSERVATION_FIELD_NUMBER: _ClassVar[int]
    TOOLS_FIELD_NUMBER: _ClassVar[int]
    STEPS_FIELD_NUMBER: _ClassVar[int]
    LEASE_SECONDS_FIELD_NUMBER: _ClassVar[int]
    MCP_URL_FIELD_NUMBER: _ClassVar[int]
    episode_id: str
    observation: _values_pb2.Observation
    tools: _containers.RepeatedCompositeFieldContainer[_values_pb2.Tool]
    steps: int
    lease_seconds: float
    mcp_url: str
    def __init__(self, episode_id: _Optional[str] = ..., observation: _Optional[_Union[_values_pb2.Observation, _Mapping]] = ..., tools: _Optional[_Iterable[_Union[_values_pb2.Tool, _Mapping]]] = ..., steps: _Optional[int] = ..., lease_seconds: _Optional[float] = ..., mcp_url: _Optional[str] = ...) -> None: ...

class RenewRequest(_message.Message):
    __slots__ = ("episode_id",)
    EPISODE_ID_FIELD_NUMBER: _ClassVar[int]
    episode_id: str
    def __init__(self, episode_id: _Optional[str] = ...) -> None: ...

class RenewResponse(_message.Message):
    __slots__ = ("lease_seconds",)
    LEASE_SECONDS_FIELD_NUMBER: _ClassVar[int]
    lease_seconds: float
    def __init__(self, lease_seconds: _Optional[float] = ...) -> None: ...

class CloseRequest(_message.Message):
    __slots__ = ("episode_id",)
    EPISODE_ID_FIELD_NUMBER: _ClassVar[int]
    episode_id: str
    def __init__(self, episode_id: _Optional[str] = ...) -> None: ...

class CloseResponse(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Call(_message.Message):
    __slots__ = ("id", "wait_seconds", "describe", "list_tasks", "reset", "step", "observe", "verify", "fork", "renew", "close", "play", "traceparent")
    ID_FIELD_NUMBER: _ClassVar[int]
    WAIT_SECONDS_FIELD_NUMBER: _ClassVar[int]
    DESCRIBE_FIELD_NUMBER: _ClassVar[int]
    LIST_TASKS_FIELD_NUMBER: _ClassVar[int]
    RESET_FIELD_NUMBER: _ClassVar[int]
    STEP_FIELD_NUMBER: _ClassVar[int]
    OBSERVE_FIELD_NUMBER: _ClassVar[int]
    VERIFY_FIELD_NUMBER: _ClassVar[int]
    FORK_FIELD_NUMBER: _ClassVar[int]
    RENEW_FIELD_NUMBER: _ClassVar[int]
    CLOSE_FIELD_NUMBER: _ClassVar[int]
    PLAY_FIELD_NUMBER: _ClassVar[int]
    TRACEPARENT_FIELD_NUMBER: _ClassVar[int]
    id: int
    wait_seconds: float
    describe: DescribeRequest
    list_tasks: ListTasksRequest
    reset: ResetRequest
    step: StepRequest
    observe: ObserveRequest
    verify: VerifyRequest
    fork: ForkRequest
    renew: RenewRequest
    close: CloseRequest
    play: PlayRequest
    traceparent: str
    def __init__(self, id: _Optional[int] = ..., wait_seconds: _Optional[float] = ..., describe: _Optional[_Union[DescribeRequest, _Mapping]] = ..., list_tasks: _Optional[_Union[ListTasksRequest, _Mapping]] = ..., reset: _Optional[_Union[ResetRequest, _Mapping]] = ..., step: _Optional[_Union[StepRequest, _Mapping]] = ..., observe: _Optional[_Union[ObserveRequest, _Mapping]] = ..., verify: _Optional[_Union[VerifyRequest, _Mapping]] = ..., fork: _Optional[_Union[ForkRequest, _Mapping]] = ..., renew: _Optional[_Union[RenewRequest, _Mapping]] = ..., close: _Optional[_Union[CloseRequest, _Mapping]] = ..., play: _Optional[_Union[PlayRequest, _Mapping]] = ..., traceparent: _Optional[str] = ...) -> None: ...

class Reply(_message.Message):
    __slots__ = ("id", "error", "describe", "list_tasks", "reset", "step", "observe", "verify", "fork", "renew", "close", "play")
    ID_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    DESCRIBE_FIELD_NUMBER: _ClassVar[int]
    LIST_TASKS_FIELD_NUMBER: _ClassVar[int]
    RESET_FIELD_NUMBER: _ClassVar[int]
    STEP_FIELD_NUMBER: _ClassVar[int]
    OBSERVE_FIELD_NUMBER: _ClassVar[int]
    VERIFY_FIELD_NUMBER: _ClassVar[int]
    FORK_FIELD_NUMBER: _ClassVar[int]
    RENEW_FIELD_NUMBER: _ClassVar[int]
    CLOSE_FIELD_NUMBER: _ClassVar[int]
    PLAY_FIELD_NUMBER: _ClassVar[int]
    id: int
    error: _values_pb2.Status
    describe: DescribeResponse
    list_tasks: ListTasksResponse
    reset: ResetResponse
    step: StepResponse
    observe: ObserveResponse
    verify: VerifyResponse
    fork: ForkResponse
    renew: RenewResponse
    close: CloseResponse
    play: PlayResponse
    def __init__(self, id: _Optional[int] = ..., error: _Optional[_Union[_values_pb2.Status, _Mapping]] = ..., describe: _Optional[_Union[DescribeResponse, _Mapping]] = ..., list_tasks: _Optional[_Union[ListTasksResponse, _Mapping]] = ..., reset: _Optional[_Union[ResetResponse, _Mapping]] = ..., step: _Optional[_Union[StepResponse, _Mapping]] = ..., observe: _Optional[_Union[ObserveResponse, _Mapping]] = ..., verify: _Optional[_Union[VerifyResponse, _Mapping]] = ..., fork: _Optional[_Union[ForkResponse, _Mapping]] = ..., renew: _Optional[_Union[RenewResponse, _Mapping]] = ..., close: _Optional[_Union[CloseResponse, _Mapping]] = ..., play: _Optional[_Union[PlayResponse, _Mapping]] = ...) -> None: ...

class ExchangeRequest(_message.Message):
    __slots__ = ("calls",)
    CALLS_FIELD_NUMBER: _ClassVar[int]
    calls: _containers.RepeatedCompositeFieldContainer[Call]
    def __init__(self, calls: _Optional[_Iterable[_Union[Call, _Mapping]]] = ...) -> None: ...

class ExchangeResponse(_message.Message):
    __slots__ = ("replies",)
    REPLIES_FIELD_NUMBER: _ClassVar[int]
    replies: _containers.RepeatedCompositeFieldContainer[Reply]
    def __init__(self, replies: _Optional[_Iterable[_Union[Reply, _Mapping]]] = ...) -> None: ...
