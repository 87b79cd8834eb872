"""Messages for the model: what a mend did, and what to try after a refusal."""

import re
from collections.abc import Sequence

from handrail.editing.candidates import Candidate
from handrail.editing.edit import LineEdit, span
from handrail.editing.similarity import indentation, is_code
from handrail.editing.statements import TAKES_SELF, is_python, parse
from handrail.printable import plural

_STRAY_SYNTAX = (
    (r"\s*edit \d+:\d+\s*$", "The text holds a second `edit`. Send each as its own command."),
    (r"```", "The text holds a Markdown fence. Send only the code."),
    (r"\d+:\s", "The text holds line numbers. Send only the code."),
    (r"[+-](\s|\w)", "The text looks like a diff. Send only the new lines, without + or -."),
)


def diagnose(edit: LineEdit, sound: Sequence[Candidate]) -> str:
    """The likely cause of a refusal, with the command that would probably work."""
    for pattern, advice in _STRAY_SYNTAX:
        if any(re.match(pattern, line) for line in edit.text):
            return advice
    if sound:
        return f"This would pass the checks: {', or '.join(map(_as_command, sound[:3]))}."
    return _diagnose_python(edit) if is_python(edit.path) else ""


def _diagnose_python(edit: LineEdit) -> str:
    module = parse(edit.before)
    first = module.at(edit.start)
    last = module.at(edit.end)
    if edit.end < edit.start:
        if first and first is last:
            whole = span(first.first, first.last)
            return f"That is inside the statement on {whole}. Try `insert {first.last}`."
        return ""
    head = next(filter(is_code, edit.text), None)
    named = module.within(edit.start, edit.end)
    if head and TAKES_SELF.search(head) and not any(s.name for s in named):
        classes = [d for d in module.definitions if d.keyword == "class" and d.first <= edit.end]
        if classes:
            owner = classes[-1]
            return f"To add a method to `{owner.name}`, use `insert {owner.end}`."
    start = first.first if first else edit.start
    end = max(edit.end, last.last if last else 0, *(s.end for s in named))
    if (start, end) != (edit.start, edit.end):
        return (
            f"The range cuts through the code on {span(start, end)}. "
            f"Give all of it, with `edit {start}:{end}`."
        )
    if head is None:
        return "The text has no code, and a block cannot be left empty."
    if named and len(indentation(head)) != named[0].indent:
        return (
            f"Line {named[0].first} is indented by {named[0].indent}, your text by "
            f"{len(indentation(head))}. Send `edit {start}:{end}` with the file's indentation."
        )
    return ""


def describe(edit: LineEdit, candidate: Candidate) -> str:
    """Say how the applied edit differs from the one that was sent."""
    change = candidate.change
    parts = []
    if (change.start, change.end) != (edit.start, edit.end):
        named = span(edit.start, edit.end)
        if change.end < change.start:
            place = f"after line {change.end}" if change.end else "at the top"
            parts.append(f"inserted your text {place} and kept {named}")
        else:
            parts.append(f"replaced {span(change.start, change.end)}, not {named}")
    if candidate.shift:
        parts.append(f"moved {_indenting(candidate)}")
    return ", and ".join(parts)


def _as_command(candidate: Candidate) -> str:
    change = candidate.change
    inserts = change.end < change.start
    command = f"`insert {change.end}`" if inserts else f"`edit {change.start}:{change.end}`"
    return f"{command} after moving {_indenting(candidate)}" if candidate.shift else command


def _indenting(candidate: Candidate) -> str:
    unit = "tab" if any(line.startswith("\t") for line in candidate.change.text) else "space"
    amount = plural(abs(candidate.shift), unit)
    return f"the text {amount} to the {'right' if candidate.shift > 0 else 'left'}"
