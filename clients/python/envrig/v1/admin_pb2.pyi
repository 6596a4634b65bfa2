from envrig.v1 import environment_pb2 as _environment_pb2
from envrig.v1 import values_pb2 as _values_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Ending(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    ENDING_UNSPECIFIED: _ClassVar[Ending]
    ENDING_VERIFIED: _ClassVar[Ending]
    ENDING_FAULTED: _ClassVar[Ending]
    ENDING_CLOSED: _ClassVar[Ending]
    ENDING_EXPIRED: _ClassVar[Ending]
    ENDING_INTERRUPTED: _ClassVar[Ending]
ENDING_UNSPECIFIED: Ending
ENDING_VERIFIED: Ending
ENDING_FAULTED: Ending
ENDING_CLOSED: Ending
ENDING_EXPIRED: Ending
ENDING_INTERRUPTED: Ending

class GetExpertActionRequest(_message.Message):
    __slots__ = ("episode_id",)
    EPISODE_ID_FIELD_NUMBER: _ClassVar[int]
    episode_id: str
    def __init__(self, episode_id: _Optional[str] = ...) -> None: ...

class GetExpertActionResponse(_message.Message):
    __slots__ = ("action",)
    ACTION_FIELD_NUMBER: _ClassVar[int]
    action: _values_pb2.Action
    def __init__(self, action: _Optional[_Union[_values_pb2.Action, _Mapping]] = ...) -> None: ...

class GetStateRequest(_message.Message):
    __slots__ = ("episode_id",)
    EPISODE_ID_FIELD_NUMBER: _ClassVar[int]
    episode_id: str
    def __init__(self, episode_id: _Optional[str] = ...) -> None: ...

class GetStateResponse(_message.Message):
    __slots__ = ("state_json",)
    STATE_JSON_FIELD_NUMBER: _ClassVar[int]
    state_json: str
    def __init__(self, state_json: _Optional[str] = ...) -> None: ...

class GetViewRequest(_message.Message):
    __slots__ = ("episode_id",)
    EPISODE_ID_FIELD_NUMBER: _ClassVar[int]
    episode_id: str
    def __init__(self, episode_id: _Optional[str] = ...) -> None: ...

class GetViewResponse(_message.Message):
    __slots__ = ("observation",)
    OBSERVATION_FIELD_NUMBER: _ClassVar[int]
    observation: _values_pb2.Observation
    def __init__(self, observation: _Optional[_Union[_values_pb2.Observation, _Mapping]] = ...) -> None: ...

class VerifyReferenceRequest(_message.Message):
    __slots__ = ("env", "task", "seed")
    ENV_FIELD_NUMBER: _ClassVar[int]
    TASK_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    env: str
    task: str
    seed: int
    def __init__(self, env: _Optional[str] = ..., task: _Optional[str] = ..., seed: _Optional[int] = ...) -> None: ...

class VerifyReferenceResponse(_message.Message):
    __slots__ = ("verdict",)
    VERDICT_FIELD_NUMBER: _ClassVar[int]
    verdict: _values_pb2.Verdict
    def __init__(self, verdict: _Optional[_Union[_values_pb2.Verdict, _Mapping]] = ...) -> None: ...

class GetSolutionRequest(_message.Message):
    __slots__ = ("env", "task", "seed")
    ENV_FIELD_NUMBER: _ClassVar[int]
    TASK_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    env: str
    task: str
    seed: int
    def __init__(self, env: _Optional[str] = ..., task: _Optional[str] = ..., seed: _Optional[int] = ...) -> None: ...

class GetSolutionResponse(_message.Message):
    __slots__ = ("found", "actions")
    FOUND_FIELD_NUMBER: _ClassVar[int]
    ACTIONS_FIELD_NUMBER: _ClassVar[int]
    found: bool
    actions: _containers.RepeatedCompositeFieldContainer[_values_pb2.Action]
    def __init__(self, found: bool = ..., actions: _Optional[_Iterable[_Union[_values_pb2.Action, _Mapping]]] = ...) -> None: ...

class Harness(_message.Message):
    __slots__ = ("name", "digest", "content_json")
    NAME_FIELD_NUMBER: _ClassVar[int]
    DIGEST_FIELD_NUMBER: _ClassVar[int]
    CONTENT_JSON_FIELD_NUMBER: _ClassVar[int]
    name: str
    digest: str
    content_json: str
    def __init__(self, name: _Optional[str] = ..., digest: _Optional[str] = ..., content_json: _Optional[str] = ...) -> None: ...

class PutHarnessRequest(_message.Message):
    __slots__ = ("text", "source", "unlisted")
    TEXT_FIELD_NUMBER: _ClassVar[int]
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    UNLISTED_FIELD_NUMBER: _ClassVar[int]
    text: str
    source: str
    unlisted: bool
    def __init__(self, text: _Optional[str] = ..., source: _Optional[str] = ..., unlisted: bool = ...) -> None: ...

class PutHarnessResponse(_message.Message):
    __slots__ = ("harness",)
    HARNESS_FIELD_NUMBER: _ClassVar[int]
    harness: Harness
    def __init__(self, harness: _Optional[_Union[Harness, _Mapping]] = ...) -> None: ...

class GetHarnessRequest(_message.Message):
    __slots__ = ("harness",)
    HARNESS_FIELD_NUMBER: _ClassVar[int]
    harness: str
    def __init__(self, harness: _Optional[str] = ...) -> None: ...

class GetHarnessResponse(_message.Message):
    __slots__ = ("harness",)
    HARNESS_FIELD_NUMBER: _ClassVar[int]
    harness: Harness
    def __init__(self, harness: _Optional[_Union[Harness, _Mapping]] = ...) -> None: ...

class ListHarnessesRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class ListHarnessesResponse(_message.Message):
    __slots__ = ("harnesses",)
    HARNESSES_FIELD_NUMBER: _ClassVar[int]
    harnesses: _containers.RepeatedCompositeFieldContainer[Harness]
    def __init__(self, harnesses: _Optional[_Iterable[_Union[Harness, _Mapping]]] = ...) -> None: ...

class DeleteHarnessRequest(_message.Message):
    __slots__ = ("name",)
    NAME_FIELD_NUMBER: _ClassVar[int]
    name: str
    def __init__(self, name: _Optional[str] = ...) -> None: ...

class DeleteHarnessResponse(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Curriculum(_message.Message):
    __slots__ = ("env", "version", "bare_share", "splits", "skipped_tasks", "entries", "notes_json")
    ENV_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    BARE_SHARE_FIELD_NUMBER: _ClassVar[int]
    SPLITS_FIELD_NUMBER: _ClassVar[int]
    SKIPPED_TASKS_FIELD_NUMBER: _ClassVar[int]
    ENTRIES_FIELD_NUMBER: _ClassVar[int]
    NOTES_JSON_FIELD_NUMBER: _ClassVar[int]
    env: str
    version: int
    bare_share: float
    splits: _containers.RepeatedScalarFieldContainer[str]
    skipped_tasks: _containers.RepeatedScalarFieldContainer[str]
    entries: _containers.RepeatedCompositeFieldContainer[CurriculumEntry]
    notes_json: str
    def __init__(self, env: _Optional[str] = ..., version: _Optional[int] = ..., bare_share: _Optional[float] = ..., splits: _Optional[_Iterable[str]] = ..., skipped_tasks: _Optional[_Iterable[str]] = ..., entries: _Optional[_Iterable[_Union[CurriculumEntry, _Mapping]]] = ..., notes_json: _Optional[str] = ...) -> None: ...

class CurriculumEntry(_message.Message):
    __slots__ = ("task", "seed", "harness", "weight", "notes_json", "tag", "skipped_tasks")
    TASK_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    HARNESS_FIELD_NUMBER: _ClassVar[int]
    WEIGHT_FIELD_NUMBER: _ClassVar[int]
    NOTES_JSON_FIELD_NUMBER: _ClassVar[int]
    TAG_FIELD_NUMBER: _ClassVar[int]
    SKIPPED_TASKS_FIELD_NUMBER: _ClassVar[int]
    task: str
    seed: int
    harness: str
    weight: float
    notes_json: str
    tag: str
    skipped_tasks: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, task: _Optional[str] = ..., seed: _Optional[int] = ..., harness: _Optional[str] = ..., weight: _Optional[float] = ..., notes_json: _Optional[str] = ..., tag: _Optional[str] = ..., skipped_tasks: _Optional[_Iterable[str]] = ...) -> None: ...

class GetCurriculumRequest(_message.Message):
    __slots__ = ("env",)
    ENV_FIELD_NUMBER: _ClassVar[int]
    env: str
    def __init__(self, env: _Optional[str] = ...) -> None: ...

class GetCurriculumResponse(_message.Message):
    __slots__ = ("curriculum",)
    CURRICULUM_FIELD_NUMBER: _ClassVar[int]
    curriculum: Curriculum
    def __init__(self, curriculum: _Optional[_Union[Curriculum, _Mapping]] = ...) -> None: ...

class PutCurriculumRequest(_message.Message):
    __slots__ = ("curriculum",)
    CURRICULUM_FIELD_NUMBER: _ClassVar[int]
    curriculum: Curriculum
    def __init__(self, curriculum: _Optional[_Union[Curriculum, _Mapping]] = ...) -> None: ...

class PutCurriculumResponse(_message.Message):
    __slots__ = ("version",)
    VERSION_FIELD_NUMBER: _ClassVar[int]
    version: int
    def __init__(self, version: _Optional[int] = ...) -> None: ...

class Steering(_message.Message):
    __slots__ = ("environments",)
    ENVIRONMENTS_FIELD_NUMBER: _ClassVar[int]
    environments: _containers.RepeatedCompositeFieldContainer[EnvironmentSteering]
    def __init__(self, environments: _Optional[_Iterable[_Union[EnvironmentSteering, _Mapping]]] = ...) -> None: ...

class EnvironmentSteering(_message.Message):
    __slots__ = ("env", "weight", "pins", "banned_tasks", "banned_harnesses", "banned_remedies", "candidates")
    ENV_FIELD_NUMBER: _ClassVar[int]
    WEIGHT_FIELD_NUMBER: _ClassVar[int]
    PINS_FIELD_NUMBER: _ClassVar[int]
    BANNED_TASKS_FIELD_NUMBER: _ClassVar[int]
    BANNED_HARNESSES_FIELD_NUMBER: _ClassVar[int]
    BANNED_REMEDIES_FIELD_NUMBER: _ClassVar[int]
    CANDIDATES_FIELD_NUMBER: _ClassVar[int]
    env: str
    weight: float
    pins: _containers.RepeatedCompositeFieldContainer[Pin]
    banned_tasks: _containers.RepeatedScalarFieldContainer[str]
    banned_harnesses: _containers.RepeatedScalarFieldContainer[str]
    banned_remedies: _containers.RepeatedScalarFieldContainer[str]
    candidates: _containers.RepeatedCompositeFieldContainer[OwnCandidate]
    def __init__(self, env: _Optional[str] = ..., weight: _Optional[float] = ..., pins: _Optional[_Iterable[_Union[Pin, _Mapping]]] = ..., banned_tasks: _Optional[_Iterable[str]] = ..., banned_harnesses: _Optional[_Iterable[str]] = ..., banned_remedies: _Optional[_Iterable[str]] = ..., candidates: _Optional[_Iterable[_Union[OwnCandidate, _Mapping]]] = ...) -> None: ...

class Pin(_message.Message):
    __slots__ = ("task", "seed", "harness", "share")
    TASK_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    HARNESS_FIELD_NUMBER: _ClassVar[int]
    SHARE_FIELD_NUMBER: _ClassVar[int]
    task: str
    seed: int
    harness: str
    share: float
    def __init__(self, task: _Optional[str] = ..., seed: _Optional[int] = ..., harness: _Optional[str] = ..., share: _Optional[float] = ...) -> None: ...

class OwnCandidate(_message.Message):
    __slots__ = ("harness", "finding", "tasks")
    HARNESS_FIELD_NUMBER: _ClassVar[int]
    FINDING_FIELD_NUMBER: _ClassVar[int]
    TASKS_FIELD_NUMBER: _ClassVar[int]
    harness: str
    finding: str
    tasks: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, harness: _Optional[str] = ..., finding: _Optional[str] = ..., tasks: _Optional[_Iterable[str]] = ...) -> None: ...

class GetSteeringRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class GetSteeringResponse(_message.Message):
    __slots__ = ("steering", "file", "problem")
    STEERING_FIELD_NUMBER: _ClassVar[int]
    FILE_FIELD_NUMBER: _ClassVar[int]
    PROBLEM_FIELD_NUMBER: _ClassVar[int]
    steering: Steering
    file: str
    problem: str
    def __init__(self, steering: _Optional[_Union[Steering, _Mapping]] = ..., file: _Optional[str] = ..., problem: _Optional[str] = ...) -> None: ...

class PutSteeringRequest(_message.Message):
    __slots__ = ("steering", "check_only")
    STEERING_FIELD_NUMBER: _ClassVar[int]
    CHECK_ONLY_FIELD_NUMBER: _ClassVar[int]
    steering: Steering
    check_only: bool
    def __init__(self, steering: _Optional[_Union[Steering, _Mapping]] = ..., check_only: bool = ...) -> None: ...

class PutSteeringResponse(_message.Message):
    __slots__ = ("problems",)
    PROBLEMS_FIELD_NUMBER: _ClassVar[int]
    problems: _containers.RepeatedCompositeFieldContainer[SteeringProblem]
    def __init__(self, problems: _Optional[_Iterable[_Union[SteeringProblem, _Mapping]]] = ...) -> None: ...

