"""How a model's answer in words is read as an action."""

import pytest

from envrig import Action, Observation, Tool
from envrig.text.dialogue import read_answer


def tool(name, **types):
    properties = {key: {"type": kind} for key, kind in types.items()}
    return Tool(name, "", {"type": "object", "properties": properties, "required": list(types)})


SAY = tool("say", text="string")
TOOLS = [SAY, tool("add", n="integer"), tool("smash"), tool("files.move", a="string", b="string")]
HI = Action("say", {"text": "hi there"})


def read(text, tools=TOOLS, choices=()):
    return read_answer(text, Observation(choices=choices), tools)


@pytest.mark.parametrize(
    ("opener", "closer"),
    [
        ("<think>", "</think>"),
        ("<Thinking>", "</Thinking>"),
        ("<reasoning>", "</reasoning>"),
        ("<seed:think>", "</seed:think>"),
        ("[THINK]", "[/THINK]"),
        ("◁think▷", "◁/think▷"),
        ("<|begin_of_thought|>", "<|end_of_thought|>"),
        ("<|channel>thought\n", "<channel|>"),
        ("<|channel|>analysis<|message|>", "<|end|><|start|>assistant<|channel|>final<|message|>"),
        ("analysis", "assistantfinal"),
    ],
)
def test_reasoning_is_never_played(opener, closer):
    weighed = "Maybe\nAction: smash\n"
    for start in (opener, ""):
        assert read(f"{start}{weighed}{closer}Action: say hi there") == HI
        assert read(f"{start}{weighed}{closer}") is None
    assert read(f"{opener}{weighed}") is None


@pytest.mark.parametrize("tools", [TOOLS, [SAY]], ids=["several tools", "one tool"])
@pytest.mark.parametrize(
    "text",
    [
        "Action: say hi there",
        "Action: say hi there<|im_end|>\n<|endoftext|>",
        "Action: say hi there\n<think>\nAction: smash\n</think>",
        "Action: smash\nNo, rather:\r\nAction: say hi there\r\n",
        "Action: say hi there\nObservation: Done.\nAction: smash",
        'Action: say "hi there"',
        "Action: say: hi there",
        "Action: say[hi there]",
        "Action: Say `hi there`",
        "**Action: say hi there**",
        "**Action**: **say** hi there",
        '**Action:** `say {"text": "hi there"}`',
        '- Action: `say` {"text": "hi there"}.',
        'Action: say{"text": "hi there"}\nThat should do.',
        'Action: say {\n  "text": "hi there"\n}',
        "Action: say {'text': 'hi there'}",
        'Action: say with arguments {"text": "hi there"}',
        'Action: say\nAction Input: {"text": "hi there"}',
        "Action: say\nAction Input: hi there",
        'Action: say\n```json\n{"text": "hi there"}\n```',
        "Action: say\n```sh\nhi there\n```",
        "Action:\n```\nsay hi there\n```",
        "```\nAction: say hi there\n```",
        'Action: say(text="hi there")',
        "Action: functions.say(\n  'hi there'\n)",
        'Action: say({"text": "hi there"})',
        'Action: say text="hi there"',
        'Action: {"tool": "say", "args": {"text": "hi there"}}',
        'Action: {"action": "say", "text": "hi there"}',
        '{"function": {"name": "say", "arguments": "{\\"text\\": \\"hi there\\"}"}}',
        'So:\n```json\n[{"name": "say", "parameters": {"text": "hi there"}}]\n```',
        '<tool_call>\n{"name": "say", "arguments": {"text": "hi there"}}\n</tool_call>',
        'Action: <tool_call>{"name": "say", "arguments": {"text": "hi there"}}',
        "<answer>Action: say hi there</answer>",
        "<action>say hi there</action>",
    ],
)
def test_the_usual_ways_to_write_an_action_are_read(text, tools):
    assert read(text, tools) == HI


