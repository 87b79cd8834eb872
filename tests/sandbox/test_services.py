"""--service and --allow-port, in the sandboxes that use this machine's toolchains."""

import random
import socket
import subprocess
import sys
import threading

import pytest

from handrail import InputError, Workspace
from handrail.cli import main
from handrail.config.settings import load_settings
from handrail.evaluation import grade, load_tasks
from tests.evaluation.support import GOLD, own_tasks
from tests.sandbox.servers import echo_server, free_port
from tests.scripting import FIX, PROJECT, bash, fix_with, sent
from tests.support import eventually, make_repo, running

pytestmark = pytest.mark.slow

# It answers with the sum as the code was when it started, and takes a while to listen.
SERVER = """\
import socket, sys, time, calc
time.sleep(0.5)
server = socket.create_server(("127.0.0.1", int(sys.argv[1])))
while True:
    server.accept()[0].sendall(b"sum %d\\n" % calc.add(1, 2))
"""
FILES = PROJECT | {"server.py": SERVER}


@pytest.fixture
def port():
    return free_port()


def ask(port):
    return f"head -1 </dev/tcp/127.0.0.1/{port}"


@pytest.mark.parametrize("network", [False, True])
def test_commands_wait_for_services_which_end_with_the_sandbox(workspace, port, nap, network):
    other = free_port()
    services = [f"python3 server.py $PORT {nap}", f"{ask(port)} && python3 server.py {other}"]
    settings = {"sandbox__network": network, "sandbox__setup": f"export PORT={port}"}
    ws = workspace(FILES, sandbox__services=services, **settings)
    assert ws.run(f"{ask(port)}; {ask(other)}").text == "sum -1\nsum -1"
    assert "started by `python3 server.py $PORT" in ws.help()
    assert ws.run("cat $HANDRAIL_DIR/service-2.log").text == "sum -1"
    assert ws._episode.site.run("sleep 99", 0.2, 100).stopped
    assert ws.run(ask(port)).text == "sum -1"
    ws.close()
    assert eventually(lambda: not running(nap))


def test_a_server_may_become_a_daemon_or_use_a_unix_socket(workspace, port, nap):
    unix = (
        f"import socket; s = socket.socket(socket.AF_UNIX); s.bind('\\0{nap}'); "
        "s.listen(); s.accept()"
    )
    services = [f"setsid python3 server.py {port} {nap} &", f'python3 -c "{unix}"']
    ws = workspace(FILES, sandbox__services=services)
    assert [ws.run(f"true; {ask(port)} | sort").text for _ in "ab"] == ["sum -1"] * 2
    ws.close()
    assert eventually(lambda: not running(nap))


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("echo no disk >&2; exit 3", "exited with status 3. Its output:\nno disk"),
        ("echo warming up; sleep 99", "did not listen within 1 seconds.*\nwarming up"),
        ("true", "ended without listening.*It printed nothing"),
        ("postgress", "status 127(?s:.*)postgress: command not found"),
    ],
)
def test_a_service_that_fails_is_named_with_its_output(workspace, command, message):
    with pytest.raises(InputError, match=f"the service `{command}` .*{message}"):
        workspace(sandbox__services=[command], sandbox__service_timeout=1)


def test_another_programs_port_is_not_taken_for_the_services(repo, tmp_path):
    def listen_once_it_has_started():
        eventually((tmp_path / "started").exists)
        others.append(socket.create_server(("127.0.0.1", 0)))

    others = []
    (thread := threading.Thread(target=listen_once_it_has_started)).start()
    settings = {"services": [f"touch {tmp_path}/started; sleep 99"], "service_timeout": 1}
    with pytest.raises(InputError, match="did not listen"):
        Workspace(make_repo(repo, {}), sandbox="host", settings={"sandbox": settings})
    thread.join()
    others[0].close()


def test_a_service_that_ends_is_restarted_and_its_failure_shown(workspace, port):
    files = FILES | {".gitignore": "pid\n__pycache__\n"}
    ws = workspace(files, sandbox__services=[f"echo $$ > pid; exec python3 server.py {port}"])
    stop = "kill $(cat pid); while kill -0 $(cat pid); do sleep 0.05; done"
    ws.run(f"echo 'oops(' >> calc.py; export PYTHONHOME=/nowhere; {stop}")
    said = ws.run("sed -i '$d; s/-/+/' calc.py; echo mended").text
    notice, _, output = said.partition("]\nmended")
    assert ("SyntaxError" in notice, "SyntaxError" in output) == (True, False)
    assert "calc.py" in output
    assert ws.run(f"{ask(port)} | sort").text == "sum 3"
    ws.run(stop)
    assert ws.run(f"{ask(port)} | sort").text.endswith(
        f"{port}` had ended, and was restarted]\nsum 3"
    )
    ws.run("kill -9 0")
    assert ws.run(f"{ask(port)} | sort").text.endswith("sum 3")


