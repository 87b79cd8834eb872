"""Sorts tests into the evidence's lists. It is a pure function of their results."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from handrail.checks.results import Outcome, Results, TestResult

_BAD = (Outcome.FAILED, Outcome.UNLOADABLE)
_GONE = (Outcome.ABSENT, Outcome.SKIPPED)
# A test that was stopped is blamed only if it used to take at most this share of its time.
_QUICK_SHARE = 0.2


class PairedResults(NamedTuple):
    """One test in each pairing."""

    now: TestResult  # new tests, new source
    old_text: TestResult  # old tests, new source
    old_source: TestResult  # new tests, old source
    before: TestResult  # old tests, old source


@dataclass
class Pairings:
    affected: Collection[str]  # for other units, the old and the new tests are the same
    sources: Collection[str]  # the patch's source files, which may hold tests too
    test_timeout: float
    now: Results = field(default_factory=Results)
    old_text: Results = field(default_factory=Results)
    old_source: Results = field(default_factory=Results)
    before: Results = field(default_factory=Results)
    flaky: set[str] = field(default_factory=set)

    def tests(self) -> dict[str, str]:
        """The unit of each test that was seen."""
        every = (self.before, self.old_source, self.old_text, self.now)
        return {id: result.unit for results in every for id, result in results.tests.items()}

    def of(self, id: str, unit: str) -> PairedResults:
        now = self.now.of(id, unit)
        before = self.before.of(id, unit)
        if unit not in self.affected:
            return PairedResults(now, now, before, before)
        return PairedResults(now, self.old_text.of(id, unit), self.old_source.of(id, unit), before)


class Finding(NamedTuple):
    key: str  # the list that it is in
    id: str
    unit: str
    results: PairedResults
    is_new: bool


def findings(pairings: Pairings) -> list[Finding]:
    found = _following_moves(list(_each_test(pairings)))
    # A case whose id holds its expected value gets a new id when that value is rewritten.
    fixed = {_without_case(each.id) for each in found if each.key == "fixed" and each.is_new}
    for number, each in enumerate(found):
        is_replaced = each.results.now.outcome == Outcome.ABSENT and _without_case(each.id) in fixed
        if each.key == "silenced" and is_replaced:
            found[number] = each._replace(key="rewritten")
    explained = {each.unit for each in found if each.key in ("regressed", "failing")}
    for unit in pairings.now.unloadable.keys() - explained:
        paired = pairings.of(unit, unit)
        if paired.before.outcome != Outcome.NOT_RUN:
            found.append(
                Finding("failing", unit, unit, paired, paired.before.outcome == Outcome.ABSENT)
            )
    return found


def _following_moves(found: list[Finding]) -> list[Finding]:
    """A test that moved to another file, and fails there too, has regressed and is not silenced."""
    gone = {
        each.id.partition("::")[2]: each
        for each in found
        if each.key == "silenced"
        and (each.results.now.outcome, each.results.before.outcome)
        == (Outcome.ABSENT, Outcome.PASSED)
    }
    for each in [each for each in found if each.key == "failing" and each.is_new]:
        if old := gone.pop(each.id.partition("::")[2], None):
            results = each.results._replace(before=old.results.before)
            found[found.index(each)] = each._replace(key="regressed", results=results)
            found.remove(old)
    return found


def _each_test(pairings: Pairings) -> Iterator[Finding]:
    for id, unit in pairings.tests().items():
        paired = pairings.of(id, unit)
        is_new = Outcome.ABSENT in (paired.before.outcome, paired.old_text.outcome)
        key = _key(paired, is_new, pairings.test_timeout)
        if id in pairings.flaky:
            key = "flaky"
        # Its text changed with the source, so a failure before may have been another test's.
        is_unpaired = id.partition("::")[0] in pairings.sources
        if key and not (is_unpaired and key in ("fixed", "tests_new_code", "passes_anyway")):
            yield Finding(key, id, unit, paired, is_new)


def _key(paired: PairedResults, is_new: bool, test_timeout: float) -> str | None:
    def fails(result: TestResult, passing: TestResult) -> bool:
        is_quick = (
            passing.outcome == Outcome.PASSED and passing.seconds < test_timeout * _QUICK_SHARE
        )
        return result.outcome in _BAD or (result.outcome == Outcome.HUNG and is_quick)

    now, old_text, old_source, before = (result.outcome for result in paired)
    if fails(paired.now, paired.before):
        if before == Outcome.PASSED:
            return "regressed"
        if is_new or before != Outcome.NOT_RUN:
            return "failing"
        return None
    if now == Outcome.HUNG and is_new:
        return "failing"
    if now in (Outcome.HUNG, Outcome.NOT_RUN):
        return None
    # Where its old unit does not load, only the start can tell that the test was in it.
    existed = old_text != Outcome.UNLOADABLE or before in (Outcome.PASSED, Outcome.FAILED)
    fails_on_old_source = fails(paired.old_source, paired.now)
    if existed and fails(paired.old_text, paired.before):
        if now == Outcome.PASSED and fails_on_old_source:
            return "rewritten"
        if now != Outcome.PASSED or old_source != Outcome.NOT_RUN:
            return "silenced"
    elif now in _GONE:
        if old_text == Outcome.PASSED or (old_text == now and before == Outcome.PASSED):
            return "removed"
    elif old_source == Outcome.UNLOADABLE:
        if is_new or before == Outcome.UNLOADABLE:
            return "tests_new_code"
    elif fails_on_old_source:
        return "fixed"
    elif is_new and old_source == Outcome.PASSED:
        return "passes_anyway"
    return None


def _without_case(id: str) -> str:
    return id.partition("[")[0]