@pytest.mark.parametrize("tools", [TOOLS, [SAY]], ids=["several tools", "one tool"])
@pytest.mark.parametrize(
    "text",
    [
        "I would say hi there",
        "Action:",
        'Action: say {"text": "hi th',
        'Action: say {"text": "hi"} or {"text": "ho"}',
        'Action: say {"text": 1e999}',
        "Action: say(hi there)",
        'Action: say("hi", "there")',
        "Action: say text=hi there",
        "Action: say --text hi",
        "Action: say <text>hi</text>",
        'Action: say ["hi"]',
        "Action: `say hi` to be polite",
        "Action: say hi</tool_call>",
        "Action: say hi Action: say ho",
        "Action: tool: say, text: hi",
        "Action: text: hi",
        'Action: shout {"text": "hi"}',
        'Action: shout(text="hi")',
        'Action: {"name": "shout", "arguments": {"text": "hi"}}',
        "Action: say cat <<EOF\nhi\nEOF",
        "Action: say ```\nhi",
        "Action: say the <think> tag",
        "<tool_call><function=say><parameter=text>hi</parameter></function></tool_call>",
        "<action>say hi</action><action>say ho</action>",
        "Action: say " + '{"a":' * 2000,
    ],
    ids=lambda text: text[:40],
)
def test_an_unclear_action_is_none_and_never_a_string_argument(text, tools):
    assert read(text, tools) is None


@pytest.mark.parametrize(
    ("written", "text"),
    [
        ("ls *", "ls *"),
        ("echo `date`", "echo `date`"),
        ('"a" or "b"', '"a" or "b"'),
        ("with pleasure", "with pleasure"),
        ("12", "12"),
        ('{"text": "<think>a</think> <action>b</action>"}', "<think>a</think> <action>b</action>"),
    ],
)
def test_an_argument_arrives_as_it_was_written(written, text):
    assert read(f"Action: say {written}") == Action("say", {"text": text})


def test_other_tools_and_listed_choices_are_read():
    assert read("Action: add 2\nThat makes two.") == Action("add", {"n": 2})
    assert read("Action: smash()") == read("Action: smash.") == Action("smash")
    assert read('Action: files.move("x", b="y")') == Action("files.move", {"a": "x", "b": "y"})
    assert read("Action: hi there", [SAY]) == read('Action: text="hi there"', [SAY]) == HI
    assert read("Action: say\nInput is scarce.") == Action("say")
    assert read("Action: hi there.\nIt is polite.", [SAY], [HI]) == HI
    assert read("I greet.\n**hi there**", [SAY], [HI]) == HI


@pytest.mark.parametrize("value", ["(3, 4)", "(x + 1)(x - 1)", "{1, 2}", "(a)", "((1, 2), 3)"])
def test_a_value_in_brackets_is_no_call(value):
    assert read(f"Action: say {value}") == Action("say", {"text": value})
    assert read('Action: say ("hi there")') == read('Action: say (text="hi there")') == HI


@pytest.mark.parametrize(
    "form", ['say {"text": "%s"}', "say {'text': '%s'}", 'say(text="%s")', 'say("%s")']
)
@pytest.mark.parametrize("latex", [r"\frac{1}{2}", r"\boxed{\sqrt{2}}", r"\alpha", r"\times \pi"])
def test_a_backslash_that_may_stand_for_itself_is_never_played_as_a_control_code(form, latex):
    assert read(f"Action: {form % latex}") is None
    meant = Action("say", {"text": latex})
    assert read(f"Action: {form % latex.replace(chr(92), 2 * chr(92))}") == meant
    assert read(f"Action: say {latex}") == read(f'Action: say(r"{latex}")') == meant


@pytest.mark.parametrize(
    "prose", ["It has a `<think>` tag.", "I drop the <think> tag", 'Not "</think>", then.']
)
def test_a_tag_that_is_only_mentioned_hides_nothing(prose):
    assert read(f"{prose}\nAction: say hi there") == HI
