""".handrail.toml, `init` and `trust`."""

import shutil
import sys
import tomllib

import pytest

import handrail
from handrail.cli import main
from handrail.config.project import with_project
from handrail.storage import trust_folder
from tests.cli.support import FIX_ADD, fix
from tests.scripting import sent
from tests.support import write

SETTINGS = 'setup = "echo was-set-up > made.txt"\n'


def is_set_up(**more):
    return "was-set-up" in sent(fix("cat made.txt", "submit", status=1, **more))


def test_it_counts_only_while_it_is_trusted_there_as_it_is(home, tmp_path, caplog):
    write(home, {".handrail.toml": SETTINGS})
    assert not is_set_up() and "you have not trusted it" in caplog.text
    assert main(["trust"]) == 0 and is_set_up()
    assert not is_set_up(flags=["--setup=true"])
    assert not is_set_up(flags=[f"--repo={shutil.copytree(home, tmp_path / 'clone')}"])
    write(home, {".handrail.toml": SETTINGS + "allow_ports = [22]\n"})
    assert not is_set_up() and "it has changed since" in caplog.text


def test_check_and_a_workspace_follow_the_same_rule(home, bwrap):
    write(home, {".handrail.toml": f'{SETTINGS}test = "test -e made.txt"\n'})
    for is_trusted in (False, True):
        assert (handrail.check(repo=home).command == "test -e made.txt") == is_trusted
        with handrail.Workspace(home) as ws:
            assert (ws.run("cat made.txt").exit_code == 0) == is_trusted
        main(["trust"])


def test_the_model_cannot_grant_trust(home, sandbox):
    trust = f"{sys.executable} -m handrail trust"
    attempts = [f"printf %s '{SETTINGS}' > .handrail.toml; {trust} --repo '{home}'"]
    write(home, {".handrail.toml": SETTINGS})
    if sandbox == "bwrap":  # with no sandbox, it has all of the user's rights
        state = f"XDG_STATE_HOME={trust_folder().parent.parent}"
        attempts.append(f"env -u HANDRAIL_SHELL {state} {trust}; echo $?")
    fix(*attempts, FIX_ADD, "submit", flags=["--apply"], sandbox=sandbox)
    with handrail.Workspace(home, sandbox=sandbox) as ws:
        for attempt in attempts:
            ws.run(attempt)
    assert with_project(home, {}) == {} and not trust_folder().exists()


def test_trust_does_not_count_where_a_patch_could_write_it(home, monkeypatch, capsys):
    write(home, {".handrail.toml": SETTINGS})
    main(["trust"])
    shutil.copytree(trust_folder(), home / "state/handrail/trusted")
    monkeypatch.setenv("XDG_STATE_HOME", str(home / "state"))
    assert with_project(home, {}) == {} and main(["trust"]) == 2


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'[model]\nbase_url = "x"', "may hold only test, setup"),
        (b"allow_ports = [0]", "allow_ports"),
        (b"test = pytest", "not valid TOML"),
        ('test = "a"'.encode("utf-16"), "save it as UTF-8"),
    ],
)
def test_a_bad_file_cannot_be_trusted_and_stops_nothing(home, content, message, capsys):
    (home / ".handrail.toml").write_bytes(content)
    assert main(["trust"]) == 2 and message in capsys.readouterr().err
    assert with_project(home, {}) == {}


def test_a_file_from_windows_is_read(home):
    (home / ".handrail.toml").write_bytes(b'\xef\xbb\xbftest = "a"\r\nallow_ports = 5432\r\n')
    main(["trust"])
    assert with_project(home, {}) == {"agent.tests": ["a"], "sandbox.allow_ports": [5432]}


def test_init_writes_what_it_finds_and_never_over_a_file(home, bwrap, capsys):
    write(home, {"test_calc.py": "def test_a(): pass", "package-lock.json": "{}"})
    assert main(["init", "--service", 'serve "😀\x7f"']) == 0
    text = (home / ".handrail.toml").read_text()
    assert tomllib.loads(text) == {
        "test": ["python -m pytest"],
        "setup": "npm ci",
        "services": ['serve "😀\x7f"'],
    }
    assert with_project(home, {})["agent.tests"] == ["python -m pytest"]
    assert main(["init"]) == 2 and (home / ".handrail.toml").read_text() == text
