"""Tells a model's reasoning from its answer, where both come as one text."""

import json
import re

_TAGS = (
    *("think", "thinking", "thought", "thoughts", "reason", "reasoning", "analysis"),
    *("reflection", "scratchpad", "scratch_pad", "inner_monologue", "seed:think", "mm:think"),
)
_CLOSERS = {f"<{tag}>": f"</{tag}>" for tag in _TAGS} | {
    "[think]": "[/think]",
    "◁think▷": "◁/think▷",
    "<|begin_of_thought|>": "<|end_of_thought|>",
    "<|start_thinking|>": "<|end_thinking|>",
    "<|channel>thought": "<channel|>",
    "<|channel|>analysis": "<|end|>",
    "<|channel|>commentary": "<|end|>",
}
# gpt-oss begins its answer with one of these, as special tokens are kept or skipped in decoding.
_FINAL_CHANNEL = re.compile(r"<\|channel\|>final.*?<\|message\|>|assistantfinal")
_ANALYSIS_WITHOUT_TOKENS = re.compile(r"\s*analysis(?=[A-Z])")
_MARK = re.compile(
    "|".join([*map(re.escape, [*_CLOSERS, *_CLOSERS.values()]), r'\{\s*"']),
    re.IGNORECASE | re.ASCII,
)
_END_OF_TURN = re.compile(r"<\|[\w-]+\|>|<｜[\w▁]+｜>|</s>|<eos>|<end_of_turn>|<turn\|>")  # noqa: RUF001
_MID_SENTENCE = re.compile(r"[^.!?。\s]\s?\Z")
_ACTION_LINE = re.compile(r"\W*action\W*:", re.IGNORECASE)
# A model that is stuck may open objects without end, and each try reads much of the text again.
_MOST_BROKEN_OBJECTS = 100
_JSON = json.JSONDecoder(strict=False)


def split_reasoning(text: str) -> tuple[str, str]:
    """The reasoning, and the answer.

    Reasoning that is never closed lasts to the end. Reasoning that is closed and never opened was
    opened by the chat template, and so began at the start. A tag is only mentioned if it is in
    quotes, or stands unclosed in the middle of a sentence.
    """
    *reasoning, text = _FINAL_CHANNEL.split(text)
    if not reasoning and _ANALYSIS_WITHOUT_TOKENS.match(text):
        return text, ""
    text = _without_end_of_turn(text)
    answer, start, position, broken, unclosed = "", 0, 0, 0, set[str]()
    while mark := _MARK.search(text, position):
        found, position = mark[0].lower(), mark.end()
        if found.startswith("{"):
            # A tag inside an action's arguments is only text.
            end = _end_of_json(text, mark.start()) if broken < _MOST_BROKEN_OBJECTS else None
            position, broken = end or position, broken + (end is None)
        elif _is_quoted(mark):
            continue
        elif found in _CLOSERS:
            closing = re.compile(re.escape(_CLOSERS[found]), re.IGNORECASE)
            closer = None if found in unclosed else closing.search(text, position)
            line = text[max(start, text.rfind("\n", 0, mark.start()) + 1) : mark.start()]
            is_in_action = _ACTION_LINE.match(line)
            if not closer:
                unclosed.add(found)
                if _MID_SENTENCE.search(line[-2:]) and not is_in_action:
                    continue
            # Half of an action must not be played as the whole of it.
            answer += text[start : mark.start() - len(line)]
            answer += "Action: <\n" if is_in_action else f"{line}\n"
            reasoning.append(text[position : closer.start() if closer else None])
            start = position = closer.end() if closer else len(text)
        else:
            reasoning.append(answer + text[start : mark.start()])
            answer, start = "", position
    return "\n\n".join(filter(None, map(str.strip, reasoning))), (answer + text[start:]).strip()


def without_reasoning(text: str) -> str:
    return split_reasoning(text)[1]


def ends_in_reasoning(text: str) -> bool:
    """Whether what came next would be reasoning too."""
    return not without_reasoning(f"{text}\nnext").endswith("next")


def open_reasoning(prompt: str) -> str:
    """The tag with which a chat template has begun the model's reasoning for it, if any."""
    ending = prompt.rstrip().lower()
    return next((opener for opener in _CLOSERS if ending.endswith(opener)), "")


def _is_quoted(mark: re.Match[str]) -> bool:
    before = mark.string[mark.start() - 1 : mark.start()]
    return before in ("`", '"', "'") and mark.string.startswith(before, mark.end())


def _without_end_of_turn(text: str) -> str:
    while True:
        before, bracket, rest = text.rstrip().rpartition("<")
        token = bracket + rest
        closes_reasoning = token != "<|end|>" and token.lower() in _CLOSERS.values()
        if closes_reasoning or not _END_OF_TURN.fullmatch(token):
            return text
        text = before


def _end_of_json(text: str, start: int) -> int | None:
    try:
        return _JSON.raw_decode(text, start)[1]
    except (ValueError, RecursionError):
        return None
