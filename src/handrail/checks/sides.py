"""Sorts a patch's files into tests and source, and makes the four pairings of old and new."""

import posixpath
import re
from collections.abc import Mapping
from dataclasses import dataclass

from handrail.checks import choice
from handrail.checks.command import TestCommand
from handrail.checks.runners import all_runners
from handrail.checks.snapshot import Snapshot
from handrail.editing.document import Document
from handrail.editing.outline import Symbol, outline
from handrail.repository.folder import File
from handrail.repository.store import Entry
from handrail.repository.test_paths import TestFiles

_SIGN_OF_TESTS = re.compile(r"(?i)test|assert|expect|describe")


@dataclass(frozen=True)
class Sides:
    tests: list[str]  # changed tests, with their fixtures, snapshots and configuration
    source: list[str]
    mixed: list[str]  # the source files whose own tests could be told from the rest of them
    old_tests_tree: str  # on the new source
    new_tests_tree: str  # on the old source

    def affected(self, units: Mapping[str, list[str]], new: Snapshot) -> set[str]:
        """The units whose text, fixtures or configuration may have changed."""
        if not (self.tests or self.mixed):
            return set()
        affected = {unit for unit, paths in units.items() if not paths}
        if self.mixed:  # nothing tells which units hold a source file's tests
            return set(units)
        test_files = {path for paths in units.values() for path in paths}
        texts = new.texts(test_files) if self.tests else {}
        for path in self.tests:
            # Another test may import its helpers or base classes.
            stem = posixpath.splitext(posixpath.basename(path))[0]
            use = re.compile(r"[. ]{0} import|import {0}\b|/{0}\b".format(re.escape(stem)))
            users = {path, *(f for f, text in texts.items() if stem in text and use.search(text))}
            if posixpath.basename(path) == "tests.py":  # each package has a file of that name
                users = {each for each in users if each.startswith(posixpath.dirname(path))}
            affected.update(unit for unit, paths in units.items() if not users.isdisjoint(paths))
            if path not in test_files:  # a helper, a fixture or configuration
                affected.update(_nearest(path, units, texts))
        return affected


def split(command: TestCommand, old: Snapshot, new: Snapshot) -> Sides:
    changes = old.store.changes(old.tree, new.tree)
    every = (*command.units(old).values(), *command.units(new).values())
    test_files = TestFiles(path for paths in every for path in paths)
    tests = []
    source = []
    old_tests: dict[str, Entry | None] = {}
    new_tests: dict[str, Entry | None] = {}
    for path, before, after in ((each.path, each.before, each.after) for each in changes):
        if path in test_files or command.configures_tests(path, old, new):
            tests.append(path)
            old_tests[path] = before
            new_tests[path] = after
            continue
        source.append(path)
        if before and after and (crossed := _crossed(path, old, new)):
            old_tests[path], new_tests[path] = (_added(text, after, old) for text in crossed)
    return Sides(
        tests=tests,
        source=source,
        mixed=[path for path in source if path in old_tests],
        old_tests_tree=old.store.edit(new.tree, old_tests),
        new_tests_tree=old.store.edit(old.tree, new_tests),
    )


def changed_test_files(old: Snapshot, new: Snapshot) -> set[str]:
    """The changed files that belong with the tests of any of the project's runners."""
    suites = choice.detect([new], lambda _: None, is_confined=False)
    commands = [each[0] for each in suites] or [TestCommand("")]
    return {path for command in commands for path in split(command, old, new).tests}


def with_old_definitions(sides: Sides, old: Snapshot, new: Snapshot) -> str:
    """The patched tree, but with the old text of each function that the patch changes.

    It has what the patch adds, so a test that imports a new name can load and still miss the fix.
    """
    files = {}
    for path in sides.source:
        if path not in old or path not in new:
            continue
        before = old.text(path).splitlines(keepends=True)
        lines = new.text(path).splitlines(keepends=True)
        earlier = _innermost(path, old)
        for name, symbol in sorted(_innermost(path, new).items(), key=lambda each: -each[1].first):
            if was := earlier.get(name):
                lines[symbol.first - 1 : symbol.last] = before[was.first - 1 : was.last]
        text = "".join(lines)
        if path in sides.mixed:  # its tests stay the new ones
            text = separated(path, text)[0] + separated(path, new.text(path))[1]
        if text != new.text(path):
            files[path] = _added(text, new.entries[path], old)
    return old.store.edit(new.tree, files)


def _innermost(path: str, files: Snapshot) -> dict[str, Symbol]:
    """The definitions that hold no other, and whose name is theirs alone."""
    symbols = outline(path, Document.from_bytes(files.text(path).encode()))
    names = [symbol.name for symbol in symbols]
    outer = {name.rpartition(".")[0] for name in names}
    return {s.name: s for s in symbols if s.name not in outer and names.count(s.name) == 1}


def separated(path: str, text: str) -> tuple[str, str]:
    runner = next((each for each in all_runners() if path.endswith(each.suffixes)), None)
    return runner.separate(path, text) if runner else (text, "")


def _crossed(path: str, old: Snapshot, new: Snapshot) -> tuple[str, str] | None:
    """A file's new source with its old tests, and its old source with its new tests."""
    if not any(path.endswith(each.suffixes) for each in all_runners()):
        return None
    old_source, old_tests = separated(path, old.text(path))
    new_source, new_tests = separated(path, new.text(path))
    if not (old_tests or new_tests):
        return None
    if old_tests == new_tests:
        return new.text(path), old.text(path)
    return new_source + old_tests, old_source + new_tests


def _added(text: str, like: Entry, files: Snapshot) -> Entry:
    return files.store.add(File(like.mode, text.encode()))


def _nearest(path: str, units: Mapping[str, list[str]], texts: Mapping[str, str]) -> list[str]:
    """The units in the nearest folder above a file that has tests, and not only more fixtures."""
    while path := posixpath.dirname(path):
        inside = f"{path}/"
        near = [unit for unit, paths in units.items() if any(p.startswith(inside) for p in paths)]
        if any(_SIGN_OF_TESTS.search(texts[each]) for unit in near for each in units[unit]):
            return near
    return list(units)
