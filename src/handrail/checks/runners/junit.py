"""JUnit's XML, which most runners can write."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from xml.etree import ElementTree

from handrail.checks.results import TestEvent

# XML allows none of these, but runners copy them from a test's output.
_CONTROL = re.compile(rb"[\x00-\x08\x0b\x0c\x0e-\x1f]|&#(x0*1?[0-8bcef]|x0*1[9ad]|27|0);", re.I)
_NOT_RUN = ("disabled", "notrun", "skipped")


def junit_events(documents: Iterable[bytes]) -> Iterator[TestEvent]:
    cases: list[tuple[str, ElementTree.Element]] = []
    for document in documents:
        try:
            cases += _cases(ElementTree.fromstring(_CONTROL.sub(b"", document)), "")
        except ElementTree.ParseError as error:
            if b"<testsuite" in document:  # or else it is some other file
                yield TestEvent(event="unreadable", message=f"a JUnit file is broken ({error})")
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
    names = (case.get("file"), case.get("classname"), case.get("name"))
    return "::".join(filter(None, names))


def _event(case: ElementTree.Element, id: str) -> TestEvent:
    failure = next((each for each in case if each.tag in ("failure", "error")), None)
    if failure is not None:
        output = failure.text or case.findtext("system-out") or ""
        message = (failure.get("message") or output).strip().partition("\n")[0]
        return TestEvent(event="failed", id=id, message=message, output=output[-6000:])
    is_skipped = case.find("skipped") is not None or case.get("status") in _NOT_RUN
    return TestEvent(event="skipped" if is_skipped else "passed", id=id)
