"""JUnit's XML, which most runners can write."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from xml.etree import ElementTree

from handrail.checks.results import TestEvent

# XML allows none of these, but runners copy them from a test's output.
_CONTROL = re.compile(
    rb"[\x00-\x08\x0b\x0c\x0e-\x1f]|&#(x0*([0-8bcef]|1[\da-f])|0*([0-8]|1[124-9]|2\d|3[01]));", re.I
)
_ADDRESS = re.compile(r"([A-Z][\w$]*;?)@[\da-f]{5,8}\b")  # of a Java object, new in each run
# CTest writes these as skipped, though it counts them as failures.
_NO_PROGRAM = "Unable to find executable"
_CANNOT_START = (_NO_PROGRAM, "Required Files Missing", "Fixture dependency failed")
_CAUSE = re.compile(r"(?im)^.*\b(fail(ed|ure)?|error|assertion)\b.*")
_NOT_RUN = ("disabled", "notrun", "skipped")


def junit_events(documents: Iterable[bytes]) -> Iterator[TestEvent]:
    cases: list[tuple[str, ElementTree.Element]] = []
    for document in documents:
        try:
            cases += _cases(ElementTree.fromstring(_CONTROL.sub(b"", document)), "")
        except ElementTree.ParseError as error:
            if b"<testsuite" in document:  # or else it is some other file
                yield TestEvent(event="unreadable", message=f"a JUnit file is broken ({error})")
    if all(_why_skipped(case) == _NO_PROGRAM for _, case in cases):
        return  # The command has not built the tests.
    namesakes = Counter(_id(case) for _, case in cases)
    seen: Counter[str] = Counter()
    for suite, case in cases:
        id = _id(case)
        if namesakes[id] > 1 and suite and not id.startswith(suite):
            id = f"{suite}::{id}"
        seen[id] += 1
        yield _event(case, id if seen[id] == 1 else f"{id} #{seen[id]}")


def _cases(element: ElementTree.Element, suite: str) -> Iterator[tuple[str, ElementTree.Element]]:
    if element.tag == "testcase":
        yield suite, element
    for child in element:
        yield from _cases(child, element.get("name", "") if element.tag == "testsuite" else suite)


def _id(case: ElementTree.Element) -> str:
    names = dict.fromkeys([case.get("file"), case.get("classname"), case.get("name")])
    return _ADDRESS.sub(r"\1", "::".join(filter(None, names)))


def _why_skipped(case: ElementTree.Element) -> str:
    return next((each.get("message", "") for each in case.iter("skipped")), "")


def _event(case: ElementTree.Element, id: str) -> TestEvent:
    failure = next((each for each in case if each.tag in ("failure", "error")), None)
    if failure is not None:
        output = failure.text or case.findtext("system-out") or ""
        message = failure.get("message") or failure.text or _cause(output)
        message = message.strip().partition("\n")[0]
        return TestEvent(event="failed", id=id, message=message, output=output[-6000:])
    if _why_skipped(case) in _CANNOT_START:
        return TestEvent(event="failed", id=id, message=_why_skipped(case))
    is_skipped = case.find("skipped") is not None or case.get("status") in _NOT_RUN
    return TestEvent(event="skipped" if is_skipped else "passed", id=id)


def _cause(output: str) -> str:
    """CTest gives only all that a program printed."""
    found = _CAUSE.search(output)
    return found[0] if found else output
