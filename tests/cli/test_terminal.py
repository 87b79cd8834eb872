"""A person at a real pseudo-terminal."""

import re
import sys

import pexpect
import pytest

from handrail.cli.terminal import Terminal
from tests.scripting import FIX, bash, cli, events_of, model_flags, sent, write_script
from tests.servers import ScriptedServer
from tests.support import eventually, running

pytestmark = pytest.mark.slow


@pytest.fixture
def terminal(project, tmp_path, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("NO_COLOR", raising=False)

    def spawn(*flags):
        fix = ["fix", "bug", f"--repo={project}", f"--out={tmp_path}/run", "--sandbox=host"]
        return pexpect.spawn(sys.executable, ["-m", "handrail", *fix, *flags], encoding="utf-8")

    return spawn


def answer(child, prompt, *lines):
    child.expect_exact(prompt)
    for line in lines:
        child.sendline(line)


def status(child):
    child.expect(pexpect.EOF)
    child.close()
    return child.exitstatus


def test_confirming(terminal, tmp_path):
    script = [bash("ls"), bash("rm calc.py", "touch also"), bash(FIX), bash("submit")]
    with ScriptedServer("chat", script) as server:
        child = terminal("--confirm", *model_flags(server))
        answer(child, "Run it?", "edit it instead")
        assert "? rm calc.py" in child.before
        answer(child, "Run it?", "y")
        answer(child, "Run it?", "y")
        assert "\x1b[32m  +    return a + b" in child.before
        assert status(child) == 0
    assert "declined this. They say: edit it instead" in sent(server)
    assert (tmp_path / "run/patch.diff").read_text().count("diff --git") == 1


def test_confirming_needs_a_terminal(project, tmp_path):
    model = write_script(tmp_path / "a.traj", "ls")
    flags = ["--repo", project, "--sandbox=host", "--model", model, "--confirm"]
    done = cli("fix", "bug", *flags, start_new_session=True)
    assert (done.returncode, done.stderr) == (2, "handrail: --confirm needs a terminal to ask at\n")


def test_ctrl_c_pauses_for_a_hint_or_a_stop(terminal, tmp_path, nap):
    script = [bash(f"echo begun; sleep {nap}"), bash("true", delay=300), bash(FIX, "submit")]
    with ScriptedServer("chat", script) as server:
        child = terminal(*model_flags(server))
        assert eventually(lambda: running(nap))
        child.sendintr()
        answer(child, "Paused.", "look at the sign")
        assert eventually(lambda: len(server.requests) == 2)
        child.sendintr()
        answer(child, "Paused.", "q")
        assert status(child) == 1
        assert "begun\\n[The command was interrupted" in sent(server)
        assert "The user says: look at the sign" in sent(server)
        assert cli("resume", tmp_path / "run").returncode == 0
    assert len(server.requests) == 3


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_a_person_can_drive(terminal, tmp_path, preset):
    child = terminal("--model=human", f"--preset={preset}")
    answer(child, "handrail$ ", *FIX.split("\n"))
    child.expect_exact("2:    return a + b")
    answer(child, "handrail$ ", "submit")
    assert status(child) == 0
    assert len(events_of(tmp_path / "run", "observed")) == 2


def shown_by_fix(project, tmp_path, *actions, flags=()):
    model = write_script(tmp_path / "a.traj", *actions)
    return cli("fix", "bug", "--repo", project, "--sandbox=host", "--model", model, *flags).stdout


def test_the_closing_diff_shows_control_characters(project, tmp_path):
    out = shown_by_fix(project, tmp_path, r"printf 'print(6*7)\r+1\033[8m\377\n' >a.txt", "submit")
    assert "\n+print(6*7)\\r+1\\x1b[8m\\xff\n" in out


def test_a_huge_file_in_the_patch_is_summarised(project, tmp_path):
    out = shown_by_fix(project, tmp_path, "seq 3700000 >a.txt", FIX, "submit")
    assert "\n+    return a + b\n" in out
    assert "a.txt: +3,700,000 -0 lines, 32," in out
    assert len(out) < 5000


def test_a_patch_of_very_many_files_is_summarised(capsys):
    patch = "".join(f"diff --git a/{n} b/{n}\n@@ -0,0 +1 @@\n+{'x' * 999}\n" for n in range(1000))
    Terminal().show_diff(patch.encode())
    out = capsys.readouterr().out
    assert out.endswith(f"  and {1000 - out.count('diff --git') - 20} more\n")
    assert len(out) < len(patch) / 4
    Terminal().show_diff(patch.encode(), whole=True)
    assert capsys.readouterr().out == patch


def test_the_patch_of_an_earlier_attempt_is_shown(project, tmp_path):
    flags = ["--verify=exit 1", "--attempts=2"]
    out = shown_by_fix(project, tmp_path, FIX, "submit", "submit", "submit", "ls", flags=flags)
    assert "\n+    return a + b\n" in out.partition("Attempt 1 failed")[2]


def test_of_a_window_the_lines_that_were_asked_for_are_shown(project, tmp_path):
    out = shown_by_fix(project, tmp_path, "seq 500 >n.txt; open n.txt 250")
    assert re.findall(r"(?m)^  (\d+):", out) == [str(n) for n in range(248, 257)]
