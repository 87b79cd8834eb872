"""`apply --undo`."""

import pytest

import handrail
from handrail.cli import main
from handrail.runs.catalogue import Overview
from tests.scripting import cli
from tests.support import git, make_repo, snapshot, write

TEXT = "".join(f"line {number}\n" for number in range(12))


@pytest.fixture
def sandbox():
    return "host"


@pytest.fixture
def home(repo, monkeypatch):
    files = {"a.txt": TEXT, "private/key.txt": "k\r\n", "tool": "t", "image": b"\0\xff"}
    monkeypatch.chdir(make_repo(repo, files))
    git(repo, "config", "user.name", "User")
    git(repo, "config", "user.email", "user@example.com")
    return repo


def undo(*arguments):
    return main(["apply", "--undo", *map(str, arguments)])


def test_a_forced_apply_comes_back_exactly_though_its_run_is_gone(home, play):
    write(home, {"notes.txt": "only here\n"})
    (home / "empty").mkdir()
    for name, mode in {"private": 0o700, "private/key.txt": 0o666, "tool": 0o744}.items():
        (home / name).chmod(mode)
    before = snapshot(home)
    changes = "rm -r notes.txt private; chmod -x tool; echo >> image; ln -s a.txt link"
    result, _ = play(home, f"{changes}; mkdir -p empty new/deep; touch empty/x new/deep/y")
    assert result.apply(force=True) and snapshot(home) != before
    assert main(["runs", "--prune", "--yes", str(result.run)]) == 0 and not result.run.exists()
    assert undo() == 0 and snapshot(home) == before
    assert undo() == 2


def test_later_edits_are_kept_and_a_conflict_changes_nothing(home, play, capsys):
    result, _ = play(home, "sed -i 's/line 2/patched/' a.txt; echo 1 > new.txt")
    result.apply()
    before = snapshot(write(home, {"a.txt": TEXT.replace("line 2", "patched, and mine")}))
    assert undo() == 2 and snapshot(home) == before
    assert "a.txt has changed in or next to the same lines" in capsys.readouterr().err
    write(home, {"a.txt": TEXT.replace("line 2", "patched") + "mine\n"})
    assert undo() == 0 and (home / "a.txt").read_text() == TEXT + "mine\n"
    assert not (home / "new.txt").exists()


def test_a_named_run_is_undone_and_then_counts_as_not_applied(home, play):
    first, _ = play(home, "sed -i 's/line 2/first/' a.txt")
    second, _ = play(home, "sed -i 's/line 9/second/' a.txt")
    assert first.apply() and second.apply()
    assert undo(first.run) == 0 and undo(first.run) == 2
    assert (home / "a.txt").read_text() == TEXT.replace("line 9", "second")
    write(home, {"a.txt": TEXT.replace("line 9", "second").replace("line 3", "beside it")})
    assert [Overview(each.run).patch for each in (first, second)] == ["not applied", "applied"]


def test_another_projects_write_is_left_alone(home, tmp_path, play):
    other = make_repo(tmp_path / "other", {"b.txt": "b\n"})
    play(other, "echo more >> b.txt")[0].apply()
    assert undo() == 2 and undo("--repo", other) == 0
    assert (other / "b.txt").read_text() == "b\n"


def test_a_sessions_writes_go_one_at_a_time_and_the_model_sees_it(home, bwrap, sockets):
    before = snapshot(home)
    session = cli("session", "start", "--repo", home).stdout.strip()
    try:
        for action in ("echo 1 > one", "echo 2 > two"):
            assert cli("session", "run", session, action).returncode == 0
        assert undo() == 0
        assert cli("session", "run", session, "cat one two 2>/dev/null; true").stdout == "1\n"
    finally:
        cli("session", "stop", session)
    assert undo() == 0 and snapshot(home) == before


def test_a_closed_workspaces_write(home, bwrap):
    before = snapshot(home)
    with handrail.Workspace(home / "private", sandbox=bwrap) as ws:
        ws.run("echo more >> key.txt")
    assert snapshot(home) != before and undo() == 0 and snapshot(home) == before


@pytest.mark.parametrize("is_applied_first", [False, True])
def test_a_commit_is_taken_back_with_its_files(home, play, is_applied_first):
    result, _ = play(home, "sed -i 's/line 2/patched/' a.txt; echo 1 > new.txt")
    git(write(home, {"a.txt": TEXT + "staged\n"}), "add", "-A")
    assert not is_applied_first or result.apply()

    def state():
        return snapshot(home), git(home, "ls-files", "--stage"), git(home, "rev-parse", "HEAD")

    before = state()
    assert main(["apply", "--commit"]) == 0 and state() != before
    assert undo() == 0 and state() == before
    assert (Overview(result.run).patch == "applied") == is_applied_first


def test_a_commit_that_was_pushed_stays(home, play, capsys):
    play(home, "echo 1 >> a.txt")
    assert main(["apply", "--commit"]) == 0
    git(home, "update-ref", "refs/remotes/origin/main", "HEAD")
    assert undo() == 0 and "stays" in capsys.readouterr().out
    assert git(home, "status", "--short") == b" M a.txt\n" and (home / "a.txt").read_text() == TEXT
