"""Podman, Docker and Apptainer themselves. test_conformance.py runs on them too."""

import functools
import http.server
import os
import socket
import subprocess
import threading
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from handrail import SandboxError, Workspace
from handrail.cli import main
from tests.evaluation.support import own_tasks, read_report, run_eval
from tests.scripting import FIX, bash, fix_with, model_flags, sent
from tests.servers import ScriptedServer
from tests.support import eventually, make_repo, running

pytestmark = pytest.mark.slow

containers = pytest.mark.parametrize("engine", ["podman", "docker"], indirect=True)
apptainer = pytest.mark.parametrize("engine", ["apptainer"], indirect=True)
CHECK = "grep 'a + b' calc.py"


@pytest.fixture
def kind(engine, git_root):
    return engine.image(git_root)


def test_a_fix(kind, project):
    script = [bash(FIX, "git status --short"), bash("submit")]
    result, server = fix_with(script, project, sandbox=kind, agent__verify=CHECK)
    assert " M calc.py" in sent(server)
    assert (result.verified_before, result.verified_after) == (False, True)
    assert result.files == ["calc.py"]


def test_an_eval(kind, tmp_path):
    tasks = own_tasks(tmp_path, {"id": "a", "test_command": CHECK})
    with ScriptedServer("chat", [bash(FIX), bash("submit")]) as server:
        assert run_eval(tasks, server, tmp_path / "out", f"--sandbox={kind}") == 0
    assert read_report(tmp_path / "out")["resolved_ids"] == ["a"]


def test_the_doctor_tries_it(kind, capsys):
    main(["doctor", f"--sandbox={kind}"])
    assert f"ok      --sandbox {kind} runs commands" in capsys.readouterr().out


def test_paths_may_hold_commas_colons_and_quotes(kind, tmp_path):
    repo = make_repo(tmp_path / 'a,b:"c"', {"a.txt": "hello\n"})
    arguments = ["fix", "the issue", f"--repo={repo}", f"--out={repo}-run", f"--sandbox={kind}"]
    script = [bash("tr h j <a.txt >/tmp/b && cp /tmp/b /b && cp /b a.txt"), bash("submit")]
    with ScriptedServer("chat", script) as server:
        assert main([*arguments, *model_flags(server)]) == 0
    assert "+jello" in Path(f"{repo}-run/patch.diff").read_text()


def test_only_the_set_up_has_the_network(engine, kind, project):
    count = "grep -c : /proc/net/dev"
    settings = {"sandbox.workdir": "/testbed", "sandbox.setup": f"{count} > /interfaces"}
    with Workspace(project, sandbox=kind, settings=settings) as ws:
        seen = ws.run(f"pwd; cat /interfaces; {count}").text.split()
    with_network = len(socket.if_nameindex()) if engine.name == "apptainer" else 2
    assert seen == ["/testbed", str(with_network), "1"]


@containers
def test_a_container_keeps_the_images_path_and_is_removed(engine, kind, project):
    with Workspace(project, sandbox=kind) as ws:
        assert ":/opt/from-env:" in ws.run("echo $PATH").text
        assert len(engine.containers()) == 1
    assert eventually(lambda: not engine.containers())


@containers
def test_git_works_in_an_ordinary_users_tree_which_stays_theirs(kind, project):
    subprocess.run(["chown", "-R", "1000:1000", project], check=True)
    # As sudo sets it, which lets git on this machine trust the tree.
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SUDO_UID", "1000")
        with Workspace(project, sandbox=kind, settings={"sandbox.in_place": True}) as ws:
            assert ws.run("touch new; git status --short").text == "?? new"
            assert (project / "new").stat().st_uid == 1000
            ws._episode.site.files.write(f"{project}/made/file", b"")
            assert (project / "made").stat().st_uid == 1000


@containers
def test_a_timeout_ends_another_users_process(kind, project, nap):
    with Workspace(project, sandbox=kind, settings={"interface.timeout": 2}) as ws:
        assert ws.run(f"su app -c 'id -u; sleep {nap}'").text.startswith("1000\n[The command timed")
        assert eventually(lambda: not running(nap))


@containers
def test_a_service_may_run_as_another_user(kind, project):
    service = "su app -c 'httpd -f -p 127.0.0.1:8080 -h /etc'"
    with Workspace(project, sandbox=kind, settings={"sandbox.services": [service]}) as ws:
        assert ws.run("wget -Y off -qO- http://127.0.0.1:8080/passwd").text.startswith("root:")


@containers
def test_with_no_init_program_orphans_are_reaped_and_the_container_lasts(kind, project):
    with Workspace(project, sandbox=kind) as ws:
        keeper = "ps -o pid,ppid,comm | awk '$2 == 1 && $3 == \"cat\" { print $1 }'"
        assert ws.run(f"touch /kept; kill $({keeper}) && (sleep 0.1 &)").exit_code == 0
        assert eventually(lambda: "sleep" not in ws.run("ps -o comm").text)
        assert ws.run("ls /kept").text == "/kept"


def test_a_missing_image_is_named(engine, project):
    with pytest.raises(SandboxError, match=r"did not start.*no-such-image"):
        Workspace(project, sandbox=f"{engine.name}:localhost/no-such-image")


def test_a_missing_engine_is_named(project, monkeypatch):
    monkeypatch.setattr("shutil.which", lambda name: None)
    with pytest.raises(SandboxError, match="podman is not installed"):
        Workspace(project, sandbox="podman:debian")


@pytest.fixture(params=["mounted", "unpacked"])
def sif(request, engine, busybox_root, tmp_path, monkeypatch):
    """An image in one file, which Apptainer mounts through FUSE daemons or unpacks."""
    if request.param == "unpacked":
        monkeypatch.setenv("APPTAINER_UNSQUASH", "1")
    elif not os.access("/dev/fuse", os.W_OK):
        pytest.skip("this machine refuses /dev/fuse to ordinary users")
    engine.run("build", tmp_path / "image.sif", busybox_root, check=True)
    return tmp_path / "image.sif"


def fuse_daemons():
    listing = subprocess.check_output(["ps", "-U", str(os.getuid()), "-o", "pid=,comm="], text=True)
    return {line for line in listing.splitlines() if "fuse" in line}


@apptainer
def test_apptainer_says_nothing_and_leaves_nothing(engine, sif, project):
    def left_behind():
        return {*fuse_daemons(), *(engine.folder / "TMP").iterdir()}

    before = left_behind()
    with Workspace(project, sandbox=f"apptainer:{sif}") as ws:
        assert ws.run("echo first").text == "first"
        assert left_behind() - before
        assert "restarted" in ws.run("kill -9 0").text
        assert ws.run("echo again").text == "again"
    assert eventually(lambda: not left_behind() - before)


@apptainer
def test_a_first_pull_does_not_count_against_the_start_limit(engine, sif, project, monkeypatch):
    class SlowServer(http.server.SimpleHTTPRequestHandler):
        def do_GET(self):
            delays.append(600)
            super().do_GET()

    delays = []
    clock = SimpleNamespace(monotonic=lambda: time.monotonic() + sum(delays))
    monkeypatch.setattr("handrail.sandbox.link.time", clock)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    handler = functools.partial(SlowServer, directory=sif.parent)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            address = f"http://127.0.0.1:{server.server_port}/{sif.name}"
            with Workspace(project, sandbox=f"apptainer:{address}") as ws:
                assert ws.run("echo started").text == "started"
        finally:
            server.shutdown()
    assert delays
