import pytest

from tests.support import git, make_repo

CALC = "def add(a, b):\n    return a - b\n" + "\n" * 8 + "def half(a):\n    return a / 3\n"


@pytest.fixture
def home(repo, monkeypatch):
    """The repository that the user is in."""
    monkeypatch.chdir(make_repo(repo, {"calc.py": CALC, "notes.txt": "one\n"}))
    git(repo, "config", "user.name", "User")
    git(repo, "config", "user.email", "user@example.com")
    return repo