class SteeringProblem(_message.Message):
    __slots__ = ("env", "field", "index", "message")
    ENV_FIELD_NUMBER: _ClassVar[int]
    FIELD_FIELD_NUMBER: _ClassVar[int]
    INDEX_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    env: str
    field: str
    index: int
    message: str
    def __init__(self, env: _Optional[str] = ..., field: _Optional[str] = ..., index: _Optional[int] = ..., message: _Optional[str] = ...) -> None: ...

class ReportRiggerRequest(_message.Message):
    __slots__ = ("env", "decisions")
    ENV_FIELD_NUMBER: _ClassVar[int]
    DECISIONS_FIELD_NUMBER: _ClassVar[int]
    env: str
    decisions: _containers.RepeatedCompositeFieldContainer[RiggerDecision]
    def __init__(self, env: _Optional[str] = ..., decisions: _Optional[_Iterable[_Union[RiggerDecision, _Mapping]]] = ...) -> None: ...

class ReportRiggerResponse(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class RiggerDecision(_message.Message):
    __slots__ = ("decided_at", "task", "kind", "reason", "harness", "harness_digest", "weakness", "replaced", "replaced_digest", "ladder", "strength")
    DECIDED_AT_FIELD_NUMBER: _ClassVar[int]
    TASK_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    HARNESS_FIELD_NUMBER: _ClassVar[int]
    HARNESS_DIGEST_FIELD_NUMBER: _ClassVar[int]
    WEAKNESS_FIELD_NUMBER: _ClassVar[int]
    REPLACED_FIELD_NUMBER: _ClassVar[int]
    REPLACED_DIGEST_FIELD_NUMBER: _ClassVar[int]
    LADDER_FIELD_NUMBER: _ClassVar[int]
    STRENGTH_FIELD_NUMBER: _ClassVar[int]
    decided_at: float
    task: str
    kind: str
    reason: str
    harness: str
    harness_digest: str
    weakness: str
    replaced: str
    replaced_digest: str
    ladder: str
    strength: float
    def __init__(self, decided_at: _Optional[float] = ..., task: _Optional[str] = ..., kind: _Optional[str] = ..., reason: _Optional[str] = ..., harness: _Optional[str] = ..., harness_digest: _Optional[str] = ..., weakness: _Optional[str] = ..., replaced: _Optional[str] = ..., replaced_digest: _Optional[str] = ..., ladder: _Optional[str] = ..., strength: _Optional[float] = ...) -> None: ...

class Trajectory(_message.Message):
    __slots__ = ("episode_id", "env", "task", "seed", "held_out", "harness", "harness_digest", "group", "forked_from", "opened_at", "ended_at", "ending", "verdict", "fault", "steps", "curriculum_version", "label", "fingerprint", "marks", "rigged")
    EPISODE_ID_FIELD_NUMBER: _ClassVar[int]
    ENV_FIELD_NUMBER: _ClassVar[int]
    TASK_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    HELD_OUT_FIELD_NUMBER: _ClassVar[int]
    HARNESS_FIELD_NUMBER: _ClassVar[int]
    HARNESS_DIGEST_FIELD_NUMBER: _ClassVar[int]
    GROUP_FIELD_NUMBER: _ClassVar[int]
    FORKED_FROM_FIELD_NUMBER: _ClassVar[int]
    OPENED_AT_FIELD_NUMBER: _ClassVar[int]
    ENDED_AT_FIELD_NUMBER: _ClassVar[int]
    ENDING_FIELD_NUMBER: _ClassVar[int]
    VERDICT_FIELD_NUMBER: _ClassVar[int]
    FAULT_FIELD_NUMBER: _ClassVar[int]
    STEPS_FIELD_NUMBER: _ClassVar[int]
    CURRICULUM_VERSION_FIELD_NUMBER: _ClassVar[int]
    LABEL_FIELD_NUMBER: _ClassVar[int]
    FINGERPRINT_FIELD_NUMBER: _ClassVar[int]
    MARKS_FIELD_NUMBER: _ClassVar[int]
    RIGGED_FIELD_NUMBER: _ClassVar[int]
    episode_id: str
    env: str
    task: _values_pb2.Task
    seed: int
    held_out: bool
    harness: str
    harness_digest: str
    group: str
    forked_from: str
    opened_at: float
    ended_at: float
    ending: Ending
    verdict: _values_pb2.Verdict
    fault: _values_pb2.Fault
    steps: _containers.RepeatedCompositeFieldContainer[TrajectoryStep]
    curriculum_version: int
    label: str
    fingerprint: str
    marks: _containers.RepeatedScalarFieldContainer[str]
    rigged: bool
    def __init__(self, episode_id: _Optional[str] = ..., env: _Optional[str] = ..., task: _Optional[_Union[_values_pb2.Task, _Mapping]] = ..., seed: _Optional[int] = ..., held_out: bool = ..., harness: _Optional[str] = ..., harness_digest: _Optional[str] = ..., group: _Optional[str] = ..., forked_from: _Optional[str] = ..., opened_at: _Optional[float] = ..., ended_at: _Optional[float] = ..., ending: _Optional[_Union[Ending, str]] = ..., verdict: _Optional[_Union[_values_pb2.Verdict, _Mapping]] = ..., fault: _Optional[_Union[_values_pb2.Fault, _Mapping]] = ..., steps: _Optional[_Iterable[_Union[TrajectoryStep, _Mapping]]] = ..., curriculum_version: _Optional[int] = ..., label: _Optional[str] = ..., fingerprint: _Optional[str] = ..., marks: _Optional[_Iterable[str]] = ..., rigged: bool = ...) -> None: ...

class TrajectoryStep(_message.Message):
    __slots__ = ("action", "note", "result", "calls", "fired", "history", "reply", "idempotency_key", "marks", "task_hint", "unrenamed")
    ACTION_FIELD_NUMBER: _ClassVar[int]
    NOTE_FIELD_NUMBER: _ClassVar[int]
    RESULT_FIELD_NUMBER: _ClassVar[int]
    CALLS_FIELD_NUMBER: _ClassVar[int]
    FIRED_FIELD_NUMBER: _ClassVar[int]
    HISTORY_FIELD_NUMBER: _ClassVar[int]
    REPLY_FIELD_NUMBER: _ClassVar[int]
    IDEMPOTENCY_KEY_FIELD_NUMBER: _ClassVar[int]
    MARKS_FIELD_NUMBER: _ClassVar[int]
    TASK_HINT_FIELD_NUMBER: _ClassVar[int]
    UNRENAMED_FIELD_NUMBER: _ClassVar[int]
    action: _values_pb2.Action
    note: str
    result: _environment_pb2.StepResponse
    calls: _containers.RepeatedCompositeFieldContainer[EnvironmentCall]
    fired: _containers.RepeatedScalarFieldContainer[str]
    history: _containers.RepeatedCompositeFieldContainer[_values_pb2.Turn]
    reply: _values_pb2.ModelReply
    idempotency_key: str
    marks: _containers.RepeatedScalarFieldContainer[str]
    task_hint: str
    unrenamed: _values_pb2.Action
    def __init__(self, action: _Optional[_Union[_values_pb2.Action, _Mapping]] = ..., note: _Optional[str] = ..., result: _Optional[_Union[_environment_pb2.StepResponse, _Mapping]] = ..., calls: _Optional[_Iterable[_Union[EnvironmentCall, _Mapping]]] = ..., fired: _Optional[_Iterable[str]] = ..., history: _Optional[_Iterable[_Union[_values_pb2.Turn, _Mapping]]] = ..., reply: _Optional[_Union[_values_pb2.ModelReply, _Mapping]] = ..., idempotency_key: _Optional[str] = ..., marks: _Optional[_Iterable[str]] = ..., task_hint: _Optional[str] = ..., unrenamed: _Optional[_Union[_values_pb2.Action, _Mapping]] = ...) -> None: ...

class EnvironmentCall(_message.Message):
    __slots__ = ("leg", "action", "result", "by_harness")
    LEG_FIELD_NUMBER: _ClassVar[int]
    ACTION_FIELD_NUMBER: _ClassVar[int]
    RESULT_FIELD_NUMBER: _ClassVar[int]
    BY_HARNESS_FIELD_NUMBER: _ClassVar[int]
    leg: int
    action: _values_pb2.Action
    result: _environment_pb2.StepResponse
    by_harness: bool
    def __init__(self, leg: _Optional[int] = ..., action: _Optional[_Union[_values_pb2.Action, _Mapping]] = ..., result: _Optional[_Union[_environment_pb2.StepResponse, _Mapping]] = ..., by_harness: bool = ...) -> None: ...

class ListTrajectoriesRequest(_message.Message):
    __slots__ = ("env", "task", "harness", "group", "page_size", "page_token", "label")
    ENV_FIELD_NUMBER: _ClassVar[int]
    TASK_FIELD_NUMBER: _ClassVar[int]
    HARNESS_FIELD_NUMBER: _ClassVar[int]
    GROUP_FIELD_NUMBER: _ClassVar[int]
    PAGE_SIZE_FIELD_NUMBER: _ClassVar[int]
    PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    LABEL_FIELD_NUMBER: _ClassVar[int]
    env: str
    task: str
    harness: str
    group: str
    page_size: int
    page_token: str
    label: str
    def __init__(self, env: _Optional[str] = ..., task: _Optional[str] = ..., harness: _Optional[str] = ..., group: _Optional[str] = ..., page_size: _Optional[int] = ..., page_token: _Optional[str] = ..., label: _Optional[str] = ...) -> None: ...

class ListTrajectoriesResponse(_message.Message):
    __slots__ = ("trajectories", "next_page_token")
    TRAJECTORIES_FIELD_NUMBER: _ClassVar[int]
    NEXT_PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    trajectories: _containers.RepeatedCompositeFieldContainer[Trajectory]
    next_page_token: str
    def __init__(self, trajectories: _Optional[_Iterable[_Union[Trajectory, _Mapping]]] = ..., next_page_token: _Optional[str] = ...) -> None: ...

class GetTrajectoryRequest(_message.Message):
    __slots__ = ("episode_id",)
    EPISODE_ID_FIELD_NUMBER: _ClassVar[int]
    episode_id: str
    def __init__(self, episode_id: _Optional[str] = ...) -> None: ...

class GetTrajectoryResponse(_message.Message):
    __slots__ = ("trajectory",)
    TRAJECTORY_FIELD_NUMBER: _ClassVar[int]
    trajectory: Trajectory
    def __init__(self, trajectory: _Optional[_Union[Trajectory, _Mapping]] = ...) -> None: ...

class GetTrajectoriesRequest(_message.Message):
    __slots__ = ("episode_ids",)
    EPISODE_IDS_FIELD_NUMBER: _ClassVar[int]
    episode_ids: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, episode_ids: _Optional[_Iterable[str]] = ...) -> None: ...

