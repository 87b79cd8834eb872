"""OpenAI's patch format (V4A): reading it, placing its hunks, and applying them."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby

from handrail.editing.document import Document, EditError, split_lines
from handrail.editing.replace import nearest
from handrail.editing.similarity import indentation, is_code
from handrail.editing.statements import is_python, lines_in_strings

# Ways to compare lines, strictest first, each with what it ignores.
_COMPARISONS: dict[str, Callable[[str], str]] = {
    "": str,
    "trailing white space": str.rstrip,
    "indentation": str.strip,
}
# Lines that end no block, however they are indented: brackets, directives, decorators, labels.
_WITHIN_BLOCK = re.compile(r"\s*([)\]{}#@]|(?!else|try|finally|except)\w+:\s*$|end\s*$)")
_GIT_HEADER_WIDTH = 80  # git cuts the name after @@ here
_MOST_LISTED = 10

_HEADING = re.compile(r"\*\*\* (Add|Delete|Update) File: *(\S.*?)\s*$")
_MOVE = re.compile(r"\*\*\* Move to: *(\S.*?)\s*$")
# As in a unified diff.
_LINE_NUMBERS = re.compile(r" *-(\d{1,9})(?:,(\d+))? \+\d+(?:,\d+)?(?: @@|\s*$)")


@dataclass
class Hunk:
    anchors: list[str] = field(default_factory=list)  # lines after @@, such as a `def`
    lines: list[str] = field(default_factory=list)  # each begins with a space, - or +
    at_end: bool = False
    stated_start: int | None = None  # an index, from a unified diff's `@@ -7,2 +7,2 @@`

    @property
    def old(self) -> list[str]:
        return [line[1:] for line in self.lines if not line.startswith("+")]


@dataclass(frozen=True)
class Placement:
    hunk: Hunk
    start: int  # the index of its first old line
    warning: str = ""

    @property
    def stop(self) -> int:
        return self.start + len(self.hunk.old)


def _place_hunks(path: str, document: Document, hunks: Sequence[Hunk]) -> list[Placement]:
    """Each hunk must have exactly one place. They come in order, so each limits its neighbours."""
    options: list[list[Placement]] = []
    for number, hunk in enumerate(hunks, 1):
        try:
            found = _placements(path, document, hunk)
        except EditError as error:
            raise EditError(f"Hunk {number} of {path}: {error}") from None
        earliest = options[-1][0].stop if options else 0
        options.append([place for place in found if place.start >= earliest])
        if not options[-1]:
            raise EditError(
                f"Hunk {number} of {path}: its lines are in the file, but not after the hunk "
                "before it. Hunks go in the file's order."
            )
    for index in reversed(range(len(options) - 1)):
        latest = options[index + 1][-1].start
        options[index] = [place for place in options[index] if place.stop <= latest]
    for number, places in enumerate(options, 1):
        if len(places) > 1:
            raise EditError(
                f"Hunk {number} of {path} fits in more than one place "
                f"({_listed([place.start for place in places])}). Give more lines of context, "
                "or the line that opens its function after @@."
            )
    return [places[0] for places in options]


def _placements(path: str, document: Document, hunk: Hunk) -> list[Placement]:
    lines = document.lines
    old = hunk.old
    if not old:
        return _insertions(path, lines, hunk)
    matches = _matches(lines, hunk)
    if not matches and len(old) > 1 and hunk.lines[-1] == " ":  # the file's final newline
        return _placements(path, document, replace(hunk, lines=hunk.lines[:-1], at_end=True))
    if not matches:
        if hunk.at_end and (elsewhere := _matches(lines, replace(hunk, at_end=False))):
            raise EditError(f"its lines are not at the end, but on {_listed(list(elsewhere))}.")
        raise EditError(f"its context and - lines are not in the file.{nearest(document, old)}")
    starts = _under_anchors(path, lines, hunk, list(matches)) if hunk.anchors else list(matches)
    if hunk.stated_start in starts:
        starts = [hunk.stated_start]
    elif hunk.stated_start in matches:
        raise EditError(
            f"its numbers point to {_listed([hunk.stated_start])}, but its name to "
            f"{_listed(starts)}. Correct the line with @@."
        )
    strictest = min((matches[start] for start in starts), key=list(_COMPARISONS).index)
    return [
        Placement(hunk, start, _warning(hunk, start, strictest))
        for start in starts
        if matches[start] == strictest
    ]


def _insertions(path: str, lines: Sequence[str], hunk: Hunk) -> list[Placement]:
    """The possible places for a hunk that only adds lines, which its header alone decides."""
    if hunk.at_end:
        return [Placement(hunk, len(lines))]
    if (start := hunk.stated_start) is not None:
        if start > len(lines):
            raise EditError(f"its numbers point past the file's last line, {len(lines)}.")
        if hunk.anchors:
            _under_anchors(path, lines, hunk, [start])
        return [Placement(hunk, start)]
    if hunk.anchors:
        return [Placement(hunk, index + 1) for index in _last_anchors(path, lines, hunk)]
    warning = "has no context, so its lines were added at the end of the file" if lines else ""
    return [Placement(hunk, len(lines), warning)]


def _matches(lines: Sequence[str], hunk: Hunk) -> dict[int, str]:
    """Each index where the old lines stand, with what must be ignored for them to match."""
    old = hunk.old
    starts = range(len(lines) - len(old) + 1)
    first = old[0].strip()
    found = {}
    for start in starts[-1:] if hunk.at_end else starts:
        if lines[start].strip() != first:
            continue
        for ignored, normal in _COMPARISONS.items():
            if all(normal(lines[start + i]) == normal(line) for i, line in enumerate(old)):
                found[start] = ignored
                break
    return found


def _warning(hunk: Hunk, start: int, ignored: str) -> str:
    if ignored:
        return f"matches line {start + 1} only if {ignored} is ignored; its + lines are as written"
    if hunk.stated_start not in (None, start):
        return f"was applied on line {start + 1}, and not where its numbers point"
    return ""


def _under_anchors(path: str, lines: Sequence[str], hunk: Hunk, starts: list[int]) -> list[int]:
    """The starts that the lines after @@ allow. The context may include the last of those."""
    size = len(hunk.old)
    allowed = set[int]()
    strings = _string_lines(path, lines)
    for anchor in _last_anchors(path, lines, hunk):
        end = _block_end(lines, strings, anchor)
        if end is None:  # it opens no block, so it is one more line of context, or a landmark
            touching = [start for start in starts if anchor - size < start <= anchor + 1]
            allowed.update(touching or (start for start in starts if start > anchor))
        else:
            allowed.update(start for start in starts if anchor - size < start <= end)
    if not allowed:
        name = hunk.anchors[-1].strip()
        raise EditError(f"its lines are not under `{name}`, but on {_listed(starts)}.")
    return sorted(allowed)


def _last_anchors(path: str, lines: Sequence[str], hunk: Hunk) -> list[int]:
    """The indexes that the last anchor may have, each anchor being under the one before it."""
    found = _find_anchor(lines, hunk.anchors[0], range(len(lines)))
    for anchor in hunk.anchors[1:]:
        below = set[int]()
        strings = _string_lines(path, lines)
        for outer in found:
            below.update(range(outer + 1, _block_end(lines, strings, outer) or len(lines)))
        found = _find_anchor(lines, anchor, sorted(below))
    return found


def _find_anchor(lines: Sequence[str], anchor: str, among: Sequence[int]) -> list[int]:
    bare = anchor.strip()
    whole_word = "" if len(anchor) >= _GIT_HEADER_WIDTH else r"(?!\w)"
    opening = re.compile(re.escape(bare) + whole_word)
    found = (
        [i for i in among if lines[i] == anchor]  # indentation tells a method from a function
        or [i for i in among if lines[i].strip() == bare]
        or [i for i in among if opening.match(lines[i].lstrip())]
    )
    if not found:
        where = "in the file" if len(among) == len(lines) else "under the one before it"
        raise EditError(f"the line after @@ is not {where}: {bare}")
    return found


def _block_end(lines: Sequence[str], strings: set[int], header: int) -> int | None:
    """The index of the first line after the indented block that `header` opens, if it opens one."""
    depth = len(indentation(lines[header]))
    opened = False
    for index in range(header + 1, len(lines)):
        line = lines[index]
        if not is_code(line) or index in strings:
            continue
        if len(indentation(line)) > depth:
            opened = True
        elif not _WITHIN_BLOCK.match(line):
            return index if opened else None
    return len(lines) if opened else None


def _string_lines(path: str, lines: Sequence[str]) -> set[int]:
    return lines_in_strings(lines) if is_python(path) else set()


def _listed(starts: Sequence[int]) -> str:
    numbers = [str(start + 1) for start in starts[:_MOST_LISTED]]
    if len(starts) > _MOST_LISTED:
        numbers.append("...")
    return f"line {', '.join(numbers)}"


@dataclass
class FilePatch:
    action: str  # Add, Delete or Update
    path: str
    move_to: str | None = None
    hunks: list[Hunk] = field(default_factory=list)

    def applied_to(self, document: Document) -> tuple[Document, list[str]]:
        """The result, and a warning for each hunk that did not fit exactly."""
        placements = _place_hunks(self.path, document, self.hunks)
        for placement in reversed(placements):
            document = _apply(document, placement.hunk, placement.start)
        numbered = enumerate(placements, 1)
        return document, [f"Hunk {n} of {self.path} {p.warning}." for n, p in numbered if p.warning]


def parse_patch(text: str) -> list[FilePatch]:
    lines = split_lines(text.strip())
    if not lines or lines[0].strip() != "*** Begin Patch":
        raise EditError("A patch begins with the line `*** Begin Patch`.")
    if lines[-1].strip() != "*** End Patch":
        raise EditError("A patch ends with the line `*** End Patch`. Was it cut short?")
    files: list[FilePatch] = []
    for line in lines[1:-1]:
        if heading := _HEADING.match(line):
            _drop_separator(files)
            files.append(FilePatch(heading[1], heading[2]))
        elif files and files[-1].action != "Delete":
            _read_line(files[-1], line)
        elif line.strip():
            raise EditError(f"Expected `*** Add File:`, `Update File:` or `Delete File:`: {line}")
    _drop_separator(files)
    if not files:
        raise EditError("The patch names no file.")
    for file in files:
        file.hunks = [hunk for hunk in file.hunks if hunk.lines]
        if file.action == "Update" and not file.hunks and not file.move_to:
            raise EditError(f"The patch has no hunk for {file.path}.")
    return files


def _read_line(file: FilePatch, line: str) -> None:
    if file.action == "Update" and (move := _MOVE.match(line)):
        file.move_to = move[1]
        return
    opens_hunk = line.startswith("@@") and file.action == "Update"
    if not file.hunks or (opens_hunk and file.hunks[-1].lines):
        file.hunks.append(Hunk())
    hunk = file.hunks[-1]
    if opens_hunk:
        _read_header(hunk, line[2:])
    elif line.rstrip() == "*** End of File":
        hunk.at_end = True
    elif line[:1] in ("", "+") or (line[0] in " -" and file.action == "Update"):
        hunk.lines.append(line)
    else:
        marks = "+" if file.action == "Add" else "a space, - or +"
        raise EditError(f"In {file.path}, this line must begin with {marks}: {line}")


def _read_header(hunk: Hunk, text: str) -> None:
    if numbers := _LINE_NUMBERS.match(text):
        # A range of no lines is numbered by the line before it.
        hunk.stated_start = int(numbers[1]) if numbers[2] == "0" else max(0, int(numbers[1]) - 1)
        text = text[numbers.end() :]
    anchor = text.removeprefix(" ").rstrip().removesuffix("@@").rstrip()
    if anchor:
        hunk.anchors.append(anchor)


def _drop_separator(files: list[FilePatch]) -> None:
    """Empty lines at the end of a file's part belong to no hunk."""
    if files and files[-1].hunks:
        file = files[-1]
        lines = files[-1].hunks[-1].lines
        while lines and not lines[-1]:
            lines.pop()
        if file.action == "Add":
            lines[:] = [line or "+" for line in lines]


def _apply(document: Document, hunk: Hunk, start: int) -> Document:
    """Apply the placed hunks. Context lines keep the file's bytes, however loosely they matched."""
    position = start
    for is_context, group in groupby(hunk.lines, key=lambda line: line[:1] in ("", " ")):
        run = list(group)
        if is_context:
            position += len(run)
            continue
        added = [line[1:] for line in run if line[0] == "+"]
        document = document.replace(position + 1, position + len(run) - len(added), added)
        position += len(added)
    return document
