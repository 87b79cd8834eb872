"""Sorts a patch's files into tests and source, and makes the four pairings of old and new."""

import posixpath
from collections.abc import Iterable
from dataclasses import dataclass

from handrail.checks.runners import choice
from handrail.checks.runners.base import Runner
from handrail.checks.runners.command import OtherCommand
from handrail.checks.snapshot import Snapshot
from handrail.repository.test_paths import TestFiles


@dataclass(frozen=True)
class Sides:
    tests: list[str]  # changed tests, with their fixtures, snapshots and configuration
    source: list[str]
    affected: set[str]  # the units whose text, fixtures or configuration may have changed
    old_tests_tree: str  # on the new source
    new_tests_tree: str  # on the old source


def split(runner: Runner, old: Snapshot, new: Snapshot) -> Sides:
    changes = old.store.changes(old.tree, new.tree)
    old_units = runner.units(old)
    new_units = runner.units(new)
    units = {u: {*old_units.get(u, ()), *new_units.get(u, ())} for u in old_units | new_units}
    test_files = TestFiles(path for paths in units.values() for path in paths)

    def is_test_side(path: str) -> bool:
        return path in test_files or runner.configures_tests(path, old, new)

    of_tests = [change for change in changes if is_test_side(change.path)]
    tests = [change.path for change in of_tests]
    return Sides(
        tests=tests,
        source=[change.path for change in changes if not is_test_side(change.path)],
        affected=_affected(tests, units, test_files.collected, new),
        old_tests_tree=old.store.edit(new.tree, {each.path: each.before for each in of_tests}),
        new_tests_tree=old.store.edit(old.tree, {each.path: each.after for each in of_tests}),
    )


def changed_test_files(old: Snapshot, new: Snapshot) -> set[str]:
    """The changed files that belong with the tests of any of the project's runners."""
    runners = choice.likely(new) or [OtherCommand("")]
    return {path for runner in runners for path in split(runner, old, new).tests}


def _affected(
    changed: Iterable[str], units: dict[str, set[str]], test_files: set[str], new: Snapshot
) -> set[str]:
    affected: set[str] = set()
    for path in changed:
        if path in test_files:
            affected.update(unit for unit, files in units.items() if path in files)
            stem = posixpath.splitext(posixpath.basename(path))[0]
            near = _below(posixpath.dirname(path), units)
            texts = new.texts(file for unit in near for file in units[unit])
            # Another test may import its helpers or base classes.
            mentions = (f".{stem} import", f" {stem} import", f"import {stem}", f"/{stem}")
            importing = {file for file, text in texts.items() if any(m in text for m in mentions)}
            affected.update(unit for unit in near if units[unit] & importing)
        else:  # a helper, a fixture or configuration, for the nearest folder that has tests
            near = []
            while path and not near:
                path = posixpath.dirname(path)
                near = _below(path, units)
            affected.update(near)
    return affected


def _below(folder: str, units: dict[str, set[str]]) -> list[str]:
    inside = f"{folder}/"
    return [
        u for u, files in units.items() if not folder or any(f.startswith(inside) for f in files)
    ]
