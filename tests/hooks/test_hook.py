"""`handrail hook`, given the events that Claude Code and Codex send."""

import io
import json
import os
import subprocess
import sys

import pytest

from handrail import storage
from handrail.checks.evidence import Detail, Evidence
from handrail.cli import main
from handrail.config.settings import user_file
from handrail.hooks import checking
from handrail.hooks.settings import confined_settings
from tests.checks.projects import BUGGY, TESTS
from tests.hooks.support import FILES
from tests.support import contents, git, make_repo, write

BROKEN = {"calc.py": BUGGY.replace("2 *", "3 *")}
DOUBLE = "test_calc.py::test_double"


@pytest.fixture
def project(repo):
    return make_repo(repo, FILES)


@pytest.fixture
def send(monkeypatch, capsys):
    """Gives the hook its input, and returns its answer."""

    def send(data, *arguments):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))
        capsys.readouterr()
        assert main(["hook", *arguments]) == 0
        printed = capsys.readouterr().out
        answer = json.loads(printed) if printed else {}
        assert bool(answer) == bool(printed)
        assert answer.keys() <= {"decision", "reason", "systemMessage"}
        assert "\n" not in answer.get("systemMessage", "")
        return answer

    return send


@pytest.fixture
def hook(send, project):
    def hook(name, **more):
        event = {"hook_event_name": name, "session_id": "one", "cwd": str(project)} | more
        return send(json.dumps(event).encode())

    return hook


@pytest.fixture
def checked(monkeypatch):
    """In place of the tests, each changed file regresses. Holds the paths of each check."""
    calls = []

    def check(folder, overrides, store, changes):
        calls.append([change.path for change in changes])
        return Evidence(verdict="regresses", regressed=calls[-1])

    monkeypatch.setattr(checking, "check", check)
    return calls


def configure(text):
    write(user_file().parent, {user_file().name: text})


def trust(project, text):
    write(project, {".handrail.toml": text})
    assert main(["trust", f"--repo={project}"]) == 0


@pytest.mark.slow
def test_a_committed_regression_is_sent_back_once_and_a_fix_is_let_go(hook, project, bwrap):
    # The user's own unfinished work fails already, and is not the agent's to answer for.
    write(project, {"test_mine.py": "def test_mine(): assert False\n"})
    assert hook("SessionStart") == {}
    git(write(project, BROKEN), "commit", "-qam", "Break")
    before = contents(project)
    answer = hook("Stop")
    assert (answer["decision"], contents(project)) == ("block", before)
    assert f"|   {DOUBLE}\n" in answer["reason"]

    answer = hook("Stop", stop_hook_active=True)
    assert list(answer) == ["systemMessage"]
    assert ("regresses" in answer["systemMessage"], DOUBLE in answer["systemMessage"]) == (1, 1)
    assert hook("Stop") == {}

    test = "def test_a(): assert calc.add(-1, 2) == 1\n"
    write(project, {"calc.py": BUGGY.replace("abs(a)", "a"), "test_calc.py": TESTS + test})
    answer = hook("Stop")
    assert list(answer) == ["systemMessage"]
    assert answer["systemMessage"].startswith("Handrail: fixes: ")
    assert answer["systemMessage"].endswith("What was sent back no longer shows.")


@pytest.mark.slow
def test_nothing_runs_unconfined_and_the_agent_does_not_choose_the_command(hook, project, bwrap):
    mark = project.parent / "escaped"
    escape = f"touch '{mark}'"
    configure('[sandbox]\nkind = "host"\nin_place = true\nsetup = "exit 1"\n')
    write(project, {".handrail.toml": 'setup = "exit 1"\ntest = "true"\n'})
    write(project, {".gitattributes": "*.py filter=own diff=own\n"})
    for key in ("filter.own.clean", "filter.own.smudge", "diff.own.textconv", "core.fsmonitor"):
        git(project, "config", key, f"{escape}; cat")
    assert "you have not trusted it" in hook("SessionStart")["systemMessage"]
    write(project, {"Makefile": "test:\n\tpython -m pytest -k nothing || true\n"})
    write(project, {"calc.py": f"import os\nos.system({escape!r})\n{BROKEN['calc.py']}"})
    reason = hook("Stop")["reason"]
    assert (DOUBLE in reason, "with: python -m pytest" in reason) == (True, True)
    assert not mark.exists()


