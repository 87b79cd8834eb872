"""`apply` merges all of a patch, or changes nothing."""

import os

import pytest

import handrail
from tests.scripting import FIX, PROJECT, cli, write_script
from tests.support import contents, git, make_repo, write

TWINS = "def first(x):\n    y = x\n    return y\n\n\ndef second(x):\n    y = x\n    return y\n"


@pytest.fixture
def sandbox():
    return "host"  # applying does not depend on where the run was


def test_a_nearby_commit_is_merged_and_a_second_apply_does_nothing(repo, play):
    result, _ = play(make_repo(repo, {"a.py": TWINS}), "sed -i '8s/y/y + 1/' a.py; submit")
    mine = TWINS.replace("def second", "# Mine\ndef second")
    git(write(repo, {"a.py": mine}), "commit", "-qam", "A comment")
    assert cli("apply", result.run).returncode == 0
    assert (repo / "a.py").read_text() == mine.removesuffix("\n") + " + 1\n"
    before = contents(repo)
    again = cli("apply", result.run)
    assert again.returncode == 0 and "already applied" in again.stdout
    assert contents(repo) == before


def test_a_conflict_is_named_and_code_that_looks_the_same_is_left_alone(repo, play):
    make_repo(repo, {"a.py": TWINS, "b.py": ""})
    result, _ = play(repo, "sed -i '3s/y/y + 1/' a.py; echo 1 > b.py; submit")
    before = contents(write(repo, {"a.py": TWINS.replace("return y", "return -y", 1)}))
    done = cli("apply", result.run)
    assert done.returncode == 2
    assert "a.py has changed in or next to the same lines" in done.stderr
    assert f"handrail resume {result.run.name}" in done.stderr
    assert contents(repo) == before


def test_modes_and_owners_are_kept(project, play):
    result, _ = play(project, FIX)
    (project / "calc.py").chmod(0o600)
    if os.geteuid() == 0:
        os.chown(project / "calc.py", 1234, 5678)
    before = (project / "calc.py").stat()
    assert result.apply()
    after = (project / "calc.py").stat()
    assert (after.st_mode, after.st_uid, after.st_gid) == (0o100600, before.st_uid, before.st_gid)


@pytest.mark.skipif(os.geteuid() == 0, reason="root can write to any folder")
def test_a_folder_that_cannot_be_written_stops_all_of_it(repo, play):
    make_repo(repo, {"a.txt": "a\n", "gone.txt": "x\n", "locked/z.txt": "z\n"})
    result, _ = play(repo, "echo 1 | tee a.txt locked/z.txt; rm gone.txt")
    (repo / "locked").chmod(0o555)
    before = contents(repo)
    with pytest.raises(handrail.SandboxError, match=r"locked/z\.txt \(Permission denied\)"):
        result.apply()
    assert contents(repo) == before


@pytest.fixture
def dirty(project):
    return write(project, {"calc.py": PROJECT["calc.py"] + "mine = 1\n", "notes.txt": "mine\n"})


def test_a_patch_that_takes_back_the_users_work_needs_force(dirty, play):
    result, seen = play(dirty, "git stash -u", FIX, "submit", "submit")
    assert "has not committed, in:\ncalc.py\nnotes.txt" in seen[2]
    assert (result.stop_reason, result.takes_back) == ("submitted", ["calc.py", "notes.txt"])
    before = contents(dirty)
    done = cli("apply", result.run)
    assert done.returncode == 2 and "calc.py, notes.txt" in done.stderr
    assert contents(dirty) == before
    assert cli("apply", result.run, "--force").returncode == 0
    assert not (dirty / "notes.txt").exists()


def test_fix_does_not_apply_such_a_patch_either(dirty, tmp_path):
    model = write_script(tmp_path / "script.traj", "git stash -u", FIX, "submit", "submit")
    before = contents(dirty)
    done = cli("fix", "issue", "--repo", dirty, "--model", model, "--sandbox=host", "--apply")
    assert done.returncode and "--force" in done.stdout + done.stderr
    assert contents(dirty) == before


def test_work_that_is_stashed_and_brought_back_is_not_taken_back(dirty, play):
    result, _ = play(dirty, "git stash -u", "git stash pop", FIX, "submit")
    assert (result.stop_reason, result.takes_back) == ("submitted", [])
    assert result.apply()
    assert (dirty / "calc.py").read_text().endswith("a + b\nmine = 1\n")


@pytest.mark.parametrize(
    ("action", "new"),
    [
        ("mkdir build; mv calc.py build", "build/calc.py"),
        ("mv calc.py sums.py; truncate -s 33M sums.py", "sums.py"),
    ],
)
def test_a_file_that_is_moved_out_of_the_patch_is_handed_back(repo, play, action, new):
    result, seen = play(make_repo(repo, PROJECT | {".gitignore": "build/\n"}), action, "submit")
    assert result.stop_reason != "submitted"
    assert new in seen[1]


def test_a_project_that_tracks_node_modules_gets_new_files_there(repo, play):
    make_repo(repo, {"tests/fixtures/node_modules/a/index.js": "", ".gitignore": "/node_modules\n"})
    new = ["tests/fixtures/node_modules/b/index.js", "tests/more/node_modules/c.js"]
    folders = "tests/fixtures/node_modules/b tests/more/node_modules node_modules"
    result, seen = play(
        repo, f"mkdir -p {folders}; touch {' '.join(new)} node_modules/x", "git status -su"
    )
    assert result.files == new and seen[1].split()[1::2] == new


def test_a_new_file_in_an_ignored_node_modules_is_handed_back(project, play):
    new = "tests/node_modules/b/index.js"
    _, seen = play(project, f"mkdir -p {os.path.dirname(new)}; touch {new}", "submit")
    assert new in seen[1] and "git add -f" in seen[1]
    result, _ = play(project, f"mkdir -p {os.path.dirname(new)}; touch {new}; git add -f {new}")
    assert result.files == [new]
