"""Helpers for tests that run the agent against a scripted server."""

import json
import subprocess
import sys

import handrail
from handrail.runs.folder import RunFolder
from handrail.runs.log import read_events
from tests.servers import Say, ScriptedServer

PROJECT = {"calc.py": "def add(a, b):\n    return a - b\n"}
FIX = "open calc.py && edit 2:2\n    return a + b\nend_of_edit"
CHECK = "python3 -c 'import calc; assert calc.add(1, 2) == 3, \"wrong sum\"'"
HANDRAIL = [sys.executable, "-m", "handrail"]


def bash(*actions, **more):
    return Say("Next.", calls=[("bash", {"command": action}) for action in actions], **more)


def fenced(action, **more):
    return Say(f"Next.\n```\n{action}\n```", **more)


def model_settings(server):
    return {"model.name": server.model, "model.base_url": server.url, "model.api": server.protocol}


def model_flags(server):
    return ["--model", server.model, "--base-url", server.url, f"--set=model.api={server.protocol}"]


def dotted(settings):
    return {key.replace("__", "."): value for key, value in settings.items()}


def fix_with(
    script, repo, protocol="chat", preset="default", sandbox="host", server=(), **settings
):
    """Returns the result, and the server that saw the requests."""
    with ScriptedServer(protocol, script, **dict(server)) as scripted:
        chosen = model_settings(scripted) | dotted(settings)
        result = handrail.fix("add is wrong", repo, preset=preset, sandbox=sandbox, settings=chosen)
    assert not scripted.violations
    return result, scripted


def patch_at(run, step=None):
    return RunFolder.open(run).patch(step)


def events_of(run, kind):
    return [event for event in read_events(run) if event.type == kind]


def sent(server, index=-1):
    """A request as text to search."""
    return json.dumps(server.requests[index].body, ensure_ascii=False)


def cli(*arguments, **more):
    command = [*HANDRAIL, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, **more)


def write_script(path, *actions, root="/recorded"):
    """A SWE-agent trajectory to replay. Returns the name of the model that does so."""
    state = json.dumps({"working_dir": root})
    steps = [{"thought": "Next.", "action": action, "state": state} for action in actions]
    path.write_text(json.dumps({"trajectory": steps}))
    return f"replay/{path}"


def launch(server, project, run, *more, sandbox="host"):
    arguments = ["fix", "the issue", "--repo", project, "--out", run, "--sandbox", sandbox, *more]
    return subprocess.Popen(
        [*HANDRAIL, *arguments, *model_flags(server)], stdout=subprocess.DEVNULL
    )
