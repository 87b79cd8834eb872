"""TAP, which tap, AVA, tape, Bats and `node --test` print."""

import posixpath
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from handrail.checks.results import COMMAND, TestEvent
from handrail.checks.runners.base import Runner
from handrail.checks.snapshot import Snapshot

_POINT = re.compile(
    r"( *)(not )?ok\b *\d* *(?:- )?(.*?)(?: +# +(?:(SKIP|TODO)|time=).*)?( \{)?", re.I
)
_PLAN = re.compile(r"(?m)^1\.\.\d+")
_UNWANTED = "handrail: not wanted"


class Tap(Runner):
    """The report of the `tap` program, in which each file is a subtest."""

    report = "tap"

    def events(self, report: bytes, files: Snapshot) -> Iterator[TestEvent]:
        for session in report.decode(errors="replace").split("handrail: session ")[1:]:
            folder, _, text = session.partition("\n")
            for point in _points(text):
                unit = posixpath.normpath(posixpath.join(folder, point.name))
                if point.skipped and _UNWANTED in point.output:
                    continue
                if point.failed and not point.inner:
                    yield TestEvent(event="unloadable", unit=unit, **_why(point))
                    continue
                yield _event(point, unit, unit)
                yield from _subtests(point.inner, unit, f"{unit}::")
                yield TestEvent(event="unit_done", unit=unit)


@dataclass
class _Point:
    name: str
    failed: bool = False
    skipped: bool = False
    output: str = ""
    inner: list["_Point"] = field(default_factory=list)
    heading: str = ""  # the last comment above it


def tap_events(output: str) -> list[TestEvent]:
    """The tests in a command's output, or none if that is not TAP."""
    points = _points(output)
    if not points or not (_PLAN.search(output) or "TAP version" in output):
        return []
    if points[0].heading and not points[0].heading.startswith("Subtest"):
        # Each point is one assertion, and a comment names their test.
        groups: dict[str, _Point] = {}
        for point in points:
            group = groups.setdefault(point.heading, _Point(point.heading))
            group.inner.append(point)
        return list(_subtests(list(groups.values()), COMMAND, ""))
    return list(_subtests(points, COMMAND, "", every=True))


def _points(text: str) -> list[_Point]:
    """The outermost points. A subtest's own are indented, and come before it or in braces."""
    levels: dict[int, list[_Point]] = {}
    last = _Point("")
    heading = ""
    yaml_end = None
    for line in text.splitlines():
        found = None if yaml_end else _POINT.fullmatch(line)
        if line == yaml_end:
            yaml_end = None
        elif not yaml_end and line.strip() == "---":
            yaml_end = line.replace("---", "...")
        elif found:
            depth = len(found[1])
            is_skipped = bool(found[4])
            last = _Point(found[3], bool(found[2]) and not is_skipped, is_skipped, line)
            last.heading = heading
            if not found[5]:
                last.inner = _take_deeper(levels, depth)
            levels.setdefault(depth, []).append(last)
        elif not yaml_end and line.strip() == "}" and levels.get(depth := line.index("}")):
            levels[depth][-1].inner = _take_deeper(levels, depth)
        elif line.startswith("# "):
            heading = line.removeprefix("# ")
        if not found and last.failed and len(last.output) < 6000:
            last.output += f"\n{line}"
    return levels.get(0, [])


def _take_deeper(levels: dict[int, list[_Point]], depth: int) -> list[_Point]:
    return [point for key in sorted(levels) if key > depth for point in levels.pop(key)]


def _subtests(
    points: list[_Point], unit: str, prefix: str, every: bool = False
) -> Iterator[TestEvent]:
    """A point with none inside it is an assertion of its parent, unless `every` one is a test."""
    seen: Counter[str] = Counter()
    for point in points:
        if point.inner or every:
            seen[point.name] += 1
            id = f"{prefix}{point.name}"
            if seen[point.name] > 1:
                id += f" #{seen[point.name]}"
            yield _event(point, unit, id, every)
            yield from _subtests(point.inner, unit, f"{id} > ", every)


def _event(point: _Point, unit: str, id: str, every: bool = False) -> TestEvent:
    """A test does not fail only because one of its subtests does."""
    failures = [each for each in point.inner if each.failed and not (each.inner or every)]
    if point.failed and not any(each.failed for each in point.inner):
        failures.append(point)
    if failures:
        return TestEvent(event="failed", unit=unit, id=id, **_why(failures[0]))
    return TestEvent(event="skipped" if point.skipped else "passed", unit=unit, id=id)


def _why(point: _Point) -> dict[str, Any]:
    said = re.search(r"(?m)^ *(?:message|error): *([^|>\s].*)", point.output)
    return {"message": said[1] if said else point.name, "output": point.output}
