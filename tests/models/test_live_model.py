"""A real model behind a real compatible server: however badly it does, the run ends cleanly."""

import json
import os
import subprocess
import sys
from contextlib import closing

import pytest

from handrail.config.model import ModelSettings
from handrail.errors import ContextOverflow
from handrail.messages import Message
from tests.models.conversation import connect

URL = os.environ.get("HANDRAIL_LIVE_BASE_URL")
NAME = os.environ.get("HANDRAIL_LIVE_MODEL")

pytestmark = [
    pytest.mark.live_model,
    pytest.mark.skipif(not (URL and NAME), reason="set HANDRAIL_LIVE_BASE_URL and _MODEL"),
]


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_a_run_ends_cleanly(tmp_path, preset):
    repo, run = tmp_path / "repo", tmp_path / "run"
    repo.mkdir()
    (repo / "calc.py").write_text("def add(a, b):\n    return a - b\n")
    command = [sys.executable, "-m", "handrail", "fix", "add(1, 2) in calc.py should return 3"]
    command += ["--repo", repo, "--model", f"openai/{NAME}", "--base-url", URL, "--out", run]
    command += ["--preset", preset, "--sandbox", "host", "--max-steps", "3"]
    done = subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=900
    )
    assert done.returncode in (0, 1), done.stdout + done.stderr
    assert "Traceback" not in done.stderr
    assert json.loads((run / "result.json").read_text())["stop_reason"]
    assert (run / "patch.diff").is_file()


def test_the_server_reports_usage_and_overflow():
    settings = ModelSettings(name=f"openai/{NAME}", base_url=URL, max_output_tokens=2)
    with closing(connect(settings)) as model:
        reply = model.complete([Message("user", "Tell a long story.")], [])
        assert reply.cut_off and reply.usage.output == 2
        with pytest.raises(ContextOverflow):
            model.complete([Message("user", "word 1 " * 200_000)], [])
