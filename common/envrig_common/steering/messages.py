"""Looks things up in the protocol's Steering message."""

from envrig.v1 import admin_pb2 as admin


def of_environment(steering: admin.Steering, env: str) -> admin.EnvironmentSteering:
    found = (own for own in steering.environments if own.env == env)
    return next(found, admin.EnvironmentSteering(env=env))


def harnesses_of(steering: admin.Steering) -> set[str]:
    """The digests of its pins and candidates."""
    pinned = {pin.harness for own in steering.environments for pin in own.pins}
    return pinned | {each.harness for own in steering.environments for each in own.candidates}
