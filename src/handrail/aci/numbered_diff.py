"""A short diff whose lines carry their numbers, as in the viewer."""

from dataclasses import dataclass
from itertools import zip_longest

from handrail.editing.document import Document
from handrail.editing.marks import shown
from handrail.repository.hunks import hunks

_CONTEXT = 2


@dataclass(frozen=True)
class Row:
    mark: str  # "+", "-" or " "
    number: int  # in the old file for "-", and else in the new
    line: str

    def __str__(self) -> str:
        return f"{self.mark}{self.number}:{shown(self.line)}"


def diff_rows(before: Document, after: Document) -> list[Row]:
    old = before.lines
    new = after.lines
    found = hunks(_as_bytes(old), _as_bytes(new))
    rows: list[Row] = []
    shown_until = 0  # in the new file
    for hunk, following in zip_longest(found, found[1:]):
        above = range(max(shown_until, hunk.new.start - _CONTEXT), hunk.new.start)
        shown_until = min(hunk.new.stop + _CONTEXT, following.new.start if following else len(new))
        rows += (Row(" ", n + 1, new[n]) for n in above)
        rows += (Row("-", n + 1, old[n]) for n in hunk.old)
        rows += (Row("+", n + 1, new[n]) for n in hunk.new)
        rows += (Row(" ", n + 1, new[n]) for n in range(hunk.new.stop, shown_until))
    return rows


def _as_bytes(lines: list[str]) -> bytes:
    """With one kind of line end, so that a change of those alone is no change."""
    return "".join(f"{line}\n" for line in lines).encode("utf-8", "surrogateescape")
