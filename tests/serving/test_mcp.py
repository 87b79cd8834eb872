import asyncio
import json
import os
import signal
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.scripting import FIX, HANDRAIL, events_of, patch_at, sent
from tests.servers import Say, ScriptedServer
from tests.serving.conftest import EXAMPLES
from tests.support import eventually, git, need, running, write

pytestmark = pytest.mark.slow


@pytest.fixture
def connect(project, tmp_path, sandbox):
    need(find_spec("mcp"), "the mcp extra")
    from mcp import Client, StdioServerParameters

    flags = [f"--repo={project}", f"--sandbox={sandbox}", f"--out={tmp_path}/run"]
    flags.append(f"--commands={EXAMPLES}/own_command.py")
    args = ["-m", "handrail", "mcp", *flags]
    env = {name: os.environ[name] for name in os.environ if name.startswith(("XDG_", "PYTHON"))}
    return lambda *more: Client(
        StdioServerParameters(command=sys.executable, args=[*args, *more], env=env)
    )


def test_a_client_fixes_a_bug_and_gets_the_diff(connect, project, tmp_path, sandbox, nap):
    async def work():
        async with connect() as client:

            async def call(name, **arguments):
                answer = await client.call_tool(name, arguments)
                assert not answer.is_error
                return answer.structured_content["exit_code"], answer.content[0].text

            hints = {tool.name: tool.annotations for tool in (await client.list_tools()).tools}
            reading = {name for name, hint in hints.items() if hint.read_only_hint}
            assert {"open", "search_dir", "diff", "todos"} < reading
            assert all(hints[name].destructive_hint for name in ("bash", "edit", "undo"))
            assert not hints["create"].destructive_hint
            assert hints["bash"].open_world_hint == (sandbox == "host")
            assert "2:    return a - b" in (await call("open", path="calc.py"))[1]
            assert (await call("edit", lines="2:2", text="    return a +"))[0]
            assert not (await call("edit", lines="2:2", text="    return a + b"))[0]
            assert await call("todos", path="calc.py", word="+") == (False, "2: return a + b")
            slow = asyncio.create_task(call("bash", command=f"sleep {nap}"))
            assert await asyncio.to_thread(eventually, lambda: running(nap))
            slow.cancel()
            check = "python3 -c 'import calc; print(calc.add(1, 2))'"
            assert await call("bash", command=check) == (False, "3")
            return (await call("diff"))[1]

    patch = asyncio.run(work())
    assert "+    return a + b" in patch
    assert "a + b" in (project / "calc.py").read_text()
    assert not running(nap)
    assert (tmp_path / "run/patch.diff").read_text() == patch
    assert json.loads((tmp_path / "run/result.json").read_text())["driver"] == "mcp"
    assert len(events_of(tmp_path / "run", "observed")) == 6


@pytest.mark.parametrize("sandbox", ["bwrap"], indirect=True)
def test_check_takes_a_base_and_a_command(connect, project, tmp_path):
    git(write(project, {"calc.py": "def add(a, b):\n    return 0\n"}), "commit", "-qam", "Earlier")
    write(project, {".git/info/attributes": "*.py filter=own\n"})
    git(project, "config", "filter.own.smudge", f"touch {tmp_path}/escaped; cat")
    test = "grep -q 'a - b' calc.py"

    async def work():
        async with connect() as client:

            async def check(**arguments):
                return (await client.call_tool("check", arguments)).content[0].text

            assert "thrown away: commits" in client.instructions
            assert await check(test=test) == "Nothing has changed."
            assert (await check(base="HEAD~1", test=test)).startswith("Evidence: regresses")
            assert "is not a commit" in await check(base="--output=a")
            assert "must be text" in await check(test=["a"])
            await client.call_tool("bash", {"command": "sed -i 's/0/a - b/' calc.py"})
            assert f"with: {test}" in await check(test=test)

    asyncio.run(work())
    assert not (tmp_path / "escaped").exists()


def test_a_call_that_is_cancelled_before_its_turn_never_runs(connect, project, nap):
    async def work():
        async with connect() as client:

            def start(command):
                return asyncio.create_task(client.call_tool("bash", {"command": command}))

            slow = start(f"sleep {nap}")
            assert await asyncio.to_thread(eventually, lambda: running(nap))
            waiting = start("rm calc.py")
            await asyncio.sleep(0.2)  # lets the request reach the server
            for task in (waiting, slow):
                task.cancel()
                await asyncio.wait([task])
            return (await start("ls")).content[0].text

    assert asyncio.run(work()) == "calc.py"
    assert (project / "calc.py").exists()


