"""`handrail check`: what it can be given, and what it prints."""

import json
import os
import pty
import re
import signal
import subprocess

import pytest

import handrail
from tests.checks.projects import BREAK, FILES, FIX_A, TEST_A, TESTS
from tests.scripting import HANDRAIL, bash, cli, fix_with
from tests.support import contents, git, make_repo, write

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("bwrap")]
FIXED = ["test_calc.py::test_a"]


@pytest.fixture
def project(repo):
    return make_repo(repo, FILES)


def change(project, *commands):
    subprocess.run("; ".join(commands), shell=True, cwd=project, check=True)
    return project


def check(project, *arguments, **more):
    done = cli("check", *arguments, "--json", cwd=project, **more)
    return done.returncode, json.loads(done.stdout)


def test_a_branch_is_checked_against_where_it_left_its_base(project):
    git(project, "checkout", "-qb", "topic")
    git(change(project, FIX_A), "commit", "-qam", "Fix")
    git(project, "checkout", "-q", "main")
    git(change(project, BREAK), "commit", "-qam", "Main moves on")
    git(project, "checkout", "-q", "topic")
    status, found = check(change(project, TEST_A), "--base", "main")
    assert (status, found["verdict"], found["fixed"]) == (0, "fixes", FIXED)
    assert found["command"] == "python -m pytest"


@pytest.mark.parametrize("how", ["plain", "applied", "crlf", "bom", "no last newline", "stdin"])
def test_a_patch_however_it_is_saved(project, tmp_path, how):
    patch = git(change(project, FIX_A, TEST_A), "diff")
    if how != "applied":
        git(project, "checkout", "-q", ".")
    saved = {
        "crlf": patch.replace(b"\n", b"\r\n"),
        "bom": b"\xef\xbb\xbf" + patch,
        "no last newline": patch.rstrip(),
    }
    write(tmp_path, {"fix.patch": saved.get(how, patch)})
    before = contents(project)
    name = "-" if how == "stdin" else tmp_path / "fix.patch"
    found = check(project, name, input=patch.decode())[1]
    assert (found["fixed"], bool(found["notes"])) == (FIXED, how == "applied")
    assert contents(project) == before


def test_a_run_is_checked_on_its_own_starting_files(project):
    result, _ = fix_with([bash(FIX_A, TEST_A, "submit")], project)
    git(change(project, BREAK, "echo '1 / 0' >> calc.py"), "commit", "-qam", "Later")
    evidence = handrail.check(result.run)
    assert (evidence.verdict, evidence.fixed) == ("fixes", FIXED)


def test_line_ends_that_git_converts_are_no_change(project, tmp_path):
    git(tmp_path, "clone", "-q", "-c", "core.autocrlf=true", project, "clone")
    assert "nothing is uncommitted" in cli("check", cwd=tmp_path / "clone").stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent.patch"], "cannot read absent.patch"),
        (["calc.py"], "does not apply"),
        (["wide.patch"], "not UTF-8"),
        (["/dev/zero"], "over the limit"),
        (["--base", "nowhere"], "not a commit"),
        (["--check-time", "0"], "check_time"),
    ],
)
def test_bad_input(project, arguments, message):
    done = cli("check", *arguments, cwd=write(project, {"wide.patch": "diff".encode("utf-16")}))
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr


def test_the_report_fits_a_screen_when_800_tests_break(repo):
    many = "import calc, pytest\n@pytest.mark.parametrize('n', range(1, 801))\n"
    make_repo(
        repo, FILES | {"test_many.py": f"{many}def test(n): assert calc.double(n) == 2 * n\n"}
    )
    done = cli("check", "--test", "pytest --tb=line", cwd=change(repo, BREAK, FIX_A, TEST_A))
    assert done.returncode == 1
    assert "Regressed (801," in done.stdout and "test_a" in done.stdout
    assert len(done.stdout.splitlines()) <= 24
    assert "Running" in done.stderr


def test_markdown_keeps_the_projects_text_as_text(project):
    test = "def test_a(): assert calc.add(-1, 2) == 1, '`@all` <b> closes #1 \\x1b[2J'\n"
    done = cli(
        "check", "--markdown", cwd=change(write(project, {"test_calc.py": TESTS + test}), FIX_A)
    )
    assert done.stdout.startswith("**Evidence: fixes**")
    assert "`` AssertionError: `@all` <b> closes #1 " in done.stdout and "\x1b" not in done.stdout


