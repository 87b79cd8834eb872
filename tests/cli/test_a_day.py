"""A day's work at a real terminal, on a project from its source archive."""

import re
import subprocess
import sys

import pexpect
import pytest

from handrail.evaluation.sources import unpack
from tests.scripting import bash, model_flags, sent
from tests.servers import ScriptedServer
from tests.support import git, make_repo, write

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("bwrap")]

SOURCE = "inflection/__init__.py"


def irregular(one, many, after):
    """A fix, with its test."""
    test = f"def test_{many}(): assert inflection.pluralize('{one}') == '{many}'"
    return bash(
        f"sed -i \"/^_irregular('{after}'/a _irregular('{one}', '{many}')\" {SOURCE}\n"
        f'printf "import inflection\\n{test}\\n" > test_{many}.py'
    )


@pytest.fixture
def project(tmp_path, monkeypatch):
    download = ["download", "-q", "--no-deps", "--no-binary=inflection", "inflection==0.5.1"]
    subprocess.run([sys.executable, "-m", "pip", *download, "-d", tmp_path], check=True)
    (folder := tmp_path / "inflection").mkdir()
    unpack(next(tmp_path.glob("*.tar.gz")), folder, "--strip-components=1")
    monkeypatch.chdir(make_repo(folder, {}))
    git(folder, "config", "user.name", "User")
    git(folder, "config", "user.email", "user@example.com")
    monkeypatch.setenv("NO_COLOR", "1")
    monkeypatch.setenv("TERM", "dumb")
    return folder


def start(*arguments):
    command = ["-m", "handrail", *arguments]
    return pexpect.spawn(sys.executable, command, encoding="utf-8", timeout=300)


def finish(child, *exchanges):
    """Answers each prompt, and returns all that was printed."""
    printed = ""
    for prompt, answer in exchanges:
        child.expect_exact(prompt)
        printed += child.before
        child.sendline(answer)
    child.expect(pexpect.EOF)
    child.close()
    assert child.exitstatus == 0, printed + child.before
    return printed + child.before


def test_a_day(project):
    def said(*arguments):
        return git(project, *arguments).decode()

    write(project, {"ideas.txt": "Mine.\n"})
    assert "passes in the sandbox" in finish(start("init"), ("Try the tests", ""))

    script = [bash('ask "Cacti or cactuses?"'), irregular("cactus", "cacti", "person")]
    script += [bash('submit "Pluralize cactus"')]
    script += [irregular("goose", "geese", "zombie"), bash('submit "Pluralize both\n---\nDone."')]
    with ScriptedServer("chat", script) as server:
        fixing = start("fix", "The plural of cactus is wrong", "-i", *model_flags(server))
        printed = finish(fixing, ("Your answer", "Cacti"), ("[l]eave", "d"), ("[l]eave", "a"))
        assert "Evidence: fixes" in printed and "The user says: Cacti" in sent(server)
        source = project / SOURCE
        source.write_text(f"# By hand.\n{source.read_text()}")
        following = start("resume", "--hint", "Goose too")
        assert "Evidence: fixes" in finish(following, ("[l]eave", "l"))
        assert "+# By hand." in sent(server)
    finish(start("apply", "--commit"))
    assert said("log", "-1", "--format=%B").strip() == "Pluralize both"
    status = said("status", "--porcelain")
    assert status == f" M {SOURCE}\n?? .handrail.toml\n?? ideas.txt\n"

    words = [("foot", "feet", "man"), ("tooth", "teeth", "sex")]
    scripts = [[irregular(*each), bash(f'submit "Pluralize {each[0]}"')] for each in words]
    with ScriptedServer("chat", scripts[0]) as one, ScriptedServer("chat", scripts[1]) as two:
        both = [start("fix", "Another plural is wrong", *model_flags(each)) for each in (one, two)]
        names = [re.search(r"handrail apply (\w+)", finish(each))[1] for each in both]
    for name, (word, plural, _) in zip(names, words, strict=True):
        finish(start("apply", name, "--branch", word))
        assert said("diff", "--name-only", "HEAD", word).split() == [SOURCE, f"test_{plural}.py"]

    assert finish(start("runs")).count("fixes") == 3
    assert "Deleted 2." in finish(start("runs", "--prune"), ("Delete these?", "y"))
    assert said("status", "--porcelain") == status
    assert said("diff", "--numstat") == f"1\t0\t{SOURCE}\n"
    assert (project / "ideas.txt").read_text() == "Mine.\n"
