"""A change at a Git LFS path is pushed as a pointer and its object."""

import hashlib
import os

import pytest

from tests.forge.test_publishing import (
    PUBLISH,
    at_a_terminal,
    checkout,  # noqa: F401
    commit,
    pushed,
)
from tests.support import git, need_program, write

pytestmark = [pytest.mark.slow, pytest.mark.parametrize("forge", ["github"], indirect=True)]

RULE = "*.bin filter=lfs diff=lfs merge=lfs -text\n"


def id_of(data):
    return hashlib.sha256(data).hexdigest()


def pointer(data):
    header = "version https://git-lfs.github.com/spec/v1"
    return f"{header}\noid sha256:{id_of(data)}\nsize {len(data)}\n".encode()


@pytest.fixture
def clone(request):
    need_program("git-lfs")
    folder = request.getfixturevalue("checkout")
    git(folder, "lfs", "install", "--local", "--skip-repo")
    commit(folder, {".gitattributes": RULE, "old.bin": "old\n"}, push=True)
    return folder


def test_changed_new_and_copied_files(forge, clone, fix):
    action = (
        "cp old.bin copy.bin; echo changed > old.bin; echo new > new.bin; "
        "echo '*.dat filter=lfs' >> .gitattributes; echo data > a.dat"
    )
    assert fix("--pr", f"--repo={clone}", actions=[action, "submit", "submit"])[0] == 0
    contents = {"old.bin": b"changed\n", "new.bin": b"new\n", "a.dat": b"data\n"}
    assert forge.lfs_objects == {id_of(data): data for data in contents.values()}
    for name, data in (contents | {"copy.bin": b"old\n"}).items():
        assert pushed(forge, name) == pointer(data)


def test_a_run_that_began_from_the_users_files(forge, clone, fix, tmp_path):
    flags = [f"--repo={clone}", "--verify=grep more old.bin"]
    assert fix(*flags, actions=["echo more >> old.bin", "submit", "submit"])[0] == 0
    assert at_a_terminal("resume", tmp_path / "run", *PUBLISH, answer="y")[0] == 0
    assert pushed(forge, "old.bin") == pointer(b"old\nmore\n")
    assert list(forge.lfs_objects.values()) == [b"old\nmore\n"]


@pytest.mark.parametrize(
    ("action", "cause"),
    [
        ("echo more >> old.bin", "edits the Git LFS pointer of old.bin"),
        ("cp .venv/bin/activate new.bin", "line 1 of new.bin holds a private secret"),
    ],
)
def test_what_cannot_be_pushed(forge, clone, fix, action, cause):
    write(clone, {".venv/bin/activate": "export DB_PASSWORD=Dummy7Hq1Zp0w\n"})
    status, said = fix("--pr", f"--repo={clone}", actions=[action, "submit", "submit"])
    assert (status, cause in said) == (3, True)
    assert (forge.branches(), forge.lfs_objects) == (["main"], {})


def test_without_the_program_nothing_is_spent(clone, fix, tmp_path, monkeypatch):
    write(tmp_path / "bin", {"git-lfs": "#!/bin/sh\nexit 127\n"})
    (tmp_path / "bin/git-lfs").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")
    status, said = fix("--pr", f"--repo={clone}")
    assert (status, "needs git-lfs" in said, (tmp_path / "run").exists()) == (2, True, False)
