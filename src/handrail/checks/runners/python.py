"""pytest, unittest, and the runner of Django's own suite."""

import configparser
import contextlib
import posixpath
import re
import shlex
import tomllib
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import PurePosixPath
from typing import Self

from handrail.checks.runners.base import Probe, Runner, Selection
from handrail.checks.snapshot import Snapshot

_FIND_PYTHON = "command -v python >/dev/null && echo python || echo python3"
_FIND_PYTEST = """
python=$(command -v python >/dev/null && echo python || echo python3)
if $python -c 'import importlib.util as u, sys; sys.exit(not u.find_spec("pytest"))'
then echo "$python -m pytest"; else command -v pytest >/dev/null && echo pytest; fi
"""
_PYTEST_FILES = (
    "pytest.ini",
    ".pytest.ini",
    "pytest.toml",
    "pyproject.toml",
    "tox.ini",
    "setup.cfg",
)
_UNENTERED = ["*.egg", ".*", "build", "dist", "node_modules", "venv"]  # pytest's `norecursedirs`
_DJANGO_SCRIPT = "tests/runtests.py"
# These need a spatial database, or are samples for the tests of Django's runner.
_NOT_DJANGO_TESTS = ("gis_tests", "test_runner_apps", "import_error_package", "data")


class _Python(Runner):
    suffixes = (".py", ".pyi", ".pyx")
    can_skip = True

    def _with_reporter(self, command: str, folder: str) -> str:
        path = f"$HANDRAIL_REPORTERS/{folder}:$HANDRAIL_REPORTERS/python"
        return f'export PYTHONPATH="{path}${{PYTHONPATH:+:$PYTHONPATH}}"\n{command}'


class Pytest(_Python):
    configuration = (*_PYTEST_FILES, "conftest.py")
    reporters = ("python/handrail_events.py", "pytest/handrail_pytest.py")

    @classmethod
    def detect(cls, files: Snapshot, probe: Probe) -> Self | None:
        if not (units := cls("").units(files)):
            return None
        if (command := probe(_FIND_PYTEST)) and command != "pytest":
            return cls(command)
        # The project's Python lacks it. Another Python's pytest may not see the project's packages,
        # so unittest is better if it will find these tests.
        text = "\n".join(files.texts(units).values())
        needs_pytest = re.search(r"(?m)^(def test|import pytest|from pytest)", text)
        if re.search(r"\bunittest\b|TestCase", text) and not (command and needs_pytest):
            return None
        return cls(command or f"{probe(_FIND_PYTHON)} -m pytest")

    @classmethod
    def recognises(cls, words: Sequence[str], files: Snapshot) -> bool:
        return any(word.rpartition("/")[2] in ("pytest", "py.test") for word in words)

    def units(self, files: Snapshot) -> dict[str, list[str]]:
        settings = _pytest_settings(files)
        found = _matching(files, settings.get("python_files") or ["test_*.py", "*_test.py"])
        unentered = settings.get("norecursedirs", _UNENTERED)
        named = [posixpath.normpath(word.partition("::")[0]) for word in self.command.split()]

        def is_collected(path: str) -> bool:
            above = [str(folder) for folder in PurePosixPath(path).parents]
            tops = [posixpath.normpath(top) for top in settings.get("testpaths") or ["."]]
            for each in [path, *above]:
                if each in named or any(fnmatchcase(each, top) for top in tops):
                    return True
                if each != path and any(_matches(each, pattern) for pattern in unentered):
                    return False
            return False

        found = {u: paths for u, paths in found.items() if posixpath.basename(u) != "conftest.py"}
        return {unit: paths for unit, paths in found.items() if is_collected(unit)} or found

    def command_for(self, units: Sequence[str], files: Snapshot) -> str:
        return f"{self.command} {shlex.join(units)}"

    def script(self, selection: Selection) -> str:
        plugins = 'export PYTEST_PLUGINS="handrail_pytest${PYTEST_PLUGINS:+,$PYTEST_PLUGINS}"'
        return self._with_reporter(f"{plugins}\n{self.command}", "pytest")


