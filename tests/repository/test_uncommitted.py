"""The user's uncommitted work is safe at the door, whichever way a change comes to it."""

import subprocess

import pytest

import handrail
from handrail.cli import main
from tests.scripting import write_script
from tests.support import git, make_repo, need_program, snapshot, write

pytestmark = pytest.mark.slow

CALC = """\
def first(rows):
    for row in rows:
        check(row)
        return rows


def add(a, b):
    return a - b
"""
FIXED = CALC.replace("        return rows", "    return rows")
REPRO = "import os\n" + "".join(f"check(os.sep, case={n}, strict=True)\n" for n in range(49))
FIX = "sed -i 's/a - b/a + b/' calc.py"


@pytest.fixture(params=["fix --apply", "Workspace"])
def attempt(request, tmp_path, bwrap):
    """Has a model act on a folder. Returns whether all of its changes were let in."""

    def through_fix(repo, *actions):
        model = write_script(tmp_path / "script.traj", *actions, "submit", "submit")
        flags = [f"--repo={repo}", f"--model={model}", "--sandbox=bwrap", "--no-evidence"]
        return main(["fix", "issue", "--apply", *flags]) == 0

    def through_workspace(repo, *actions):
        with handrail.Workspace(repo, sandbox=bwrap) as ws:
            return all("were kept" not in ws.run(action).text for action in actions)

    return through_fix if request.param == "fix --apply" else through_workspace


@pytest.fixture
def dirty(repo):
    make_repo(repo, {"calc.py": CALC.replace("return rows", "return None"), "old.txt": "old\n"})
    git(write(repo, {"calc.py": CALC}), "commit", "-qam", "Return the rows")
    return write(repo, {"calc.py": FIXED + "mine = 1\n", "repro.py": REPRO})


@pytest.mark.parametrize(
    "actions",
    [
        ["git stash", FIX],
        ["git checkout HEAD~1 -- calc.py; echo 'mine = 1' >> calc.py"],
        ["git show HEAD~1:calc.py > calc.py; echo 'mine = 1' >> calc.py"],
        ["sed -i 's/^    return rows/        return rows/' calc.py"],
        ["open calc.py && edit 4:4\n        return rows\nend_of_edit"],
        ["cp calc.py copy.py; git checkout calc.py"],
        ["git checkout calc.py; sed -i '4s/.*/    return rows/' calc.py; echo b = 2 >> calc.py"],
        ["git show HEAD:calc.py > calc.py", "sed -i '4s/.*/    pass/;$a b = 2' calc.py"],
        ["echo 'import os; print(os.sep)' > repro.py"],
        ["echo 'print(1)' > calc.py"],
        ["rm repro.py; echo 'import os' > other.py"],
        ["git rm -qf calc.py"],
        ["ln -sf old.txt repro.py"],
    ],
)
def test_a_wipe_is_refused(dirty, attempt, actions):
    before = snapshot(dirty)
    assert not attempt(dirty, *actions)
    assert snapshot(dirty) == before


@pytest.mark.parametrize(
    ("actions", "name", "text"),
    [
        (["sed -i 's/mine = 1/total = add(2, 3)/' calc.py"], "calc.py", "total = add"),
        (["sed -i 's/return rows/return list(rows)/' calc.py"], "calc.py", "list(rows)"),
        (["sed -i 's/strict/exact/; 2,9d' repro.py"], "repro.py", "exact=True"),
        (["sed -i s/mine/ours/ calc.py; git stash -q; git stash pop -q"], "calc.py", "ours = 1"),
        (["git mv calc.py sums.py; echo '# Sums' >> sums.py"], "sums.py", "mine = 1\n# Sums"),
        (["mkdir t; mv repro.py t/test_it.py"], "t/test_it.py", REPRO),
        ([FIX, "echo 1 > scratch; echo 2 > old.txt", "rm scratch old.txt"], "calc.py", "a + b"),
        ([f"echo 2 > old.txt; {FIX}", "git checkout old.txt"], "old.txt", "old"),
    ],
)
def test_their_lines_can_be_edited_and_moved(dirty, attempt, actions, name, text):
    assert attempt(dirty, *actions)
    assert text in (dirty / name).read_text()


