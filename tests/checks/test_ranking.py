"""The order in which a large suite's files run."""

import pytest

from handrail.checks.command import TestCommand
from handrail.checks.ranking import rank
from handrail.checks.sides import split
from handrail.checks.snapshot import Snapshot
from handrail.repository.folder import File
from handrail.repository.store import Store

SOURCE = "def collect():\n    return 1\n"


@pytest.fixture
def order(tmp_path):
    """Ranks these tests, among unrelated ones, for a change to `collect` in `deletion.py`."""
    store = Store.create(tmp_path / "store")

    def snapshot(files):
        entries = {name: store.add(File("100644", text.encode())) for name, text in files.items()}
        return Snapshot(store, store.edit(store.git("mktree", input=b"").decode().strip(), entries))

    def ranked(tests):
        tests = tests | {f"tests/test_a{n}.py": "" for n in range(5)}
        old = snapshot(tests | {"db/deletion.py": SOURCE})
        new = snapshot(tests | {"db/deletion.py": SOURCE.replace("1", "2")})
        command = TestCommand.of("pytest")
        return rank(command.units(new), split(command, old, new), old, new, True)

    return ranked


def test_a_path_with_another_form_of_the_word_comes_first(order):
    assert order({"tests/test_delete.py": ""})[0] == "tests/test_delete.py"


def test_of_two_files_that_mention_the_change_the_shorter_comes_first(order):
    tests = {"tests/test_long.py": "collect()\n" + "pass\n" * 9000, "tests/test_z.py": "collect()"}
    assert order(tests)[:2] == ["tests/test_z.py", "tests/test_long.py"]


def test_a_file_that_imports_the_change_through_others_comes_first(order):
    chain = {"db/orders.py": "from db import deletion\n", "shop.py": "import db.orders\n"}
    assert order(chain | {"tests/test_z.py": "from shop import buy\n"})[0] == "tests/test_z.py"
