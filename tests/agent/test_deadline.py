"""The time limit ends whatever a run is doing. Each of these would otherwise take minutes."""

import threading
import time

import pytest

import handrail
from handrail.evaluation.control import Control
from tests.checks.projects import FILES, FIX_A, TEST_A
from tests.evaluation.support import PRICED, lines, own_tasks, run_eval, solve
from tests.scripting import FIX, bash, events_of, fix_with, model_settings
from tests.servers import Broken, Say, ScriptedServer
from tests.support import eventually, make_repo, running

pytestmark = pytest.mark.slow

LIMIT = 500


@pytest.fixture
def expire(monkeypatch):
    """The clock jumps once a condition holds, so a slow machine cannot use up the limit."""
    clock = time.time

    def when(condition):
        def watch():
            if eventually(condition, 120):
                monkeypatch.setattr(time, "time", lambda: clock() + LIMIT)

        threading.Thread(target=watch, daemon=True).start()

    return when


@pytest.mark.parametrize("best_of", [1, 2])
def test_the_set_up(project, sandbox, nap, expire, best_of):
    expire(lambda: running(nap))
    settings = {"sandbox.setup": f"sleep {nap}", "limits.seconds": LIMIT, "agent.best_of": best_of}
    result, _ = fix_with([], project, sandbox=sandbox, **settings)
    assert result.stop_reason == "time_limit"
    assert not running(nap)


@pytest.mark.parametrize("command", ["sleep {}", "before sleep {}"])
def test_a_command_and_those_after_it(project, nap, expire, command):
    expire(lambda: running(nap))
    script = [bash(FIX, command.format(nap), "touch late")]
    result, _ = fix_with(script, project, limits__seconds=LIMIT, interface__timeout=400)
    assert (result.stop_reason, result.files) == ("time_limit", ["calc.py"])
    assert "time limit" in events_of(result.run, "observed")[-1].footer


def test_waiting_for_room_in_a_budget_is_not_counted(tmp_path, bwrap, monkeypatch):
    clock = time.time
    hold = Control.hold

    def after_a_long_wait(*arguments):
        if len(server.requests) == 3 and time.time is clock:  # the last attempt is about to submit
            monkeypatch.setattr(time, "time", lambda: clock() + LIMIT)
            return None
        return hold(*arguments)

    monkeypatch.setattr(Control, "hold", after_a_long_wait)
    flags = [*PRICED, "--budget=5", f"--max-time={LIMIT}", "--best-of=2"]
    with ScriptedServer("chat", solve) as server:
        assert run_eval(own_tasks(tmp_path, "a"), server, tmp_path / "out", *flags) == 0
    assert lines(tmp_path / "out/results.jsonl")[-1]["attempts"] == [True, True]


def test_an_approval(project, expire):
    asked = []
    expire(lambda: asked)

    def approve(action):
        asked.append(action)
        threading.Event().wait(400)

    with ScriptedServer("chat", [bash(FIX)]) as server:
        settings = model_settings(server) | {"limits.seconds": LIMIT}
        result = handrail.fix("it", project, sandbox="host", settings=settings, approve=approve)
    assert (result.stop_reason, result.patch) == ("time_limit", b"")


def test_the_set_up_for_the_evidence(project, tmp_path, nap, expire):
    expire(lambda: running(nap))
    setup = f"mkdir {tmp_path}/once || sleep {nap}"
    settings = {"sandbox.setup": setup, "agent.tests": ["true"], "limits.seconds": LIMIT}
    result, _ = fix_with([bash(FIX, "submit")], project, **settings)
    assert (result.stop_reason, result.evidence.verdict) == ("submitted", "unknown")
    assert "--max-time" in result.evidence.cause


@pytest.mark.parametrize("stage", ["cross-testing", "review"])
def test_the_choice_among_attempts(repo, bwrap, nap, expire, stage):
    reviews = []
    expire(lambda: reviews or running(nap))
    numbers = iter(range(9))

    def script(body):
        if not body.get("tools"):
            reviews.append(body)
            return Broken(Say("Well, then."), "empty")
        return bash(FIX_A, TEST_A, f"echo '# {next(numbers)}' >> calc.py; submit")

    tests = f"sleep {nap}" if stage == "cross-testing" else "true"
    settings = {"agent.best_of": 2, "agent.evidence": False, "agent.tests": [f"{tests}; pytest"]}
    settings |= {"agent.check_time": 4000, "limits.seconds": LIMIT}
    result, _ = fix_with(script, make_repo(repo, FILES), sandbox=bwrap, **settings)
    assert (result.stop_reason, result.best_of.winner) == ("submitted", 1)
    assert len(reviews) == (stage == "review")
    assert not running(nap)
