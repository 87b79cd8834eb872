"""What an `Environment` gives besides the reward."""

import pytest

from handrail import Environment, SandboxError
from handrail.cli import main
from tests.evaluation.support import lines, new_file, own_tasks, run_eval
from tests.scripting import FIX, bash, fenced
from tests.servers import ScriptedServer

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("bwrap")]
TEST = """\
import calc, unittest
class T(unittest.TestCase):
    def test(self):
        assert calc.add(1, 2) == 3
"""


def test_the_last_step_has_the_patch_the_tests_and_whether_it_was_cut_short(tmp_path):
    hidden = {"test_patch": new_file("test_a.py", TEST), "test_command": "python3 -m unittest"}
    with Environment(
        own_tasks(tmp_path, {"id": "a"} | hidden), settings={"limits.steps": 2}
    ) as env:
        env.reset("a")
        assert env.step(FIX).patch is None
        step = env.step("submit")
        assert (step[1:], step.truncated, step.run) == ((1, True), False, None)
        assert b"+    return a + b" in step.patch
        assert step.tests == {"test_a.py::T::test": "passed"}
        env.reset("a")
        env.step("ls")
        step = env.step("ls")
        assert (step[1:], step.truncated, step.patch) == ((0, True), True, b"")
        assert step.tests == {"test_a.py::T::test": "failed"}


@pytest.mark.parametrize(("preset", "reply"), [("default", bash), ("paper", fenced)])
def test_the_prompt_is_the_one_that_eval_sends(tmp_path, preset, reply):
    tasks = own_tasks(tmp_path, "a")
    with ScriptedServer("chat", [reply("submit")]) as server:
        assert run_eval(tasks, server, tmp_path / "out", f"--preset={preset}") == 0
    body = server.requests[0].body
    with Environment(tasks, preset) as env:
        before = env.tools("anthropic")
        env.reset("a")
        assert env.prompt(body["model"]) == {
            k: body[k] for k in body.keys() & {"messages", "tools"}
        }
        assert before == env.tools("anthropic")


def test_runs_are_kept_with_their_verdicts(tmp_path):
    with Environment(own_tasks(tmp_path, "a"), out=tmp_path / "runs") as env:
        env.reset("a")
        step = env.step(f"{FIX}\nsubmit")
        env.reset("a")
        env.step("touch abandoned")
    assert (step.run / "patch.diff").read_bytes() == step.patch
    assert len([*tmp_path.glob("runs/a-*/result.json")]) == 2
    flags = ["--format=sft", "--resolved-only", f"--out={tmp_path}/sft.jsonl"]
    assert main(["export", f"{tmp_path}/runs", *flags]) == 0
    [example] = lines(tmp_path / "sft.jsonl")
    assert example["messages"][0]["content"] == "ISSUE-a."
    assert example["metadata"]["exact"] is False


def test_a_task_that_needs_no_fix_is_no_episode(tmp_path):
    tasks = own_tasks(tmp_path, {"id": "a", "test_command": "true"})
    with Environment(tasks) as env, pytest.raises(SandboxError, match="the empty patch passes"):
        env.reset("a")
