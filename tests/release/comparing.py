"""Says where today's JSON breaks a program that was written against a release's."""


def losses(then, now, path=""):
    """What `then` has and `now` lacks or contradicts. New keys are no loss."""
    if isinstance(then, dict) and isinstance(now, dict):
        gone = [f"{path}/{key} is gone" for key in then if key not in now]
        shared = [key for key in then if key in now]
        return gone + [loss for k in shared for loss in losses(then[k], now[k], f"{path}/{k}")]
    if isinstance(then, list) and isinstance(now, list) and len(then) == len(now):
        return losses(dict(enumerate(then)), dict(enumerate(now)), path)
    return [] if then == now else [f"{path} was {then!r}, and is {now!r}"]


def breaks(then, now):
    """The losses from one public surface to another, and what it newly asks of a program."""
    (offered_then, asked_then), (offered_now, asked_now) = split(then), split(now)
    asked = [(name, what) for name, what in sorted(asked_now - asked_then) if name in then]
    return losses(offered_then, offered_now) + [f"/{name} requires {what}" for name, what in asked]


def split(surface):
    """Parts what a surface offers from what it requires: arguments, and methods of a subclass."""
    offered, asked = {}, set()
    for name, facts in surface.items():
        parameters = facts.get("parameters", {})
        required = [key for key, value in parameters.items() if value.get("required")]
        asked |= {(name, what) for what in [*required, *facts.get("abstract", [])]}
        offered[name] = without("abstract", facts) | {
            "parameters": {key: without("required", value) for key, value in parameters.items()}
        }
    return offered, asked


def without(key, facts):
    return {name: value for name, value in facts.items() if name != key}


def calls_in(chat):
    """What an exported chat's agent did, whatever the words around it."""
    calls = (call for message in chat["messages"] for call in message.get("tool_calls", []))
    return [call["function"] for call in calls]