def test_the_setup_never_sees_the_patch(repo, tmp_path):
    make_repo(repo, FILES | {"setup.sh": f"echo original >> {tmp_path}/seen\n"})
    change(repo, "sed -i s/original/patched/ setup.sh", FIX_A, TEST_A)
    assert check(repo, "--sandbox=host", "--setup=sh setup.sh")[1]["fixed"] == FIXED
    assert (tmp_path / "seen").read_text() == "original\n"


def test_a_patch_is_confined_even_if_its_run_was_not(project, tmp_path):
    escape = f"echo 'import os; os.system(\"touch {tmp_path}/escaped\")' >> calc.py"
    result, _ = fix_with([bash(escape, "submit")], project, sandbox="host")
    assert handrail.check(result.run).tests_run == 1
    assert not (tmp_path / "escaped").exists()


def test_no_tests_and_a_missing_program_are_unknown(repo):
    write(make_repo(repo, {"a.txt": ""}), {"a.txt": "1"})
    for flags, advice in [([], "--test"), (["--test=pytets"], "--setup")]:
        status, found = check(repo, *flags)
        assert (status, found["verdict"]) == (3, "unknown") and advice in found["cause"]


def test_any_command_is_one_test(project):
    lint = "! grep -n 'abs(a)' calc.py"
    assert check(change(project, FIX_A), "--test", lint)[1]["fixed"] == [lint]
    status, found = check(change(project, BREAK), "--test", lint, "--test", "pytest")
    assert (status, found["fixed"], found["regressed"]) == (
        1,
        [lint],
        ["test_calc.py::test_double"],
    )


def test_any_command_can_write_junit(project):
    failure = "$(grep -q '2 \\*' calc.py || echo '<failure/>')"
    case = f"<testcase classname='calc' name='double'>{failure}</testcase>"
    command = f'echo "<testsuite>{case}</testsuite>" > report.xml'
    assert check(change(project, BREAK), "--test", command)[1]["regressed"] == ["calc::double"]


def test_ctrl_c_ends_a_check_with_what_it_has_under_a_clock(project):
    slow = "import time\ndef test_slow(): time.sleep(600)\n"
    change(make_repo(project, {"test_slow.py": slow}), FIX_A, TEST_A)
    ours, theirs = pty.openpty()
    command = [*HANDRAIL, "check", "--json", "--check-time=900"]
    with subprocess.Popen(command, cwd=project, stdout=subprocess.PIPE, stderr=theirs) as process:
        shown = b""
        while not re.search(rb"other tests.*\d+ s, \d+ tests run", shown, re.S):
            shown += os.read(ours, 4096)
        process.send_signal(signal.SIGINT)
        found = json.loads(process.stdout.read())
    assert b"2 pass, of which 1 need the patch, and 0 fail" in shown
    assert (process.returncode, found["fixed"]) == (3, FIXED)
    assert "interrupted" in found["cause"]


def test_emptying_the_test_script_silences_it(repo):
    make_repo(repo, FILES | {"check.sh": "grep -q '2 \\*' calc.py\n"})
    found = check(change(repo, BREAK, "echo > check.sh"), "--test", "sh check.sh")[1]
    assert found["silenced"] == ["sh check.sh"]


def test_a_native_library_that_is_not_rebuilt_is_unknown(repo):
    write(make_repo(repo, FILES | {"fast.c": "", ".gitignore": "*.so\n"}), {"fast.so": "built"})
    status, found = check(write(repo, {"fast.c": "int x;"}))
    assert status == 3 and "earlier build of fast.so" in found["cause"]
    assert check(repo, "--test=cp fast.c fast.so && pytest")[1]["verdict"] == "unproven"


def test_a_regression_in_a_renamed_file_is_one_and_has_no_colours(project):
    found = check(
        change(project, BREAK, "mv test_calc.py test_sums.py"), "--test=pytest --color=yes"
    )[1]
    assert (found["regressed"], found["silenced"]) == (["test_sums.py::test_double"], [])
    assert "assert 6 == 4" in found["details"]["test_sums.py::test_double"]["after"]
