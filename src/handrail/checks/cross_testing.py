"""Runs the new tests of each of several patches on the source of the others."""

import threading
import time
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from handrail.checks.bench import Bench
from handrail.checks.gathering import choose_runners
from handrail.checks.results import Outcome, TestResult
from handrail.checks.runners.base import Selection
from handrail.checks.sides import split
from handrail.checks.snapshot import Snapshot
from handrail.site.site import Site


class Patch(NamedTuple):
    tree: str
    new_tests: Collection[str] | None  # None where unknown: then all in the files that it changes


# For each patch, and then each other patch: how the other's tests did on its source.
CrossResults = dict[int, dict[int, dict[str, TestResult]]]


def cross_test(
    site: Site,
    patches: Mapping[int, Patch],
    commands: Sequence[str],
    seconds: float,
    cancel: threading.Event | None,
) -> CrossResults:
    """`site` must be a clean one. Each patch's tests get `seconds` on all of the others."""
    store, old = site.store, Snapshot(site.store, site.start.baseline)
    files = {number: Snapshot(store, patch.tree) for number, patch in patches.items()}
    changed = sorted(
        {c.path for each in files.values() for c in store.changes(old.tree, each.tree)}
    )
    found: CrossResults = {number: {} for number in patches}
    for runner in choose_runners(site, commands, [old, *files.values()], changed, cancel):
        sides = {number: split(runner, old, each) for number, each in files.items()}
        bench = Bench(site, runner, changed, seconds / (2 * len(patches)), cancel)
        for author, patch in patches.items():
            own = runner.units(files[author])
            units = tuple(u for u, paths in own.items() if set(paths) & set(sides[author].tests))
            if not units or (patch.new_tests is not None and not patch.new_tests):
                continue
            tests = {path: files[author].entries.get(path) for path in sides[author].tests}
            selection, ran = Selection(units, only=tuple(patch.new_tests or ())), {}
            for number in patches:
                bench.move_to(store.edit(sides[number].old_tests_tree, tests))
                ran[number] = bench.run(selection, time.monotonic() + seconds / len(patches))
            # A test that fails on its author's own source says nothing of the others.
            sound = ran.pop(author).with_outcome(Outcome.PASSED)
            sound = {id: each for id, each in sound.items() if id in (patch.new_tests or sound)}
            for number, results in ran.items():
                each_test = {id: results.of(id, each.unit) for id, each in sound.items()}
                found[number].setdefault(author, {}).update(each_test)
    return found