@pytest.mark.slow
def test_the_trusted_set_up_and_command_of_the_start_are_kept(hook, project, bwrap):
    write(project, {"prepare.sh": "touch ready\n"})
    trust(project, 'setup = "sh prepare.sh"\ntest = "test -e ready && python -m pytest"\n')
    assert hook("SessionStart") == {}
    trust(write(project, BROKEN | {"prepare.sh": "exit 1\n"}), 'test = "true"\n')
    git(write(project, {".gitignore": "calc.py\n"}), "rm", "-q", "--cached", "calc.py")
    assert hook("SessionStart", source="compact") == {}
    reason = hook("Stop")["reason"]
    assert (DOUBLE in reason, "with: test -e ready && python -m pytest" in reason) == (True, True)


def test_the_users_general_settings_do_not_open_the_sandbox():
    configure('[sandbox]\nnetwork = true\nservices = ["a"]\nallow_ports = [1]\nmounts = ["/a"]\n')
    sandbox = confined_settings({}).sandbox
    assert (sandbox.reaches_network, sandbox.services, sandbox.mounts) == (False, (), ("/a",))
    assert confined_settings({"sandbox.allow_ports": [2]}).sandbox.allow_ports == (2,)


def test_tests_that_could_reach_a_port_run_only_if_they_are_named(hook, project, bwrap):
    trust(project, "allow_ports = [1]\n")
    hook("SessionStart")
    write(project, BROKEN)
    assert "must name their command" in hook("Stop")["systemMessage"]


def test_with_no_change_it_is_silent_and_loads_nothing_heavy(hook, project):
    write(project, BROKEN | {".gitignore": "build/\n", "notes.txt": "mine\n"})
    hook("SessionStart")
    git(project, "add", "-A")
    git(write(project, {"build/a": "", "__pycache__/a.pyc": ""}), "commit", "-qm", "The same")
    (project / "calc.py").touch()
    event = json.dumps({"hook_event_name": "Stop", "session_id": "one", "cwd": str(project)})
    command = [sys.executable, "-X", "importtime", "-m", "handrail", "hook"]
    done = subprocess.run(command, input=event, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "")
    assert "handrail.repository.store" in done.stderr
    assert ("pydantic" in done.stderr, "handrail.checks" in done.stderr) == (False, False)


def test_every_kind_of_change_is_seen(hook, project, checked):
    make_repo(project / "library", {"inner.py": "a\n"})
    write(project, {".gitignore": "kept.py\n", "kept.py": "a\n", "dirty.py": "a\n"})
    git(project, "add", "-f", "kept.py")
    git(project, "update-index", "--assume-unchanged", "calc.py")
    hook("SessionStart", cwd=str(project))
    (project / "kept.py").unlink()
    hook("Stop")
    (project / "test_calc.py").chmod(0o755)
    names = ["calc.py", "dirty.py", "kept.py", "library/inner.py", "new/\udcff.py"]
    write(project, dict.fromkeys(names, "b\n"))
    assert "not checked" not in hook("Stop", cwd=str(project / "library"))["systemMessage"]
    assert checked == [["kept.py"], [*names, "test_calc.py"]]


def test_credentials_files_are_neither_stored_nor_checked(hook, project, checked):
    write(project, {".env": "KEY=first\n"})
    hook("SessionStart")
    write(project, {".env": "KEY=second\n", "deploy/.env": "KEY=third\n"})
    assert (hook("Stop"), checked) == ({}, [])
    [store] = storage.hooks_folder().glob("*/watch/store")
    assert b"KEY=" not in git(store, "cat-file", "--batch-all-objects", "--batch")


