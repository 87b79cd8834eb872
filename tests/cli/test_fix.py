import json
import re
import shlex
import signal
import subprocess

import pytest

from handrail.cli import main
from tests.scripting import FIX, HANDRAIL, bash, cli, events_of, model_flags, write_script
from tests.servers import ScriptedServer, Status
from tests.support import eventually, git, running, write


@pytest.fixture
def fixing(project, tmp_path):
    model = write_script(tmp_path / "fix.traj", FIX, "submit")
    return ["--repo", str(project), "--sandbox", "host", "--model", model]


def test_the_printed_command_applies_the_patch(project, tmp_path, sandbox):
    model = write_script(tmp_path / "fix.traj", "# [red]\x1b[2J\necho hi", FIX, "submit")
    (project / "sub").mkdir()
    done = cli("fix", "-", "--model", model, "--sandbox", sandbox, cwd=project / "sub", input="bug")
    assert done.returncode == 0
    assert "\x1b" not in done.stdout
    assert "[red]\\x1b[2J" in done.stdout
    assert "\n+    return a + b\n" in done.stdout
    assert git(project, "status", "--porcelain") == b""
    _, verb, run = shlex.split(done.stdout.splitlines()[-1].partition(": ")[2])
    assert cli(verb, run).returncode == 0
    assert git(project, "status", "--porcelain") == b" M calc.py\n"


def test_exit_statuses(project, tmp_path):
    cases = [
        ([bash("submit")], 1, "submitted"),
        ([bash(FIX), bash("ls")], 1, "step_limit"),
        ([bash(FIX), Status(401)], 3, "provider_error"),
        ([bash(FIX), bash("submit")], 0, "submitted"),
    ]
    for number, (script, status, reason) in enumerate(cases):
        run = tmp_path / f"run{number}"
        with ScriptedServer("chat", script) as server:
            flags = [
                f"--repo={project}",
                f"--out={run}",
                "--sandbox=host",
                "--max-steps=2",
                "--apply",
            ]
            assert main(["fix", "a bug", *flags, *model_flags(server)]) == status
        assert json.loads((run / "result.json").read_text())["stop_reason"] == reason
        assert ("a + b" in (project / "calc.py").read_text()) == (status == 0)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["isue.md"], "there is no file isue.md"),
        (["docs/my issue.txt"], "there is no file"),
        (["ftp://example.com/1"], "only a URL"),
        (["."], "is a folder"),
        (["  "], "empty"),
        (["x" * 200_001], "over the limit"),
        (["wide.txt"], "not UTF-8"),
        (["bug", "--repo", "nowhere"], "not a folder"),
        (["bug", "--out", "."], "not empty"),
        (["bug", "--out", "wide.txt"], "cannot make the folder"),
        (["bug", "--max-steps", "0"], "greater than 0"),
        (["bug", "--max-cost", "lots"], "valid number"),
        (["bug", "--set", "limits.step=3"], "limits.steps"),
        (["bug", "--set", "steps"], "KEY=VALUE"),
        (["bug", "--preset", "papre"], "paper"),
        (["bug", "--sandbox", "vm"], "use auto, host"),
        (["bug", "--model", "gpt"], "openai/NAME"),
        (["bug", "--model", "anthropic/claude-x"], "ANTHROPIC_API_KEY"),
        (["bug", "--model", "replay/wide.txt"], "wide.txt is not JSON"),
        (["bug", "--setup", "echo broken; false"], "set-up command failed with status 1: broken"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_input_gets_one_line(fixing, tmp_path, monkeypatch, capsys, arguments, message):
    monkeypatch.chdir(write(tmp_path, {"wide.txt": "bug".encode("utf-16")}))
    assert main(["fix", *fixing, *arguments]) == 2
    error = capsys.readouterr().err
    assert message in error
    assert error.count("\n") == 1


def test_an_issue_is_text_or_a_file_however_saved(fixing, tmp_path):
    file = (
        write(tmp_path, {"issue.md": b"\xef\xbb\xbfadd is wrong\r\nin src/calc.py\r\n"})
        / "issue.md"
    )
    for name, issue in [("a", str(file)), ("b", "add is wrong\nin src/calc.py")]:
        assert main(["fix", issue, *fixing, "--out", str(tmp_path / name)]) == 0
        assert events_of(tmp_path / name, "started")[0].issue == "add is wrong\nin src/calc.py"


def test_a_false_start_does_not_spoil_the_folder(fixing, tmp_path):
    command = ["fix", "bug", *fixing, "--out", str(tmp_path / "run")]
    assert [main([*command, *more]) for more in (["--setup", "false"], [], [])] == [2, 0, 2]


def test_with_no_model_or_sandbox_it_says_what_to_do(project, fixing, monkeypatch, capsys):
    assert main(["fix", "bug", "--repo", str(project)]) == 2
    assert "export ANTHROPIC_API_KEY" in capsys.readouterr().err
    monkeypatch.setattr("handrail.sandbox.kinds.why_unusable", lambda: "it is absent")
    monkeypatch.setattr("handrail.sandbox.kinds.why_unsafe", lambda: "it is too old")
    assert main(["fix", "bug", *fixing, "--sandbox", "auto"]) == 3
    assert "use --sandbox host" in capsys.readouterr().err


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_the_run_with_its_patch(fixing, tmp_path, nap, number):
    model, run = write_script(tmp_path / "slow.traj", f"{FIX}\nsleep {nap}"), tmp_path / "run"
    command = [*HANDRAIL, "fix", "bug", *fixing, "--model", model, "--out", run]
    with subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True) as process:
        assert eventually(lambda: running(nap))
        process.send_signal(number)
        assert b"handrail resume" in process.communicate()[0]
    assert process.returncode == 1
    assert b"a + b" in (run / "patch.diff").read_bytes()
    assert not running(nap)


