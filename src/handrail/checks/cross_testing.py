"""Runs the new tests of each of several attempts on the source of the others."""

import threading
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from handrail.checks import choice
from handrail.checks.checker import Checker, commands_to_try
from handrail.checks.evidence import Evidence
from handrail.checks.executor import Executor
from handrail.checks.results import Outcome, TestResult
from handrail.checks.runners.base import Selection
from handrail.checks.sides import changed_test_files, split
from handrail.checks.snapshot import Snapshot
from handrail.checks.watching import Deadline
from handrail.config.settings import Settings
from handrail.errors import Cancelled
from handrail.repository.store import Store
from handrail.repository.test_paths import is_documentation
from handrail.secrets.redaction import Redactor
from handrail.site.blueprint import Start
from handrail.site.project import Project
from handrail.site.site import Site, open_site

# For each attempt, and then each other attempt: how the other's tests did on its source.
CrossResults = dict[int, dict[int, dict[str, TestResult]]]


@dataclass(frozen=True)
class Attempt:
    """A finished attempt, with the store that holds its trees."""

    store: Store
    start: Start
    tree: str
    evidence: Evidence | None

    @cached_property
    def test_files(self) -> set[str]:
        old = Snapshot(self.store, self.start.baseline)
        return changed_test_files(old, Snapshot(self.store, self.tree))

    @property
    def changes_source(self) -> bool:
        changed = {each.path for each in self.store.changes(self.start.baseline, self.tree)}
        return not all(map(is_documentation, changed - self.test_files))

    @property
    def new_tests(self) -> Collection[str] | None:
        """None where that is unknown. Then all the tests in the files that it changes count."""
        found = self.evidence
        if not found or found.verdict == "unknown":
            return None
        return [*found.fixed, *found.rewritten, *found.passes_anyway, *found.tests_new_code]


def cross_test(
    attempts: Mapping[int, Attempt],
    folder: Path,
    published: Path | None,
    settings: Settings,
    redact: Redactor,
    scratch: Path,
    cancel: threading.Event,
    tell: Callable[[str], None],
) -> CrossResults:
    """Each attempt's tests get --check-time on all of the others. `scratch` is removed after."""
    results: CrossResults = {number: {} for number in attempts}
    if not any(each.test_files for each in attempts.values()):
        return results
    if cancel.is_set():
        raise Cancelled
    first = next(iter(attempts.values()))
    if not (tries := commands_to_try(settings)):
        return results

    def rewind(project: Project, store: Store, present: str) -> str:
        for each in attempts.values():
            store.fetch(each.store, each.start.before_setup.tree, each.start.baseline, each.tree)
        return first.start.before_setup.tree

    tell("Running each attempt's new tests on the others")
    with open_site(
        folder,
        settings,
        published=published,
        rewind=rewind,
        redact=redact,
        scratch=scratch,
        cancel=cancel,
    ) as site:
        checker = Checker(site, settings)
        files = {
            number: Snapshot(checker.store, checker.with_changes(each.start.baseline, each.tree))
            for number, each in attempts.items()
        }
        for commands in tries:
            with checker.clean_site(checker.baseline, cancel) as clean:
                results = _run(clean, attempts, files, commands, settings.agent.check_time, cancel)
            if any(any(tests.values()) for tests in results.values()):
                break
    return results


def _run(
    site: Site,
    attempts: Mapping[int, Attempt],
    files: Mapping[int, Snapshot],
    commands: Sequence[str],
    seconds: float,
    cancel: threading.Event,
) -> CrossResults:
    store = site.store
    old = Snapshot(store, site.start.baseline)
    changed = {
        change.path for new in files.values() for change in store.changes(old.tree, new.tree)
    }
    probe = choice.prober(site, cancel)
    is_confined = not site.settings.reaches_network
    share = seconds / len(attempts)
    found: CrossResults = {number: {} for number in attempts}
    used = "; ".join(each.evidence.command for each in attempts.values() if each.evidence)
    for options in choice.choose(commands, [old, *files.values()], changed, probe, is_confined):
        # The attempts' own checks have found which of them can run.
        command = next(
            (each for each in options if f"; {each.text}; " in f"; {used}; "), options[0]
        )
        sides = {number: split(command, old, new) for number, new in files.items()}
        executor = Executor(site, command, share / 2, cancel)
        for author, attempt in attempts.items():
            tests = {path: files[author].entries.get(path) for path in sides[author].tests}
            own = command.units(files[author])
            units = tuple(unit for unit, paths in own.items() if tests.keys() & paths)
            new_tests = attempt.new_tests
            if not units or (new_tests is not None and not new_tests):
                continue
            selection = Selection(units, only=tuple(new_tests or ()))
            ran = {}
            for number in attempts:
                executor.move_to(Snapshot(store, store.edit(sides[number].old_tests_tree, tests)))
                end = time.monotonic() + share
                ran[number] = executor.run(selection, Deadline(end, end))
            # A test that fails on its author's own source says nothing of the others.
            sound = ran.pop(author).with_outcome(Outcome.PASSED)
            sound = {id: each for id, each in sound.items() if id in (new_tests or sound)}
            for number, results in ran.items():
                each_test = {id: results.of(id, each.unit) for id, each in sound.items()}
                found[number].setdefault(author, {}).update(each_test)
    return found
