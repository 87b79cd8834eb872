"""Warnings about what a valid edit may have lost or moved by accident."""

import re
from collections import Counter
from collections.abc import Iterator

from handrail.editing.document import Document, LineEdit, changed_span
from handrail.editing.outline import outline
from handrail.editing.similarity import indentation, is_code, lead, words
from handrail.editing.statements import Module, Statement, is_python, parse
from handrail.printable import listed, plural
from handrail.secrets.excerpts import excerpt

_DEFINES = re.compile(r"\s*(async )?def ")
_NAME = re.compile(r"(?:self\.|this\.)?\w+")
_PLACEHOLDER = re.compile(
    r"^\W*(\.\.\.|…)|\b(rest|remainder) of (the )?\w+|\b(existing|previous|original|other) "
    r"(code|methods|logic|implementation)\b|\bunchanged\b|\bgoes here\b|\bsame as before\b"
    r"|\bremains? the same\b",
    re.IGNORECASE,
)


def file_warnings(path: str, before: Document, after: Document) -> list[str]:
    """Warnings for an edit in any dialect."""
    return [*_vanished_definitions(path, before, after), *_placeholders(before, after)]


def range_warnings(change: LineEdit) -> list[str]:
    """Warnings for an edit by line numbers, which does not quote the lines that it replaces."""
    checks = (_overwritten, repeated_neighbours, _disturbed_neighbour, _renested)
    return [warning for check in checks for warning in check(change)]


def drops_header(change: LineEdit) -> bool:
    """Whether the range includes a definition's first line while the text gives only the body."""
    head = next(filter(is_code, change.text), None)
    if head is None or not is_python(change.path):
        return False
    old = parse(change.before)
    new = parse(change.after)
    named = [d for d in old.definitions if change.start <= d.first <= change.end]
    if not named or len(new.definitions) >= len(old.definitions):
        return False
    above = old.within(change.start, named[0].first - 1)
    return all(s.code[0] == "@" for s in above) and len(indentation(head)) > named[0].indent


def _quoted(line: str) -> str:
    line = line.strip()
    return f"`{line if len(line) <= 70 else excerpt(line, 0, 67) + '...'}`"


def _vanished_definitions(path: str, before: Document, after: Document) -> Iterator[str]:
    start, old_end, _ = changed_span(before, after)
    # Most edits touch no definition's heading, and need no outline.
    headings = (d.first for d in parse(before).definitions) if is_python(path) else [start]
    if not any(start <= line <= old_end for line in headings):
        return
    old = outline(path, before)
    touched = [s.name for s in old if start <= s.first <= old_end]
    if not touched:
        return
    kept = {symbol.name for symbol in outline(path, after)}
    # A function that is put back into its class is not lost.
    moved = {name.rpartition(".")[2] for name in kept - {symbol.name for symbol in old}}
    if is_python(path):  # nothing else can use an inner function, and a use of it is undefined
        inner = (d for d in parse(before).definitions if d.scope and d.scope.keyword != "class")
        moved.update(each.dotted_name for each in inner)
    gone = [n for n in dict.fromkeys(touched) if n not in kept and n not in moved]
    outermost = [f"`{name}`" for name in gone if name.rpartition(".")[0] not in gone]
    if outermost:
        yield f"No longer defined: {listed(outermost)}."


def _placeholders(before: Document, after: Document) -> Iterator[str]:
    start, old_end, new_end = changed_span(before, after)
    old = Counter(line.strip() for line in before.lines[start - 1 : old_end])
    new = Counter(line.strip() for line in after.lines[start - 1 : new_end])
    removed = [line for line in (old - new).elements() if is_code(line)]
    added = [line for line in (new - old).elements() if line]
    comments = [line for line in added if not is_code(line) or line == "..."]
    code = [line for line in added if line not in comments and line != "pass"]
    if not comments or len(removed) <= len(code):
        return
    stand_in = next((line for line in comments if _PLACEHOLDER.search(line)), None)
    if stand_in or (not code and _share_kept(removed, comments) < 0.8):  # not commented out
        count = plural(len(removed), "line")
        yield f"{count} of code gave way to the comment {_quoted(stand_in or comments[0])}."


def _share_kept(old: list[str], new: list[str]) -> float:
    wanted, kept = (set(_NAME.findall(" ".join(lines))) for lines in (old, new))
    return len(wanted & kept) / len(wanted) if wanted else 1.0


