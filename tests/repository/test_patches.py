"""Patches as people bring them, applied to the right files or refused."""

import subprocess

import pytest

from handrail.errors import InputError
from handrail.repository.folder import REGULAR, File
from handrail.repository.patches import Patch, read_patch
from handrail.repository.store import EMPTY_TREE, Store
from tests.support import git, make_repo, write

TEXT = "".join(f"line {number}\n" for number in range(1, 21))
EDITED = TEXT.replace("line 2\n", "line 2\nmore\n").replace("line 19\n", "last\n")
OLD = {"f.py": TEXT, "pkg/f.py": TEXT, "pkg/gone.py": "gone\n", "pkg/pkg/f.py": "inner\n"}
NEW = {"f.py": TEXT, "pkg/f.py": EDITED, "pkg/a b.py": "new\n", "pkg/pkg/f.py": "inner\n"}
HUNK = "@@ -1,3 +1,3 @@\n line 1\n-line 2\n+two\n line 3\n"


@pytest.fixture
def store(tmp_path):
    return Store.create(tmp_path / "store")


@pytest.fixture
def changed(tmp_path):
    repo = write(make_repo(tmp_path / "repo", OLD), NEW)
    (repo / "pkg/gone.py").unlink()
    git(repo, "add", "-A")
    return repo


def tree(store, files, under=""):
    inside = {name.removeprefix(under): files[name] for name in files if name.startswith(under)}
    entries = {name: store.add(File(REGULAR, text.encode())) for name, text in inside.items()}
    return store.edit(EMPTY_TREE, entries)


def output(folder, command):
    return subprocess.run(command, shell=True, cwd=folder, capture_output=True).stdout


@pytest.mark.parametrize(
    "command",
    [
        "git diff HEAD",
        "git diff HEAD --no-prefix",
        "git -c diff.mnemonicPrefix diff HEAD",
        "git diff HEAD --color=always",
        "git diff HEAD -U0",
        "git diff HEAD -U0 | grep -v ^index",
        "git diff HEAD | sed 's/$/\r/'",
        "git commit -qm 'Edit' -m '- A list' && git format-patch -1 --stdout",
        "for d in old new; do git checkout-index -a --prefix=../$d/; git reset -q; done; "
        "cd ..; mv old swap; mv new old; mv swap new; diff -ruN old new",
    ],
)
def test_every_form_gives_the_same_files_both_ways(store, changed, command):
    git(changed, "config", "user.name", "A")
    git(changed, "config", "user.email", "a@example.org")
    data = output(changed, command)
    patch = Patch(data, store, tree(store, OLD))
    assert (patch.undone(), patch.applied(), patch.notes) == (None, tree(store, NEW), [])
    assert Patch(data, store, tree(store, NEW)).undone() == tree(store, OLD)


@pytest.mark.parametrize(
    "header",
    [
        "Index: pkg/f.py\n=====\n--- pkg/f.py\t(revision 7)\n+++ pkg/f.py\t(working copy)\n",
        "--- pkg/f.py.orig\t2026-01-01 10:00:00\n+++ pkg/f.py\t2026-01-01 10:00:01\n",
        "--- pkg/f.py\n+++ pkg/f.py.new\n",
        "--- /tmp/f.py\n+++ ./pkg/f.py\n",
        "--- pkg.orig/f.py\n+++ pkg/f.py\n",
        "diff --git a/pkg/f.py.orig b/pkg/f.py\n--- a/pkg/f.py.orig\n+++ b/pkg/f.py\n",
    ],
)
def test_neither_a_namesake_nor_a_backup_is_patched(store, header):
    files = OLD | {"pkg/f.py.orig": TEXT, "pkg/f.py.new": TEXT}
    expected = files | {"pkg/f.py": TEXT.replace("line 2\n", "two\n")}
    assert Patch((header + HUNK).encode(), store, tree(store, files)).applied() == tree(
        store, expected
    )


@pytest.mark.parametrize("flags", [[], ["--relative=pkg"]])
def test_a_packages_patch_may_start_at_the_top_or_in_the_package(store, changed, flags):
    data = git(write(changed, {"f.py": EDITED}), "diff", "HEAD", *flags)
    patch = Patch(data, store, tree(store, OLD, "pkg/"), "pkg/")
    assert patch.applied() == tree(store, NEW, "pkg/")
    assert patch.notes == ([] if flags else ["Left out, as they are not in pkg/: f.py."])


@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_an_indent_is_not_applied_twice(store, end):
    data = b"--- a/f\n+++ b/f\n@@ -1,2 +1,2 @@\n if a:\n-  b\n+    b\n"
    old = tree(store, {"f": f"if a:{end}  b{end}"})
    new = tree(store, {"f": f"if a:{end}    b{end}"})
    assert Patch(data, store, old).applied() == new
    assert Patch(data, store, new).undone() == old
    with pytest.raises(InputError, match="does not apply"):
        Patch(data, store, new).applied()


def test_ignoring_white_space_is_noted(store):
    data = f"--- a/f.py\n+++ b/f.py\n{HUNK}".replace("line 1", "line   1").encode()
    patch = Patch(data, store, tree(store, OLD))
    assert patch.applied() == tree(store, OLD | {"f.py": TEXT.replace("line 2\n", "two\n")})
    assert "white space" in patch.notes[0]


@pytest.mark.slow
def test_a_files_patch_cut_anywhere_is_refused_or_noted(store, changed):
    data = git(changed, "diff", "HEAD", "pkg/f.py")
    old = tree(store, OLD)
    for length in range(1, len(data) - 1):
        patch = Patch(data[:length], store, old)
        try:
            patch.applied()
        except InputError:
            continue
        assert "cut short" in " ".join(patch.notes), data[:length]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f"--- a/f.py\n+++ b/f.py\n{HUNK}+assert False\n", "other numbers of lines"),
        (f"--- a/f.py\n+++ b/f.py\n{HUNK.replace(',3', ',5')}", "other numbers of lines"),
        (f"--- a/f.py\n+++ b/f.py\n{HUNK}@@ ... @@\n+assert False\n", "cannot read @@"),
        (f"{HUNK}--- a/f.py\n+++ b/f.py\n{HUNK}", "no file's name"),
        ("*** f.py\n--- f.py\n***************\n*** 1 ****\n! a\n--- 1 ----\n! b\n", "context diff"),
        ("1c1\n< a\n---\n> b\n", "no unified diff"),
        ("--- /dev/null\n+++ b/../out\n@@ -0,0 +1 @@\n+a\n", "invalid path"),
    ],
)
def test_check_and_apply_name_the_same_cause(store, changed, text, cause):
    with pytest.raises(InputError, match=cause):
        Patch(text.encode(), store, tree(store, OLD)).applied()
    with pytest.raises(InputError, match=cause):
        read_patch(text.encode(), changed, store)


def test_a_binary_file_without_its_contents_is_left_out(store, changed):
    git(write(changed, {"logo.png": b"\0"}), "add", "-A")
    patch = Patch(git(changed, "diff", "HEAD"), store, tree(store, OLD))
    assert patch.applied() == tree(store, NEW)
    assert "logo.png" in patch.notes[0]
    whole = Patch(git(changed, "diff", "HEAD", "--binary"), store, tree(store, OLD))
    assert (whole.applied(), whole.notes) == (tree(store, NEW | {"logo.png": "\0"}), [])
