"""A check must not pass on a library that was built before the patch."""

import subprocess

import pytest

import handrail
from handrail.checks.checker import Checker
from handrail.config.settings import load_settings
from handrail.repository.folder import REGULAR, File
from tests.scripting import bash, cli, fix_with, sent, write_script
from tests.support import make_repo, need_program, write

SOURCE = "int one(void) { return 1; }\n"
BUILD = "mkdir -p out && cc -shared -o out/one.so one.c"
TEST = "python3 -c 'import ctypes; assert ctypes.CDLL(\"out/one.so\").one() == 1'"
BREAK, TIDY = "sed -i s/1/2/ one.c; submit", "echo '// tidy' >> one.c; submit"


@pytest.fixture
def native(repo):
    need_program("cc")
    make_repo(repo, {"one.c": SOURCE, "a.py": "", ".gitignore": "out\nenv\ntarget\n*.node\n"})
    subprocess.run(BUILD, shell=True, cwd=repo, check=True)
    return repo


@pytest.mark.parametrize("how", ["copied", "mounted", "set up", "deleted"])
def test_an_old_build_verifies_nothing(native, sandbox, how):
    if how == "mounted":
        write(native, {f"out/{number}.txt": "" for number in range(300)})
    more = {"sandbox__setup": BUILD} if how == "set up" else {}
    script = [bash("rm one.c; submit" if how == "deleted" else BREAK)]
    result, _ = fix_with(
        script, native, sandbox=sandbox, agent__verify=TEST, agent__attempts=2, **more
    )
    assert (result.stop_reason, result.verified_after) == ("unverified", None)
    assert (result.files, result.attempts) == (["one.c"], 1)


@pytest.mark.parametrize(
    ("action", "check"),
    [
        ("echo '# tidy' >> a.py; submit", TEST),
        (TIDY, f"{BUILD} && {TEST}"),
        (TIDY, "mkdir -p env/site-packages && cc -shared -o env/site-packages/one.abi3.so one.c"),
    ],
    ids=["no native change", "rebuilt", "rebuilt in an environment"],
)
def test_no_false_alarm(native, sandbox, action, check):
    write(native, {"other.node": "", **{f"out/{number}.txt": "" for number in range(300)}})
    result, _ = fix_with([bash(action)], native, sandbox=sandbox, agent__verify=check)
    assert (result.stop_reason, result.verified_after) == ("submitted", True)


def test_dependencies_need_no_rebuild(native, sandbox):
    (native / "out/one.so").unlink()
    theirs = "env/pyvenv.cfg env/lib/a.so node_modules/b/b.node target/debug/deps/libc-1.so"
    write(native, dict.fromkeys(theirs.split(), ""))
    result, _ = fix_with([bash(TIDY)], native, sandbox=sandbox, agent__verify="true")
    assert result.verified_after


def test_a_failed_build_goes_back_to_the_model(native):
    script = [bash("echo oops >> one.c; submit"), bash(f"sed -i /oops/d one.c; {TIDY}")]
    result, server = fix_with(script, native, agent__verify=f"{BUILD} && {TEST}")
    assert result.verified_after
    assert "oops" in sent(server).rpartition("Not accepted")[2]


def test_the_user_is_told_and_can_resume_with_a_build(native, tmp_path):
    model, run = write_script(tmp_path / "a.traj", TIDY, "submit"), tmp_path / "run"
    flags = ["--repo", native, "--model", model, "--sandbox=host", "--out", run, "--apply"]
    done = cli("fix", "Tidy", "--verify", TEST, *flags)
    assert (done.returncode, (native / "one.c").read_text()) == (1, SOURCE)
    assert "did not rebuild out/one.so" in " ".join((done.stdout + done.stderr).split())
    assert cli("resume", run, "--verify", f"{BUILD} && {TEST}").returncode == 0
    assert handrail.resume(run).verified_after


def test_a_pull_request_is_not_checked_on_an_old_build(native):
    patch = {"one.c": File(REGULAR, b"broken\n")}
    chosen = {"agent.verify": TEST, "sandbox.setup": BUILD, "sandbox.kind": "host"}
    with Checker.open(native, load_settings("default", chosen), published=native) as checker:
        assert "out/one.so" in checker.verify(checker.with_files(patch)).failure
