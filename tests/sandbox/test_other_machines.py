"""What differs on a Mac, under WSL and in a container, as far as Linux can show it."""

import os
import shlex
import subprocess
import sys
import venv

import pytest

from handrail import Workspace
from handrail.cli import doctor
from handrail.repository.copying import relocate_virtualenv
from handrail.sandbox import bubblewrap, machine
from tests.support import write

PRINT_PREFIX = "import sys\nprint(sys.prefix, sys.argv[1])\n"


@pytest.mark.parametrize("origin", ["plain", "my repo"])
@pytest.mark.parametrize("copy", ["Application Support", "it's $HOME", "long" * 40])
def test_a_copied_virtualenv_runs_wherever_the_copy_is(tmp_path, origin, copy):
    old = tmp_path / origin / ".venv"
    new = tmp_path / copy / ".venv"
    venv.create(old, symlinks=True)
    # These are the forms that pip, uv and newer Pythons write.
    scripts = {
        "direct": f"#!{old}/bin/python -E\n{PRINT_PREFIX}",
        "by-pip": f"#!/bin/sh\n'''exec' \"{old}/bin/python\" \"$0\" \"$@\"\n' '''\n{PRINT_PREFIX}",
        "by-uv": f"#!/bin/sh\n'''exec' '{old}/bin/python' \"$0\" \"$@\"\n' '''\n{PRINT_PREFIX}",
    }
    write(old / "bin", scripts | {"activate.sh": f"export VIRTUAL_ENV={shlex.quote(str(old))}\n"})
    new.parent.mkdir()
    old.rename(new)
    relocate_virtualenv(old.parent, new.parent, ".venv")
    for name in scripts:
        (new / "bin" / name).chmod(0o755)
        assert subprocess.check_output([new / "bin" / name, "a b"], text=True) == f"{new} a b\n"
    for name in ("activate", "activate.sh"):
        command = ["bash", "-c", '. "$0"; echo "$VIRTUAL_ENV"', new / "bin" / name]
        assert subprocess.check_output(command, text=True) == f"{new}\n"


@pytest.mark.slow
def test_the_resolver_is_read_wherever_its_links_lead(project, tmp_path, bwrap, monkeypatch):
    write(tmp_path, {"mnt/wsl/resolv.conf": "nameserver 192.0.2.1\n", "mnt/wsl/other": ""})
    for name, target in (("etc", "../run/resolv.conf"), ("run", "../mnt/wsl/resolv.conf")):
        (tmp_path / name).mkdir()
        (tmp_path / name / "resolv.conf").symlink_to(target)
    monkeypatch.setattr(machine, "SYSTEM", [*machine.SYSTEM, str(tmp_path / "etc")])
    monkeypatch.setattr(bubblewrap, "_RESOLVER", tmp_path / "etc/resolv.conf")
    setup = f"grep 192.0.2.1 {tmp_path}/etc/resolv.conf && ! ls {tmp_path}/mnt/wsl/other"
    with Workspace(project, sandbox=bwrap, settings={"sandbox.setup": setup}) as ws:
        assert "nameserver" not in ws.run(f"cat {tmp_path}/etc/resolv.conf").text


def test_a_masked_proc_is_not_blamed_on_apparmor(tmp_path, monkeypatch):
    refusal = "bwrap: Can't mount proc on /newroot/proc: Operation not permitted"
    write(tmp_path, {"switch": "1\n", "bwrap": f'#!/bin/sh\necho "{refusal}" >&2; exit 1\n'})
    (tmp_path / "bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setattr(bubblewrap, "_APPARMOR_SWITCH", tmp_path / "switch")
    problem = bubblewrap.why_unusable.__wrapped__()
    assert ("masked" in problem, "AppArmor" in problem) == (True, False)


def test_doctor_names_no_apt_on_a_mac(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(sys, "platform", "darwin")
    advice = [facts for _, _, facts in doctor._programs()]
    advice.append(bubblewrap.why_unusable.__wrapped__())
    assert ("brew install ripgrep" in str(advice), "apt" in str(advice)) == (True, False)
