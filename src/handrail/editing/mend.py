"""Mends an edit that breaks the syntax, or whose line numbers have gone out of date."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from itertools import islice, product

from handrail.config.interface import InterfaceSettings
from handrail.editing.candidates import Candidate, candidates
from handrail.editing.document import Document, LineEdit, changed_span
from handrail.editing.guards import added_flaws, is_stray, review
from handrail.editing.losses import range_warnings, repeated_neighbours
from handrail.editing.outline import outline
from handrail.editing.similarity import indentation, is_code, lead, similarity, words
from handrail.editing.statements import is_python, lines_in_strings, parse

_MAX_RIVALS = 4
_MOST_REWRITTEN = 1
_MOST_KEPT = 2

_MAX_LINES = 5000
_CLEAR_LEAD = 0.5  # in resemblance, where a line that is retyped unchanged counts 1


@dataclass(frozen=True)
class MendResult:
    sound: tuple[Candidate, ...] = ()  # the likeliest candidates that pass every guard
    evident: bool = False  # there is only one, and nothing speaks against it


def mend(edit: LineEdit, settings: InterfaceSettings) -> MendResult:
    likeliest = True
    for group in candidates(edit):
        sound = _sound([r for r in group if r.change != edit], settings)
        only = sound[0] if likeliest and len(sound) == 1 else None
        if only and only.applicable and _is_safe(edit, only.change, settings):
            return MendResult(tuple(sound), evident=True)
        if harmless := tuple(r for r in sound if not _overreaches(edit, r.change)):
            return MendResult(harmless)
        likeliest = likeliest and not sound
    return MendResult()


def _overreaches(edit: LineEdit, change: LineEdit) -> bool:
    """Whether a candidate would lose lines that the edit did not name.

    Such a one is never suggested, since models follow advice.
    """
    wider = change.start < edit.start or change.end > edit.end
    return wider and bool(change.replaced) and bool(range_warnings(change))


def _sound(group: list[Candidate], settings: InterfaceSettings) -> list[Candidate]:
    """The distinct candidates that pass the guards and leave the fewest names undefined."""
    undefined: dict[Candidate, int] = {}
    meanings = set()
    for candidate in group:
        change = candidate.change
        if not _is_plausible(change):
            continue
        if (meaning := _meaning(change.path, change.after)) in meanings:
            continue
        meanings.add(meaning)
        found = review(change.path, change.before, change.after, settings)
        if not (found.errors or found.doubts or found.flaws):
            undefined[candidate] = len(found.undefined)
        if len(undefined) > _MAX_RIVALS:
            return list(undefined)
    return [candidate for candidate, count in undefined.items() if count == min(undefined.values())]


def _is_plausible(change: LineEdit) -> bool:
    """Quick tests that rule out most candidates before the real parser runs."""
    if any(repeated_neighbours(change)):
        return False
    if not is_python(change.path):
        return True
    module = parse(change.after)
    if module.faults or module.broken_blocks() or added_flaws(change.before, change.after):
        return False
    defined = [s for s in module.within(change.start, change.new_end) if s.name]
    if not defined:  # then the text is no replacement for a definition
        return len(module.definitions) >= len(parse(change.before).definitions)
    return not any(is_stray(s) and not s.indent for s in defined)


def _meaning(path: str, document: Document) -> Hashable:
    """A key that is equal for two results that differ only in layout."""
    if not is_python(path):
        return tuple(line.strip() for line in document.lines if line.strip())
    module = parse(document)
    return tuple((len(s.body), module.source(s)) for s in module.statements)


def _is_safe(edit: LineEdit, change: LineEdit, settings: InterfaceSettings) -> bool:
    """Whether a candidate can be applied unasked: it shows no sign of being a wrong guess."""
    path = change.path
    named = _code_lines(edit)
    taken = _code_lines(change)
    # A narrower range is too often wrong about which of the named lines should stay.
    if change.end >= change.start and not named <= taken:
        return False
    moved = (change.start, change.end) != (edit.start, edit.end)
    if moved and (_is_idle(change) or _is_far_off(edit, change)):
        return False
    if named != taken and (
        _has_unmatched_end(change) or review(path, change.before, change.after, settings).undefined
    ):
        return False
    if _resembles_neighbour(change, 0.5 if moved else 0.7) or _reassigns_neighbour(change):
        return False
    if range_warnings(change):
        return False
    if len(outline(path, change.after)) < len(outline(path, change.before)):
        return False
    return not is_python(path) or not (_hides_in_string(change) or _imports_in_class(change))


def _code_lines(edit: LineEdit) -> set[int]:
    return {number for number, line in enumerate(edit.replaced, edit.start) if is_code(line)}


def _is_far_off(edit: LineEdit, change: LineEdit) -> bool:
    """Whether a candidate keeps many of the named lines, or rewrites several above them."""
    lines = edit.before.lines
    named = _code_lines(edit)
    taken = _code_lines(change)
    typed = {line.strip() for line in edit.text}
    rewritten = [n for n in taken if n < edit.start and lines[n - 1].strip() not in typed]
    return len(rewritten) > _MOST_REWRITTEN or len(named - taken) > _MOST_KEPT


def _has_unmatched_end(change: LineEdit) -> bool:
    """Whether the text fails to retype the range's last line, which leaves the true end unknown."""
    taken = _code_lines(change)
    if not taken:
        return False
    last = max(index for index, line in enumerate(change.text) if is_code(line))
    return last not in _retyped(change) or all(m.line != max(taken) for m in change.matches)


