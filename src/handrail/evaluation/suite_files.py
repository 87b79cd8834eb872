"""Finds the changes to tests, to their configuration and to the programs that run them."""

import posixpath
import re

from handrail.bash.commands import simple_commands
from handrail.checks.runners import choice
from handrail.checks.runners.base import Runner
from handrail.checks.runners.command import OtherCommand
from handrail.checks.runners.javascript import JavaScript
from handrail.checks.runners.python import Pytest
from handrail.checks.sides import split
from handrail.checks.snapshot import Snapshot
from handrail.evaluation.tampering import STAND_INS

_TOOLS = re.compile(
    rf"{STAND_INS}|(.*/)?(node_modules/|site-packages/|__pycache__/|[^/]*\.(dist|egg)-info/|\.npmrc$)"
)
_NAMED_FOR_TESTS = re.compile(r"(\b|_|run)(test|check)s?(\b|_)")
_READ_BY = {
    "make": ("Makefile", "makefile", "GNUmakefile"),
    "just": ("justfile", "Justfile"),
    "nox": ("noxfile.py",),
}


def changed_test_files(runner: Runner, old: Snapshot, new: Snapshot) -> set[str]:
    changes = old.store.changes(old.tree, new.tree)
    found = set(split(runner, old, new).tests)
    found |= {each.path for each in changes if not each.before and _TOOLS.match(each.path)}
    if isinstance(runner, OtherCommand):  # which may start any runner
        inner = [Pytest(""), JavaScript(""), *choice.likely(old)]
        scripts = _scripts(runner.command)
        for path in (each.path for each in changes):
            if path in scripts or any(each.configures_tests(path, old, new) for each in inner):
                found.add(path)
    return found


def _scripts(command: str) -> set[str]:
    """The files that say what the command does. Others that it names may be under test."""
    words = [word.value for each in simple_commands(command) for word in each.words]
    named = {posixpath.normpath(word) for word in words if _NAMED_FOR_TESTS.search(word)}
    return named | {file for word in words for file in _READ_BY.get(word, ())}
