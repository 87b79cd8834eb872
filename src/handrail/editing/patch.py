"""The dialects that quote the text to change: OpenAI's patch format (V4A), and `str_replace`."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from itertools import groupby

from handrail.editing.document import Document, EditError, span, split_lines
from handrail.editing.marks import mark_in_quote, shown
from handrail.editing.similarity import indentation, is_code, similarity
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

_SHOWN = 20  # lines of a nearest match
_PROBES = 8  # lines of the wanted text that are compared with every line of the file
_WIDTH = 300  # characters of a line that are compared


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
        raise EditError(f"its context and - lines are not in the file.{_nearest(document, old)}")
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


def replace_text(document: Document, old: str, new: str) -> Document:
    """Replace the one occurrence of `old`. A line break in it matches either line ending."""
    old = old.replace("\r\n", "\n")
    new = new.replace("\r\n", "\n")
    if not old:
        raise EditError("The text to replace is empty.")
    if old == new:
        raise EditError("The old and the new text are the same.")
    text = "".join(
        f"{line}\n" if raw.endswith("\n") else line
        for line, raw in zip(document.lines, document.raw_lines, strict=True)
    )
    places = _places(text, old)
    if not places:
        wanted = old.strip("\n").split("\n")
        raise EditError(f"The text to replace is not in the file.{_nearest(document, wanted)}")
    numbers = [text.count("\n", 0, place) + 1 for place in places]
    if len(places) > 1:
        listed = ", ".join(map(str, dict.fromkeys(numbers[:10])))
        if len(places) > 10:
            listed += " ..."
        raise EditError(f"The text to replace occurs more than once (line {listed}). Quote more.")
    start = places[0]
    stop = places[0] + len(old)
    head = text[text.rfind("\n", 0, start) + 1 : start]
    tail = text[stop:].partition("\n")[0]
    lines = (head + new + tail).split("\n")
    last = numbers[0] + old.count("\n")
    if stop < len(text):
        return document.replace(numbers[0], last, lines)
    # The text reaches the end of the file, so it decides whether a newline ends it.
    edited = document.replace(numbers[0], last, lines if lines[-1] else lines[:-1])
    return edited.with_final_newline(not lines[-1])


def _places(text: str, wanted: str) -> list[int]:
    places = [text.find(wanted)]
    while places[-1] >= 0 and len(places) <= 11:
        places.append(text.find(wanted, places[-1] + 1))
    return [place for place in places if place >= 0]


def _nearest(document: Document, wanted: Sequence[str]) -> str:
    """A sentence that shows the lines most like the wanted ones, or nothing if none are."""
    lines = document.lines
    start = _nearest_start(lines, wanted)
    if start is None:
        return mark_in_quote(wanted)
    found = lines[start : start + len(wanted)]
    pairs = list(zip(found, wanted, strict=False))
    differing = [index for index, (ours, theirs) in enumerate(pairs) if ours != theirs]
    only_spacing = differing and all(a.split() == b.split() for a, b in pairs)
    skipped = max(0, min(differing, default=0) - 5) if len(found) > _SHOWN else 0
    rows = [
        f"{'!' if index in differing else ' '}{start + index + 1}:{shown(line)}"
        for index, line in list(enumerate(found))[skipped : skipped + _SHOWN]
    ]
    how = "only in white space" if only_spacing else "where marked !"
    place = span(start + 1, start + len(found))
    heading = f"{mark_in_quote(wanted)} The nearest match is on {place}, and differs {how}:"
    return "\n".join([heading, *rows])


def _nearest_start(lines: Sequence[str], wanted: Sequence[str]) -> int | None:
    """The longest lines of the wanted text each vote for where it would start."""
    probes = sorted(enumerate(wanted), key=lambda probe: -len(probe[1].strip()))[:_PROBES]
    votes: defaultdict[int, float] = defaultdict(float)
    for index, line in enumerate(lines):
        for offset, probe in probes:
            if probe.strip() and line.strip():
                score = max(similarity(probe, line[:_WIDTH]), 0.5 * (probe.strip() in line))
                if score >= 0.4:
                    votes[max(0, index - offset)] += score**2
    if votes:
        return max(votes, key=votes.__getitem__)
    offset, probe = probes[0]  # a misspelt word has no word in common with anything
    stripped = [line.strip()[:_WIDTH] for line in lines]
    close = get_close_matches(probe.strip()[:_WIDTH], stripped, n=1) if probe.strip() else []
    return max(0, stripped.index(close[0]) - offset) if close else None
