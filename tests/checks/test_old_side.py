"""What `check` takes as the old and the new files, in checkouts that are not plain."""

import pytest

import handrail
from tests.support import git, make_repo, need_program, write

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("bwrap")]


def test_the_old_side_of_an_lfs_file_is_its_content(repo):
    need_program("git-lfs")
    make_repo(repo, {".gitattributes": "*.dat filter=lfs -text\n"})
    git(repo, "lfs", "install", "--local", "--skip-repo")
    git(write(repo, {"a.dat": "good\n"}), "add", "-A")
    git(repo, "commit", "-qm", "Data")
    evidence = handrail.check(repo=write(repo, {"a.dat": "bad\n"}), test="grep -q good a.dat")
    assert evidence.verdict == "regresses"


def test_files_outside_a_sparse_checkout_are_on_neither_side(repo):
    make_repo(repo, {"in/a": "good\n", "out/changed": "1\n", "out/deleted": "1\n"})
    git(write(repo, {"in/a": "bad\n", "out/changed": "2\n"}), "rm", "-q", "out/deleted")
    git(repo, "commit", "-qam", "Change")
    git(repo, "sparse-checkout", "set", "in")
    test = "test ! -e out && grep -q good in/a"
    assert handrail.check(repo=repo, base="HEAD^", test=test).verdict == "regresses"


@pytest.mark.parametrize("is_applied", [True, False])
def test_a_packages_diff_of_an_indent(repo, is_applied):
    make_repo(repo, {"pkg/a": "if a:\n  b\n", "pkg/logo": b"\0"})
    patch = git(write(repo, {"pkg/a": "if a:\n    b\n", "pkg/logo": b"\0\0"}), "diff")
    if not is_applied:
        git(repo, "checkout", "-q", ".")
    evidence = handrail.check(patch, repo / "pkg", test="grep -qx '  b' a")
    assert evidence.verdict == "regresses"
    assert "pkg/logo" in " ".join(evidence.notes)