class GetTrajectoriesResponse(_message.Message):
    __slots__ = ("trajectories",)
    TRAJECTORIES_FIELD_NUMBER: _ClassVar[int]
    trajectories: _containers.RepeatedCompositeFieldContainer[Trajectory]
    def __init__(self, trajectories: _Optional[_Iterable[_Union[Trajectory, _Mapping]]] = ...) -> None: ...

class FollowTrajectoriesRequest(_message.Message):
    __slots__ = ("env", "cursor", "backlog")
    ENV_FIELD_NUMBER: _ClassVar[int]
    CURSOR_FIELD_NUMBER: _ClassVar[int]
    BACKLOG_FIELD_NUMBER: _ClassVar[int]
    env: str
    cursor: str
    backlog: int
    def __init__(self, env: _Optional[str] = ..., cursor: _Optional[str] = ..., backlog: _Optional[int] = ...) -> None: ...

class FollowTrajectoriesResponse(_message.Message):
    __slots__ = ("trajectories", "cursor", "more", "unfinished_groups")
    TRAJECTORIES_FIELD_NUMBER: _ClassVar[int]
    CURSOR_FIELD_NUMBER: _ClassVar[int]
    MORE_FIELD_NUMBER: _ClassVar[int]
    UNFINISHED_GROUPS_FIELD_NUMBER: _ClassVar[int]
    trajectories: _containers.RepeatedCompositeFieldContainer[Trajectory]
    cursor: str
    more: bool
    unfinished_groups: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, trajectories: _Optional[_Iterable[_Union[Trajectory, _Mapping]]] = ..., cursor: _Optional[str] = ..., more: bool = ..., unfinished_groups: _Optional[_Iterable[str]] = ...) -> None: ...

