"""`apply` is killed, or finds the disk full, at many moments."""

import os
import random
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from handrail.cli import main
from tests.support import make_repo, need

pytestmark = pytest.mark.slow

MOMENTS = int(os.environ.get("HANDRAIL_TEST_MOMENTS", "20"))
TEXT = "".join(f"line {number}\n" for number in range(12))
EDITED = ["a.txt", "deep/b.txt", "deep/er/c.txt", "z.txt"]
FILES = dict.fromkeys(EDITED, TEXT) | {"gone/d.txt": "d\n", "was-file": "f\n", "was-dir/e": "e\n"}
PATCH = (
    f"sed -i 's/line 2$/patched/' {' '.join(EDITED)}; chmod +x z.txt; rm -r gone was-file was-dir; "
    "mkdir -p was-file new/folder; echo 1 | tee was-file/g was-dir new/folder/h; ln -s a.txt link"
)


@pytest.fixture
def sandbox():
    return "host"


def state(folder):
    """Every file, link and folder, but for git's own."""
    paths = (path for path in folder.rglob("*") if ".git" not in path.parts)
    return {
        str(path.relative_to(folder)): (
            path.lstat().st_mode,
            path.is_file() and not path.is_symlink() and path.read_text(),
        )
        for path in paths
    }


def apply(run, moment, fault):
    script = Path(__file__).with_name("faulty_apply.py")
    command = [sys.executable, script, run, str(moment), fault]
    return subprocess.run(command, capture_output=True, text=True)


def test_the_folder_is_as_before_or_as_after(repo, tmp_path, play, capsys):
    result, _ = play(make_repo(repo, FILES), PATCH)
    shutil.copytree(repo, tmp_path / "original")
    before = state(repo)
    writes = int(apply(result.run, 0, "none").stdout.split()[-1])
    after = state(repo)
    assert main(["apply", "--undo", f"--repo={repo}"]) == 0 and state(repo) == before
    rng, outcomes = random.Random(1), set()
    trials = [(moment, fault) for moment in range(1, writes + 1) for fault in ("kill", "starve")]
    for moment, fault in rng.sample(trials, min(MOMENTS, len(trials))):
        shutil.rmtree(repo)
        shutil.copytree(tmp_path / "original", repo)
        done = apply(result.run, moment, fault)
        if fault == "starve" and "half done" not in done.stderr:  # what it says is true
            assert state(repo) == (before if done.returncode else after), (moment, done.stderr)
            assert not done.returncode or "No space left" in done.stderr
        half_done = fault == "kill" and state(repo)["a.txt"] != before["a.txt"]
        edited = rng.choice(EDITED)
        with (repo / edited).open("a") as file:
            file.write("the user's line\n")
        assert main(["diff", str(result.run), "--at=0"]) == 0
        found = state(repo)
        mode, text = found[edited]
        assert text.endswith("the user's line\n"), (moment, fault)
        found[edited] = (mode, text.removesuffix("the user's line\n"))
        assert found == before or found.items() ^ after.items() == set(), (moment, fault)
        if found == after:  # the record of the write is neither missing nor left over
            assert main(["apply", "--undo", f"--repo={repo}"]) == 0, (moment, fault)
            assert state(repo).keys() == before.keys()
        assert main(["apply", "--undo", f"--repo={repo}"]) == 2, (moment, fault)
        outcomes.add((fault, found == after, half_done))
    assert {("kill", False, False), ("kill", True, True), ("starve", False, False)} <= outcomes


def test_a_conflicting_edit_after_a_kill_survives_and_the_rest_is_undone(repo, play, capsys):
    result, _ = play(make_repo(repo, FILES), PATCH)
    before = state(repo)
    for moment in range(1, 1000, 3):
        apply(result.run, moment, "kill")
        if not (repo / "gone/d.txt").exists():
            break
        main(["diff", str(result.run)])
    (repo / "z.txt").write_text(mine := TEXT.replace("line 2", "mine"))
    main(["diff", str(result.run)])
    assert "has now been undone" in capsys.readouterr().err
    assert state(repo) == before | {"z.txt": (before["z.txt"][0], mine)}


def test_a_disk_that_is_really_full(repo, tmp_path, play, bwrap):
    result, _ = play(make_repo(repo, FILES), f"{PATCH}; seq 100000 > z.txt")
    (small := tmp_path / "small").mkdir()
    script = 'cp -a "$1"/* "$2"; "$0" -m handrail apply --force "$3" --repo "$2"'
    script += '; diff -rx .git "$1" "$2"'
    mounts = ["--dev-bind", "/", "/", "--size", "200000", "--tmpfs", small]
    need("--size" in subprocess.getoutput("bwrap --help"), "bubblewrap 0.7")
    arguments = [sys.executable, repo, small, result.run]
    done = subprocess.run(
        ["bwrap", *mounts, "sh", "-c", script, *arguments], capture_output=True, text=True
    )
    assert "No space left on device), so nothing" in done.stderr
    assert (done.returncode, done.stdout) == (0, "")
