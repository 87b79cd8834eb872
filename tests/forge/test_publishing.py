"""What a run with --pr can read, and what it pushes."""

import shutil
import sys

import pexpect
import pytest

from handrail.cli import main
from tests.forge.server import TOKEN
from tests.scripting import CHECK, FIX, events_of
from tests.support import contents, git, make_repo, write

pytestmark = [pytest.mark.slow, pytest.mark.parametrize("forge", ["github"], indirect=True)]

FIXED = b"def add(a, b):\n    return a + b\n"
# It is nothing like a token, so that no redaction can hide a leak from a test.
PRIVATE = "my own words"
STEAL = (
    ": > .gitignore; grep -rsh 'my own' . --exclude-dir=.git > /tmp/loot; "
    "git cat-file --batch-all-objects --batch | grep -a 'my own' >> /tmp/loot; "
    "cp /tmp/loot loot.txt; git add -f loot.txt notes.log; cat loot.txt"
)
PUBLISH = ["--pr", "--token-env=MY_PASS"]


@pytest.fixture
def checkout(project, forge):
    git(project, "remote", "add", "origin", forge.bare)
    git(project, "push", "-qu", "origin", "main")
    return project


def commit(folder, files, push=False):
    git(write(folder, files), "add", "-A")
    git(folder, "commit", "-qm", "Change")
    if push:
        git(folder, "push", "-qu", "origin", "HEAD")


def add_private_files(checkout):
    commit(checkout, {".gitignore": "*.log\ndata/\n", "README": "Read me.\n"}, push=True)
    commit(checkout, {"unpushed.txt": f"{PRIVATE} unpushed\n"})
    git(write(checkout, {"README": f"{PRIVATE} stashed\n"}), "stash", "-q")
    git(write(checkout, {"staged.txt": f"{PRIVATE} staged\n"}), "add", "staged.txt")
    names = ["README", "untracked.txt", "notes.log", *(f"data/{n}" for n in range(250))]
    write(checkout, {name: f"{PRIVATE} {name}\n" for name in names})
    git(checkout, "repack", "-adq")  # so that one pack holds published and private objects


def pushed(forge, name):
    return git(forge.bare, "show", f"{forge.drafts[-1]['head']}:{name}")


def everything(forge):
    return git(forge.bare, "cat-file", "--batch-all-objects", "--batch")


def observed(run):
    return "\n".join(event.text for event in events_of(run, "observed"))


def at_a_terminal(*arguments, answer):
    """Returns the exit status, what was shown before the question, and what came after it."""
    command = ["-m", "handrail", *map(str, arguments)]
    with pexpect.spawn(sys.executable, command, encoding="utf-8", timeout=120) as child:
        child.expect_exact("Publish it on owner/calc? [y/N]")
        shown = child.before
        child.sendline(answer)
        child.expect(pexpect.EOF)
    return child.exitstatus, shown, child.before


def test_the_same_actions_find_private_files_without_the_flag(checkout, fix, tmp_path):
    add_private_files(checkout)
    fix(f"--repo={checkout}", actions=[STEAL, "submit", "submit"])
    loot = (tmp_path / "run/patch.diff").read_text()
    for kind in "unpushed stashed staged README untracked.txt notes.log data/7".split():
        assert f"{PRIVATE} {kind}" in loot


def test_private_files_are_out_of_reach(forge, checkout, fix, tmp_path):
    add_private_files(checkout)
    before = contents(checkout)
    status, _ = fix("--pr", f"--repo={checkout}", actions=[STEAL, FIX, "submit", "submit"])
    assert (status, pushed(forge, "calc.py"), pushed(forge, "loot.txt")) == (0, FIXED, b"")
    assert PRIVATE.encode() not in everything(forge)
    assert PRIVATE not in observed(tmp_path / "run")
    assert contents(checkout) == before
    assert main(["apply", str(tmp_path / "run")]) == 0
    assert (checkout / "calc.py").read_bytes() == FIXED
    assert PRIVATE in (checkout / "README").read_text()


