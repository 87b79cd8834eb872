"""The marks that stand for text which the model is not shown, and edits that copy them.

A line that is retyped as it was shown would put the mark in the file, and lose the real text.
"""

import re
from collections.abc import Iterable, Iterator

from handrail.editing.document import Difference
from handrail.editing.lint import Finding
from handrail.secrets.excerpts import excerpt
from handrail.secrets.redaction import MARK

_MOST_LINE_CHARACTERS = 500
_EDGE = 40  # characters beside a cut, by which it is recognised
COPIED_MARK = "copied-mark"
# The shell's output would drop these characters, and a lone \r would erase the line before it.
_VISIBLE = {
    **{code: 0x2400 + code for code in range(32) if chr(code) not in "\t\n\f"},
    0x7F: 0x2421,
    **dict.fromkeys(range(0x80, 0xA0), 0xFFFD),
}
_UNREADABLE = re.compile("[\x00-\x08\x0b\r\x0e-\x1f\x7f-\x9f\udc80-\udcff]")
_STAND_IN = re.compile("[\u2400-\u241f\u2421\ufffd]")
_VIEWER_MARK = re.compile(
    r"\[\d+ more characters\]|^\(\d+ more lines? (?:above|below)\)$"
    r"|^\[File: .* \(\d+ lines? total\)\]|^\[\d+ lines \(\d+ bytes\) left out\."
)
_REDACTED = re.compile(re.escape(MARK))
_AVOID = "Leave that part out of the edit, or change the rest of the line with sed"


def shown(line: str) -> str:
    """A line as the model sees it: clipped if long, and with its control characters visible."""
    extra = len(line) - _MOST_LINE_CHARACTERS
    if extra > 0:
        line = f"{excerpt(line, 0, _MOST_LINE_CHARACTERS)} [{extra} more characters]"
    return line if line.isprintable() else line.translate(_VISIBLE)


def copied_marks(difference: Difference) -> tuple[list[Finding], list[str]]:
    """The errors, and the warnings."""
    errors = [*_viewer_marks(difference), *_cut_lines(difference)]
    warnings = []
    if redacted := difference.first_added(_REDACTED):
        if difference.removed:
            message = f"`{MARK}` stands for a secret, which this would overwrite. {_AVOID}"
            errors.append(Finding(redacted[0], COPIED_MARK, message))
        else:  # nothing is lost, and the word may be meant
            warnings.append(
                f"Line {redacted[0]} holds the literal text `{MARK}`. If you copied it from "
                "output, it is not the secret that it stood for there."
            )
    return errors, warnings


def mark_in_quote(lines: Iterable[str]) -> str:
    """A sentence on why quoted lines are not in the file, if they hold a mark."""
    for line in lines:
        for pattern in (_VIEWER_MARK, _REDACTED, _STAND_IN):
            if match := pattern.search(line):
                return f" `{match[0]}` only stands for text that you are not shown. {_AVOID}."
    return ""


def _viewer_marks(difference: Difference) -> Iterator[Finding]:
    if found := difference.first_added(_VIEWER_MARK):
        message = f"`{found[1]}` is the viewer's mark for text that it left out. {_AVOID}"
        yield Finding(found[0], COPIED_MARK, message)
    found = difference.first_added(_STAND_IN)
    if found and any(map(_UNREADABLE.search, difference.before.lines)):
        hidden = "a control character"
        if found[1] == "\ufffd":
            hidden = f"a byte that is not UTF-8, or {hidden}"
        yield Finding(found[0], COPIED_MARK, f"`{found[1]}` is how {hidden} is shown. {_AVOID}")


def _cut_lines(difference: Difference) -> Iterator[Finding]:
    """A new line stops where the view of an old one was cut, by the viewer or by a search."""
    long_lines = "\n".join(line for line in difference.removed if len(line) > 4 * _EDGE)
    if not long_lines:
        return
    cuts = {
        line[_MOST_LINE_CHARACTERS - _EDGE : _MOST_LINE_CHARACTERS].rstrip()
        for line in difference.removed
        if line[_MOST_LINE_CHARACTERS:].strip()
    }
    cuts -= {line.rstrip()[-_EDGE:] for line in difference.removed}
    endings = tuple(cut for cut in cuts if cut)
    heads = {line[:_MOST_LINE_CHARACTERS] for line in difference.removed}
    for number, line in difference.added.items():
        text = line.strip()
        edges = [edge for edge in (text[: _EDGE + 3], text[-_EDGE - 3 :]) if len(edge) > _EDGE]
        elided = any(
            edge not in long_lines and edge.removeprefix("...").removesuffix("...") in long_lines
            for edge in edges
            if "..." in edge
        )
        if elided or line in heads or text.endswith(endings):
            message = f"you were shown only a part of this line, and the rest is lost. {_AVOID}"
            yield Finding(number, COPIED_MARK, message)
            return


def copied_line_numbers(difference: Difference) -> Iterator[Finding]:
    if not difference.added or any(re.match(r"\d+:", line) for line in difference.removed):
        return
    first, line = next(iter(difference.added.items()))
    all_numbered = all(re.match(r"\d+:", each) for each in difference.added.values())
    if line.startswith(f"{first}:") and all_numbered:
        message = f"`{first}:` is the viewer's line number. Send only the text"
        yield Finding(first, COPIED_MARK, message)
