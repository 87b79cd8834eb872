"""One replacement of lines in one file."""

from dataclasses import dataclass
from functools import cached_property

from handrail.editing.document import Document
from handrail.editing.similarity import Match, align


class EditError(Exception):
    """An edit cannot be placed. The message is written for the model."""


@dataclass(frozen=True)
class LineEdit:
    path: str
    before: Document
    start: int
    end: int  # start - 1 for an insertion
    text: tuple[str, ...]

    @cached_property
    def after(self) -> Document:
        return self.before.replace(self.start, self.end, self.text)

    @cached_property
    def matches(self) -> list[Match]:
        """The lines of the text that retype lines of the range."""
        return align(self.text, self.before.lines, self.start, self.end, reach=0)

    @property
    def replaced(self) -> list[str]:
        return self.before.lines[self.start - 1 : self.end]

    @property
    def new_end(self) -> int:
        """The text's last line in the result."""
        return self.start + len(self.text) - 1


def span(start: int, end: int) -> str:
    return f"line {start}" if start == end else f"lines {start}-{end}"
