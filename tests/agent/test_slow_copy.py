"""The time limit and SIGTERM end a copy of the project that would take minutes."""

import json
import os
import shutil

import pytest

from tests.scripting import bash, launch
from tests.servers import ScriptedServer
from tests.support import eventually, running

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("program", "word", "reason"),
    [("tar", "-c", "time_limit"), ("tar", "-c", "interrupted"), ("git", "ls-files", "time_limit")],
)
def test_it_is_stopped(project, tmp_path, sandbox, nap, monkeypatch, program, word, reason):
    slow = tmp_path / "bin" / program
    slow.parent.mkdir()
    slow.write_text(
        f'#!/bin/sh\ncase " $* " in *" {word} "*) sleep {nap};; esac\n'
        f'exec {shutil.which(program)} "$@"\n'
    )
    slow.chmod(0o755)
    monkeypatch.setenv("PATH", f"{slow.parent}:{os.environ['PATH']}")
    run = tmp_path / "run"
    flags = ["--max-time=2"] if reason == "time_limit" else []
    with ScriptedServer("chat", [bash("true")]) as server:
        process = launch(server, project, run, *flags, sandbox=sandbox)
        try:
            if reason == "interrupted":
                assert eventually(lambda: running(nap), 60)
                process.terminate()
            assert process.wait(60) == 1
        finally:
            process.kill()
    assert json.loads((run / "result.json").read_text())["stop_reason"] == reason
    assert not running(nap)
