"""What happened to each test in one pairing of tests and source.

A unit is the smallest part of a suite that a runner can be asked for: a file, or a package.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Literal

from pydantic import BaseModel


class Outcome(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    SKIPPED = "skipped"
    HUNG = "hung"  # it was stopped for taking too long
    UNLOADABLE = "unloadable"  # its unit could not be imported or built
    ABSENT = "absent"  # its unit ran to the end without it
    NOT_RUN = "not_run"


class TestEvent(BaseModel, frozen=True):
    """One line from a reporter.

    loading, unloadable and unit_done are about `unit`; started, passed, failed and skipped about
    the test `id`. foreign says that code ran in place of the site's own. done ends the run.
    """

    __test__ = False  # for pytest, which would collect it

    event: Literal[
        "loading",
        "unloadable",
        "unit_done",
        "started",
        "passed",
        "failed",
        "skipped",
        "foreign",
        "done",
    ]
    unit: str = ""
    id: str = ""  # starts with the file's path and "::"
    message: str = ""  # one line that says why
    output: str = ""
    seconds: float = 0
    provisional: bool = False  # a result that is reported again when its unit ends


@dataclass(frozen=True)
class TestResult:
    __test__ = False

    outcome: Outcome
    unit: str
    message: str = ""
    output: str = ""
    seconds: float = 0


@dataclass
class Results:
    tests: dict[str, TestResult] = field(default_factory=dict)
    unloadable: dict[str, TestResult] = field(default_factory=dict)  # by unit
    finished: set[str] = field(default_factory=set)  # units, of which every test has a result
    foreign: str = ""

    def add(self, events: Iterable[TestEvent]) -> None:
        for each in events:
            if each.event in ("passed", "failed", "skipped"):
                # A failure stands, whatever a later phase or a second test of that name does.
                if self.of(each.id, each.unit).outcome != Outcome.FAILED:
                    self.tests[each.id] = _result(Outcome(each.event), each)
            elif each.event == "unloadable":
                self.unloadable[each.unit] = _result(Outcome.UNLOADABLE, each)
            elif each.event == "unit_done":
                self.finished.add(each.unit)
            elif each.event == "foreign":
                self.foreign = each.message

    def update(self, other: "Results") -> None:
        self.tests |= other.tests
        self.unloadable |= other.unloadable
        self.finished |= other.finished
        self.foreign = self.foreign or other.foreign

    def of(self, id: str, unit: str) -> TestResult:
        missing = Outcome.ABSENT if unit in self.finished else Outcome.NOT_RUN
        return self.tests.get(id) or self.unloadable.get(unit) or TestResult(missing, unit)

    def with_outcome(self, *outcomes: Outcome) -> dict[str, TestResult]:
        return {id: each for id, each in self.tests.items() if each.outcome in outcomes}

    @property
    def units(self) -> set[str]:
        """Those that were reached at all."""
        return {each.unit for each in self.tests.values()} | self.finished | self.unloadable.keys()


def _result(outcome: Outcome, event: TestEvent) -> TestResult:
    return TestResult(outcome, event.unit, event.message, event.output, event.seconds)