def test_the_time_limit(fixing, tmp_path):
    model = write_script(tmp_path / "slow.traj", "sleep 99", "submit")
    assert (
        main(["fix", "bug", *fixing, f"--model={model}", "--max-time=1", f"--out={tmp_path}/r"])
        == 1
    )
    assert events_of(tmp_path / "r", "stopped")[0].reason == "time_limit"
    assert all("time limit" in event.footer for event in events_of(tmp_path / "r", "observed"))


def test_the_demo(sandbox):
    done = cli("demo", "--sandbox", sandbox)
    assert done.returncode == 0
    assert re.search(r"(?s)This is a replay.*Evidence: regresses.*Evidence: fixes", done.stdout)
    assert re.search(r"(?s)Not run \(1\).*bills.py:13, in split\s+return \[-share", done.stdout)


def test_the_demo_with_a_model(capsys):
    mend = "sed -i '13s,\\[.*,[share + (n < cents % people) for n in range(people)],' *s.py"
    with ScriptedServer("chat", [bash(mend), bash("submit")]) as server:
        assert main(["demo", "--sandbox=host", *model_flags(server)]) == 0
    assert "replay" not in capsys.readouterr().out


def test_the_doctor(capsys):
    assert main(["doctor", "--sandbox=host"]) == 1
    assert re.search(
        r"(?s)ok +git.*runs commands.*MISSING model +No model", capsys.readouterr().out
    )
    with ScriptedServer("chat", [bash("ready"), Status(404)]) as server:
        assert [main(["doctor", "--sandbox=host", *model_flags(server)]) for _ in "ab"] == [0, 1]


def test_a_failed_check_is_not_forgotten_at_a_limit(project, tmp_path):
    model = write_script(tmp_path / "script.traj", "echo '# no' >> calc.py", "submit")
    flags = ["--sandbox=host", "--max-steps=2", "--verify=false", f"--out={tmp_path}/run"]
    done = cli("fix", "issue", f"--repo={project}", f"--model={model}", *flags)
    assert "The check fails with this patch" in done.stdout + done.stderr
    assert "last check failed" in cli("apply", tmp_path / "run").stdout
