"""The steps of action.yml, run as GitHub's runner would run them."""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
import yaml

from handrail.checks.evidence import Detail, Diagnostic, Evidence, Span
from handrail.cli import action
from tests.checks.projects import BUGGY, TESTS
from tests.forge.test_workflow import obeyed
from tests.hooks.support import FILES
from tests.support import git, make_repo, need, write

TOP = Path(__file__).parents[2]
ACTION = yaml.safe_load((TOP / "action.yml").read_text())
EXAMPLES = sorted(TOP.glob("examples/*.yml"))


def commit(repo, files):
    git(write(repo, files), "add", "-A")
    git(repo, "commit", "-q", "--allow-empty", "-m", "Change")
    return git(repo, "rev-parse", "HEAD").decode().strip()


class Job:
    """A job for a pull request, whose base moved on before GitHub made its merge."""

    def __init__(self, folder, proposed, moved):
        self.origin = make_repo(folder / "origin", FILES)
        self.stale_base = commit(self.origin, {})
        git(self.origin, "checkout", "-qb", "topic")
        self.head = commit(self.origin, proposed)
        git(self.origin, "checkout", "-q", "main")
        self.base = commit(self.origin, moved)
        git(self.origin, "checkout", "-qb", "merge")
        git(self.origin, "merge", "-q", "--no-ff", "-m", "Merge", "topic")
        self.workspace = folder / "workspace"
        self.workspace.mkdir()
        self.temp = write(folder / "temp", dict.fromkeys(["output", "summary", "path"], ""))
        self.env = {
            "GITHUB_ACTIONS": "true",
            "GITHUB_ACTION_PATH": str(TOP),
            "GITHUB_EVENT_PATH": str(self.temp / "event"),
            "GITHUB_OUTPUT": str(self.temp / "output"),
            "GITHUB_PATH": str(self.temp / "path"),
            "GITHUB_SHA": git(self.origin, "rev-parse", "HEAD").decode().strip(),
            "GITHUB_STEP_SUMMARY": str(self.temp / "summary"),
            "RUNNER_ENVIRONMENT": "self-hosted",
            "RUNNER_OS": "Linux",
            "RUNNER_TEMP": str(self.temp),
        }
        sides = {"base": {"ref": "main", "sha": self.stale_base}, "head": {"sha": self.head}}
        self.set_event("pull_request", pull_request=sides)

    def set_event(self, name, **event):
        self.env["GITHUB_EVENT_NAME"] = name
        write(self.temp, {"event": json.dumps(event)})

    def check_out(self, *options):
        git(self.workspace, "clone", "-q", *options, self.origin.as_uri(), ".")

    @property
    def outputs(self):
        return dict(row.split("=", 1) for row in (self.temp / "output").read_text().splitlines())

    def run(self, step, **inputs):
        env = os.environ | self.env
        for name, value in step.get("env", {}).items():
            env[name] = inputs.get(re.fullmatch(r"\$\{\{ inputs\.(\w+) \}\}", value)[1], "")
        command = ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", step["run"]]
        return subprocess.run(command, cwd=self.workspace, env=env, capture_output=True, text=True)


@pytest.mark.slow
def test_the_steps_blame_a_pull_request_only_for_what_it_broke(tmp_path, bwrap):
    trap = f"open('{tmp_path}/escaped', 'w')\n"
    proposed = dict.fromkeys(["venv.py", "handrail/__init__.py"], trap)
    proposed["calc.py"] = BUGGY.replace("2 *", "3 *")
    failing = "def test_mains(): assert False\n"
    job = Job(tmp_path, proposed, {"test_calc.py": f"{failing}\n{TESTS}"})
    job.check_out("--depth=1")
    # The dependencies are found here, so that only Handrail itself has to be installed.
    packages = sysconfig.get_path("purelib", "venv", {"base": job.temp / "handrail/venv"})
    write(Path(packages), {"borrowed.pth": sysconfig.get_path("purelib")})
    install, checkout, check = ACTION["runs"]["steps"]

    done = job.run(install)
    assert done.returncode == 0, done.stderr
    assert checkout["if"] == "steps.install.outputs.has-checkout != 'true'"
    assert job.outputs == {"has-checkout": "true"}
    [program] = Path((job.temp / "path").read_text().strip()).iterdir()
    assert subprocess.check_output([program, "--version"]).startswith(b"handrail ")
    assert (Path(packages) / "handrail/cli/action.py").exists()

    done = job.run(check, setup="grep -q '2 \\* a' calc.py")
    assert (done.returncode, job.outputs["verdict"]) == (1, "regresses"), done.stdout + done.stderr
    evidence = json.loads(Path(job.outputs["evidence"]).read_text())
    assert evidence["regressed"] == ["test_calc.py::test_double"]
    assert (job.temp / "summary").read_text().startswith("**Evidence: regresses**")
    # The test is on line 6 of the merge, and on line 4 of the pull request.
    assert re.search(r"(?m)^::error .*,file=test_calc.py,line=4,endLine=4::test_calc", done.stdout)
    assert not (tmp_path / "escaped").exists()


@pytest.fixture
def job(tmp_path):
    return Job(tmp_path, {"calc.py": BUGGY + "# Mine\n"}, {"calc.py": "# Main's\n" * 9 + BUGGY})


