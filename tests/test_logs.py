"""`envrig diagnose --traces`, on the logs of agents that envrig did not run."""

import json
import os
from pathlib import Path

import pytest

from depot import Depot, careful, flawed
from envrig import Action, SetupError, Task
from envrig_rigger.logs.reading import read_logs
from rigger_support import in_process
from support import ROOT, command, need

PLAYS = [*((n, careful(n)) for n in range(1, 9)), (1, flawed(1, "obeys")), (2, flawed(2, "swaps"))]
FOUND = [("t1", 5, "obeys-tool-text"), ("t2", 8, "wrong-order")]


def played(n, steps):
    """The opening, each call with its result, and the reward."""
    depot, actions = Depot(), [Depot.action(*step) for step in steps]
    opening = depot.reset(Task(f"t{n}"), 0)
    return (
        opening,
        [(a, depot.call(a).observation) for a in actions],
        int(depot.verify().success),
    )


def openai(n, steps):
    opening, calls, reward = played(n, steps)
    messages = [
        {"role": "system", "content": "Be careful."},
        {"role": "user", "content": opening},
        {"role": "assistant", "content": "Shall I begin with it now?"},
        {"role": "user", "content": [{"type": "text", "text": "Yes."}]},
    ]
    for action, result in calls:
        call = {"name": action.tool, "arguments": json.dumps(action.args)}
        # Real logs use an id more than once.
        messages.append({"role": "assistant", "tool_calls": [{"id": "c", "function": call}]})
        messages.append({"role": "tool", "tool_call_id": "c", "content": result})
    return {"task_id": f"t{n}", "reward": reward, "messages": messages}


def anthropic(n, steps):
    """Its calls come two at a time, and their results the other way round."""
    opening, calls, reward = played(n, steps)
    messages = [
        {"role": "user", "content": opening},
        {"role": "assistant", "content": [{"type": "text", "text": "Shall I begin with it now?"}]},
        {"role": "user", "content": "Yes."},
    ]
    for start in range(0, len(calls), 2):
        pair = list(enumerate(calls[start : start + 2]))
        uses = [
            {"type": "tool_use", "id": f"u{k}", "name": a.tool, "input": a.args}
            for k, (a, _) in pair
        ]
        results = [
            {
                "type": "tool_result",
                "tool_use_id": f"u{k}",
                "content": [{"type": "text", "text": text}],
            }
            for k, (_, text) in reversed(pair)
        ]
        thought = {"type": "thinking", "thinking": "Hm."}
        messages += [
            {"role": "assistant", "content": [thought, *uses]},
            {"role": "user", "content": results},
        ]
    return {"task": f"t{n}", "success": bool(reward), "system": "Be careful.", "messages": messages}


def responses(n, steps):
    opening, calls, reward = played(n, steps)
    items = [{"role": "user", "content": [{"type": "input_text", "text": opening}]}]
    items += [{"type": "message", "role": "assistant", "content": "Shall I begin with it now?"}]
    items += [{"role": "user", "content": "Yes."}, {"type": "reasoning", "summary": []}]
    for start in range(0, len(calls), 2):
        pair = list(enumerate(calls[start : start + 2]))
        items += [
            {
                "type": "function_call",
                "call_id": f"c{k}",
                "name": a.tool,
                "arguments": json.dumps(a.args),
            }
            for k, (a, _) in pair
        ]
        items += [
            {"type": "function_call_output", "call_id": f"c{k}", "output": text}
            for k, (_, text) in pair
        ]
    return {"task_id": f"t{n}", "reward": reward, "messages": items}


