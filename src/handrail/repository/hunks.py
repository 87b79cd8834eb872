"""Finds the lines in which two texts differ. Git does it, since difflib can take cubic time."""

import functools
import io
import re
from typing import NamedTuple

from handrail.repository.git import GitError, loose_files

_HEADER = re.compile(rb"(?m)^@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? @@")


class Hunk(NamedTuple):
    """The lines `old` became the lines `new`. Lines count from 0."""

    old: range
    new: range


def split_lines(data: bytes) -> list[bytes]:
    """The lines as git counts them, with their ends."""
    return io.BytesIO(data).readlines()


@functools.lru_cache(maxsize=16)
def hunks(old: bytes, new: bytes) -> tuple[Hunk, ...]:
    diff = b""
    if old != new:
        try:
            with loose_files(old=old, new=new) as git:
                git("diff", "--no-index", "--text", "-U0", "--no-indent-heuristic", "old", "new")
        except GitError as error:
            if error.status != 1:  # that status only says that they differ
                raise
            diff = error.output
    return tuple(Hunk(_lines(*header[:2]), _lines(*header[2:])) for header in _HEADER.findall(diff))


def _lines(first: bytes, count: bytes) -> range:
    if count == b"0":  # git names the line before an empty range
        return range(int(first), int(first))
    start = int(first) - 1
    return range(start, start + int(count or 1))
