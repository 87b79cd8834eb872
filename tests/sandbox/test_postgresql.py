"""A project whose tests need a real PostgreSQL, fixed and checked without the network."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from handrail.cli import main
from tests.sandbox.servers import free_port
from tests.scripting import bash, model_flags, sent
from tests.servers import ScriptedServer
from tests.support import eventually, make_repo, need

pytestmark = pytest.mark.slow

TEST = """\
import subprocess

def test_total():
    rows = "create temporary table orders as values (2), (3)"
    psql = ["{programs}/psql", "-qAt", "postgresql://postgres@localhost:{port}/postgres"]
    done = subprocess.run([*psql, "-c", rows, "-f", "total.sql"], capture_output=True, text=True)
    assert done.stdout == "5\\n", done.stderr
"""
CHECK = "python3 -m pytest -q -p no:cacheprovider"
# PostgreSQL refuses to run as root. In a new user namespace, root has the id of nobody.
NOT_AS_ROOT = "unshare --user " if os.geteuid() == 0 else ""


@pytest.fixture
def programs():
    found = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    need(found, "Debian's postgresql")
    return found[-1].parent


@pytest.fixture
def port():
    return free_port()


@pytest.fixture
def shop(repo, programs, port, bwrap):
    test = TEST.format(programs=programs, port=port)
    return make_repo(repo, {"test_total.py": test, "total.sql": "select max(column1) from orders;"})


def initdb(programs, data):
    return f"{NOT_AS_ROOT}{programs}/initdb --no-sync -A trust -U postgres -D {data}"


def postgres(programs, data, port):
    return f"{NOT_AS_ROOT}{programs}/postgres -D {data} -p {port} -c unix_socket_directories="


def assert_fixed(shop, out, *flags):
    script = [bash("sed -i s/max/sum/ total.sql", CHECK), bash("submit")]
    with ScriptedServer("chat", script) as server:
        arguments = ["fix", "wrong total", f"--repo={shop}", f"--out={out}", f"--verify={CHECK}"]
        assert main([*arguments, *flags, *model_flags(server)]) == 0
    assert "1 failed" in sent(server, 0)
    assert "assert '3" in sent(server, 0)  # the database answered, with the wrong total
    assert "1 passed" in sent(server, 1)
    result = json.loads((out / "result.json").read_text())
    assert (result["verified_before"], result["verified_after"]) == (False, True)
    assert result["files"] == ["total.sql"]


def test_as_a_service(shop, programs, port, tmp_path):
    setup, service = initdb(programs, "/tmp/data"), postgres(programs, "/tmp/data", port)
    assert_fixed(shop, tmp_path / "run", "--setup", setup, "--service", service)


def test_through_an_allowed_port(shop, programs, port, tmp_path, capsys):
    subprocess.run(initdb(programs, tmp_path / "data").split(), check=True)
    is_ready = [programs / "pg_isready", "-q", "-h", "localhost", "-p", str(port)]
    with subprocess.Popen(postgres(programs, tmp_path / "data", port).split()) as server:
        try:
            assert eventually(lambda: subprocess.run(is_ready).returncode == 0)
            assert main(["doctor", f"--repo={shop}", f"--verify={CHECK}"]) == 1
            assert f"--allow-port {port}" in capsys.readouterr().out
            assert_fixed(shop, tmp_path / "run", f"--allow-port={port}")
        finally:
            server.terminate()
