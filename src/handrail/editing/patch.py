"""OpenAI's patch format (V4A): reading it, and applying it to a document."""

import re
from dataclasses import dataclass, field
from itertools import groupby

from handrail.editing.document import Document, split_lines
from handrail.editing.edit import EditError
from handrail.editing.hunks import Hunk, place_hunks

_HEADING = re.compile(r"\*\*\* (Add|Delete|Update) File: *(\S.*?)\s*$")
_MOVE = re.compile(r"\*\*\* Move to: *(\S.*?)\s*$")
# As in a unified diff.
_LINE_NUMBERS = re.compile(r" *-(\d{1,9})(?:,(\d+))? \+\d+(?:,\d+)?(?: @@|\s*$)")


@dataclass
class FilePatch:
    action: str  # Add, Delete or Update
    path: str
    move_to: str | None = None
    hunks: list[Hunk] = field(default_factory=list)

    def applied_to(self, document: Document) -> tuple[Document, list[str]]:
        """The result, and a warning for each hunk that did not fit exactly."""
        placements = place_hunks(self.path, document, self.hunks)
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
