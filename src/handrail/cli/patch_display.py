"""A patch as coloured text for a terminal."""

from collections.abc import Iterator
from itertools import groupby

from handrail import diffs
from handrail.printable import first_rows

_STYLES = (("+++", "bold"), ("---", "bold"), ("+", "green"), ("-", "red"), ("@@", "cyan"))
_MOST_FILE_CHARACTERS = 50_000
_MOST_CHARACTERS = 200_000
_MOST_SUMMARIES = 20


def styled_patch(patch: bytes, whole: bool) -> Iterator[tuple[str, str]]:
    """Pieces of text, each with its style. Unless `whole` is set, long files are only named."""
    room = _MOST_CHARACTERS
    left_out = []
    for section in diffs.sections(patch.decode("utf-8", "backslashreplace")):
        text = "".join(section.partition("\nGIT binary patch\n")[:2])
        if not whole and len(text) > min(room, _MOST_FILE_CHARACTERS):
            left_out.append(_summary(text))
            continue
        room -= len(text)
        for style, lines in groupby(text.removesuffix("\n").split("\n"), _style):
            yield "\n".join(lines), style
    if left_out:
        yield "\nAlso in the patch, and too long to show here (handrail diff prints all):", "yellow"
        for row in first_rows(left_out, _MOST_SUMMARIES):
            yield f"  {row}", "yellow"


def _style(line: str) -> str:
    return next((style for start, style in _STYLES if line.startswith(start)), "")


def _summary(section: str) -> str:
    header, _, hunks = section.partition("\n@@")
    names = ", ".join(diffs.paths(header)) or header.partition("\n")[0][:200]
    added = hunks.count("\n+")
    removed = hunks.count("\n-")
    return f"{names}: +{added:,} -{removed:,} lines, {len(section) / 1000:,.0f} kB"
