"""A patch that holds a private secret is never pushed."""

import pytest

from handrail.cli import main
from tests.forge.test_publishing import (
    PUBLISH,
    at_a_terminal,
    checkout,  # noqa: F401
    commit,
    everything,
    observed,
    pushed,
)
from tests.scripting import FIX
from tests.support import git, write

pytestmark = [pytest.mark.slow, pytest.mark.parametrize("forge", ["github"], indirect=True)]

SECRET = "Dummy7Hq1Zp0w"
MADE_UP = f"echo 'log_in(password=\"{SECRET}\")' > test_new.py"


@pytest.fixture
def clone(request):
    return request.getfixturevalue("checkout")


@pytest.mark.parametrize(
    ("name", "action"),
    [
        (".venv/bin/activate", "cp .venv/bin/activate copied.sh"),
        ("vendor/acme/.env", "cut -d= -f2 vendor/acme/.env >> calc.py"),
        ("vendor/acme/.env", "(printf '\\0'; cat vendor/acme/.env) > binary"),
        (".venv/bin/activate", "touch $(cut -d= -f2 .venv/bin/activate).txt"),
    ],
)
def test_a_secret_among_the_dependencies(forge, clone, fix, tmp_path, name, action):
    commit(clone, {".gitignore": "vendor\n"}, push=True)
    write(clone, {name: f"export DB_PASSWORD={SECRET}\n"})
    actions = [f"cat {name}", FIX, action, "submit", "submit"]
    status, said = fix("--pr", f"--repo={clone}", actions=actions)
    assert (status, forge.branches(), forge.drafts) == (3, ["main"], [])
    assert f"holds a private secret (DB_PASSWORD from {name})" in said
    assert "DB_PASSWORD=[redacted]" in observed(tmp_path / "run")
    assert SECRET not in observed(tmp_path / "run")
    (clone / name).unlink()
    assert main(["resume", str(tmp_path / "run"), *PUBLISH]) == 3
    assert SECRET.encode() not in everything(forge)


def test_approval_does_not_let_a_secret_through(forge, clone, fix, tmp_path):
    assert fix(f"--repo={clone}", actions=[MADE_UP, "submit", "submit"])[0] == 0
    write(clone, {"written-later.ini": f"password = {SECRET}\n"})
    status, _, said = at_a_terminal("resume", tmp_path / "run", *PUBLISH, answer="y")
    assert (status, "line 1 of test_new.py" in said, forge.branches()) == (3, True, ["main"])


@pytest.mark.parametrize("password", ["sunny", "Password123"])
def test_a_weak_password(forge, clone, fix, password):
    write(clone, {".venv/bin/activate": f"export DB_PASSWORD={password}\n"})
    actions = ["cp .venv/bin/activate a.sh", "submit", "submit"]
    assert (fix("--pr", f"--repo={clone}", actions=actions)[0], forge.branches()) == (3, ["main"])


def test_a_variables_secret(forge, clone, fix, monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", SECRET)
    flags = ["--pr", f"--repo={clone}", '--set=sandbox.pass_env=["DB_PASSWORD"]']
    status, said = fix(*flags, actions=["echo $DB_PASSWORD > a.txt", "submit", "submit"])
    assert (status, "from your environment" in said, forge.branches()) == (3, True, ["main"])


def test_the_draft_is_redacted(forge, clone, fix):
    write(clone, {"notes": f"password: {SECRET}\n"})
    forge.title = f"Cannot log in with {SECRET}"
    assert fix("--pr", f"--repo={clone}")[0] == 0
    assert forge.drafts[0]["title"] == "Fix: Cannot log in with [redacted]"


def test_a_made_up_password_is_pushed_after_it_was_applied(forge, clone, fix, tmp_path):
    forge.create_faults = [422]
    assert fix("--pr", f"--repo={clone}", actions=[MADE_UP, "submit", "submit"])[0] == 3
    assert main(["apply", str(tmp_path / "run")]) == 0
    git(clone, "add", "-A")
    assert main(["resume", str(tmp_path / "run"), *PUBLISH]) == 0
    assert SECRET.encode() in pushed(forge, "test_new.py")


def test_a_published_value_and_a_stand_in_are_pushed(forge, clone, fix):
    commit(clone, {"compose.yml": f"password: {SECRET}\n"}, push=True)
    write(clone, {".env": f"DB_PASSWORD={SECRET}\nPASSWORD=postgres\n"})
    # The new file calls an undefined name, for which the patch is handed back once more.
    actions = [MADE_UP, "echo PASSWORD=postgres > ci.sh", "submit", "submit", "submit"]
    assert fix("--pr", f"--repo={clone}", actions=actions)[0] == 0
    assert pushed(forge, "ci.sh") == b"PASSWORD=postgres\n"