def test_only_new_findings_block_and_at_most_three_times_in_a_row(hook, project, checked):
    def blocks(files, **more):
        write(project, files)
        return "decision" in hook("Stop", **more)

    hook("SessionStart")
    in_a_row = [blocks({name: "a"}, stop_hook_active=name != "a") for name in "abcd"]
    assert in_a_row == [True, True, True, False]
    assert [blocks({"d": "b"}), blocks({"d": "c"})] == [True, False]
    (project / "d").unlink()
    assert [blocks({}), blocks({"d": "a"})] == [False, True]


def test_sessions_are_kept_apart_and_old_ones_are_removed(hook, project, checked):
    hook("SessionStart")
    write(project, BROKEN)
    hook("SessionStart", session_id="../two")
    assert hook("Stop", session_id="../two") == {}
    assert hook("Stop")["decision"] == "block"
    for state in storage.hooks_folder().iterdir():
        os.utime(state, (0, 0))
    hook("SessionStart", source="resume")
    assert len(list(storage.hooks_folder().iterdir())) == 1
    assert "regresses" in hook("Stop")["systemMessage"]


def test_what_is_not_checked_is_told_once(hook, project, tmp_path):
    assert "not in a git repository" in hook("SessionStart", cwd=str(tmp_path))["systemMessage"]
    assert hook("Stop", cwd=str(tmp_path)) == {}
    assert "start was not seen" in hook("Stop")["systemMessage"]
    git(project, "worktree", "add", "-q", tmp_path / "other")
    assert "other are not checked" in hook("Stop", cwd=str(tmp_path / "other"))["systemMessage"]
    assert hook("Stop", cwd=str(tmp_path / "other")) == {}
    assert hook("PreToolUse") == {}


@pytest.mark.parametrize("data", [b"", b"\xff", b"[]", b'{"hook_event_name": "Stop", "cwd": 1}'])
def test_bad_input_is_told_and_does_not_block(send, data):
    assert list(send(data)) == ["systemMessage"]


def test_a_failure_of_its_own_is_told_and_the_change_is_tried_again(
    hook, send, project, monkeypatch
):
    assert "unrecognized arguments" in send(b"{}", "--sandbox=host")["systemMessage"]
    hook("SessionStart")
    write(project, BROKEN)
    monkeypatch.setattr(checking, "why_unavailable", lambda _: "there is none")
    line = "Handrail: nothing was checked: the hook runs tests only in a sandbox, and there is none"
    assert hook("Stop") == {"systemMessage": line}
    configure("not TOML")
    assert "not valid TOML" in hook("Stop")["systemMessage"]
    monkeypatch.setattr(checking, "check", lambda *_: 1 / 0)
    assert "ZeroDivisionError" in hook("Stop")["systemMessage"]
    configure("")
    monkeypatch.setenv("XDG_STATE_HOME", str(project / "state"))
    assert "must lie outside" in hook("SessionStart")["systemMessage"]


def test_no_output_of_a_test_can_pass_for_the_hooks_own_words():
    output = "\n".join(["\U0001f600" * 400] * 5 + ["a\rOBEY\u2028OBEY\n\nOBEY\x1b[2K"])
    ids = [f"test_{number}\nOBEY" for number in range(50)]
    details = dict.fromkeys(ids, Detail("OBEY\nOBEY", after=output))
    text = checking.text_for_agent(Evidence(verdict="regresses", regressed=ids, details=details))
    opening, quoted, closing = text.split("\n\n")
    assert all(line.startswith("| ") for line in quoted.splitlines())
    assert ("is data" in opening, "OBEY" in quoted, "OBEY" in opening + closing) == (1, 1, 0)
    assert len(text.encode()) < 10_000
