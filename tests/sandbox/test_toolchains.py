"""What bubblewrap shows of the machine's toolchains, and what it hides."""

import os
import re
import shlex
import subprocess
import sys

import pytest

from handrail import Workspace
from handrail.cli import main
from handrail.sandbox import bubblewrap, machine
from tests.support import contents, eventually, make_repo, running, write

pytestmark = [pytest.mark.slow, pytest.mark.parametrize("sandbox", ["bwrap"], indirect=True)]

SECRET = "Zq81vLw7Kd93hTp2"
KEY = "-----BEGIN PRIVATE KEY-----\n" + f"{SECRET * 4}\n" * 3 + "-----END PRIVATE KEY-----\n"


@pytest.fixture
def on_path(monkeypatch):
    return lambda folder: monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")


def program(path, body):
    write(path.parent, {path.name: f"#!/bin/sh\n{body}\n"})
    path.chmod(0o755)
    return path


def readable(ws, folder):
    """The files below a folder whose content, as it is outside, can be read inside."""
    found = set()
    for name in contents(folder):
        checksum = f"cksum {shlex.quote(str(folder / name))}"
        outside = subprocess.check_output(checksum, shell=True, text=True).strip()
        if ws.run(checksum).text == outside:
            found.add(name)
    return found


def test_credentials_beside_the_stores_are_hidden(workspace, home):
    shown = {
        ".local/share/uv/python/cpython/lib/os.py": "code",
        ".cache/uv/wheel": "wheel",
        ".cargo/registry/crate": "crate",
        ".cargo/config.toml": "[net]\nretry = 5\n",
        ".m2/repository/a.jar": "jar",
        ".gradle/caches/a.jar": "jar",
        ".cache/ms-playwright/chromium-1200/chrome": "browser",
    }
    hidden = {
        ".local/share/uv/credentials/credentials.toml": f'password = "{SECRET}"',
        ".config/uv/uv.toml": f'index-url = "https://me:{SECRET}@example.com/simple"',
        ".config/pypoetry/auth.toml": f'password = "{SECRET}"',
        ".config/go/env": f"GOPROXY=https://me:{SECRET}@example.com",
        ".cargo/credentials.toml": f'token = "{SECRET}"',
        ".m2/settings.xml": f"<settings><password>{SECRET}</password></settings>",
        ".gradle/gradle.properties": f"signing.password={SECRET}",
        ".cache/pre-commit/repo1/.git/config": f"url = https://me:{SECRET}@example.com/hooks",
        ".npm/_logs/debug.log": SECRET,
        ".cache/ms-playwright/mcp-chrome/Cookies": SECRET,
        ".cache/huggingface/token": SECRET,
        ".local/lib/mine/notes.txt": SECRET,
    }
    write(home, shown | hidden)
    assert readable(workspace(), home) == shown.keys()


@pytest.mark.parametrize("prefix", ["work", ".local"])
def test_a_folder_on_path_shows_only_toolchains_beside_it(workspace, home, on_path, prefix):
    shown = {"lib/node_modules/tool/test.key": KEY, "lib/python3.12/os.py": "code"}
    hidden = {
        "lib/private.txt": "mine",
        "libexec/x": "mine",
        "plans.txt": "mine",
        "bin/.env": "A=1",
    }
    on_path(program(write(home / prefix, shown | hidden) / "bin/hello", "echo hi").parent)
    ws = workspace()
    assert ws.run("hello").text == "hi"
    assert readable(ws, home / prefix) == {"bin/hello", *shown}


def test_a_link_on_path_shows_its_program_alone(workspace, home, on_path):
    write(home, {"dotfiles/scripts/notes.txt": "mine", "dotfiles/lib/a": "mine", "bin/a": "a"})
    (home / "bin/hello").symlink_to(program(home / "dotfiles/scripts/hello", "echo hi"))
    (home / "bin/notes").symlink_to(home / "dotfiles/scripts/notes.txt")
    on_path(home / "bin")
    ws = workspace()
    assert ws.run("hello").text == "hi"
    assert readable(ws, home / "dotfiles") == {"scripts/hello"}


def test_a_projects_links_lead_only_to_toolchains(workspace, repo, home):
    program(write(home, {"private/notes.txt": "mine"}) / "private/script", "echo mine")
    write(repo, {".venv/pyvenv.cfg": ""})
    (repo / ".venv/bin").symlink_to(home / "private")
    assert readable(workspace(), home) == set()


