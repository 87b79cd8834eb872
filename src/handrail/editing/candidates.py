"""Candidates for what a faulty edit was meant to be: other ranges, and other indentation."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import takewhile

from handrail.editing.document import LineEdit
from handrail.editing.similarity import REACH, Match, align, indentation, is_code
from handrail.editing.statements import is_python, lines_in_strings, parse

_OPENS_DEFINITION = ("def ", "async def ", "class ", "@")


@dataclass(frozen=True)
class Candidate:
    change: LineEdit
    shift: int = 0  # characters of indentation added
    # If false, it may be suggested or make another one ambiguous, but is never applied.
    applicable: bool = True


def candidates(edit: LineEdit) -> Iterator[list[Candidate]]:
    """Groups of candidates that are equally likely, the likeliest group first."""
    code = [index for index, line in enumerate(edit.text) if is_code(line)]
    if not code:
        return
    matches = align(edit.text, edit.before.lines, edit.start, edit.end, REACH)
    if _retypes(edit, code, matches):
        yield from _anchored(edit, code, matches)
    elif is_python(edit.path):
        yield from _unanchored(edit)


def _retypes(edit: LineEdit, code: list[int], matches: list[Match]) -> bool:
    """Whether the text is a new version of lines in the file, and not new code."""
    alike = [m for m in matches if m.index in code]
    if not alike or edit.end < edit.start:
        return False
    named = sum(map(is_code, edit.replaced))
    inside = sum(edit.start <= m.line <= edit.end for m in alike)
    return alike[0].index == code[0] or 2 * len(alike) >= len(code) or 2 * inside > named > 0


def _anchored(edit: LineEdit, code: list[int], matches: list[Match]) -> Iterator[list[Candidate]]:
    """Move each end of the range to the line that the text's end resembles, if there is one."""
    first = matches[0]
    last = matches[-1]
    anchored = first.index <= code[0], last.index >= code[-1]
    start = first.line
    end = last.line
    if not anchored[0] or _no_code(edit, edit.start, start - 1):
        start = min(edit.start, start)
    if not anchored[1] or _no_code(edit, end + 1, edit.end):
        end = max(edit.end, end)
    # An end with no anchor may also leave in place some of the named lines.
    starts = [start] if anchored[0] else range(start, min(first.line, start + REACH) + 1)
    ends = [end] if anchored[1] else range(end, max(last.line, end - REACH) - 1, -1)
    groups = [
        [(start, end), (edit.start, edit.end)],
        [(edit.start, end), (start, edit.end)],
        [(s, e) for s in starts for e in ends if s == start or e == end],
    ]
    tried = set()
    for group in groups:
        ranges = [r for r in dict.fromkeys(group) if r not in tried and r[0] <= r[1]]
        tried.update(ranges)
        moved = [_with_blank_ends(edit, *r) for r in ranges if _retypes_added_lines(edit, *r)]
        yield [candidate for change in moved for candidate in _realigned(change, edit, matches)]
    # The text's last line may stand for all of a statement of several lines.
    whole = parse(edit.before).at(last.line) if is_python(edit.path) else None
    if whole and start <= whole.last < edit.end and (start, whole.last) not in tried:
        shorter = _realigned(_moved(edit, start, whole.last), edit, matches)
        yield [replace(candidate, applicable=False) for candidate in shorter]


def _no_code(edit: LineEdit, first: int, last: int) -> bool:
    return not any(line.strip() for line in edit.before.lines[first - 1 : max(last, 0)])


def _retypes_added_lines(edit: LineEdit, start: int, end: int) -> bool:
    """Whether the text retypes most of the lines that a wider range adds."""
    unnamed = {*range(start, min(edit.start, end + 1)), *range(max(edit.end + 1, start), end + 1)}
    unnamed = {n for n in unnamed if is_code(edit.before.lines[n - 1])}
    if not unnamed:
        return True
    matches = _moved(edit, start, end).matches
    return 2 * len(unnamed & {m.line for m in matches}) > len(unnamed)


def _moved(edit: LineEdit, start: int, end: int) -> LineEdit:
    return replace(edit, start=start, end=end)