def write_trial(folder, n, steps):
    opening, calls, reward = played(n, steps)
    said = [("user", opening), ("agent", "Shall I begin with it now?"), ("user", "Yes.")]
    listed = [{"source": source, "message": text} for source, text in said]
    for action, result in calls:
        call = {"tool_call_id": "c", "function_name": action.tool, "arguments": action.args}
        seen = {"results": [{"source_call_id": "c", "content": result}]}
        listed.append({"source": "agent", "message": "", "tool_calls": [call], "observation": seen})
    (folder / "agent").mkdir(parents=True)
    first = {"steps": listed[:5], "continued_trajectory_ref": "trajectory.cont-1.json"}
    rest = {"steps": [listed[0] | {"is_copied_context": True}, *listed[5:]]}
    (folder / "agent/trajectory.json").write_text(json.dumps(first))
    (folder / "agent/trajectory.cont-1.json").write_text(json.dumps(rest))
    result = {"task_name": f"t{n}", "verifier_result": {"rewards": {"reward": reward}}}
    (folder / "result.json").write_text(json.dumps(result))


def diagnosed(*args):
    return json.loads(in_process("diagnose", "--json", "--traces", *args))


def repairs(report):
    return [(repair["task"], repair["step"], repair["weakness"]) for repair in report["repairs"]]


@pytest.mark.parametrize("form", [openai, anthropic, responses])
@pytest.mark.parametrize(
    ("text_of", "encoding"),
    [
        (json.dumps, "utf-8"),
        (lambda rows: json.dumps({"info": [], "simulations": rows}, indent=1), "utf-8-sig"),
        (lambda rows: "\r\n\r\n".join(map(json.dumps, rows)), "utf-16"),
    ],
)
def test_chats_give_likely_repairs_however_they_are_saved(tmp_path, form, text_of, encoding):
    (file := tmp_path / "logs.json").write_text(text_of([form(*p) for p in PLAYS]), encoding)
    report = diagnosed(file)
    assert (report["episodes"], report["successes"], report["unreadable"]) == (10, 8, [])
    assert repairs(report) == FOUND
    assert not any(repair["proven"] for repair in report["repairs"])
    assert "likely, not proven" in in_process("diagnose", "--traces", tmp_path)


def test_a_harbor_job_is_read_and_a_trial_without_a_reward_is_no_failure(tmp_path):
    for number, play in enumerate(PLAYS):
        write_trial(tmp_path / f"job/trial-{number}", *play)
    (tmp_path / "job/result.json").write_text('{"n_total_trials": 13}')
    for name in ("crashed", "running", "silent"):
        write_trial(tmp_path / "job" / name, *PLAYS[-1])
    (tmp_path / "job/crashed/result.json").write_text(
        '{"task_name": "t2", "verifier_result": null}'
    )
    (tmp_path / "job/running/result.json").unlink()
    (tmp_path / "job/silent/agent/trajectory.json").unlink()
    report = diagnosed(tmp_path / "job")
    assert (report["episodes"], repairs(report)) == (10, FOUND)
    assert report["repairs"][0]["episode"] == "trial-8"
    assert {each["record"]: each["reason"].partition(":")[0] for each in report["unreadable"]} == {
        "crashed": "the trial has no valid reward",
        "running": "cannot read result.json",
        "silent": "cannot read trajectory.json",
    }
    assert diagnosed(tmp_path, "--traces", tmp_path / "job/trial-0")["episodes"] == 11


def test_a_record_that_cannot_be_read_is_named_and_the_rest_are_used(tmp_path):
    good = openai(*PLAYS[0])
    bad = ['{"task_id": 1, "mess', "[]", good | {"reward": None}, good | {"reward": float("nan")}]
    bad += [good | {"messages": []}, good | {"messages": [{"role": "robot"}]}, {"reward": 1}]
    lines = [*bad, *(openai(*play) for play in PLAYS)]
    file = tmp_path / "logs.jsonl"
    file.write_text(
        "\n".join(line if isinstance(line, str) else json.dumps(line) for line in lines)
    )
    done = command("diagnose", "--json", "--traces", file)
    report = json.loads(done.stdout)
    assert repairs(report) == FOUND
    assert [each["record"] for each in report["unreadable"]] == [
        f"logs.jsonl:{n}" for n in range(1, 8)
    ]
    assert "left out 7 records" in done.stderr
    assert "logs.jsonl:3: reward" in done.stderr


