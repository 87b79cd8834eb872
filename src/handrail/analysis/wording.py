"""Recovers facts from the wording of an output, for runs that did not record them as fields.

These are other agents' runs and the logs of Handrail 0.1. No other code reads that wording.
"""

import re
from collections.abc import Sequence
from dataclasses import replace

from handrail.analysis.shell import Invocation
from handrail.analysis.transcript import Action
from handrail.bash.texts import BLOCK_COMMANDS, passages
from handrail.facts import EditOutcome, EditReport, Facts, Window

_WINDOW = re.compile(
    r"(?m)^\[File: (?P<path>.+?) \((?P<total>\d{1,9}) lines? total.*"
    r"(?:\n\(.*)?(?P<lines>(?:\n\d{1,9}:.*)*)"
)
# How Handrail, SWE-agent and Anthropic's editor say that they refuse an edit.
_REJECTED = re.compile(
    r"(?m)^(The edit was NOT applied|Nothing was changed|No replacement was performed"
    r"|Your proposed edit has introduced new syntax error|Your edit was not applied)"
)
_NOT_RUN = re.compile(r"Usage: |/bin/bash: |No file open|Nothing was run|\[Not run|\[The user decl")
_MENDED = re.compile(r"(?m)^Mended: (.*)")
_LINE_ASKED_FOR = re.compile(r"(?:edit (?=\d+:)|goto |open \S+ )(\d{1,9})\b")


def recover_facts(
    action: Action, script: str, last: Invocation, editors: Sequence[str], ends_with_edit: bool
) -> Facts:
    """`editors` are the editing commands that the script calls, and `last` is its last command."""
    windows = [_window(found) for found in _WINDOW.finditer(action.output or "")]
    if windows and (asked := _LINE_ASKED_FOR.match(" ".join([last.name, *last.arguments]))):
        blocks = [text for part in passages(script, BLOCK_COMMANDS) for text in part.texts]
        written = len(blocks[-1].lines) if blocks and ends_with_edit else 0
        windows[-1] = replace(windows[-1], focus=int(asked[1]), lines_written=written)
    return Facts(tuple(windows), _edits(action, editors, ends_with_edit) if editors else ())


def _window(found: re.Match[str]) -> Window:
    count = found["lines"].count("\n")
    first = int(found["lines"].partition(":")[0]) if count else 1
    return Window(found["path"], first, first + count - 1)


def _edits(action: Action, editors: Sequence[str], ends_with_edit: bool) -> tuple[EditReport, ...]:
    """The edits of one action share its output, so the last ones are taken to be those refused."""
    output = action.output or ""
    refusal: EditOutcome = "failed"
    if refused := len(_REJECTED.findall(output)):
        refusal = "rejected"
    elif not output or _NOT_RUN.match(output):
        refused = len(editors)
    elif action.exit_code and ends_with_edit:
        refused = 1
    mends = iter(_MENDED.findall(output))
    return tuple(
        EditReport(name, "applied", mend=next(mends, ""))
        if number < len(editors) - refused
        else EditReport(name, refusal)
        for number, name in enumerate(editors)
    )
