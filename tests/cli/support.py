"""Runs the command line in this process, with scripted replies."""

import json

from handrail.cli import main
from handrail.runs import catalogue
from tests.scripting import bash, model_flags
from tests.servers import ScriptedServer

FIX_ADD = "sed -i 's/a - b/a + b/' calc.py"
FIX_HALF = "sed -i 's|a / 3|a / 2|' calc.py"


def work(command, *actions, status=0, sandbox="host"):
    """Returns the server, which has the requests."""
    with ScriptedServer("chat", [bash(action) for action in actions]) as server:
        assert main([*command, f"--sandbox={sandbox}", *model_flags(server)]) == status
    assert not server.violations
    return server


def fix(*actions, issue="add is wrong", flags=(), **more):
    return work(["fix", issue, *flags], *actions, **more)


def follow_up(hint, *actions, **more):
    return work(["resume", "--hint", hint], *actions, **more)


def latest():
    return catalogue.known_runs(None)[0]


def result():
    return json.loads((latest() / "result.json").read_text())