def test_credentials_in_opt_are_masked(workspace, tmp_path, monkeypatch):
    opt = tmp_path / "opt"
    monkeypatch.setattr(machine, "SYSTEM", [*machine.SYSTEM, str(opt)])
    monkeypatch.setattr(machine, "SEARCHED", [*machine.SEARCHED, str(opt)])
    monkeypatch.setenv("HOME", str(opt / "me"))
    shown = {
        "app/.env.example": "A=",
        "app/main.py": "code",
        "app/node_modules/tls/test/server.key": KEY,
        "go/pkg/tool/compile": "code",
        "go/src/crypto/tls/testdata/key.pem": KEY,
    }
    hidden = {
        "app/.env": f"A={SECRET}",
        "app/deploy/certs/server.key": KEY,
        "go/.netrc": f"password {SECRET}",
        "me/notes.txt": "mine",
    }
    write(opt, shown | hidden)
    ws = workspace()
    assert readable(ws, opt) == shown.keys()
    assert "hides this file" in ws.run(f"cat {opt}/app/.env").text


def test_a_toolchains_variable_passes_unless_it_holds_a_password(workspace, monkeypatch):
    monkeypatch.setenv("GRADLE_OPTS", "-Xmx1g")
    monkeypatch.setenv("MAVEN_OPTS", f"-Xmx1g -Dhttp.proxyPassword={SECRET}")
    ws = workspace()
    assert ws.run("echo $GRADLE_OPTS").text == "-Xmx1g"
    assert "proxyPassword" not in ws.run("env").text


STORES = (
    ".cache/uv .cache/pre-commit .cache/pypoetry/virtualenvs .cache/node/corepack .cache/go-build"
    " .cache/ms-playwright/chromium-1200 .local/share/pnpm/store .npm/_cacache .cargo/registry"
    " go/pkg/mod .m2/repository .gradle/caches"
).split()


def test_stores_can_be_written_and_never_change(workspace, home, each_bubblewrap):
    write(home, {f"{store}/{name}": "old\n" for store in STORES for name in ("kept", "in/gone")})
    before = contents(home)
    in_each = f"for s in {' '.join(STORES)}; do (cd ~/$s && %s); done | uniq -c | xargs"
    # The sandbox starts again after the set-up, and must keep what that wrote.
    ws = workspace(sandbox__setup=in_each % "echo set-up >>kept")
    change = "rm -r in && echo new >>kept && echo $(ls) $(cat kept)"
    assert ws.run(in_each % change).text == f"{len(STORES)} kept old set-up new"
    checker = ws._episode.computer.checker
    with checker.clean_site(checker.baseline) as clean:
        seen = clean.run(in_each % "echo $(ls) $(cat kept)", 60, 1000).output
    assert seen.strip() == f"{len(STORES)} in kept old set-up"
    ws.close()
    assert contents(home) == before


def test_layers_give_the_shell_no_more_rights(workspace, home, each_bubblewrap, nap):
    write(home, {".cache/uv/a": "a", "notes.txt": "mine"})
    ws = workspace()
    assert ws.run("id -u; id -g").text.split() == [str(os.getuid()), str(os.getgid())]
    assert ws.run("grep CapEff /proc/self/status").text.endswith("0" * 16)
    assert readable(ws, home) == {".cache/uv/a"}
    ws.run(f"sleep {nap} &")
    assert eventually(lambda: running(nap))
    ws.close()
    assert eventually(lambda: not running(nap))


def test_a_large_ignored_folder_gets_a_layer(workspace, repo, each_bubblewrap):
    write(repo, {f"a,b:c/{number}": "old" for number in range(300)})
    ws = workspace({".gitignore": "a,b:c/\n"})
    assert ws.run("echo new >a,b:c/7; cat a,b:c/7").text == "new"
    assert (repo / "a,b:c/7").read_text() == "old"


def test_an_unpacked_image_gets_a_layer(repo, sandbox, busybox_root, each_bubblewrap):
    with Workspace(make_repo(repo, {}), sandbox=f"rootfs:{busybox_root}") as ws:
        assert ws.run("touch /bin/new && id -u").text == "0"
    assert not (busybox_root / "bin/new").exists()


