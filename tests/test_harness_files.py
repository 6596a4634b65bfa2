"""Reading harness files: what is forgiven, and what is said of the rest."""

import json
import textwrap

import jsonschema
import pytest
from hypothesis import given

import envrig
from damage import damaged
from envrig.harness.document import Document, HarnessError
from envrig.harness.load import load_paths, load_stored, load_text
from envrig.harness.published import json_schema
from envrig.protocol.limits import DEFAULT_LIMITS
from support import ROOT

CLEAN = """\
name: clean
layers:
  - stage:
      actions:
        - {tool: say, args: {text: "no"}}
  - contract:
      rules:
        - when: {tool: say, args: {text: "on"}}
          times: 1
          block: "no"
        - append: "1.10"
        - block: "True"
        - block: "café 🙂"
      code: |
        def on_action(action, context):
            return None
  - chain:
      then:
        - {task: "007"}
        - {task: "7"}
"""
AS_JSON = load_text(CLEAN, "").spec.model_dump(by_alias=True, exclude_none=True)


def rules(text):
    return "layers:\n  - contract:\n      rules:\n" + textwrap.indent(text, " " * 8)


@pytest.mark.parametrize(
    "variant",
    [
        b"\xef\xbb\xbf" + CLEAN.encode(),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        CLEAN.replace('"', ""),
        "%YAML 1.1\n---\n" + CLEAN.replace('"', ""),
        f"---\n# A comment.\nversion: 1\n{CLEAN}...\n",
        CLEAN.replace("name: clean\n", ""),
        CLEAN.replace("times: 1", "times: 1.0"),
        CLEAN.replace('{task: "007"}', "&leg {task: 007}").replace(
            '{task: "7"}', "{<<: *leg, task: 7}"
        ),
        json.dumps(AS_JSON | {"description": None}, indent="\t"),
        json.dumps(AS_JSON | {"$schema": "harness.schema.json"}, ensure_ascii=False),
    ],
    ids=range(11),
)
def test_a_file_as_people_save_it_means_what_the_clean_one_means(variant):
    assert load_text(variant, "folder/clean.yaml").digest == load_text(CLEAN, "").digest


def test_the_canonical_form_reads_back_as_the_same_harness():
    odd = {"a": 1, "b": 1.0, "c": 1e300, "d": 1e-7, "e": None, "f": [True, "7"], "<<": 10**120}
    layers = [{"stage": {"actions": [{"tool": "t", "args": odd}]}}]
    harness = load_text(json.dumps({"name": "x", "layers": layers}), "")
    again = load_stored(harness.spec.canonical())
    assert again.digest == harness.digest
    assert repr(again.spec.layers[0].stage.actions[0].args) == repr(dict(sorted(odd.items())))