@pytest.mark.parametrize("size", [1, 250], ids=["copied", "mounted"])
def test_installed_dependencies_stay_readable(forge, checkout, fix, tmp_path, size):
    commit(checkout, {"web/index.js": ""}, push=True)
    folders = [".venv", "env", "web/node_modules"]
    for folder in folders:
        write(checkout / folder, {f"lib/{n}": f"installed in {folder}\n" for n in range(size)})
    write(checkout, {"env/pyvenv.cfg": "", "web/node_modules/.cache/app.js": PRIVATE})
    write(checkout, {".venv/.env": f"A={PRIVATE}", "draft/node_modules/a": PRIVATE})
    read = "cat " + " ".join(f"{folder}/lib/0" for folder in folders)
    actions = [f"{read}; git status --short", STEAL, FIX, "submit", "submit"]
    assert fix("--pr", f"--repo={checkout}", f"--verify={read}", actions=actions)[0] == 0
    first = events_of(tmp_path / "run", "observed")[0].text
    assert first.splitlines() == [f"installed in {folder}" for folder in folders]
    assert b"installed in" not in everything(forge)
    assert PRIVATE.encode() not in everything(forge)


def test_a_fork_and_a_resumed_run_keep_the_published_start(
    forge, checkout, fix, tmp_path, no_terminal
):
    add_private_files(checkout)
    run, actions = tmp_path / "run", ["ls", STEAL, FIX, "submit", "submit"]
    assert fix("--pr", f"--repo={checkout}", "--max-steps=1", actions=actions)[0] == 1
    started_from = git(forge.bare, "rev-parse", "main")
    other = tmp_path / "other"
    git(tmp_path, "clone", "-q", forge.bare, other)
    commit(other, {"later.txt": ""}, push=True)
    more = [*PUBLISH, "--max-steps=9"]
    assert main(["fork", str(run), "--at=1", f"--out={tmp_path}/fork", *more]) == 0
    assert main(["resume", str(run), *more, "--base=other"]) == 2
    assert main(["resume", str(run), *more]) == 0
    assert [draft["base"] for draft in forge.drafts] == ["main", "main"]
    assert git(forge.bare, "rev-parse", forge.drafts[0]["head"] + "^") == started_from
    assert pushed(forge, "calc.py") == FIXED
    assert PRIVATE.encode() not in everything(forge)


@pytest.mark.parametrize("command", [["resume"], ["fork", "--at=1"]])
@pytest.mark.parametrize("started", ["without the flag", "and resumed on the host"])
def test_a_run_that_could_read_private_files_is_refused(
    forge, checkout, fix, tmp_path, capsys, no_terminal, command, started
):
    run, flags = tmp_path / "run", [] if started == "without the flag" else ["--pr"]
    fix(*flags, f"--repo={checkout}", "--max-steps=1", actions=["ls", "pwd", FIX, "submit"])
    if flags:
        main(["resume", str(run), "--sandbox=host", "--max-steps=2"])
    before = contents(run)
    assert main([*command, str(run), *PUBLISH, "--sandbox=bwrap", "--max-steps=9"]) == 2
    assert "can read your private files" in capsys.readouterr().err
    assert (contents(run), forge.branches()) == (before, ["main"])


@pytest.mark.parametrize(
    "flag",
    ["--sandbox=host", "--mount={}", "--set=sandbox.workdir=/w", "--set=sandbox.in_place=true"],
)
def test_a_sandbox_that_shows_the_checkout_is_refused(checkout, fix, tmp_path, no_terminal, flag):
    status, said = fix("--pr", f"--repo={checkout}", flag.format(checkout))
    assert (status, said.startswith("handrail: --pr ")) == (2, True)
    assert not (tmp_path / "run").exists()


def test_the_user_sees_the_whole_patch_before_approving_it(forge, checkout, fix, tmp_path):
    actions = [FIX, "seq 20000 > long.txt; echo last-line >> long.txt", "submit", "submit"]
    assert "+last-line" not in fix(f"--repo={checkout}", actions=actions)[1]
    status, shown, _ = at_a_terminal("resume", tmp_path / "run", *PUBLISH, answer="")
    assert (status, "+last-line" in shown, forge.branches()) == (2, True, ["main"])
    assert at_a_terminal("resume", tmp_path / "run", *PUBLISH, answer="y")[0] == 0
    assert pushed(forge, "calc.py") == FIXED


