"""The line-range editor."""

import re

from handrail.aci.command import Text, command, editing
from handrail.aci.commands import writing
from handrail.aci.commands.file_viewer import numbered, show
from handrail.aci.commands.writing import MARGIN
from handrail.aci.context import CommandError, CommandResult, Context, EditRejected, Write
from handrail.editing.decision import Decision, decide_range
from handrail.editing.document import Document, LineEdit, span, split_lines
from handrail.editing.mend import find_drift

_RANGE = re.compile(r"(\d{1,9}):(\d{1,9})")
_LOOSE_RANGE = re.compile(r" *(\d{1,9})(?: *[-:,] *(\d{1,9}))? *")
_BRIEF_MARGIN = 10
_EDITED = "The file to edit. The default is the open file."


@editing
@command(about={"path": "The new file."})
def create(context: Context, path: str) -> CommandResult:
    """Create a file with one empty line, and open it."""
    path = context.resolve(path)
    if context.files.exists(path):
        window = show(context, path, context.read(path), 1)
        refusal = f"{path} already exists. It is unchanged, and now open.\n"
        return CommandResult(refusal, status=1) + window
    document = Document.from_bytes(b"\n")
    return writing.apply(context, [Write(path, None, document)]) + show(context, path, document, 1)


@editing
@command(
    usage="edit START:END\nTEXT\nend_of_edit",
    about={
        "lines": 'The first and last line to replace, from 1, such as "3:5" or "3:3".',
        "text": "The new lines, without line numbers. Empty text deletes the old ones.",
        "path": _EDITED,
    },
)
def edit(context: Context, lines: str, text: Text, path: str | None = None) -> CommandResult:
    """Replace lines START to END of the open file with TEXT, indented exactly as it should be."""
    context.memory.begin_edit()
    form = _LOOSE_RANGE if context.settings.mend else _RANGE
    if path and form.fullmatch(path) and not form.fullmatch(lines):
        lines, path = path, lines  # the model gave the path first, as for `open`
    path = context.resolve(path) if path else context.require_open_file()
    before = context.read(path)
    start, end = _parse_range(form, lines, path, len(before.lines))
    return _edit(context, LineEdit(path, before, start, end, tuple(split_lines(text))))


@editing
@command(
    usage="insert LINE\nTEXT\nend_of_edit",
    about={"line": "The line that the text follows.", "text": "The new lines.", "path": _EDITED},
)
def insert(context: Context, line: int, text: Text, path: str | None = None) -> CommandResult:
    """Add TEXT after LINE of the open file, or at the top if LINE is 0."""
    context.memory.begin_edit()
    path = context.resolve(path) if path else context.require_open_file()
    return _edit(context, insertion(context, path, line, text))


def insertion(context: Context, path: str, line: int, text: str) -> LineEdit:
    before = context.read(path)
    if not 0 <= line <= len(before.lines):
        raise CommandError(
            f"Nothing was changed: {path} has no line {line}. Give 0 to {len(before.lines)}."
        )
    if not text:
        raise CommandError("Nothing was changed: there is no text to insert.")
    return LineEdit(path, before, line + 1, line, tuple(split_lines(text)))


def _edit(context: Context, change: LineEdit) -> CommandResult:
    change, applied = apply_range(context, change)
    size = context.settings.window
    start = change.start
    written = len(change.text)
    brief = written + 2 * _BRIEF_MARGIN
    if context.settings.brief_edits and brief < size:
        first = start - _BRIEF_MARGIN
        window = show(context, change.path, change.after, first, start, brief, written)
        return applied + window + "\nThe file is updated."
    # The edit starts mid-window, or higher up if that lets its end be seen.
    first = max(start - size // 2, min(start - MARGIN, change.new_end + MARGIN - size + 1))
    window = show(context, change.path, change.after, min(first, start), start, size, written)
    return applied + window + "\nThe file is updated. Check the result, its indentation above all."


def apply_range(
    context: Context, written: LineEdit, advise: bool = True
) -> tuple[LineEdit, CommandResult]:
    """Apply an edit, mended if need be. Returns what was applied, and a line about any mend."""
    path = written.path
    context.memory.forcible = [Write(path, written.before, written.after)]
    change, moved = _follow_moved_lines(context, written)
    decision = decide_range(change, context.settings)
    if decision.errors:
        raise EditRejected(_refusal(context, change, decision, advise))
    change = decision.mended or change
    applied = writing.apply(context, [Write(path, change.before, change.after)])
    warnings = list(decision.warnings)
    if advise and decision.advice and "undo" in context.settings.commands:
        warnings.append(f"If that is a slip, run `undo` first. {decision.advice}")
    applied += CommandResult(warnings=tuple(warnings))
    if change == written:
        return change, applied
    context.memory.forcible = [Write(path, change.after, written.after)]
    mends = ", and ".join(filter(None, (moved, decision.mend_note)))
    note = f"Mended: {mends}.{writing.offer_force(context)}\n"
    return change, applied + CommandResult(note, mend=mends)


def _follow_moved_lines(context: Context, edit: LineEdit) -> tuple[LineEdit, str]:
    line = min(edit.start, edit.end)
    seen = context.settings.notice_moved_lines and context.memory.as_seen(edit.path, line)
    drift = find_drift(seen, edit) if seen else None
    if not drift:
        return edit, ""
    named = span(line, edit.end)
    if moved := drift.moved:
        line = min(moved.start, moved.end)
        what = f"what you saw on {named} is now on {span(line, moved.end)}"
        if drift.evident and context.settings.mend:
            return moved, f"{what}, so the edit went there"
    else:
        what = f"{named} changed after you last looked"
    first = line - MARGIN
    last = min(line + edit.end - edit.start + MARGIN, line + 40)
    context.memory.showed(edit.path, edit.before, range(min(first, edit.end), max(last, edit.end)))
    raise EditRejected(
        f"The edit was NOT applied, because {what}. The file now reads:\n"
        f"{numbered(edit.before, first, last)}\n"
        f"Send the edit again with these line numbers.{writing.offer_force(context)}"
    )


def _parse_range(form: re.Pattern[str], text: str, path: str, total: int) -> tuple[int, int]:
    match = form.fullmatch(text)
    if not match:
        raise CommandError(f"Give the lines as START:END, such as 3:5, not {text!r}.")
    start = int(match[1])
    end = int(match[2] or match[1])
    if not 1 <= start <= total + 1 or end < start - 1:
        raise CommandError(
            f"Nothing was changed: {text} is not a range of {path}. The valid range is "
            f"1:{max(1, total)}, with START no greater than END."
        )
    return start, min(end, total)


def _refusal(context: Context, edit: LineEdit, decision: Decision, advise: bool) -> str:
    first = edit.start - MARGIN
    context.memory.showed(edit.path, edit.before, range(first, edit.end + MARGIN + 1))
    advice = (advise and decision.advice) or "Correct the text or the range."
    return "\n".join(
        [
            "The edit was NOT applied, because it adds these errors:",
            writing.list_errors(decision.errors),
            "\nThe file would have looked like this:",
            numbered(edit.after, first, edit.new_end + MARGIN),
            "\nIt still looks like this:",
            numbered(edit.before, first, edit.end + MARGIN),
            f"\n{advice} Sent unchanged, your edit would fail again.{writing.offer_force(context)}",
        ]
    )