@pytest.mark.parametrize(
    ("text", "line", "advice"),
    [
        ("name: x\nlayer: []", 2, "unknown key 'layer'; did you mean 'layers'?"),
        (rules("- block: x\n  time: 1"), 5, "did you mean 'times'?"),
        (rules("- block: x\n  reward: 1"), 5, "unknown key 'reward'"),
        (rules("- block: x\n  times: 1\n  times: 2"), 6, "'times' repeats line 5"),
        ('{"layers": [],\n "layers": []}', 2, "'layers' repeats line 1"),
        (rules("- block: x\n  when:\n    args: {a: '(b'}"), 6, "put a backslash before"),
        (rules("- hide_choices: (?!a)"), 4, "RE2 has no lookaround"),
        (rules('- hide_choices: "\\d"'), 4, "single quotes"),
        (rules("- replace: {pattern: a, with: '\\1'}"), 4, "no group 1"),
        (rules("- replace: {pattern: a}"), 4, "with: it is missing"),
        (rules("- block: x\n  append: y"), 5, "make it two rules"),
        (rules("- times: 2"), 4, "no effect"),
        (rules("- block: #1 rule"), 4, "it has no value"),
        (rules("- block: x\n  probability: 30"), 5, "less than or equal to 1"),
        (rules("- block: x\n  probability: null"), 5, "probability: it cannot be null"),
        (rules("- block: x\n  probability: ~"), 5, "probability: expected a number"),
        (rules("- block: x\n  times: true"), 5, "whole number"),
        (rules("- block: x\n  when: {from_step: 3, until_step: 2}"), 5, "never fires"),
        (rules("- hide_tool: true"), 4, "name the tool"),
        (rules("- hide_tool: false"), 4, "a tool's name, or true"),
        (rules("- block: Note: this"), 4, "quote text that holds ': '"),
        (rules("block: x"), 3, "expected a list"),
        ("layers:\n\t- stage: {}", 2, "use plain spaces, not tabs"),
        ("name:\xa0x\nlayers: []", 2, "no-break spaces"),
        ("```yaml\nlayers: []\n```", 1, "Markdown fence"),
        ("layers:\n- stage: {expert: {leave: 0}}", 2, "greater than or equal to 1"),
        ("layers:\n- stage: {}", 2, "either `actions` or `expert`"),
        ("layers:\n- stage: {actions: []}\n  contract: {}", 3, "begin the next with '- '"),
        ("layers:\n- chain: {then: [{task: a}]}\n- stage: {actions: []}", 3, "only Contracts"),
        ("layers:\n- chain: {then: [{task: a}]}\n- chain: {then: [{task: a}]}", 3, "one Chain"),
        ("layers:\n- chain: {every: 2, then: [{task: a}]}", 2, "order: interleave"),
        ("layers:\n- chain: {order: branch, then: [{task: a}]}", 2, "no branch leads"),
        (
            "layers:\n- chain:\n    order: branch\n    on_success: hrd\n"
            "    then: [{name: hard, task: a}]",
            4,
            "did you mean 'hard'?",
        ),
        ("layers:\n- contract:\n    code: |\n      x = 1\n      def f(:", 5, "not valid Python"),
        ("layers:\n- contract:\n    code: |\n      def on_acton(a, c): pass", 4, "'on_action'?"),
        ("layers:\n- contract:\n    code: |\n      def on_action(a): pass", 4, "(action, context)"),
        ("version: 3\nnew_key: 1", 1, "upgrade envrig"),
        ("# Nothing.", 1, "it is empty"),
        ("- stage: {}", 1, "expected a mapping"),
        ("layers: []\n---\nlayers: []", 2, "second document"),
        ("layers: !!python/object/apply:os.getcwd []", 1, "tags are not supported"),
        ("layers: &a [*a]", 1, "names no earlier anchor"),
        ("layers: []\nname: caf\xe9".encode("latin-1"), 2, "save the file as UTF-8"),
        ("layers: [" + "{contract: {}}," * 65 + "]", 1, "harness_layers (64)"),
        ("layers: [{chain: {then: [" + "{task: a}," * 64 + "]}}]", 1, "harness_legs (64)"),
        ("layers: " + "[" * 5000, 1, "json_depth (64)"),
        ("#" * 2**20 + "\n", 1, "harness_bytes (1048576)"),
        (
            "a0: &a0 [x, x]\n"
            + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)),
            18,
            "aliases expand past the limit harness_bytes",
        ),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_a_mistake_gets_the_file_the_line_and_the_likely_fix(text, line, advice):
    with pytest.raises(HarnessError) as raised:
        load_text(text, "my/file.yaml")
    (problem,) = str(raised.value).split("\n")
    assert problem.startswith(f"my/file.yaml:{line}: ")
    assert advice in problem


def test_null_is_refused_for_a_dose_or_a_condition_and_elsewhere_leaves_the_key_out():
    def nulled(value):
        """Each copy of the value in which one key that the harness leaves out is null."""
        for key, item in enumerate(value) if isinstance(value, list) else value.items():
            found = nulled(item) if isinstance(item, dict | list) else []
            for name, changed in [(key, None)] if item is None else found:
                copy = without_nulls(value)
                copy[key] = changed
                yield name, copy

    def without_nulls(value):
        if isinstance(value, dict):
            return {key: without_nulls(item) for key, item in value.items() if item is not None}
        return list(map(without_nulls, value)) if isinstance(value, list) else value

    whole = load_text(CLEAN, "").spec.model_dump(by_alias=True)
    cases = dict(nulled(whole))
    refused = {"probability", "times", "tool", "until_step", "after"}
    for key in refused:
        with pytest.raises(envrig.SetupError, match=f"{key}: it cannot be null"):
            envrig.Harness(cases[key])
    for key in ("max_steps", "env", "append", "chain"):
        assert (
            envrig.Harness(cases[key]).to_dict() == envrig.Harness(without_nulls(whole)).to_dict()
        )


