"""A clean checkout is clean in the copy, however its git is set up."""

import pytest

from tests.scripting import FIX, PROJECT
from tests.support import git, make_repo, write

FILES = PROJECT | {"data/a.enc": "plain\n", "docs/b.txt": "one\ntwo\n"}


def autocrlf(source, repo):
    git(source, "clone", "-q", "-c", "core.autocrlf=true", source, repo)
    assert b"\r\n" in (repo / "calc.py").read_bytes()


def filtered(source, repo):
    rot13 = "tr a-z n-za-m"
    write(source, {".gitattributes": "*.enc filter=rot\n"})
    git(source, "add", "-A")
    git(source, "commit", "-qm", "Filter")
    settings = [f"-cfilter.rot.{key}={rot13}" for key in ("clean", "smudge")]
    git(source, "clone", "-q", *settings, "-cfilter.rot.required=true", source, repo)
    assert (repo / "data/a.enc").read_text() == "cynva\n"


def sparse(source, repo):
    git(source, "clone", "-q", source, repo)
    git(repo, "sparse-checkout", "set", "docs")
    assert not (repo / "data").exists()


def shared(source, repo):
    git(source, "clone", "-q", "--shared", source, repo)


def shallow(source, repo):
    git(source, "commit", "-q", "--allow-empty", "-m", "Second")
    git(source, "clone", "-q", "--depth=1", source.as_uri(), repo)


@pytest.mark.parametrize("clone", [autocrlf, filtered, sparse, shared, shallow])
def test_git_sees_no_change_and_makes_none(repo, tmp_path, play, clone):
    clone(make_repo(tmp_path / "source", FILES), repo)
    look = "git status --short; git log --oneline >/dev/null; git checkout -- . && echo fine"
    result, seen = play(repo, f"touch */*; {look}", FIX, "git status --short")
    assert (seen[0], seen[2]) == ("fine", " M calc.py")
    assert result.files == ["calc.py"]
    assert result.apply()
    assert git(repo, "diff", "--numstat") == b"1\t1\tcalc.py\n"


def test_a_link_in_place_of_a_tracked_folder_is_copied_as_a_link(repo, play):
    make_repo(repo, FILES)
    (repo / "docs").rename(repo / "manual")
    (repo / "docs").symlink_to("manual")
    _, seen = play(repo, "readlink docs; git status --short")
    assert seen[0].splitlines() == ["manual", " D docs/b.txt", "?? docs", "?? manual/"]
