import json

import pytest

from handrail.cli import main
from tests.forge.server import LABELLED, TOKEN, TOKEN_VARIABLES, Forge
from tests.scripting import FIX, write_script
from tests.support import git

HOSTS = "GITHUB_SERVER_URL GH_HOST GITLAB_HOST CI_SERVER_URL GITHUB_ENTERPRISE_TOKEN".split()


@pytest.fixture(autouse=True)
def no_real_tokens(monkeypatch, tmp_path):
    for name in [*TOKEN_VARIABLES, *HOSTS]:
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("MY_PASS", TOKEN)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def no_terminal(monkeypatch):
    """The developer may be running the tests at one."""
    monkeypatch.setattr("handrail.cli.terminal.has_terminal", lambda: False)


@pytest.fixture(params=["github", "gitlab"])
def forge(request, project, tmp_path):
    with Forge(request.param, tmp_path / "hosted") as server:
        git(tmp_path, "clone", "-q", "--bare", project, server.bare)
        yield server


@pytest.fixture
def fix(forge, bwrap, tmp_path, capsys):
    """Runs `handrail fix` on the forge's issue. Returns the exit status and the output."""

    def run(*flags, token=True, actions=("env; cat .git/config", FIX, "submit")):
        model = write_script(tmp_path / "fix.traj", *actions)
        usual = [f"--sandbox={bwrap}", f"--model={model}", f"--out={tmp_path}/run"]
        if token:
            usual.append("--token-env=MY_PASS")
        status = main(["fix", forge.issue_url, *usual, *flags])
        return status, "".join(capsys.readouterr())

    return run


@pytest.fixture
def waits(monkeypatch):
    """The seconds of each wait for the forge, none of which takes any time."""
    seconds = []
    monkeypatch.setattr("handrail.forge.api.sleep", seconds.append)
    return seconds


@pytest.fixture
def label(forge, tmp_path):
    """Labels the issue as it now is. Returns the variables of the job that this sets off."""

    def run():
        event = {"action": "labeled", "issue": forge.issue() | {"updated_at": LABELLED}}
        (tmp_path / "event.json").write_text(json.dumps(event))
        return {
            "GITHUB_ACTIONS": "true",
            "GITHUB_EVENT_PATH": str(tmp_path / "event.json"),
            "GITHUB_STEP_SUMMARY": str(tmp_path / "summary.md"),
            "GITHUB_SERVER_URL": forge.site,
            "GITHUB_REPOSITORY": forge.project,
            "GITHUB_RUN_ID": "5",
            "GITLAB_HOST": forge.site,
        }

    return run