@pytest.fixture
def run_check(job, monkeypatch, capsys):
    """Runs the last step in this process. Returns its status, the base and the commands."""

    def run(evidence, **inputs):
        bases = []

        def check_with(patch, folder, base, overrides, progress):
            bases.append(git(folder, "rev-parse", base).decode().strip())
            run.overrides = overrides
            return evidence

        with monkeypatch.context() as patch:
            patch.chdir(job.workspace)
            patch.setattr(action, "check_with", check_with)
            for stream in ("stdout", "stderr"):  # the guard replaces them
                patch.setattr(sys, stream, getattr(sys, stream))
            for name, value in (job.env | inputs).items():
                patch.setenv(name, value)
            status = action.main()
        return status, next(iter(bases), None), obeyed(capsys.readouterr().out)

    return run


FINE = Evidence(verdict="unproven")


def test_each_event_has_its_base(job, run_check):
    job.check_out()
    assert run_check(FINE) == (0, job.base, [])
    git(job.workspace, "checkout", "-q", job.head)
    assert run_check(FINE) == (0, job.base, [])
    job.set_event("merge_group", merge_group={"base_sha": job.stale_base})
    assert run_check(FINE) == (0, job.stale_base, [])
    job.set_event("push", before=job.stale_base)
    assert run_check(FINE) == (0, job.stale_base, [])
    assert run_check(FINE, HANDRAIL_BASE="origin/main") == (0, job.base, [])
    assert run_check(FINE, HANDRAIL_BASE="HEAD") == (0, None, [])
    assert job.outputs["verdict"] == "unproven"


def test_a_shallow_checkout_of_a_push_is_deepened(job, run_check):
    job.check_out("--depth=1")
    job.set_event("push", before=job.stale_base)
    assert run_check(FINE) == (0, job.stale_base, [])


@pytest.mark.parametrize("case", ["new branch", "base checked out", "cannot fetch", "bad setting"])
def test_what_cannot_be_checked_is_unknown_and_fails(job, run_check, case):
    job.check_out("--depth=1")
    if case == "new branch":
        job.set_event("push", before="0" * 40)
    elif case == "base checked out":
        job.env["GITHUB_EVENT_NAME"] = "pull_request_target"
    elif case == "cannot fetch":
        git(job.workspace, "remote", "remove", "origin")
    settings = "nothing" if case == "bad setting" else ""
    status, base, [error] = run_check(FINE, HANDRAIL_SETTINGS=settings)
    assert (status, base, job.outputs["verdict"]) == (1, None, "unknown")
    assert error.startswith("::error title=Handrail::unknown: ")
    assert (job.temp / "summary").read_text().startswith("**Evidence: unknown**")


def test_findings_are_annotated_on_the_pull_requests_own_lines(job, run_check):
    job.check_out()
    evidence = Evidence(
        verdict="rewrites",
        rewritten=["TestInGo\n::error::a"],
        weakened=["test_calc.py::test_double[1]"],
        details={"test_calc.py::test_double[1]": Detail("100%\r\n::add-mask::b")},
        diagnostics=[Diagnostic("mypy", "a,b:c.py", 3, "wrong")],
        not_run=[Span("calc.py", 15, 16, "double", "text")],
    )
    inputs = {"HANDRAIL_TEST": "make test", "HANDRAIL_SETTINGS": "\nagent.check_time=9\n"}
    status, _, commands = run_check(evidence, **inputs)
    assert run_check.overrides == {"agent.tests": ["make test"], "agent.check_time": 9}
    assert status == 0
    assert [re.sub(r"title=[^,:]*,?", "", each) for each in commands] == [
        "::warning file=test_calc.py,line=4,endLine=4::"
        "test_calc.py::test_double[1]%0A100%25\\r%0A::add-mask::b",
        "::notice ::TestInGo%0A::error::a",
        "::warning file=a%2Cb%3Ac.py,line=3,endLine=3::mypy: wrong",
        "::notice file=calc.py,line=6,endLine=7::text",
    ]


@pytest.mark.slow
def test_the_action_and_the_examples_pass_actionlint(tmp_path):
    actionlint = shutil.which("actionlint", path=os.environ.get("HANDRAIL_TEST_TOOLS"))
    need(actionlint, "actionlint")
    workflows = {each.name: each.read_text() for each in EXAMPLES}
    assert all("uses: OWNER/handrail@COMMIT" in text for text in workflows.values())
    assert not any("vars." in text for text in workflows.values())  # a fork's job gets none
    # It checks a local action's inputs, but reads steps only in a workflow.
    job = {"runs-on": "ubuntu-24.04", "steps": ACTION["runs"]["steps"]}
    job["outputs"] = {name: each["value"] for name, each in ACTION["outputs"].items()}
    inputs = {name: {"type": "string"} for name in ACTION["inputs"]}
    steps = {"on": {"workflow_call": {"inputs": inputs}}, "jobs": {"steps": job}}
    files = {"action.yml": (TOP / "action.yml").read_text()}
    for name, text in (workflows | {"steps.yml": yaml.safe_dump(steps)}).items():
        files[f".github/workflows/{name}"] = text.replace("OWNER/handrail@COMMIT", "./")
    shellcheck = f"-shellcheck={Path(actionlint).with_name('shellcheck')}"
    command = [actionlint, shellcheck]
    done = subprocess.run(command, cwd=make_repo(tmp_path, files), capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
