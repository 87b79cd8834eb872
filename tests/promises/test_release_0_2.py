"""What release 0.2 added to the stored formats still opens. The replies in it are scripted."""

import json

import pytest

import handrail
from handrail.analysis.reading import read_transcript
from handrail.cli import main
from handrail.config.project import with_project
from handrail.evaluation import grade, load_tasks
from tests.promises.test_stored import printed, unpacked
from tests.scripting import bash, model_settings, sent
from tests.servers import ScriptedServer
from tests.support import git


@pytest.fixture
def stored(tmp_path):
    return unpacked("release-0.2.tar.gz", tmp_path)


def test_a_run_of_two_attempts_that_was_followed_up(stored):
    run, project = stored / "run", stored / "project"
    assert printed("diff", run) == (run / "patch.diff").read_text()
    assert printed("diff", run, "--at=2") == (run / "patch-1.diff").read_text()
    assert "+#\n" in printed("diff", run / "attempts/2")
    read = read_transcript(run / "events.jsonl")
    assert len(read.steps) == 5
    state = read.folder.state
    assert (state.summary, state.chosen.choice.winner) == ("Say what it does", 1)
    first = read_transcript(run / "attempts/1/events.jsonl").folder.state.evidence
    assert (first.verdict, first.fixed) == ("fixes", ["test_calc.py::T::test_sum"])
    for key in ("user.name", "user.email"):
        git(project, "config", key, "user")
    printed("apply", run, "--commit")
    assert git(project, "log", "-1", "--format=%B").split(b"\n\n")[:2] == [
        b"Add the numbers",
        b"Say what it does",
    ]


def test_a_question_can_still_be_answered(stored):
    with ScriptedServer("chat", [bash("echo 1 >> calc.py", "submit")]) as server:
        settings = model_settings(server) | {"sandbox.kind": "host"}
        result = handrail.resume(stored / "asking", hint="Any.", settings=settings)
    assert "Which words?" in sent(server) and result.files == ["calc.py"]


def test_mined_tasks_their_batch_and_a_projects_settings(stored, bwrap, capsys):
    (task,) = load_tasks(stored / "tasks.jsonl")
    assert grade(task, task.gold).resolved
    assert main(["mine", str(stored / "history"), "--out", str(stored / "tasks.jsonl")]) == 0
    assert "Tasks: 1," in capsys.readouterr().out
    (row,) = json.loads(printed("compare", stored / "batch", "--json"))["configurations"]
    assert (row["resolve_rate"], row["tokens_per_task"]) == (1, 2020)
    assert main(["trust", "--repo", str(stored / "project")]) == 0
    assert with_project(stored / "project", {}) == {"agent.tests": ["python3 -m unittest"]}