def test_a_check_has_its_own_services_with_the_patch_in_place(repo, sandbox, port):
    script = [
        bash("echo 'oops(' >> calc.py; submit"),
        bash(f"sed -i '$d' calc.py; {FIX}", f"{ask(port)} | sort"),
        bash("submit"),
    ]
    result, server = fix_with(
        script,
        make_repo(repo, FILES),
        sandbox=sandbox,
        sandbox__services=[f"python3 server.py {port}"],
        agent__verify=f"{ask(port)} | grep 'sum 3'",
    )
    assert "The check was not run" in sent(server, 1)
    assert "SyntaxError" in sent(server, 1)
    assert (result.verified_before, result.verified_after) == (False, True)


def test_a_service_that_fails_costs_nothing(project):
    result, server = fix_with([], project, sandbox__services=["echo no disk; false"])
    assert (result.stop_reason, server.requests) == ("bad_input", [])
    assert "no disk" in result.detail


def test_grading_runs_the_service_with_the_patch_in_place(tmp_path, bwrap, port):
    make_repo(tmp_path / "calc", FILES)
    task = {"id": "a", "test_command": f"{ask(port)} | grep 'sum 3'"}
    settings = load_settings("default", {"sandbox.services": [f"python3 server.py {port}"]})
    assert grade(load_tasks(own_tasks(tmp_path, task))[0], GOLD, settings).resolved


def test_a_server_left_by_the_set_up_points_to_the_flag(repo, bwrap, port):
    def notes(setup):
        with Workspace(repo, sandbox=bwrap, settings={"sandbox.setup": setup}) as ws:
            return " ".join(ws._episode.site.take_notes())

    make_repo(repo, FILES)
    said = notes(f"python3 server.py {port} & until {ask(port)}; do sleep 0.1; done")
    assert f"port {port}" in said
    assert "--service" in said
    with echo_server():
        assert "--service" not in notes("true")


def test_an_allowed_port_is_reached_and_no_other(repo, bwrap):
    data = random.Random(0).randbytes(3 << 20)
    client = (
        "import socket, sys\n"
        "s = socket.create_connection((sys.argv[1], int(sys.argv[2])))\n"
        "s.sendall(open('data', 'rb').read()); s.shutdown(socket.SHUT_WR)\n"
        "assert s.makefile('rb').read() == open('data', 'rb').read()\n"
    )
    make_repo(repo, {"client.py": client, "data": data})
    with (
        echo_server() as allowed,
        echo_server() as other,
        Workspace(repo, sandbox=bwrap, settings={"sandbox.allow_ports": [allowed]}) as ws,
    ):
        assert ws.run(f"python3 client.py localhost {allowed}").exit_code == 0
        assert "Connection refused" in ws.run(f"python3 client.py 127.0.0.1 {other}").text
        assert ws.run("grep -c : /proc/net/dev").text == "1"
        ws.run("kill -9 0")
        assert ws.run(f"python3 client.py 127.0.0.1 {allowed}").exit_code == 0
        assert running(str(allowed))
        ws.close()
        assert not running(str(allowed))


def test_no_relay_outlives_a_killed_handrail(project, bwrap, port):
    code = (
        "import sys, handrail\n"
        f"ws = handrail.Workspace(sys.argv[1], settings={{'sandbox.allow_ports': [{port}]}})\n"
        "input()"
    )
    with subprocess.Popen([sys.executable, "-c", code, project], stdin=subprocess.PIPE) as process:
        assert eventually(lambda: running(str(port)))
        process.kill()
    assert eventually(lambda: not running(str(port)))


def test_a_check_that_needs_a_port_of_this_machine_names_the_flag(project, bwrap):
    with echo_server() as port:
        check = {"agent__verify": f": </dev/tcp/127.0.0.1/{port}", "sandbox": bwrap}
        result, server = fix_with([], project, **check)
        assert (result.stop_reason, server.requests) == ("bad_input", [])
        assert f"--allow-port {port}" in result.detail
        script = [bash(FIX), bash("submit")]
        result, _ = fix_with(script, project, sandbox__allow_ports=[port], **check)
        assert (result.verified_before, result.verified_after) == (True, True)


@pytest.mark.parametrize("flag", ["--allow-port=0", "--allow-port=70000", "--service="])
def test_bad_values_are_refused(flag, capsys):
    assert main(["doctor", flag]) == 2
    assert "bad value for sandbox." in capsys.readouterr().err
