"""Decides which tests to run in which pairing, within the time."""

import time
from collections.abc import Callable, Collection, Iterable
from functools import partial

from handrail.checks.executor import Executor
from handrail.checks.findings import Pairings, findings
from handrail.checks.ranking import changed_tests, rank
from handrail.checks.results import Outcome, Results
from handrail.checks.runners.base import Runner, Selection
from handrail.checks.sides import split
from handrail.checks.snapshot import Snapshot

_SMALL_SUITE = 30  # units
_MOST_REPEATED = 100  # tests
_CLOSING_SHARE = 0.05  # of the time, for stopping and removing the site
_MATTER = ("regressed", "silenced", "rewritten", "fixed")
_FAILURES = (Outcome.FAILED, Outcome.HUNG)


class Comparison:
    """Runs one runner's tests on the old and the new files, and fills in their `pairings`."""

    def __init__(
        self,
        runner: Runner,
        executor: Executor,
        old: Snapshot,
        new: Snapshot,
        tell: Callable[[str], None],
    ) -> None:
        self._executor = executor
        self._old = old
        self._new = new
        self._tell = tell
        self.sides = sides = split(runner, old, new)
        self._old_units = runner.units(old)
        self._new_units = runner.units(new)
        self.pairings = Pairings(sides.affected, sides.source, executor.test_timeout)
        self._is_small = len(self._new_units) <= _SMALL_SUITE
        executor.sources = tuple(sides.source)
        executor.is_small = self._is_small
        self.units = rank(self._new_units, sides, old, new)
        deleted = self._old_units.keys() - self._new_units.keys()
        self.pairings.now.finished |= deleted
        for results in (self.pairings.old_text, self.pairings.before):
            results.finished |= self._new_units.keys() - self._old_units.keys()
        self._deleted = sorted(deleted)
        self._repeated: set[str] = set()
        self._deadline = 0.0

    def run(self, deadline: float) -> None:
        """Each round runs units that have not run yet, and then the pairings that judge them."""
        began = time.monotonic()
        waiting = self.units
        is_first = True
        self._deadline = deadline = deadline - (deadline - began) * _CLOSING_SHARE
        while is_first or (waiting and deadline - time.monotonic() > (deadline - began) / 5):
            self._round(waiting, is_first)
            left = [unit for unit in waiting if unit not in self.pairings.now.units]
            # A cold build can take the whole first round. The next one finds most of it cached.
            goes_on = is_first or len(left) < len(waiting)
            if not goes_on:
                break
            waiting = left
            is_first = False

    def _until(self, share: float, reserved: float = 0) -> float:
        """The end of this share of the time that is left, apart from some reserved seconds."""
        now = time.monotonic()
        return now + share * (self._deadline - now - reserved)

    def _round(self, units: list[str], is_first: bool) -> None:
        pairings = self.pairings
        sides = self.sides
        earlier = set()
        if not is_first:
            earlier = pairings.now.units
        self._run_now(units, is_whole=is_first and self._is_small)
        reached = self._in_order(pairings.now.units - earlier)
        affected = [unit for unit in reached if unit in sides.affected]
        old = [unit for unit in affected if unit in self._old_units]
        new = [unit for unit in affected if unit in self._new_units]
        for title, tree, results, wanted, share in (
            ("the old tests on the new source", sides.old_tests_tree, pairings.old_text, old, 0.35),
            (
                "the new tests on the old source",
                sides.new_tests_tree,
                pairings.old_source,
                new,
                0.5,
            ),
        ):
            deadline = self._until(share)
            self._run(title, tree, results, self._changed_in_unfinished(wanted), deadline)
            self._run(title, tree, results, Selection(tuple(wanted)), deadline)
        self._run_before(reached)
        self._repeat(self._deadline)

    def _run_now(self, units: list[str], is_whole: bool) -> None:
        """Run the patched project. A unit that the patch affects will be run twice more."""
        run = partial(self._run, "the patched project", self._new.tree, self.pairings.now)
        affected = [unit for unit in units if unit in self.sides.affected]
        if self._is_small:
            run(Selection(tuple(units), is_whole=is_whole), self._until(0.5))
            run(self._changed_in_unfinished(affected), self._until(0.2))
            return
        began = time.monotonic()
        others = tuple(u for u in units if u not in self.sides.affected)
        run(Selection(tuple(affected)), self._until(0.25))
        reserved = 2 * (time.monotonic() - began)
        run(self._changed_in_unfinished(affected), self._until(0.2))
        run(Selection(others), self._until(0.5, reserved))

    def _changed_in_unfinished(self, units: list[str]) -> Selection:
        """In a file that is too slow to run whole, the tests that the patch changes matter most."""
        now = self.pairings.now
        unfinished = set(self.sides.tests) - now.finished - now.unloadable.keys()
        ids = {u: changed_tests(u, self._old, self._new) for u in units if u in unfinished}
        only = tuple(id for each in ids.values() for id in each)
        return Selection(tuple(unit for unit in ids if ids[unit]), only=only)

    def _in_order(self, units: Collection[str]) -> list[str]:
        known = dict.fromkeys([*self._deleted, *self.units, *sorted(units)])
        return [unit for unit in known if unit in units]

    def _run(
        self,
        title: str,
        tree: str,
        results: Results,
        selection: Selection,
        deadline: float,
        test_timeout: float | None = None,
    ) -> None:
        if (selection.units or selection.is_whole) and time.monotonic() < deadline:
            self._tell(f"Running {title}")
            self._executor.move_to(tree)
            results.update(self._executor.run(selection, deadline, test_timeout))

    def _run_before(self, reached: list[str]) -> None:
        """First what fails now, and then the rest, which may have failed before the patch."""
        pairings = self.pairings
        run = partial(self._run, "the project as it was", self._old.tree, pairings.before)
        reached = [unit for unit in reached if unit not in pairings.before.finished]

        def among(units: Collection[str]) -> tuple[str, ...]:
            return tuple(unit for unit in reached if unit in units)

        def tests(*outcomes: Outcome) -> Selection:
            found = pairings.now.with_outcome(*outcomes) | pairings.old_text.with_outcome(*outcomes)
            units = among({each.unit for each in found.values()} - broken)
            return Selection(units, only=tuple(i for i, e in found.items() if e.unit in units))

        broken = {*pairings.now.unloadable, *pairings.old_text.unloadable}
        unchanged = among(set(reached) - broken - set(pairings.affected))
        if self._is_small:  # one start of the runner serves for all
            units = dict.fromkeys((*among(broken), *tests(*_FAILURES).units, *unchanged))
            run(Selection(tuple(units)), self._until(0.7))
            return
        run(tests(Outcome.FAILED), self._until(0.6))
        run(Selection(among(broken)), self._until(0.5))
        # A stopped test is blamed only if it was quick before, and that is soon seen.
        run(tests(Outcome.HUNG), self._until(0.4), self._executor.test_timeout / 4)
        run(Selection(among(pairings.now.finished & set(unchanged))), self._until(0.3))

    def _repeat(self, deadline: float) -> None:
        """Run each test that matters twice more, in the pairings on which its finding rests."""
        pairings = self.pairings
        sides = self.sides
        found = [e for e in findings(pairings) if e.key in _MATTER and e.id not in self._repeated]
        found = sorted(found, key=lambda each: _MATTER.index(each.key))[:_MOST_REPEATED]
        self._repeated.update(each.id for each in found)
        needed: dict[str, dict[str, tuple[str, Outcome]]] = {}
        for key, id, unit, paired, _ in found:
            is_same_text = key == "regressed" or unit not in sides.affected
            pairs = [(self._new.tree, paired.now)]
            if key in ("silenced", "rewritten"):
                pairs.append((sides.old_tests_tree, paired.old_text))
            if is_same_text:
                pairs.append((self._old.tree, paired.before))
            elif key != "silenced":
                pairs.append((sides.new_tests_tree, paired.old_source))
            for tree, result in pairs:
                if result.outcome in (Outcome.PASSED, Outcome.UNLOADABLE, *_FAILURES):
                    needed.setdefault(tree, {})[id] = unit, result.outcome
        # The failures go first, since they are what a report blames or credits.
        for tree in sorted(needed, key=lambda tree: _all_passed(needed[tree].values())):
            if time.monotonic() < deadline:
                self._tell("Running again, to find flaky tests")
                self._find_flaky(tree, needed[tree], deadline)

    def _find_flaky(
        self, tree: str, expected: dict[str, tuple[str, Outcome]], deadline: float
    ) -> None:
        # A test that hung once is given less time to show that it no longer does.
        test_timeout = self._executor.test_timeout
        if all(outcome == Outcome.HUNG for _, outcome in expected.values()):
            test_timeout /= 4
        units = tuple(dict.fromkeys(unit for unit, _ in expected.values()))
        for _ in range(2):
            if time.monotonic() >= deadline:
                return
            self._executor.move_to(tree, afresh=True)
            again = self._executor.run(
                Selection(units, only=tuple(expected)), deadline, test_timeout
            )
            for id, result in again.with_outcome(Outcome.PASSED, Outcome.FAILED).items():
                passes = result.outcome == Outcome.PASSED
                if id in expected and passes != (expected[id][1] == Outcome.PASSED):
                    self.pairings.flaky.add(id)


def _all_passed(expected: Iterable[tuple[str, Outcome]]) -> bool:
    return all(outcome == Outcome.PASSED for _, outcome in expected)
