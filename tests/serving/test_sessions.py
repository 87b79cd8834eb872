import json
import socket
import subprocess

import pytest

from tests.scripting import FIX, HANDRAIL, cli
from tests.support import eventually, git, make_repo, running

pytestmark = pytest.mark.slow


@pytest.fixture
def start(sockets, tmp_path):
    started = []

    def start_session(*flags):
        done = cli("session", "start", f"--out={tmp_path}/run{len(started)}", *flags)
        assert done.returncode == 0, done.stderr
        started.append(done.stdout.strip())
        return started[-1]

    yield start_session
    for id in started:
        cli("session", "stop", id)


def test_state_lasts_between_calls(start, project, sandbox, sockets, tmp_path, nap):
    id = start("--repo", project, "--sandbox", sandbox)

    def run(*action, **more):
        return cli("session", "run", id, *action, **more)

    assert run(f"sleep {nap} & export A=kept; open calc.py; (exit 7)").returncode == 7
    assert run(input="edit 2:2\n    return a + b\nend_of_edit\n").returncode == 0
    assert run("echo $A").stdout == "kept\n"
    assert run("grep", "-c", "a + b", "calc.py").stdout == "1\n"
    assert "edit START:END" in cli("session", "brief", id).stdout
    assert cli("session", "list").stdout.startswith(f"{id}     4 steps")
    patch = cli("session", "diff", id).stdout
    assert patch.endswith(git(project, "diff").decode().partition("\n---")[2])
    assert "only a session that was started with --task" in cli("session", "grade", id).stderr
    assert [folder.stat().st_mode & 0o777 for folder in sockets.iterdir()] == [0o700]
    assert cli("session", "stop", id).returncode == 0
    assert not running(nap)
    assert cli("diff", tmp_path / "run0", "--at=2").stdout == patch
    assert eventually(lambda: "there is no session" in run("ls").stderr)


def test_a_caller_that_leaves_stops_its_action_and_an_idle_session_ends(
    start, project, tmp_path, nap
):
    id = start("--repo", project, "--sandbox=host", "--idle=3")
    with subprocess.Popen([*HANDRAIL, "session", "run", id, f"touch a; sleep '{nap}'"]) as caller:
        assert eventually(lambda: running(nap))
        caller.kill()
    assert eventually(lambda: not running(nap))
    assert eventually((tmp_path / "run0/result.json").exists)
    assert json.loads((tmp_path / "run0/result.json").read_text())["files"] == ["a"]
    assert cli("session", "list").stdout == ""


@pytest.mark.parametrize(("action", "status"), [(FIX, 0), ("true", 1)])
def test_a_task_is_graded_once(start, tasks, project, tmp_path, bwrap, action, status):
    id = start("--dataset", tasks, "--task", "calc")
    assert "add is wrong" in cli("session", "brief", id).stdout
    assert f"session grade {id}" in cli("session", "run", id, f"{action}\nsubmit").stdout
    assert cli("session", "grade", id).returncode == status
    assert "there is no session" in cli("session", "diff", id).stderr
    report = json.loads((tmp_path / "run0/report.json").read_text())
    assert report["resolved_ids"] == ([] if status else ["calc"])
    assert git(project, "status", "--porcelain") == b""


def test_failures_to_start_are_one_line(sockets, project, tasks):
    cases = {
        "both --dataset and --task": ["--task=calc"],
        "calk": [f"--dataset={tasks}", "--task=calk"],
        "set-up command failed": [f"--repo={project}", "--sandbox=host", "--setup=false"],
    }
    for message, flags in cases.items():
        done = cli("session", "start", *flags)
        assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
        assert message in done.stderr
    next(sockets.iterdir()).chmod(0o755)
    assert "not private" in cli("session", "list").stderr


def test_a_key_in_an_action_is_not_logged(start, project, tmp_path, monkeypatch):
    monkeypatch.setenv("MY_LLM", "made-up-0123456789")
    id = start("--repo", project, "--sandbox=host", "--set=model.api_key_env=MY_LLM")
    assert cli("session", "run", id, "echo made-up-0123456789").returncode == 0
    assert "made-up" not in (tmp_path / "run0/events.jsonl").read_text()


def test_a_caller_that_leaves_before_its_turn_runs_nothing(start, project, sockets, nap):
    id = start("--repo", project, "--sandbox=host")
    with subprocess.Popen([*HANDRAIL, "session", "run", id, f"sleep '{nap}'"]) as first:
        assert eventually(lambda: running(nap))
        with socket.socket(socket.AF_UNIX) as second:
            second.connect(str(next(sockets.glob(f"*/{id}"))))
            second.sendall(b'{"do": "run", "action": "rm calc.py"}\n')
        first.kill()
    assert cli("session", "run", id, "ls").stdout == "calc.py\n"


def test_the_user_learns_what_reaches_the_folder(repo, bwrap, sockets):
    make_repo(repo, {"app/a.py": "", "b.py": ""})
    started = cli("session", "start", "--repo", repo / "app")
    cli("session", "run", id := started.stdout.strip(), "echo 1 > ../b.py")
    assert "were not kept: ../b.py" in cli("session", "stop", id).stderr
    assert f"Each edit reaches {repo / 'app'}" in started.stderr
    for command in ("session", "mcp"):
        assert "edit reaches your folder" in " ".join(cli(command, "--help").stdout.split())


def test_a_diff_is_redacted_and_names_the_exact_one(start, repo, sandbox, tmp_path):
    secret = "ghp_" + "aB3dE6gH9jK2mN5pQ8sT1vW4yZ7cF0iL3oR6"
    make_repo(repo, {"a.py": f"token = '{secret}'\n"})
    id = start("--repo", repo, "--sandbox", sandbox)
    cli("session", "run", id, "echo 'b = 1' >> a.py")
    shown = cli("session", "diff", id)
    assert "+b = 1" in shown.stdout
    assert secret not in shown.stdout
    assert f"handrail diff {tmp_path / 'run0'}" in shown.stderr
    assert secret in cli("diff", tmp_path / "run0").stdout
