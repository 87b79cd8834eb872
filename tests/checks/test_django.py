"""Django's own suite, and a site's `manage.py test`, with the real Django."""

import shutil
import subprocess
import sys

import pytest

from handrail.evaluation import recipes
from tests.checks.support import check, summary
from tests.support import git, make_repo

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("bwrap")]

VERSION = "4.2"
MODELS = """\
from django.db import models

class Item(models.Model):
    price = models.IntegerField()

    def total(self, count):
        return abs(count) * self.price
"""
TESTS = """\
from django.test import TestCase
from shop.models import Item

class Totals(TestCase):
    @classmethod
    def setUpTestData(cls):
        cls.item = Item.objects.create(price=3)

    def test_sale(self):
        self.assertEqual(self.item.total(2), 6)
"""
REFUND = "    def test_refund(self):\n        self.assertEqual(self.item.total(-2), -6)\n"
SITE = {
    "manage.py": (
        "import os\nfrom django.core.management import execute_from_command_line\n"
        "os.environ['DJANGO_SETTINGS_MODULE'] = 'settings'\nexecute_from_command_line()\n"
    ),
    "settings.py": (
        "INSTALLED_APPS = ['shop']\n"
        "DATABASES = {'default': {'ENGINE': 'django.db.backends.sqlite3', 'NAME': 'db'}}\n"
    ),
    "shop/__init__.py": "",
    "shop/models.py": MODELS,
    "shop/tests.py": TESTS,
}


@pytest.fixture(scope="module")
def venv(tmp_path_factory):
    """It has pytest too, which can run neither suite."""
    folder = tmp_path_factory.mktemp("django") / "venv"
    subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    subprocess.run([folder / "bin/pip", "install", f"django=={VERSION}", "pytest"], check=True)
    return folder


def with_environment(repo, venv):
    shutil.copytree(venv, repo / ".venv", symlinks=True)
    (repo / ".venv/.gitignore").write_text("*\n")
    return repo


@pytest.mark.parametrize("command", [(), "python manage.py test shop --parallel 2 --failfast"])
@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("abs(count)", "count", ("fixes", {"fixed": ["test_refund"]})),
        ("abs(count) *", "-6 + 0 *", ("regresses", {"regressed": ["test_sale"]})),
        ("price = ", "cost = ", ("regresses", {"regressed": ["test_sale"]})),
        ("IntegerField", "Absent", ("regresses", {"regressed": ["test_sale"]})),
    ],
)
def test_a_site(repo, venv, command, old, new, expected):
    changes = {"shop/models.py": MODELS.replace(old, new)}
    if expected[0] == "fixes":
        changes["shop/tests.py"] = TESTS + REFUND
    evidence = check(with_environment(make_repo(repo, SITE), venv), changes, test=command)
    assert evidence.command == (command or "python manage.py test")
    assert summary(evidence) == expected


def test_djangos_own_suite_runs_on_its_own_files_and_not_the_installed_ones(repo, venv):
    recipe = recipes.Recipe(
        instance_id="django", package="django", version=VERSION, python="3.11", test_command="-"
    )
    git(repo.parent, "clone", "--quiet", recipes.from_release(recipe, venv), repo)
    text = (repo / "django/utils/text.py").read_text()
    changes = {
        "django/utils/text.py": text.replace("def phone2numeric(phone):", "def phone2numeric():")
    }
    evidence = check(with_environment(repo, venv), changes, settings={"agent.check_time": 40})
    assert evidence.command == "python tests/runtests.py"
    test = "tests/utils_tests/test_text.py::TestUtilsText::test_phone2numeric"
    assert test in evidence.regressed
    assert evidence.left_out
