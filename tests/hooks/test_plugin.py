"""The plugin, in the real Claude Code and Codex."""

import json
import os
import subprocess
import sys

import pytest

from tests.hooks.agent_trial import TOP
from tests.hooks.support import FILES
from tests.support import make_repo, need, need_program, write


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["claude", "codex"])
def test_an_agent_that_breaks_a_test_is_sent_back_and_then_let_go(agent, repo, tmp_path, bwrap):
    programs = os.environ.get("HANDRAIL_TEST_AGENTS")
    need(programs, "HANDRAIL_TEST_AGENTS, a folder with the programs of .ci/agents.txt")
    (home := tmp_path / "home").mkdir()
    env = {"HOME": str(home), "PATH": f"{programs}:{os.environ['PATH']}", "PYTHONPATH": str(TOP)}
    offline = [need_program("bwrap"), "--dev-bind", "/", "/", "--unshare-net", "--die-with-parent"]
    command = [*offline, sys.executable, "-m", "tests.hooks.agent_trial", agent]
    printed = subprocess.check_output(command, cwd=make_repo(repo, FILES), env=env, timeout=300)
    seen = json.loads(printed)
    assert seen["violations"] == []
    sent_back = ["Its report follows" in request for request in seen["requests"]]
    assert sent_back == [False, False, True, True]
    assert "|   test_calc.py::test_double" in seen["requests"][2]
    assert "handrail:check" in seen["requests"][0]
    assert "Mended." in seen["out"]
    # `codex exec --json` does not print the line for the user.
    assert agent == "codex" or "Handrail: fixes: " in seen["out"]
    [record] = home.glob(".local/state/handrail/hooks/*/record.json")
    assert json.loads(record.read_text())["handed_back"] == []


@pytest.mark.parametrize("event", ["SessionStart", "Stop"])
@pytest.mark.parametrize("installed", [{}, {"handrail": "#!/bin/sh\nexit 2\n"}])
def test_a_missing_or_older_handrail_is_told_and_does_not_block(event, installed, tmp_path):
    for program in write(tmp_path, installed).iterdir():
        program.chmod(0o755)
    [group] = json.loads((TOP / "plugin/hooks/hooks.json").read_text())["hooks"][event]
    [hook] = group["hooks"]
    printed = subprocess.check_output(hook["command"], shell=True, env={"PATH": str(tmp_path)})
    assert list(json.loads(printed)) == ["systemMessage"]