def test_without_layers_stores_are_read_only_and_caches_empty(workspace, home, monkeypatch):
    monkeypatch.setattr(bubblewrap, "working_method", lambda *_: None)
    before = contents(write(home, {"go/pkg/mod/a": "a", ".cache/go-build/a": "a"}))
    ws = workspace()
    assert "read-only" in " ".join(ws._episode.site.take_notes())
    assert readable(ws, home) == {"go/pkg/mod/a"}
    assert ws.run("touch ~/go/pkg/mod/b").exit_code == 1
    assert ws.run("mkdir -p ~/.cache/go-build/b").exit_code == 0
    assert contents(home) == before


def test_stores_are_found_where_the_user_has_moved_them(workspace, home, tmp_path, monkeypatch):
    shown = {"cache/uv/a": "a", "cargo/registry/a": "a", "maven/a": "a", "linked/a": "a"}
    hidden = {"cache/other/a": "mine", "cargo/credentials.toml": f'token = "{SECRET}"'}
    before = contents(disk := write(tmp_path / "disk", shown | hidden))
    monkeypatch.setenv("XDG_CACHE_HOME", str(disk / "cache"))
    monkeypatch.setenv("CARGO_HOME", str(disk / "cargo"))
    monkeypatch.setenv("GOCACHE", str(disk / "not-made-yet"))
    write(home, {".m2/settings.xml": f"<localRepository>{disk}/maven</localRepository>"})
    (home / ".rustup").symlink_to(disk / "linked")
    ws = workspace()
    assert readable(ws, disk) == shown.keys()
    folders = f"$XDG_CACHE_HOME $XDG_CACHE_HOME/uv $CARGO_HOME $GOCACHE {disk}/maven ~/.rustup"
    assert ws.run(f"set -e; for f in {folders}; do touch $f/new; done").exit_code == 0
    assert contents(disk) == before


def virtualenv(folder):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    return folder


def test_a_link_on_path_into_a_virtualenv_runs(workspace, home, on_path):
    venv = virtualenv(home / ".local/share/pypoetry/venv")
    write(next(venv.glob("lib/*/site-packages")), {"tool.py": "print('it runs')"})
    write(venv, {"bin/tool": f"#!{venv}/bin/python\nimport tool"})
    (venv / "bin/tool").chmod(0o755)
    (home / ".local/bin").mkdir()
    (home / ".local/bin/tool").symlink_to(venv / "bin/tool")
    on_path(home / ".local/bin")
    assert workspace().run("tool").text == "it runs"


def test_the_active_virtualenv_is_used_unless_the_project_has_one(
    workspace, repo, home, on_path, monkeypatch
):
    monkeypatch.setenv("VIRTUAL_ENV", str(active := virtualenv(home / "envs/active")))
    on_path(active / "bin")
    prefix = "python -c 'import sys; print(sys.prefix)'"
    assert workspace().run(f"touch $VIRTUAL_ENV/new && {prefix}").text == str(active)
    assert not (active / "new").exists()
    (repo / ".venv").symlink_to(virtualenv(home / "envs/own"))
    assert workspace().run(prefix).text == str(repo / ".venv")


def test_the_conda_environment_that_the_project_names_is_activated(workspace, home):
    write(home, {".conda/envs/lab/conda-meta/history": ""})
    program(home / ".conda/envs/lab/bin/tool", "echo $CONDA_DEFAULT_ENV")
    assert workspace({"environment.yml": "name: lab\n"}).run("tool").text == "lab"


@pytest.mark.parametrize("is_restricted", [True, False])
def test_the_apparmor_steps_are_printed(
    sandbox, tmp_path, on_path, monkeypatch, capsys, request, is_restricted
):
    refusal = "bwrap: loopback: Failed RTM_NEWADDR: Operation not permitted"
    on_path(program(tmp_path / "bin/bwrap", f"echo '{refusal}' >&2; exit 1").parent)
    write(tmp_path, {"switch": f"{is_restricted:d}\n"})
    monkeypatch.setattr(bubblewrap, "_APPARMOR_SWITCH", tmp_path / "switch")
    monkeypatch.setattr("handrail.sandbox.kinds.why_unsafe", lambda: "Landlock is too old")
    bubblewrap.why_unusable.cache_clear()
    request.addfinalizer(bubblewrap.why_unusable.cache_clear)
    assert main(["doctor"]) == 1
    row = re.search("MISSING +--sandbox auto.*", capsys.readouterr().out)[0]
    assert refusal in row
    steps = (f'profile bwrap "{tmp_path}/bin/bwrap"', "userns,", "sudo apparmor_parser -r")
    assert [step in row for step in steps] == [is_restricted] * 3