class Unittest(_Python):
    """Also a Django project's `manage.py test`."""

    reporters = ("python/handrail_events.py", "unittest/sitecustomize.py")

    @classmethod
    def detect(cls, files: Snapshot, probe: Probe) -> Self | None:
        if not (units := _matching(files, ["test*.py"])):
            return None
        python = probe(_FIND_PYTHON)
        if "manage.py" in files:
            return cls(f"{python} manage.py test")
        # From the top, discovery does not enter a folder that is not a package.
        top = min(units, key=lambda unit: (not unit.startswith("test"), unit.count("/")))
        folder = top.rpartition("/")[0].partition("/")[0]
        if folder and f"{folder}/__init__.py" not in files:
            return cls(f"{python} -m unittest discover -s {shlex.quote(folder)}")
        return cls(f"{python} -m unittest")

    @classmethod
    def recognises(cls, words: Sequence[str], files: Snapshot) -> bool:
        return "unittest" in words or (
            "test" in words and any(w.endswith("manage.py") for w in words)
        )

    def units(self, files: Snapshot) -> dict[str, list[str]]:
        return _matching(files, ["test*.py"])

    def command_for(self, units: Sequence[str], files: Snapshot) -> str:
        if "discover" in self.command.split():  # it takes one pattern
            return f"{self.command} -p {shlex.quote(posixpath.basename(units[0]))}"
        return f"{self.command} {shlex.join(map(_module, units))}"

    def script(self, selection: Selection) -> str:
        return self._with_reporter(self.command, "unittest")


class DjangoProject(Unittest):
    """A site that is built on Django, whose tests pytest cannot run without a plugin."""

    @classmethod
    def detect(cls, files: Snapshot, probe: Probe) -> Self | None:
        settings = "".join(files.texts([*_PYTEST_FILES, "conftest.py"]).values())
        is_for_pytest = "DJANGO_SETTINGS_MODULE" in settings or "conftest.py" in files
        return super().detect(files, probe) if "manage.py" in files and not is_for_pytest else None


class Django(Unittest):
    """Django's own suite."""

    @classmethod
    def detect(cls, files: Snapshot, probe: Probe) -> Self | None:
        if _DJANGO_SCRIPT in files and "django/__init__.py" in files:
            return cls(f"{probe(_FIND_PYTHON)} {_DJANGO_SCRIPT}")
        return None

    @classmethod
    def recognises(cls, words: Sequence[str], files: Snapshot) -> bool:
        return "django/__init__.py" in files and any(w.endswith("runtests.py") for w in words)

    def units(self, files: Snapshot) -> dict[str, list[str]]:
        return {
            unit: paths
            for unit, paths in super().units(files).items()
            if unit.startswith("tests/")
            and f"{unit.rpartition('/')[0]}/__init__.py" in files
            and unit.split("/")[1] not in _NOT_DJANGO_TESTS
        }

    def command_for(self, units: Sequence[str], files: Snapshot) -> str:
        return super().command_for([unit.removeprefix("tests/") for unit in units], files)

    def script(self, selection: Selection) -> str:
        labels = [_module(unit.removeprefix("tests/")) for unit in selection.units]
        if re.search(r"runtests\.py.* [^-\d\s]", self.command):  # the user has named their own
            labels = []
        command = f'PYTHONPATH="$PYTHONPATH:$PWD" {self.command} --parallel=1 {shlex.join(labels)}'
        return self._with_reporter(command, "unittest")


def assumed_python(files: Snapshot) -> Probe:
    """A probe that runs nothing. It takes pytest to be installed if the project names it."""

    def probe(script: str) -> str | None:
        if script == _FIND_PYTHON:
            return "python3"
        is_named = "pytest" in "".join(files.texts(_PYTEST_FILES).values())
        has_own_file = any(name in files for name in ("conftest.py", "tests/conftest.py"))
        return (
            "python3 -m pytest" if script == _FIND_PYTEST and (is_named or has_own_file) else None
        )

    return probe


def _pytest_settings(files: Snapshot) -> dict[str, list[str]]:
    """Those of the first file that has any, each split into words."""
    for name, text in files.texts(_PYTEST_FILES).items():
        section: Mapping[str, object] = {}
        # pytest itself will say what is wrong with a file that cannot be read.
        with contextlib.suppress(ValueError, AttributeError, configparser.Error):
            if name.endswith(".toml"):
                table = tomllib.loads(text)
                own = table.get("tool", table).get("pytest", {})
                section = own.get("ini_options", own)
            else:
                parser = configparser.ConfigParser(interpolation=None, strict=False)
                parser.read_string(text)
                title = "tool:pytest" if name == "setup.cfg" else "pytest"
                section = parser[title] if parser.has_section(title) else {}
            if section:
                return {
                    key: list(map(str, value)) if isinstance(value, list) else str(value).split()
                    for key, value in section.items()
                }
    return {}


def _module(path: str) -> str:
    return path.removesuffix(".py").replace("/", ".")


def _matches(path: str, pattern: str) -> bool:
    if "/" in pattern:
        return fnmatchcase(f"/{path}", f"*/{pattern}")
    return fnmatchcase(posixpath.basename(path), pattern)


def _matching(files: Snapshot, patterns: list[str]) -> dict[str, list[str]]:
    modules = (path for path in files.paths if path.endswith(".py"))
    return {path: [path] for path in modules if any(_matches(path, each) for each in patterns)}
