"""What the model finds, what the patch holds, and that the checkout stays as it was."""

import os
import subprocess
import sys
import time

import pytest

import handrail
from handrail.repository.checkpoints import Checkpoints
from handrail.repository.store import Store
from tests.scripting import FIX, PROJECT, patch_at
from tests.support import contents, git, make_repo, write


def test_uncommitted_work_is_seen_and_is_not_in_the_patch(project, play, sandbox):
    write(project, {"calc.py": PROJECT["calc.py"] + "# mine\n", "notes.txt": "untracked\n"})
    result, seen = play(project, "tail -1 calc.py; cat notes.txt; git log --format=%s", "pwd", FIX)
    assert seen[0] == "# mine\nuntracked\nStart"
    assert (seen[1] == str(project)) == (sandbox == "bwrap")
    assert git(project, "apply", "--numstat", input=result.patch) == b"1\t1\tcalc.py\n"


def test_the_patch_is_the_final_tree_whatever_git_did(project, play):
    result, seen = play(
        project,
        FIX,
        "git commit -qam fix && git checkout -qb other && echo x >> calc.py && git stash -q",
        "git remote; git stash list | wc -l",
        "rm -rf .git",
    )
    assert seen[2].strip() == "1"
    assert git(project, "apply", "--numstat", input=result.patch) == b"1\t1\tcalc.py\n"


def test_every_kind_of_change_applies(repo, play):
    files = {
        "crlf.txt": "a\r\nb\r\n",
        "gone": "x",
        "dir/a": "a",
        "file": "f",
        "run.sh": "",
        "e": b"\xe9\n",
    }
    make_repo(repo, files | {".gitattributes": "* text=auto\n", ".gitignore": "*.log\n"})
    git(write(repo, {"kept.log": "tracked\n"}), "add", "-f", "kept.log")
    result, _ = play(
        repo,
        r"printf '\0\1\377' > stray.bin; rm gone; chmod +x run.sh; echo >> e",
        "sed -i s/a/z/ crlf.txt",
        "rm -r dir file; ln -s /etc dir; mkdir file; echo in > 'file/é \"x'; mkfifo pipe",
        "git init -q inner; echo i > inner/i; echo more >> kept.log; echo no > new.log",
    )
    git(repo, "apply", "--check", "--exclude=crlf.txt", input=result.patch)
    result.apply()
    assert (repo / "stray.bin").read_bytes() == b"\0\1\xff"
    assert (repo / "crlf.txt").read_bytes() == b"z\r\nb\r\n"
    assert (repo / "e").read_bytes() == b"\xe9\n\n"
    assert os.access(repo / "run.sh", os.X_OK)
    assert os.readlink(repo / "dir") == "/etc"
    assert {"gone", 'file/é "x', "inner/i", "kept.log"} < set(result.files)
    assert not {"new.log", "pipe", "dir/passwd"} & set(result.files)
    assert result.apply() is False


def test_a_patch_that_does_not_fit_changes_nothing(project, play):
    result, _ = play(project, "touch a_new_file", FIX)
    before = contents(write(project, {"calc.py": "rewritten\n"}))
    with pytest.raises(handrail.InputError, match="nothing was changed"):
        result.apply()
    assert contents(project) == before


def test_git_on_the_host_obeys_nothing_that_the_model_wrote(project, play, tmp_path):
    trap = f"touch {tmp_path}/obeyed; cat"
    result, _ = play(
        project,
        "git init -q inner; echo i > inner/i; echo '* filter=x diff=x' > .gitattributes",
        "for d in . inner; do for k in core.fsmonitor filter.x.clean diff.x.textconv diff.external;"
        f" do git -C $d config $k '{trap}'; done; done",
        f"mkdir .git/hooks; echo '{trap}' > .git/hooks/post-index-change; chmod +x .git/hooks/*",
        "echo more >> inner/i; search_dir add; " + FIX,
    )
    assert "calc.py" in result.files
    assert not (tmp_path / "obeyed").exists()


def test_ignored_files_are_visible_and_safe(repo, play):
    make_repo(repo, PROJECT | {".gitignore": "big/\n*.so\n.env\n", ".env.example": "KEY=sample\n"})
    write(repo, {f"big/{n}": "dependency\n" for n in range(300)})
    write(repo, {"fast.so": "built\n", ".env": "KEY=private\n", "app/.env.local": "private\n"})
    result, seen = play(
        repo,
        "cat big/7 fast.so .env app/.env.local .env.example",
        "echo x > big/7; rm -f big/8 fast.so; : > .gitignore",
    )
    assert seen[0] == "dependency\nbuilt\nKEY=sample"
    assert result.files == [".gitignore"]


@pytest.mark.parametrize("inside", [True, False])
def test_an_editable_install_tests_the_copy(repo, play, tmp_path, monkeypatch, inside):
    make_repo(repo, {"src/calc.py": PROJECT["calc.py"]})
    venv = repo / ".venv" if inside else tmp_path / "env"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    (next(venv.glob("lib/*/site-packages")) / "calc.pth").write_text(f"{repo}/src\n")
    if not inside:
        monkeypatch.setenv("PATH", f"{venv}/bin:{os.environ['PATH']}")
    _, seen = play(repo, "cd src; " + FIX, "cd /; python -c 'import calc; print(calc.add(1, 2))'")
    assert seen[1] == "3"