class StepNote(_message.Message):
    __slots__ = ("sequence", "note", "reply")
    SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    NOTE_FIELD_NUMBER: _ClassVar[int]
    REPLY_FIELD_NUMBER: _ClassVar[int]
    sequence: int
    note: str
    reply: _values_pb2.ModelReply
    def __init__(self, sequence: _Optional[int] = ..., note: _Optional[str] = ..., reply: _Optional[_Union[_values_pb2.ModelReply, _Mapping]] = ...) -> None: ...

class PutNotesRequest(_message.Message):
    __slots__ = ("episode_id", "notes")
    EPISODE_ID_FIELD_NUMBER: _ClassVar[int]
    NOTES_FIELD_NUMBER: _ClassVar[int]
    episode_id: str
    notes: _containers.RepeatedCompositeFieldContainer[StepNote]
    def __init__(self, episode_id: _Optional[str] = ..., notes: _Optional[_Iterable[_Union[StepNote, _Mapping]]] = ...) -> None: ...

class PutNotesResponse(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class ActionList(_message.Message):
    __slots__ = ("actions",)
    ACTIONS_FIELD_NUMBER: _ClassVar[int]
    actions: _containers.RepeatedCompositeFieldContainer[_values_pb2.Action]
    def __init__(self, actions: _Optional[_Iterable[_Union[_values_pb2.Action, _Mapping]]] = ...) -> None: ...
