"""The arguments of a tool call are honoured or refused, and never dropped."""

import pytest


@pytest.fixture
def sandbox():
    return "host"


@pytest.mark.parametrize(("given", "seconds"), [(0.2, "0.2"), ("0.2", "0.2"), (60_000, "1")])
def test_a_timeout_holds_up_to_the_limit(workspace, given, seconds):
    seen = workspace(interface__timeout=0.1).call("bash", {"command": "sleep 9", "timeout": given})
    assert f"timed out after {seconds} seconds" in seen.text


def test_a_workdir_holds_for_one_command(workspace, repo):
    ws = workspace({"a b/c.txt": "c\n"})
    assert ws.call("bash", {"command": "cat c.txt", "workdir": "a b"}).text == "c"
    assert ws.run("pwd").text == str(repo)


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        ({"workdir": "nowhere"}, "nowhere cannot be entered"),
        ({"workdir": ["a"]}, "WORKDIR should be a valid string"),
        ({"timeout": "soon"}, "TIMEOUT should be a valid number"),
        ({"timeout": -1}, "above 0"),
        ({"run_in_background": True}, "takes no `run_in_background`"),
    ],
)
def test_any_other_argument_is_refused(workspace, more, cause):
    ws = workspace()
    seen = ws.call("bash", {"command": "touch ran"} | more)
    assert (seen.exit_code, ws.diff()) == (2, b"")
    assert cause in seen.text


def test_arguments_that_ask_for_nothing_pass(workspace):
    more = {"timeout": None, "workdir": "", "restart": False, "description": "Say hi"}
    assert workspace().call("bash", {"command": "echo hi"} | more).text == "hi"


@pytest.mark.parametrize("lines", ["2", 2, "2-2", "2,2", "2:2"])
def test_a_range_may_be_written_loosely(workspace, repo, lines):
    workspace({"a.txt": "a\nb\nc\n"}).call("edit", {"path": "a.txt", "lines": lines, "text": "x"})
    assert (repo / "a.txt").read_text() == "a\nx\nc\n"


def test_the_paper_takes_only_its_own_form_of_range(workspace):
    assert "START:END" in workspace({"a": "a\n"}, "paper").run("echo x | edit 1 a").text


def test_every_parameter_has_a_sentence(workspace):
    computer = workspace()._episode.computer
    for tool in [computer.tools()[0], *(each.tool for each in computer.commands.values())]:
        for name, schema in tool.parameters["properties"].items():
            assert schema["description"].endswith("."), (tool.name, name)


def test_bash_only_keeps_its_bare_tool(workspace):
    (tool,) = workspace({}, "bash-only")._episode.computer.tools()
    assert tool.parameters["properties"] == {"command": {"type": "string"}}
