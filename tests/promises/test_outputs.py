"""The exit statuses and JSON keys that the manual shows, from the real commands."""

import json
import tempfile

import pytest

from tests.evaluation.support import GOLD, eval_arguments, lines, own_tasks, solve, write_lines
from tests.promises.test_python import RESULT_FIELDS
from tests.scripting import FIX, bash, cli, model_flags
from tests.servers import ScriptedServer

pytestmark = pytest.mark.slow

STATES = ("resolved", "unresolved", "error", "broken", "incomplete")
REPORT_KEYS = [
    *(f"{state}_{kind}" for state in STATES for kind in ("ids", "instances")),
    *"format empty_patch_ids reasons resolve_rate cost replayed".split(),
    *"graded_resolve_rate spent estimated".split(),
]


def assert_keys(found, keys):
    """A later release may add keys."""
    assert sorted(set(keys.split() if isinstance(keys, str) else keys) - set(found)) == []


def printed(*arguments):
    done = cli(*arguments)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[0] if arguments[0] == "export" else done.stdout)


def fix(project, run, script, *flags):
    with ScriptedServer("chat", script) as server:
        usual = ["--repo", project, "--out", run, "--sandbox=host", "--set=model.retries=0"]
        return cli("fix", "add is wrong", *usual, *model_flags(server), *flags).returncode


@pytest.mark.parametrize(
    ("script", "flags", "status", "stop_reason"),
    [
        ([bash("submit")], [], 1, "submitted"),
        ([bash(FIX)], ["--max-steps=1"], 1, "step_limit"),
        ([], ["--setup=false"], 2, "bad_input"),
        ([], [], 3, "provider_error"),
    ],
)
def test_a_fix_that_gives_no_patch(project, tmp_path, script, flags, status, stop_reason):
    assert fix(project, tmp_path / "run", script, *flags) == status
    assert json.loads((tmp_path / "run/result.json").read_text())["stop_reason"] == stop_reason


@pytest.mark.parametrize("command", ["fix", "eval", "grade", "resume", "fork", "check"])
def test_bad_usage(command):
    assert cli(command, "--no-such-flag").returncode == 2


def test_a_run_and_what_reads_it(project, tmp_path):
    run = tmp_path / "run"
    assert fix(project, run, [bash(FIX), bash("submit")]) == 0
    result = json.loads((run / "result.json").read_text())
    assert_keys(result, ["format", *RESULT_FIELDS])
    assert_keys(result["usage"], "input cached written output reasoning")
    events = lines(run / "events.jsonl")
    assert_keys(events[0], "format")
    for event in events:
        assert_keys(event, "type time")
    analysis = printed("analyze", run, "--json")
    assert_keys(analysis, "runs steps edits shell_edits rejected_edits resolved by_run effort")
    assert_keys(analysis, "actions_by_turn phases openings sequences recovery localisation")
    assert_keys(analysis, "stop_reasons failures pass_at_k limits")
    example = printed("export", run, "--format=sft")
    assert_keys(example, "messages tools metadata")
    assert_keys(example["metadata"], "exact")
    assert_keys(printed("export", run, "--format=atif")["extra"], "handrail")
    checks = {"true": 0, "grep 'a - b' calc.py": 1, "absent-program": 3}
    for command, status in checks.items():
        done = cli("check", run, "--sandbox=host", "--json", "--test", command)
        assert done.returncode == status
        evidence = json.loads(done.stdout)
        assert_keys(evidence, "verdict command regressed silenced rewritten fixed tests_new_code")
        assert_keys(evidence, "passes_anyway removed failing flaky cause details tests_run")
        assert_keys(evidence, "left_out notes seconds")
    assert cli("diff", run).stdout == (run / "patch.diff").read_text()
    assert cli("apply", run).returncode == 0


def test_a_batch_and_what_reads_it(tmp_path, bwrap):
    tasks, out = own_tasks(tmp_path, "one"), tmp_path / "batch"
    with ScriptedServer("chat", solve) as server:
        assert cli(*eval_arguments(tasks, server, out)).returncode == 0
    assert_keys(json.loads((out / "report.json").read_text()), REPORT_KEYS)
    assert_keys(json.loads((out / "config.json").read_text()), "format")
    assert_keys(lines(out / "results.jsonl")[0], "id status reason stop_reason steps cost patch")
    assert_keys(lines(out / "preds.jsonl")[0], "instance_id model_patch model_name_or_path")
    assert (out / "runs/one/tests.log").exists()
    comparison = printed("compare", out, "--json")
    assert_keys(comparison, "configurations pairs")
    [row] = comparison["configurations"]
    assert_keys(row, "name resolve_rate interval pass_at_k cost_per_task cost_per_resolved")


def test_a_batch_that_stops_early(tmp_path, bwrap):
    tasks = own_tasks(tmp_path, "one", "two")
    flags = ["--workers=1", "--budget=0.001", "--set=model.prices={input=1000, output=1000}"]
    with ScriptedServer("chat", solve) as server:
        assert cli(*eval_arguments(tasks, server, tmp_path / "batch", *flags)).returncode == 1


@pytest.mark.parametrize(("more", "status"), [({}, 0), ({"setup": "false"}, 3)])
def test_grade(tmp_path, bwrap, more, status):
    tasks = own_tasks(tmp_path, {"id": "one", **more})
    prediction = {"instance_id": "one", "model_patch": GOLD, "model_name_or_path": "mine"}
    predictions = write_lines(tmp_path / "predictions.jsonl", [prediction])
    assert cli("grade", tasks, predictions, "--out", tmp_path / "out").returncode == status
    assert_keys(json.loads((tmp_path / "out/report.json").read_text()), REPORT_KEYS)


@pytest.mark.parametrize("action", [FIX, "true"])
def test_a_session(tmp_path, monkeypatch, bwrap, action):
    flags = ["--dataset", own_tasks(tmp_path, "one"), "--task=one", "--out", tmp_path / "run"]
    with tempfile.TemporaryDirectory(dir="/tmp") as sockets:  # a socket's path must be short
        monkeypatch.setenv("XDG_RUNTIME_DIR", sockets)
        id = cli("session", "start", *flags).stdout.strip()
        try:
            assert cli("session", "run", id, "(exit 7)").returncode == 7
            assert cli("session", "run", id, action).returncode == 0
            assert (cli("session", "grade", id).returncode == 0) == (action == FIX)
        finally:
            cli("session", "stop", id)
    assert_keys(json.loads((tmp_path / "run/report.json").read_text()), "resolved_ids")
    assert (tmp_path / "run/tests.log").exists()
