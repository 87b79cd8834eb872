"""Compares lines, to find which lines of a file a new text retypes."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import lru_cache

REACH = 8  # how many lines a range may be off by
MAX_PAIRS = 100_000  # comparing more pairs of lines than this takes too long
_ALIKE_INSIDE = 0.55
_ALIKE_OUTSIDE = 0.8  # a line that the edit did not name needs stronger evidence
_WORD = re.compile(r"\w+")
_DEFINED_NAME = re.compile(r"\s*(?:async\s+)?(?:def|class|function|func|fn)\s+(\w+)")
_LEAD = re.compile(r"\s*(?:(return|raise)\b|([\w.]+) = )")
_COMMENT = re.compile(r"\s*(#(?![\[!]|include|define|if|else|endif)|//|/\*|\*/|\*(\s|$)|<!--)")


@dataclass(frozen=True)
class Match:
    index: int  # in the text, from 0
    line: int  # in the file, from 1


def is_code(line: str) -> bool:
    return bool(line.strip()) and not _COMMENT.match(line)


def indentation(line: str) -> str:
    return line[: len(line) - len(line.lstrip(" \t"))]


@lru_cache(maxsize=4096)
def words(line: str) -> frozenset[str]:
    return frozenset(_WORD.findall(line))


def similarity(one: str, other: str) -> float:
    """From 0 to 1: the share of words that two lines have in common."""
    if one.strip(" \t,;") == other.strip(" \t,;"):
        return 1.0
    ours = words(one)
    theirs = words(other)
    shared = len(ours & theirs)
    if not shared:
        return 0.0
    score = 1.9 * shared / (len(ours) + len(theirs))
    if score < 0.3 or is_code(one) != is_code(other):
        return 0.0
    names = [match[1] for line in (one, other) if (match := _DEFINED_NAME.match(line))]
    if not names:
        return score
    if len(names) == 2 and names[0] == names[1]:
        return max(score, 0.9)
    renamed = SequenceMatcher(None, names[0].strip("_"), names[-1].strip("_")).ratio() > 0.8
    return min(score, 0.7) if len(names) == 2 and renamed else 0.0


def lead(line: str) -> str:
    """A line's `return` or `raise`, or the name that it assigns to."""
    match = _LEAD.match(line)
    return match[1] or match[2] if match else ""


def align(
    text: Sequence[str], lines: Sequence[str], start: int, end: int, reach: int
) -> list[Match]:
    """Pair the text's lines, in order, with similar lines in or near lines start to end."""
    rows = [i for i, line in enumerate(text) if line.strip()]
    nearby = range(max(1, start - reach), min(len(lines), end + reach) + 1)
    columns = [n for n in nearby if lines[n - 1].strip()]
    if len(rows) * len(columns) > MAX_PAIRS:
        blocks = SequenceMatcher(
            None, [text[i].strip() for i in rows], [lines[n - 1].strip() for n in columns]
        ).get_matching_blocks()
        return [Match(rows[i + k], columns[j + k]) for i, j, size in blocks for k in range(size)]

    def worth(index: int, line: int) -> float:
        score = similarity(text[index], lines[line - 1])
        distance = max(start - line, line - end, 0)
        if score < (_ALIKE_OUTSIDE if distance else _ALIKE_INSIDE):
            return 0.0
        return score * (0.75 - 0.01 * distance) if distance else score

    best = [[0.0] * (len(columns) + 1) for _ in range(len(rows) + 1)]
    for i, index in enumerate(rows):
        above = best[i]
        row = best[i + 1]
        for j, line in enumerate(columns):
            row[j + 1] = max(above[j] + worth(index, line), above[j + 1], row[j])
    matches = []
    i = len(rows)
    j = len(columns)
    while i and j:  # of equally good pairings, take the one that ends earliest
        if best[i][j] == best[i][j - 1]:
            j -= 1
        elif best[i][j] == best[i - 1][j]:
            i -= 1
        else:
            i -= 1
            j -= 1
            matches.append(Match(rows[i], columns[j]))
    return matches[::-1]