def test_a_fix_of_white_space_alone_is_work(repo, attempt):
    before = snapshot(write(make_repo(repo, {"calc.py": CALC}), {"calc.py": FIXED}))
    assert not attempt(repo, f"git stash; {FIX}") and snapshot(repo) == before


def test_unstaged_lines_beside_staged_ones_are_work(repo, attempt):
    git(write(make_repo(repo, {"calc.py": CALC}), {"calc.py": CALC + "one = 1\n"}), "add", "-A")
    before = snapshot(write(repo, {"calc.py": CALC + "one = 1\ntwo = 2\n"}))
    assert not attempt(repo, f"git checkout .; {FIX}") and snapshot(repo) == before


@pytest.mark.parametrize("flag", ["--skip-worktree", "--assume-unchanged"])
def test_lines_that_git_overlooks_are_work(repo, attempt, flag):
    git(make_repo(repo, {"calc.py": CALC}), "update-index", flag, "calc.py")
    before = snapshot(write(repo, {"calc.py": FIXED}))
    assert not attempt(repo, f"git show HEAD:calc.py > calc.py; {FIX}") and snapshot(repo) == before


@pytest.mark.parametrize("object_format", ["sha1", "sha256"])
def test_converted_line_ends_are_not_work(repo, attempt, object_format):
    repo.mkdir()
    git(repo, "init", "-q", f"--object-format={object_format}")
    git(repo, "config", "core.autocrlf", "true")
    make_repo(repo, {"calc.py": CALC.replace("\n", "\r\n"), "old.txt": "old\r\n"})
    write(repo, {"calc.py": FIXED.replace("\n", "\r\n"), "old.txt": "old\r\n"})
    assert not attempt(repo, f"git stash; {FIX}")
    assert attempt(repo, f"rm old.txt; {FIX}") and not (repo / "old.txt").exists()


def test_a_file_in_lfs_is_work_only_once_it_is_changed(repo, attempt):
    need_program("git-lfs")
    git(make_repo(repo, {".gitattributes": "*.dat filter=lfs\n"}), "lfs", "install", "--local")
    git(write(repo, {"a.dat": "first\n", "b.dat": "second\n"}), "add", "-A")
    git(repo, "commit", "-qm", "Data")
    write(repo, {"b.dat": "second\nmine\n"})
    assert not attempt(repo, "git checkout b.dat; touch new")
    assert attempt(repo, "rm a.dat") and not (repo / "a.dat").exists()


def test_work_in_a_submodule(repo, tmp_path, attempt):
    library = make_repo(tmp_path / "library", {"calc.py": CALC, "old.txt": "old\n"})
    git(make_repo(repo, {}), "-c", "protocol.file.allow=always", "submodule", "add", library, "lib")
    before = snapshot(write(repo, {"lib/calc.py": CALC + "mine = 1\n"}))
    assert not attempt(repo, "cd lib; git stash; echo new >> calc.py") and snapshot(repo) == before
    assert attempt(repo, "rm lib/old.txt")


def test_with_no_git_every_file_is_the_only_copy(repo, attempt):
    write(repo, {"calc.py": CALC, "old.txt": "old\n"})
    assert not attempt(repo, "rm old.txt")
    assert attempt(repo, FIX)


@pytest.fixture
def merging(repo):
    git(make_repo(repo, {"calc.py": CALC}), "checkout", "-qb", "topic")
    theirs = CALC.replace("a - b", "b + a").replace("def first", "def head")
    git(write(repo, {"calc.py": theirs}), "commit", "-qam", "Topic")
    git(repo, "checkout", "-q", "main")
    git(write(repo, {"calc.py": CALC.replace("a - b", "a + b")}), "commit", "-qam", "Main")
    with pytest.raises(subprocess.CalledProcessError):
        git(repo, "merge", "topic")
    return repo