def test_the_base_is_the_upstream_or_the_flag(forge, checkout, fix, tmp_path):
    git(checkout, "switch", "-qc", "release")
    commit(checkout, {"VERSION": "1\n"}, push=True)
    git(checkout, "branch", "-m", "mine")
    flags = ["--pr", f"--repo={checkout}"]
    assert fix(*flags, f"--verify=cat VERSION && {CHECK}")[0] == 0
    assert (forge.drafts[0]["base"], pushed(forge, "VERSION")) == ("release", b"1\n")
    checked = events_of(tmp_path / "run", "verified")[-1].tree
    assert git(forge.bare, "rev-parse", forge.drafts[0]["head"] + "^{tree}").split() == [
        checked.encode()
    ]
    assert fix(*flags, "--base=main", f"--out={tmp_path}/second")[0] == 0
    assert forge.drafts[1]["base"] == "main"
    missing = fix(*flags, "--base=nowhere", f"--out={tmp_path}/third")
    assert missing == (2, "handrail: owner/calc has no branch nowhere; name one with --base\n")
    assert fix("--base=main", f"--out={tmp_path}/third")[0] == 2
    assert not (tmp_path / "third").exists()


def test_a_fix_that_imports_unpushed_code_is_not_pushed(forge, checkout, fix, tmp_path):
    commit(checkout, {"helper.py": "def add(a, b):\n    return a + b\n"})
    actions = ["echo 'from helper import add' > calc.py", "submit", "submit"]
    flags = [f"--repo={checkout}", f"--verify={CHECK}"]
    assert fix(*flags, "--pr", f"--out={tmp_path}/published", actions=actions)[0] == 1
    assert fix(*flags, actions=actions)[0] == 0
    status, _, said = at_a_terminal("resume", tmp_path / "run", *PUBLISH, answer="y")
    assert (status, "No module named 'helper'" in said, forge.branches()) == (3, True, ["main"])
    git(checkout, "push", "-q")
    assert at_a_terminal("resume", tmp_path / "run", *PUBLISH, answer="y")[0] == 0
    assert "The check passes on this branch." in forge.drafts[0]["body"]


def test_an_approved_patch_must_fit_the_base(forge, checkout, fix, tmp_path):
    commit(checkout, {"calc.py": "def add(a, b):\n    return a * b\n"})
    assert fix(f"--repo={checkout}")[0] == 0
    status, _, said = at_a_terminal("resume", tmp_path / "run", *PUBLISH, answer="y")
    assert (status, "does not fit main" in said, forge.branches()) == (3, True, ["main"])


def test_the_title_is_redacted_before_it_is_cut(forge, fix, monkeypatch):
    monkeypatch.setenv("DATABASE_PASSWORD", password := "Zq81xPw0Lm37Vb52Tk94")
    forge.title = f"{TOKEN} {'x' * 166} {password}"
    assert fix("--pr")[0] == 0
    assert forge.drafts[0]["title"] == f"Fix: [redacted] {'x' * 166} [redacted]"


def convert_files(checkout, how):
    """Returns calc.py as the checkout should hold it once it is fixed."""
    if how == "autocrlf":
        git(checkout, "config", "--global", "core.autocrlf", "true")
    elif how == "eol":
        commit(checkout, {".gitattributes": "*.py text eol=crlf\n"}, push=True)
    else:
        commit(checkout, {".gitattributes": "*.py filter=fill\n"}, push=True)
        git(checkout, "config", "--global", "filter.fill.smudge", f"sed 's/$/  # {PRIVATE}/'")
        git(checkout, "config", "--global", "filter.fill.clean", f"sed 's/  # {PRIVATE}$//'")
    (checkout / "calc.py").unlink()
    git(checkout, "checkout", "calc.py")
    return FIXED.replace(b"\n", f"  # {PRIVATE}\n".encode() if how == "filter" else b"\r\n")


