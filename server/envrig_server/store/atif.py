"""Episodes in ATIF, Harbor's Agent Trajectory Interchange Format.

The instructions become a `system` step, and the task a `user` step. Each action becomes an `agent`
step with its call and result, and each hint a `user` step with `extra.hint`. The turns of a shown
Stage have `is_copied_context`, so Harbor makes no examples of them.

What ATIF has no field for goes under `extra`: the plain export's keys on the trajectory, the reward
and flags on a step, and the data and unshown parts on a result. The calls that reached the
environment are only in the plain export.

In JSON Lines a picture is a `data:` URL, which Harbor's tools cannot open. `AtifFolder` writes
pictures as files.
"""

import base64
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from envrig import ModelReply, Observation, Part, Tool
from envrig.chat.messages import opening_of
from envrig.protocol import wire
from envrig.text import dialogue as words
from envrig.trajectories import Json, as_plain
from envrig.v1 import admin_pb2 as admin

# The oldest version that has all the fields used here, so that the most readers take it.
_SCHEMA = "ATIF-v1.7"
_PICTURE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_FACTS = ("terminated", "truncated", "invalid", "blocked", "fired", "marks", "task_hint")


def data_url(picture: Part) -> str:
    return f"data:{picture.media_type};base64,{_base64(picture)}"


def as_atif(
    episode: admin.Trajectory, instructions: str, path_of: Callable[[Part], str] = data_url
) -> Json:
    """ATIF only refers to a picture, so `path_of` says where each one is."""
    head = as_plain(episode, episode.steps)
    reset, moves = head.pop("reset"), head.pop("steps")
    dialogue = _Dialogue(episode, path_of)
    steps = [*dialogue.opening(instructions, reset, head["opened_at"]), *dialogue.moves(moves)]
    # The store does not know who played, and ATIF requires both.
    agent = {"name": "unknown", "version": "unknown"}
    return {
        "schema_version": _SCHEMA,
        "session_id": episode.episode_id,
        "agent": agent | {"tool_definitions": _functions(_all_tools(episode))},
        "steps": [{"step_id": number} | step for number, step in enumerate(steps, 1)],
        "extra": head,
    }


