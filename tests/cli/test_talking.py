"""A day of talking to a run, in tmux, whose screen is what a user sees."""

import os
import shlex
import subprocess
import tempfile
import threading

import pytest
from rich.text import Text

from handrail.keyboard.footer import footer_line
from tests.scripting import HANDRAIL, bash, model_flags, sent
from tests.servers import Say, ScriptedServer
from tests.support import eventually, git, make_repo, need_program, running, write

TEST = "import unittest, calc\nclass T(unittest.TestCase):\n    def test_zero(self): pass\n"
EDIT = """python3 - <<'END'
import pathlib
file = pathlib.Path("calc.py")
file.write_text(file.read_text().replace("a - b", "a + b"))
END"""
PROSE = " ".join(["Subtraction masquerades as addition throughout"] * 6) + "."


class Screen:
    def __init__(self, socket, folder, columns):
        self._tmux = [need_program("tmux"), "-u", "-S", socket, "-f", os.devnull]
        shell = f"env PS1='ready% ' HISTFILE={os.devnull} bash --norc -i"
        self.tmux("new-session", "-d", "-x", str(columns), "-y", "200", "-c", str(folder), shell)

    def tmux(self, *arguments, **more):
        return subprocess.check_output([*self._tmux, *arguments], encoding="utf-8", **more)

    @property
    def text(self):
        lines = self.tmux("capture-pane", "-p", "-J", "-S", "-").rstrip().split("\n")
        return "\n".join(line.rstrip() for line in lines)

    def see(self, words, at_foot=False):
        def is_shown():
            return words in (self.text.rpartition("\n")[2] if at_foot else self.text)

        assert eventually(is_shown, 90), self.text

    def answer(self, count, keys):
        assert eventually(lambda: self.text.count("[l]eave") == count, 90), self.text
        self.enter(keys)

    def enter(self, text):
        self.tmux("send-keys", "-l", text, ";", "send-keys", "Enter")

    def paste(self, text):
        self.tmux("load-buffer", "-", input=text)
        self.tmux("paste-buffer", "-p")


@pytest.fixture
def screen(repo, request):
    make_repo(repo, {"calc.py": "def add(a, b):\n    return a - b\n", "test_calc.py": TEST})
    git(repo, "config", "user.name", "A")
    git(repo, "config", "user.email", "a@example.com")
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:  # a socket's path must be short
        screen = Screen(f"{folder}/tmux", repo, request.param)
        yield screen
        screen.tmux("kill-server")


@pytest.mark.slow
@pytest.mark.parametrize("screen", [80, 160], indirect=True)
def test_a_day(screen, repo, tmp_path, nap):
    may_reply = threading.Event()
    script = [
        Say(PROSE, calls=[("bash", {"command": "cat calc.py"})]),
        bash(f"sleep {nap}"),
        bash(EDIT, "python3 -m unittest"),
        bash("submit 'Add the numbers'"),
        bash("submit 'Add the numbers\n---\nNoted.'"),
        Say("It had a minus."),
        bash("sed -i 's/a - b/a + b/' calc.py", "submit 'Add whole numbers\n---\nDone again.'"),
    ]

    def reply(_):
        may_reply.wait(120)
        return script.pop(0)

    gate = f"until [ -e {tmp_path}/go ]; do sleep 0.05; done; python3 -m unittest"
    with ScriptedServer("chat", reply) as server:
        flags = ["-i", "--sandbox=host", "--test", gate, "--check-time=900", *model_flags(server)]
        screen.enter(shlex.join([*HANDRAIL, "fix", "add is wrong", *flags]))
        assert eventually(lambda: server.requests, 90)
        screen.see("Step 1 · 0:", at_foot=True)
        screen.tmux("send-keys", "-l", "keep it shorx", ";", "send-keys", "BSpace", "t")
        screen.see("> keep it short", at_foot=True)
        screen.tmux("send-keys", "Enter")
        screen.see("\n> keep it short\n")
        may_reply.set()

        assert eventually(lambda: running(nap), 90)
        assert "The user says: keep it short" in sent(server)
        screen.see("sleep 999", at_foot=True)
        screen.tmux("send-keys", "Escape")

        screen.see("Running the tests", at_foot=True)
        screen.paste("first line\ntouch leaked\n")
        screen.see("[3 lines]", at_foot=True)
        screen.tmux("resize-window", "-x", "100")
        screen.tmux("send-keys", "Enter")
        screen.see("> touch leaked")
        (tmp_path / "go").touch()

        screen.answer(1, "m")
        assert "The user says: first line\\ntouch leaked" in sent(server)
        screen.see("What else")
        screen.enter("Why was it wrong?")
        assert eventually(lambda: screen.text.count("[l]eave") == 2, 90)
        write(repo, {"calc.py": "def add(a, b):\n    return int(a - b)\n"})
        git(repo, "commit", "-qam", "Round")
        screen.enter("a")
        screen.answer(3, "r")
        screen.answer(4, "c")
        screen.see("The patch is committed")
    shown = screen.text
    assert git(repo, "log", "-1", "--format=%B").strip() == b"Add whole numbers"
    assert "int(a + b)" in (repo / "calc.py").read_text()
    once = ("  +    return a + b\n", "It had a minus.", "| Done again.", "  Ran 1 test")
    assert [shown.count(each) for each in once] == [1, 1, 1, 1]
    assert not any(each in shown for each in ("pathlib", "Nothing was run", "Step 1 ·", "not used"))
    assert PROSE in " ".join(shown.split())
    screen.enter("stty -a | grep -c -e -icanon -e '-echo ' | sed s/^/odd:/")
    screen.see("odd:0")
    assert not (repo / "leaked").exists()


@pytest.mark.parametrize("draft", ["", "short", "語" * 99, "one\ntwo\x1b[2J\t" + "x" * 500])
def test_the_footer_never_fills_its_line(draft):
    line = footer_line("Step 1 · " + "y\n" * 200, draft, 40)
    assert "\x1b[2J" not in line
    assert Text.from_ansi(line).cell_len < 40
