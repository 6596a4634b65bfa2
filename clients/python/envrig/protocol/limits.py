"""The limits past which envrig refuses."""

from dataclasses import dataclass

MIB = 1 << 20


@dataclass(frozen=True)
class Limits:
    """Each field is a setting, by the name that `--limit` takes and that a refusal gives."""

    message_bytes: int = 64 * MIB
    json_depth: int = 64
    harness_bytes: int = MIB
    harness_layers: int = 64
    harness_legs: int = 64
    pattern_instructions: int = 250_000
    rule_work: int = 1 << 32
    hook_milliseconds: int = 100
    hook_bytes: int = 64 * MIB
    stream_calls: int = 65_536
    stream_bytes: int = 256 * MIB
    episode_calls: int = 64
    curriculum_versions: int = 4096
    remembered_groups: int = 1_000_000
    store_bytes: int = 16 * 1024 * MIB


DEFAULT_LIMITS = Limits()
