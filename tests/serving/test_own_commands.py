"""A builder's own commands, when they are not plain functions that return."""

import asyncio
import enum
import sys
import threading
from typing import Literal

import pytest

import handrail
from handrail import Context, Workspace
from tests.scripting import cli
from tests.support import write


def test_async_lists_and_exits(project, sandbox):
    @handrail.command
    async def shout(context: Context, path: str) -> str:
        await asyncio.sleep(0)
        context.write_text(path, context.read_text(path).upper())
        return "done"

    @handrail.command
    def tag(name: str, files: list[str], *, skip: list[str] | None = None) -> str:
        return repr((name, files, skip))

    @handrail.command
    def leave() -> str:
        sys.exit(3)

    with Workspace(project, sandbox=sandbox, commands=[shout, tag, leave]) as ws:
        assert ws.run("shout calc.py").exit_code == 0 and "ADD" in (project / "calc.py").read_text()
        assert ws.run("tag x a 'b c' --skip 1 --skip 2").text == "('x', ['a', 'b c'], ['1', '2'])"
        assert ws.call("tag", {"name": "x", "files": ["a"]}).text == "('x', ['a'], None)"
        assert "FILES is missing. Usage: tag NAME FILES..." in ws.run("tag x").text
        assert "SystemExit" in (seen := ws.run("leave")).text and seen.exit_code == 1


@pytest.mark.parametrize("call", [("slow", {}), ("bash", {"command": "slow"})])
def test_one_that_outlasts_its_timeout_is_given_up_on_and_changes_nothing_later(project, call):
    go_on, has_ended = threading.Event(), threading.Event()

    @handrail.command
    def slow(context: Context) -> str:
        go_on.wait()
        try:
            context.write_text("late.txt", "")
        finally:
            has_ended.set()

    with Workspace(project, sandbox="host", commands=[slow]) as ws:
        assert "timed out" in ws.call(*call, timeout=0.5).text
        go_on.set()
        assert has_ended.wait(30) and ws.run("ls").text == "calc.py"


def test_a_print_at_import_and_a_dead_session(project, tmp_path, sockets):
    noisy = "print('loading')\nimport handrail\n@handrail.command\ndef hi() -> str: return 'hi'"
    file = write(tmp_path, {"noisy.py": noisy}) / "noisy.py"
    flags = [f"--repo={project}", "--sandbox=host", f"--commands={file}"]
    id = cli("session", "start", *flags).stdout.strip()
    assert cli("session", "run", id, "hi").stdout == "hi\n"
    assert cli("session", "run", id, "ls nothing").returncode == 2
    cli("session", "stop", id)
    assert cli("session", "run", id, "ls").returncode == 125


class Level(enum.Enum):
    LOW = "low"
    HIGH = "high"


@handrail.command
def pick(level: Level, lines: list[int], *, side: Literal["left", "right"], depth: Literal[1, 2]):
    """Pick lines."""
    return f"{level.name} {sum(lines)} {side} {depth + 1}"


def test_a_parameter_may_be_a_list_of_numbers_an_enum_or_a_literal(project):
    with handrail.Workspace(project, sandbox="host", commands=[pick]) as ws:
        assert ws.run("pick high 3 4 --side left --depth 2").text == "HIGH 7 left 3"
        given = {"level": "low", "lines": [1, 2], "side": "right", "depth": 1}
        assert ws.call("pick", given).text == "LOW 3 right 2"
        assert "LEVEL should be 'low' or 'high'" in ws.call("pick", given | {"level": "top"}).text
        assert "LINES should be a valid integer" in ws.run("pick low x --side left --depth 1").text
        [schema] = [
            tool["input_schema"] for tool in ws.tools("anthropic") if tool["name"] == "pick"
        ]
    assert schema["properties"]["level"] == {"type": "string", "enum": ["low", "high"]}
    assert schema["properties"]["lines"] == {"type": "array", "items": {"type": "integer"}}


def test_a_type_that_json_cannot_hold_is_refused(project):
    @handrail.command
    def stop(event: threading.Event) -> str:
        """Stop."""

    with pytest.raises(handrail.InputError, match="stop has a type that JSON cannot hold"):
        handrail.Workspace(project, sandbox="host", commands=[stop])
