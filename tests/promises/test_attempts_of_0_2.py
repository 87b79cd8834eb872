"""Runs of several attempts, and a follow-up, as release 0.2 wrote them with scripted replies."""

import json

import pytest

import handrail
from handrail.analysis.reading import read_transcript
from handrail.cli import main
from tests.promises.test_stored import unpacked
from tests.scripting import FIX, bash, model_settings, patch_at, sent
from tests.servers import Say, ScriptedServer


@pytest.fixture
def stored(tmp_path):
    return unpacked("release-0.2-attempts.tar.gz", tmp_path)


def resume_and_apply(run, script, hint=None, **more):
    before = (run / "events.jsonl").read_bytes()
    with ScriptedServer("chat", script) as server:
        result = handrail.resume(run, hint=hint, settings=model_settings(server) | more)
    assert (run / "events.jsonl").read_bytes().startswith(before)
    assert result.stop_reason == "submitted"
    assert main(["apply", str(run)]) == 0
    assert "a + b" in (run.parent / "project/calc.py").read_text()
    return result, server


def test_attempts_that_reached_their_limit_go_on_to_a_third(stored):
    run = stored / "attempts"
    assert patch_at(run) == (run / "patch.diff").read_bytes() == patch_at(run, 1)
    assert b"second try" in patch_at(run, 2)
    script = [bash("submit"), bash(FIX, "submit")]
    result, server = resume_and_apply(run, script, **{"limits.steps": 9})
    assert "second try" in sent(server, 0) and "second try" not in sent(server, 1)
    assert (result.attempts, result.steps, result.best_of) == (3, 4, None)
    assert b"try" not in result.patch and b"first try" in patch_at(run, 1)
    assert len(read_transcript(run).steps) == 4


def test_a_finished_best_of_run_is_followed_up(stored):
    run = stored / "best-of"
    assert handrail.resume(run).best_of.winner == 2
    assert json.loads((run / "result.json").read_text())["attempts"] == 2
    script = [bash("echo 1 > new.txt", "submit"), bash("submit")]
    result, _ = resume_and_apply(run, script, hint="Add a file.")
    assert result.files == ["calc.py", "new.txt"]


def test_a_killed_best_of_run_finishes_its_second_attempt(stored):
    run = stored / "killed-best-of"
    assert b"a + b" in patch_at(run / "attempts/2")
    result, server = resume_and_apply(run, [bash("submit"), Say("Better: 2")])
    assert (result.best_of.winner, result.steps, len(server.requests)) == (2, 2, 2)
    assert read_transcript(run).folder.state.chosen.choice.winner == 2


def test_a_follow_up_is_followed_up(stored):
    run = stored / "follow-up"
    assert patch_at(run, 1) == (run / "patch-1.diff").read_bytes()
    result, server = resume_and_apply(run, [bash("echo 1 > new.txt", "submit")], hint="And a file.")
    assert "Add a note." in sent(server)
    assert result.files == ["calc.py", "new.txt", "notes.txt"]