class _Dialogue:
    """Tells the agent's side of one episode, in order, as ATIF's steps without their numbers."""

    def __init__(self, episode: admin.Trajectory, path_of: Callable[[Part], str]) -> None:
        self._reset, *self._moves = episode.steps
        self._path_of = path_of
        self._tools = wire.decode_tools(self._reset.result.tools.tools)
        # The first reply says how the whole episode was put to the model.
        self._first = wire.decode_reply(self._moves[0]) if self._moves else ModelReply()

    def opening(self, instructions: str, plain: Json, opened_at: str) -> Iterator[Json]:
        """The instructions, the task and a shown Stage's turns. `plain` is the Reset's record."""
        when = {"timestamp": opened_at}
        if system := _joined(self._first.system_prompt, instructions):
            yield when | {"source": "system", "message": system}
        first = wire.decode_observation(self._reset.result.observation)
        turns = opening_of(wire.decode_history(self._reset.history), first)
        for number, turn in enumerate(turns):
            # The agent has nothing to choose until the Stage is over.
            seen = turn.observation if turn is turns[-1] else replace(turn.observation, choices=())
            if turn.action:
                call = _call(f"stage_{number}", plain["history"][number]["action"])
                # Harbor keeps copied steps as context, and makes no example of them.
                staged = {"is_copied_context": True, "llm_call_count": 0}
                step = {"source": "agent", "message": "", "tool_calls": [call], **staged}
                step["observation"] = self._observation(seen, call)
            else:
                content = self._content(seen, before=self._first.user_prompt)
                step = {"source": "user", "message": content}
                step["extra"] = self._untold(seen) | _facts(plain) | self._tools_if_they_change()
            yield when | step
            yield from _hint(seen)

    def moves(self, plains: Sequence[Json]) -> Iterator[Json]:
        """One step for each of the agent's, and one for each hint. `plains` are their records."""
        leg = 0
        for number, (entry, plain) in enumerate(zip(self._moves, plains, strict=True), 1):
            reply = wire.decode_reply(entry)
            extra = {"step": number, "leg": leg} | _facts(plain)
            step: Json = {"source": "agent", "message": reply.text, "extra": extra}
            if reply.reasoning:
                step["reasoning_content"] = reply.reasoning
            call = None
            if tool := entry.action.tool or reply.refused_tool:
                call = _call(f"call_{number}", plain["action"] | {"tool": tool})
                step["tool_calls"] = [call]
            if not entry.HasField("result"):
                # A fault cut it short, so the agent saw nothing and earned nothing.
                yield step
                continue
            extra["reward"] = entry.result.reward
            if entry.result.HasField("tools"):
                self._tools = wire.decode_tools(entry.result.tools.tools)
                extra["tool_definitions"] = _functions(self._tools)
            seen = wire.decode_observation(entry.result.observation)
            yield step | {"observation": self._observation(seen, call, reply.complaint)}
            yield from _hint(seen)
            # A step that ends a leg also opens the next.
            leg = entry.calls[-1].leg if entry.calls else leg

    def _tools_if_they_change(self) -> Json:
        change = any(entry.result.HasField("tools") for entry in self._moves)
        return {"tool_definitions": _functions(self._tools)} if change else {}

    def _observation(self, seen: Observation, call: Json | None, complaint: str = "") -> Json:
        result = {
            "source_call_id": call and call["tool_call_id"],
            "content": self._content(seen, after=complaint),
            "extra": self._untold(seen),
        }
        return {"results": [_present(result)]}

    def _content(self, seen: Observation, before: str = "", after: str = "") -> str | list[Json]:
        text = _joined(before, words.text_of(seen), words.valid_actions(seen, self._tools), after)
        pictures = [
            {"type": "image", "source": {"media_type": p.media_type, "path": self._path_of(p)}}
            for p in filter(self._is_shown, seen.parts)
        ]
        return [{"type": "text", "text": text}, *pictures] if pictures else text

    def _untold(self, seen: Observation) -> Json:
        """What an observation has besides its content."""
        parts = [
            {"media_type": part.media_type, "base64": _base64(part)}
            for part in seen.parts
            if not self._is_shown(part)
        ]
        return _present({"data": seen.data, "parts": parts})

    def _is_shown(self, part: Part) -> bool:
        return part.media_type in _PICTURE_TYPES and not self._first.without_pictures


def _call(call_id: str, action: Json) -> Json:
    """ATIF's arguments are an object, so those that were not JSON go under `extra`."""
    call = {"tool_call_id": call_id, "function_name": action["tool"]}
    raw = {"extra": {"raw_args": action["raw_args"]}} if "raw_args" in action else {}
    return call | {"arguments": action["args"] or {}} | raw


def _hint(seen: Observation) -> Iterator[Json]:
    if seen.hint:
        yield {"source": "user", "message": seen.hint, "extra": {"hint": True}}


def _facts(plain: Json) -> Json:
    return _present({key: plain.get(key) for key in _FACTS})


def _all_tools(episode: admin.Trajectory) -> list[Tool]:
    """ATIF has one list for the whole episode. A tool that changes is there as it first was."""
    tools: dict[str, Tool] = {}
    for entry in episode.steps:
        for tool in wire.decode_tools(entry.result.tools.tools):
            tools.setdefault(tool.name, tool)
    return list(tools.values())


def _functions(tools: Sequence[Tool]) -> list[Json]:
    """Unlike a chat's, they keep their own names and schemas, since no provider is sent them."""
    functions = (
        {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
        for tool in tools
    )
    return [{"type": "function", "function": function} for function in functions]


def _present(fields: Json) -> Json:
    return {key: value for key, value in fields.items() if value}


def _joined(*paragraphs: str) -> str:
    return "\n\n".join(filter(None, paragraphs))


def _base64(part: Part) -> str:
    return base64.b64encode(part.data).decode()
