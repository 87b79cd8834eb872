import json
import os
import subprocess
from pathlib import Path

import pytest

from handrail.messages import Usage
from tests.scripting import FIX, bash, sent
from tests.servers import ScriptedServer
from tests.support import git, need

KEY = "sk-0123456789abcdef"


@pytest.mark.slow
@pytest.mark.parametrize("url_from", ["flags", "OPENAI_BASE_URL", "OPENAI_API_BASE"])
def test_harbor_installs_and_runs_the_agent(project, tmp_path, bwrap, url_from):
    python = os.environ.get("HANDRAIL_TEST_HARBOR_PYTHON")
    need(python, "a Python with harbor and handrail, named by HANDRAIL_TEST_HARBOR_PYTHON")
    usage = Usage(input=100, cached=60, output=7)
    script = [bash("pwd; env", usage=usage), bash(FIX, usage=usage), bash("submit", usage=usage)]
    with ScriptedServer("chat", script) as server, ScriptedServer("chat", []) as of_image:
        options = {"model_name": server.model, "image_env": {"OPENAI_BASE_URL": of_image.url}}
        if url_from == "flags":
            options |= {"key_env": "MY_PASS", "flags": f"--base-url {server.url}"}
            options["extra_env"] = {"MY_PASS": KEY}
        else:
            options["flags"] = "--set=model.api=chat"
            options["extra_env"] = {"OPENAI_API_KEY": KEY, url_from: server.url}
        trial = Path(__file__).with_name("harbor_trial.py")
        output = subprocess.check_output([python, trial, tmp_path, project, json.dumps(options)])
    assert not of_image.requests
    context = json.loads(output.splitlines()[-1])
    assert [context[f"n_{kind}_tokens"] for kind in ("input", "cache", "output")] == [300, 180, 21]
    assert git(project, "status", "--porcelain") == b" M calc.py\n"
    assert "$(touch injected) 'quoted'" in sent(server, 0)
    assert "FROM_IMAGE=yes" in sent(server)
    assert "MY_PASS" not in sent(server)
    assert server.requests[0].headers["authorization"] == f"Bearer {KEY}"
    assert of_image.url not in sent(server)