@pytest.mark.parametrize(
    ("script", "kept"),
    [("/^<<<</d; /^====/,/^>>>>/d", "a + b"), ("/^<<<</,/^====/d; /^>>>>/d", "b + a")],
)
def test_resolving_a_conflict_is_an_ordinary_edit(merging, attempt, script, kept):
    assert attempt(merging, f"sed -i '{script}' calc.py")
    assert (merging / "calc.py").read_text() == CALC.replace("a - b", kept).replace("first", "head")


def test_the_model_sees_a_merge_and_cannot_throw_it_away(merging, bwrap):
    with handrail.Workspace(merging, sandbox=bwrap) as ws:
        assert (
            ws.run("git log -1 --format=%s MERGE_HEAD; git status -s").text == "Topic\nUU calc.py"
        )
        assert "uncommitted work" in ws.run("git merge --abort").text


@pytest.mark.parametrize("mode", ["--mixed", "--soft"])
def test_a_commit_that_the_user_takes_back_during_a_session_is_work_again(repo, bwrap, mode):
    make_repo(repo, {"calc.py": CALC})
    git(write(repo, {"calc.py": FIXED, "new.py": "x = 1\n"}), "add", "-A")
    git(repo, "commit", "-qm", "Too soon")
    before = snapshot(repo)
    with handrail.Workspace(repo, sandbox=bwrap) as ws:
        git(repo, "reset", mode, "HEAD~1")
        assert "uncommitted work in calc.py, new.py" in ws.run("git stash -u").text
    assert snapshot(repo) == before


def test_the_models_own_commit_cannot_take_back_what_the_user_wrote_since(dirty, bwrap):
    with handrail.Workspace(dirty, sandbox=bwrap) as ws:
        ws.run("git add -A; git commit -qm Snapshot")
        before = snapshot(write(dirty, {"repro.py": REPRO + "one_more()\n"}))
        assert "uncommitted work in repro.py" in ws.run("git reset --hard").text
    assert snapshot(dirty) == before


def test_their_work_stays_theirs_under_a_new_name(dirty, bwrap):
    with handrail.Workspace(dirty, sandbox=bwrap) as ws:
        assert ws.run("git mv calc.py sums.py; mv repro.py case.py").exit_code == 0
        before = snapshot(dirty)
        assert ws.run("git reset --hard").exit_code and ws.run("rm case.py").exit_code
    assert snapshot(dirty) == before


def test_the_door_judges_the_folder_as_it_is_when_the_patch_is_applied(repo, play):
    result, _ = play(make_repo(repo, {"calc.py": CALC, "b.py": "b = 1\n"}), "rm b.py")
    git(repo, "rm", "-q", "--cached", "b.py")
    git(repo, "commit", "-qm", "Keep it to myself")
    with pytest.raises(handrail.InputError, match=r"uncommitted work in b\.py"):
        result.apply()
    git(repo, "add", "-A")
    git(repo, "commit", "-qm", "Share it")
    assert result.apply()


def test_a_follow_up_may_take_back_the_runs_own_work_but_not_a_file_that_it_moved(dirty, tmp_path):
    def follow_up(run, action):
        model = write_script(tmp_path / f"{len(action)}.traj", action, "submit", "submit")
        return handrail.resume(run, hint="More", settings={"model.name": model})

    first = "echo 1 | tee helper.py >> old.txt; mv repro.py case.py"
    model = write_script(tmp_path / "script.traj", first, "submit", "submit")
    result = handrail.fix("issue", dirty, model=model, sandbox="host")
    assert result.apply()
    result = follow_up(result.run, "rm helper.py; git checkout old.txt")
    assert not result.takes_back and result.apply() and not (dirty / "helper.py").exists()
    assert follow_up(result.run, "rm case.py").takes_back == ["case.py"]
