"""The sandboxes that use this machine's toolchains."""

import os
import socket

import pytest

from handrail import Workspace
from tests.support import eventually, git, make_repo, running, write

pytestmark = pytest.mark.parametrize("sandbox", ["host", "bwrap"], indirect=True)


def test_bash_specifics(workspace):
    ws = workspace()
    assert ws.run("set -euo pipefail; false").exit_code == 1
    assert ws.run("echo ok").text == "ok"
    assert ws.run("nope").text.startswith("bash: line 1: nope: command not found")
    # A test of Ctrl-C handling would hang if SIGINT came to it ignored.
    code = "import signal; print(signal.getsignal(2).__name__)"
    assert ws.run(f"python3 -c '{code}'").text == "default_int_handler"


def test_nothing_waits_for_a_person(workspace, repo):
    ws = workspace()
    commits = (
        f"commit refs/heads/many\ncommitter a <a> {n} +0000\ndata 2\nm\n" for n in range(200)
    )
    git(repo, "fast-import", "--quiet", input="".join(commits).encode())
    assert ws.run("git log many --oneline").text.count("\n") == 199
    assert ws.run("python3").exit_code == 0


def test_a_server_lives_until_the_end(workspace, nap):
    ws = workspace({f"{nap}/a.txt": "served"})
    ws.run(f"python3 -m http.server --directory {nap} --bind 127.0.0.1 0 >/tmp/{nap} 2>&1 &")
    fetch = "import sys, urllib.request as r; print(r.urlopen(sys.argv[1] + 'a.txt').read())"
    seen = ws.run(
        f"until grep -q http: /tmp/{nap}; do sleep 0.05; done; "
        f"""no_proxy='*' python3 -c "{fetch}" $(grep -o 'http:[^)]*' /tmp/{nap}); rm /tmp/{nap}"""
    )
    assert seen.text == "b'served'"
    assert running(nap)
    ws.close()
    assert eventually(lambda: not running(nap))


def test_toolchains_on_path_and_in_bashrc_are_found(workspace, tmp_path, monkeypatch):
    home = write(tmp_path / "home", {"tools/bin/first": "#!/bin/sh\necho one"})
    (home / "tools/bin/first").chmod(0o755)
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("PATH", f"{home}/tools/bin:{os.environ['PATH']}")
    setup = (
        "mkdir ~/b; echo 'echo two' > ~/b/second; chmod +x ~/b/second; "
        "echo 'PATH=~/b:$PATH' >> ~/.bashrc; . ~/.bashrc"
    )
    assert workspace(sandbox__setup=setup).run("first; second").text == "one\ntwo"


def test_confinement(repo, sandbox, tmp_path, monkeypatch):
    home = write(tmp_path / "home", {".ssh/id": "private", "data/shown": "shown"})
    monkeypatch.setenv("HOME", str(home))
    settings = {"sandbox.mounts": ["~/data"]}
    with (
        socket.create_server(("127.0.0.1", 0)) as server,
        Workspace(make_repo(repo, {}), sandbox=sandbox, settings=settings) as ws,
    ):
        connect = f": </dev/tcp/127.0.0.1/{server.getsockname()[1]}"
        actions = ["cat ~/.ssh/id", "touch ~/data/new", f"({connect})"]
        assert {ws.run(action).exit_code == 0 for action in actions} == {sandbox == "host"}
        assert ws.run("cat ~/data/shown").text == "shown"
        if sandbox == "bwrap":
            assert ws.run("test -w /usr || test -w /etc || test -w /").exit_code == 1
            assert ws.run("grep CapEff /proc/self/status").text.endswith("0" * 16)
            assert ws.run("ls /run").text == "handrail"
            with Workspace(repo, sandbox=sandbox, settings={"sandbox.network": True}) as online:
                assert online.run(connect).exit_code == 0