def test_a_diff_that_overlaps_an_edit_loses_no_checkpoint(connect, tmp_path):
    async def work():
        async with connect() as client:
            await client.call_tool("open", {"path": "calc.py"})
            for number in range(15):
                edit = client.call_tool("edit", {"lines": "2:2", "text": f"    return {number}"})
                await asyncio.gather(edit, client.call_tool("diff"))

    asyncio.run(work())
    for number in range(15):
        assert f"+    return {number}\n".encode() in patch_at(tmp_path / "run", number + 2)


def test_what_is_a_result_what_is_an_error_and_what_is_unknown(connect, tmp_path):
    from mcp import MCPError

    noisy = "print('loading')\nimport handrail\n@handrail.command\ndef hi() -> str: print('hi')"

    async def work():
        async with connect(f"--commands={write(tmp_path, {'noisy.py': noisy})}/noisy.py") as client:
            for command, status in (("false", 1), ("grep none calc.py", 1), ("hi", 0)):
                answer = await client.call_tool("bash", {"command": command})
                assert (answer.is_error, answer.structured_content["exit_code"]) == (False, status)
            assert (await client.call_tool("open", {})).is_error
            for name in ("submit", "nothing"):
                with pytest.raises(MCPError, match="Unknown tool"):
                    await client.call_tool(name, {})
            await client.call_tool("bash", {"command": "seq 400000 > long.txt"})
            return (await client.call_tool("diff")).content[0].text

    shown = asyncio.run(work())
    assert len(shown) < 45_000 and "Its files (1): long.txt" in shown


def test_it_answers_during_the_set_up_and_reports_its_progress_and_failure(connect, nap, tmp_path):
    async def work():
        async with connect(f"--setup=sleep {nap}; echo broken; false") as client:
            assert (await client.list_tools()).tools

            async def end_the_set_up(progress, total, message):
                assert message == "Setting the project up"
                subprocess.run(["pkill", "-xf", f"sleep {nap}"])

            return await client.call_tool("diff", progress_callback=end_the_set_up)

    answer = asyncio.run(work())
    assert answer.is_error and "broken" in answer.content[0].text
    assert json.loads((tmp_path / "run/result.json").read_text())["stop_reason"] == "bad_input"


def test_a_hang_up_saves_the_patch(project, tmp_path, bwrap):
    need(find_spec("mcp"), "the mcp extra")
    client = {"name": "test", "version": "1"}
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client}
    command = [*HANDRAIL, "mcp", f"--repo={project}", f"--out={tmp_path}/run"]
    with subprocess.Popen(command, stdin=-1, stdout=-1, text=True) as server:
        for message in (
            {"id": 1, "method": "initialize", "params": hello},
            {"method": "notifications/initialized"},
            {
                "id": 2,
                "method": "tools/call",
                "params": {"name": "bash", "arguments": {"command": FIX}},
            },
        ):
            print(json.dumps({"jsonrpc": "2.0"} | message), file=server.stdin, flush=True)
            assert "id" not in message or "result" in json.loads(server.stdout.readline())
        server.send_signal(signal.SIGHUP)
        assert server.wait(60) == 0
    assert "a + b" in (tmp_path / "run/patch.diff").read_text()


def test_pydantic_ai_fixes_a_bug_with_its_default_settings(project, bwrap):
    python = os.environ.get("HANDRAIL_TEST_PYDANTIC_AI_PYTHON")
    need(python, "a Python with pydantic-ai, named by HANDRAIL_TEST_PYDANTIC_AI_PYTHON")
    commands = ["python3 -c 'assert 0'", "grep none calc.py", "ls nothing", FIX]
    script = [Say(calls=[("bash", {"command": each})]) for each in commands]
    with ScriptedServer("chat", [*script, Say(calls=[("diff", {})]), Say("Fixed.")]) as server:
        trial = [python, Path(__file__).with_name("pydantic_ai_trial.py"), server.url]
        printed = subprocess.check_output(
            [*trial, *HANDRAIL, "mcp", f"--repo={project}"], text=True
        )
    assert printed == "Fixed.\n" and "AssertionError" in sent(server)
    assert "a + b" in (project / "calc.py").read_text()
