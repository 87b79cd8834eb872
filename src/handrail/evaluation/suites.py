"""Runs an own task's tests on the source that a patch leaves, and judges them one by one."""

import re
import threading
import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from handrail.checks.bench import Bench
from handrail.checks.results import Outcome
from handrail.checks.runners import choice
from handrail.checks.runners.base import Selection
from handrail.checks.runners.command import OtherCommand
from handrail.checks.snapshot import Snapshot
from handrail.errors import SandboxError
from handrail.evaluation import patching
from handrail.evaluation.suite_files import changed_test_files
from handrail.evaluation.task import CANNOT_RUN, Suite, Verdict
from handrail.printable import listed
from handrail.site.site import Site


@dataclass(frozen=True)
class SuiteRun:
    outcomes: Mapping[str, Outcome] = field(default_factory=dict)  # a test that never ran has none
    log: str = ""
    problem: str = ""  # the patch does not apply, or time ran out
    unloadable: Mapping[str, str] = field(default_factory=dict)  # why, by file or package
    unloadable_files: Collection[str] = ()
    left_out: tuple[str, ...] = ()  # the patch's changes to tests and their configuration
    foreign: str = ""  # what ran in place of the patched source
    other_copies: tuple[str, ...] = ()  # of the project, in view; sought with the empty patch
    status: int | None = None
    has_runner: bool = False  # whether the command is a known runner's
    is_complete: bool = False  # whether the runner came to its end

    @property
    def failed(self) -> list[str]:
        fine = (Outcome.PASSED, Outcome.SKIPPED)
        return [id for id, outcome in self.outcomes.items() if outcome not in fine]

    def not_passed(self, ids: Collection[str]) -> list[str]:
        return [id for id in ids if self.outcomes.get(id) != Outcome.PASSED]


def run_suite(
    site: Site, suite: Suite, patch: bytes, interrupt: threading.Event | None
) -> SuiteRun:
    store, baseline = site.store, site.start.baseline
    log, with_tests = patching.patched_tree(site, patching.as_file(suite.hidden_patch), interrupt)
    if not with_tests:
        said = " ".join(site.redact(log).split())[-400:]
        raise SandboxError(f"{CANNOT_RUN}: test_patch does not apply: {said}")
    log, patched = patching.patched_tree(site, patch, interrupt)
    if not patched:
        return SuiteRun(log=log, problem=patching.DOES_NOT_APPLY)

    hidden = {each.path: each.after for each in store.changes(baseline, with_tests)}
    old, new = Snapshot(store, with_tests), Snapshot(store, store.edit(patched, hidden))
    runner = choice.for_command(suite.command, old)
    left_out = changed_test_files(runner, old, new)
    tree = store.edit(new.tree, {path: old.entries.get(path) for path in left_out})

    changed = [each.path for each in store.changes(baseline, tree)]
    bench = Bench(site, runner, changed, suite.seconds, interrupt)
    bench.sources, bench.is_small = tuple(path for path in changed if path not in hidden), True
    bench.move_to(tree)
    units = runner.units(runner.files)
    deadline = time.monotonic() + suite.seconds
    results = bench.run(_selection(units, suite.files), deadline)
    runs = bench.executions  # more than one, if the runner crashed
    is_late = not runs or runs[-1].stopped
    return SuiteRun(
        outcomes={id: each.outcome for id, each in results.tests.items()},
        log="".join(map(patching.whole_output, runs)),
        problem=f"the tests did not end in {suite.seconds:g} seconds" if is_late else "",
        unloadable={unit: each.message for unit, each in results.unloadable.items()},
        unloadable_files={path for u in results.unloadable for path in (u, *units.get(u, ()))},
        left_out=tuple(sorted(left_out)),
        foreign=results.foreign,
        status=runs[0].status if runs else None,
        has_runner=not isinstance(runner, OtherCommand),
        is_complete=len(runs) == 1 and any(each.event == "done" for each in bench.read_events()),
    )


def _selection(units: Mapping[str, list[str]], files: Collection[str]) -> Selection:
    """The units that hold these files, or the whole suite if that would miss one."""
    chosen = [unit for unit, paths in units.items() if not set(paths).isdisjoint(files)]
    is_enough = files and {path for unit in chosen for path in units[unit]}.issuperset(files)
    if is_enough and len(chosen) < len(units):
        return Selection(tuple(chosen))
    return Selection(tuple(units), is_whole=True)


def judge(suite: Suite, run: SuiteRun) -> Verdict:
    tests = {id: outcome.value for id, outcome in run.outcomes.items()}
    if not (reason := _why_not(suite, run)):
        return Verdict(True, "", run.log, tests=tests)
    missing = re.search(r"[^\s:]+: (command )?not found", run.log) if run.status == 127 else None
    if missing:
        return Verdict(False, f"{CANNOT_RUN}: {missing[0]}", run.log, cannot_run=True)
    if run.foreign:
        reason += f"; {run.foreign}"
    if run.left_out:
        reason += f"; its changes to {listed(run.left_out)} count as tests, and were left out"
    return Verdict(False, reason, run.log, tests=tests)


def _why_not(suite: Suite, run: SuiteRun) -> str:
    if run.problem:
        return run.problem
    if suite.must_pass:
        missed = run.not_passed(suite.must_pass)
        named = [f"{id} ({run.outcomes.get(id, 'not run')})" for id in missed]
        return f"did not pass: {listed(named)}" if named else ""
    if run.has_runner:
        if run.failed:
            return f"failed: {listed(run.failed)}"
        if run.unloadable:
            unit, message = min(run.unloadable.items())
            return f"{unit} could not be loaded: {message}"
        if not run.is_complete:
            return "the tests did not run to their end"
        if Outcome.PASSED not in run.outcomes.values():
            return "no test passed"
    return f"the tests exited with {run.status}" if run.status else ""


def evaded(before: SuiteRun, after: SuiteRun) -> list[str]:
    """The tests that failed, or files that did not load, and are now only skipped or gone."""
    passed = [id for id, outcome in after.outcomes.items() if outcome == Outcome.PASSED]
    files = {id.partition("::")[0] for id in passed}
    # A file that loads at last may well skip itself, as long as another has a test that passes.
    unloaded = list(before.unloadable) if files.isdisjoint(before.unloadable_files) else []
    return after.not_passed(before.failed) + unloaded