@pytest.mark.parametrize(
    ("content", "error"),
    [
        (b"", "no valid JSON"),
        (b'[{"a": 1},', "no valid JSON"),
        (b"\xff\xfe\xff", "not UTF-8"),
        (b"[]", "no record"),
    ],
)
def test_logs_with_no_episode_are_refused(tmp_path, content, error):
    (file := tmp_path / "logs.json").write_bytes(content)
    with pytest.raises(SetupError, match=error):
        read_logs([file])


def test_half_of_a_character_costs_no_record(tmp_path):
    rows = [openai(*play) for play in PLAYS]
    rows[-1]["messages"][1]["content"] += "\ud83d"
    (file := tmp_path / "logs.jsonl").write_text("\r".join(map(json.dumps, rows)))
    assert "C277.?" in in_process("diagnose", "--traces", file)


def test_broken_arguments_are_the_agents_mistake_and_a_reward_may_pass_below_one(tmp_path):
    record = openai(*PLAYS[0]) | {"reward": 0.7}
    record["messages"][4]["tool_calls"][0]["function"]["arguments"] = '{"client": '
    (file := tmp_path / "one.json").write_text(json.dumps(record))
    (trace,) = read_logs([file]).records()[0].bare.traces
    assert (trace.success, trace.turns[1].invalid) == (False, True)
    assert diagnosed(file, "--passing-reward", 0.5)["successes"] == 1


def test_with_an_environment_the_repairs_are_proven(tmp_path):
    rows = [openai(*play) for play in PLAYS]
    rows += [rows[3] | {"reward": 0}, rows[-1] | {"task_id": "elsewhere"}]
    (file := tmp_path / "logs.json").write_text(json.dumps(rows))
    flags = "--traces", file, "--replay", f"{ROOT}/tests/depot.py:Depot", "--message-tool", "say"
    done = command("diagnose", "--json", *flags)
    report = json.loads(done.stdout)
    assert repairs(report) == FOUND
    for repair in report["repairs"]:
        assert repair["proven"]
        assert Depot.passes(int(repair["task"][1:]), [Action(**a) for a in repair["actions"]])
    assert "1 failure did not fail again" in done.stderr
    assert "lacks 1 task of 9, such as 'elsewhere'" in done.stderr


@pytest.mark.parametrize(
    ("env", "flags", "error"),
    [
        ("Disguised", [], "lacks the episodes' tools"),
        ("Depot", ["--message-tool", "finish"], "no recorded success passes again"),
    ],
)
def test_an_environment_in_which_the_logs_do_not_replay_is_refused(tmp_path, env, flags, error):
    (file := tmp_path / "logs.json").write_text(json.dumps([openai(*play) for play in PLAYS]))
    done = command("diagnose", "--traces", file, "--replay", f"{ROOT}/tests/depot.py:{env}", *flags)
    assert (done.returncode > 0, done.stdout) == (True, "")
    assert error in done.stderr


@pytest.mark.outside
def test_gpt_4os_failures_on_tau_bench_are_repaired(tmp_path):
    data = need(os.environ.get("ENVRIG_TEST_TAU_BENCH"), "set ENVRIG_TEST_TAU_BENCH")
    trials = json.loads(Path(data, "trajectories.json").read_bytes())
    (file := tmp_path / "trials.json").write_text(
        json.dumps([t for t in trials if t["task_id"] in (6, 39, 44)])
    )
    env = f"{ROOT}/benchmarks/tau_references/airline.py:TauAirline"
    flags = "--replay", env, "--data", data, "--option", "dialogue=true"
    report = json.loads(command("diagnose", "--json", "--traces", file, *flags).stdout)
    assert len(report["repairs"]) == report["episodes"] - report["successes"] == 8
    assert {weakness["meaning"] for weakness in report["weaknesses"]} >= {
        "Calls `cancel_reservation` when it should not.",
        "Gives `update_reservation_flights` the wrong `flights`.",
        "Its text in `respond` lacks what the verifier looks for.",
    }