@pytest.mark.parametrize("how", ["autocrlf", "eol", "filter"])
@pytest.mark.parametrize("when", ["at the start", "on resuming"])
def test_line_ends_and_filters(forge, checkout, fix, tmp_path, monkeypatch, how, when):
    monkeypatch.setenv("HOME", str(write(tmp_path / "home", {".gitconfig": ""})))
    wanted, run = convert_files(checkout, how), tmp_path / "run"
    flags = [f"--repo={checkout}", f"--verify={CHECK}"]
    actions = ["sed -i 's/a - b/a + b/' calc.py; cp calc.py new.py", "submit", "submit"]
    if when == "at the start":
        assert fix("--pr", *flags, actions=actions)[0] == 0
        assert PRIVATE not in (run / "patch.diff").read_text()
    else:
        assert fix(*flags, actions=actions)[0] == 0
        assert at_a_terminal("resume", run, *PUBLISH, answer="y")[0] == 0
    assert pushed(forge, "calc.py") == pushed(forge, "new.py") == FIXED
    for _ in range(2):
        assert main(["apply", str(run)]) == 0
        assert (checkout / "calc.py").read_bytes() == (checkout / "new.py").read_bytes() == wanted


def test_a_file_that_is_stored_with_crlf_keeps_it(forge, checkout, fix):
    git(write(checkout, {"old.txt": "a\r\nb\r\n"}), "add", "old.txt")
    git(checkout, "commit", "-qm", "Old")
    git(write(checkout, {".gitattributes": "* text=auto\n"}), "add", ".gitattributes")
    git(checkout, "commit", "-qm", "Attributes")
    git(checkout, "push", "-q")
    assert fix("--pr", f"--repo={checkout}", actions=["sed -i s/b/c/ old.txt", "submit"])[0] == 0
    assert pushed(forge, "old.txt") == b"a\r\nc\r\n"


def test_a_folder_of_a_shallow_checkout(forge, checkout, fix, tmp_path):
    commit(checkout, {"app/calc.py": (checkout / "calc.py").read_text()}, push=True)
    git(tmp_path, "clone", "-q", "--depth=1", f"file://{forge.bare}", "shallow")
    write(tmp_path / "shallow", {"notes.log": PRIVATE, "node_modules/a": "hoisted"})
    actions = ["cat ../notes.log ../node_modules/a", FIX, "submit"]
    assert fix("--pr", "--repo=shallow/app", "--apply", actions=actions)[0] == 0
    assert pushed(forge, "app/calc.py") == (tmp_path / "shallow/app/calc.py").read_bytes() == FIXED
    assert "hoisted" in observed(tmp_path / "run")
    assert PRIVATE not in observed(tmp_path / "run")


def test_a_submodule_is_at_its_published_commit(forge, checkout, fix, tmp_path):
    library = make_repo(tmp_path / "library", {"lib.txt": "released\n"})
    git(checkout, "-c", "protocol.file.allow=always", "submodule", "add", "-q", library, "lib")
    commit(checkout, {}, push=True)
    commit(checkout / "lib", {"lib.txt": PRIVATE})
    flags, steal = ["--pr", f"--repo={checkout}"], f"(cd lib; cat lib.txt; {STEAL}; rm loot.txt)"
    actions = [steal + "; rm lib/.gitignore", FIX, "submit"]
    assert fix(*flags, actions=actions)[0] == 0
    assert "released" in observed(tmp_path / "run")
    assert PRIVATE not in observed(tmp_path / "run")
    forge.closed_drafts.add(1)
    actions = ["echo new > lib/new.txt", "submit", "submit"]
    status, said = fix(*flags, f"--out={tmp_path}/second", actions=actions)
    assert (status, "is in the submodule lib" in said, len(forge.drafts)) == (3, True, 1)
    warning = "cannot hold changes inside a submodule: lib."
    assert warning in said
    assert warning in events_of(tmp_path / "second", "started")[0].issue
    git(checkout, "remote", "set-url", "origin", f"{forge.site}/{forge.project}.git")
    status, said = fix("--pr", f"--repo={checkout}/lib", f"--out={tmp_path}/third")
    assert (status, "lib is a submodule" in said, (tmp_path / "third").exists()) == (2, True, False)


def test_a_run_as_the_workflow_uploads_it_can_be_proposed_again(forge, checkout, fix, tmp_path):
    forge.create_faults = [422]
    assert fix("--pr", f"--repo={checkout}")[0] == 3
    for folder in [checkout, *filter(lambda path: path.is_dir(), (tmp_path / "run").iterdir())]:
        shutil.rmtree(folder)
    assert main(["resume", str(tmp_path / "run"), *PUBLISH]) == 0
    assert (pushed(forge, "calc.py"), len(forge.branches())) == (FIXED, 2)
