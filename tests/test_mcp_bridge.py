"""`MCPEnvironment`, on servers that page and answer in every way."""

import contextlib

import pytest

from echoes import scripted_mcp
from envrig import Action, Part


def page(names, cursor=None):
    tools = [{"name": name, "inputSchema": {"type": "object"}} for name in names]
    return {"tools": tools} | ({} if cursor is None else {"nextCursor": cursor})


@pytest.mark.parametrize(
    "pages",
    [
        {"first": page("a", ""), "": page("bc")},
        {"first": page("abc", "")},
        {"first": page("abc", ""), "": page("abc", "")},
        {"first": page("a", "1"), "1": page("b", "2"), "2": page("bc", "1")},
        {"first": page("a", "1"), "1": page("", "2"), "2": page("bc")},
        {"first": page("abc", "first@")},
    ],
)
def test_each_tool_is_listed_once(pages):
    with contextlib.closing(scripted_mcp(pages)) as env:
        assert [tool.name for tool in env.tools()] == ["a", "b", "c"]


def test_each_kind_of_content_is_text_or_a_part():
    def resource(name, **fields):
        return {"type": "resource", "resource": {"uri": f"file:///{name}", **fields}}

    content = [
        {"type": "text", "text": "Found."},
        {"type": "image", "mimeType": "image/png", "data": "aGk="},
        {"type": "audio", "mimeType": "audio/wav", "data": "aGk"},
        resource("a", text="One\ntwo"),
        resource("b", blob="aGk=", mimeType="text/csv"),
        resource("c", blob="aGk="),
        {"type": "resource_link", "uri": "file:///d", "name": "D", "description": "More."},
    ]
    with contextlib.closing(scripted_mcp({"first": page("a")})) as env:
        seen = env.call(Action("a", {"result": {"content": content}})).observation
    assert seen.text.splitlines() == [
        *["Found.", "file:///a:", "One", "two", "file:///b:", "hi"],
        *["file:///c (application/octet-stream)", "D (file:///d): More."],
    ]
    kinds = "image/png", "audio/wav", "application/octet-stream"
    assert seen.parts == [Part(kind, b"hi") for kind in kinds]
