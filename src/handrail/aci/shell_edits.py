"""Gives a shell command that changed files the feedback that the editor would have given."""

import posixpath
from dataclasses import dataclass, field

from handrail.aci.context import Context
from handrail.aci.numbered_diff import diff_rows
from handrail.aci.results import CommandError, CommandResult
from handrail.aci.rewrites import unchanged_targets
from handrail.editing.decision import guard
from handrail.editing.document import Document
from handrail.editing.guards import is_guarded
from handrail.printable import listed, plural, visible
from handrail.repository.folder import LINK
from handrail.repository.store import TreeChange
from handrail.sandbox.files import FileError

_MOST_CHECKED = 20
_MOST_NAMED = 5
# These two hold for all the diffs of one action together.
_MOST_ROWS = 40
_MOST_CHARACTERS = 3000
_MOST_WARNINGS = 8


@dataclass(frozen=True)
class _Edit:
    name: str
    path: str
    before: Document
    after: Document


@dataclass
class Feedback:
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    changed: list[str] = field(default_factory=list)  # the files written, relative to the root


class ShellEdits:
    """Make one just before a script runs. What changed until then is not the script's work."""

    def __init__(self, context: Context) -> None:
        self._context = context
        context.site.refresh()
        self._tree = context.site.checkpoint().tree
        self._cwd = context.site.cwd
        context.memory.written.clear()

    def feedback(self, script: str, done: CommandResult) -> Feedback:
        """`done` is what the interface's own commands did in the script."""
        context = self._context
        site = context.site
        settings = context.settings
        feedback = Feedback()
        latest = site.checkpoint().tree
        changes = site.store.changes(self._tree, latest)
        edits = self._read(changes)
        if settings.edit_feedback and not done.submitted:
            announced = {posixpath.relpath(path, context.root) for path in done.announced}
            unsaid = [change for change in changes if change.path not in announced]
            feedback.changed += (change.path for change in unsaid if change.after)
            feedback.notes += self._diffs(unsaid, edits, script)
            feedback.warnings += unchanged_targets(context, script, self._cwd, latest, changes)
        if settings.check_shell_edits:
            warnings = [warning for edit in edits for warning in self._warnings(edit)]
            feedback.warnings += warnings[:_MOST_WARNINGS]
        return feedback

    def _read(self, changes: list[TreeChange]) -> list[_Edit]:
        """The changes to text files, less what the editor has reported. Source files come first."""
        context = self._context
        settings = context.settings
        wanted = [
            change
            for change in changes
            if change.after
            and (is_guarded(change.path, settings) or (change.before and settings.edit_feedback))
        ]
        wanted.sort(key=lambda change: (not change.before, not is_guarded(change.path, settings)))
        readable = {}
        for change in wanted[:_MOST_CHECKED]:
            path = posixpath.join(context.root, change.path)
            try:
                if change.after and change.after.mode != LINK:
                    readable[change] = path, context.read(path, suggest=False)
            except (CommandError, FileError):  # binary, huge, or gone again
                continue
        old = context.site.store.read(change.before for change in readable)
        edits = []
        for change, (path, after) in readable.items():
            data = old[change.before].data if change.before in old else b""
            before = context.memory.written.get(path) or Document.from_bytes(data)
            if before != after:
                edits.append(_Edit(change.path, path, before, after))
        return edits

    def _diffs(self, changes: list[TreeChange], edits: list[_Edit], script: str) -> list[str]:
        context = self._context
        modified = {change.path for change in changes if change.before and change.after}
        shown = [edit for edit in edits if edit.name in modified][:_MOST_NAMED]
        notes = [self._diff(edit, len(shown)) for edit in shown]
        told = {edit.name for edit in shown}
        told.update(posixpath.relpath(path, context.root) for path in context.memory.written)
        others: dict[str, list[str]] = {"Changed": [], "Created": [], "Deleted": []}
        for path, before, after in changes:
            verb = "Changed" if before and after else "Created" if after else "Deleted"
            # The model knows what became of a file that it made or removed by name.
            if path not in told and (path in modified or posixpath.basename(path) not in script):
                others[verb].append(path)
        for verb, paths in others.items():
            if paths:
                notes.append(f"[{verb}: {visible(listed(paths, _MOST_NAMED))}]")
        return notes

    def _diff(self, edit: _Edit, among: int) -> str:
        name = visible(edit.name)
        if edit.before.lines == edit.after.lines:
            return f"[Changed {name}: only its line endings or byte order mark]"
        rows = diff_rows(self._redacted(edit.before), self._redacted(edit.after))
        if not rows:
            return f"[Changed {name}]"
        marks = [row.mark for row in rows]
        lines = [f"[Changed {name}: +{marks.count('+')} -{marks.count('-')}]"]
        room = _MOST_CHARACTERS // among
        for row in rows[: _MOST_ROWS // among]:
            room -= len(str(row))
            if room < 0:
                break
            lines.append(str(row))
        numbers = {row.number for row in rows[: len(lines) - 1] if row.mark != "-"}
        self._context.memory.showed_change(edit.path, edit.after, numbers)
        if rest := len(rows) - (len(lines) - 1):
            lines.append(f"({plural(rest, 'more line')} below)")
        return "\n".join(lines)

    def _redacted(self, document: Document) -> Document:
        """As a whole, since a few lines from the middle of a private key look like no secret."""
        text = self._context.site.redact("".join(document.raw_lines))
        return Document.from_bytes(text.encode("utf-8", "surrogateescape"))

    def _warnings(self, edit: _Edit) -> list[str]:
        settings = self._context.settings
        decision = guard(edit.path, edit.before, edit.after, settings)
        if errors := decision.errors or (() if settings.edit_feedback else decision.suspected):
            state = "is now" if decision.errors else "may now be"
            return [f"{edit.path} {state} broken. Line {errors[0].line}: {errors[0].message}"]
        if not settings.edit_feedback:
            return []
        return [f"{edit.path}: {warning}" for warning in decision.warnings]
