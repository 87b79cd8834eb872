"""Tools, the user's own commands, the training environment, and the examples of each."""

import os
import subprocess
import sys

import pytest

import handrail
from handrail import Environment, InputError, SandboxError, Text, Workspace, command
from tests.scripting import FIX, bash, events_of, model_settings, sent
from tests.servers import Say, ScriptedServer
from tests.serving.conftest import EXAMPLES
from tests.support import write


@command
def repeat(text: Text, times: int = 2, loud: bool = False) -> str:
    """Say TEXT several times."""
    return (text.upper() if loud else text) * (6 // (6 // times))


def test_one_function_is_a_command_everywhere(project, sandbox):
    with Workspace(project, sandbox=sandbox, commands=[repeat]) as ws:
        assert ws.run("echo a | repeat 3 --loud").text == "A\nA\nA"
        assert ws.call("repeat", '{"text": "b"}').text == "bb"
        assert "TIMES should be a valid" in ws.call("repeat", {"text": "", "times": "x"}).text
        assert "repeat failed: ZeroDivisionError" in ws.run("repeat 0").text
        assert "Say TEXT several times." in ws.help()
        assert ws.tools("anthropic")[-1]["input_schema"]["required"] == ["text"]
    with ScriptedServer("chat", [bash("printf c | repeat"), bash("submit")]) as server:
        settings = model_settings(server)
        result = handrail.fix(
            "issue", project, sandbox=sandbox, settings=settings, commands=[repeat]
        )
    assert "Say TEXT several times." in sent(server, 0)
    assert events_of(result.run, "observed")[0].text == "cc"


def test_a_bad_file_of_commands_is_named(project, tmp_path):
    write(tmp_path, {"none.py": "x = 1", "broken.py": "def ("})
    for name in ("none.py", "broken.py", "missing.py"):
        with pytest.raises(InputError, match=name):
            Workspace(
                project, sandbox="host", settings={"interface.own_commands": [f"{tmp_path}/{name}"]}
            )


def test_the_schemas_are_the_sdks_own_types(project):
    from anthropic.types import ToolParam
    from openai.types.chat import ChatCompletionFunctionToolParam
    from openai.types.responses import FunctionToolParam
    from pydantic import TypeAdapter

    kinds = {
        "anthropic": ToolParam,
        "openai": ChatCompletionFunctionToolParam,
        "openai-responses": FunctionToolParam,
    }
    with Workspace(project, sandbox="host") as ws:
        for sdk, kind in kinds.items():
            assert TypeAdapter(list[kind]).validate_python(ws.tools(sdk)) == ws.tools(sdk)


def test_the_grade_is_the_reward_and_failures_are_raised(tasks, bwrap):
    with Environment(tasks, settings={"limits.steps": 2}) as env:
        assert env.reset("calc") == "add is wrong"
        assert env.step(FIX)[1:] == (0, False)
        assert env.call("submit", {})[1:] == (1, True)
        with pytest.raises(InputError, match="call reset"):
            env.step("ls")
        env.reset("calc")
        assert "a - b" in env.step("cat calc.py").text
        assert env.step("ls")[1:] == (0, True)
        with pytest.raises(SandboxError):
            env.reset("broken")


def example(name, *arguments, **env):
    assert len((EXAMPLES / name).read_text().splitlines()) < 40
    command = [sys.executable, EXAMPLES / name, *arguments]
    return subprocess.check_output(command, text=True, env=os.environ | env)


def test_the_examples(project, tasks, bwrap):
    assert example("training.py", tasks).startswith("calc: reward 0.0\nbroken: skipped")
    edit = ("edit", {"path": "calc.py", "lines": "2:2", "text": "    return a + b  # TODO"})
    with ScriptedServer("chat", [Say(calls=[edit]), Say(calls=[("submit", {})])]) as server:
        keys = {"OPENAI_BASE_URL": server.url, "OPENAI_API_KEY": "none"}
        assert "+    return a + b" in example("own_loop.py", project, "any", "add is wrong", **keys)
    assert not server.violations
    assert example("own_command.py", project, "calc.py").split() == [
        *"2: return a + b # TODO 1".split()
    ]