def _overwritten(change: LineEdit) -> Iterator[str]:
    """Warn of a line at either end of the range that nothing in the text resembles."""
    lines = change.before.lines
    numbers = [n for n in range(change.start, change.end + 1) if is_code(lines[n - 1])]
    if not numbers or not any(map(is_code, change.text)):
        return
    pairs = ((m.index, lines[m.line - 1]) for m in change.matches)
    retyped = {index for index, old in pairs if change.text[index].strip() == old.strip()}
    fresh = [line for index, line in enumerate(change.text) if index not in retyped]
    typed = {line.strip() for line in change.text}
    paired = {m.index for m in change.matches}
    leads = {lead(line) for index, line in enumerate(change.text) if index not in paired} - {""}
    if any(map(_DEFINES.match, fresh)):  # a new function's `return` replaces no old one
        leads = set()
    for number in dict.fromkeys((numbers[0], numbers[-1])):
        line = lines[number - 1]
        if any(m.line == number for m in change.matches) or lead(line) in leads:
            continue
        if line.strip() not in typed and _share_kept([line], fresh) <= 0.5:
            yield f"Line {number}, {_quoted(line)}, is gone, and nothing in your text is like it."
            return


def repeated_neighbours(change: LineEdit) -> Iterator[str]:
    """Warn if the text begins with the lines just above it, or ends with those just below."""
    text = [line for line in change.text if is_code(line)]
    old = [line for line in change.replaced if is_code(line)]
    lines = change.before.lines
    size = min(len(text), 8)
    above = [line for line in lines[max(0, change.start - 21) : change.start - 1] if is_code(line)]
    below = [line for line in lines[change.end : change.end + 20] if is_code(line)]
    for count in range(1, size + 1):
        for side, ours, theirs, former in (
            ("above", _bare(text[:count]), _bare(above[-count:]), _bare(old[:count])),
            ("below", text[-count:], below[:count], old[-count:]),
        ):
            if ours == theirs != former and words(" ".join(ours)):
                yield f"{_quoted(ours[0])} now stands twice: it was already just {side} the range."
                return


def _bare(lines: list[str]) -> list[str]:
    return [line.strip() for line in lines]


def _disturbed_neighbour(change: LineEdit) -> Iterator[str]:
    """Warn if the edit changes the meaning of the untouched statement after it."""
    if not is_python(change.path):
        return
    old = parse(change.before)
    new = parse(change.after)
    was = old.after(change.end)
    now = new.after(change.new_end)
    if not was or not now or was.code != now.code or not was.parent or not now.parent:
        return
    quoted = _quoted(new.lines[now.first - 1])
    if _is_docstring(was) and not _is_docstring(now):
        yield f"The string on line {now.first} is no longer a docstring."
    elif was.name and not new.decorators(now) and (lost := old.decorators(was)):
        if lost[0].first < change.start or not any(map(is_code, change.text)):
            yield f"`{was.name}` has lost {_quoted(old.source(lost[0]))}."
    elif _scope(was) != _scope(now) and _scope(was) in (
        "",
        *(d.dotted_name for d in new.definitions),
    ):
        yield f"Line {now.first}, {quoted}, is now part of `{_scope(now) or 'the module'}`."


def _renested(change: LineEdit) -> Iterator[str]:
    """Warn if a retyped statement has moved into a block that begins above the text."""
    if not is_python(change.path):
        return
    old = parse(change.before)
    new = parse(change.after)
    for match in change.matches:
        was = old.at(match.line)
        now = new.at(change.start + match.index)
        if was and now:
            header = _header_above(now, change.start)
            former = _header_above(was, change.start)
            if header != former:
                yield f"Your text now sits {_under(new, header)}; it was {_under(old, former)}."
            return


def _header_above(statement: Statement, line: int) -> int:
    return next((outer.first for outer in statement.ancestors() if outer.first < line), 0)


def _under(module: Module, header: int) -> str:
    return f"under {_quoted(module.lines[header - 1])}" if header else "at the top level"


def _is_docstring(statement: Statement) -> bool:
    parent = statement.parent
    return bool(parent and parent.name and parent.body[0] is statement and statement.is_string)


def _scope(statement: Statement) -> str:
    return statement.scope.dotted_name if statement.scope else ""
