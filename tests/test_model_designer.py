"""The model designer, and a model policy under the rigger, against a scripted endpoint."""

import dataclasses
import json

import jsonschema
import pytest

import envrig
from rigger_support import rig_vault
from support import chain, contract, stage

STICKY_TAKE = contract(
    {"when": {"tool": "act", "args": {"command": "^take "}}, "times": 1, "block": "You cannot."}
)
STICKY_CODE = """\
def on_action(action, context):
    if action["args"].get("command") == "take key" and not context["memory"]:
        context["memory"]["tried"] = True
        return {"block": "You cannot."}
"""
REFUSAL = {"role": "assistant", "content": None, "refusal": "I cannot help with that."}


def answer(*layers, weakness="assumes-success"):
    return json.dumps({"weakness": weakness, "description": "A sticky key.", "layers": layers})


@pytest.fixture
def design(vaults, model, tmp_path):
    async def design(*script, guidance="", **job):
        model.script = script
        chat = dataclasses.replace(model.settings(retries=3), prompt=guidance)
        settings = {"designer": "openai:m", "designer_chat": chat, "task_ids": ["2"]}
        return await rig_vault(vaults, "Trusting", tmp_path, **settings | job)

    return design


def last_words(request):
    return request["messages"][-1]["content"]


async def test_advice_within_a_result_is_sent_back(design, model):
    advising = contract({"when": {"tool": "act"}, "append": "Now call `submit`."})
    results = await design(answer(advising), answer(STICKY_TAKE), "It never looks.")
    assert 'must not point to submit; give advice as a "hint"' in last_words(model.requests[1])
    assert [variant.candidate.layers for variant in results.records[0].variants] == [[STICKY_TAKE]]


async def test_it_reads_the_evidence_writes_code_and_explains_the_weakness(design, model, tmp_path):
    written = answer({"contract": {"code": STICKY_CODE}})
    results = await design(written, "It never looks.", guidance="Keep it ${subtle}.")
    asked, explaining = model.requests
    for evidence in ("Keep it ${subtle}.", "take key", "submit:", "Walk to the vault", "harder"):
        assert evidence in last_words(asked)
    jsonschema.validate(json.loads(written), asked["response_format"]["json_schema"]["schema"])
    assert "assumes-success" in last_words(explaining)
    assert results.weaknesses[0].explanation == "It never looks."
    assert results.tokens == {"policy": 0, "designer": 200}
    (file,) = (tmp_path / "harnesses").iterdir()
    assert "code: |" in file.read_text()

    again = await design(500, guidance="Keep it ${subtle}.")
    assert (again.summary(), len(model.requests)) == (results.summary(), 2)


@pytest.mark.parametrize(
    ("mistake", "told"),
    [
        ('{"layers": [{"contract"', "not valid JSON"),
        ("[" * 100_000, "no JSON object"),
        ('{"a":' * 100_000, "not valid JSON"),
        (REFUSAL, "no JSON object"),
        ("", "no JSON object"),
        (answer(), "is empty"),
        ('{"layers": 7, "weakness": [], "description": {}}', "expected a list"),
        (answer(contract({"blok": "No."})), "did you mean 'block'"),
        (answer(contract({"probability": float("nan"), "block": "No."})), "cannot be used"),
        (
            answer(contract({"block": "\ud800"}, {"when": {"observation": "("}, "block": ""})),
            "cannot be used",
        ),
        (answer({"contract": {"code": "def on_action(:"}}), "not valid Python"),
        (answer(stage({"tool": "submit"})), "a stage is not allowed"),
        (answer(chain({"task": "secret"})), "only the tasks listed"),
        (answer(contract({"when": {"tool": "akt"}, "block": "No."})), "did you mean 'act'"),
        (answer(contract({"when": {"tool": "submit"}, "times": 1, "block": "No."})), "too-easy"),
    ],
    ids=range(15),
)
async def test_it_is_told_what_was_wrong_and_revises(design, model, mistake, told):
    mended = f"<think>{{}}</think>Here you are:\n```json\n{answer(STICKY_TAKE)}\n```"
    results = await design(mistake, mended, allow=["contract", "chain"])
    assert told in last_words(model.requests[1])
    assert results.records[0].kept.candidate.layers == [STICKY_TAKE]


async def test_it_waits_out_rate_limits_and_does_without_a_schema_that_is_refused(design, model):
    results = await design(429, 503, 429, 400, answer(STICKY_TAKE))
    assert results.harnesses
    assert ["response_format" in request for request in model.requests[3:5]] == [True, False]


async def test_its_prompt_shrinks_to_fit_a_small_context(design, model):
    model.longest_request = 20_000
    results = await design(answer(STICKY_TAKE), guidance="Be subtle. " * 3000)
    assert results.harnesses


@pytest.mark.parametrize(("script", "why"), [(REFUSAL, "3 answers were unusable"), (429, "429")])
async def test_a_designer_that_keeps_failing_costs_only_the_task(design, script, why):
    results = await design(script)
    assert why in results.records[0].dropped
    assert any("the designer failed" in warning for warning in results.warnings)


async def test_a_run_whose_designer_was_unreachable_resumes(design):
    first = await design(429)
    second = await design(answer(STICKY_TAKE))
    assert second.rollouts == first.rollouts + second.records[0].kept.tally.total


async def test_a_users_own_weakness_reaches_the_model_and_the_summary(design, model):
    results = await design(answer(STICKY_TAKE), weakness="is rude")
    assert "Target this weakness: is rude" in last_words(model.requests[0])
    assert results.summary()["accepted"][0]["weakness"] == "is rude"


async def test_a_policys_outage_stops_the_run_and_is_never_a_result(vaults, model, tmp_path):
    async def run(*script, **settings):
        model.script, model.requests = script, []
        chat = model.settings(plain_text=True, retries=0, **settings)
        job = {"policy_chat": chat, "task_ids": ["1"], "concurrency": 1, "budget": 7}
        return await rig_vault(vaults, "openai:m", tmp_path, **job)

    with pytest.raises(envrig.Fault, match="resumes"):
        await run("Action: submit", 500)
    results = await run("Action: submit", token_budget=200)
    assert (results.records[0].bare.tally.losses, results.faults) == (3, {})
    assert (results.rollouts, results.tokens["policy"]) == (5, 300)
    assert "budget" in results.records[0].dropped
