"""Typing and pasting at a real terminal, under a real bash that would run what is left over."""

import json
import os
import shlex
import signal
import subprocess

import pexpect
import pytest

from tests.scripting import FIX, HANDRAIL, bash, events_of, model_flags, sent, write_script
from tests.servers import ScriptedServer
from tests.support import eventually, running, write

pytestmark = pytest.mark.slow

UNUSED = "so it was not used:"


class Shell:
    def __init__(self, folder, project, term):
        self.folder = folder
        self.project = project
        env = os.environ | {"PS1": "ready% ", "TERM": term, "HISTFILE": os.devnull}
        self.child = pexpect.spawn("bash", ["--norc", "-i"], env=env, cwd=folder, encoding="utf-8")
        self.child.delaybeforesend = None
        self.child.timeout = 60
        self.see("ready% ")

    def start(self, *arguments, after=""):
        self.child.sendline(shlex.join([*HANDRAIL, *map(str, arguments)]) + after)

    def fix(self, *flags, issue="bug", after=""):
        places = [f"--repo={self.project}", f"--out={self.folder}/run", "--sandbox=host"]
        self.start("fix", issue, *places, *flags, after=after)

    def see(self, text):
        self.child.expect_exact(text)
        return self.child.before

    def send(self, text):
        """The screen is read meanwhile, as a terminal would, or a long echo would block."""
        for start in range(0, len(text), 500):
            self.child.send(text[start : start + 500])
            self.child.expect([pexpect.TIMEOUT, "(?!)"], timeout=0)

    def handrail(self):
        return int(subprocess.check_output(["pgrep", "-P", str(self.child.pid)]))

    def ends_clean(self):
        """Returns what was shown until the shell's next prompt."""
        shown = self.see("ready% ")
        self.child.sendline("stty -a | grep -c -e -icanon -e ' noflsh' -e '-echo ' | sed s/^/odd:/")
        self.child.expect(r"odd:(\d)")
        assert self.child.match[1] == "0"
        assert "leaked" not in self.child.before
        assert not (self.folder / "leaked").exists()
        return shown


@pytest.fixture
def shell(tmp_path, project, request):
    shell = Shell(tmp_path, project, getattr(request, "param", "xterm"))
    yield shell
    shell.child.close(force=True)


LONG = "first\n" + "long é " * 3000 + "\n\tindented\ntouch leaked"


@pytest.mark.parametrize(
    ("shell", "keys"),
    [
        ("xterm", "{}\r"),
        ("xterm", "\x1b[200~{}\r\x1b[201~\r"),
        ("dumb", "{}\r"),
    ],
    indirect=["shell"],
    ids=["plain", "bracketed", "dumb"],
)
def test_a_pasted_hint_reaches_the_model_whole(shell, keys, nap):
    with ScriptedServer("chat", [bash(f"sleep {nap}"), bash(FIX, "submit")]) as server:
        shell.fix("-i", *model_flags(server))
        assert eventually(lambda: running(nap))
        shell.child.sendintr()
        shell.see("Paused.")
        shell.send(keys.format(LONG.replace("\n", "\r")))
        shell.see("[l]eave it?")
        shell.send("l\r")
        assert UNUSED not in shell.ends_clean()
    assert json.dumps(f"The user says: {LONG}", ensure_ascii=False)[1:-1] in sent(server)


def test_text_typed_ahead_answers_no_question_and_can_be_recalled(shell, tmp_path, nap):
    script = [bash(f"until [ -e {tmp_path}/go ]; do sleep 0.05; done; : {nap}")]
    script += [bash("touch unwanted"), bash(FIX, "submit")]
    with ScriptedServer("chat", script) as server:
        shell.fix("--confirm", *model_flags(server))
        shell.see("Run it?")
        shell.send("y\r")
        assert eventually(lambda: events_of(tmp_path / "run", "acting"))
        shell.send("y\rtouch leakx\x7fed")
        (tmp_path / "go").touch()
        assert f"{UNUSED}\r\n  y\r\n  touch leaked\r\n" in shell.see("Run it?")
        shell.send("\x1b[A\r")
        shell.see("Run it?")
        shell.send("a\r")
        shell.ends_clean()
    assert "They say: y\\ntouch leaked" in sent(server)
    assert b"unwanted" not in (tmp_path / "run/patch.diff").read_bytes()


