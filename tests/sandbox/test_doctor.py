"""handrail doctor --verify"""

import pytest

from handrail.cli import main
from tests.sandbox.servers import echo_server, free_port
from tests.scripting import CHECK, cli, fix_with, write_script
from tests.support import contents

pytestmark = pytest.mark.slow


@pytest.fixture
def doctor(project, bwrap, capsys):
    def run(check, *flags):
        status = main(["doctor", "--repo", str(project), "--verify", check, *flags])
        return status, capsys.readouterr().out

    return run


def test_a_check_that_passes_needs_no_model_and_changes_nothing(doctor, project):
    before = contents(project)
    seen = doctor("cat made; rm calc.py", "--setup", "echo built > made")
    assert seen == (0, "built\nThe check passes in the sandbox.\n")
    assert contents(project) == before


@pytest.mark.parametrize(
    ("check", "flags", "words"),
    [
        (CHECK, [], ["wrong sum", "exit status 1", "`handrail fix` can use it"]),
        ("echo 'Could not resolve host: a.example'; exit 6", [], ["--network", "--setup"]),
        (f": </dev/tcp/127.0.0.1/{free_port()}", [], ["--service CMD", "--allow-port PORT"]),
        ("false", [f"--allow-port={free_port()}"], ["Nothing on this machine listens"]),
        ("sleep 99", ["--set=agent.verify_timeout=0.2"], ["agent.verify_timeout allows"]),
        ("true", ["--service=echo no disk; false"], ["was not run", "no disk"]),
        ("true", ["--setup=echo no compiler; false"], ["was not run", "no compiler"]),
    ],
    ids=["bug", "network", "server", "idle port", "timeout", "service", "set-up"],
)
def test_a_failure_is_explained(doctor, check, flags, words):
    status, output = doctor(check, *flags)
    assert (status, [word for word in words if word not in output]) == (1, [])


def test_the_explanation_is_the_one_that_fix_gives(doctor, project):
    with echo_server() as port:
        for check in ("pytets -q", f": </dev/tcp/127.0.0.1/{port}"):
            result, _ = fix_with([], project, sandbox="bwrap", agent__verify=check)
            assert result.stop_reason == "bad_input"
            assert result.detail.removeprefix("the") in doctor(check)[1]
        assert doctor(check, f"--allow-port={port}")[0] == 0


def test_poetrys_network_failure_is_recognised(doctor):
    assert "--network" in doctor("echo All attempts to connect to pypi.org failed.; false")[1]


def test_the_hint_names_the_ports_of_the_services(doctor):
    service = f"--service=python3 -m http.server -b 127.0.0.1 {(given := free_port())}"
    with echo_server() as outside:
        for port in (outside, free_port()):
            assert f"listen on {given}" in doctor(f": </dev/tcp/127.0.0.1/{port}", service)[1]


def test_output_is_whole_and_keeps_its_spaces(doctor):
    output = doctor("seq 5000; printf 'a\u2009b\u00a0c\u202e'")[1]
    assert "\n2500\n" in output
    assert "a\u2009b\u00a0c\\u202e" in output
    assert "/outputs/" not in doctor("seq 300000")[1]


def test_a_failure_in_a_subfolder_names_the_repo_flag(project, bwrap, tmp_path):
    (here := project / "package").mkdir()
    fix = ["fix", "Tidy", "--model", write_script(tmp_path / "a.traj", "ls")]
    for command in (["doctor"], fix):
        for flags, is_hinted in (([], True), (["--repo", project], False)):
            done = cli(*command, "--verify", "false", *flags, cwd=here)
            assert ("`--repo .`" in " ".join((done.stdout + done.stderr).split())) == is_hinted