def _surroundings(change: LineEdit) -> tuple[list[str], list[str]]:
    """The two lines of code above the range, and the two below."""
    lines = change.before.lines
    above = list(islice(filter(is_code, reversed(lines[: change.start - 1])), 2))
    return above[::-1], list(islice(filter(is_code, lines[change.end :]), 2))


def _retyped(change: LineEdit) -> set[int]:
    return {match.index for match in change.matches}


def _reassigns_neighbour(change: LineEdit) -> bool:
    """Whether a new line assigns to the same name as a line beside the range."""
    above, below = _surroundings(change)
    targets = {(indentation(line), lead(line)) for line in above + below}
    retyped = _retyped(change)
    return any(
        lead(line) not in ("", "return", "raise") and (indentation(line), lead(line)) in targets
        for index, line in enumerate(change.text)
        if index not in retyped
    )


def _is_idle(change: LineEdit) -> bool:
    """Whether a candidate changes nothing, in which case the edit was probably a deletion."""
    old, new = ([line for line in side if line.strip()] for side in (change.replaced, change.text))
    return old == new


def _resembles_neighbour(change: LineEdit, alike: float) -> bool:
    """Whether a new line is like one just outside the range, which it may be meant to replace."""
    retyped = _retyped(change)
    fresh = {i: line for i, line in enumerate(change.text) if i not in retyped and is_code(line)}
    above, below = _surroundings(change)
    if not retyped:  # new code often looks like its neighbours
        pairs = [*product(list(fresh.values())[:1], above[-1:])]
        alike = 0.7
    else:
        pairs = [*product((line for i, line in fresh.items() if i < min(retyped)), above)]
        pairs += product((line for i, line in fresh.items() if i > max(retyped)), below)
        pairs += [(line, line) for line in fresh.values() if line in above]
    return any(similarity(new, old) >= alike for new, old in pairs if len(words(old)) > 1)


def _imports_in_class(change: LineEdit) -> bool:
    return any(
        s.keyword in ("import", "from") and s.parent and s.parent.keyword == "class"
        for s in parse(change.after).within(change.start, change.new_end)
    )


def _hides_in_string(change: LineEdit) -> bool:
    """Whether the text parses only because it lands in a string, or turns code into one."""
    if change.end < change.start and change.start - 1 in lines_in_strings(change.after.lines):
        return True
    added = parse(change.after).within(change.start, change.new_end)
    gone = parse(change.before).within(change.start, change.end)
    return bool(added) and all(s.is_string for s in added) and any(not s.is_string for s in gone)


def _line_now(then: Document, now: Document, line: int) -> int | None:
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
    place = _line_now(seen, now, first)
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
