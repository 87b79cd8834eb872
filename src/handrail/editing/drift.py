"""Line numbers that went out of date between a look at a file and an edit to it."""

from dataclasses import dataclass, replace
from difflib import SequenceMatcher

from handrail.editing.document import Document, changed_span
from handrail.editing.edit import LineEdit
from handrail.editing.similarity import similarity

_MAX_LINES = 5000
_CLEAR_LEAD = 0.5  # in resemblance, where a line that is retyped unchanged counts 1


def line_now(then: Document, now: Document, line: int) -> int | None:
    """The number that a line has now, or None if it was changed or removed."""
    first, old_last, new_last = changed_span(then, now)
    if line < first:
        return line
    if line > old_last:
        return line + new_last - old_last
    old = then.lines[first - 1 : old_last]
    new = now.lines[first - 1 : new_last]
    if len(old) + len(new) > 2 * _MAX_LINES:  # too slow to compare: only an unmoved line is known
        return line if now.lines[line - 1 : line] == [then.lines[line - 1]] else None
    for old_start, new_start, size in SequenceMatcher(None, old, new).get_matching_blocks():
        if old_start <= line - first < old_start + size:
            return line - old_start + new_start
    return None


@dataclass(frozen=True)
class Drift:
    moved: LineEdit | None  # the edit where its lines are now, if they are still together
    evident: bool = False  # its text resembles those lines, and not the ones now at its numbers


def find_drift(seen: Document, edit: LineEdit) -> Drift | None:
    """Whether an edit's line numbers, read off `seen`, have gone out of date."""
    now = edit.before
    first = min(edit.start, edit.end)
    last = min(edit.end, len(seen.lines))
    then = seen.lines[first - 1 : last]
    place = line_now(seen, now, first)
    if now.lines[first - 1 : last] == then and place in (first, None):
        return None
    if place in (first, None) and len(seen.lines) == len(now.lines):
        return None  # changed where they stand
    old = _resemblance(edit, seen)
    new = _resemblance(edit, now)
    if new - old >= _CLEAR_LEAD:
        return None  # the model has allowed for the move
    if place is None or now.lines[place - 1 : place - 1 + len(then)] != then:
        return Drift(None)
    moved = replace(edit, start=edit.start + place - first, end=edit.end + place - first)
    return Drift(moved, evident=old - new >= _CLEAR_LEAD)


def _resemblance(edit: LineEdit, document: Document) -> float:
    matches = replace(edit, before=document).matches
    return sum(similarity(edit.text[m.index], document.lines[m.line - 1]) for m in matches)