def _with_blank_ends(edit: LineEdit, start: int, end: int) -> LineEdit:
    """The edit on another range, where blank lines at the text's ends replace the file's own."""
    if (start, end) == (edit.start, edit.end):
        return edit
    lines = edit.before.lines
    filled = [n for n in range(start, end + 1) if lines[n - 1].strip()]
    if not filled:
        return _moved(edit, start, end)
    above = min(_leading_blanks(edit.text), _leading_blanks(reversed(lines[: filled[0] - 1])))
    below = min(_leading_blanks(reversed(edit.text)), _leading_blanks(lines[filled[-1] :]))
    return _moved(edit, filled[0] - above, filled[-1] + below)


def _leading_blanks(lines: Iterable[str]) -> int:
    return sum(1 for _ in takewhile(lambda line: not line.strip(), lines))


def _realigned(change: LineEdit, edit: LineEdit, matches: list[Match]) -> Iterator[Candidate]:
    """Indent the text as the lines that it retypes are indented."""
    lines = edit.before.lines
    text = edit.text
    old = next(filter(is_code, change.replaced), None)
    if not is_python(edit.path) or old is None:
        yield Candidate(change)
        return
    head = next(index for index, line in enumerate(text) if is_code(line))
    offsets = {
        m.index: _width(lines[m.line - 1]) - _width(text[m.index])
        for m in matches
        if is_code(text[m.index]) and change.start <= m.line <= change.end
    }
    shift = offsets.get(head, _width(old) - _width(text[head]))
    verbatim = frozenset(m.index for m in matches if text[m.index] == lines[m.line - 1])
    shifts = [shift] if head in offsets else [max(shift, 0), *offsets.values()][:2]
    unnamed = [m.index for m in matches if not edit.start <= m.line <= edit.end]
    for amount in dict.fromkeys(shifts):
        # A line that was not named is only retyped if it stays at its depth.
        level = all(offsets.get(index, amount) == amount for index in unnamed)
        yield from (replace(r, applicable=level) for r in _shifted(change, amount, verbatim))


def _unanchored(edit: LineEdit) -> Iterator[list[Candidate]]:
    """New code replaces the named lines, or goes in before or after them."""
    places = [edit]
    if any(map(is_code, edit.replaced)):
        places += [_inserted(edit, edit.start - 1), _inserted(edit, edit.end)]
    width = _width(next(filter(is_code, edit.text)))
    # A candidate that guesses both its place and its depth is only offered.
    yield [
        replace(candidate, applicable=place is edit or not candidate.shift)
        for place in places
        for level in _levels(place)
        for candidate in _shifted(place, level - width)
    ]


def _inserted(edit: LineEdit, after: int) -> LineEdit:
    text = list(edit.text)
    lines = edit.before.lines
    if _defines(edit):
        if text[0].strip() and after and lines[after - 1].strip():
            text.insert(0, "")
        if text[-1].strip() and after < len(lines) and lines[after].strip():
            text.append("")
    return replace(edit, start=after + 1, end=after, text=tuple(text))


def _levels(place: LineEdit) -> list[int]:
    """The depths at which a statement can stand at that place."""
    old = next(filter(is_code, place.replaced), None)
    if old and not _defines(place):
        return [_width(old)]
    module = parse(place.before)
    above = module.before(place.start)
    if above is None:
        return [0]
    if above.body:
        return [above.body[0].indent]
    return [s.indent for s in (above, *above.ancestors())]


def _defines(change: LineEdit) -> bool:
    return next(filter(is_code, change.text)).lstrip().startswith(_OPENS_DEFINITION)


def _shifted(
    change: LineEdit, shift: int, verbatim: frozenset[int] = frozenset()
) -> Iterator[Candidate]:
    """The text moved sideways, unless that would mix tabs with spaces or pass the margin."""
    if not shift:
        yield Candidate(change)
        return
    nearby = change.before.lines[max(0, change.start - 1 - REACH) : change.end + REACH]
    unit = "\t" if any(line.startswith("\t") for line in nearby) else " "
    in_string = lines_in_strings(change.text)
    filled = [index for index, line in enumerate(change.text) if line.strip()]
    text = list(change.text)
    for index in filled:
        line = text[index]
        if index in in_string and index in verbatim:
            continue
        if indentation(line).strip(unit) or (_width(line) + shift < 0 and is_code(line)):
            return
        text[index] = unit * (_width(line) + shift) + line.lstrip(unit)
    yield Candidate(replace(change, text=tuple(text)), shift)


def _width(line: str) -> int:
    return len(indentation(line))
