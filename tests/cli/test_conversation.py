"""Questions, commit messages, conflicts and titles."""

import base64
import os
import struct

import pytest

from handrail.cli import main
from handrail.printable import title_of
from handrail.runs.events import Started
from tests.cli.support import FIX_ADD, fix, follow_up, latest, result
from tests.scripting import bash, cli, model_flags, sent
from tests.servers import Say, ScriptedServer, Status
from tests.support import git, write

ANSWER = "It subtracts, since line 2 has a minus."


@pytest.fixture(autouse=True)
def in_project(project, monkeypatch):
    monkeypatch.chdir(project)
    git(project, "config", "user.name", "A")
    git(project, "config", "user.email", "a@example.com")


def talk(command, *script):
    with ScriptedServer("chat", list(script)) as server:
        main([*command, "--sandbox=host", *model_flags(server)])
    assert not server.violations
    return server


def message(project):
    return git(project, "log", "-1", "--format=%B").decode().strip()


@pytest.mark.parametrize("issue", ["Change nothing; explain add", "Why does add subtract?"])
def test_a_question_is_answered_with_no_more_requests(issue, capsys):
    server = talk(["fix", issue], bash("cat calc.py"), Say(ANSWER))
    assert (result()["stop_reason"], result()["summary"]) == ("submitted", ANSWER)
    assert len(server.requests) == 2
    assert "Nothing was run" not in capsys.readouterr().out


def test_a_question_after_a_fix_keeps_the_patch_and_its_message(project, tmp_path):
    count = tmp_path / "count"
    script = [bash(FIX_ADD, "submit 'Add, and do not subtract\n---\nI was not sure.'"), Say(ANSWER)]
    with ScriptedServer("chat", script) as server:
        flags = ["--sandbox=host", f"--test=echo >> {count}", *model_flags(server)]
        main(["fix", "add is wrong", *flags])
        runs = count.read_text()
        main(["resume", "--hint", "Why was it wrong?"])
    assert len(server.requests) == 2
    assert (result()["summary"], result()["files"]) == (ANSWER, ["calc.py"])
    assert (result()["evidence"]["verdict"], count.read_text()) == ("unproven", runs)
    assert main(["apply", "--commit"]) == 0
    assert message(project) == "Add, and do not subtract"


@pytest.mark.parametrize(
    ("issue", "text"),
    [("Why does add subtract?", "Let me look at it."), ("add is wrong", "I see.")],
)
def test_a_forgotten_call_is_no_answer(issue, text):
    server = talk(["fix", issue], Say(text), bash(FIX_ADD, "submit"))
    assert "Nothing was run" in sent(server)
    assert result()["files"] == ["calc.py"]


@pytest.mark.parametrize(
    ("summary", "expected"),
    [
        ("Add, and say so\n---\nDone. More?", "Add, and say so"),
        ("Done. Should I go on?", "Add"),
    ],
)
def test_the_message_after_a_follow_up_is_for_the_whole_patch(project, summary, expected):
    fix(FIX_ADD, "submit 'Add\n\nI wrote no comment.'")
    follow_up("comment it", "echo '# adds' >> calc.py", f"submit '{summary}'")
    assert main(["apply", "--commit"]) == 0
    assert message(project) == expected


def test_the_user_can_word_the_commit(project, monkeypatch):
    fix(FIX_ADD, "submit 'Add'")
    assert main(["apply", "-m", "Mine"]) == 2
    monkeypatch.setenv("GIT_EDITOR", "sed -i d")
    assert main(["apply", "--commit", "--edit"]) == 2
    assert not git(project, "status", "--porcelain")
    monkeypatch.setenv("GIT_EDITOR", "sed -i s/Mine/Edited/")
    assert main(["apply", "--commit", "-m", "Mine, too", "--edit"]) == 0
    assert message(project) == "Edited, too"


def test_after_a_conflict_resume_makes_the_change_again(project, capsys):
    fix(FIX_ADD, "submit")
    write(project, {"calc.py": "def add(a, b):\n    return int(a - b)\n"})
    assert main(["apply"]) == 2
    assert f"handrail resume {latest().name[:8]}" in capsys.readouterr().err
    assert "int(a - b)" in sent(talk(["resume"], bash(FIX_ADD, "submit")))
    assert main(["apply"]) == 0
    assert "int(a + b)" in (project / "calc.py").read_text()
    assert not talk(["resume"]).requests


@pytest.mark.parametrize(
    "issue",
    ["# Lost\ntext", "---\ntitle: 'Lost'\n---\nOther", "---\nlabels: bug\n---\n\n## Lost\ntext"],
)
def test_an_issues_title(issue):
    assert title_of(issue) == "Lost"


def test_work_with_no_issue_has_a_title():
    started = Started(version="", issue="", repo="", settings={}, driver="mcp")
    assert started.title == "Work through mcp"


def test_trust_in_an_ascii_locale(project):
    write(project, {".handrail.toml": '# café\ntest = ["true"]\n'})
    env = os.environ | {"LC_ALL": "POSIX", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    done = cli("trust", env=env)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize(
    ("file", "setup"), [("go.mod", "go mod download"), ("setup.py", "python3 -m venv")]
)
def test_init_suggests_the_projects_own_set_up(project, file, setup):
    write(project, {file: ""})
    assert main(["init", "--sandbox=host"]) == 0
    assert f'# setup = "{setup}' in (project / ".handrail.toml").read_text()


def test_init_names_the_projects_own_package_manager(project, tmp_path, monkeypatch):
    write(project, {"package.json": '{"scripts": {"test": "vitest"}}', "pnpm-lock.yaml": ""})
    write(tmp_path, {"bin/pnpm": "#!/bin/sh\necho 10"})
    (tmp_path / "bin/pnpm").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")
    assert main(["init", "--sandbox=host"]) == 0
    assert 'test = ["pnpm test"]' in (project / ".handrail.toml").read_text()


def test_rules_are_found_followed_and_named(project, capsys):
    rules = "Be brief. See @../docs/style.md, `@../docs/no.md` and @../.env\n" + "x" * 20_000
    files = {".claude/CLAUDE.md": rules, "docs/style.md": "Use tabs." + "y" * 20_000}
    nested = {"pkg/AGENTS.md": "Ordinary.", "pkg/AGENTS.override.md": "Overriding."}
    write(project, files | nested | {"docs/no.md": "Quoted.", ".env": "NAME=kept-out"})
    request = sent(fix("ls pkg", FIX_ADD, "submit"))
    assert all(text in request for text in ("Be brief", "Use tabs", "Overriding"))
    assert not any(text in request for text in ("Quoted", "kept-out", "Ordinary"))
    shown = capsys.readouterr().out
    assert "rules in .claude/CLAUDE.md, docs/style.md (only 11,9" in shown
    assert "rules in pkg/AGENTS.override.md." in shown


def test_only_a_screenshot_that_is_too_large_is_left_out(project):
    def png(width):
        return b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + struct.pack(">II", width, 10) + bytes(9)

    write(project, {"wide.png": png(9000), "usual.png": png(900)})
    words = "At least one of the image dimensions exceed max allowed size: 8000 pixels"
    refusal = Status(400, message=words)
    server = talk(["fix", "bug", "--image=wide.png", "--image=usual.png"], refusal, bash("submit"))
    given = [base64.b64encode(png(width)).decode() in sent(server) for width in (9000, 900)]
    assert given == [False, True]