def test_folders_that_are_not_plain_repositories(tmp_path, play):
    plain = write(tmp_path / "plain", PROJECT)
    outer = make_repo(tmp_path / "outer", {"part/calc.py": PROJECT["calc.py"]})
    origin = make_repo(tmp_path / "origin", PROJECT)
    git(origin, "worktree", "add", "-q", tmp_path / "linked")
    git(tmp_path, "clone", "-q", "--depth=1", origin.as_uri(), "shallow")
    for folder in (plain, outer / "part", tmp_path / "linked", tmp_path / "shallow"):
        result, seen = play(folder, FIX, "git status --short")
        assert seen[1] == " M calc.py"
        result.apply()
        assert "a + b" in (folder / "calc.py").read_text()


def test_a_submodules_files_are_part_of_the_project(project, play):
    make_repo(project / "library", {"a.txt": "a\n"})
    git(project, "add", "library")
    result, _ = play(project, "echo b >> library/a.txt")
    result.apply()
    assert (project / "library/a.txt").read_text() == "a\nb\n"


def test_a_run_inside_the_repository_stays_out_of_the_copy(project, play):
    play(project, FIX, out=project / "runs/first")
    result, seen = play(project, "find . -path '*second*'", FIX, out=project / "runs/second")
    assert "second" not in seen[0]
    assert result.files == ["calc.py"]
    assert git(project, "status", "--porcelain") == b""


def test_in_place_changes_the_folder_itself(project, play, tmp_path):
    result, seen = play(project, "pwd", FIX, out=tmp_path / "run", **{"sandbox.in_place": True})
    assert (seen[0], result.files) == (str(project), ["calc.py"])
    write(project, {"later.txt": "the user's"})
    handrail.resume(result.run)
    assert git(project, "status", "--porcelain") == b" M calc.py\n?? later.txt\n"


def test_a_new_file_counts_in_a_folder_that_held_only_ignored_ones(project, play):
    write(project, {"old/__pycache__/a.pyc": "x"})
    result, _ = play(project, "echo new > old/a.py")
    assert result.files == ["old/a.py"]


def test_each_step_has_its_checkpoint_however_the_file_was_reached(repo, play):
    make_repo(repo, {"a.txt": "a\n", "sub/b.txt": "b\n", "sub/*.txt": "star\n"})
    (repo / "link.txt").symlink_to("a.txt")
    (repo / "folder").symlink_to("sub")
    steps = {
        "edit 1:1 link.txt\nlinked\nend_of_edit": {"a.txt"},
        "edit 1:1 folder/b.txt\nthrough\nend_of_edit": {"sub/b.txt"},
        "edit 1:1 'sub/*.txt'\nliteral\nend_of_edit": {"sub/*.txt"},
        "create deep/er/c.txt": {"deep/er/c.txt"},
        "echo d > deep/er/d.txt": {"deep/er/d.txt"},
        "echo e > deep/er/e.txt; git init -q inner; echo f > inner/f": {"deep/er/e.txt", "inner/f"},
        "create inner/g": {"inner/g"},
        "undo": {"inner/g"},
        'echo "made: $(touch quoted)"': {"quoted"},
    }
    result, _ = play(repo, *steps, "true")
    expected = set()
    for step, paths in enumerate(steps.values(), 1):
        expected ^= paths
        listed = git(repo, "apply", "--numstat", "-z", input=patch_at(result.run, step)).decode()
        assert {row.split("\t")[2] for row in listed.split("\0")[:-1]} == expected


def test_a_tracked_file_that_a_rule_ignores_can_be_deleted_and_made_again(repo, play):
    write(make_repo(repo, {"gen/t.py": "a = 1\n"}), {".gitignore": "gen/\n"})
    result, _ = play(repo, "rm gen/t.py", "echo a = 2 > gen/t.py")
    assert git(repo, "apply", "--numstat", input=result.patch) == b"1\t1\tgen/t.py\n"


def test_a_file_that_is_rewritten_without_pause_does_not_end_the_run(project, play):
    churn = "while :; do head -c 3000000 /dev/urandom > busy; done & sleep 0.1"
    result, seen = play(project, churn, FIX, *(f"touch calc.py # {n}" for n in range(5)))
    assert len(seen) == 7
    assert "calc.py" in result.files


def test_a_patch_is_not_applied_again_to_code_that_looks_the_same(repo, play):
    make_repo(repo, {"a.txt": "top\n" + "1\n2\n3\nold\n4\n5\n6\n" * 2 + "end\n"})
    result, _ = play(repo, "edit 5:5 a.txt\nnew\nend_of_edit")
    result.apply()
    assert result.apply() is False
    assert (repo / "a.txt").read_text().count("new") == 1


def test_a_masked_file_stays_out_of_git_and_of_the_patch(repo, play):
    write(make_repo(repo, PROJECT | {".env.test": "PORT=80\n"}), {".env": "WORD=private\n"})
    result, seen = play(repo, "git status -s; git checkout -- .; cat .env*", "echo a > .env", FIX)
    assert seen[0] == "PORT=80"
    assert result.files == ["calc.py"]


def test_a_quick_checkpoint_looks_in_a_folder_that_was_made_just_after_the_last(tmp_path):
    folder = write(tmp_path / "work", {"a.txt": ""})
    store = Store.create(tmp_path / "store")
    checkpoints = Checkpoints(store, folder, tmp_path / "index", lambda name: False)
    checkpoints.begin({"a.txt": (folder / "a.txt").stat()}, {})
    time.sleep(1 - time.time() % 1)  # so that the look and the new folder share a second
    write(folder, {"b.log": "", ".gitignore": "*.log"})
    for _ in range(2):  # the second leaves the top folder cached
        checkpoints.take(quickly=True)
    write(folder, {"deep/er/c.txt": ""})
    time.sleep(1)
    checkpoints.take_only(["deep/er/c.txt"])
    write(folder, {"deep/er/d.txt": ""})
    assert "deep/er/d.txt" in store.entries(checkpoints.take(quickly=True))