@pytest.mark.parametrize("ending", ["submit", "piped", "Ctrl-C", "SIGTERM", "SIGQUIT", "crash"])
def test_text_typed_while_the_model_works_is_shown_at_any_end(shell, tmp_path, nap, ending):
    if ending == "crash":
        broken = "from handrail.cli import outcome\noutcome._close = lambda *_: 1 / 0\n"
        write(tmp_path, {"site/sitecustomize.py": broken})
        shell.child.sendline(f"export PYTHONPATH={tmp_path}/site:$PYTHONPATH")
        shell.see("ready% ")
    wait = f"sh -c 'until [ -e {tmp_path}/go ]; do sleep 0.05; done' {nap}"
    model = write_script(tmp_path / "a.traj", wait, FIX, "submit")
    shell.fix("--model", model, after=" | cat" if ending == "piped" else "")
    assert eventually(lambda: running(nap))
    long = "x" * (10 if ending == "piped" else 9000)
    shell.send(f"touch leaked\r{long}\rhalf a line")
    if ending == "Ctrl-C":
        shell.child.sendintr()
        shown = shell.see("Paused.")
        shell.child.sendintr()
    elif ending.startswith("SIG"):
        os.kill(shell.handrail(), getattr(signal, ending))
    else:
        (tmp_path / "go").touch()
    last = shell.ends_clean()
    shown = shown if ending == "Ctrl-C" else last
    assert f"{UNUSED}\r\n  touch leaked\r\n  {long}\r\n  half a line\r\n" in shown
    assert ("ZeroDivisionError" in shown) == (ending == "crash")


@pytest.mark.parametrize("prompt", ["Run it?", "[l]eave it?"])
def test_a_signal_at_a_prompt_leaves_the_terminal_as_it_was(shell, tmp_path, prompt):
    model = write_script(tmp_path / "a.traj", FIX, "submit")
    shell.fix("--model", model, "--confirm" if prompt == "Run it?" else "-i")
    shell.see(prompt)
    shell.send("touch leaked")
    shell.see("leaked")
    os.kill(shell.handrail(), signal.SIGTERM)
    assert "Traceback" not in shell.ends_clean()


def test_pastes_as_an_answer_at_the_menu_and_as_a_follow_up(shell, project):
    script = [bash("ask 'Which sign?'"), bash(FIX, "submit"), bash("submit")]
    with ScriptedServer("chat", script) as server:
        shell.fix("-i", *model_flags(server))
        for prompt, keys in [
            ("Your answer", "plus\r\ntouch leaked\r\n"),
            ("[l]eave it?", "a\rtouch leaked\r"),
            ("[l]eave it?", "m\r"),
            ("What else", "more\ntouch leaked\n"),
            ("[l]eave it?", "\x04"),
        ]:
            shell.see(prompt)
            shell.send(keys)
        shell.ends_clean()
    assert "plus\\ntouch leaked" in sent(server)
    assert "more\\ntouch leaked" in sent(server)
    assert "a + b" not in (project / "calc.py").read_text()


def test_a_pasted_issue_and_a_person_who_drives(shell, tmp_path):
    shell.fix("--model=human", issue="-")
    shell.see("press Ctrl-D")
    shell.send(f"{LONG}\n\x04")
    for keys in ["echo one\recho two\r", "\r", FIX.replace("\n", "\r") + "\r", "submit\r"]:
        shell.see("handrail$ ")
        shell.send(keys)
    shell.ends_clean()
    assert events_of(tmp_path / "run", "started")[0].issue.strip() == LONG
    assert events_of(tmp_path / "run", "observed")[0].text == "one\ntwo"
    assert b"a + b" in (tmp_path / "run/patch.diff").read_bytes()


def test_a_paste_is_no_yes(shell, project):
    shell.start("init", f"--repo={project}", "--sandbox=host", "--test=true")
    shell.see("[Y/n]")
    shell.send("y\rtouch leaked\r")
    assert "To try it" in shell.ends_clean()


def test_a_job_in_the_background_leaves_the_keys_to_the_shell(shell, tmp_path):
    model = write_script(tmp_path / "a.traj", FIX, "submit")
    shell.fix("--model", model, after=" & wait $!; echo status:$?")
    shell.send("echo typed:$((1 + 1))\r")
    shell.see("status:0")
    shell.see("typed:2")
