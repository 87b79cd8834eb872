"""Attempts that share a budget are runs of their own, and one run to every command."""

import json

import pytest

import handrail
from handrail.agent.attempts import furthest
from handrail.analysis.reading import read_transcript
from handrail.cli import main
from handrail.runs.catalogue import Overview
from tests.scripting import CHECK, FIX, bash, dotted, launch, model_settings, patch_at, sent
from tests.servers import ScriptedServer
from tests.support import eventually

SETTINGS = dotted({"agent__verify": CHECK, "agent__verify_retries": 0, "agent__attempts": 3})
SETTINGS["agent.evidence"] = False
WRONG = bash("echo '# first try' >> calc.py; submit")


@pytest.mark.parametrize(
    ("endings", "winner"),
    [
        ([("verify_failed", "a"), ("submitted", "base")], 2),
        ([("verify_failed", "a"), ("verify_failed", "b"), ("step_limit", "c")], 2),
        ([("repetition", "a"), ("step_limit", "b")], 2),
        ([("repetition", "a"), ("verify_failed", "base"), ("interrupted", "")], 1),
    ],
)
def test_the_attempt_that_got_furthest(endings, winner):
    assert furthest(endings, "base") == winner


def test_they_stop_at_one_limit_and_go_on_as_one_run(project):
    script = [WRONG, bash(FIX), bash("submit"), bash("submit")]
    with ScriptedServer("chat", script) as server:
        settings = model_settings(server) | SETTINGS | {"limits.steps": 2}
        run = handrail.start("add is wrong", project, sandbox="host", settings=settings)
        kinds = [event.type for event in run]
        assert [kinds.count(kind) for kind in ("started", "abandoned", "stopped")] == [1, 1, 1]
        first = run.result()
        assert (first.stop_reason, first.attempts, first.best_of) == ("step_limit", 2, None)
        assert first.patch == patch_at(first.run / "attempts/1")
        logged = (first.run / "events.jsonl").read_bytes()
        assert json.loads(logged.splitlines()[-1])["winner"] == 1
        result = handrail.resume(first.run, settings={"limits.steps": 9})
        assert (result.verified_after, result.attempts, result.steps) == (True, 2, 3)
        assert (first.run / "events.jsonl").read_bytes().startswith(logged)
        fork = handrail.fork(first.run, 2, settings={"limits.steps": 9})
        assert fork.patch == result.patch == patch_at(first.run, 2)
    assert len(read_transcript(first.run).steps) == 3


def test_a_killed_run_shows_its_latest_attempt_and_resumes_it(project, tmp_path):
    run = tmp_path / "run"
    flags = [f"--set={key}={json.dumps(value)}" for key, value in SETTINGS.items()]
    script = [WRONG, bash(FIX), bash("ls"), bash("submit", delay=60), bash("submit")]
    with ScriptedServer("chat", script) as server:
        with launch(server, project, run, *flags) as process:
            assert eventually(lambda: len(server.requests) == 4, 120)
            process.kill()
        assert Overview(run).outcome == "killed" and b"a + b" in patch_at(run)
        result = handrail.resume(run)
    assert (result.stop_reason, result.attempts, result.steps) == ("submitted", 2, 4)
    assert "first try" not in sent(server)
    assert main(["apply", str(run)]) == 0


def test_an_earlier_attempts_patch_keeps_its_failed_check(project):
    with ScriptedServer("chat", [WRONG, bash("ls")]) as server:
        settings = model_settings(server) | SETTINGS | {"limits.steps": 2}
        result = handrail.fix("add is wrong", project, sandbox="host", settings=settings)
    assert b"first try" in result.patch
    assert (result.stop_reason, result.verified_after) == ("step_limit", False)


def test_the_models_of_several_attempts_need_no_other_name(project):
    with ScriptedServer("chat", lambda _: bash(f"{FIX}\nsubmit")) as server:
        settings = model_settings(server) | {"agent.best_of": 2, "agent.evidence": False}
        settings["agent.models"] = [settings.pop("model.name")]
        assert handrail.fix("add is wrong", project, sandbox="host", settings=settings).patch
