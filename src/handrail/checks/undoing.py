"""Finds the hunks of a patch's source that can be undone with every test still passing."""

import re
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice

from handrail.checks.changes import FileChange, meaning, python_tree, root
from handrail.checks.evidence import Span
from handrail.checks.executor import Executor
from handrail.checks.pairing import Comparison
from handrail.checks.progress import Progress
from handrail.checks.results import COMMAND, Outcome
from handrail.checks.runners.base import Selection
from handrail.checks.snapshot import Snapshot
from handrail.checks.watching import Deadline
from handrail.editing import lint
from handrail.editing.document import Document
from handrail.editing.outline import outline
from handrail.editing.statements import is_python
from handrail.repository.folder import File
from handrail.repository.programs import side_by_side

MOST_HUNKS = 60
_ONLY_ASSERTS = re.compile(r"(\s*(debug_)?assert\b.*(\n|$))+")  # they are checks themselves


@dataclass(frozen=True)
class Trial:
    span: Span
    undone: bytes  # the file without this hunk


def trials(changes: Sequence[FileChange], not_run: Sequence[Span]) -> list[Trial]:
    """The hunks whose undoing would tell something, among the first MOST_HUNKS."""
    every = ((change, hunk) for change in changes for hunk in change.hunks)
    real = [
        (change, hunk)
        for change, hunk in islice(every, MOST_HUNKS)
        if meaning(change.path, change.undone(hunk)) != change.meaning
    ]
    if len(real) < 2:  # the check has undone the only one already
        return []
    return [
        Trial(change.span(hunk.new.start + 1, hunk.new.stop), change.undone(hunk))
        for change, hunk in real
        if hunk.new
        and not _ONLY_ASSERTS.fullmatch(change.span(hunk.new.start + 1, hunk.new.stop).text)
        and not any(s.file == change.path and s.start - 1 in hunk.new for s in not_run)
        and _stands_alone(change, change.undone(hunk), changes)
    ]


def _stands_alone(change: FileChange, undone: bytes, changes: Sequence[FileChange]) -> bool:
    """Whether the rest of the patch still parses, and has the names that it uses."""
    path = change.path
    after = Document.from_bytes(change.new)
    without = Document.from_bytes(undone)
    if is_python(path):
        if not python_tree(undone) or lint.added_findings(path, after, without, ("F821",)):
            return False
    elif root(path, undone).has_error and not root(path, change.new).has_error:
        return False
    gone = {each.name for each in outline(path, after)} - {s.name for s in outline(path, without)}
    rest = [undone, *(each.new for each in changes if each is not change)]
    return not any(name.rpartition(".")[2].encode() in text for name in gone for text in rest)


class Undoing:
    """Runs the tests that a comparison ran, without one hunk at a time."""

    def __init__(self, comparison: Comparison, deadline: float, progress: Progress) -> None:
        self._now = comparison.pairings.now
        self._files = comparison.new
        self._deadline = Deadline(deadline, deadline)
        self._progress = progress
        self._passed = self._now.with_outcome(Outcome.PASSED)
        for id in comparison.pairings.flaky:
            self._passed.pop(id, None)
        ran = {each.unit for each in self._passed.values()} - {COMMAND}
        units = [unit for unit in comparison.units if unit in ran]
        first = tuple(unit for unit in units if unit in comparison.pairings.affected)
        others = tuple(unit for unit in units if unit not in first)
        self._selections = [Selection(each) for each in (first, others) if each]
        if not (comparison.is_watched and self._selections):
            self._selections = [Selection((COMMAND,), is_whole=True)]
        self.needed = 0  # how many hunks some test was seen to need

    def survivors(self, waiting: list[Trial], executors: Sequence[Executor]) -> list[Trial]:
        """Most hunks are needed by a changed test, so all of them meet those tests first."""
        for selection in self._selections:
            survivors: list[Trial] = []
            queue = iter(waiting)
            side_by_side([partial(self._work, e, queue, selection, survivors) for e in executors])
            waiting = survivors
        return waiting

    def _work(
        self, executor: Executor, queue: Iterator[Trial], wanted: Selection, survivors: list[Trial]
    ) -> None:
        for trial in queue:
            if time.monotonic() > self._deadline.usual or self._progress.wants_end.is_set():
                return
            executor.move_to(self._without(trial))
            results = executor.run(replace(wanted, is_ordered=True), self._deadline)
            results.align(self._now, self._passed)
            outcomes = {
                results.of(id, each.unit).outcome
                for id, each in self._passed.items()
                if wanted.is_whole or each.unit in wanted.units
            }
            if outcomes == {Outcome.PASSED} and not results.foreign:
                survivors.append(trial)
            elif outcomes - {Outcome.PASSED, Outcome.NOT_RUN}:
                self.needed += 1

    def _without(self, trial: Trial) -> Snapshot:
        store = self._files.store
        path = trial.span.file
        entry = store.add(File(self._files.entries[path].mode, trial.undone))
        return Snapshot(store, store.edit(self._files.tree, {path: entry}))
