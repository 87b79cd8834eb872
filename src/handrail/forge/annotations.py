"""Places the evidence's findings on lines of the project, for a forge to show."""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from handrail.checks.evidence import Evidence
from handrail.checks.report import HEADINGS
from handrail.repository.folder import Folder

_LEVELS_OF_TESTS = {
    "regressed": "error",
    "silenced": "error",
    "weakened": "warning",
    "rewritten": "notice",
}
_MOST_OF_A_KIND = 10  # GitHub shows no more of one level for a step
_MOST_BYTES = 1 << 20


class Annotation(NamedTuple):
    level: str
    title: str
    message: str
    file: str = ""  # empty if it is not known
    start: int = 0  # 0 if it is not known
    end: int = 0


def annotations(evidence: Evidence, folder: Path) -> Iterator[Annotation]:
    for key, level in _LEVELS_OF_TESTS.items():
        for id in (getattr(evidence, key) or [])[:_MOST_OF_A_KIND]:
            message = id
            if detail := evidence.details.get(id):
                message = f"{id}\n{detail.line}"
            file, line = _place_of_test(id, Folder(folder))
            yield Annotation(level, HEADINGS[key], message, file, line, line)
    for each in (evidence.diagnostics or [])[:_MOST_OF_A_KIND]:
        message = f"{each.tool}: {each.message}"
        title = HEADINGS["diagnostics"]
        yield Annotation("warning", title, message, each.file, each.line, each.line)
    for key in ("not_run", "passes_undone"):
        for span in (getattr(evidence, key) or [])[:_MOST_OF_A_KIND]:
            yield Annotation("notice", HEADINGS[key], span.text, span.file, span.start, span.end)


def _place_of_test(id: str, folder: Folder) -> tuple[str, int]:
    """The file that an id starts with, and the line that has each later part of the id in turn."""
    path, *names = id.partition("[")[0].split("::")
    file = None
    with contextlib.suppress(OSError, ValueError):
        file = folder.read(path, _MOST_BYTES)
    if not file:
        return "", 0
    text = file.data.decode(errors="replace")
    position = 0
    for name in names:
        if not (found := re.compile(rf"(?<!\w){re.escape(name)}(?!\w)").search(text, position)):
            return path, 0
        position = found.end()
    return path, text.count("\n", 0, position) + 1
