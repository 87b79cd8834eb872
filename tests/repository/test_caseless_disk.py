"""A name's case can be changed on a disk that ignores case."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import handrail
from handrail.cli import main
from tests.support import eventually, make_repo, need_program, snapshot

pytestmark = pytest.mark.slow

FILES = {"Utils.py": "x = 1\n", "Docs/a.md": "a\n", "other.py": ""}
RENAME = "git mv Utils.py utils.py; mv Docs d; mv d docs"
RENAMED = ["docs", "docs/a.md", "other.py", "utils.py"]


@pytest.fixture
def sandbox():
    return "host"


@pytest.fixture
def disk(tmp_path):
    if not os.access("/dev/fuse", os.W_OK):
        pytest.skip("this user may not open /dev/fuse")
    unmount = need_program("fusermount3")
    backing = tmp_path / "backing"
    mount = tmp_path / "disk"
    backing.mkdir()
    mount.mkdir()
    script = Path(__file__).with_name("caseless_disk.py")
    with subprocess.Popen([sys.executable, script, backing, mount]) as server:
        try:
            assert eventually(mount.is_mount)
            yield mount
        finally:
            subprocess.run([unmount, "-uz", mount])
            server.kill()


@pytest.mark.parametrize("copy_ignores_case", [False, True])
def test_a_rename_is_applied_once_and_undone(disk, play, monkeypatch, copy_ignores_case):
    if copy_ignores_case:
        monkeypatch.setenv("XDG_STATE_HOME", str(disk / "state"))
    before = snapshot(repo := make_repo(disk / "repo", FILES))
    result, _ = play(repo, RENAME)
    assert result.files == ["Docs/a.md", "Utils.py", "docs/a.md", "utils.py"]
    assert result.apply() and not result.apply()
    assert sorted(snapshot(repo)) == RENAMED and (repo / "utils.py").read_text() == "x = 1\n"
    assert main(["apply", "--undo", str(result.run)]) == 0 and snapshot(repo) == before


def test_a_rename_in_a_session(disk, bwrap):
    repo = make_repo(disk / "repo", FILES)
    with handrail.Workspace(repo, sandbox=bwrap) as ws:
        assert ws.run(RENAME).exit_code == 0
        assert ws.run("echo y = 2 >> utils.py").exit_code == 0
        assert ws.run("ls").text.split() == ["docs", "other.py", "utils.py"]
    assert sorted(snapshot(repo)) == RENAMED and (repo / "utils.py").read_text() == "x = 1\ny = 2\n"


@pytest.mark.parametrize("action", ["echo new > utils.py", "echo 1 > b.py; echo 2 > B.py"])
def test_two_files_that_the_disk_cannot_tell_apart_are_refused(disk, play, action):
    before = snapshot(repo := make_repo(disk / "repo", FILES))
    result, _ = play(repo, action)
    with pytest.raises(handrail.InputError, match="exists already"):
        result.apply()
    assert snapshot(repo) == before
