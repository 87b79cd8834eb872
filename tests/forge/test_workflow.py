"""Handrail as a step of a job in GitHub Actions."""

import io
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from handrail.cli.workflow_commands import guard_output
from tests.forge.server import TOKEN
from tests.scripting import FIX, bash, cli, write_script
from tests.servers import ScriptedServer, Status
from tests.support import git, write

pytestmark = pytest.mark.slow

WORKFLOW = Path(__file__).parents[2] / "examples/fix-labelled-issue.yml"
COMMANDS = "::error::a\n  ::stop-commands::b\nc ##[error]d\r::add-mask::e\n"


def obeyed(output):
    """The lines that the runner would take for commands, by its ActionCommand.cs."""
    rows = re.split(r"[\r\n]", output)
    return [row for row in rows if row.lstrip().startswith("::") or "##[" in row]


def test_the_example_through_label_failure_rerun_and_success(forge, label, bwrap, tmp_path):
    workflow = yaml.safe_load(WORKFLOW.read_text())
    assert set(workflow["permissions"].values()) == {"write"}
    [step] = [
        each for each in workflow["jobs"]["fix"]["steps"] if "ISSUE_URL" in each.get("env", ())
    ]
    context = {
        "${{ secrets.ANTHROPIC_API_KEY }}": "scripted-key",
        "${{ github.token }}": TOKEN,
        "${{ github.event.issue.html_url }}": forge.issue_url,
    }
    env = os.environ | label() | {name: context[value] for name, value in step["env"].items()}
    forge.private, forge.is_app = True, forge.kind == "github"
    if forge.kind == "gitlab":
        env["GITLAB_TOKEN"] = env.pop("GITHUB_TOKEN")

    def job(name, script):
        """Returns the exit status, the number of requests to the model, and the summary."""
        checkout, summary = tmp_path / name / "checkout", tmp_path / name / "summary.md"
        git(tmp_path, "clone", "-q", "--depth=1", f"file://{forge.bare}", checkout)
        git(checkout, "remote", "set-url", "origin", f"{forge.site}/{forge.project}")
        own = {"RUNNER_TEMP": str(tmp_path / name), "GITHUB_STEP_SUMMARY": str(summary)}
        with ScriptedServer("messages", script) as server:
            own["ANTHROPIC_BASE_URL"] = server.url
            command = ["bash", "-e", "-c", step["run"]]
            done = subprocess.run(command, cwd=checkout, env=env | own, capture_output=True)
        print(done.stdout.decode(), done.stderr.decode())
        assert "Handrail has started" not in str([each.body for each in server.requests])
        return done.returncode, len(server.requests), summary.read_text()

    status, _, summary = job("first", [bash("ls"), Status(401, message="The key is revoked.")])
    [comment] = forge.written
    assert (status, forge.drafts, "revoked" in summary) == (3, [], True)
    assert re.search(r"Stopped by an error \(1 step, .*\$0\.\d+\)", comment["body"])
    assert f"{forge.site}/{forge.project}/actions/runs/5" in comment["body"]

    status, _, summary = job("second", [bash(FIX), bash("submit 'It adds now.'")])
    link, said = f"{forge.site}/drafts/1", comment["body"]
    assert (status, link in summary, "It adds now." in summary) == (0, True, True)
    assert ("Submitted (2 steps" in said, link in said, "error" in said) == (True, True, False)

    status, requests, summary = job("third", [])
    assert (status, requests, link in summary, comment["body"]) == (2, 0, True, said)
    assert (len(forge.drafts), len(forge.written), len(forge.branches())) == (1, 1, 2)


def test_no_command_prints_what_the_runner_would_obey(project, bwrap, tmp_path):
    git(write(project, {"log.txt": COMMANDS + "end\n"}), "add", ".")
    git(project, "commit", "-qm", "Log")
    model = write_script(tmp_path / "fix.traj", "cat log.txt; echo more >> log.txt", "submit")
    fix = ["fix", "issue", f"--model={model}", f"--sandbox={bwrap}", "--no-evidence"]
    job = {"cwd": project, "env": os.environ | {"GITHUB_ACTIONS": "true"}}
    done = cli(*fix, f"--out={tmp_path}/run", "--json", **job)
    assert (done.returncode, "error::a" in done.stderr) == (0, True)
    assert obeyed(done.stdout + done.stderr) == []
    patch = (tmp_path / "run/patch.diff").read_bytes()
    assert json.loads(done.stdout.splitlines()[-1])["patch"].encode() == patch
    done = cli(
        "check", tmp_path / "run", f"--sandbox={bwrap}", "--setup=tr -d '\r' <log.txt; false", **job
    )
    assert "[error]d" not in done.stdout + done.stderr
    assert "error]d" in done.stdout + done.stderr
    assert obeyed(done.stdout + done.stderr) == []

    diff = [sys.executable, "-m", "handrail", "diff", tmp_path / "run"]
    piped = subprocess.check_output(diff, **job)
    assert re.fullmatch(rb"::stop-commands::(\w{32})\n(?s:(.*))::\1::\n", piped)[2] == patch
    subprocess.run(["git", "apply", "--check"], input=piped, cwd=project, check=True)
    with (tmp_path / "saved").open("wb") as file:
        subprocess.run(diff, stdout=file, check=True, **job)
    assert (tmp_path / "saved").read_bytes() == patch


@pytest.mark.parametrize("size", [1, 2, 3, 100])
def test_a_command_that_is_written_in_pieces_stays_text(size, monkeypatch):
    monkeypatch.setattr(sys, "stdout", output := io.StringIO())
    monkeypatch.setattr(sys, "stderr", io.StringIO())
    guard_output()
    text = f"{COMMANDS}test.py::test_a ::b\n"
    for start in range(0, len(text), size):
        sys.stdout.write(text[start : start + size])
    assert (len(obeyed(text)), obeyed(output.getvalue())) == (4, [])
    assert output.getvalue().endswith("\ntest.py::test_a ::b\n")
