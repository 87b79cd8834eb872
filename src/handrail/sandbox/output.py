"""Turns what a shell prints into bounded, readable text."""

import contextlib
import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

_HELD_BYTES = 1 << 20
MOST_SAVED_BYTES = 128 << 20

_ESCAPE = re.compile(
    r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|[ -/]*[0-~])"
    r"|[\x00-\x08\x0b\x0e-\x1f\x7f-\x9f]"
)


def readable(data: bytes) -> str:
    """The text as a terminal would leave it: no escapes, and a progress bar's last state."""
    text = _ESCAPE.sub("", data.decode("utf-8", "replace"))
    if "\r" not in text:
        return text
    return "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in text.split("\n"))


class Extent(NamedTuple):
    lines: int
    size: int  # in bytes


def notice(whole: Extent, kept: str, where: str) -> str:
    """The line that stands for the middle of an output."""
    lines = whole.lines - kept.count("\n")
    size = whole.size - len(kept.encode("utf-8", "replace"))
    return f"[{lines} lines ({size} bytes) left out. {where}]"


def where_saved(path: str, is_whole: bool = True) -> str:
    kept = "The whole output is" if is_whole else "The start of the output is"
    return f"{kept} in {path}: read it with grep or sed -n."


class Capture:
    """One action's output. Memory holds its two ends; the rest goes to a file."""

    def __init__(self, file: Path, shown_as: str, redact: Callable[[str], str]) -> None:
        self._file = file
        self._redact = redact
        self._shown_as = shown_as
        self._head = bytearray()
        self._tail = bytearray()
        self._size = 0
        self._lines = 0
        self._saved = 0

    def add(self, data: bytes) -> None:
        self._size += len(data)
        self._lines += data.count(b"\n")
        if len(self._head) < _HELD_BYTES:
            self._head += data
            return
        self._save(data if self._tail else self._head + data)
        self._tail += data
        del self._tail[:-_HELD_BYTES]

    def _save(self, data: bytes | bytearray) -> None:
        # If the disk is full, the run goes on without the saved copy.
        with contextlib.suppress(OSError):
            if self._saved < MOST_SAVED_BYTES:
                with self._file.open("ab") as file:
                    self._saved += file.write(data)

    @property
    def extent(self) -> Extent:
        return Extent(self._lines, self._size)

    @property
    def saved(self) -> Path | None:
        """The file with the output as it was printed, if `text` had to cut it."""
        return self._file if self._saved else None

    def text(self, limit: int) -> str:
        """Secrets are redacted before the cut, which could otherwise leave half of one."""
        if self._size == len(self._head) + len(self._tail):
            start = end = self._redact(readable(bytes(self._head + self._tail)))
            if len(start) <= limit:
                return start
        else:
            start, end = (self._redact(readable(bytes(each))) for each in (self._head, self._tail))
        if not self._tail:
            self._save(self._head)
        half = max(1, limit // 2)
        start = start[:half]
        end = end[-half:]
        # Cut at the end of a line, unless that would drop most of the text.
        if start.rfind("\n") > half // 2:
            start = start[: start.rfind("\n") + 1]
        if 0 <= end.find("\n") < half // 2:
            end = end[end.find("\n") + 1 :]
        where = where_saved(self._shown_as, self._saved >= self._size)
        return "\n".join([start.removesuffix("\n"), notice(self.extent, start + end, where), end])
