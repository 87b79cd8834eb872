"""Replaces a quoted piece of text, or shows the nearest match if it is not there."""

from collections import defaultdict
from collections.abc import Sequence
from difflib import get_close_matches

from handrail.editing.document import Document, EditError, span
from handrail.editing.marks import mark_in_quote, shown
from handrail.editing.similarity import similarity

_SHOWN = 20  # lines of a nearest match
_PROBES = 8  # lines of the wanted text that are compared with every line of the file
_WIDTH = 300  # characters of a line that are compared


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
        raise EditError(f"The text to replace is not in the file.{nearest(document, wanted)}")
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


def nearest(document: Document, wanted: Sequence[str]) -> str:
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
