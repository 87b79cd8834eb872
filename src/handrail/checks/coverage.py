"""Finds the changed lines that no test was seen to run, from the runs that are made anyway.

A watcher appends rows of a state, a file, a first line and a last line, with tabs between them:
`watched` if it would see the file run, `hidden` if the file ran in a form that it cannot follow,
`code` for lines that can run, and `ran` for those that did.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from handrail.checks.changes import FileChange
from handrail.checks.evidence import Span

_ROW = re.compile(r"(?m)^(watched|hidden|code|ran)\t(.+)\t(\d{1,9})\t(\d{1,9})$")


class Coverage:
    def __init__(self, changes: Sequence[FileChange]) -> None:
        self._changes = {each.path: each for each in changes if each.code_lines}
        self._lines: dict[tuple[str, str], set[int]] = defaultdict(set)  # by state and file

    def add(self, report: bytes) -> None:
        for state, path, first, last in set(_ROW.findall(report.decode("utf-8", "replace"))):
            if change := self._changes.get(path):
                lines = range(int(first), int(last) + 1)
                self._lines[state, path].update(n for n in change.code_lines if n in lines)

    def merge(self, other: "Coverage") -> None:
        """Take in what another command's tests have run of the same patch."""
        for key, lines in other._lines.items():
            self._lines[key] |= lines

    def waiting(self) -> dict[str, list[int]]:
        """The lines that have not run yet. Once there are none, nothing need be watched."""
        waiting = {}
        for path, change in self._changes.items():
            lines = self._lines.get(("code", path), change.code_lines)
            if left := lines - self._lines.get(("ran", path), set()):
                waiting[path] = sorted(left)
        return waiting

    @property
    def unwatched(self) -> list[str]:
        """The files whose waiting lines may have run unseen."""
        known = self._lines
        return [p for p in self.waiting() if ("watched", p) not in known or ("hidden", p) in known]

    @property
    def is_blind(self) -> bool:
        """Whether nothing is known of any changed line."""
        return len(self.unwatched) == len(self._changes)

    def not_run(self) -> Iterator[Span]:
        unwatched = self.unwatched
        for path, lines in self.waiting().items():
            if path not in unwatched:
                yield from self._spans(self._changes[path], lines)

    def _spans(self, change: FileChange, lines: list[int]) -> Iterator[Span]:
        """Lines of one hunk belong together unless one between them ran."""
        ran = self._lines.get(("ran", change.path), set())
        for hunk in change.hunks:
            group: list[int] = []
            for line in (each for each in lines if each - 1 in hunk.new):
                if group and not ran.isdisjoint(range(group[-1], line)):
                    yield change.span(group[0], group[-1])
                    group = []
                group.append(line)
            if group:
                yield change.span(group[0], group[-1])
