"""`resume --hint` on a submitted run."""

import pytest

from handrail.cli import main
from tests.cli.support import FIX_ADD, FIX_HALF, fix, follow_up, latest, result, work
from tests.scripting import patch_at, sent
from tests.support import git, write


def edit(home, old, new):
    write(home, {"calc.py": (home / "calc.py").read_text().replace(old, new)})


@pytest.mark.parametrize("how", [["apply"], ["apply", "--commit"], None])
def test_after_the_first_patch_is_taken_apply_brings_only_what_is_new(home, how, sandbox):
    fix(FIX_ADD, 'submit "Add"', sandbox=sandbox)
    assert main(how) == 0 if how else git(home, "apply", latest() / "patch.diff") == b""
    edit(home, "a + b", "b + a  # mine")
    server = follow_up("half too", "cat calc.py", FIX_HALF, 'submit "Halve"', sandbox=sandbox)
    assert all(
        text in sent(server, 0) for text in ("add is wrong", "half too", "+    return b + a")
    )
    patch = patch_at(latest()).decode()
    assert "+    return a / 2" in patch and "+    return b + a" not in patch
    assert (result()["summary"], result()["steps"], result()["takes_back"]) == ("Halve", 5, [])
    assert main(["apply"]) == 0
    assert "b + a  # mine" in (text := (home / "calc.py").read_text()) and "a / 2" in text
    assert b"+    return a + b" in patch_at(latest(), 2) == (latest() / "patch-1.diff").read_bytes()


def test_a_patch_that_was_not_applied_is_carried_onto_the_checkout_as_it_now_is(home):
    fix(FIX_ADD, "submit")
    write(home, {"notes.txt": "two\n"})
    server = follow_up("half too", "cat notes.txt", FIX_HALF, "submit")
    assert '"two"' in sent(server) and "in place again" in sent(server)
    assert main(["apply"]) == 0
    assert "a + b" in (text := (home / "calc.py").read_text()) and "a / 2" in text


def test_a_part_that_the_user_took_out_does_not_come_back(home):
    fix(f"{FIX_ADD}; echo 1 >> notes.txt", "submit")
    main(["apply"])
    git(home, "checkout", "notes.txt")
    follow_up("half too", FIX_HALF, "submit")
    assert result()["files"] == ["calc.py"]


def test_where_the_user_changed_the_same_lines_theirs_stand_and_the_patch_is_kept(home, capsys):
    fix(f"{FIX_ADD}; echo 1 >> notes.txt", "submit")
    edit(home, "a - b", "sum([a, b])")
    follow_up("go on", "submit")
    assert result()["files"] == ["notes.txt"] and "patch-1.diff" in capsys.readouterr().out
    assert "a + b" in (latest() / "patch-1.diff").read_text()


def test_a_follow_up_that_cannot_start_keeps_the_patch_and_goes_on_later(home):
    fix(FIX_ADD, "submit")
    before = patch_at(latest())
    work(["resume", "--hint=half too", "--setup=false"], status=2)
    assert patch_at(latest()) == before == (latest() / "patch.diff").read_bytes()
    main(["apply"])
    assert "half too" in sent(work(["resume", "--setup=true"], FIX_HALF, "submit"))
    assert b"+    return a + b" not in patch_at(latest())


def test_a_follow_up_can_be_interrupted_followed_up_again_and_forked(home):
    fix(FIX_ADD, "submit")
    main(["apply"])
    work(["resume", "--hint=half too", "--max-steps=3"], FIX_HALF, status=1)
    work(["resume", "--max-steps=20"], "submit")
    main(["apply"])
    follow_up("and a note", "echo 2 >> notes.txt", "submit")
    run = latest()
    assert result()["files"] == ["notes.txt"]
    for step, change in ((1, b"+    return a + b"), (3, b"+    return a / 2")):
        work(["fork", str(run), f"--at={step}", "--max-steps=20"], "submit")
        assert (patch := patch_at(latest())).count(b"\n+ ") == 1 and change in patch


def test_the_check_runs_again_before_a_follow_up(home):
    fix(FIX_ADD, "submit", flags=["--verify=grep -q 'a + b' calc.py"])
    main(["apply"])
    assert result()["verified_before"] is False
    follow_up("half too", FIX_HALF, "submit")
    assert (result()["verified_before"], result()["verified_after"]) == (True, True)


def test_after_a_conflict_the_model_is_asked_to_make_its_change_again(home):
    fix(FIX_ADD, "submit")
    edit(home, "def add(a, b):", "def add(a, b):  # mine")
    told = sent(follow_up("go on", FIX_ADD, "submit"), 0)
    assert "calc.py conflicted" in told and "make it again" in told
    assert "Keep their changes" not in told
    assert main(["apply"]) == 0 and "# mine\n    return a + b" in (home / "calc.py").read_text()


def test_a_patch_that_was_thrown_away_is_carried_though_its_file_has_other_edits(home):
    fix(FIX_ADD, "submit")
    main(["apply"])
    git(home, "stash")
    edit(home, "a / 3", "a / 3  # mine")
    assert "in place again" in sent(follow_up("go on", "submit"))
    assert b"+    return a + b" in patch_at(latest())


def test_an_unfinished_patch_that_was_applied_is_built_on(home):
    fix(FIX_ADD, flags=["--max-steps=1"], status=1)
    assert main(["apply"]) == 0
    work(["resume", "--max-steps=9"], "sed -i 's/a + b/b + a/' calc.py", "submit")
    assert main(["apply"]) == 0 and "b + a" in (home / "calc.py").read_text()
