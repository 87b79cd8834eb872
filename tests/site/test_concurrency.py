"""Several threads, and the user, at work on one folder."""

import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import handrail
from handrail.errors import Cancelled
from handrail.serving.episodes import open_episode, settings_for_folder
from tests.scripting import events_of, patch_at
from tests.support import eventually, make_repo, running

pytestmark = pytest.mark.slow


@pytest.fixture
def episode(repo, tmp_path, sandbox):
    make_repo(repo, {f"{name}.txt": "start\n" for name in ("a", "b", "c", "user")})
    settings, mode = settings_for_folder(repo, "default", {"sandbox.kind": sandbox})
    opened = open_episode("mcp", repo, settings, mode, tmp_path / "run")
    yield opened
    opened.stop("closed")


def replacing(name, text):
    return f"open {name}.txt && edit 1:1 <<E\n{text}\nE"


def test_two_workspaces_on_one_folder(repo, sandbox):
    make_repo(repo, {"a.txt": "start\n", "b.txt": "start\n"})

    def work(name):
        with handrail.Workspace(repo, sandbox=sandbox) as ws:
            for number in range(40):
                assert ws.run(replacing(name, f"{name} {number}")).exit_code == 0
                assert (repo / f"{name}.txt").read_text() == f"{name} {number}\n"

    with ThreadPoolExecutor() as pool:
        list(pool.map(work, "ab"))


def test_a_late_cancel_does_not_reach_the_next_action(episode):
    cancel = threading.Event()
    episode.call("bash", {"command": "true"}, cancel)
    cancel.set()
    assert episode.call("bash", {"command": "sleep 0.3; echo done"}).text == "done"


def test_an_action_that_is_cancelled_while_it_waits_never_runs(episode, repo, nap):
    first, second = threading.Event(), threading.Event()
    with ThreadPoolExecutor() as pool:
        slow = pool.submit(episode.call, "bash", {"command": f"sleep {nap}"}, first)
        assert eventually(lambda: running(nap))
        waiting = pool.submit(episode.call, "bash", {"command": "rm a.txt"}, second)
        second.set()
        assert isinstance(waiting.exception(), Cancelled)
        assert running(nap)
        first.set()
        assert slow.result().cancelled
    assert "a.txt" in episode.call("bash", {"command": "ls"}).text


def test_closing_stops_a_running_command(workspace, nap):
    ws = workspace()
    with ThreadPoolExecutor() as pool:
        slow = pool.submit(ws.run, f"sleep {nap}")
        assert eventually(lambda: running(nap))
        ws.close()
        with pytest.raises(handrail.InputError, match="was closed"):
            slow.result()
    assert not running(nap)
    with pytest.raises(handrail.InputError, match="is closed"):
        ws.run("true")


@pytest.mark.parametrize("seed", [1, 2])
def test_edits_diffs_cancels_and_a_close_while_the_user_works(episode, repo, tmp_path, seed):
    delivered = {name: [] for name in "abc"}
    is_over = threading.Event()

    def until_closed(work, name):
        rng = random.Random(f"{seed}{name}")
        with pytest.raises(handrail.InputError, match="closed"):
            for number in range(10_000):
                work(name, number, rng)
                time.sleep(rng.random() / 50)

    def edit(name, number, rng):
        text = f"{name} {number}"
        action = rng.choice([replacing(name, text), f"echo {text} > {name}.txt"])
        assert episode.call("bash", {"command": f"# {text}\n{action}"}).exit_code == 0
        assert (repo / f"{name}.txt").read_text() == f"{text}\n"
        delivered[name].append(text)

    def diff(*_):
        expected = [texts[-1].split() for texts in delivered.values() if texts]
        lines = episode.site.diff().decode().splitlines()
        added = dict(line[1:].split() for line in lines if line[0] == "+" and line[1] != "+")
        assert all(int(added[name]) >= int(number) for name, number in expected)

    def cancel(_, __, rng):
        event = threading.Event()
        threading.Timer(rng.random() / 10, event.set).start()
        try:
            episode.call("bash", {"command": "sleep 0.05"}, event)
        except Cancelled:
            return

    def read_the_users_file(*_):
        expected = int((repo / "user.txt").read_text().split()[-1].replace("start", "-1"))
        seen = episode.call("bash", {"command": "cat user.txt"}).text
        assert int(seen.split()[-1].replace("start", "-1")) >= expected

    def be_the_user():
        number = 0
        while not is_over.wait(0.02):
            (tmp_path / "draft").write_text(f"user {(number := number + 1)}\n")
            (tmp_path / "draft").replace(repo / "user.txt")
        return number

    with ThreadPoolExecutor(8) as pool:
        user = pool.submit(be_the_user)
        jobs = [pool.submit(until_closed, edit, name) for name in "abc"]
        others = (diff, cancel, read_the_users_file)
        jobs += [pool.submit(until_closed, work, work.__name__) for work in others]
        eventually(
            lambda: all(len(t) > 8 for t in delivered.values()) or any(j.done() for j in jobs), 90
        )
        result = episode.stop("closed")
        is_over.set()
        for job in jobs:
            job.result()

    assert all(len(texts) > 8 for texts in delivered.values())
    assert (repo / "user.txt").read_text() == f"user {user.result()}\n"
    assert {path.name for path in repo.iterdir()} == {".git", "a.txt", "b.txt", "c.txt", "user.txt"}
    for name in "abc":
        assert b"+" + (repo / f"{name}.txt").read_bytes() in result.patch
    steps = {
        event.actions[0].arguments.partition("# ")[2].partition("\\n")[0]: event.step
        for event in events_of(result.run, "replied")
    }
    for text in (text for texts in delivered.values() for text in texts):
        assert f"+{text}\n".encode() in patch_at(result.run, steps[text])