def test_json_means_what_it_means_to_the_yaml_parser():
    def outcome(text):
        try:
            document = Document(text, "h.json", DEFAULT_LIMITS)
        except HarnessError as error:
            return str(error)
        return repr(document.value), document.locate(("b", 0))

    deep = [DEFAULT_LIMITS.json_depth + more for more in (-1, 0, 1)]
    values = [
        *["true", "null", "-0", "1.10", "1E3", "1e999", "NaN", "-Infinity", "9" * 1001],
        *['"007"', '" a  \\/ "', '"\\ud83d\\ude42"', '"\\ud83d"', '"\x85\u2028"', '"\uffff"'],
        *['{"<<": {"a": 1}}', '{"a": 1, "a": 2}', '{"\\ud83d": 1}', "{}"],
        *["[" * n + inner + "]" * n for n in deep for inner in ("", "1")],
    ]
    for value in values:
        text = f'{{"a": {value},\n"b": [\n1]}}'
        # Only text that begins with its brace takes the short cut.
        assert outcome(text) == outcome(" " + text), value


@given(damaged(CLEAN.encode(), b"-:{}[]&*!|>'\"\\#\n \t0a?%\x00\xff"))
def test_a_damaged_file_is_refused_by_its_name_or_loads_as_what_can_be_stored(text):
    try:
        loaded = load_text(text, "f.yaml")
    except HarnessError as error:
        problem = str(error)
    else:
        assert load_stored(loaded.spec.canonical()).digest == loaded.digest
        return
    assert problem.startswith("f.yaml:")


@pytest.mark.parametrize(
    ("text", "line", "advice"),
    [
        (rules("- block: x\n  when: {tool: ad}"), 5, "no tool 'ad' in tally; did you mean 'add'?"),
        (rules("- block: x\n  when: {after: {tool: sai}}"), 5, "did you mean 'say'?"),
        (rules("- block: x\n  when: {tool: say, args: {txt: a}}"), 5, "did you mean 'text'?"),
        (rules("- hide_tool: giveup"), 4, "did you mean 'give_up'?"),
        (rules("- rewrite: {tool: shout}"), 4, "no tool 'shout'"),
        (rules("- follow_with:\n  - {tool: add}"), 5, "'n' is a required property"),
        (
            "layers:\n- stage:\n    actions:\n    - {tool: say, args: {text: 4}}",
            4,
            "put it in quotes",
        ),
        ("layers:\n- chain:\n    then:\n    - {env: dors, task: a}", 4, "did you mean 'doors'?"),
        ("layers:\n- chain:\n    then:\n    - {env: doors, task: onl}", 4, "did you mean 'only'?"),
    ],
)
async def test_a_harness_that_does_not_fit_is_refused_before_any_episode(rig, text, line, advice):
    with pytest.raises(envrig.RequestError) as raised:
        await rig.admin.put_harness(text + "\nenv: tally", "file.yaml")
    assert str(raised.value).startswith(f"file.yaml:{line}: ")
    assert advice in str(raised.value)


def test_a_folder_gives_its_harnesses_and_two_may_not_share_a_name(tmp_path):
    with pytest.raises(HarnessError, match="holds no harness"):
        load_paths([tmp_path])
    for name in ("a.yaml", "b.json", "._a.yaml", "notes.txt"):
        (tmp_path / name).write_text('{"layers": []}' if name[0] in "ab" else "\0")
    assert [harness.name for harness in load_paths([tmp_path, tmp_path / "a.yaml"])] == ["a", "b"]
    (tmp_path / "c.yml").write_text("name: a\nlayers: [{contract: {}}]")
    with pytest.raises(HarnessError, match=r"c\.yml:1: name: .*a\.yaml has the name 'a' too"):
        load_paths([tmp_path])


def test_the_published_schema_is_current_and_agrees_with_the_loader():
    published = json.loads((ROOT / "docs" / "harness.schema.json").read_text())
    assert published == json_schema(), "run: envrig check --schema > docs/harness.schema.json"
    validator = jsonschema.Draft202012Validator(published)
    for harness in [load_text(CLEAN, ""), *load_paths([ROOT / "examples" / "harnesses"])]:
        validator.validate(json.loads(harness.spec.canonical()))
    for rule in ({"blok": "x"}, {"block": "x", "times": 0}, {"block": "x", "probability": 2}):
        assert not validator.is_valid({"layers": [{"contract": {"rules": [rule]}}]})


@pytest.mark.parametrize("stated", [{}, {"version": 1}, {"version": 2}])
@pytest.mark.parametrize(("allow_invalid", "version"), [(False, 1), (True, 2)])
def test_a_harness_has_the_oldest_version_that_holds_it(stated, allow_invalid, version):
    stage = {"actions": [{"tool": "add"}], "allow_invalid": allow_invalid}
    chain = {"then": [{"task": "next", "layers": [{"stage": stage}]}]}
    harness = envrig.Harness({"layers": [{"chain": chain}]} | stated)
    assert harness.to_dict()["version"] == version
